"""`profile` as its users call it."""

import copy
import gc
import os
import time

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import layerwatt
from support import PAUSE, calls_of, mlp, outside_of, rows_of, run_python, warned


class Sleep(nn.Module):
    def forward(self, x):
        time.sleep(PAUSE)
        return x


class SleepyData(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return Sleep()(torch.ones(4))  # A transform that is a module.


class SleepySGD(torch.optim.SGD):
    def step(self):
        time.sleep(PAUSE)
        super().step()


@pytest.mark.parametrize("give_model", [True, False])
def test_time_outside_the_layers_is_named(give_model):
    model, loss = mlp(), Sleep()
    torch.optim.SGD(model.parameters(), lr=0.1)  # Makes the base class's step call hooks as well.
    optimizer = SleepySGD(model.parameters(), lr=0.1)
    with layerwatt.profile(model if give_model else None, loss=loss) as run:
        for batch in DataLoader(SleepyData()):
            loss(model(batch)).sum().backward()
            optimizer.step()
    outside = outside_of(run)
    assert min(outside["input"], outside["loss"], outside["optimizer"]) >= 4 * PAUSE
    assert {name for name, _ in rows_of(run)} == {"", "0", "1", "2"}
    steps = run.report().to_dict()["steps"]
    assert (steps["count"], steps["source"]) == (4, "optimizer")
    assert steps["breakdown"]["input"] >= PAUSE
    assert sum(steps["breakdown"].values()) == pytest.approx(steps["mean_seconds"])


def test_a_step_that_raises_is_closed_and_not_counted():
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with layerwatt.profile(model) as run:
        with pytest.raises(ZeroDivisionError):
            optimizer.step(lambda: 1 / 0)
        for _ in range(3):
            optimizer.step()
    assert run.report().to_dict()["steps"]["count"] == 3


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference_on_a_model_without_parameters(mode):
    model = nn.Sequential(nn.ReLU(), nn.Softmax(0))
    with layerwatt.profile(model) as run, mode():
        for _ in range(5):
            model(torch.ones(3))
    assert calls_of(run) == {(name, "forward"): 5 for name in ("", "0", "1")}
    assert {row["params"] for row in rows_of(run).values()} == {0}
    assert run.report().to_dict()["steps"]["count"] == 5


def test_with_no_model_the_called_modules_are_found():
    with layerwatt.profile() as run:
        model = nn.Sequential(mlp())
        model[0](torch.ones(1, 4))
        for _ in range(3):
            output = nn.Softmax(1)(model(torch.ones(1, 4)))
            nn.MSELoss()(output, torch.ones(1, 2)).backward()
    calls = calls_of(run)
    assert {name for name, _ in calls} == {"", "0", "0.0", "0.1", "0.2", "Softmax"}
    assert (calls["0.2", "forward"], calls["0.2", "backward"], calls["Softmax", "forward"]) == (
        4,
        3,
        3,
    )
    assert "loss" in outside_of(run)


def test_lazy_replaced_and_added_modules_are_followed():
    model = nn.Sequential(nn.LazyLinear(3), nn.Linear(3, 1))
    with layerwatt.profile(model) as run:
        model(torch.ones(1, 4))
        model[1] = nn.Linear(3, 1)
        model.append(nn.Tanh())
        model(torch.ones(1, 4))
    assert [(name, n) for (name, _), n in calls_of(run).items()] == [
        ("", 2),
        ("0", 2),
        ("1", 2),
        ("2", 1),
    ]
    assert rows_of(run)["0", "forward"]["params"] == 15


def test_figures_can_be_read_during_the_run():
    model = mlp()
    with layerwatt.profile(model) as run:
        for step in range(1, 4):
            model(torch.ones(64, 4)).sum().backward()
            assert len(run.report().passes("2", "backward")) == step
            assert not warned(run, "incomplete")
    passes = run.report().passes()
    for key in ("seconds", "joules"):
        assert sum(one[key] for one in passes) == pytest.approx(
            rows_of(run)["", "forward"][key], 1e-4
        )
    with pytest.raises(ValueError, match="'0', '1', '2'"):
        run.report().passes("conv")
    with pytest.raises(ValueError, match="forward, backward or recompute"):
        run.report().passes("0", "sideways")


def test_it_needs_no_framework_to_import_or_to_measure():
    done = run_python(
        """
        import sys, layerwatt
        assert not {"torch", "numpy", "pandas"} & set(sys.modules)
        sys.modules["torch"] = None
        with layerwatt.profile() as run:
            for _ in range(3):
                sum(range(100_000))
                run.step()
        report = run.report().to_dict()
        assert report["steps"]["count"] == 3 and report["energy"]["joules"] > 0
        """
    )
    assert done.returncode == 0, done.stderr


def test_a_notebook_shows_the_table(tmp_path):
    pytest.importorskip("IPython")
    done = run_python(
        """
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        shell.run_cell("import torch, layerwatt; model = torch.nn.Sequential(torch.nn.Tanh())")
        shell.run_cell("with layerwatt.profile(model) as run: model(torch.ones(2))")
        shell.run_cell("run.report()")
        """,
        IPYTHONDIR=str(tmp_path),
    )
    assert "Tanh" in done.stdout, done.stdout + done.stderr


def test_misuse_is_explained():
    with pytest.raises(TypeError, match="path="):
        layerwatt.profile("run.lw")
    with pytest.raises(ValueError, match="above 0"), layerwatt.profile(watts_per_core=float("nan")):
        pass
    run = layerwatt.profile(mlp())
    with pytest.raises(RuntimeError, match="not started"):
        run.report()
    with run:
        mlp()(torch.ones(4))
    assert warned(run, "No layer of the model ran")
    with pytest.raises(RuntimeError, match="already started"), run:
        pass


def test_calling_only_the_parts_of_a_model_still_finds_its_steps():
    twice = nn.Tanh()
    model = nn.Sequential(twice, nn.Linear(4, 4), twice)
    with layerwatt.profile(model) as run:
        for _ in range(10):
            model.forward(torch.ones(4))
    assert run.report().to_dict()["steps"]["count"] == 10


@pytest.mark.parametrize("give_model", [True, False])
def test_slices_and_shallow_copies_leave_the_names_alone(give_model):
    model = mlp()
    with layerwatt.profile(model if give_model else None) as run:
        model(torch.ones(4))
        for module in model.modules():
            module._forward_hooks = type(module._forward_hooks)()
        for call in (model[:2], copy.copy(model), model):
            call(torch.ones(4))
    calls = {name: count for (name, _), count in calls_of(run).items()}
    assert calls == {"": 2, "0": 4, "1": 4, "2": 3}


def test_kept_reports_hold_no_descriptors():
    def report():
        with layerwatt.profile() as run:
            return run.report()

    reports = [report()]
    before = len(os.listdir("/proc/self/fd"))
    reports += [report() for _ in range(20)]
    gc.collect()
    assert len(os.listdir("/proc/self/fd")) <= before
