"""Real TensorFlow, in one process of its own."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import Ticking, Zone
from traces import assert_conserved, layers_of

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("tensorflow") is None, reason="TensorFlow is not installed"
)
WATTS = 20


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tensorflow")
    zone = Zone(folder / "sys", "intel-rapl:0", "package-0", wrap=2**40)
    with Ticking({zone: WATTS}) as counter:
        done = subprocess.run(
            [sys.executable, Path(__file__).with_name("tensorflow_job.py"), folder],
            capture_output=True,
            text=True,
            timeout=400,
            env=os.environ | {"LAYERWATT_SYSFS": str(folder / "sys")},
        )
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "results.json").read_text()) | {"counter": counter}


def advised(report):
    return {item["kind"] for item in report["advice"]}


def test_the_input_share_is_a_stopwatch_s(results):
    steps = results["slow"]["steps"]
    assert (steps["count"], steps["source"]) == (6, "calls")
    share = steps["breakdown"]["input"] / steps["mean_seconds"]
    assert share == pytest.approx(results["stopwatch"], abs=0.08)


@pytest.mark.parametrize("way", ["", " fit"])
def test_only_a_sleep_makes_it_input_bound(results, way):
    assert results["slow" + way]["steps"]["breakdown"]["input"] >= 0.04
    assert "input" in advised(results["slow" + way])
    assert "input" not in advised(results["fast" + way])


@pytest.mark.parametrize(("name", "calls"), [("slow", 6), ("fast", 6), ("slow fit", 9)])
def test_layers_have_measured_energy_forward_and_backward(results, name, calls):
    report = results[name]
    rows = layers_of(report)
    assert {key: row["calls"] for key, row in rows.items()} == {
        (layer, phase): calls for layer in ("", "wide", "head") for phase in ("forward", "backward")
    }
    assert rows["wide", "forward"]["joules"] > rows["head", "forward"]["joules"] > 0
    assert report["energy"]["source"] == "measured"
    assert report["energy"]["joules"] == results["counter"].joules_in(report["seconds"], rel=0.25)
    assert not any("clock" in warning for warning in report["warnings"])
    assert_conserved(report)


def test_a_model_gives_types_and_parameters(results):
    row = layers_of(results["fast fit"])["head", "forward"]
    assert (row["type"], row["params"]) == ("Dense", 769 * 8)


def test_fit_marks_its_steps_and_tracing_is_warm_up(results):
    assert [results["slow fit"]["steps"][key] for key in ("count", "source")] == [9, "marks"]
    assert results["slow fit"]["steps"]["warmup_count"] >= 1
    assert results["slow fit"]["steps"]["breakdown"]["compile"] == 0


def test_eager_execution_is_noticed(results):
    assert results["eager"]["trace"]["eager_share"] > 0.9
    assert results["slow"]["trace"]["eager_share"] == 0


def test_the_log_folder_opens_with_its_energy(results):
    assert results["loaded"] == results["slow"]


def test_misuse_is_refused_and_another_profiler_is_left_alone(results):
    assert "already open" in results["twice"]
    assert "No profile is open" in results["unopened"]
    assert "already running" in results["busy"]
    assert results["theirs"]["steps"]["count"] == 6
