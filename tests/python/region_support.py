"""Helpers for the tests of regions, `generate()` and the trainers."""

import runpy
from pathlib import Path


def regions_of(run):
    return {region["name"]: region for region in run.report().to_dict()["regions"]}


def region_calls(run):
    return {name: region["calls"] for name, region in regions_of(run).items()}


def run_example(name):
    return runpy.run_path(Path(__file__).parents[2] / "examples" / name, run_name="__main__")
