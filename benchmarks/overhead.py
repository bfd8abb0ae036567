"""Times steps bare, and under layerwatt, torch.profiler and GATorch, all in one process.

Each round times a few bare steps and, straight after them, as many under one tool; the tools take
turns. The figure is the median of those ratios, so a machine whose pace drifts does no harm. Only
steps are timed, on one thread, with counting on. Leaving layerwatt's block is timed apart. It needs
an otherwise idle machine.
"""

import argparse
import contextlib
import ctypes
import math
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import nn

import layerwatt
from layerwatt._torch import compat
from layerwatt._torch.capture import cuda, instrumentation


class Job(NamedTuple):
    model: nn.Module
    step: Callable[[], object]
    warmup: int  # Steps in each round.
    timed: int
    rounds: int
    others_every: int = 1  # The other tools take part in one round in so many.


def training(model: nn.Module, loss: Callable[[], torch.Tensor], *counts: int) -> Job:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return Job(model, step, *counts)


def tiny() -> Job:
    layers = [layer for _ in range(50) for layer in (nn.Linear(32, 32), nn.Tanh())]
    batch = torch.randn(8, 32)
    model = nn.Sequential(*layers)
    return training(model, lambda: model(batch).sum(), 5, 10, 100)


def decode() -> Job:
    """A step is one `generate()` of 8 tokens, so that every call has new shapes."""
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=1024,
        hidden_size=128,
        intermediate_size=344,
        num_hidden_layers=8,
        num_attention_heads=4,
        pad_token_id=0,
    )
    model, prompt = transformers.LlamaForCausalLM(config).eval(), torch.arange(3, 11)[None]
    return Job(model, lambda: model.generate(prompt, min_new_tokens=8, max_new_tokens=8), 1, 1, 200)


def resnet18() -> Job:
    import torchvision

    images, labels = torch.randn(2, 3, 64, 64), torch.arange(2)
    model = torchvision.models.resnet18()
    return training(model, lambda: nn.functional.cross_entropy(model(images), labels), 1, 1, 160, 8)


def compiled() -> Job:
    import torchvision

    images, labels = torch.randn(2, 3, 64, 64), torch.arange(2)
    model = torchvision.models.resnet18()
    call = torch.compile(model)
    job = training(model, lambda: nn.functional.cross_entropy(call(images), labels), 1, 1, 160, 8)
    with layerwatt.profile(model) as run:  # Its kernels are mapped as it is compiled.
        job.step()
    if len(run.report().to_dict()["layers"]) < 100:
        sys.exit("Its layers are not seen. Set TORCHINDUCTOR_CACHE_DIR to an empty folder.")
    return job


def gpt2() -> Job:
    import transformers

    tokens = torch.randint(4096, (1, 128))
    # All of its layers, but narrower, so that enough rounds can be run. That raises the overhead.
    config = transformers.GPT2Config(n_embd=256, n_head=4, vocab_size=4096)
    model = transformers.GPT2LMHeadModel(config)
    return training(model, lambda: model(tokens, labels=tokens).loss, 1, 1, 80, 8)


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


@contextlib.contextmanager
def stand_in_cuda(model: nn.Module) -> Iterator[None]:
    """Has every tensor seem to be on a device of the tests' stand-in driver, which costs little."""
    driver = ctypes.CDLL(str(Path(layerwatt.__file__).parents[1] / "stand_ins/cuda.so"))
    context = ctypes.c_void_p()  # Made current, as torch does.
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    driver.cuCtxPushCurrent_v2(context)
    memory = {"allocated_bytes": {"all": {"current": 0, "peak": 0}}}
    with (
        mock.patch.object(instrumentation, "has_cuda", return_value=True),
        mock.patch.object(torch.cuda, "is_initialized", lambda: True),  # noqa: PT008
        # Built-in functions, as torch's own are. They give device 0 and stream 0.
        mock.patch.object(cuda, "device_of", torch.Tensor.storage_offset),
        mock.patch.object(compat, "raw_stream", abs),
        mock.patch.object(compat, "memory_stats", {0: memory}.get),
        layerwatt.profile(model) as run,
    ):
        yield
    if run.report().to_dict()["layers"][0]["device_seconds"] is None:
        sys.exit("The stand-in driver was not used.")


TOOLS: dict[str, Callable[[nn.Module], contextlib.AbstractContextManager[Any]]] = {
    "layerwatt": layerwatt.profile,
    "count=False": lambda model: layerwatt.profile(model, count=False),
    # So few steps are timed that none of them is recorded.
    "unsampled": lambda model: layerwatt.profile(model, sample=0.01),
    "stand-in-cuda": stand_in_cuda,
    "torch.profiler": lambda _: torch.profiler.profile(),
    "GATorch": gatorch,
    "nothing": lambda _: contextlib.nullcontext(),  # Shows what the method can resolve.
}
# GATorch fails on in-place activations, and a decoding step holds many top-level calls.
ONLY_FOR = {"GATorch": {"tiny"}, "unsampled": {"tiny"}, "stand-in-cuda": {"tiny"}}
JOBS = {"tiny": tiny, "decode": decode, "resnet18": resnet18, "compiled": compiled, "gpt2": gpt2}


def time_steps(job: Job) -> float:
    """The mean seconds of a step."""
    for step in range(job.warmup + job.timed):
        if step == job.warmup:
            began = time.perf_counter()
        job.step()
    return (time.perf_counter() - began) / job.timed


def describe(values: list[float]) -> str:
    """The median, and its 95% interval by order statistics."""
    values = sorted(values)
    rank = max(0, round((len(values) - 1.96 * math.sqrt(len(values))) / 2) - 1)
    return f"{statistics.median(values):.3f} ({values[rank]:.3f} to {values[-1 - rank]:.3f})"


def compare(name: str, tools: list[str], rounds: int | None) -> None:
    torch.manual_seed(0)
    job = JOBS[name]()
    tools = [tool for tool in tools if tool not in ONLY_FOR or name in ONLY_FOR[tool]]
    bare, exits = [], []
    ratios = defaultdict(list)
    for turn in range(rounds or job.rounds):
        for tool in tools:
            if tool != "layerwatt" and turn % job.others_every > 0:
                continue
            bare.append(time_steps(job))
            with TOOLS[tool](job.model):
                ratios[tool].append(time_steps(job) / bare[-1])
                left = time.perf_counter()
            if tool == "layerwatt":
                exits.append(time.perf_counter() - left)
    print(f"{name}: a bare step takes {1e3 * statistics.median(bare):.3g} ms. Times as long under")
    for tool in tools:
        print(f"  {tool:15} {describe(ratios[tool])}")
    added = {tool: statistics.median(ratios[tool]) - 1 for tool in tools}
    if job.others_every == 1 and {"layerwatt", "torch.profiler"} <= added.keys():
        share = added["layerwatt"] / added["torch.profiler"]
        print(f"  layerwatt adds {share:.2f} of what torch.profiler adds")
    if {"layerwatt", "stand-in-cuda"} <= added.keys():
        print(
            f"  the CUDA path adds {added['stand-in-cuda'] / added['layerwatt']:.2f} times as much"
        )
    if exits:
        print(
            f"  leaving the block takes {statistics.median(exits):.3f} s, {max(exits):.3f} at most"
        )
        show_stated_cost(job)


def show_stated_cost(job: Job) -> None:
    """What a report says of five seconds of the same work, to set against the measured figure."""
    with layerwatt.profile(job.model) as run:
        end = time.monotonic() + 5
        while time.monotonic() < end:
            time_steps(job)
    share = run.report().to_dict()["overhead"]["estimated_share"]
    print(f"  layerwatt's own report gives {1 / (1 - share):.3f}")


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
