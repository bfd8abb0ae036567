"""The peak of memory on the CPU, and its owners."""

import itertools
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils.checkpoint import checkpoint

import layerwatt
from support import Fn

MB = 1_000_000


def memory_of(run):
    memory = run.report().to_dict()["memory"]
    assert sum(owner["bytes"] for owner in memory["owners"]) == memory["peak_bytes"]
    return memory


def by_kind(memory):
    sums = Counter()
    for owner in memory["owners"]:
        sums[owner["kind"]] += owner["bytes"]
    return sums


def torch_s_peak(work):
    """The most that torch's own profiler saw allocated, of what was made while it ran."""
    with torch.profiler.profile(profile_memory=True) as profiler:
        work()
    events = [one for one in profiler.profiler.kineto_results.events() if one.name() == "[memory]"]
    events.sort(key=lambda one: one.start_ns())
    return max(itertools.accumulate(one.nbytes() for one in events))


MODELS = {
    "perceptron": (
        lambda: nn.Sequential(nn.Linear(64, 900), nn.GELU(), nn.Linear(900, 300)),
        (64, 64),
    ),
    "convolutions": (
        lambda: nn.Sequential(
            nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 8, 3)
        ),
        (8, 3, 48, 48),
    ),
    "attention": (lambda: nn.TransformerEncoderLayer(64, 4, 256, batch_first=True), (8, 64, 64)),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("is_warm", [False, True])
def test_the_peak_is_that_of_torch_s_profiler(name, is_warm):
    make, shape = MODELS[name]

    def set_up():
        model, x = make(), torch.randn(shape)
        optimizer = torch.optim.Adam(model.parameters())

        def train():
            for _ in range(3):
                optimizer.zero_grad()
                model(x).square().mean().backward()
                optimizer.step()

        return model, train

    expected = torch_s_peak(lambda: set_up()[1]())
    model, train = set_up()
    if is_warm:
        train()
    with layerwatt.profile(model) as run:
        train()
    memory = memory_of(run)
    assert memory["peak_bytes"] == pytest.approx(expected, rel=0.02)
    weights = sum(one.nbytes for one in model.parameters())
    assert by_kind(memory)["optimizer"] == pytest.approx(2 * weights, rel=0.02)


def test_the_peak_s_layer_and_owners():
    def spike(x):
        torch.empty(10 * MB, dtype=torch.uint8)
        return x

    model = nn.Sequential(nn.Linear(250, 1000, bias=False), nn.Tanh(), Fn(spike))
    with layerwatt.profile(model) as run:
        model(torch.ones(500, 250)).sum().backward()
    memory = memory_of(run)
    assert (memory["peak_layer"], memory["peak_phase"]) == ("2", "forward")
    owners = {(one["kind"], one["name"]): one["bytes"] for one in memory["owners"]}
    assert owners == {
        ("temporaries", "temporaries"): 10 * MB,
        ("activations", "1"): 2 * MB,
        ("weights", "weights"): MB,
        ("other", "other"): MB // 2,
    }


def test_gradients_are_what_outlives_the_backward_pass():
    model = nn.Linear(1000, 1000, bias=False)
    with layerwatt.profile(model) as run:
        model(torch.ones(1, 1000)).sum().backward()
    memory = memory_of(run)
    assert (memory["peak_phase"], by_kind(memory)["gradients"]) == ("backward", 4 * MB)


@given(st.lists(st.tuples(st.integers(1, 5000), st.integers(0, 40)), min_size=1, max_size=400))
def test_the_peak_of_any_blocks(plan):
    held, peak = {}, 0
    with layerwatt.profile() as run:
        for size, slot in plan:
            held.pop(slot, None)
            held[slot] = torch.empty(size, dtype=torch.uint8)
            peak = max(peak, sum(map(len, held.values())))
    assert memory_of(run)["peak_bytes"] == peak


def test_recompute_is_set_against_the_memory_that_it_saves():
    blocks = nn.Sequential(*(nn.Sequential(nn.Linear(250, 250), nn.Tanh()) for _ in range(4)))
    model = Fn(lambda x: checkpoint(blocks, x, use_reentrant=False), blocks=blocks)
    with layerwatt.profile(model) as run:
        for _ in range(5):
            model(torch.ones(1000, 250)).sum().backward()
    assert memory_of(run)["recomputed_bytes"] in (4 * MB, 5 * MB)  # The last input may linger.
    (advice,) = (one for one in run.report().to_dict()["advice"] if one["kind"] == "recompute")
    assert f"saves about {memory_of(run)['recomputed_bytes'] / MB:.2f} MB" in advice["evidence"]


def test_tensors_outlive_the_profile_and_no_count_means_no_peak():
    with layerwatt.profile() as run:
        kept = torch.ones(4)
    assert kept.resize_(100_000)[:4].sum() == 4
    with layerwatt.profile(count=False) as run:
        torch.ones(4)
    assert run.report().to_dict()["memory"]["peak_bytes"] is None
