"""A trace with shapes has the MACs that `count()` gives."""

from pathlib import Path
from typing import Any

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import layerwatt
from traces import (
    SAMPLES,
    by_name,
    kineto,
    launch,
    layers_of,
    module,
    needs_samples,
    op,
    report_of,
    says,
    shaped,
)


def traced(folder: Path, model: nn.Module, *inputs: torch.Tensor) -> dict[str, Any]:
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(
        activities=activities, with_stack=True, record_shapes=True
    ) as profiler:
        model(*inputs).sum().backward()
    profiler.export_chrome_trace(str(folder / "trace.json"))
    return layerwatt.load(folder / "trace.json").to_dict()


def test_a_cnn_has_the_analytic_macs(tmp_path: Path) -> None:
    model = nn.Sequential(
        nn.Conv2d(4, 8, 3, stride=2, padding=1, groups=2),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.ConvTranspose2d(8, 2, 2, stride=2),
        nn.Flatten(),
        nn.Linear(128, 5),
    )
    rows = layers_of(traced(tmp_path, model, torch.ones(3, 4, 8, 8)))
    forward = {"Conv2d_0": 3 * 16 * 8 * 2 * 9, "ConvTranspose2d_0": 3 * 16 * 8 * 2 * 4}
    forward |= {"Linear_0": 3 * 128 * 5, "ReLU_0": 0}
    assert {name: rows[name, "forward"]["macs"] for name in forward} == forward
    # The first layer's input needs no gradient.
    assert rows["", "backward"]["macs"] == 2 * sum(forward.values()) - forward["Conv2d_0"]
    linear = rows["Linear_0", "forward"]
    assert linear["gflops_per_second"] == pytest.approx(2e-9 * linear["macs"] / linear["seconds"])
    assert {row["macs_basis"] for row in rows.values()} == {"counted"}


def test_a_transformer_has_the_macs_of_count(tmp_path: Path) -> None:
    model = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
    tokens = torch.ones(2, 6, 16)
    counted = layerwatt.count(model, (tokens,), backward=True).to_dict()["layers"][0]
    rows = layers_of(traced(tmp_path, model, tokens))
    assert rows["", "forward"]["macs"] == counted["macs"] == 12 * 16 * (4 * 16 + 2 * 6 + 2 * 32)
    assert rows["", "backward"]["macs"] == counted["backward_macs"]
    assert rows["", "forward"]["macs_basis"] == "counted"


@given(
    size=st.integers(9, 14),
    kernel=st.integers(1, 3),
    stride=st.integers(1, 3),
    padding=st.integers(0, 2),
    dilation=st.integers(1, 3),
    axes=st.integers(1, 3),
)
def test_any_convolution_has_the_output_that_torch_gives_it(
    tmp_path: Path, size: int, kernel: int, stride: int, padding: int, dilation: int, axes: int
) -> None:
    image, weight = (2, 3, *[size] * axes), (4, 3, *[kernel] * axes)
    settings = [[one] * axes for one in (stride, padding, dilation)]
    result = torch.convolution(
        torch.ones(image), torch.ones(weight), None, *settings, False, [0] * axes, 1
    )
    one = shaped("aten::convolution", 0, 9, image, weight, "", *map(str, settings), "False")
    (row,) = report_of(tmp_path, kineto([one]))["operators"]
    assert row["macs"] == result.numel() * 3 * kernel**axes


def test_rates_are_of_the_device_s_time_and_nested_operators_count_once(tmp_path: Path) -> None:
    events = [
        module("Linear_0", 0, 50),
        shaped("aten::linear", 1, 40, (100, 200), (50, 200), (50,)),
        shaped("aten::addmm", 2, 30, (50,), (100, 200), (200, 50), "1", "1"),
        *launch("gemm", 5, 100, 4),
    ]
    report = report_of(tmp_path, kineto(events))
    for row in report["layers"][0], by_name(report["operators"])["aten::addmm"]:
        assert (row["macs"], row["gflops_per_second"]) == (10**6, pytest.approx(500))
    assert "GFLOP/s" in layerwatt.load(tmp_path / "trace").table()


@pytest.mark.parametrize(
    "unknown",
    [
        shaped("custom::fused", 60, 9, (2, 3)),
        shaped("aten::mm", 60, 9, (2**40, 2**40), (2**40, 2**40)),
        shaped("aten::convolution", 60, 9, (1, 3, 8, 8), (4, 3, 3, 3), "", "", "", "", ""),
        op("aten::mm", 60, 9),
    ],
    ids=["no rule", "overflow", "no settings", "no shapes"],
)
def test_what_cannot_be_counted_is_called_incomplete(tmp_path: Path, unknown: Any) -> None:
    events = [module("Net_0", 0, 99), shaped("aten::bmm", 1, 9, (1, 2, 3), (1, 3, 5)), unknown]
    report = report_of(tmp_path, kineto(events))
    (row,) = report["layers"]
    assert (row["macs"], row["macs_basis"], row["gflops_per_second"]) == (30, "incomplete", None)
    assert by_name(report["operators"])[unknown["name"]]["macs"] is None
    assert says(report, "MACs are incomplete")


def test_macs_are_null_without_shapes(tmp_path: Path) -> None:
    report = report_of(tmp_path, kineto([module("Net_0", 0, 99), op("aten::mm", 1, 9)]))
    assert report["layers"][0]["macs"] is report["operators"][0]["macs"] is None


@needs_samples
def test_a_compiled_model_s_products_match_tracelens() -> None:
    report = layerwatt.load(SAMPLES / "trace_data/kineto/compile_triton.json.gz").to_dict()
    row = by_name(report["operators"])["aten::mm"]
    assert (row["calls"], row["macs"]) == (7, 2_199_023_255_552)
    assert row["gflops_per_second"] == pytest.approx(2e-9 * row["macs"] / row["device_seconds"])
