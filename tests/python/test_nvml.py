"""From a stand-in for NVML, found as the real one is, to the report."""

import json

import pytest

from command_line import with_nvml
from support import run_python

# Every GPU works at 300 W between two short rests at 100 W. The job notes the longest time for
# which it was held up, since a sampler that is held up as long sees a change of power that late.
JOB = """
    import ctypes, json, sys, time, layerwatt
    sys.modules["torch"] = None  # It would take most of the time.
    nvml = ctypes.CDLL("libnvidia-ml.so.1")
    nvml.nvml_stand_in_true_joules.restype = ctypes.c_double
    now = lambda: ctypes.c_int64(time.monotonic_ns())
    pauses = []
    with layerwatt.profile() as run:
        start = now()
        for watts, seconds in ((100, 0.3), (300, float(sys.argv[2])), (100, 0.3)):
            for gpu in range(int(sys.argv[1])):
                nvml.nvml_stand_in_set_watts(gpu, now(), ctypes.c_double(watts))
            until = time.monotonic() + seconds
            while (before := time.monotonic()) < until:
                time.sleep(0.005)
                pauses.append(time.monotonic() - before)
            if watts == 300 and sys.argv[3]:
                nvml.nvml_stand_in_configure(sys.argv[3].encode())
        end = now()
        truth = nvml.nvml_stand_in_true_joules(0, start, end)
    report = run.report().to_dict()
    truth += 100 * (report["seconds"] - (end.value - start.value) / 1e9)
    print(json.dumps(report | {"truth": truth, "pause": max(pauses)}))
"""


def profile_with(folder, setup, visible="0", gpus=1, seconds=1.4, later=""):
    """`later` sets the stand-in up anew after the work, which also restarts its truth."""
    variables = with_nvml(folder, f"gpus={gpus} {setup}", visible)
    done = run_python(JOB, gpus, seconds, later, **variables)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def truth_of(report, rel=0.1):
    return pytest.approx(report["truth"], abs=rel * report["truth"] + 2 * 200 * report["pause"])


def said(report, text):
    return sum(text in warning for warning in report["warnings"])


@pytest.mark.parametrize("visible", ["5", "GPU-a5", "MIG-b51"])
def test_one_visible_gpu_of_eight_is_measured_alone(tmp_path, visible):
    report = profile_with(tmp_path, f"mig={2 * ('MIG' in visible)}", visible, gpus=8)
    energy = report["energy"]
    assert [domain["name"] for domain in energy["domains"]] == ["gpu-5 (NVIDIA A100)"]
    assert energy["joules"] == truth_of(report)
    assert "NVML's energy counter" in energy["method"]
    assert said(report, "whole board") == ("MIG" in visible)


def test_with_no_energy_counter_power_is_integrated(tmp_path):
    report = profile_with(tmp_path, "energy=0")
    assert report["energy"]["joules"] == truth_of(report)
    assert report["energy"]["source"] == "measured"
    assert "integrating NVML's instant power" in report["energy"]["method"]


def test_a_counter_that_shows_187_joules_of_327_is_set_aside(tmp_path):
    report = profile_with(tmp_path, f"gain={187 / 327}")
    assert report["energy"]["joules"] == truth_of(report)
    assert said(report, "NVML's energy counter") == 1


@pytest.mark.parametrize("hopper", [0, 1])
def test_a_counter_that_polls_corrupt_is_left_alone_and_the_total_is_right(tmp_path, hopper):
    report = profile_with(tmp_path, f"lossy_ms=10 hopper={hopper}", seconds=3.4)
    assert report["energy"]["joules"] == truth_of(report, rel=0.12)
    assert said(report, "polling it was stopped") == 1


def test_a_gpu_that_is_lost_mid_run_leaves_a_gap(tmp_path):
    report = profile_with(tmp_path, "", later="lost=0")
    (domain,) = report["energy"]["domains"]
    assert domain["gaps"][-1]["end_seconds"] == report["seconds"]
    assert 0 < domain["joules"] <= 300 * domain["gaps"][-1]["start_seconds"]
    assert said(report, "Gap in gpu-0") == 1
