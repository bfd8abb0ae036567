"""Work that torch's dispatcher does not report must mark a count, and nothing else may."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.autograd import forward_ad

import layerwatt
from support import Fn, rows_of

pytestmark = pytest.mark.filterwarnings("ignore")


def filled(buffer, x):
    buffer.numpy()[...] = x.detach().numpy() @ np.eye(8, dtype=np.float32)
    return buffer


KERNELS = {
    "empty": lambda x: filled(torch.empty_like(x), x),
    "zeros": lambda x: filled(torch.zeros_like(x), x),
    "zeroed": lambda x: filled(torch.empty_like(x).zero_(), x),
    "full": lambda x: filled(torch.full_like(x, 1), x),
    "from_numpy": lambda x: torch.from_numpy(x.detach().numpy() * 2),
    "from_dlpack": lambda x: torch.from_dlpack(x.detach().numpy() * 2),
    "frombuffer": lambda x: torch.frombuffer(x.detach().numpy() * 2, dtype=x.dtype).view(5, 8),
}


def bases_of(function):
    model = nn.Sequential(nn.Linear(8, 8), Fn(function))
    with layerwatt.profile(model) as run:
        model(torch.ones(5, 8)).square().sum().backward()
    rows = rows_of(run)
    return rows["", "forward"]["macs_basis"], rows["", "backward"]["macs_basis"]


def function_of(forward, backward):
    methods = {
        "forward": staticmethod(lambda _, x: forward(x)),
        "backward": staticmethod(lambda _, gradient: backward(gradient)),
    }
    return type("Kernel", (torch.autograd.Function,), methods).apply


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_in_either_pass_of_a_function(name):
    assert bases_of(function_of(KERNELS[name], torch.clone)) == ("incomplete", "counted")
    assert bases_of(function_of(torch.clone, KERNELS[name])) == ("counted", "incomplete")


@pytest.mark.parametrize(
    "function",
    [
        function_of(torch.clone, torch.zeros_like),
        function_of(lambda x: x * torch.tensor([1.0] * 8), torch.clone),
        function_of(lambda x: torch.zeros_like(x).add_(x), torch.clone),
        lambda x: x + torch.from_numpy(np.ones(8, np.float32)),
        lambda x: x * float(x.detach().numpy().max()),
    ],
    ids=["zero gradient", "literal", "accumulator", "constant", "logging"],
)
def test_ordinary_code_that_looks_like_a_kernel(function):
    assert bases_of(function) == ("counted", "counted")


def test_forward_mode_gradients_are_not_reported_by_torch():
    model, x = nn.Linear(8, 2), torch.ones(5, 8)
    with layerwatt.profile(model) as run, forward_ad.dual_level():
        model(forward_ad.make_dual(x, x))
    assert rows_of(run)["", "forward"]["macs_basis"] == "incomplete"


@pytest.mark.parametrize(("cell", "gates"), [(nn.LSTMCell, 4), (nn.GRUCell, 3)])
def test_quantised_cells(cell, gates):
    model = torch.ao.quantization.quantize_dynamic(nn.Sequential(cell(8, 4)), {cell})
    with layerwatt.profile(model) as run:
        model(torch.ones(5, 8))
    row = rows_of(run)["", "forward"]
    assert (row["macs"], row["macs_basis"]) == (5 * gates * 4 * (8 + 4), "counted")


def test_a_grouped_product_leaves_out_the_rows_past_its_last_group():
    if not hasattr(nn.functional, "grouped_mm"):
        pytest.skip("this torch cannot make a grouped product")
    weights, ends = torch.ones(2, 8, 16), torch.tensor([2, 3], dtype=torch.int32)
    model = Fn(lambda x: nn.functional.grouped_mm(x, weights, offs=ends))
    with layerwatt.profile(model) as run:
        model(torch.ones(5, 8))
    assert rows_of(run)["", "forward"]["macs"] == 3 * 8 * 16
