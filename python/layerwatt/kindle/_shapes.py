"""Computes with the shape of one sample: a list of sizes, or a list of those for many tensors."""

import math
from typing import Any

import torch
from torch import Tensor, nn


def normal(shape: Any) -> list[Any]:
    """Plain lists of plain numbers, from whatever a custom generator returned."""
    return [normal(part) if hasattr(part, "__len__") else int(part) for part in shape]


def is_several(shape: list[Any]) -> bool:
    return bool(shape) and isinstance(shape[0], list)


def channels(shape: list[Any]) -> Any:
    if is_several(shape):
        return [channels(part) for part in shape]
    return shape[0] if shape else 1


def elements(shape: list[Any]) -> int:
    return sum(map(elements, shape)) if is_several(shape) else int(math.prod(shape))


def _zeros(shape: list[Any], device: torch.device) -> Any:
    if is_several(shape):
        return [_zeros(part, device) for part in shape]
    return torch.zeros([1, *shape], device=device)


def _of(value: Any) -> list[Any]:
    return list(value.shape[1:]) if isinstance(value, Tensor) else [_of(part) for part in value]


@torch.no_grad()
def through(module: nn.Module, shape: Any) -> list[Any]:
    """The shape that a throw-away module makes of `shape`."""
    shape = normal(shape)
    device = next((one.device for one in module.parameters()), torch.device("meta"))
    try:
        return _of(module.eval()(_zeros(shape, device)))
    except Exception as error:
        raise ValueError(f"It cannot take an input of shape {shape}: {error}") from error
