"""A power log joined to a trace."""

import json
import random

import numpy as np
import pytest

import layerwatt
from support import cli
from traces import (
    SAMPLES,
    assert_conserved,
    by_name,
    event,
    kineto,
    launch,
    layers_of,
    mark,
    module,
    needs_samples,
    op,
)

START = 500 * 10**6  # µs on the trace's clock
WATTS = {"gemm": 300, "relu": 120, "sgd": 180, "idle": 50}


def joined(folder, events, log, *options):
    (folder / "trace.json").write_bytes(kineto(events))
    (folder / "power.csv").write_text(log)
    words = ["report", folder / "trace.json", "--power", folder / "power.csv", "--format", "json"]
    return cli(*words, *options)


@pytest.fixture
def planted():
    """Events, a log of noisy 1 ms readings, and the true joules by kernel and by owner."""
    rng = random.Random(1)
    events, truth, ms = [], dict.fromkeys([*WATTS, "A_0", "B_0", "optimizer"], 0), 0
    watts = np.full(20_000, WATTS["idle"])
    for _ in range(100):
        at = START + 1000 * ms
        events += [module("Net_0", at, 30), module("A_0", at, 19), module("B_0", at + 20, 9)]
        events.append(mark("Optimizer.step#SGD.step", at + 30, 9))
        work = [("gemm", "A_0"), ("relu", "A_0"), ("gemm", "B_0"), ("sgd", "optimizer")]
        for i, (kernel, owner) in enumerate(work):
            ms += rng.randrange(1, 9)
            length = rng.randrange(8, 30)
            events += launch(kernel, at + 10 * i + 2, START + 1000 * ms, 1000 * length)
            watts[ms : (ms := ms + length)] = WATTS[kernel]
            for key in kernel, owner:
                truth[key] += WATTS[kernel] * length / 1e3
    truth["all"] = watts[:ms].sum() / 1e3
    rows = (
        f"{START / 1e6 + (t + 0.5) / 1e3:.4f},{watts[t] + rng.gauss(0, 1):.2f}"
        for t in range(-200, ms + 200)
    )
    return events, "t_s,power_w\n" + "\n".join(rows), truth


def test_planted_watts_come_back_by_kernel_and_layer(tmp_path, planted):
    events, log, truth = planted
    report = json.loads(joined(tmp_path, events, log).stdout)
    assert report["energy"]["source"] == "measured"
    assert report["energy"]["joules"] == pytest.approx(truth["all"], rel=0.005)
    found = {row["name"]: row["joules"] for row in report["kernels"] + report["outside"]}
    found |= {name: row["self_joules"] for (name, _), row in layers_of(report).items()}
    for key in "gemm", "relu", "sgd", "A_0", "B_0", "optimizer":
        assert found[key] == pytest.approx(truth[key], rel=0.05), key
    assert [row["name"] for row in report["layers"]] == ["", "A_0", "B_0"]
    kernels = sum(row["joules"] for row in report["kernels"])
    assert kernels + found["idle"] == pytest.approx(report["energy"]["joules"])
    busy = sum(row["seconds"] for row in report["kernels"])
    assert by_name(report["outside"])["idle"]["seconds"] == pytest.approx(report["seconds"] - busy)
    assert_conserved(report)


def test_a_trace_with_no_device_is_priced_on_the_host(tmp_path):
    events = [mark("block", START, 10**6), op("aten::mm", START + 10**6, 10**6)]
    log = "t_s,power_w\n" + "".join(f"{499 + t / 100},40\n" for t in range(400))
    report = json.loads(joined(tmp_path, events, log).stdout)
    assert layers_of(report)["block", "forward"]["joules"] == pytest.approx(40, rel=0.02)
    assert_conserved(report)


def test_a_log_that_misses_the_trace_is_refused_with_both_ranges(tmp_path):
    done = joined(tmp_path, [event("kernel", "k", START, 10**6)], "t_s,power_w\n0,5\n2,5\n")
    assert (done.returncode, done.stdout) == (2, "")
    assert "0.000 s to 2.000 s" in done.stderr
    assert "500.000 s to 501.000 s" in done.stderr


def test_a_run_takes_no_log(tmp_path):
    with layerwatt.profile(path=tmp_path / "run"):
        pass
    assert "it is a run" in cli("report", tmp_path / "run", "--power", "log.csv").stderr


@needs_samples
def test_a_real_a100_s_busy_share_is_near_its_meter_s(tmp_path):
    folder = SAMPLES / "power_data/a100_square"
    load = np.loadtxt(folder / "load.csv", delimiter=",", skiprows=1) * 1e6
    events = [event("kernel", "load", start, end - start) for start, end in load.tolist()]
    events.append(mark("ProfilerStep#0", 0, 7.93e6))
    report = json.loads(joined(tmp_path, events, (folder / "sensor.csv").read_text()).stdout)
    share = report["kernels"][0]["joules"] / report["energy"]["joules"]
    assert share == pytest.approx(0.743, abs=0.05)
