"""The whole GPU path, against stand-ins for the driver and for NVML."""

import json
from pathlib import Path

import pytest
import torch

import layerwatt
from support import mlp, run_python, warned

STAND_INS = Path(layerwatt.__file__).parents[1] / "stand_ins"


@pytest.mark.skipif(not STAND_INS.exists(), reason="The stand-in libraries are built by make.")
def test_layers_get_the_devices_time_energy_and_memory(tmp_path):
    (tmp_path / "libcuda.so.1").symlink_to(STAND_INS / "cuda.so")
    (tmp_path / "libnvidia-ml.so.1").symlink_to(STAND_INS / "nvml.so")
    script = Path(__file__).with_name("simulated_gpu.py").read_text()
    done = run_python(
        script,
        tmp_path / "run",
        LD_LIBRARY_PATH=str(tmp_path),
        NVML_STAND_IN="gpus=2 watts=50",
        CUDA_VISIBLE_DEVICES="0,1",
    )
    assert done.returncode == 0, done.stderr
    report, truth = json.loads(done.stdout).values()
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


def test_a_back_end_that_is_not_timed_is_named(monkeypatch):
    monkeypatch.setattr(torch.xpu, "is_initialized", lambda: True)
    model = mlp()
    with layerwatt.profile(model, count=False) as run:
        model(torch.ones(1, 4))
    assert warned(run, "Work on xpu devices is not timed")
    assert run.report().to_dict()["steps"]["breakdown"]["device_compute"] is None
