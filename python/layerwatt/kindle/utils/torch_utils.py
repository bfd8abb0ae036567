"""The helpers that Kindle's custom modules import."""

import math
from collections.abc import Sequence
from typing import Any

from torch import nn

__all__ = ["autopad", "count_model_params", "make_divisible"]


def make_divisible(n_channel: float, divisor: int = 8) -> int:
    """Rounds up to a multiple of `divisor`."""
    return math.ceil(n_channel / divisor) * divisor


def autopad(kernel_size: int | Sequence[int], padding: Any = None) -> Any:
    """`padding`, or else half the kernel. As in Kindle, 0 means "not given"; [0, 0] is none."""
    if padding:
        return padding
    if isinstance(kernel_size, Sequence):
        return tuple(side // 2 for side in kernel_size)
    return kernel_size // 2


def count_model_params(model: nn.Module) -> int:
    """The number of parameters, trainable or not."""
    return sum(one.numel() for one in model.parameters())
