"""Real JAX and Flax, in one process of their own."""

import importlib.util
import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from command_line import environment
from layerwatt import _core
from support import Ticking, Zone
from traces import assert_conserved, layers_of

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("flax") is None, reason="Flax is not installed"
)
MACS = {"stem": 8 * 8 * 8 * 27, "block.mix.Dense_0": 512 * 256, "head": 256 * 4}  # For one image.


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jax")
    zone = Zone(folder / "sys", "intel-rapl:0", "package-0", wrap=2**40)
    with Ticking({zone: 20}):
        done = subprocess.run(
            [sys.executable, Path(__file__).with_name("jax_job.py"), folder],
            capture_output=True,
            text=True,
            timeout=400,
            env=environment(LAYERWATT_SYSFS=str(folder / "sys"), JAX_PLATFORMS="cpu"),
        )
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "results.json").read_text()) | {"folder": folder}


def test_layers_have_time_and_the_analytic_macs(results):
    rows = layers_of(results["train"])
    for name, macs in MACS.items():
        forward, backward = rows[name, "forward"], rows[name, "backward"]
        assert (forward["calls"], forward["macs"]) == (6, 6 * 64 * macs)
        assert backward["macs"] == forward["macs"] * (1 if name == "stem" else 2)
        assert min(forward["seconds"], backward["seconds"]) > 0
    assert rows["", "forward"]["macs"] == 6 * 64 * sum(MACS.values())


def test_it_has_steps_an_optimizer_and_measured_energy(results):
    report = results["train"]
    assert (report["trace"]["framework"], report["steps"]["count"]) == ("jax", 6)
    assert {row["name"]: row["seconds"] for row in report["outside"]}["optimizer"] > 0
    assert report["energy"]["source"] == "measured"
    assert not any("clock" in warning for warning in report["warnings"])
    assert_conserved(report)


def test_parameters_are_known_only_from_the_variables(results):
    expected = {"stem": 28 * 8, "block.mix": 513 * 256, "head": 257 * 4}
    expected[""] = sum(expected.values())
    rows = layers_of(results["train"])
    assert {name: rows[name, "forward"]["params"] for name in expected} == expected
    bare = layers_of(results["bare"])["head", "forward"]
    assert (bare["params"], bare["macs"]) == (None, 64 * MACS["head"])


def test_the_log_folder_opens_with_its_energy(results):
    assert results["loaded"] == results["train"]


def test_misuse_is_refused(results):
    assert "already open" in results["twice"]
    assert "layerwatt.jax.start" in results["unopened"]
    assert "must be a Flax" in results["wrong"]
    assert "already running" in results["busy"]


def test_a_damaged_trace_never_crashes_and_a_cut_one_comes_back_as_it_is(results):
    whole = next(results["folder"].glob("train/**/*.xplane.pb")).read_bytes()
    assert b"/head/" in _core.GraphWork().label_xla_operators(whole)
    rng = random.Random(17)
    for _ in range(100):
        damaged = bytearray(whole)
        for _ in range(rng.randint(1, 30)):
            damaged[rng.randrange(len(whole))] = rng.randrange(256)
        assert _core.GraphWork().label_xla_operators(bytes(damaged))
    assert _core.GraphWork().label_xla_operators(whole[:-3]) == whole[:-3]
