"""RAPL, through a stand-in for /sys and the real sampler."""

import csv
import shutil
import time

import pytest
import torch

import layerwatt
from support import Ticking, Zone, calls_of, mlp, warned


def train(model, seconds):
    steps = 0
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        model(torch.ones(1, 4)).sum().backward()
        time.sleep(0.001)
        steps += 1
    return steps


def energy_after(changes):
    with layerwatt.profile() as run:
        for change in changes:
            for zone, microjoules in change.items():
                zone.show(microjoules)
            run.report()  # It waits until the counters have been read.
    return run.report().to_dict()["energy"], run


def test_a_wrap(sysfs):
    zone = Zone(sysfs, "intel-rapl:0", "package-0", 4_000_000_000)
    energy, _ = energy_after([{zone: 10_000}])
    assert (round(energy["joules"], 2), energy["source"]) == (294.98, "measured")


def test_a_wrap_with_no_range_file(sysfs):
    zone = Zone(sysfs, "intel-rapl:0", "package-0", 4_000_000_000, wrap=None)
    energy, run = energy_after([{zone: 10_000}, {zone: 5_010_000}])
    assert energy["joules"] == pytest.approx(5)
    assert len(warned(run, "dropped")) == 1


def test_overlapping_zones_are_never_summed(sysfs):
    zones = {
        Zone(sysfs, "intel-rapl:1", "psys"): 9.61e6,
        Zone(sysfs, "intel-rapl:0", "package-0"): 3.78e6,
        Zone(sysfs, "intel-rapl:0:0", "core"): 0.84e6,
        Zone(sysfs, "intel-rapl:0:1", "uncore"): 0.21e6,
        Zone(sysfs, "intel-rapl-mmio:0", "package-0"): 3.78e6,
    }
    energy, run = energy_after([zones])
    assert energy["joules"] == pytest.approx(3.78)
    assert "whole package" in " ".join(str(run.report()).split())


def test_mirrored_dies_count_once(sysfs):
    dies = [Zone(sysfs, f"intel-rapl:{die}", f"package-0-die-{die}") for die in range(2)]
    energy, _ = energy_after([dict.fromkeys(dies, 68e6)])
    assert [(d["name"], d["joules"]) for d in energy["domains"]] == [
        ("package-0", pytest.approx(68))
    ]


@pytest.mark.parametrize("fault", ["absent", "unreadable", "frozen"])
def test_with_no_working_counter_energy_is_called_an_estimate_everywhere(sysfs, tmp_path, fault):
    if fault != "absent":
        zone = Zone(sysfs, "intel-rapl:0", "package-0")
    if fault == "unreadable":
        (zone.folder / "energy_uj").write_text("n/a\n")
    model = mlp()
    with layerwatt.profile(model, watts_per_core=5) as run:
        train(model, 0.1)
    report = run.report()
    energy = report.to_dict()["energy"]
    assert energy["source"] == "estimated"
    assert energy["joules_low"] < energy["joules"] < energy["joules_high"]
    assert "5 W per busy core" in energy["method"]
    assert len(warned(run, str(sysfs))) == 1
    assert "estimated" in str(report).splitlines()[0]
    assert set(report.to_pandas()["source"]) == {"estimated"}
    assert {one["source"] for one in report.passes()} == {"estimated"}
    report.to_csv(tmp_path / "report.csv")
    rows = csv.DictReader((tmp_path / "report.csv").read_text().splitlines())
    assert {row["source"] for row in rows} == {"estimated"}


@pytest.mark.parametrize("fault", ["freezes", "vanishes"])
def test_a_counter_that_fails_mid_run_leaves_a_gap_and_training_goes_on(sysfs, fault):
    zone = Zone(sysfs, "intel-rapl:0", "package-0")
    model = mlp()
    with layerwatt.profile(model) as run:
        with Ticking({zone: 50}):
            steps = train(model, 0.4)
        counted = int((zone.folder / "energy_uj").read_text()) / 1e6
        run.report()  # It waits until that last value has been read.
        if fault == "vanishes":
            shutil.rmtree(zone.folder)
        steps += train(model, 0.8)
    report = run.report().to_dict()
    assert calls_of(run)["", "backward"] == steps
    assert report["energy"]["joules"] == pytest.approx(counted)
    gap = report["energy"]["domains"][0]["gaps"][-1]
    assert gap["end_seconds"] == report["seconds"]
    assert gap["end_seconds"] - gap["start_seconds"] >= 0.8
    assert len(warned(run, "Gap in package-0")) == 1
