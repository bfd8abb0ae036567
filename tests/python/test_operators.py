"""A window of torch.profiler inside a live run."""

import time

import pytest
import torch

import layerwatt
from layerwatt._torch.capture.operator_window import OperatorWindow
from support import mlp
from traces import assert_conserved, by_name, says

CPU = [torch.profiler.ProfilerActivity.CPU]


def train(steps, window_steps=2, each=lambda step: None, path=None, pause=0.0):
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    class Data(torch.utils.data.Dataset):
        def __len__(self):
            return steps

        def __getitem__(self, index):
            time.sleep(pause)
            return torch.ones(4)

    with layerwatt.profile(model, path) as run:
        window = OperatorWindow(run._recording.session, window_steps)
        for step, batch in enumerate(torch.utils.data.DataLoader(Data())):
            model(batch).sum().backward()
            optimizer.step()
            window.step()
            each(step)
        window.close()
    assert not torch.autograd._profiler_enabled()
    return run.report().to_dict()


def test_operators_appear_in_the_run_s_own_layers(tmp_path):
    before = dict(vars(torch.autograd.profiler.profile))
    report = train(16, path=tmp_path / "run")
    layers = {row["name"]: by_name(row["operators"]) for row in report["trace"]["layers"]}
    assert layers["0"]["aten::addmm"]["calls"] == layers["2"]["aten::addmm"]["calls"] == 2
    assert layers["1"]["aten::threshold_backward"]["calls"] == 2
    assert "aten::addmm" not in layers["1"]
    assert report["trace"]["window_steps"] == 2
    assert by_name(report["outside"])["profiler"]["seconds"] > 0
    assert says(report, "cover 2 steps under torch.profiler")
    assert_conserved(report)
    assert layerwatt.load(tmp_path / "run").to_dict()["trace"] == report["trace"]
    assert vars(torch.autograd.profiler.profile) == before


def test_the_window_is_left_out_of_the_step_figures():
    def slow_under_profiler(step):
        time.sleep(1 if torch.autograd._profiler_enabled() else 0)

    report = train(14, 1, slow_under_profiler)
    steps = report["steps"]
    assert steps["count"] == 14
    assert steps["mean_seconds"] * (14 - steps["warmup_count"]) < report["seconds"] - 1


@pytest.mark.parametrize("style", ["optimizer", "checkpoint", "replay"])
def test_the_profiler_is_never_started_in_a_backward_pass(style, monkeypatch):
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda _: None)
    model, started_in = mlp(), []
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], 0.1)
    start = OperatorWindow._start

    def spy(window):
        started_in.append(torch._C._current_autograd_node())
        return started_in[-1] is None and start(window)

    def in_backward(_):
        if style == "optimizer":
            optimizer.step()
        elif style == "checkpoint":
            model(torch.ones(4))
        else:
            for _ in range(30):
                torch.cuda.CUDAGraph.replay(None)

    monkeypatch.setattr(OperatorWindow, "_start", spy)
    with layerwatt.profile(model, operators=2) as run:
        for _ in range(14):
            loss = model(torch.ones(4)).sum()
            loss.register_hook(in_backward)
            loss.backward()
    assert started_in == [None]
    assert run.report().to_dict()["trace"]["window_steps"] == 2


def test_a_short_run_says_why_it_has_no_operators():
    report = train(2)
    assert report["trace"] is None
    assert says(report, "ended in its warm-up")


def test_it_gives_way_to_a_profiler_that_starts_in_its_window():
    theirs = torch.profiler.profile(activities=CPU)
    inside = []

    def interrupt(step):
        if torch.autograd._profiler_enabled():
            inside.append(step)
        if len(inside) == 2 and step == inside[1]:
            with theirs:
                torch.ones(2).cos()

    report = train(16, 5, interrupt)
    assert "aten::cos" in {one.name for one in theirs.events()}
    assert report["trace"]["window_steps"] == 1
    assert "aten::cos" not in by_name(report["operators"])


@pytest.mark.parametrize("warmup", [1, 99])
def test_it_stays_out_of_a_profiler_that_is_there_first(warmup):
    model = mlp()
    schedule = torch.profiler.schedule(wait=0, warmup=warmup, active=99)
    with torch.profiler.profile(activities=CPU, schedule=schedule) as theirs:
        theirs.step()
        with layerwatt.profile(model) as run:
            window = OperatorWindow(run._recording.session, 1)
            for _ in range(12):
                window.step()
            window.close()
        for _ in range(warmup - 1):
            theirs.step()
        torch.ones(2).cos()
    assert "aten::cos" in {one.name for one in theirs.events()}
    assert says(run.report().to_dict(), "another profiler was running")


def test_a_failing_profiler_costs_a_warning(monkeypatch):
    def fail(*_):
        raise OSError("disk full")

    monkeypatch.setattr(torch.profiler.profile, "export_chrome_trace", fail)
    report = train(14)
    assert report["steps"]["count"] == 14
    assert says(report, "disk full")


def test_a_damaged_stored_trace_costs_a_warning():
    with layerwatt.profile() as run:
        run._recording.session.attach("operators", b"1 2 3 4\nnonsense")
    assert says(run.report().to_dict(), "trace of operators was left out")


@pytest.mark.parametrize("pause", [0.03, 0])
def test_a_sleep_in_the_loader_makes_a_live_run_input_bound(pause):
    report = train(16, each=lambda step: time.sleep(0.03), pause=pause)
    waited, step = report["steps"]["breakdown"]["input"], report["steps"]["mean_seconds"]
    # The sleep in the loader is input, and the one in every step but the first is not.
    assert pause <= waited < step - 0.02
    assert ("input" in {item["kind"] for item in report["advice"]}) == (waited >= 0.1 * step)
