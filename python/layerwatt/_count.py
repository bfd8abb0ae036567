"""`count`, and the `Counts` that it returns."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from layerwatt import _core
from layerwatt._arguments import check_depth, checked_call, checked_shapes
from layerwatt._extras import require
from layerwatt._frames import to_frame
from layerwatt._keras import layers as keras
from layerwatt._text import needs_ascii

if TYPE_CHECKING:
    import pandas as pd
    import torch
    from torch import nn

Rules: TypeAlias = Mapping[Any, Callable[..., "int | tuple[int, int]"]]


class Counts:
    """The MACs and memory of one call of a model. Get them from `layerwatt.count()`.

    Attributes:
        macs: Multiply-accumulates of the forward pass.
        flops: Two for each of those.
        backward_macs: Those of the backward pass, or None if it was not asked for.
        params: Parameters, tied ones once.
        uncounted: The operators that have no rule. If there are any, the counts are incomplete.
    """

    def __init__(self, counts: _core.Counts) -> None:
        self._counts = counts
        totals = self.to_dict()
        self.macs: int = totals["macs"]
        self.flops: int = totals["flops"]
        self.backward_macs: int | None = totals["backward_macs"]
        self.params: int = totals["params"]
        self.uncounted: list[str] = totals["uncounted"]

    def __repr__(self) -> str:
        return self.table()

    def table(self, *, depth: int | None = None, ascii: bool | None = None) -> str:
        """The layer tree, `depth` levels below the model; by default as deep as fits 60 rows."""
        if depth is not None:
            check_depth(depth)
        return self._counts.table(depth, needs_ascii(ascii)).rstrip("\n")

    def to_dict(self) -> dict[str, Any]:
        """The model's figures, and under `layers` those of every layer."""
        return cast("dict[str, Any]", json.loads(self._counts.json()))

    def to_pandas(self) -> pd.DataFrame:
        """One row for each layer. The rest of `to_dict()` is in the frame's `attrs`."""
        return to_frame(self.to_dict(), "layers")


def count(
    model: nn.Module | Any,
    args: tuple[Any, ...] = (),
    kwargs: Mapping[str, Any] | None = None,
    backward: bool = False,
    *,
    rules: Rules | None = None,
    optimizer: torch.optim.Optimizer | None = None,
    input_size: Sequence[int] | Sequence[Sequence[int]] | None = None,
) -> Counts:
    """Counts `model(*args, **kwargs)`, leaving the model, inputs and generators as they were.

    Args:
        model: A module on any device, or a Keras model. On `meta` a module needs no memory,
            whatever its size.
        args: The call's positional arguments.
        kwargs: Its keyword arguments.
        backward: Whether to count the backward pass from all its outputs too.
        rules: Your own counts. A module or a module's class maps to `rule(module, args, kwargs,
            output)`, which gives its MACs, or a pair of forward and backward MACs. An operator or
            its name maps to `rule(args, kwargs, output)`, which gives its MACs.
        optimizer: Whose state to count in each layer's memory.
        input_size: In place of `args`, the shape of the input with its batch, or a list of shapes.
            The inputs are zeros: token ids if the model starts with an embedding.
    """
    if input_size is not None and (not isinstance(args, (tuple, list)) or args):
        raise ValueError("Give args or input_size, not both.")
    if keras.is_layer(model):
        _check_keras_model(model, rules, optimizer)
    if keras.is_layer(model) and keras.backend() == "tensorflow":
        from layerwatt._keras import tf_count

        if input_size is not None:
            args = tf_count.inputs_of_shapes(model, checked_shapes(input_size))
        return Counts(tf_count.count_call(model, *checked_call(args, kwargs), bool(backward)))
    require("torch", "layerwatt.count()", "torch")
    from layerwatt._torch.count.counting import count_call
    from layerwatt._torch.count.inputs import inputs_of_size

    if input_size is not None:
        args = inputs_of_size(model, input_size)
    return Counts(count_call(model, args, kwargs, bool(backward), rules, optimizer))


def _check_keras_model(model: Any, rules: object, optimizer: object) -> None:
    backend = keras.backend()
    if backend not in ("tensorflow", "torch"):
        raise ValueError(
            f"count() cannot read Keras's {backend} backend. Set KERAS_BACKEND to tensorflow or "
            "torch."
        )
    if not model.built:
        raise ValueError("The model has no weights yet. Call it once, or give it a keras.Input.")
    if backend == "tensorflow" and (rules or optimizer is not None):
        raise ValueError("rules and optimizer are for PyTorch. Leave them out.")
