"""Times training steps bare, and under layerwatt, torch.profiler and GATorch.

Each round times a few bare steps and, straight after them, as many under one tool; the tools take
turns. The figure is the median of those ratios, so a machine whose pace drifts does no harm. Only
steps are timed, and not a tool's start or its report. It needs an otherwise idle machine.
"""

import argparse
import contextlib
import copy
import math
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import nn

import layerwatt


class Job(NamedTuple):
    model: nn.Module
    loss: Callable[[nn.Module], torch.Tensor]
    threads: int
    warmup: int  # Steps in each round.
    timed: int
    rounds: int


CORES = torch.get_num_threads()


def tiny() -> Job:
    layers = [layer for _ in range(50) for layer in (nn.Linear(32, 32), nn.Tanh())]
    batch = torch.randn(8, 32)
    return Job(nn.Sequential(*layers), lambda model: model(batch).sum(), 1, 5, 10, 100)


def resnet18() -> Job:
    import torchvision

    images, labels = torch.randn(4, 3, 128, 128), torch.arange(4)

    def loss(model: nn.Module) -> torch.Tensor:
        return nn.functional.cross_entropy(model(images), labels)

    return Job(torchvision.models.resnet18(), loss, CORES, 1, 2, 80)


def gpt2() -> Job:
    import transformers

    tokens = torch.randint(50_000, (1, 64))
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config())
    return Job(model, lambda model: model(tokens, labels=tokens).loss, CORES, 1, 1, 40)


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


def compare(name: str, tools: list[str], rounds: int | None) -> None:
    torch.manual_seed(0)
    job = JOBS[name]()
    torch.set_num_threads(job.threads)
    # GATorch's hooks leave marks on a model.
    models = {tool: copy.deepcopy(job.model) if tool == "GATorch" else job.model for tool in tools}
    bare = []
    ratios = defaultdict(list)
    for _ in range(rounds or job.rounds):
        for tool, model in list(models.items()):
            bare.append(time_steps(job, model, job.warmup))
            try:
                with TOOLS[tool](model):
                    ratios[tool].append(time_steps(job, model, job.warmup) / bare[-1])
            except RuntimeError as error:
                if tool != "GATorch":
                    raise
                print(f"GATorch fails on {name}: {error!s:.80}")
                del models[tool]
    print(f"{name}: a bare step takes {1e3 * statistics.median(bare):.3g} ms. Times as long under")
    for tool in models:
        print(f"  {tool:15} {describe(ratios[tool])}")
    added = {tool: statistics.median(ratios[tool]) - 1 for tool in models}
    for tool in ("layerwatt", "unsampled"):
        if name == "tiny" and {tool, "torch.profiler"} <= added.keys():
            print(f"  {tool} adds {added[tool] / added['torch.profiler']:.2f} of torch.profiler's")


def show_stated_cost() -> None:
    """What a report says of the same work, to set against the measured figure."""
    job = tiny()
    torch.set_num_threads(job.threads)
    with layerwatt.profile(job.model) as run:
        time_steps(job, job.model, 2000)
    share = run.report().to_dict()["overhead"]["estimated_share"]
    print(f"  layerwatt's own report gives {1 / (1 - share):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--rounds", type=int)
    options = parser.parse_args()
    for name in options.models:
        compare(name, options.tools, options.rounds)
        if name == "tiny":
            show_stated_cost()


if __name__ == "__main__":
    main()
