"""The model stays as it was."""

import contextlib
import copy
import gc
import pickle
import random
import signal
import weakref

import pytest
import torch
from torch import nn
from torch.autograd.profiler import record_function
from torch.utils.data import DataLoader

import layerwatt
from models import MODELS
from support import Fn, calls_of, mlp, rows_of, run_python


def train(model, step):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(2):
        optimizer.zero_grad()
        step(model).backward()
        optimizer.step()
    tensors = [*model.state_dict().values(), *(one.grad for one in model.parameters())]
    return [*tensors, torch.get_rng_state()], random.getstate()


@pytest.mark.parametrize("name", MODELS)
def test_training_is_bit_identical_and_every_block_has_both_rows(name):
    build, step = MODELS[name]
    model = build()
    twin = copy.deepcopy(model)
    ran = set()
    for layer, module in twin.named_modules():
        module.register_forward_pre_hook(lambda *_, layer=layer: ran.add(layer))
    torch.manual_seed(1)
    expected, expected_state = train(twin, step)
    torch.manual_seed(1)
    with layerwatt.profile(model) as run:
        actual, state = train(model, step)

    assert state == expected_state
    assert all(torch.equal(a, b) for a, b in zip(actual, expected, strict=True))
    calls = calls_of(run)
    for layer in ran:
        assert calls[layer, "backward"] == calls[layer, "forward"] >= 2, layer
    assert rows_of(run)["", "forward"]["params"] == sum(p.numel() for p in model.parameters())
    assert run.report().to_dict()["steps"]["count"] == 2


def torch_state():
    classes = (nn.Module, record_function, DataLoader, type(iter(DataLoader([]))).__base__)
    state = [dict(vars(one)) for one in (*classes, torch._dynamo.callback_handler)]
    return state, torch.autograd._engine_run_backward


def test_the_fused_transformer_path_still_runs(monkeypatch):
    fused = []
    real = torch._transformer_encoder_layer_fwd
    monkeypatch.setattr(
        torch, "_transformer_encoder_layer_fwd", lambda *a: fused.append(1) or real(*a)
    )
    model = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    with layerwatt.profile(model) as run, torch.no_grad():
        model(torch.randn(1, 4, 16))
    assert fused == [1]
    assert [row["region"] for row in rows_of(run).values()] == ["fused"]

    with layerwatt.profile(model.train()) as run:
        model(torch.randn(1, 4, 16))
    assert rows_of(run)["", "forward"]["region"] is None


def test_copies_made_while_attached_are_clean(tmp_path):
    model = mlp()
    before = len(pickle.dumps(model))
    with layerwatt.profile(model) as run:
        model(torch.ones(1, 4))
        twin = copy.deepcopy(model)
        twin(torch.ones(1, 4))
        torch.save(model, tmp_path / "model.pt")
        assert b"layerwatt" not in pickle.dumps(twin)
        assert len(pickle.dumps(model)) == pytest.approx(before, abs=8)  # Storage keys vary.
    assert calls_of(run)["", "forward"] == 1
    done = run_python(
        """
        import sys, torch
        sys.modules["layerwatt"] = None
        print(torch.load(sys.argv[1], weights_only=False)(torch.ones(1, 4)).shape)
        """,
        tmp_path / "model.pt",
    )
    assert "[1, 2]" in done.stdout, done.stderr


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("phase", ["forward", "backward"])
def test_an_exception_restores_torch_and_leaves_a_run_that_opens(tmp_path, error, phase):
    def fail(*_):
        raise error("mine")

    model = mlp()
    if phase == "forward":
        model[2].register_forward_hook(fail)
    else:
        model[0].weight.register_hook(fail)
    before = torch_state()
    with pytest.raises(error, match="mine"), layerwatt.profile(model, path=tmp_path / "run"):
        model(torch.ones(1, 4)).sum().backward()
    assert torch_state() == before
    report = layerwatt.load(tmp_path / "run")
    assert len(report.passes("2", phase)) == 1


@pytest.mark.parametrize(
    ("ending", "status"),
    [("os.kill(os.getpid(), signal.SIGINT)", -signal.SIGINT), ("sys.exit(7)", 7)],
)
def test_the_process_exits_with_its_own_status(tmp_path, ending, status):
    done = run_python(
        f"""
        import os, signal, sys, torch, layerwatt
        model = torch.nn.Linear(2, 2)
        def end(_):
            {ending}
        model.weight.register_hook(end)
        layerwatt.profile(model, path=sys.argv[1]).__enter__()
        model(torch.ones(2)).sum().backward()
        """,
        tmp_path / "run",
    )
    assert done.returncode == status, done.stderr
    report = layerwatt.load(tmp_path / "run")
    assert len(report.passes()) == 1
    assert "incomplete" not in str(report)


def test_profiling_again_or_twice_at_once_gives_the_same_counts():
    model = mlp()
    before = torch_state()
    runs = []
    for _ in range(3):
        with layerwatt.profile(model) as outer, layerwatt.profile(model) as inner:
            model(torch.ones(1, 4)).sum().backward()
        runs += [outer, inner]
    assert torch_state() == before
    assert all(list(calls_of(run).values()) == [1] * 8 for run in runs)


def test_nothing_is_kept_alive():
    model = mlp()
    gc.disable()
    try:
        with layerwatt.profile(model) as run:
            batch = torch.ones(1, 4)
            model(batch).sum().backward(retain_graph=True)
            batch = weakref.ref(batch)
            assert batch() is None
    finally:
        gc.enable()
    model = weakref.ref(model)
    gc.collect()
    assert model() is None
    assert calls_of(run)["", "backward"] == 1


@pytest.mark.parametrize("has_compiler", [True, False])
def test_a_very_deep_graph_is_freed_without_overflowing_the_stack(tmp_path, has_compiler):
    done = run_python(
        """
        import torch, layerwatt
        cell, state = torch.nn.RNNCell(1, 1), None
        with layerwatt.profile(cell):
            for _ in range(40_000):
                state = cell(torch.ones(1, 1), state)
            state.sum().backward()
            del state
        """,
        **({} if has_compiler else {"CXX": "no-compiler", "XDG_CACHE_HOME": str(tmp_path)}),
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_an_onnx_export_gives_the_same_file(tmp_path, dynamo):
    if dynamo and torch.__version__ < "2.5":
        pytest.skip("this torch has only the tracing exporter")
    model = nn.Sequential(Fn(lambda x: model[0].body(x).relu() * x.shape[0], body=mlp())).eval()
    files = []
    for profiled in (False, True, False):
        with layerwatt.profile(model) if profiled else contextlib.nullcontext() as run:
            model(torch.ones(2, 4))
            files.append(tmp_path / str(len(files)) / "model.onnx")
            files[-1].parent.mkdir()
            torch.onnx.export(model, (torch.ones(2, 4),), str(files[-1]), dynamo=dynamo)
            if profiled:
                assert rows_of(run)["", "forward"]["macs"] == 96 * calls_of(run)["", "forward"]
    assert len({file.read_bytes() for file in files}) == 1


def test_keras_on_torch_is_counted_and_left_unchanged():
    done = run_python(
        """
        import contextlib, keras, numpy, layerwatt

        def fit(profile):
            keras.utils.set_random_seed(0)
            layers = keras.layers
            model = keras.Sequential(
                [keras.Input((4,)), layers.Dense(8, "relu"), layers.Dropout(0.5), layers.Dense(2)]
            )
            model.compile("adam", "mse")
            with profile(model) as run:
                model.fit(numpy.ones((10, 4)), numpy.ones((10, 2)), 4, epochs=2, verbose=0)
            return run, [*model.get_weights(), model.predict(numpy.ones((1, 4)), verbose=0)]

        _, bare = fit(lambda _: contextlib.nullcontext())
        run, profiled = fit(layerwatt.profile)
        assert all(map(numpy.array_equal, bare, profiled))
        report = run.report().to_dict()
        assert not [one for one in report["warnings"] if "MAC" in one], report["warnings"]
        print([(row["macs"], row["params"]) for row in report["layers"] if row["name"] == ""])
        """,
        KERAS_BACKEND="torch",
    )
    assert done.stdout.strip() == f"[({20 * 48}, 58), ({20 * 64}, 58)]", done.stderr


def test_gradients_of_products_are_bit_identical():
    def gradient(profile):
        model = Fn(lambda x: (x * model.scale).cumprod(1).prod(), scale=nn.Parameter(torch.ones(9)))
        with profile(model):
            model(torch.linspace(0.5, 1.5, 27).view(3, 9)).backward()
        return model.scale.grad

    assert torch.equal(gradient(layerwatt.profile), gradient(lambda _: contextlib.nullcontext()))
