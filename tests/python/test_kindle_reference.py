"""Kindle's own sample models, against the figures that Kindle gives for them."""

import functools
import json
import math
import sys
from pathlib import Path

import pytest
import torch

import kindle_support
from kindle_support import count, shapes
from layerwatt.kindle import Model, ModelProfiler

DATA = Path(__file__).resolve().parents[3] / "shared/data/kindle_data"
if not (DATA / "expected.json").exists():
    pytest.skip(f"Kindle's sample models are not in {DATA}", allow_module_level=True)
EXPECTED = json.loads((DATA / "expected.json").read_text())["models"]


def wave(shape, phase):
    period = torch.sin(torch.arange(1009, dtype=torch.float64) ** 2 % 1009 + phase)
    size = math.prod(shape)
    return period.repeat(size // 1009 + 1)[:size].view(shape)


def fill(model):
    for number, (key, entry) in enumerate(model.state_dict().items()):
        if not entry.is_floating_point() or key.endswith(("anchors", "anchor_grid")):
            continue
        values = wave(entry.shape, number)
        if entry.dim() >= 2:
            entry.copy_(values * math.sqrt(2 / entry[0].numel()))
        else:
            entry.copy_(0.1 * values + key.endswith(("weight", "running_var")))


def check_probe(output, probe):
    flat = (output if torch.is_tensor(output) else output[1][-1]).flatten()
    assert flat[:10].tolist() == pytest.approx(probe["first_values"], abs=1e-4)
    assert flat.abs().mean().item() == pytest.approx(probe["mean_abs"], abs=1e-4)


@pytest.mark.parametrize("name", EXPECTED)
@torch.no_grad()
def test_sample_model(name, monkeypatch):
    expected = EXPECTED[name]
    monkeypatch.chdir(DATA)
    monkeypatch.setitem(sys.modules, "tests.test_custom_module", kindle_support)
    if "pretrained" in name:  # Every weight is overwritten, so none is downloaded.
        timm = pytest.importorskip("timm")
        create = timm.create_model
        monkeypatch.setattr(
            timm, "create_model", lambda *a, **k: create(*a, **k | {"pretrained": False})
        )
    model = Model(name)
    assert count(model) == expected["params"]
    state = [[key, list(entry.shape)] for key, entry in model.state_dict().items()]
    assert state == expected["state_dict"]

    x = wave(expected["input_shape"], 0.5).float()
    assert shapes(model(x)) == expected["output_shape_train"]
    fill(model)
    rows = []

    def note(into, row, given, _):
        output = row(given)
        into.append({"name": row.name, "params": row.n_params, "output_shape": shapes(output)})
        return output

    output = model.eval().forward_once(x, functools.partial(note, rows))
    assert rows == expected["rows"]
    assert shapes(output) == expected["output_shape_eval"]
    check_probe(output, expected["probe"])
    profiler = ModelProfiler(model, input_size=expected["input_shape"][2:])
    assert profiler.get_macs() == expected["macs"]["ptflops_0.6.4"]

    assert count(model.fuse()) == expected["params_after_fuse"]
    assert len(model.state_dict()) == expected["state_dict_entries_after_fuse"]
    check_probe(model(x), expected["probe"])
