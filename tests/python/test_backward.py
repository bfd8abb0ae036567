"""Backward work goes to the layer that caused it."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils.checkpoint import checkpoint

import layerwatt
from layerwatt._torch import adapter, compat
from support import PAUSE, SlowBackward, calls_of, codes_of, mlp, outside_of, rows_of


@pytest.fixture(autouse=True, params=["observer", "hooks"])
def way_of_following(request, monkeypatch):
    """Without a compiler, hooks on the graph take the observer's place."""
    if request.param == "hooks":
        monkeypatch.setattr(adapter, "engine", lambda: adapter.unobserved("a test says so."))
    return request.param


def with_slow_middle():
    return nn.Sequential(nn.Linear(4, 4), SlowBackward(), nn.Linear(4, 4))


def test_frozen_layers_have_no_backward_but_the_first_trainable_one_does():
    model = nn.Sequential(nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 4), nn.Tanh())
    with layerwatt.profile(model) as run:
        model(torch.ones(1, 4)).sum().backward()
    rows = rows_of(run)
    assert ("0", "backward") not in rows
    assert rows["", "backward"]["seconds"] > rows["1", "backward"]["seconds"] > 0


def test_a_module_called_twice_is_one_row():
    slow = SlowBackward()
    model = nn.Sequential(nn.Linear(4, 4), slow, slow)
    with layerwatt.profile(model) as run:
        model(torch.ones(1, 4)).sum().backward()
    row = rows_of(run)["1", "backward"]
    assert row["calls"] == 2
    assert row["self_seconds"] >= 2 * PAUSE


class Checkpointed(nn.Module):
    def __init__(self, reentrant):
        super().__init__()
        self.first = nn.Linear(4, 4)
        self.block = with_slow_middle()
        self.reentrant = reentrant

    def forward(self, x):
        return checkpoint(self.block, self.first(x), use_reentrant=self.reentrant)


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing_shows_recompute_apart(reentrant):
    model = Checkpointed(reentrant)
    with layerwatt.profile(model) as run:
        for _ in range(2):  # Gradients accumulate.
            model(torch.ones(1, 4)).sum().backward()
    rows = rows_of(run)
    for name in ("block", "block.0", "block.1", "block.2"):
        assert [rows[name, p]["calls"] for p in ("forward", "backward", "recompute")] == [2, 2, 2]
    assert rows["", "backward"]["calls"] == 2
    assert ("first", "recompute") not in rows
    assert rows["block.1", "backward"]["self_seconds"] >= 2 * PAUSE


def test_hooks_do_not_pile_up_on_a_retained_graph():
    model = mlp()
    with layerwatt.profile(model) as run:
        loss = model(torch.ones(1, 4)).sum()
        for _ in range(5):
            loss.backward(retain_graph=True)
        handle = loss.grad_fn.register_prehook(print)
        assert list(handle.hooks_dict_ref().values()) == [print]
    assert {calls for (_, phase), calls in calls_of(run).items() if phase == "backward"} == {5}


def test_a_graph_that_outlives_its_step_is_charged_at_each_pass():
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
    with layerwatt.profile(model) as run:
        kept = model(torch.ones(1, 4))
        for _ in range(4):
            model(kept).sum().backward(retain_graph=True)
    assert calls_of(run)["0", "backward"] == 8


def test_a_pass_inside_a_pass_over_the_same_graph_leaves_the_owners_right():
    model = with_slow_middle()
    with layerwatt.profile(model) as run:
        x = torch.ones(1, 4, requires_grad=True)
        hidden = model[0](x)
        output = model[2](model[1](hidden))
        side = hidden.sum()

        def detour(_):
            torch.autograd.grad(side, x, retain_graph=True)

        output.register_hook(detour)
        output.sum().backward()
    rows = rows_of(run)
    assert rows["1", "backward"]["self_seconds"] >= PAUSE


def test_a_torch_without_the_quick_ways_gives_the_same_calls(monkeypatch):
    monkeypatch.setattr(compat, "only_dispatches", lambda _: False)
    monkeypatch.setattr(compat, "runs_only_known_hooks", lambda: False)
    model = with_slow_middle()
    with layerwatt.profile(model) as run:
        model(torch.ones(1, 4)).sum().backward()
    assert list(calls_of(run).values()) == [1] * 8
    assert rows_of(run)["1", "backward"]["self_seconds"] >= PAUSE


class _SlowSecondDerivative(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return SlowBackward().forward(grad)


def test_double_backward_goes_to_the_layer_whose_backward_made_it():
    class Curved(nn.Module):
        def forward(self, x):
            return _SlowSecondDerivative.apply(x)

    model = nn.Sequential(nn.Linear(4, 4), Curved(), nn.Linear(4, 4))
    x = torch.ones(1, 4, requires_grad=True)
    with layerwatt.profile(model) as run:
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        slope.square().sum().backward()
    assert rows_of(run)["1", "backward"]["self_seconds"] >= PAUSE


def test_a_partial_gradient_charges_only_the_layers_that_it_passes():
    model = with_slow_middle()
    with layerwatt.profile(model) as run:
        torch.autograd.grad(model(torch.ones(1, 4)).sum(), model[2].weight)
    assert [name for name, phase in rows_of(run) if phase == "backward"] == ["", "2"]


def test_what_follows_the_model_is_the_loss_and_another_model_is_not():
    model = mlp()
    with layerwatt.profile(model) as run:
        SlowBackward().forward(model(torch.ones(1, 4))).sum().backward()
    assert outside_of(run)["loss"] >= PAUSE
    with layerwatt.profile(model) as run:
        SlowBackward()(model(torch.ones(1, 4))).sum().backward()
    outside = outside_of(run)
    assert outside.get("other", 0) + outside.get("idle", 0) >= PAUSE


def test_a_graph_made_on_another_thread_keeps_its_owners():
    model = with_slow_middle()
    with layerwatt.profile(model) as run, ThreadPoolExecutor(1) as pool:
        pool.submit(model, torch.ones(1, 4)).result().backward(torch.ones(1, 4))
    assert rows_of(run)["1", "backward"]["self_seconds"] >= PAUSE
    assert "backward_owner_guessed" not in codes_of(run)


def test_graphs_of_several_threads_keep_their_owners_or_the_report_says_so(way_of_following):
    model, together = with_slow_middle(), threading.Barrier(3)

    def call(x):
        together.wait()
        return model(x)

    with layerwatt.profile(model) as run, ThreadPoolExecutor(3) as pool:
        model(torch.ones(1, 4))
        sum(pool.map(call, [torch.ones(1, 4)] * 3)).sum().backward()
    assert ("backward_owner_guessed" in codes_of(run)) == (way_of_following == "hooks")
    if way_of_following == "observer":
        row = rows_of(run)["1", "backward"]
        assert row["calls"] == 3
        assert row["self_seconds"] >= 3 * PAUSE


def test_backward_on_autograds_own_threads():
    """Past 60 nested passes the engine moves to another thread, as it always does for a GPU."""

    class Nest(nn.Module):
        def __init__(self, depth):
            super().__init__()
            self.inner = Nest(depth - 1) if depth else SlowBackward()

        def forward(self, x):
            return checkpoint(self.inner, x * 2, use_reentrant=True)

    model = Nest(64)
    with layerwatt.profile(model) as run, pytest.warns(UserWarning, match="requires_grad"):
        model(torch.ones(1, requires_grad=True)).backward()
    assert rows_of(run)[".".join(["inner"] * 65), "backward"]["self_seconds"] >= PAUSE


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x * 2)


trees = st.recursive(
    st.sampled_from([lambda: nn.Linear(3, 3), nn.Tanh, lambda: nn.LayerNorm(3)]).map(lambda f: f()),
    lambda children: st.builds(
        lambda kind, parts: kind(*parts),
        st.sampled_from([nn.Sequential, Residual]),
        st.lists(children, min_size=1, max_size=3),
    ),
    max_leaves=8,
)


@given(trees, st.integers(1, 3))
def test_any_tree_has_one_backward_call_for_each_forward_call(model, steps):
    with layerwatt.profile(model) as run:
        for _ in range(steps):
            model(torch.ones(2, 3, requires_grad=True)).sum().backward()
    names = [name for name, _ in model.named_modules()]
    assert calls_of(run) == {(n, phase): steps for n in names for phase in ("forward", "backward")}
    inside = Counter()
    rows = rows_of(run)
    for (name, phase), row in rows.items():
        inside[name, phase] += row["self_seconds"]
        if name:
            inside[name.rpartition(".")[0], phase] += row["seconds"]
    assert inside == pytest.approx({key: row["seconds"] for key, row in rows.items()})
