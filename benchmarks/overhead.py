"""Times training steps bare, and under layerwatt, torch.profiler and GATorch.

Each round times a few bare steps and, straight after them, as many under one tool; the tools take
turns. The figure is the median of those ratios, so a machine whose pace drifts does no harm. Each
tool has a process of its own, since what one leaves in the heap changes the next one's pace by
several percent. Only steps are timed, on one thread, and not a tool's start or its report. It needs
an otherwise idle machine.
"""

import argparse
import contextlib
import functools
import math
import multiprocessing
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import nn

import layerwatt


class Job(NamedTuple):
    model: nn.Module
    loss: Callable[[nn.Module], torch.Tensor]
    warmup: int  # Steps in each round.
    timed: int
    rounds: int
    others_every: int = 1  # The other tools take part in one round in so many.


def tiny() -> Job:
    layers = [layer for _ in range(50) for layer in (nn.Linear(32, 32), nn.Tanh())]
    batch = torch.randn(8, 32)
    return Job(nn.Sequential(*layers), lambda model: model(batch).sum(), 5, 10, 100)


def resnet18() -> Job:
    import torchvision

    images, labels = torch.randn(2, 3, 64, 64), torch.arange(2)

    def loss(model: nn.Module) -> torch.Tensor:
        return nn.functional.cross_entropy(model(images), labels)

    return Job(torchvision.models.resnet18(), loss, 1, 1, 160, 8)


def gpt2() -> Job:
    import transformers

    tokens = torch.randint(4096, (1, 128))
    # All of its layers, but narrower, so that enough rounds can be run. That raises the overhead.
    config = transformers.GPT2Config(n_embd=256, n_head=4, vocab_size=4096)
    model = transformers.GPT2LMHeadModel(config)
    return Job(model, lambda model: model(tokens, labels=tokens).loss, 1, 1, 80, 8)


class FreeMeter:
    """Stands in for GATorch's meter, which needs RAPL. So its figure is for its hooks alone."""

    def __init__(self, **_: object) -> None:
        pass

    def start_measurement(self) -> None:
        pass

    def end_measurement(self) -> float:
        return 1.0


@contextlib.contextmanager
def gatorch(model: nn.Module) -> Iterator[None]:
    for part in ("", ".device", ".device.rapl_device", ".device.nvidia_device", ".energy_meter"):
        sys.modules.setdefault(f"pyJoules{part}", mock.MagicMock())
    sys.modules.setdefault("pyJoules.exception", mock.MagicMock())
    from GATorch import ga

    with mock.patch.object(ga, "ProfilerPyJoules", FreeMeter):
        tool = ga.GA()
        tool.attach_model(model)
        try:
            yield
        finally:
            tool.detach_model()


TOOLS: dict[str, Callable[[nn.Module], contextlib.AbstractContextManager[Any]]] = {
    "layerwatt": layerwatt.profile,
    # So few steps are timed that none of them is recorded.
    "unsampled": lambda model: layerwatt.profile(model, sample=0.01),
    "torch.profiler": lambda _: torch.profiler.profile(),
    "GATorch": gatorch,
    "nothing": lambda _: contextlib.nullcontext(),  # Shows what the method can resolve.
}
JOBS = {"tiny": tiny, "resnet18": resnet18, "gpt2": gpt2}


def time_steps(job: Job, model: nn.Module, warmup: int) -> float:
    """The mean seconds of a step."""
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    for step in range(warmup + job.timed):
        if step == warmup:
            began = time.perf_counter()
        optimizer.zero_grad()
        job.loss(model).backward()
        optimizer.step()
    return (time.perf_counter() - began) / job.timed


def describe(values: list[float]) -> str:
    """The median, and its 95% interval by order statistics."""
    values = sorted(values)
    rank = max(0, round((len(values) - 1.96 * math.sqrt(len(values))) / 2) - 1)
    return f"{statistics.median(values):.3f} ({values[rank]:.3f} to {values[-1 - rank]:.3f})"


@functools.cache
def job_named(name: str) -> Job:
    torch.manual_seed(0)
    return JOBS[name]()


def time_round(name: str, tool: str) -> tuple[float, float]:
    """The seconds of a bare step, and of one under the tool."""
    job = job_named(name)
    bare = time_steps(job, job.model, job.warmup)
    with TOOLS[tool](job.model):
        return bare, time_steps(job, job.model, job.warmup)


def compare(name: str, tools: list[str], rounds: int | None) -> None:
    job = job_named(name)
    fork = multiprocessing.get_context("fork")
    workers = {
        tool: ProcessPoolExecutor(1, fork)
        for tool in tools
        if name == "tiny" or tool != "unsampled"
    }
    bare = []
    ratios = defaultdict(list)
    for turn in range(rounds or job.rounds):
        for tool, worker in list(workers.items()):
            if tool != "layerwatt" and turn % job.others_every > 0:
                continue
            try:
                before, under = worker.submit(time_round, name, tool).result()
            except RuntimeError as error:
                if tool != "GATorch":
                    raise
                print(f"GATorch fails on {name}: {error!s:.80}")
                workers.pop(tool).shutdown()
                continue
            bare.append(before)
            ratios[tool].append(under / before)
    print(f"{name}: a bare step takes {1e3 * statistics.median(bare):.3g} ms. Times as long under")
    for tool in workers:
        print(f"  {tool:15} {describe(ratios[tool])}")
    added = {tool: statistics.median(ratios[tool]) - 1 for tool in workers}
    for tool in ("layerwatt", "unsampled"):
        if name == "tiny" and {tool, "torch.profiler"} <= added.keys():
            print(f"  {tool} adds {added[tool] / added['torch.profiler']:.2f} of torch.profiler's")
    if "layerwatt" in workers:
        workers["layerwatt"].submit(show_stated_cost, name).result()
    for worker in workers.values():
        worker.shutdown()


def show_stated_cost(name: str) -> None:
    """What a report says of five seconds of the same work, to set against the measured figure."""
    job = job_named(name)
    with layerwatt.profile(job.model) as run:
        end = time.monotonic() + 5
        while time.monotonic() < end:
            time_steps(job, job.model, job.warmup)
    share = run.report().to_dict()["overhead"]["estimated_share"]
    print(f"  layerwatt's own report gives {1 / (1 - share):.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--rounds", type=int)
    options = parser.parse_args()
    torch.set_num_threads(1)
    sys.stdout.reconfigure(line_buffering=True)
    for name in options.models:
        compare(name, options.tools, options.rounds)


if __name__ == "__main__":
    main()
