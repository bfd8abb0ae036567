"""The ways in which people use a profiler in a notebook."""

import logging

import pytest
import torch
from torch import nn

import layerwatt
from layerwatt import _run
from support import calls_of, mlp


def test_start_and_stop():
    model = mlp()
    run = layerwatt.profile(model)
    assert "not started" in repr(run)
    assert run.start() is run
    for _ in range(2000):
        model(torch.ones(1, 4))
    assert "running" in repr(run)
    so_far = run.joules
    run.stop()
    run.stop()
    report = run.report()
    assert 0 < so_far <= run.joules == pytest.approx(report.joules, rel=0.05)
    whole = report.to_dict()
    assert (report.joules, report.seconds) == (whole["energy"]["joules"], whole["seconds"])
    assert "J estimated" in repr(run)


def test_a_decorator_profiles_each_call_and_overwrites_nothing(tmp_path):
    model = mlp()

    @layerwatt.profile(model, tmp_path / "run.lw")
    def infer(times):
        model(torch.ones(1, 4))
        return infer(times - 1) if times > 1 else "done"

    assert [infer(3), infer(2)] == ["done", "done"]
    assert calls_of(infer)["", "forward"] == 2
    assert sorted(one.name for one in tmp_path.iterdir()) == ["run-2.lw", "run.lw"]
    with pytest.raises(TypeError, match="ordinary function"):
        layerwatt.profile(model)(lambda: (yield))


def test_a_cell_can_run_again(tmp_path):
    paths = []
    for _ in range(3):
        with layerwatt.profile(path=tmp_path / "run.lw", if_exists="number") as run:
            paths.append(run.path)
    assert paths == [str(tmp_path / name) for name in ("run.lw", "run-2.lw", "run-3.lw")]
    with pytest.raises(FileExistsError, match="if_exists"):
        layerwatt.profile(path=tmp_path / "run.lw").start()


def test_a_warning_that_was_just_logged_is_not_printed_again(caplog, monkeypatch):
    monkeypatch.setattr(_run, "_logged", set())
    with caplog.at_level(logging.WARNING), layerwatt.profile() as run:
        pass
    assert (caplog.text + str(run.report())).count("No energy counter under") == 1
    assert "No energy counter under" in run.report().table(full=True)


def test_counts_from_a_shape_and_as_a_frame():
    counts = layerwatt.count(mlp().double(), input_size=(3, 4))
    assert counts.macs == 3 * (4 * 8 + 8 * 2)
    assert counts.to_pandas().set_index("name")["macs"]["2"] == 3 * 8 * 2
    text = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 4))
    assert layerwatt.count(text, input_size=(2, 5)).macs == 2 * 5 * 4 * 4
    assert layerwatt.count(nn.Bilinear(2, 3, 1), input_size=[(1, 2), (1, 3)]).params == 7
    with pytest.raises(ValueError, match="Give a shape"):
        layerwatt.count(mlp(), input_size=(0, "x"))


def test_a_benchmark_as_a_frame():
    found = layerwatt.benchmark(mlp(), (torch.ones(2, 4),), batch_sizes=[1, 2], max_seconds=0.02)
    assert list(found.to_pandas()["batch_size"]) == [1, 2]
