"""Repeats a call under the sensors, with no hook in its way."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

import torch

from layerwatt import _core
from layerwatt._grid import to_core
from layerwatt._recording import Recording
from layerwatt._text import plain_text
from layerwatt._torch.backends import synchronize

Step = Callable[[], object]

# By then the core has seen a GPU's sensor move a few times, and knows its pace.
WARM_UP_SECONDS = 0.3
_ROUND_NANOS = 5_000_000  # Long against the wait for a device at its end.
_FEWEST_ROUNDS = 3


@contextmanager
def sensing(devices: Collection[torch.device]) -> Iterator[_core.Session]:
    """Records the host's sensors and those of `devices`."""
    recording = Recording(None, to_core(None))
    try:
        if all(one.type == "cuda" and torch.version.hip is None for one in devices):
            _core.declare_cuda_devices(recording.session, sorted(one.index for one in devices))
        for name in sorted({one.type for one in devices} - {"cuda"}):
            recording.session.warn("device_may_lack_sensor", name)
        yield recording.session
    finally:
        recording.stop()


def time_round(step: Step, steps: int, devices: Collection[torch.device]) -> int:
    """Runs so many steps to their end, and gives the nanoseconds."""
    start = _core.now()
    for _ in itertools.repeat(None, steps):
        step()
    synchronize(devices)
    return _core.now() - start


def steps_per_round(step: Step, devices: Collection[torch.device]) -> int:
    steps = 1
    while time_round(step, steps, devices) < _ROUND_NANOS:
        steps *= 2
    return steps


def repeat(
    step: Step, seconds: float, devices: Collection[torch.device], steps: int = 1, least: int = 0
) -> list[int]:
    """The clock around rounds of `steps`, which go on for `seconds` and for `least` steps."""
    now, rounds = _core.now, max(_FEWEST_ROUNDS, least / steps)
    synchronize(devices)
    marks = [now()]
    end = marks[0] + seconds * 1e9
    while marks[-1] < end or len(marks) <= rounds:
        for _ in itertools.repeat(None, steps):
            step()
        if devices:
            synchronize(devices)
        marks.append(now())
    return marks


def describe(error: BaseException) -> str:
    """An error in one line."""
    detail = str(error).strip().partition("\n")[0][:200].rstrip(".")
    return plain_text(f"{type(error).__name__}: {detail}")
