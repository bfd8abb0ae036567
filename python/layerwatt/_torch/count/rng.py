"""Keeps `count()` from changing the random numbers that the job gets.

Restoring a generator afterwards is right only if no other thread has used it meanwhile, as that
thread would get the same numbers twice. So where there are other threads, torch's operators are
given generators of their own, and the shared ones are restored only if no other thread has run.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from layerwatt._torch import compat
from layerwatt._torch.backends import save_rng_state
from layerwatt._torch.tensors import tensors_in

# Older releases have no form of these that takes a generator.
_FILLS = {"aten::rand_like": "uniform_", "aten::randn_like": "normal_"}


def _other_threads_time() -> dict[int, int]:
    """The CPU time that each of Python's other threads has used."""
    times = {}
    for thread in threading.enumerate():
        if thread is not threading.current_thread() and thread.native_id is not None:
            # This is Linux's clock for a thread. Asking pthreads is unsafe once it has ended.
            with contextlib.suppress(OSError):
                times[thread.native_id] = time.clock_gettime_ns(~thread.native_id << 3 | 6)
    return times


class IsolatedRng:
    def __init__(self) -> None:
        self._generators: dict[torch.device, torch.Generator] | None = None

    @contextlib.contextmanager
    def undone(self, devices: Iterable[torch.device]) -> Iterator[None]:
        before = _other_threads_time()
        self._generators = {} if before else None
        with contextlib.ExitStack() as restore:
            save_rng_state(restore, devices)
            try:
                yield
            finally:
                if not before.items() <= _other_threads_time().items():
                    restore.pop_all()

    def run(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        is_random = torch.Tag.nondeterministic_seeded in getattr(operator, "tags", ())
        if self._generators is None or not is_random or kwargs.get("generator") is not None:
            return operator(*args, **kwargs)
        first = next(tensors_in(args, 2), None)
        device = torch.device(kwargs.get("device") or ("cpu" if first is None else first.device))
        if device.type == "meta" or (first is not None and compat.has_no_data(first)):
            return operator(*args, **kwargs)
        if device not in self._generators:
            self._generators[device] = torch.Generator(device)
        generator = self._generators[device]
        if (seeded := compat.with_generator(operator)) is not None:
            return seeded(*args, **{**kwargs, "generator": generator})
        name = compat.operator_name(operator)
        if name in _FILLS:
            return getattr(torch.empty_like(*args, **kwargs), _FILLS[name])(generator=generator)
        with contextlib.ExitStack() as restore:  # A fused kernel takes no generator.
            save_rng_state(restore, [] if device.type == "cpu" else [device], torch_only=True)
            return operator(*args, **kwargs)
