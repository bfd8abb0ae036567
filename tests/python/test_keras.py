"""Real Keras under `layerwatt run` and in `count()`, in one process for each backend."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest

import layerwatt
from command_line import PROGRAM, environment
from traces import assert_conserved, layers_of

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("tensorflow") is None, reason="TensorFlow is not installed"
)
# For one image. The first layer needs no gradient for its input.
FORWARD = {"stem": 12 * 12 * 8 * 27, "depthwise": 5 * 5 * 8 * 9, "head": 200 * 4}
BACKWARD = {name: macs * (1 if name == "stem" else 2) for name, macs in FORWARD.items()}
PARAMS = {"stem": 28 * 8, "norm": 4 * 8, "depthwise": 10 * 8, "head": 201 * 4}


@pytest.fixture(scope="module", params=["tensorflow", "torch"])
def job(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    script = [sys.executable, Path(__file__).with_name("keras_job.py"), folder / "counts.json"]
    done = subprocess.run(
        [PROGRAM, "run", "-o", folder / "run.lw", "--", *script],
        capture_output=True,
        text=True,
        timeout=400,
        env=environment(KERAS_BACKEND=request.param),
    )
    assert done.returncode == 0, done.stderr
    report = layerwatt.load(folder / "run.lw").to_dict()
    return json.loads((folder / "counts.json").read_text()) | {"report": report}


def by_name(counts, key):
    return {row["name"]: row[key] for row in counts["layers"] if row["name"] and row[key]}


def test_a_script_s_layers_have_their_names_parameters_and_macs(job):
    rows = layers_of(job["report"])
    assert {name for name, _ in rows} - {"flat", "drop"} == {"", *PARAMS}
    assert {name: rows[name, "forward"]["params"] for name in PARAMS} == PARAMS
    assert (rows["stem", "forward"]["type"], rows["stem", "forward"]["calls"]) == ("Conv2D", 6)
    for phase, each in ("forward", FORWARD), ("backward", BACKWARD):
        for name, macs in (each | {"": sum(each.values())}).items():
            row = rows[name, phase]
            assert (row["macs"], row["macs_basis"]) == (44 * macs, "counted"), (name, phase)


def test_a_script_has_its_steps_and_its_optimizer(job):
    report = job["report"]
    assert report["steps"]["count"] == 6
    assert {row["name"]: row["seconds"] for row in report["outside"]}["optimizer"] > 0
    assert not {"eager", "compile"} & {item["kind"] for item in report["advice"]}
    assert_conserved(report)


def test_a_cnn_has_the_analytic_macs(job):
    counts = job["cnn"]
    assert by_name(counts, "macs") == {name: 2 * macs for name, macs in FORWARD.items()}
    assert by_name(counts, "backward_macs") == {name: 2 * macs for name, macs in BACKWARD.items()}
    assert by_name(counts, "params") == PARAMS
    assert (counts["params"], counts["uncounted"]) == (sum(PARAMS.values()), [])
    assert counts["gradient_bytes"] == counts["parameter_bytes"] - 4 * 16 == 4 * (1140 - 16)
    assert job["unchanged"]


def test_attention_a_shared_layer_and_a_loop_have_the_analytic_macs(job):
    counts, tokens = job["attention"], 3 * 7
    expected = {
        "attend": tokens * (4 * 16 * 16 + 2 * 7 * 16),
        "attend.query": tokens * 16 * 16,
        "mix": 2 * tokens * 16 * 16,
        "mix_1": tokens * 16 * 6,
        "read": tokens * 4 * 5 * (6 + 5),
    }
    forward, backward = by_name(counts, "macs"), by_name(counts, "backward_macs")
    assert {name: forward[name] for name in expected} == expected
    del expected["read"]  # The backends differ over the gradient of its first state.
    assert {name: backward[name] / 2 for name in expected} == expected
    assert [by_name(counts, "calls")[name] for name in ("mix", "mix_1", "read")] == [2, 1, 1]
    assert counts["uncounted"] == []


def test_random_layers_have_the_analytic_macs(job):
    counted, expected = zip(*job["random"], strict=True)
    assert counted == expected


def test_a_model_without_weights_is_refused(job):
    assert "Call it once" in job["unbuilt"]
