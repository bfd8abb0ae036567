"""Tells when two calls do the same work, so that one replay can stand for both.

Whatever is not understood counts as different: a needless replay costs only time.
"""

from __future__ import annotations

import types
from collections import deque
from collections.abc import Hashable
from typing import Any

import torch
from torch import nn

from layerwatt._torch import compat
from layerwatt._torch.bench.copies import is_dense
from layerwatt._torch.tensors import is_plain_object

_VALUES = (type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device)
_FEW_ELEMENTS = 8  # So small a tensor may be a setting, and not data.
_MOST_ELEMENTS = 1 << 20
_MOST_ITEMS = 10_000
_OBJECT_DEPTH = 4


class _ByIdentity:
    """Equal only for the very same object, which it keeps alive."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other._value is self._value

    def __hash__(self) -> int:
        return id(self._value)


def _tensor(tensor: torch.Tensor) -> Hashable:
    if (
        nn.parameter.is_lazy(tensor)
        or not is_dense(tensor)
        or type(tensor.data) is not torch.Tensor
    ):
        return _ByIdentity(tensor)
    form = (tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.requires_grad)
    # The values of indices, lengths and masks can change the work.
    affects_work = not (tensor.is_floating_point() or tensor.is_complex())
    if not affects_work and tensor.numel() > _FEW_ELEMENTS:
        return form
    if tensor.numel() > _MOST_ELEMENTS:
        return _ByIdentity(tensor)
    return form, hash(repr(tensor.detach().flatten().tolist()))


def work_signature(whole: object) -> Hashable:
    """A key that is equal for modules and arguments that differ only in their data's values."""
    seen: dict[int, int] = {}

    def visit(value: Any, depth: int) -> Hashable:
        kind: Any = type(value)
        if kind in _VALUES:
            return kind, value
        if isinstance(value, tuple) and len(value) <= _MOST_ITEMS:
            return kind, *(visit(item, depth) for item in value)
        if kind is types.MethodType:
            return _ByIdentity(value.__func__), visit(value.__self__, depth)
        if id(value) in seen:
            return seen[id(value)]
        seen[id(value)] = len(seen)
        if isinstance(value, torch.Tensor):
            return _tensor(value)
        if isinstance(value, (dict, list, deque, set)) and len(value) <= _MOST_ITEMS:
            items = value.items() if isinstance(value, dict) else value
            return kind, *(visit(item, depth) for item in items)
        if isinstance(value, nn.Module) and not compat.is_scripted(value):
            return kind, visit(vars(value), _OBJECT_DEPTH)
        if depth > 0 and not isinstance(value, nn.Module) and is_plain_object(value):
            return kind, visit(vars(value), depth - 1)
        return _ByIdentity(value)

    return visit(whole, _OBJECT_DEPTH)
