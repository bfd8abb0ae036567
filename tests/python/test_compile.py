"""Compiled, scripted and autocast regions."""

import contextlib

import pytest
import torch
from torch import nn

import layerwatt
from support import calls_of, mlp, outside_of, rows_of, warned


class Net(nn.Module):
    def __init__(self, breaks=False):
        super().__init__()
        self.body = mlp()
        self.breaks = breaks

    def forward(self, x):
        x = self.body(x.sin())
        if self.breaks:
            torch._dynamo.graph_break()
        return x.cos()


def compile_and_train(style, when):
    torch._dynamo.reset()
    torch.manual_seed(0)
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph.code)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    def compiled():
        options = {"backend": backend, "fullgraph": style != "breaks"}
        if style == "function":
            return torch.compile(lambda x: model(x) * 2, **options)
        if style == "in place":
            model.compile(**options)
            return model
        return torch.compile(model, **options)

    model = Net(breaks=style == "breaks")
    call = None if when == "after" else compiled()
    with contextlib.nullcontext() if when == "never" else layerwatt.profile(model) as run:
        call = call or compiled()
        for _ in range(3):
            call(torch.ones(2, 4)).sum().backward()
    call(torch.ones(2, 4))
    return graphs, model.body[0].weight.grad, run


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("style", ["module", "in place", "breaks", "function"])
def test_compile_gives_the_same_graphs_and_a_labelled_region(style, when):
    expected, expected_gradient, _ = compile_and_train(style, "never")
    graphs, gradient, run = compile_and_train(style, when)
    assert graphs == expected
    assert torch.equal(gradient, expected_gradient)
    assert outside_of(run)["compile"] > 0
    if style != "function":
        rows = rows_of(run)
        assert rows["", "forward"]["region"] == "compiled"
        assert rows["", "forward"]["calls"] == rows["", "backward"]["calls"] == 3
    elif hasattr(torch._dynamo.eval_frame, "_maybe_set_eval_frame"):
        assert outside_of(run)["compiled"] > 0
        assert warned(run, "torch.compile")
        assert run.report().to_dict()["steps"]["count"] == 3


def test_a_compiled_model_keeps_the_bare_names():
    model = nn.Sequential(torch.compile(Net(), backend="eager"), nn.Tanh())
    with layerwatt.profile(model) as run:
        model(torch.ones(2, 4))
    rows = rows_of(run)
    assert (rows["0", "forward"]["type"], rows["0", "forward"]["region"]) == ("Net", "compiled")
    assert not any("_orig_mod" in name for name, _ in rows)


def test_a_compiled_optimizer_step_still_updates_the_weights_alike():
    weights = []
    for profiled in (False, True):
        torch._dynamo.reset()
        torch.manual_seed(0)
        model = mlp()
        step = torch.compile(torch.optim.Adam(model.parameters()).step, backend="eager")
        with layerwatt.profile(model) if profiled else contextlib.nullcontext():
            for _ in range(2):
                model(torch.ones(2, 4)).sum().backward()
                step()
        weights.append(model[0].weight)
    assert torch.equal(*weights)


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_scripted_module_is_one_labelled_row():
    expected = torch.jit.script(mlp()).code
    with layerwatt.profile() as run:
        model = torch.jit.script(mlp())
        model(torch.ones(2, 4)).sum().backward()
    assert model.code == expected
    assert calls_of(run) == {("", "forward"): 1, ("", "backward"): 1}
    assert rows_of(run)["", "forward"]["region"] == "scripted"


def test_autocast_gives_the_same_result():
    model = mlp()
    with torch.autocast("cpu"):
        expected = model(torch.ones(2, 4))
    with layerwatt.profile(model) as run:
        with torch.autocast("cpu"):
            output = model(torch.ones(2, 4))
        output.sum().backward()
    assert output.dtype == torch.bfloat16
    assert torch.equal(output, expected)
    assert set(calls_of(run).values()) == {1}


def test_what_was_compiled_before_the_profile_is_not_compiled_again():
    torch._dynamo.reset()
    model = Net()
    call = torch.compile(model, backend="eager")
    step = torch.compile(torch.optim.SGD(model.parameters(), lr=0.1).step, backend="eager")

    def train():
        call(torch.ones(2, 4)).sum().backward()
        step()

    train()
    train()
    with torch._dynamo.config.patch(error_on_recompile=True), layerwatt.profile(model) as run:
        train()
    assert "compile" not in outside_of(run)
