"""The joules of a trace: from a sensor that is slow beside it, and from a run made around it."""

import json
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import layerwatt
from power_scenes import Scene, codes_in, report_with
from support import Ticking, Zone, cli
from traces import assert_conserved

LOGS = Path(__file__).parents[1] / "data/power_logs"
STAND_INS = Path(layerwatt.__file__).parents[1] / "stand_ins"


def holds(report, joules):
    return report["energy"]["joules_low"] <= joules <= report["energy"]["joules_high"]


def test_the_readings_after_a_short_trace_hold_its_energy():
    words = [LOGS / "trace_half_second.json", "--power", LOGS / "one_second_average.csv"]
    report = json.loads(cli("report", *words, "--format=json", TZ="UTC").stdout)
    assert report["energy"]["joules"] == pytest.approx(126, rel=0.02)
    assert holds(report, 126)
    assert report["energy"]["domains"][0]["window_seconds"] == 1
    assert "means over 1 s" in report["energy"]["method"]
    assert_conserved(report)


def test_without_them_the_interval_is_wide_and_a_warning_says_why(tmp_path):
    scene = Scene()
    report = report_with(tmp_path, scene.trace(), scene.log(after_ms=0))
    assert holds(report, scene.joules)
    assert report["energy"]["joules_high"] > 1.2 * report["energy"]["joules_low"]
    assert codes_in(report) == {"power_ends_early"}


@pytest.mark.parametrize("break_ms", [100, 400, 1200])
def test_a_job_that_pauses_around_its_trace_and_goes_on(tmp_path, break_ms):
    scene = Scene(1, 200, 1, steps_before=40, steps_after=40, break_ms=break_ms)
    report = report_with(tmp_path, scene.trace(), scene.log(poll_ms=20))
    assert holds(report, scene.joules)
    assert report["energy"]["joules"] == pytest.approx(scene.joules, rel=0.25)


scenes = st.builds(
    Scene,
    steps=st.integers(1, 8),
    busy_ms=st.integers(150, 400),
    pause_ms=st.integers(1, 150),
    steps_before=st.sampled_from([0, 1, 40]),
    steps_after=st.sampled_from([0, 40]),
    break_ms=st.sampled_from([0, 300, 1200]),
)


@given(
    scene=scenes,
    window_ms=st.sampled_from([100, 1000]),
    poll_ms=st.sampled_from([20, 100]),
    phase_ms=st.integers(0, 99),
)
def test_the_interval_holds_the_truth(tmp_path, scene, window_ms, poll_ms, phase_ms):
    log = scene.log(window_ms=window_ms, poll_ms=poll_ms, phase_ms=phase_ms)
    report = report_with(tmp_path, scene.trace(), log)
    assert holds(report, scene.joules)
    assert_conserved(report)


TRACES_ITSELF = """
import sys, time, torch
model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Tanh())
with torch.profiler.profile() as profiler:
    end = time.monotonic() + 0.5
    while time.monotonic() < end:
        with torch.profiler.record_function("encoder"):
            model(torch.ones(8, 64))
            time.sleep(0.01)
profiler.export_chrome_trace(sys.argv[1])
"""


def test_a_run_around_a_script_gives_its_trace_joules(tmp_path, sysfs):
    trace, run = tmp_path / "trace.json", tmp_path / "run.lw"
    with Ticking({Zone(sysfs, "intel-rapl:0", "package-0", wrap=2**40): 40}) as counter:
        done = cli("run", "-o", run, "--", sys.executable, "-c", TRACES_ITSELF, trace)
    assert done.returncode == 0, done.stderr
    report = json.loads(cli("report", trace, "--power", run, "--format=json").stdout)
    assert report["energy"]["source"] == "measured"
    assert report["energy"]["joules"] == counter.joules_in(report["seconds"], rel=0.03)
    assert report["layers"][0]["joules"] > 0.5 * report["energy"]["joules"]
    assert_conserved(report)
    with pytest.raises(ValueError, match="after the trace ended"):
        layerwatt.load(LOGS / "trace_2s.json", power=run)
    with pytest.raises(ValueError, match="a run has no columns"):
        layerwatt.load(trace, power=run, power_column=2)


@pytest.mark.skipif(not STAND_INS.exists(), reason="The stand-in libraries are built by make.")
def test_a_run_gives_a_gpu_s_trace_the_card_s_counter(tmp_path):
    (tmp_path / "libnvidia-ml.so.1").symlink_to(STAND_INS / "nvml.so")
    done = cli(
        *("run", "-o", tmp_path / "run.lw", "--", "sh", "-c", "date +%s.%N; sleep 2.6"),
        LD_LIBRARY_PATH=str(tmp_path),
        NVML_STAND_IN="gpus=1 watts=50",
        CUDA_VISIBLE_DEVICES="0",
    )
    scene = Scene(steps=8)
    (tmp_path / "trace.json").write_bytes(scene.trace(start=float(done.stdout) + 0.3))
    report = layerwatt.load(tmp_path / "trace.json", power=tmp_path / "run.lw").to_dict()
    assert report["energy"]["source"] == "measured"
    assert report["energy"]["joules"] == pytest.approx(100, rel=0.1)
    assert report["kernels"][0]["joules"] == pytest.approx(80, rel=0.15)
