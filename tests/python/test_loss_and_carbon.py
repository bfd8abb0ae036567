"""Loss against energy, stop rules, carbon and emissions.csv."""

import csv
import json
import runpy
import statistics
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import layerwatt
from support import Zone, cli, mlp, warned

pytestmark = pytest.mark.filterwarnings("ignore:layerwatt. No energy counter")


def mean_losses(run):
    return [block["mean_loss"] for block in run.report().to_dict()["loss"]["blocks"]]


def test_losses_are_not_read_at_each_step(monkeypatch):
    reads = []

    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            reads.extend(["item"] if "scalar_dense" in str(operator) else [])
            return operator(*args, **(kwargs or {}))

    tolist = torch.Tensor.tolist
    monkeypatch.setattr(torch.Tensor, "tolist", lambda self: reads.append("list") or tolist(self))
    model, loss = mlp(), nn.MSELoss()
    with layerwatt.profile(model, loss=loss) as run, Spy():
        for _ in range(40):
            run.step(loss=loss(model(torch.ones(4)), torch.ones(2)))
            run.should_stop(max_joules=1e9, max_joules_per_loss=1e9)
        assert reads == []
    assert len(mean_losses(run)) == 20


def test_any_form_of_loss_is_taken_as_it_was_and_a_bad_one_is_reported():
    with layerwatt.profile() as run:
        changed_later = torch.tensor(9.0)
        for loss in (changed_later, 8, torch.tensor([6, 8]), torch.tensor(6.0).half(), "oops"):
            run.step(loss=loss)
        changed_later /= 3
    assert mean_losses(run) == [9, 8, 7, 6]
    assert warned(run, "could not be read")


def test_evaluation_losses_stay_out_of_the_curve():
    model, loss = mlp(), nn.L1Loss()
    with layerwatt.profile(model, loss=loss) as run:
        value = loss(model(torch.ones(4)), torch.ones(2))
        with torch.no_grad():
            loss(model(torch.ones(4)), torch.full((2,), 99.0))
    assert mean_losses(run) == [value.item()]


def test_a_loop_stops_at_its_budget():
    model = mlp()
    with layerwatt.profile(model) as run:
        for _ in range(1_000_000):
            model(torch.ones(4))
            if run.should_stop(max_joules=1):
                break
    assert 1 <= run.report().to_dict()["energy"]["joules"] < 5


def test_a_loop_stops_when_the_loss_stops_falling():
    with layerwatt.profile() as run:
        for step in range(1000):
            sum(range(300_000))
            run.step(loss=max(100 - step, 70))
            if run.should_stop(max_joules_per_loss=1e9, window=10):
                break
    assert 40 <= step < 200


def test_the_digits_example_shows_loss_getting_dearer(monkeypatch):
    pytest.importorskip("sklearn")
    reports = []
    monkeypatch.setattr("builtins.print", reports.append)
    runpy.run_path(Path(__file__).parents[2] / "examples/digits.py", run_name="__main__")
    loss = reports[-1].to_dict()["loss"]
    prices = [block["joules_per_loss"] or float("inf") for block in loss["blocks"][1:]]
    assert statistics.median(prices[-5:]) > 10 * statistics.median(prices[:3])
    knee = loss["diminishing_returns"]
    assert knee["energy_share"] > 2 * knee["improvement_share"]


def test_the_grid_is_stored_named_and_can_be_replaced(sysfs, tmp_path):
    zone = Zone(sysfs, "intel-rapl:0", "package-0")
    grid = layerwatt.Grid(grams_per_kwh=100, pue=2, price_per_kwh=0.5)
    with layerwatt.profile(path=tmp_path / "run", grid=grid) as run:
        zone.show(3600e6)
    carbon = run.report().to_dict()["carbon"]
    assert [carbon[key] for key in ("kwh", "kg_co2e", "cost")] == pytest.approx([2e-3, 2e-4, 1e-3])
    assert "100 g/kWh (as given)" in cli("report", tmp_path / "run").stdout
    done = cli("report", tmp_path / "run", "--format=json", "--grams-per-kwh", "300")
    assert json.loads(done.stdout)["carbon"]["kg_co2e"] == pytest.approx(6e-4)
    assert cli("report", tmp_path / "run", "--pue", "0.5").returncode == 2


def test_with_nothing_given_the_world_average_is_named():
    with layerwatt.profile() as run:
        pass
    assert "475 g/kWh (world average" in str(run.report())


def test_a_country_is_resolved_offline_or_refused_with_the_choices():
    pytest.importorskip("codecarbon")
    with layerwatt.profile(grid=layerwatt.Grid(country="fra")) as run:
        pass
    carbon = run.report().to_dict()["carbon"]
    assert 10 < carbon["grams_per_kwh"] < 100
    assert "France" in carbon["intensity_source"]
    with pytest.raises(ValueError, match="FRA, "):
        layerwatt.Grid(country="France")
    with pytest.raises(ValueError, match="not both"):
        layerwatt.Grid(country="FRA", grams_per_kwh=1)


@pytest.mark.parametrize("name", ["grams_per_kwh", "pue", "price_per_kwh"])
def test_a_grid_takes_only_numbers(name):
    with pytest.raises(TypeError, match=f"{name} cannot be '2'"):
        layerwatt.Grid(**{name: "2"})


def track(ga):
    ga.start_tracker_emissions(save_to_file=True)
    sum(range(100_000))
    return ga.stop_tracker_emissions()


def read_rows():
    with open("emissions.csv", newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_emissions_have_codecarbons_columns(ga):
    data = pytest.importorskip("codecarbon.output_methods.emissions_data")
    kilograms = [track(ga), track(ga)]
    rows = read_rows()
    assert list(rows[0]) == list(data.EmissionsData.__dataclass_fields__)
    assert [float(row["emissions"]) for row in rows] == kilograms
    assert float(rows[0]["energy_consumed"]) * 0.475 == pytest.approx(kilograms[0])
    assert (rows[0]["gpu_energy"], rows[0]["project_name"]) == ("", "layerwatt (estimated)")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("start", ["", "\ufeff"])
@pytest.mark.parametrize("ends", [True, False])
def test_an_existing_file_keeps_its_rows_and_its_columns(ga, newline, start, ends):
    before = f'{start}"timestamp",mine,energy_consumed,emissions{newline}then,x,1,2{newline * ends}'
    Path("emissions.csv").write_bytes(before.encode())
    kilograms = track(ga)
    assert Path("emissions.csv").read_bytes().startswith(before.encode())
    old, new = read_rows()
    assert (old["emissions"], new["mine"], float(new["emissions"])) == ("2", "", kilograms)


def test_a_foreign_file_is_left_alone_and_the_row_is_kept(ga):
    Path("emissions.csv").write_text("timestamp;emissions\n")
    with pytest.warns(UserWarning, match="emissions-1.csv"):
        track(ga)
    assert Path("emissions.csv").read_text() == "timestamp;emissions\n"
    assert len(Path("emissions-1.csv").read_text().splitlines()) == 2
