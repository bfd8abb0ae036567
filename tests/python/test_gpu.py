"""The whole GPU path, against stand-ins for the driver and for NVML."""

import json
from pathlib import Path

import pytest
import torch

import layerwatt
from layerwatt._torch import compat
from support import mlp, run_python, warned

STAND_INS = Path(layerwatt.__file__).parents[1] / "stand_ins"


def simulate(folder, scene, card=""):
    if not STAND_INS.exists():
        pytest.skip("The stand-in libraries are built by make.")
    folder.mkdir(exist_ok=True)
    (folder / "libcuda.so.1").symlink_to(STAND_INS / "cuda.so")
    (folder / "libnvidia-ml.so.1").symlink_to(STAND_INS / "nvml.so")
    done = run_python(
        Path(__file__).with_name("simulated_gpu.py").read_text(),
        folder / "run",
        scene,
        LD_LIBRARY_PATH=str(folder),
        NVML_STAND_IN=f"gpus=2 watts=50 {card}",
        CUDA_VISIBLE_DEVICES="0,1",
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout).values()


def outside(report, name):
    return next(row for row in report["outside"] if row["name"] == name)


def test_layers_get_the_devices_time_energy_and_memory(tmp_path):
    report, truth = simulate(tmp_path, "training")
    assert "launch" not in [one["kind"] for one in report["advice"]]
    assert truth["ahead"] > 1  # Nothing made the host wait for the device.
    assert report["energy"]["source"] == "measured"
    assert [domain["name"][:5] for domain in report["energy"]["domains"]] == ["gpu-1"]
    rows = {f"{row['name']} {row['phase']}": row for row in report["layers"]}
    for key in ("0 forward", "0 backward", "1 forward", "1 backward"):
        assert rows[key]["seconds"] == pytest.approx(truth["seconds"][key], rel=0.01)
        assert rows[key]["joules"] == pytest.approx(truth["joules"][key], rel=0.15)
        assert rows[key]["host_seconds"] < rows[key]["device_seconds"]
    steps = report["steps"]
    assert steps["mean_seconds"] == pytest.approx(0.1, rel=0.1)
    assert steps["breakdown"]["device_compute"] > 0.95 * steps["mean_seconds"]
    assert None not in [row["joules"] for row in report["outside"]]
    assert truth["passes"] == pytest.approx(rows["0 forward"]["joules"], rel=1e-3)
    assert [rows[f"{name} forward"]["peak_device_bytes"] for name in ("0", "1", "")] == [
        1000,
        5000,
        5000,
    ]
    peak = {"peak_bytes": 5000, "peak_layer": "1", "device": "cuda", "owners_basis": "estimated"}
    assert peak.items() <= report["memory"].items()
    assert sum(owner["bytes"] for owner in report["memory"]["owners"]) == 5000
    step = sum(truth["joules"][key] for key in truth["joules"] if key != "backlog") / 50
    assert report["throughput"]["joules_per_step"] == pytest.approx(step, rel=0.05)
    assert layerwatt.load(tmp_path / "run").to_dict()["layers"] == report["layers"]


def test_edges_with_no_work_between_them_share_an_event(tmp_path):
    report, truth = simulate(tmp_path, "nested")
    rows = {f"{row['name']} {row['phase']}": row for row in report["layers"]}
    del truth["seconds"]["backlog"]
    assert len(truth["seconds"]) == 8
    for key, seconds in truth["seconds"].items():
        assert rows[key]["self_seconds"] == pytest.approx(seconds, rel=0.02), key
    # Forward has 10 edges, of which the container's children share 2. Backward has 12, in 7 groups.
    # Where torch calls modules in an unknown way, a container may launch anything.
    assert truth["records"] == (8 if compat.runs_only_known_hooks() else 10) + 7


def test_queued_replays_are_awaited(tmp_path):
    report, truth = simulate(tmp_path, "replays")
    assert outside(report, "graph")["joules"] == pytest.approx(truth["joules"]["graph"], rel=0.05)


def test_a_starved_device_is_launch_bound(tmp_path):
    report, truth = simulate(tmp_path, "launch_bound")
    steps = report["steps"]
    waiting = steps["mean_seconds"] - truth["seconds"]["brief"] / 30
    assert steps["breakdown"]["kernel_launch"] == pytest.approx(waiting, rel=0.05)
    assert steps["breakdown"]["host_compute"] is None
    assert report["advice"][0]["kind"] == "launch"


def test_an_operator_window_gives_the_breakdown_and_the_kernels_joules(tmp_path):
    report, _ = simulate(tmp_path, "operator_window")
    assert report["steps"]["breakdown"]["device_compute"] == pytest.approx(0.01, rel=0.05)
    assert "launch" in [one["kind"] for one in report["advice"]]
    ((row,), (kernel,)) = report["layers"], report["kernels"]
    assert kernel["joules"] == pytest.approx(5 * 0.01 * row["joules"] / row["seconds"], rel=0.05)


def test_a_layer_does_not_absorb_a_blocking_collective(tmp_path):
    report, truth = simulate(tmp_path, "blocking_collective")
    (row,) = report["layers"]
    assert row["seconds"] == pytest.approx(truth["seconds"]["0 forward"], rel=0.05)


def test_a_span_runs_no_python_and_blocks_no_other_thread(tmp_path):
    _, truth = simulate(tmp_path / "cool", "spans")
    assert truth["ticks"] > 0
    assert len(truth["python"]) < 10  # For the top-level call, and none for its 20 layers.
    assert not [file for file in truth["python"] if "cuda" in file]


def test_a_comparison_mentions_the_cards_conditions(tmp_path):
    cool, _ = simulate(tmp_path / "cool", "launch_bound")
    simulate(tmp_path / "hot", "launch_bound", "limit=250 mhz=900 celsius=88 throttle=32")
    assert {"power_limit_watts": 400, "celsius": 60}.items() <= cool["cards"][0].items()
    before, after = (layerwatt.load(tmp_path / name / "run") for name in ("cool", "hot"))
    text = " ".join(str(layerwatt.compare(before, after)).split())
    for part in (
        "from 400 to 250 W",
        "from 1400 to 900 MHz",
        "from 60 to 88 C",
        "for heat went from 0 to 100%",
    ):
        assert part in text
    assert "the card's" not in " ".join(str(layerwatt.compare(before, before)).split())


def test_a_back_end_that_is_not_timed_is_named(monkeypatch):
    monkeypatch.setattr(torch.xpu, "is_initialized", lambda: True)
    model = mlp()
    with layerwatt.profile(model, count=False) as run:
        model(torch.ones(1, 4))
    assert warned(run, "Work on xpu devices is not timed")
    assert run.report().to_dict()["steps"]["breakdown"]["device_compute"] is None
