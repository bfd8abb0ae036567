"""Times a function in a loop while the sensors are recorded. No hook is installed."""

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

# Long enough for the core to see a few updates of a GPU's sensor, and learn their period.
WARM_UP_SECONDS = 0.3
_ROUND_NANOS = 5_000_000  # Much longer than the wait for a device that ends a round.
_FEWEST_ROUNDS = 3


@contextmanager
def recording_sensors(devices: Collection[torch.device]) -> Iterator[_core.Session]:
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
    """The nanoseconds that `steps` calls take, including the wait for the devices."""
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
    step: Step,
    seconds: float,
    devices: Collection[torch.device],
    steps: int = 1,
    least: int = 0,
    rounds: float = _FEWEST_ROUNDS,
) -> list[int]:
    """Runs rounds of `steps` calls for at least `seconds`, `least` calls and `rounds` rounds.
    Returns the time before the first round and after each."""
    now, rounds = _core.now, max(rounds, least / steps)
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
