"""The layers inside code that Inductor has compiled. benchmarks/compiled.py tries larger models."""

import contextlib
import sys
import time

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import layerwatt
from command_line import layerwatt as command
from command_line import report_of
from layerwatt._torch import compat
from layerwatt._torch.capture import instrumentation
from layerwatt._torch.compiled import hooks, kernel_map, paths
from support import Fn, calls_of, codes_of, rows_of, warned

pytestmark = pytest.mark.skipif(
    torch.__version__ < (2, 9), reason="this torch cannot make a map of its kernels"
)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.act, self.down = (
            nn.Linear(32, 96, bias=False),
            nn.Tanh(),
            nn.Linear(96, 32, bias=False),
        )
        self.gate = nn.Sigmoid()

    def forward(self, x):
        return self.down(self.gate(self.act(self.up(x))))


class Net(nn.Module):
    def __init__(self, style=""):
        super().__init__()
        self.blocks = nn.ModuleList([Block(), Block()])
        self.style = style

    def forward(self, x):
        for block in self.blocks:
            x = (
                checkpoint(block, x, use_reentrant=False)
                if self.style == "checkpoint"
                else block(x)
            )
            if self.style == "breaks":
                torch._dynamo.graph_break()
        return x


@pytest.fixture(autouse=True)
def caches(tmp_path_factory, monkeypatch):
    """One empty cache for each process of tests, as kernels are slow to compile."""
    folder = tmp_path_factory.getbasetemp() / "inductor"
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(folder))
    monkeypatch.setattr(kernel_map, "cache_folders", lambda: [folder])
    torch._dynamo.reset()
    return folder


def compiled(model, style, **options):
    if style == "function":
        return torch.compile(lambda x: model(x))
    if style in ("in place", "blocks"):
        for part in model.blocks if style == "blocks" else [model]:
            part.compile()
        return model
    return torch.compile(model, dynamic=style == "dynamic", **options)


def train(style="", compiles=True, profiles=True, **options):
    torch.manual_seed(0)
    model = Net(style)
    call = compiled(model, style, **options) if compiles else model
    with layerwatt.profile(model) if profiles else contextlib.nullcontext() as run:
        for rows in (24, 40, 56) if style == "dynamic" else (24, 24, 24):
            call(torch.ones(rows, 32)).sum().backward()
    return run, model.blocks[0].up.weight.grad


def macs_of(run, *phases):
    return {
        key: row["macs"] for key, row in rows_of(run).items() if row["macs"] and key[1] in phases
    }


@pytest.mark.parametrize(
    "style", ["module", "in place", "blocks", "function", "breaks", "dynamic", "checkpoint"]
)
def test_layers_have_their_eager_names_calls_and_macs(style):
    run, gradient = train(style)
    eager, _ = train(style, compiles=False)
    assert macs_of(run, "forward", "backward") == macs_of(eager, "forward", "backward")
    rows = rows_of(run)
    for name in ("blocks.0.up", "blocks.1.act", "blocks.1.down"):
        for phase in ("forward", "backward"):
            assert rows[name, phase]["calls"] == 3
            assert rows[name, phase]["seconds"] > 0
    assert rows["blocks.0.act", "forward"]["fused_estimate"]
    assert not rows["blocks.0.up", "forward"]["fused_estimate"]
    assert (("blocks.1.up", "recompute") in rows) == (style == "checkpoint")
    assert not [code for code in codes_of(run) if code.startswith("compiled_")]
    assert "blocks.*.up" in str(layerwatt.compare(eager.report(), run.report())).replace(
        "blocks.0", "blocks.*"
    )
    torch._dynamo.reset()
    assert torch.equal(gradient, train(style, profiles=False)[1])


class TwoGraphs(Net):
    def forward(self, x):
        x = self.blocks[0](x)
        torch._dynamo.graph_break()
        return self.blocks[1](x)


def test_equal_graphs_of_different_modules_keep_their_own_rows():
    model = TwoGraphs()
    with layerwatt.profile(model) as run:
        torch.compile(model)(torch.ones(24, 32, requires_grad=True)).sum().backward()
    macs = macs_of(run, "forward", "backward")
    for block in ("blocks.0", "blocks.1"):
        assert (macs[block, "forward"], macs[block, "backward"]) == (
            2 * 24 * 32 * 96,
            4 * 24 * 32 * 96,
        )


@pytest.mark.parametrize("style", ["module", "blocks", "function"])
def test_adding_to_a_gradient_is_the_work_of_the_parameters_layer(style):
    model = Net()
    call = compiled(model, style)
    model.blocks[1].up.weight.register_post_accumulate_grad_hook(lambda _: time.sleep(0.2))
    with layerwatt.profile(model) as run:
        for _ in range(3):
            call(torch.ones(24, 32)).sum().backward()
    rows = rows_of(run)
    assert rows["blocks.1.up", "backward"]["self_seconds"] > 0.6
    assert rows["blocks.1.up", "backward"]["calls"] == 3
    assert rows["blocks.0.up", "backward"]["self_seconds"] < 0.6


def test_a_weight_belongs_to_the_first_module_called_that_holds_it():
    model = Net()
    first, second = model.blocks
    second.up.weight = first.up.weight
    second.down.requires_grad_(False)
    called = {"a": first, "a.up": first.up, "b": second, "b.up": second.up}
    users = {id(weight): path for weight, path in paths.first_users(called)}
    assert users == {id(first.up.weight): "a.up", id(first.down.weight): "a"}


def test_saved_bytes_are_not_looked_for_again_in_a_compiled_graph():
    model = Net()
    call = torch.compile(model)
    with layerwatt.profile(model):
        (listener,) = instrumentation._Shared.hooks.listeners
        loss = call(torch.ones(24, 32)).sum()
        assert listener.capture.wants_saved_bytes
        loss.backward()
        assert not listener.capture.wants_saved_bytes


def test_a_scatter_is_not_part_of_the_kernel_before_it():
    index = torch.arange(20_000).remainder(7)[:, None].repeat(1, 32)
    pool = Fn(lambda x: x.new_zeros(7, 32).scatter_reduce(0, index, x, "amax"))
    model = nn.Sequential(nn.Linear(1, 32, bias=False), pool)
    with layerwatt.profile(model) as run, torch.no_grad():
        torch.compile(model, options={"cpp.threads": 2})(torch.ones(20_000, 1))
    sites = list(kernel_map._made_here.values())[-1].sites
    assert [site.parts[0].path[-2:] for site in sites if "scatter" in site.kind] == [".1"]
    assert rows_of(run)["1", "forward"]["seconds"] > 0


class Attention(nn.Module):
    def forward(self, x):
        return nn.functional.scaled_dot_product_attention(x, x, x)


def test_a_library_call_is_its_own_layers_and_not_its_inputs():
    model = nn.Sequential(nn.Conv2d(2, 8, 1, bias=False), nn.Tanh(), Attention())
    runs = []
    for call in (model, torch.compile(model)):
        with layerwatt.profile(model) as run:
            call(torch.ones(2, 2, 16, 16)).sum().backward()
        runs.append(macs_of(run, "forward", "backward"))
    assert runs[0] == runs[1]
    assert ("2", "backward") in runs[0]


class Joined(nn.Module):
    """Inductor joins its products with a residual, and with the gradients of other layers."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(300, 64), nn.Linear(64, 300, bias=False)
        self.head.weight = self.embed.weight
        self.twice, self.gate = nn.Linear(64, 64, bias=False), nn.Linear(64, 64, bias=False)

    def forward(self, tokens):
        x = self.embed(tokens)
        x = x + self.twice(x)
        return self.head(self.twice(x).tanh() * self.gate(x))


def test_a_product_that_is_joined_with_an_addition_stays_its_layers():
    model, runs = Joined(), []
    for call in (model, torch.compile(model)):
        with layerwatt.profile(model) as run:
            call(torch.arange(24)).sum().backward()
        runs.append(macs_of(run, "forward", "backward"))
    assert runs[0] == runs[1]
    assert runs[1]["head", "backward"] == 2 * 24 * 64 * 300


def test_a_warm_cache_gives_the_same_rows_and_nothing_is_compiled_again(monkeypatch):
    cold, _ = train()
    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    monkeypatch.setattr(kernel_map, "_made_here", {})
    model = Net()
    call = torch.compile(model)
    call(torch.ones(24, 32)).sum().backward()
    with torch._dynamo.config.patch(error_on_recompile=True):
        with layerwatt.profile(model) as warm:
            for _ in range(3):
                call(torch.ones(24, 32)).sum().backward()
        call(torch.ones(24, 32)).sum().backward()
    assert torch._dynamo.utils.counters["inductor"]["fxgraph_cache_miss"] == 0
    assert calls_of(warm) == calls_of(cold)


def expect_one_row(run, remedy):
    assert set(calls_of(run)) == {("", "forward"), ("", "backward")}
    assert len(warned(run, remedy)) == 1
    assert len([code for code in codes_of(run) if code.startswith("compiled_")]) == 1


@pytest.mark.parametrize("content", [None, "", "[1, 2", '{"a": 1}'])
def test_without_a_map_there_is_one_row_and_the_remedy(content, tmp_path, monkeypatch, caches):
    train()
    torch._dynamo.reset()
    monkeypatch.setattr(kernel_map, "_made_here", {})
    monkeypatch.setattr(kernel_map, "cache_folders", lambda: [tmp_path])
    for path in caches.glob("kernel-maps-*/*") if content is not None else ():
        damaged = tmp_path / path.relative_to(caches)
        damaged.parent.mkdir(exist_ok=True)
        damaged.write_text(content)
    expect_one_row(train()[0], "TORCHINDUCTOR_CACHE_DIR")


def test_the_cpp_wrapper_is_one_row():
    expect_one_row(train(options={"cpp_wrapper": True})[0], "cpp_wrapper")


def test_a_replayed_graph_is_one_row(monkeypatch):
    monkeypatch.setattr(compat, "is_replayed", lambda _: True)
    expect_one_row(train()[0], "reduce-overhead")


def test_a_failure_of_ours_leaves_the_job_alone(monkeypatch):
    _, expected = train()
    torch._dynamo.reset()
    monkeypatch.setattr(hooks, "MarkedModule", lambda *_: 1 / 0)
    run, gradient = train()
    assert torch.equal(gradient, expected)
    expect_one_row(run, "ZeroDivisionError")


def test_the_command_sees_a_compiled_function_of_an_unchanged_script(tmp_path):
    job = """import torch
from torch import nn
model = nn.Sequential(nn.Linear(32, 96, bias=False), nn.Linear(96, 32, bias=False))
step = torch.compile(lambda x: model(x))
for _ in range(3): step(torch.ones(24, 32))"""
    done = command("run", "-o", tmp_path / "run", "--", sys.executable, "-c", job)
    assert done.returncode == 0, done.stderr
    rows = {row["name"]: row for row in report_of(tmp_path / "run")["layers"]}
    assert rows["1"]["macs"] == 3 * 24 * 96 * 32
