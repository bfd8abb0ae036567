"""Test-time augmentation, and its cost."""

import dataclasses
import functools
import json
import random
import time
from collections import namedtuple

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from layerwatt import tta
from support import run_python

X = torch.arange(6.0).view(2, 3)
Pair = namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Output:
    logits: torch.Tensor


@given(st.lists(st.integers(-5, 5), max_size=5))
def test_passes_run_in_order_with_the_plain_input_last(shifts):
    functions = [functools.partial(torch.add, other=shift) for shift in shifts]
    expected = torch.stack([(X + shift).tanh() for shift in [*shifts, 0]])
    assert torch.equal(tta.run(nn.Tanh(), X, functions), expected)


def test_one_function_is_repeated_and_may_work_in_place():
    x = X.clone()
    result = tta.run(nn.ReLU(inplace=True), x, lambda x: x.sub_(2), n_augment=2)
    assert torch.equal(result, torch.stack([(X - 2).relu(), (X - 2).relu(), X]))
    assert torch.equal(x, X)


def test_other_inputs_get_no_plain_pass():
    assert tta.run(nn.Identity(), X.numpy(), torch.from_numpy).shape == (3, 2, 3)


def test_gradients_flow():
    x = X.clone().requires_grad_()
    tta.run(nn.Identity(), x, [lambda x: 2 * x]).sum().backward()
    assert x.grad.unique().tolist() == [3]


def test_outputs_keep_their_structure():
    result = tta.run(lambda x: {"a": Pair([x], None), "b": Output(x), "c": 1}, X, [torch.neg])
    both = torch.stack([-X, X])
    assert torch.equal(result["a"].first[0], both)
    assert torch.equal(result["b"].logits, both)
    assert (result["a"].second, result["c"]) == (None, [1, 1])


def test_passes_of_different_shapes_come_as_a_list():
    assert [one.shape for one in tta.run(nn.Identity(), X, [torch.t])] == [(3, 2), (2, 3)]


def test_cost_tells_function_from_model_and_changes_nothing():
    def slow(x):
        time.sleep(0.1)
        return x + torch.rand(1) + random.random() + np.random.rand()

    def generators():
        return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1:3][1]

    slow.__name__ = "slow\x1b[2J"
    model = nn.BatchNorm1d(3)
    model.register_forward_pre_hook(lambda _, args: time.sleep(0.1 * (len(args[0]) > 2)))
    before = generators()
    cost = tta.cost(model, X, [slow, functools.partial(torch.tile, dims=(2, 1))], n_run=1)
    assert generators() == before
    assert (model.training, model.num_batches_tracked) == (True, 0)

    whole = json.loads(json.dumps(cost.to_dict()))
    first, second, plain = whole["passes"]
    assert (first["name"], second["name"], plain["name"]) == (slow.__name__, "tile", None)
    assert first["augment_seconds"] >= 0.1
    assert second["model_seconds"] >= 0.1
    for unit in ("seconds", "joules"):
        parts = [one[f"{part}_{unit}"] for one in whole["passes"] for part in ("augment", "model")]
        assert sum(parts) == pytest.approx(whole[unit])
    assert whole["source"] == "estimated"
    assert "Model energy (estimated)" in str(cost)
    assert "slow\\x1b[2J" in str(cost)


def test_failure_leaves_the_model_as_it_was():
    model = nn.Linear(3, 1)
    with pytest.raises(RuntimeError, match="shapes"):
        tta.cost(model, X, [torch.t])
    assert model.training
    assert torch.is_grad_enabled()


def test_bad_arguments():
    with pytest.raises(TypeError, match="cannot be a str"):
        tta.run(nn.Identity(), X, "flip")
    with pytest.raises(ValueError, match="n_augment cannot be -1"):
        tta.run(nn.Identity(), X, torch.neg, -1)
    with pytest.raises(ValueError, match="no pass to run"):
        tta.run(nn.Identity(), X.numpy(), [])
    with pytest.raises(ValueError, match="n_run cannot be 0"):
        tta.cost(nn.Identity(), X, [], n_run=0)


def test_import_brings_in_no_framework():
    code = "import sys, layerwatt; layerwatt.tta.run; print({'torch', 'numpy'} & set(sys.modules))"
    assert run_python(code).stdout == "set()\n"
