"""`benchmark` and its result, and `best_device`."""

from __future__ import annotations

import json
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, cast

from layerwatt import _core
from layerwatt._arguments import check_model, checked_call, checked_limit
from layerwatt._extras import require
from layerwatt._frames import to_frame
from layerwatt._text import needs_ascii

if TYPE_CHECKING:
    import pandas as pd
    import torch
    from torch import nn


def best_device() -> torch.device:
    """CUDA if torch can use it, else MPS, else the CPU."""
    require("torch", "layerwatt.best_device()", "torch")
    from layerwatt._torch.backends import available

    return available()[0]


class Benchmark:
    """One model under several settings. Get one from `layerwatt.benchmark()`."""

    def __init__(self, benchmark: _core.Benchmark) -> None:
        self._benchmark = benchmark

    def __repr__(self) -> str:
        return self.table()

    def table(self, *, ascii: bool | None = None) -> str:
        """The settings side by side; in plain ASCII if standard output needs it."""
        return self._benchmark.table(needs_ascii(ascii)).rstrip("\n")

    def to_dict(self) -> dict[str, Any]:
        """Each setting's figures under `settings`, and the `cheapest` and `fastest` of them."""
        return cast("dict[str, Any]", json.loads(self._benchmark.json()))

    def to_pandas(self) -> pd.DataFrame:
        """One row for each setting. The rest of `to_dict()` is in the frame's `attrs`."""
        return to_frame(self.to_dict(), "settings")


def _choices(given: object, name: str) -> list[Any]:
    """One alone may go without a list."""
    if given is None:
        return []
    choices = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not choices:
        raise ValueError(f"{name} is empty. Give at least one, or leave it out.")
    return choices


def benchmark(
    model: nn.Module,
    args: tuple[Any, ...] | Callable[[int], tuple[Any, ...]] = (),
    devices: Iterable[str | torch.device] | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    batch_sizes: Iterable[int] | None = None,
    precisions: Iterable[str | torch.dtype] | None = None,
    backward: bool = False,
    max_seconds: float | None = None,
) -> Benchmark:
    """Times a copy of the model under each setting, and names the cheapest per sample.

    A setting that fails is listed with its error. If all fail, it raises RuntimeError.

    Args:
        model: It stays where and as it is.
        args: The call's positional arguments, or a function from a batch size to them.
        devices: By default the CPU, and CUDA or MPS where there is one.
        kwargs: The call's keyword arguments.
        batch_sizes: Tensors as long as the first one are cut or repeated to each of these.
        precisions: "float64", "float32", "float16" or "bfloat16" to cast the model and its inputs,
            or "mixed-float16" or "mixed-bfloat16" for autocast.
        backward: Whether a call is a forward and backward pass in training mode. Otherwise it is a
            forward pass in eval mode without gradients.
        max_seconds: The most for one setting, once warm. By default the sensor's pace decides.
    """
    check_model(model, "benchmark")
    sizes = _choices(batch_sizes, "batch_sizes")
    for size in sizes:
        if (
            isinstance(size, bool)
            or not isinstance(size, numbers.Integral)
            or not 0 < int(size) < 2**62
        ):
            raise ValueError(f"A batch size cannot be {size!r}. Give a whole number from 1.")
    if callable(args) and not sizes:
        raise ValueError("args is a function of the batch size. Give batch_sizes too.")
    from layerwatt._torch.bench.benchmarking import Bench

    fixed = checked_call(() if callable(args) else args, kwargs)
    inputs = (lambda size: checked_call(args(size), kwargs)) if callable(args) else fixed
    bench = Bench(model, inputs, bool(backward), checked_limit(max_seconds))
    choices = _choices(devices, "devices"), _choices(precisions, "precisions")
    try:
        return Benchmark(bench.run(*choices, [int(size) for size in sizes]))
    finally:
        _core.wipe_progress()
