"""Finds the tensors in arguments and results, and tells their sizes."""

from __future__ import annotations

import dataclasses
import enum
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from layerwatt._torch import compat


def is_plain_class(kind: Any) -> bool:
    """Whether it is from outside the standard library, and its objects are only attributes."""
    return (
        kind.__new__ is object.__new__
        and not hasattr(kind, "__del__")
        and str(kind.__module__).partition(".")[0] not in sys.stdlib_module_names
        and not issubclass(kind, enum.Enum)
    )


def is_plain_object(value: object) -> bool:
    """Whether all its state is in its `__dict__`, so that it is safe to search and to copy."""
    kind = type(value)
    return kind is types.SimpleNamespace or (
        is_plain_class(kind)
        and not getattr(kind, "__slots__", None)
        and bool(getattr(value, "__dict__", None))
    )


def tensors_in(value: object, depth: int = 6, into_objects: bool = True) -> Iterator[torch.Tensor]:
    """The tensors in containers, dataclasses and distributions, down to `depth` levels, and with
    `into_objects` those in other plain objects. It never looks inside a module.

    The capture's hot path must not run Python code, so bindings/tensors.cpp has its own search.
    """
    if isinstance(value, torch.Tensor):
        yield value
    elif (
        depth > 0
        and type(value) not in (int, float, bool, type(None))
        and not isinstance(value, (nn.Module, type))
    ):
        if isinstance(value, Mapping):
            value = list(value.values())
        elif dataclasses.is_dataclass(value):
            value = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
        elif into_objects and is_plain_object(value):
            value, depth = list(vars(value).values()), min(depth, 4)
        elif isinstance(value, torch.distributions.Distribution):
            value = list(vars(value).values())
        for part in value if isinstance(value, (tuple, list)) else ():
            yield from tensors_in(part, depth - 1, into_objects)


def parts_of(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """The dense tensors that hold its data in this process: a quantised subclass's integers and
    scales, a sharded one's shard, a sparse one's values and indices."""
    inner = (
        None
        if type(tensor) is nn.Parameter and not tensor.is_sparse
        else compat.inner_tensors(tensor)
    )
    if inner is None:
        yield tensor
    for one in inner or ():
        yield from parts_of(one)


def bytes_of(tensor: torch.Tensor) -> int:
    packed = {torch.quint4x2: 2, torch.quint2x4: 4}
    return sum(
        -(-one.numel() * one.element_size() // packed.get(one.dtype, 1)) for one in parts_of(tensor)
    )
