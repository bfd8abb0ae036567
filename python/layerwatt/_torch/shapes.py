"""Remembers the shapes that operators give on fake tensors.

A large model repeats a few operators thousands of times, and torch takes long over each.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from layerwatt._torch import private
from layerwatt._torch.copier import Outline

_SCALARS = (type(None), bool, int, float, str, torch.dtype, torch.device, torch.layout)
_CPU = torch.device("cpu")
_PLAIN = frozenset((*_SCALARS, torch.memory_format))


class _Result(NamedTuple):
    shape: torch.Size
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype
    device: torch.device
    is_view: bool  # Of the first argument.


def _key_of(value: Any) -> Hashable:
    """Raises LookupError for what may decide a result by more than its shape."""
    kind: Any = type(value)
    if kind in _PLAIN:
        return kind, value
    if kind is tuple or kind is list:
        return tuple(map(_key_of, value))
    device = private.plain_fake_device(value)
    if device is None:
        raise LookupError
    return value.shape, value.stride(), value.storage_offset(), value.dtype, device


class ShapeMemory:
    """For use inside a dispatch mode that stands on the fake mode `mode`."""

    def __init__(self, mode: Any) -> None:
        self._mode = mode
        self._known: dict[Hashable, tuple[bool, list[_Result | None]] | None] = {}

    def run(self, operator: Any, args: Any, kwargs: Any) -> Any:
        try:
            key = id(operator), _key_of(args), tuple(kwargs), _key_of(tuple(kwargs.values()))
        except LookupError:
            return operator(*args, **kwargs)
        if known := self._known.get(key):
            is_tuple, results = known
            outputs = [None if one is None else self._build(one, args) for one in results]
            return tuple(outputs) if is_tuple else outputs[0]
        output = operator(*args, **kwargs)
        if key not in self._known:
            self._known[key] = self._learn(operator, args, output)
        return output

    def build(self, outline: Outline) -> torch.Tensor:
        """As `outline.build()` under the fake mode."""
        device = _CPU if outline.device.type == "meta" else outline.device
        result = _Result(outline.shape, outline.strides, 0, outline.dtype, device, False)
        tensor = self._build(result, ()).requires_grad_(outline.requires_grad)
        return private.as_fake_parameter(tensor) if outline.is_parameter else tensor

    def _build(self, result: _Result, args: Any) -> torch.Tensor:
        shape, strides, offset, dtype, device, is_view = result
        with private.no_dispatch():
            meta = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
            if is_view:
                meta.set_(args[0].untyped_storage(), offset, shape, strides)
        return private.make_fake(self._mode, meta, device)

    def _learn(
        self, operator: Any, args: Any, output: Any
    ) -> tuple[bool, list[_Result | None]] | None:
        if not private.is_pure(operator):
            return None
        is_view = operator.is_view
        results: list[_Result | None] = []
        for one in output if type(output) is tuple else (output,):
            if one is None:
                results.append(None)
                continue
            if (device := private.plain_fake_device(one)) is None:
                return None
            result = _Result(
                one.shape, one.stride(), one.storage_offset(), one.dtype, device, is_view
            )
            # Its own storage may be larger than it, and an operator may give a view undeclared.
            twin = self._build(result, args)
            given = [arg for arg in args if isinstance(arg, torch.Tensor)]
            if _memory_of(twin, given) != _memory_of(one, given):
                return None
            results.append(result)
        return type(output) is tuple, results


def _memory_of(tensor: torch.Tensor, others: list[torch.Tensor]) -> Hashable:
    storage = StorageWeakRef(tensor.untyped_storage())
    shared = tuple(StorageWeakRef(other.untyped_storage()) == storage for other in others)
    return tensor.untyped_storage().nbytes(), tensor.storage_offset(), shared
