"""Loads the adapter through which the extension observes torch, and tries it before a job does."""

from __future__ import annotations

import ctypes
import functools
import threading
from typing import NamedTuple

import torch

from layerwatt import _core
from layerwatt._torch import adapter_build, private

_one_at_a_time = threading.RLock()


class Engine(NamedTuple):
    address: int
    tensor_offset: int  # Where a tensor's Python object has the address of its C++ half.
    problem: str | None = None  # Why torch cannot be observed, and the remedy.


def _tensor_offset(tensor: torch.Tensor) -> int:
    size = ctypes.sizeof(ctypes.c_void_p)
    words = (ctypes.c_void_p * (private.TENSOR_OBJECT_BYTES // size)).from_address(id(tensor))
    return list(words).index(private.tensor_address(tensor)) * size


def _load() -> Engine:
    entry = ctypes.CDLL(str(adapter_build.build())).layerwatt_engine
    entry.restype = ctypes.c_void_p
    address = entry()
    with private.no_modes():
        left, right = (
            torch.zeros(shape, dtype=torch.int32, device="cpu") for shape in ((2, 3), (3, 4))
        )
        counted = _core.adopt_engine(address, lambda: left.mm(right).neg())
        if counted != (24, 8):
            raise RuntimeError("it miscounted a trial")
        return Engine(address, _tensor_offset(left))


def unobserved(problem: str) -> Engine:
    return Engine(_core.unobserved_engine(private.next_sequence or int), 0, problem)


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
    """The first call in a new environment takes seconds, so it comes before any recording."""
    with _one_at_a_time:
        return _first_attempt()
