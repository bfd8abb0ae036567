"""Rows summed by role and by type, and the short tables that show them."""

import time
from collections import defaultdict

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import layerwatt
from support import Fn, cli, mlp


class Block(nn.Module):
    def __init__(self, pause=0.0):
        super().__init__()
        self.attn = nn.Linear(8, 8)
        self.mlp = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))
        self.pause = pause

    def forward(self, x):
        if self.pause:
            time.sleep(self.pause)
        return self.mlp(self.attn(x))


class Stack(nn.Module):
    def __init__(self, pauses):
        super().__init__()
        self.layers = nn.ModuleList(map(Block, pauses))
        self.head = nn.Linear(8, 2)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return self.head(x)


def report_of(model, steps=3, **options):
    with layerwatt.profile(model, **options) as run:
        for _ in range(steps):
            model(torch.ones(4, 8, requires_grad=True)).sum().backward()
    return run.report()


def roles_of(report):
    rows = report.to_dict()["groups"]["by_role"]
    return {row["name"]: row for row in rows if row["phase"] == "forward"}


def test_repeated_blocks_are_one_role_and_their_parts_are_not():
    roles = roles_of(report_of(Stack([0] * 5)))
    inside = ["", ".attn", ".mlp", ".mlp.0", ".mlp.1", ".mlp.2"]
    assert {name: row["members"] for name, row in roles.items()} == {
        "": 1,
        "layers": 1,
        "head": 1,
        **{f"layers.*{part}": 5 for part in inside},
    }
    assert roles["layers.*.attn"]["macs"] == 5 * 3 * 4 * 8 * 8


def test_a_list_of_several_types_folds_by_type():
    model = nn.Sequential(*(one for _ in range(3) for one in (nn.Linear(8, 8), nn.Tanh())))
    assert list(roles_of(report_of(model))) == ["", "*:Linear", "*:Tanh"]


leaves = st.sampled_from([lambda: nn.Linear(8, 8), nn.Tanh, lambda: nn.LayerNorm(8)])
makers = st.recursive(
    leaves,
    lambda inner: st.lists(inner, min_size=1, max_size=4).map(
        lambda parts: lambda: nn.Sequential(*(make() for make in parts))
    ),
    max_leaves=10,
)


@given(makers)
def test_groups_equal_the_sums_of_their_rows(make):
    report = report_of(make(), steps=2).to_dict()
    for group, key, own in (("by_role", "role", ""), ("by_type", "type", "self_")):
        members = defaultdict(list)
        for row in report["layers"]:
            members[row[key], row["phase"]].append(row)
        groups = {(row["name"], row["phase"]): row for row in report["groups"][group]}
        assert groups.keys() == members.keys()
        for name, rows in members.items():
            assert groups[name]["calls"] == sum(row["calls"] for row in rows)
            for figure in ("seconds", "joules", "macs"):
                total = sum(row[own + figure] or 0 for row in rows)
                assert (groups[name][figure] or 0) == pytest.approx(total)


def test_the_table_folds_blocks_and_wrappers_and_names_the_odd_block():
    inner = Stack([0.004, 0.004, 0.04, 0.004, 0.004])
    middle = Fn(inner.__call__, model=inner)
    report = report_of(Fn(middle.__call__, base_model=middle), steps=6)
    table = report.table(ascii=True)
    assert "|-layers.* x5" in table
    assert "base_model.model.layers.2 takes" in table
    assert not any(line.lstrip("|`- ").startswith("model") for line in table.splitlines())
    assert roles_of(report)["base_model.model.layers.*"]["odd_member"]["ratio"] > 2
    assert "layers.*" not in report.table(full=True).partition("\n\n")[2]


@pytest.mark.parametrize("width", [60, 80, 120])
def test_the_default_text_fits_the_terminal(width, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    model = Stack([0] * 40)
    model.add_module("a_very_long_name" * 8, model.head)
    del model._modules["head"]
    vars(model)["head"] = model.get_submodule("a_very_long_name" * 8)
    lines = report_of(model).table(ascii=False).splitlines()
    assert max(map(len, lines)) <= width
    assert len(lines) <= 70


def test_flat_tables(tmp_path):
    report = report_of(Stack([0] * 4), path=tmp_path / "run.lw")
    types = report.table(group="type", top=2)
    assert "These are the costliest 2 of 5." in types
    assert "Linear x13" in report.table(group="type")
    filtered = report.table(filter="LAYERS.*.attn")
    assert ("sum of 4" in filtered, "mlp" in filtered) == (True, False)
    assert "No role matches '[x'." in report.table(group="role", filter="[x")
    assert "layers.*.mlp x4" in cli("report", tmp_path / "run.lw", "--group", "role").stdout
    sheet = cli("report", tmp_path / "run.lw", "--group", "type", "--format", "csv").stdout
    assert "\ntype,GELU,GELU,forward,12," in sheet
    for bad in ({"group": "kind"}, {"top": 0}):
        with pytest.raises(ValueError, match=r"Choose|Give"):
            report.table(**bad)


def test_throw_away_containers_share_a_row():
    model = mlp()
    with layerwatt.profile() as run:
        for _ in range(20):
            nn.Sequential(nn.Tanh(), nn.Flatten())(model(torch.ones(1, 4)))
            nn.Sequential(model[0], nn.Tanh())(torch.ones(1, 4))
    assert len(run.report().to_dict()["layers"]) <= 8


def test_many_regions_or_models_give_a_bounded_table():
    with layerwatt.profile(count=False) as run:
        for index in range(50_000):
            with layerwatt.region(f"request {index}"):
                pass
        for index in range(500):
            type(f"Net{index % 250}", (nn.Linear,), {})(1, 1)(torch.ones(1))
    report = run.report()
    assert len(report.table().splitlines()) < 70
    assert len(report.table(full=True).splitlines()) < 450
    assert len(report.to_dict()["regions"]) == 50_000


def test_a_filter_passes_over_a_wrapper_of_the_layers_that_it_names():
    wrapper = type("HeadModel", (Stack,), {})([0, 0])
    assert "sum of 1 " in report_of(wrapper).table(filter="head")


def test_the_models_that_are_left_out_are_counted():
    with layerwatt.profile() as run:
        models = [type(f"M{number}x", (nn.Linear,), {})(2, 2) for number in range(30)]
        for model in models:
            model(torch.ones(2))
    assert "Models left out, as cheaper: 16." in str(run.report())
