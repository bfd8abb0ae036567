"""The profile of a model's rows, and MACs by Kindle's convention."""

import copy
import re
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from kindle_support import build
from layerwatt.kindle import ModelProfiler
from support import Ticking, Zone

ROWS = (
    [-1, 1, "Conv", [8, 3], {"activation": "LeakyReLU"}],
    [-1, 1, "MaxPool", [2]],
    [-1, 1, "nn.Dropout", []],
    [-1, 1, "Flatten", []],
    [-1, 1, "Linear", [10, "SiLU"]],
)


def cells_of(output):
    return [
        [c.strip() for c in line.split("|")[:-1]] for line in output.splitlines() if "|" in line
    ]


def test_profile_finds_the_slow_row_and_changes_nothing(capsys):
    model = build(*ROWS)
    model.model[4].eval()
    model.model[1].register_forward_pre_hook(lambda *_: time.sleep(0.1))
    modes = [one.training for one in model.modules()]
    state, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    profiler = model.profile(n_run=3, input_size=(224, 224), batch_size=2)
    profiler.get_macs()

    assert [one.training for one in model.modules()] == modes
    assert all(torch.equal(state[key], entry) for key, entry in model.state_dict().items())
    assert torch.equal(torch.get_rng_state(), generator)
    assert profiler.input_size == (2, 3, 16, 16)
    times = profiler.result_array
    assert times.shape == (5, 3)
    assert times.min() > 0
    assert times[1].min() >= 0.1
    rank = list(profiler.sorted_index).index(1) + 1
    assert rank == (times.mean(1) >= times[1].mean()).sum()
    assert profiler.running_ratio.sum() == pytest.approx(1)
    assert profiler.total_run_time == pytest.approx(3 * profiler.mean_run_time)
    assert profiler.std_run_time == pytest.approx(np.std(sum(times)))
    assert profiler.get_parameter_numbers() == 5362

    head, *rows = cells_of(capsys.readouterr().out)
    assert head[-2:] == ["Params", "Energy(estimated)"]
    assert [row[1] for row in rows] == [row[2] for row in ROWS]
    assert (rows[1][5], rows[4][7]) == (str(rank), "5,130")
    assert rows[1][2] in (f"{times[1].mean() * 1000:.2f} ms", f"{times[1].mean():.2f} s")
    profiler.print_result(sort_by_rank=True)
    assert [row[5] for row in cells_of(capsys.readouterr().out)[1:]] == list("12345")


def test_first_calls_are_not_measured():
    model, pauses = build(*ROWS), [1.1]
    model.model[0].register_forward_pre_hook(lambda *_: time.sleep(pauses.pop() if pauses else 0))
    began = time.monotonic()
    measured = model.profile(verbose=False, n_run=2).result_array.sum()
    assert not pauses
    assert measured <= time.monotonic() - began - 1.1


def test_energy_comes_from_a_counter(sysfs, capsys):
    model = build([-1, 1, "Identity", []], input_size=None)
    model.model[0].register_forward_pre_hook(lambda *_: time.sleep(0.02))
    with Ticking({Zone(sysfs, "intel-rapl:0", "package-0"): 50}) as counter:
        profiler = model.profile(n_run=20, input_size=(4, 6))
    assert profiler.input_size == (1, 3, 4, 6)
    assert profiler.energy_source == "measured"
    assert "Energy(measured)" in capsys.readouterr().out
    joules = profiler.profile_result[0]["joules"].sum()
    assert 0 < joules == counter.joules_in(profiler.total_run_time, rel=0.5)


def test_macs_follow_kindles_convention(capsys):
    profiler = ModelProfiler(build(*ROWS).double(), batch_size=4)
    macs = profiler.get_macs(verbose=True)
    conv, norm, relu, pool, linear = 27 * 2048, 2 * 2048, 2048, 2048, 512 * 10 + 10
    assert isinstance(macs, float)
    assert macs == conv + norm + relu + pool + linear
    assert ["(conv): Conv2d", "216", "4.03%", "55,296", "80.59%"] in cells_of(
        capsys.readouterr().out
    )
    assert not any(one._forward_hooks for one in profiler.model.modules())


@pytest.mark.parametrize(
    ("module", "macs"),
    [
        (nn.ConvTranspose1d(4, 2, 3), (3 * 4 + 1) * 2 * 7),
        (nn.LSTM(5, 2, bidirectional=True, batch_first=True), 2 * 4 * (8 * 7 + 16 + 20)),
        (nn.GRU(5, 2, 2, bias=False), 4 * (6 * 7 + 6 * 4 + 2 * 14)),
        (nn.Upsample(scale_factor=2), 40),
        (type("Subclass", (nn.ReLU,), {})(), 0),
    ],
    ids=lambda value: type(value).__name__,
)
def test_macs_of_other_modules(module, macs):
    model = build([-1, 1, "Identity", []], input_channel=4, input_size=[5])
    module.from_idx, model.model[0] = -1, module
    assert ModelProfiler(model).get_macs() == macs


def test_bad_use():
    model = build(*ROWS)
    with pytest.raises(ValueError, match="n_run cannot be 0"):
        model.profile(n_run=0)
    with pytest.raises(RuntimeError, match="Call run"):
        ModelProfiler(model).print_result()
    with pytest.raises(TypeError, match=r"layerwatt\.profile"):
        ModelProfiler(nn.ReLU())


def test_the_manuals_examples_run(tmp_path, monkeypatch, capsys):
    manual = (Path(__file__).parents[2] / "docs/kindle.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    Path("net.yaml").write_text(re.search(r"```yaml\n(.*?)```", manual, re.S)[1])
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", manual, re.S)), names)
    assert names["scores"].shape == (8, 10)
    assert "(plain input)" in capsys.readouterr().out
