"""Loads the adapter through which the extension observes torch, and tries it before a job does."""

from __future__ import annotations

import ctypes
import functools
import threading
from typing import NamedTuple

import torch

from layerwatt import _core
from layerwatt._torch import adapter_build, compat

_one_at_a_time = threading.RLock()


class Engine(NamedTuple):
    address: int
    tensor_offset: int  # Of the pointer to the TensorImpl, within a tensor's Python object.
    problem: str | None = None  # Why torch cannot be observed, and the remedy.


def _tensor_offset(tensor: torch.Tensor) -> int:
    size = ctypes.sizeof(ctypes.c_void_p)
    words = (ctypes.c_void_p * (compat.tensor_object_bytes() // size)).from_address(id(tensor))
    return list(words).index(compat.tensor_address(tensor)) * size


def _load() -> Engine:
    file = adapter_build.build()
    try:
        entry = ctypes.CDLL(str(file)).layerwatt_engine
    except OSError as error:  # As when machines with different C++ libraries share a cache.
        raise adapter_build.BuildError(f"{error}. Delete {file} to build it again.") from error
    entry.restype = ctypes.c_void_p
    address = entry()
    with compat.no_modes():
        left, right = (
            torch.zeros(shape, dtype=torch.int32, device="cpu") for shape in ((2, 3), (3, 4))
        )
        counted = _core.adopt_engine(address, lambda: left.mm(right).neg())
        if counted != (24, 8):
            raise RuntimeError("it miscounted a trial")
        return Engine(address, _tensor_offset(left))


def unobserved(problem: str) -> Engine:
    """The fallback without an adapter. It sees no operators, and needs hooks for backward."""
    return Engine(_core.unobserved_engine(compat.next_sequence or int), 0, problem)


@functools.cache
def _first_attempt() -> Engine:
    try:
        return _load()
    except adapter_build.BuildError as error:
        problem = f"its adapter for torch could not be built: {error}"
    except Exception as error:  # noqa: BLE001 - the job goes on
        cause = str(error).partition("\n")[0]
        problem = (
            f"its adapter does not work with torch {torch.__version__} ({cause}). Upgrade "
            "layerwatt, or use a torch from 2.4 on."
        )
    return unobserved(problem)


def engine() -> Engine:
    """Call it before recording starts: in a new environment it compiles the adapter."""
    with _one_at_a_time:
        return _first_attempt()
