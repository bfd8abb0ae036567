"""Layers in a share of the steps, totals in all; and what the profiler says of its own cost."""

import csv
import json
import sys
import time
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils.checkpoint import checkpoint

import command_line
import layerwatt
from support import calls_of, cli, mlp, outside_of, rows_of, warned

SAMPLES = Path(__file__).parents[1] / "data"


def train(model, steps, loss=torch.sum):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(model(torch.randn(2, 4))).backward()
        optimizer.step()


@given(share=st.floats(0.01, 0.95), steps=st.integers(1, 120))
def test_every_layer_has_the_same_share_of_its_calls_and_every_step_counts(share, steps):
    model = mlp()
    with layerwatt.profile(model, sample=share, count=False) as run:
        train(model, steps)
    report = run.report().to_dict()
    (recorded,) = set(calls_of(run).values())
    assert report["steps"]["count"] == steps
    assert recorded == pytest.approx(share * steps, rel=0.2, abs=2)
    sampling = {"recorded_calls": recorded, "calls": steps} if recorded < steps else None
    assert report["sampling"] == sampling
    assert ("unsampled" in outside_of(run)) == (recorded < steps)


def test_training_is_unchanged_and_losses_and_macs_are_kept():
    class WithLoss(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.loss = mlp(), nn.MSELoss()

        def forward(self, x):
            return self.loss(self.body(x), torch.zeros(2, 2))

    def result(profile):
        torch.manual_seed(0)
        model = WithLoss()
        with profile(model) as run:
            train(model, 100)
        return run, [*model.parameters(), torch.get_rng_state()]

    _, bare = result(lambda _: torch.enable_grad())
    run, sampled = result(lambda model: layerwatt.profile(model, loss=model.loss, sample=0.1))
    assert all(map(torch.equal, bare, sampled))
    assert sum(block["steps"] for block in run.report().to_dict()["loss"]["blocks"]) == 100
    root = rows_of(run)["", "forward"]
    assert root["macs"] == root["calls"] * 2 * (4 * 8 + 8 * 2)
    assert warned(run, f"recorded in {root['calls']} of 100")


def test_steps_are_found_without_an_optimizer():
    encoder, decoder = nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 2))
    with layerwatt.profile(sample=0.2) as run, torch.no_grad():
        for _ in range(50):
            decoder(encoder(torch.ones(4)))
    assert run.report().to_dict()["steps"]["count"] == 50
    assert len(set(calls_of(run).values())) == 1


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_recompute_is_recorded_with_its_call(reentrant):
    class Checkpointed(nn.Sequential):
        def forward(self, x):
            return checkpoint(self[2], self[0](x), use_reentrant=reentrant)

    model = Checkpointed(*mlp())
    with layerwatt.profile(model, sample=0.1, count=False) as run:
        train(model, 60)
    calls = calls_of(run)
    assert calls["2", "recompute"] == calls["2", "backward"] == calls["2", "forward"] < 10


def test_a_generator_keeps_the_backward_pass_that_comes_two_later():
    model = nn.ModuleDict({"maker": nn.Linear(4, 4), "judge": nn.Linear(4, 1)})
    with layerwatt.profile(model, sample=0.1, count=False) as run:
        for _ in range(100):
            fake = model.maker(torch.ones(4))
            for batch in (torch.ones(4), fake.detach(), fake):
                model.judge(batch).backward()
    calls = calls_of(run)
    assert 0 < calls["maker", "backward"] == calls["maker", "forward"] < 30


def test_the_operators_window_is_recorded_whole():
    model = mlp()
    with layerwatt.profile(model, sample=0.01, operators=2, count=False) as run:
        train(model, 60)
    report = run.report().to_dict()
    assert 5 <= report["sampling"]["recorded_calls"] <= 15
    assert any(row["name"] == "aten::addmm" for row in report["operators"])


def test_calls_keep_their_backward_passes_however_late_those_come():
    model = mlp()
    with layerwatt.profile(model, sample=0.05, count=False) as run:
        for _ in range(30):
            for loss in [model(torch.ones(4)).sum() for _ in range(16)]:
                loss.backward()
    assert len(set(calls_of(run).values())) == 1


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpoint_around_a_top_level_module_is_recorded_no_more_than_it(reentrant):
    model = nn.ModuleDict({"first": nn.Linear(4, 4), "second": nn.Linear(4, 4)})
    with layerwatt.profile(model, sample=0.05, count=False) as run:
        for _ in range(100):
            hidden = model.first(torch.ones(4))
            checkpoint(model.second, hidden, use_reentrant=reentrant).sum().backward()
    assert len({calls for (name, _), calls in calls_of(run).items() if name}) == 1


class Busy(nn.Module):
    def forward(self, seconds):
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            pass


def test_shares_and_comparisons_are_scaled_by_each_modules_own_calls(tmp_path):
    model = nn.ModuleDict({"often": Busy(), "once": Busy()})
    with layerwatt.profile(model, tmp_path / "run", sample=0.1, count=False) as run:
        for step in range(200):
            model.often(0.002)
            if step == 105:
                model.once(0.1)
    rows = rows_of(run)
    joules = {row["name"]: row["joules"] for row in run.report().to_dict()["outside"]}
    percent = 100 / run.report().to_dict()["energy"]["joules"]
    table = run.report().table(ascii=True, full=True)
    lines = [line.split() for line in table.splitlines() if "Busy" in line]
    often, once = (float(words[-1][:-1]) for words in lines)
    recorded = rows["often", "forward"]
    scaled = min(
        recorded["joules"] * 200 / recorded["calls"], recorded["joules"] + joules["unsampled"]
    )
    assert often == pytest.approx(percent * scaled, abs=0.06)
    assert once == pytest.approx(percent * rows["once", "forward"]["joules"], abs=0.06)
    compared = json.loads(cli("compare", *[tmp_path / "run"] * 2, "--format", "json").stdout)
    per_step = {row["name"]: row["seconds"]["before"] for row in compared["layers"]}
    assert per_step["often"] * 200 == pytest.approx(
        recorded["seconds"] * scaled / recorded["joules"]
    )


def test_the_run_command_passes_the_share_on(tmp_path):
    script = "import torch; model = torch.nn.Identity(); [model(1) for _ in range(200)]"
    words = ["-o", tmp_path / "run", "--sample", "0.1", sys.executable, "-c", script]
    command_line.layerwatt("run", *words, check=True)
    report = command_line.report_of(tmp_path / "run")
    assert report["sampling"] == {"recorded_calls": pytest.approx(20, abs=4), "calls": 200}
    assert report["overhead"]["background_cpu_seconds"] > 0
    cores = report["overhead"]["background_cpu_seconds"] / report["seconds"]
    assert f"{100 * cores:.1f}% of a core" in cli("report", tmp_path / "run").stdout


@pytest.mark.parametrize("share", [0, -1, 1.5, float("nan"), "0.1", None])
def test_a_bad_share_is_refused(share):
    with pytest.raises((TypeError, ValueError), match="share of the steps"):
        layerwatt.profile(sample=share)
    if not isinstance(share, str):
        assert cli("run", "--sample", share, "true").returncode == 2


def test_the_stored_sample_opens_whole():
    report = layerwatt.load(SAMPLES / "format-1-sampled.lw").to_dict()
    assert report["sampling"] == {"recorded_calls": report["layers"][0]["calls"], "calls": 40}
    assert report["steps"]["count"] == 40
    assert report["overhead"]["estimated_seconds"] > 0
    assert not [warning for warning in report["warnings"] if "format-1" in warning]


def test_every_format_states_the_profilers_own_cost(tmp_path):
    model = mlp()
    with layerwatt.profile(model) as run:
        train(model, 100)
    report = run.report()
    whole = report.to_dict()
    own = whole["overhead"]
    assert outside_of(run)["profiler"] < own["estimated_seconds"] < whole["seconds"]
    assert own["estimated_share"] == pytest.approx(own["estimated_seconds"] / whole["seconds"])
    assert 0 < own["background_cpu_seconds"] < time.process_time()
    assert f"({100 * own['estimated_share']:.1f}%)" in report.table()
    report.to_csv(tmp_path / "report.csv")
    with (tmp_path / "report.csv").open() as file:
        rows = {row["name"]: row for row in csv.DictReader(file) if row["kind"] == "overhead"}
    assert float(rows["job"]["seconds"]) == pytest.approx(own["estimated_seconds"], rel=1e-4)
    assert layerwatt.load(SAMPLES / "format-1.lw").to_dict()["overhead"] is None
