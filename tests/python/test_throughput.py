"""The steady state: joules per step, sample and token, and what follows from them."""

import json
import time

import pytest
import torch
from torch import nn

import layerwatt
from support import PAUSE, Fn, Ticking, Zone, cli, codes_of, mlp, outside_of, rows_of


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def throughput_of(run):
    return run.report().to_dict()["throughput"]


def advice_of(run):
    return {item["kind"]: item for item in run.report().to_dict()["advice"]}


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(10, 4)

    def forward(self, input_ids, attention_mask=None):
        return self.embed(input_ids).sum()


def test_startup_and_shutdown_are_rows_and_no_part_of_a_step(sysfs):
    model = Fn(lambda x: time.sleep(0.02))
    zone = Zone(sysfs, "intel-rapl:0", "package-0")
    with Ticking({zone: 10}) as meter, layerwatt.profile(model) as run:
        spin(4 * PAUSE)
        for _ in range(12):
            model(torch.ones(2))
        spin(2 * PAUSE)
    rows_of(run)
    seconds, report = outside_of(run), run.report().to_dict()
    assert seconds["startup"] + seconds.get("idle", 0) >= 4 * PAUSE
    assert seconds["shutdown"] + seconds.get("idle", 0) >= 2 * PAUSE
    step = report["steps"]["mean_seconds"]
    assert 11 * report["throughput"]["joules_per_step"] == meter.joules_in(11 * step, rel=0.05)
    shares = [row["share_of_steps"] or 0 for row in report["layers"] + report["outside"]]
    assert sum(shares) == pytest.approx(1, abs=1e-3)
    assert "J per step" in run.report().table()


def test_given_amounts_come_first_and_leave_out_the_warm_up():
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters())
    with layerwatt.profile(model) as run:
        for tokens in (9000, 100, torch.tensor([60, 40])):
            model(torch.ones(5, 4)).sum().backward()
            spin(0.01)
            optimizer.step()
            run.step(tokens=tokens)
    found = throughput_of(run)
    assert (found["tokens_per_step"], found["tokens_source"]) == (100, "given")
    assert (found["samples_per_step"], found["samples_source"]) == (5, "inputs")
    assert found["joules_per_token"] == pytest.approx(found["joules_per_step"] / 100)


@pytest.mark.parametrize("bad", ["many", -1, float("nan"), [1, 2], torch.tensor(float("nan"))])
def test_a_bad_amount_is_a_warning(bad):
    with layerwatt.profile() as run:
        for _ in range(3):
            run.step(samples=bad, tokens=7)
    assert "batches_unreadable" in codes_of(run)
    found = throughput_of(run)
    assert (found["samples_per_step"], found["tokens_per_step"]) == (None, 7)


def test_inputs_give_tokens_and_padding_over_accumulated_batches_without_evaluation():
    model = Text()
    optimizer = torch.optim.SGD(model.parameters())
    ids = torch.ones(2, 10, dtype=torch.int64)
    mask = (torch.arange(10) < torch.tensor([[10], [2]])).long()
    with layerwatt.profile(model) as run:
        for _ in range(5):
            for _ in range(3):
                model(input_ids=ids, attention_mask=mask).backward()
            with torch.no_grad():
                model(ids)
            optimizer.step()
    found = throughput_of(run)
    assert (found["samples_per_step"], found["tokens_per_step"]) == (6, 36)
    assert found["padding_share"] == pytest.approx(0.4)
    assert "40.0% of each batch" in advice_of(run)["padding"]["evidence"]
    assert rows_of(run)["", "forward"]["elementwise"] == 20 * 80  # The mask's count is not in it.


def test_a_forecast_is_the_rest_of_the_run_once_and_each_further_step(tmp_path):
    model = Fn(lambda: spin(0.005))
    grid = layerwatt.Grid(grams_per_kwh=500, price_per_kwh=2)
    with layerwatt.profile(model, tmp_path / "run.lw", grid=grid) as run:
        spin(PAUSE)
        for _ in range(30):
            model()
    report = run.report()
    same, longer = report.forecast(30), report.forecast(steps=1030)
    assert (same["joules"], same["seconds"]) == pytest.approx((report.joules, report.seconds))
    step = throughput_of(run)["joules_per_step"]
    assert longer["joules"] - same["joules"] == pytest.approx(1000 * step)
    assert longer["joules_low"] < longer["joules"] < longer["joules_high"]
    kwh = longer["joules"] / 3.6e6
    assert [longer[key] for key in ("kwh", "kg_co2e", "cost")] == pytest.approx(
        [kwh, kwh / 2, 2 * kwh]
    )
    assert longer["warnings"] == []
    done = cli("report", tmp_path / "run.lw", "--forecast-steps", 1030, "--format", "json")
    assert json.loads(done.stdout)["forecast"] == longer
    with pytest.raises(ValueError, match="whole number"):
        report.forecast(0)


@pytest.mark.parametrize(("steps", "code"), [(0, "forecast_no_steps"), (3, "forecast_few_steps")])
def test_a_forecast_from_too_few_steps_says_so(steps, code):
    with layerwatt.profile() as run:
        for _ in range(steps):
            run.step()
    assert [one["code"] for one in run.report().forecast(100)["diagnostics"]] == [code]


def test_bytes_moved_and_mfu():
    model = nn.Sequential(nn.Embedding(1000, 32), nn.Linear(32, 64), nn.ReLU())
    with torch.no_grad(), layerwatt.profile(model, peak_flops=1e9) as run:
        for _ in range(4):
            model(torch.zeros(8, 1, dtype=torch.int64))
    moved = {name: row["bytes_moved"] / 4 / 4 for (name, _), row in rows_of(run).items()}
    assert moved["0"] == 2 * 8 * 32
    assert moved["1"] == 8 * 32 + 32 * 64 + 64 + 8 * 64
    assert moved["2"] == 2 * 8 * 64
    report = run.report().to_dict()
    flops = 2 * 8 * 32 * 64 / report["steps"]["mean_seconds"]
    assert report["throughput"]["mfu"] == pytest.approx(flops / 1e9)
    assert report["chip"]["peak_source"] == "given"
    with pytest.raises(ValueError, match="312e12"):
        layerwatt.profile(model, peak_flops=312)


def test_tiny_batches_with_gradients_get_advice():
    model = mlp()
    with layerwatt.profile(model) as run:
        for _ in range(10):
            model(torch.ones(1, 4))
    assert {"small_batch", "inference_gradients"} <= advice_of(run).keys()
    assert run.report().to_dict()["chip"]["peak_source"] == "measured"
    with torch.no_grad(), layerwatt.profile(model) as run:
        for _ in range(10):
            model(torch.ones(64, 4))
    assert advice_of(run).keys() <= {"other"}


@pytest.mark.parametrize("fused", [False, True])
def test_only_an_unfused_optimizer_is_told_to_fuse(fused):
    model = nn.Linear(1000, 1000)
    optimizer = torch.optim.Adam(model.parameters(), fused=fused)
    with layerwatt.profile(model) as run:
        for _ in range(20):
            model(torch.ones(8, 1000)).sum().backward()
            optimizer.step()
    assert ("optimizer" in advice_of(run)) is not fused


def test_a_server_that_sleeps_between_requests_is_idle():
    model = Fn(lambda: spin(0.005))
    with layerwatt.profile(model) as run:
        for _ in range(6):
            time.sleep(0.15)
            model()
    assert "other" not in advice_of(run)
    assert run.report().to_dict()["steps"]["idle_seconds"] > 0.1


def test_the_same_samples_in_larger_batches_are_compared_by_sample(tmp_path):
    model = Fn(lambda x: spin(0.004 + 0.0005 * len(x)))
    for batch in (1, 16):
        with layerwatt.profile(model, tmp_path / f"{batch}.lw"):
            for _ in range(96 // batch):
                model(torch.ones(batch, 2))
    paths = tmp_path / "1.lw", tmp_path / "16.lw"
    found = layerwatt.compare(*paths).to_dict()
    assert found["per"] == found["total"]["name"] == "sample"
    assert found["total"]["joules"]["relative_change"] < -0.5
    done = cli("compare", *paths, "--fail-above", 5, "--format", "json")
    assert (done.returncode, json.loads(done.stdout)) == (0, found)
    by_step = layerwatt.compare(*paths, per="step").to_dict()
    assert by_step["total"]["joules"]["relative_change"] > 1
    done = cli("compare", *paths, "--per", "token")
    assert (done.returncode, "has no tokens" in done.stderr) == (2, True)


def test_nan_and_unreadable_losses_cost_only_themselves():
    with layerwatt.profile() as run:
        for step in range(60):
            spin(0.002)
            broken = {4: float("nan"), 7: torch.ones((), device="meta")}
            run.step(broken.get(step, torch.tensor(100.0 - step)))
            assert not run.should_stop(max_joules_per_loss=1e9, window=5)
    blocks = run.report().to_dict()["loss"]["blocks"]
    assert sum(block["steps"] for block in blocks) == 59
    assert all(block["progress"] for block in blocks[1:])
    assert {"losses_not_finite", "losses_unreadable"} <= set(codes_of(run))


def test_an_evaluation_outside_the_steps_adds_nothing_to_mfu():
    model = nn.Linear(8, 8)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with layerwatt.profile(model, peak_flops=1e12) as run:
        for _ in range(10):
            model(torch.ones(4, 8)).sum().backward()
            optimizer.step()
        with torch.no_grad():
            model(torch.ones(4000, 8))
    report = run.report().to_dict()
    flops = report["throughput"]["mfu"] * 1e12 * report["steps"]["mean_seconds"]
    assert flops == pytest.approx(2 * 2 * 4 * 8 * 8)


def test_an_mfu_above_the_peak_is_called_out():
    model = nn.Linear(512, 512)
    with layerwatt.profile(model, peak_flops=1e6) as run:
        for _ in range(3):
            model(torch.ones(64, 512))
    assert "mfu_above_peak" in codes_of(run)


def test_given_amounts_keep_their_ratio_through_a_warm_up():
    model = Fn(time.sleep)
    with layerwatt.profile(model) as run:
        for step in range(8):
            model(0.002 if step else PAUSE)
            run.step(samples=3 if step else 50, tokens=6 if step else 100)
    throughput = throughput_of(run)
    assert (throughput["samples_per_step"], throughput["tokens_per_step"]) == (3, 6)


def test_a_mask_may_be_given_by_position():
    model, ids = Text(), torch.ones(2, 4, dtype=torch.int64)
    with layerwatt.profile(model) as run:
        for _ in range(3):
            model(ids, torch.tensor([[1, 0, 0, 0], [1, 0, 0, 0]]))
    assert (throughput_of(run)["tokens_per_step"], throughput_of(run)["padding_share"]) == (2, 0.75)


def test_a_forecast_of_steps_that_have_run_adds_no_doubt():
    with layerwatt.profile() as run:
        for _ in range(12):
            run.step()
    assert run.report().forecast(12)["seconds_margin"] == 0
    assert run.report().forecast(1e4)["seconds_margin"] > 0


def test_a_comparison_says_when_only_the_gaps_between_requests_changed():
    model = nn.Linear(2, 2)

    def serve(gap):
        with torch.no_grad(), layerwatt.profile(model) as run:
            for _ in range(8):
                time.sleep(gap)
                model(torch.ones(1, 2))
        return run.report()

    found = layerwatt.compare(serve(0.005), serve(0.15)).to_dict()["diagnostics"]
    assert "compared_idle_differs" in {one["code"] for one in found}
