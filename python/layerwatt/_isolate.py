"""`isolate`, and the report that it returns."""

from __future__ import annotations

import html
import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from layerwatt import _core
from layerwatt._arguments import check_model, checked_call, checked_limit
from layerwatt._report import Report

if TYPE_CHECKING:
    import torch
    from torch import nn


class IsolatedReport(Report):
    """A report of replays, whose table has the cost of one call beside that in a run."""

    def __init__(self, analysis: _core.Analysis, isolation: _core.Isolation) -> None:
        super().__init__(analysis)
        self._isolation = isolation

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.table(ascii=False))}</pre>"

    def _table(self, options: _core.TableOptions) -> str:
        return self._isolation.table(options)

    def to_dict(self) -> dict[str, Any]:
        """That of any report, with the table's figures under `isolation`."""
        return super().to_dict() | {"isolation": json.loads(self._isolation.json())}


def isolate(
    model: nn.Module,
    args: tuple[Any, ...] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    loss: Callable[[Any], torch.Tensor] | None = None,
    beside: Report | bool = True,
    max_seconds: float | None = None,
) -> Report:
    """Replays each distinct layer of `model(*args, **kwargs)` alone, until the sensor settles.

    It works on a copy, in the model's mode. Under `torch.no_grad()` it replays only forward passes.

    Args:
        model: On the device to measure.
        args: The call's positional arguments.
        kwargs: Its keyword arguments.
        loss: A function from the model's output to the loss. Without it, the backward pass starts
            from random gradients.
        beside: A report of a run to set the replays beside, True to make a short one, or False.
        max_seconds: The most for one layer in one phase. By default the sensor's pace decides.
    """
    check_model(model, "isolate")
    call, limit = checked_call(args, kwargs), checked_limit(max_seconds)
    if loss is not None and not callable(loss):
        raise TypeError(f"loss is a {type(loss).__name__}, and must be a function of the output.")
    if not isinstance(beside, (Report, bool)):
        raise TypeError(
            f"beside is a {type(beside).__name__}, and must be True, False or a report, such as "
            "run.report()."
        )
    from layerwatt._torch.bench.isolating import isolate_layers

    in_run = beside._analysis if isinstance(beside, Report) else beside
    try:
        return IsolatedReport(*isolate_layers(model, call, loss, in_run, limit))
    finally:
        _core.wipe_progress()
