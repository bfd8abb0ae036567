"""Makes Keras on its torch backend look like any other PyTorch job.

Its layers are modules already. But it also calls them to find their shapes, and its optimizers are
not torch's.
"""

from __future__ import annotations

import sys
import weakref
from typing import Any

import torch
from torch.autograd.profiler import record_function

from layerwatt._keras.layers import stored_value
from layerwatt._torch import compat
from layerwatt._torch.patching import Function, Patch, Target

_is_tracing = torch.compiler.is_dynamo_compiling


class _Optimizer:
    """Stands for a Keras optimizer, with the `state` and the profiler range of one of torch's."""

    def __init__(self) -> None:
        self.state: dict[Any, list[Any]] = {}

    def step(self, apply: Function, optimizer: Any, args: Any, kwargs: Any) -> Any:
        with record_function(f"Optimizer.step#{type(optimizer).__name__}.step"):
            result = apply(optimizer, *args, **kwargs)
            if not self.state:
                self._read_state(vars(optimizer))
            return result

    def _read_state(self, attributes: dict[str, Any]) -> None:
        """Keras keeps each kind of state in a list, in the order of the weights."""
        weights = attributes.get("_trainable_variables", ())
        kinds = [
            value
            for name, value in attributes.items()
            if isinstance(value, list)
            and len(value) == len(weights)
            and name not in ("_trainable_variables", "_variables")
        ]
        for weight, *slots in zip(weights, *kinds, strict=True):
            self.state[stored_value(weight)] = [stored_value(one) for one in slots]


_optimizers: weakref.WeakKeyDictionary[Any, _Optimizer] = weakref.WeakKeyDictionary()


def _wrap_apply(original: Function) -> Function:
    def apply(optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _is_tracing():
            return original(optimizer, *args, **kwargs)
        stand_in = _optimizers.setdefault(optimizer, _Optimizer())
        return stand_in.step(original, optimizer, args, kwargs)

    return apply


def keras_patches() -> list[Patch]:
    """There are none unless Keras has been imported with this backend."""
    place = Target.KERAS_LAYER_CALL.locate()
    common = sys.modules.get("keras.src.backend.common.symbolic_scope")
    tensors = sys.modules.get("keras.src.backend.common.keras_tensor")
    if place is None or common is None or tensors is None:
        return []
    in_scope, any_symbolic = common.in_symbolic_scope, tensors.any_symbolic_tensors

    def call(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not _is_tracing() and (in_scope() or any_symbolic(args, kwargs)):
            return compat.call_module(layer, args, kwargs)  # Past the profile's patch.
        return super(place[0], layer).__call__(*args, **kwargs)

    return [Patch(Target.KERAS_LAYER_CALL, lambda _: call), Patch(Target.KERAS_APPLY, _wrap_apply)]
