"""Test-time augmentation for any PyTorch module, and what each augmentation costs."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any

from layerwatt import _columns
from layerwatt._extras import require

if TYPE_CHECKING:
    from layerwatt._torch.stages import Measurement

__all__ = ["Cost", "cost", "run"]

_Function = Callable[[Any], Any]


def _torch() -> Any:
    return require("torch", "Test-time augmentation", "torch")


def _check_count(value: object, name: str, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} cannot be {value!r}. Give a whole number from {least}.")


def _unchanged(x: Any) -> Any:
    return x


def _passes(x: Any, augment: Any, n_augment: int) -> list[_Function]:
    """The function of each pass."""
    torch = _torch()
    if callable(augment) and not isinstance(augment, torch.nn.ModuleList):
        _check_count(n_augment, "n_augment", 0)
        functions = [augment] * n_augment
    else:
        functions = list(augment) if isinstance(augment, Iterable) else [augment]
    for function in functions:
        if not callable(function):
            raise TypeError(
                f"An augmentation cannot be a {type(function).__name__}. Give a function, or a "
                "list of them."
            )
    if isinstance(x, torch.Tensor):
        functions.append(_unchanged)
    if not functions:
        raise ValueError("There is no pass to run. Give a tensor, or a function that makes one.")
    return functions


def _fresh(x: Any) -> Any:
    """A copy, so that what works in place spoils neither the next pass nor the caller's input."""
    if isinstance(x, _torch().Tensor):
        return x.clone()
    return x.copy() if hasattr(x, "__array_interface__") and hasattr(x, "copy") else x


def _stack(outputs: list[Any]) -> Any:
    torch, first = _torch(), outputs[0]
    if all(isinstance(one, torch.Tensor) and one.shape == first.shape for one in outputs):
        return torch.stack(outputs)
    if any(type(one) is not type(first) for one in outputs):
        return outputs
    if isinstance(first, Mapping) and all(one.keys() == first.keys() for one in outputs):
        stacked: Any = copy.copy(first) if isinstance(first, dict) else {}
        for key in first:
            stacked[key] = _stack([one[key] for one in outputs])
        return stacked
    if isinstance(first, (list, tuple)) and all(len(one) == len(first) for one in outputs):
        parts = [_stack(list(part)) for part in zip(*outputs, strict=True)]
        return getattr(first, "_make", type(first))(parts)
    if dataclasses.is_dataclass(first):
        stacked = copy.copy(first)
        for name in (field.name for field in dataclasses.fields(first)):
            object.__setattr__(stacked, name, _stack([getattr(one, name) for one in outputs]))
        return stacked
    return None if first is None else outputs


def run(
    model: _Function, x: Any, augment: _Function | Iterable[_Function], n_augment: int = 3
) -> Any:
    """Runs `model` on each augmentation of `x`, and last on `x` itself if that is a tensor.

    Args:
        model: A module, or any function of one argument. Its mode is left to the caller.
        x: The input. It may be anything that the augmentations turn into the model's input.
        augment: A list of functions, each for one pass, or one function for `n_augment` passes.
        n_augment: The passes of a single function.

    Returns:
        The model's output with a new first dimension, the pass, on each of its tensors. Where
        shapes differ between passes, a list takes that dimension's place.
    """
    return _stack([model(function(_fresh(x))) for function in _passes(x, augment, n_augment)])


class Cost:
    """The mean time and energy of each pass of a test-time augmentation. Get one from `cost()`."""

    def __init__(self, names: list[str | None], measured: Measurement) -> None:
        self._names = names
        self._measured = measured

    def to_dict(self) -> dict[str, Any]:
        """The figures of one call. The plain input's pass has no name, and unknown is None."""
        measured = self._measured
        passes = [
            {
                "name": name,
                "augment_seconds": augment.mean_seconds,
                "augment_joules": augment.mean_joules,
                "model_seconds": model.mean_seconds,
                "model_joules": model.mean_joules,
            }
            for name, augment, model in zip(
                self._names, measured.costs[::2], measured.costs[1::2], strict=True
            )
        ]
        return {
            "n_run": measured.runs,
            "seconds": sum(one.mean_seconds for one in measured.costs),
            "joules": measured.mean_joules,
            "source": measured.source,
            "method": measured.method,
            "passes": passes,
            "warnings": list(measured.warnings),
        }

    def __repr__(self) -> str:
        whole, scaled = self.to_dict(), _columns.scaled
        rows = [
            [
                index,
                "(plain input)" if one["name"] is None else one["name"],
                *(scaled(one[f"{part}_seconds"], "s") for part in ("augment", "model")),
                f"{(one['augment_seconds'] + one['model_seconds']) / whole['seconds']:.2%}",
                *(scaled(one[f"{part}_joules"], "J") for part in ("augment", "model")),
            ]
            for index, one in enumerate(whole["passes"])
        ]
        heads = ["Pass", "Augmentation", "Function time", "Model time", "Ratio"]
        heads += [f"{part} energy ({whole['source']})" for part in ("Function", "Model")]
        return "\n".join(
            [
                f"Test-time augmentation: the mean of {whole['n_run']:,} runs.",
                _columns.table(heads, rows),
                f"All passes: {scaled(whole['seconds'], 's').rstrip()}, "
                f"{scaled(whole['joules'], 'J').rstrip()} ({whole['source']})",
                *_columns.notes(whole["method"], whole["warnings"]),
            ]
        )


def _name(function: _Function) -> str | None:
    if function is _unchanged:
        return None
    inner = getattr(function, "func", function)  # That of a partial.
    return str(getattr(inner, "__name__", type(inner).__name__))


def cost(
    model: _Function,
    x: Any,
    augment: _Function | Iterable[_Function],
    n_augment: int = 3,
    *,
    n_run: int = 20,
) -> Cost:
    """Measures `n_run` calls of `run()` with these arguments, after a warm-up.

    They run in eval mode without gradients. The mode and the random generators are put back.
    """
    _check_count(n_run, "n_run", 1)
    functions = _passes(x, augment, n_augment)
    from layerwatt._torch.stages import TimedFunctions

    owner = getattr(model, "__self__", model)  # A method's module.
    timed = TimedFunctions([part for one in functions for part in (one, model)], owner, wait=True)

    def once() -> None:
        for index in range(0, 2 * len(functions), 2):
            timed.call(index + 1, timed.call(index, _fresh(x)))

    return Cost([_name(one) for one in functions], timed.measure(once, n_run))
