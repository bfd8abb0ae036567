"""The memory columns of a profile, for jobs and tensors that are out of the ordinary."""

import collections
import copy

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import layerwatt
from support import Fn, rows_of

pytestmark = pytest.mark.filterwarnings("ignore")


def chain():
    return nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 2))


def figure(run, name):
    return rows_of(run)["", "forward"][name]


def saved_by(model, *inputs):
    return layerwatt.count(model, inputs, backward=True).to_dict()["saved_bytes"]


def test_saved_bytes_grow_when_layers_are_unfrozen():
    model, x = chain(), torch.ones(5, 8)
    model[:4].requires_grad_(False)
    with layerwatt.profile(model) as run:
        model(x).sum().backward()
        frozen = figure(run, "saved_bytes")
        model.requires_grad_(True)
        model(x).sum().backward()
    assert (frozen, figure(run, "saved_bytes")) == (160, 480)


def test_saved_bytes_grow_when_dropout_is_turned_on():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Linear(8, 2)), torch.ones(5, 8)
    with layerwatt.profile(model) as run:
        for training in (False, True):
            model.train(training)(x).sum().backward()
    assert figure(run, "saved_bytes") == saved_by(model, x) > saved_by(model.eval(), x)


def test_saved_bytes_grow_when_checkpointing_is_turned_off():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.checkpoints = chain(), True

        def forward(self, x):
            return (
                checkpoint(self.body, x, use_reentrant=False) if self.checkpoints else self.body(x)
            )

    model, x = Model(), torch.ones(5, 8)
    with layerwatt.profile(model) as run:
        model(x).sum().backward()
        checkpointed = figure(run, "saved_bytes")
        model.checkpoints = False
        model(x).sum().backward()
    assert (checkpointed, figure(run, "saved_bytes")) == (160, 480)


def test_a_pass_for_some_of_the_gradients_is_not_the_measure():
    model, x = chain(), torch.ones(5, 8)
    with layerwatt.profile(model) as run:
        loss = model(x).sum()
        torch.autograd.grad(loss, model[4].weight, retain_graph=True)
        loss.backward()
    assert figure(run, "saved_bytes") == 480


INDEX = torch.zeros(5, 8, dtype=torch.long)


@pytest.mark.parametrize(
    "function",
    [lambda x: x.gather(1, INDEX), lambda x: x.index_add(0, INDEX[:, 0].clone(), x * 2)],
    ids=["gather", "index_add"],
)
def test_a_tensor_that_is_saved_for_its_shape_counts(function):
    model, x = nn.Sequential(nn.Linear(8, 8), Fn(function)), torch.ones(5, 8)
    with layerwatt.profile(model) as run:
        model(x).sum().backward()
    assert figure(run, "saved_bytes") == saved_by(model, x)


def test_saved_bytes_are_unknown_under_hooks_that_pack_them():
    model = chain()
    with layerwatt.profile(model) as run:
        with torch.autograd.graph.saved_tensors_hooks(lambda x: x.half(), lambda x: x.float()):
            loss = model(torch.ones(5, 8)).sum()
        loss.backward()
    assert figure(run, "saved_bytes") is None


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda _: torch.eye(4).to_sparse(), 4 * 4 + 2 * 4 * 8),
        (lambda x: torch.nested.nested_tensor([x[:1], x], layout=torch.jagged), 6 * 8 * 4),
    ],
    ids=["sparse", "jagged"],
)
def test_output_bytes_of_other_layouts(function, expected):
    model = Fn(function)
    with layerwatt.profile(model) as run:
        model(torch.ones(5, 8))
    assert figure(run, "output_bytes") == expected


def test_an_optimizer_that_gains_state_and_is_gone_by_the_end():
    model = chain()

    def train():
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        for frozen in (True, False):
            model[:4].requires_grad_(not frozen)
            model(torch.ones(5, 8)).sum().backward()
            optimizer.step()

    with layerwatt.profile(model) as run:
        train()
    assert figure(run, "optimizer_bytes") == 4 * (72 + 72 + 18)


def test_parameters_that_share_their_memory_hold_it_once():
    model = nn.Sequential(nn.Linear(8, 8, bias=False), nn.Linear(8, 8, bias=False))
    model.load_state_dict(dict.fromkeys(["0.weight", "1.weight"], torch.eye(8)), assign=True)
    with layerwatt.profile(model) as run:
        model(torch.ones(8)).sum().backward()
    counted = layerwatt.count(model, (torch.ones(8),)).to_dict()
    for name, expected in (("parameter_bytes", 256), ("gradient_bytes", 512)):
        assert figure(run, name) == counted[name] == expected


@pytest.mark.parametrize(
    ("change", "name", "expected"),
    [
        (lambda model: model.double(), "parameter_bytes", 8 * 162),
        (lambda model: model.requires_grad_(True), "gradient_bytes", 4 * 162),
        (lambda model: model.append(nn.Linear(2, 1)), "parameter_bytes", 4 * 165),
        (lambda model: setattr(model[4].bias, "data", torch.ones(9)), "parameter_bytes", 4 * 169),
    ],
)
def test_a_change_after_the_last_call_is_seen_at_the_end(change, name, expected):
    model = chain().requires_grad_(False)
    with layerwatt.profile(model) as run:
        model(torch.ones(5, 8, requires_grad=True)).sum().backward()
        change(model)
    assert figure(run, name) == expected


def test_count_leaves_frozen_statistics_and_the_state_in_any_container():
    class Slotted:
        __slots__ = ("calls", "unset")

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.mean = nn.Parameter(torch.zeros(8), requires_grad=False)
            self.variance = nn.Parameter(torch.ones(8), requires_grad=False)
            self.table, self.slotted = collections.UserDict(calls=0), Slotted()
            self.slotted.calls = 0

        def forward(self, x):
            self.table["calls"] += 1
            self.slotted.calls += 1
            return nn.functional.batch_norm(x, self.mean, self.variance, training=True)

    model = Model()
    before = copy.deepcopy(model.state_dict())
    layerwatt.count(model, (torch.rand(5, 8),))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert (model.table["calls"], model.slotted.calls) == (0, 0)


def test_weights_that_are_converted_for_a_backend_still_count():
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx
    from torch.utils.mkldnn import to_mkldnn

    class Functional(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(2, 8))

        def forward(self, x):
            return nn.functional.linear(x, self.weight)

    x = torch.ones(5, 8)
    prepared = quantize_fx.prepare_fx(Functional().eval(), get_default_qconfig_mapping(), (x,))
    prepared(x)
    for model, expected in ((quantize_fx.convert_fx(prepared), 16), (to_mkldnn(chain()), 162)):
        with layerwatt.profile(model) as run:
            model(x)
        assert figure(run, "params") == expected
