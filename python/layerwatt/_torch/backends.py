"""Finds and waits for torch's devices, and saves and restores random generators and grad mode."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch

from layerwatt._torch import compat


def available() -> list[torch.device]:
    """One device of each kind that can be used, the best first."""
    kinds = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    return [torch.device(kind) for kind, found in (*kinds.items(), ("cpu", True)) if found]


def accelerators_of(tensors: Iterable[torch.Tensor]) -> set[torch.device]:
    return {one.device for one in tensors if one.device.type not in ("cpu", "meta")}


def synchronize(devices: Iterable[torch.device]) -> None:
    for device in devices:
        if device.type == "mps":
            torch.mps.synchronize()
        elif wait := getattr(getattr(torch, device.type, None), "synchronize", None):
            wait(device)


def save_rng_state(
    restore: ExitStack, devices: Iterable[torch.device], torch_only: bool = False
) -> None:
    """Saves torch's, Python's and NumPy's random state, to be restored when the stack closes."""
    with compat.no_modes():
        restore.callback(torch.set_rng_state, torch.get_rng_state())
        for device in devices:
            backend = getattr(torch, device.type, None)
            if backend is not None and hasattr(backend, "get_rng_state"):
                restore.callback(backend.set_rng_state, backend.get_rng_state(device), device)
    if not torch_only:
        restore.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy.random"):
            restore.callback(numpy.set_state, numpy.get_state())


def seed(devices: Iterable[torch.device]) -> None:
    """Seeds only the generators that `save_rng_state` saves for those devices."""
    torch.default_generator.manual_seed(0)
    for device in devices:
        getattr(torch, device.type).set_rng_state(
            torch.Generator(device).manual_seed(0).get_state(), device
        )
    random.seed(0)
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed(0)


@contextmanager
def preserved_rng(devices: Iterable[torch.device]) -> Iterator[None]:
    with ExitStack() as restore:
        save_rng_state(restore, devices)
        yield


@contextmanager
def grad_mode(recording: bool) -> Iterator[None]:
    """Turns gradients on or off, even if the caller is in inference mode."""
    with torch.inference_mode(False), torch.set_grad_enabled(recording):
        yield


def _initialized_check(backend: str) -> Callable[[], bool]:
    return getattr(getattr(torch, backend, None), "is_initialized", bool)


def is_initialized(backend: str) -> bool:
    return bool(_initialized_check(backend)())


_xpu_is_initialized = _initialized_check("xpu")
_mtia_is_initialized = _initialized_check("mtia")


def uses_accelerator() -> bool:
    return bool(torch.cuda.is_initialized() or _xpu_is_initialized() or _mtia_is_initialized())
