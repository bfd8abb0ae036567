"""Measures the time and energy of functions that run in turn, for `tta.cost` and Kindle.

Each function is wrapped in a module, so that an ordinary profile reports it as a layer.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import nn

from layerwatt._run import profile
from layerwatt._torch.backends import accelerators_of, preserved_rng, synchronize

_WARM_UP_RUNS = 10
_WARM_UP_SECONDS = 1.0


class Cost(NamedTuple):
    """Of one function, in each run."""

    seconds: list[float]
    joules: list[float] | None

    @property
    def mean_seconds(self) -> float:
        return fmean(self.seconds)

    @property
    def mean_joules(self) -> float | None:
        return None if self.joules is None else fmean(self.joules)


class Measurement(NamedTuple):
    costs: list[Cost]
    runs: int
    source: str
    method: str
    warnings: list[str]

    @property
    def mean_joules(self) -> float | None:
        """Of a whole run."""
        known = [joules for cost in self.costs if (joules := cost.mean_joules) is not None]
        return sum(known) if len(known) == len(self.costs) else None


def _accelerators(model: object) -> set[torch.device]:
    tensors = (*model.parameters(), *model.buffers()) if isinstance(model, nn.Module) else ()
    devices = accelerators_of(tensors)
    if torch.cuda.is_initialized():
        devices.add(torch.device("cuda", torch.cuda.current_device()))
    return devices


@contextmanager
def undisturbed(model: object) -> Iterator[None]:
    """Runs in eval mode without gradients, then restores the modes and the random generators."""
    with torch.no_grad(), preserved_rng(_accelerators(model)), ExitStack() as restore:
        if isinstance(model, nn.Module):
            for module in model.modules():
                restore.callback(setattr, module, "training", module.training)
            model.eval()
        yield


class _TimedFunction(nn.Module):
    def __init__(self, function: Callable[[Any], Any], wait_for: set[torch.device]) -> None:
        super().__init__()
        # The tuple keeps a module from becoming a child: its own layers are then not timed, and
        # it can be used in several places.
        self._parts = (function, wait_for)

    def forward(self, x: Any) -> Any:
        function, wait_for = self._parts
        y = function(x)
        synchronize(wait_for)
        return y


class TimedFunctions(nn.Module):
    """Functions that use `model`, each timed as a layer.

    With `wait`, each waits for the device, so that one's kernels cannot hide the next one's host
    work. Without it they wait only for devices that the core cannot time.
    """

    def __init__(
        self, functions: Sequence[Callable[[Any], Any]], model: object, wait: bool = False
    ) -> None:
        super().__init__()
        self._model = (model,)
        self._devices = _accelerators(model)
        wait_for = {one for one in self._devices if wait or one.type != "cuda"}
        self._functions = [_TimedFunction(function, wait_for) for function in functions]
        for index, function in enumerate(self._functions):
            self.add_module(str(index), function)

    def call(self, index: int, x: Any) -> Any:
        return self._functions[index](x)

    def forward(self, once: Callable[[], object]) -> None:
        once()

    def measure(self, once: Callable[[], object], runs: int) -> Measurement:
        """Warms up, and measures `runs` calls of `once`, which must `call` each function once."""
        with undisturbed(*self._model):
            deadline = time.monotonic() + _WARM_UP_SECONDS
            for _ in range(min(runs, _WARM_UP_RUNS)):
                once()
                synchronize(self._devices)
                if time.monotonic() > deadline:
                    break
            with profile(self, count=False) as run:
                # The first run is dropped, since the profile registers each module during it.
                for _ in range(1 + runs):
                    self(once)
                synchronize(self._devices)
        report = run.report()
        facts = report.to_dict()
        costs = []
        for index in range(len(self._functions)):
            passes = report.passes(str(index))[1:]
            if len(passes) != runs:
                raise RuntimeError(
                    f"Only {len(passes)} of {runs} runs were recorded. Ask for fewer. "
                    + " ".join(facts["warnings"])
                )
            joules = [one["joules"] for one in passes]
            costs.append(
                Cost([one["seconds"] for one in passes], None if None in joules else joules)
            )
        energy = facts["energy"]
        return Measurement(costs, runs, energy["source"], energy["method"], facts["warnings"])
