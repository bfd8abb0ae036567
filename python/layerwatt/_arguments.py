"""Checks of the arguments that several public functions share."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, SupportsIndex

from layerwatt._extras import require


def check_model(model: object, function: str) -> None:
    torch = require("torch", f"layerwatt.{function}()", "torch")
    if not isinstance(model, torch.nn.Module):
        raise TypeError(
            f"model is a {type(model).__name__}, and must be a torch.nn.Module. Wrap a function "
            "in one."
        )


def checked_call(args: object, kwargs: object) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if not isinstance(args, (tuple, list)):
        raise TypeError(
            f"args is a {type(args).__name__}, and must be a tuple. For one input, write (x,)."
        )
    if not isinstance(kwargs, (Mapping, type(None))):
        raise TypeError(f"kwargs is a {type(kwargs).__name__}, and must be a dict.")
    # A PackedSequence is a tuple too, but is meant as one argument.
    return (args,) if hasattr(args, "batch_sizes") else tuple(args), dict(kwargs or {})


def _is_shape(value: Any) -> bool:
    return (
        isinstance(value, (tuple, list))
        and len(value) > 0
        and all(type(size) is int and size > 0 for size in value)
    )


def checked_shapes(size: Any) -> list[Any]:
    shapes = [size] if _is_shape(size) else size
    if not isinstance(shapes, (tuple, list)) or not shapes or not all(map(_is_shape, shapes)):
        raise ValueError(f"input_size cannot be {size!r}. Give a shape, such as (1, 3, 224, 224).")
    return list(shapes)


def checked_limit(seconds: object) -> float | None:
    if seconds is None:
        return None
    if (
        isinstance(seconds, bool)
        or not isinstance(seconds, (int, float))
        or not 0 < seconds < math.inf
    ):
        raise ValueError(f"max_seconds cannot be {seconds!r}. Give a number above 0.")
    return float(seconds)


def check_choice(what: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        if str(value) in choices:  # A Sequential's layers are named by numbers.
            raise ValueError(f"Unknown {what} {value!r}. Give its name as text: '{value}'.")
        raise ValueError(f"Unknown {what} {value!r}. Choose from: {', '.join(choices)}.")


def check_count(name: str, value: object) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, SupportsIndex)
        or not 0 < int(value) < 2**63
    ):
        raise ValueError(f"{name} cannot be {value!r}. Give a whole number from 1.")
    return int(value)


def check_depth(depth: int) -> None:
    if not isinstance(depth, int) or depth < 0:
        raise ValueError(f"depth cannot be {depth!r}. Give a whole number from 0.")
