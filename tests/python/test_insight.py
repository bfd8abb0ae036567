"""Advice and comparison, on live runs."""

import json
import shutil
import time

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import layerwatt
from support import cli
from traces import SAMPLES, needs_samples

TRACES = SAMPLES / "trace_data"


class Nap(nn.Module):
    def __init__(self, seconds):
        super().__init__()
        self.seconds = seconds

    def forward(self, x):
        time.sleep(self.seconds)
        return x


def record(path, nap, steps=12, collate=torch.stack):
    model = nn.Sequential(nn.Linear(128, 128), Nap(nap))
    batches = DataLoader([torch.ones(128)] * 64 * steps, batch_size=64, collate_fn=collate)
    with layerwatt.profile(model, path=path) as run, torch.no_grad():
        for batch in batches:
            model(batch)
    return run.report()


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for name, nap in ("quick", 0.002), ("slow", 0.06):
        # A run in which the machine stalled has no verdict to test, so it is made again.
        for _ in range(100):
            shutil.rmtree(folder / name, ignore_errors=True)
            if record(folder / name, nap).to_dict()["steps"]["mean_seconds"] < nap + 0.01:
                break
    record(folder / "lone", 0.3, steps=1)
    return folder


def test_a_slow_pipeline_gets_input_advice(tmp_path):
    report = record(tmp_path / "run", 0, collate=lambda rows: time.sleep(0.04) or torch.stack(rows))
    advice, steps = report.to_dict()["advice"][0], report.to_dict()["steps"]
    assert advice["kind"] == "input"
    assert advice["seconds"] >= 0.04 * (steps["count"] - steps["warmup_count"])
    assert "advice: Input-bound" in report.table()


def test_only_a_regression_past_the_threshold_fails(runs):
    quick, slow = runs / "quick", runs / "slow"
    done = cli("compare", quick, slow, "--fail-above", "20")
    assert (done.returncode, "step's time rose" in done.stderr) == (1, True)
    assert done.stdout.startswith("layerwatt: one step, from 12 before and 12 after")
    for words in [(quick, slow), (quick, slow, "--fail-above=1e6"), (slow, slow, "--fail-above=0")]:
        done = cli("compare", *words)
        assert (done.returncode, done.stderr) == (0, "")


def test_the_comparison_names_the_layer(runs):
    changes = json.loads(cli("compare", runs / "quick", runs / "slow", "--format=json").stdout)
    assert {row["name"] for row in changes["layers"][:2]} == {"", "1"}
    assert changes["layers"][0]["seconds"]["beyond_noise"] is True
    assert changes["layers"][0]["seconds"]["after"] >= 0.06


def test_a_rise_with_no_measure_of_noise_neither_passes_nor_fails(runs):
    done = cli("compare", runs / "quick", runs / "lone", "--fail-above", "20")
    assert (done.returncode, "too few steps" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("a", "two paths"),
        ("a b c", "two paths"),
        ("a b --fail-above -1", "percentage"),
        ("a b --fail-above nan", "percentage"),
        ("a b --fail-above lots", "percentage"),
        ("a b --format html", "table or json"),
        ("no-such-run b", "no-such-run"),
    ],
)
def test_bad_usage_of_compare(words, cause):
    done = cli("compare", *words.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


def test_a_layer_that_its_macs_do_not_explain_is_named(runs):
    advice = layerwatt.load(runs / "slow").to_dict()["advice"][0]
    assert (advice["kind"], advice["title"][:8]) == ("slow_layer", "Layer 1 ")


@needs_samples
@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("kineto/resnet50_workers0.json.gz", ["input", "precision"]),
        ("kineto/resnet50_workers4.json.gz", ["precision"]),
        ("kineto/two_ranks", ["launch", "collectives"]),
        ("xplane/tf219_cpu_input_bound.xplane.pb", ["input"]),
        ("xplane/tf219_cpu_compute_bound.xplane.pb", []),
    ],
)
def test_advice_on_real_traces(name, kinds):
    assert [item["kind"] for item in layerwatt.load(TRACES / name).to_dict()["advice"]] == kinds


@needs_samples
def test_traces_compare():
    quick, slow = (
        TRACES / f"xplane/tf219_cpu_{kind}_bound.xplane.pb" for kind in ("compute", "input")
    )
    assert cli("compare", quick, slow, "--fail-above", "50").returncode == 1
    assert cli("compare", slow, quick, "--fail-above", "0").returncode == 0
