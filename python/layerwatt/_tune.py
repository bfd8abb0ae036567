"""`tune`, and the `Tuning` that it returns."""

from __future__ import annotations

import json
import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, cast

from layerwatt import _core
from layerwatt._arguments import check_choice, check_model, checked_call, checked_limit
from layerwatt._grid import Grid, to_core
from layerwatt._text import needs_ascii
from layerwatt._tune_plot import plot_trials

if TYPE_CHECKING:
    import torch
    from matplotlib.axes import Axes
    from torch import nn
    from torch.utils.data import DataLoader


class Tuning:
    """What each change saved. Get one from `layerwatt.tune()`.

    Attributes:
        code: The Python that makes the best change, or None if no change was shown to help.
    """

    def __init__(self, tuning: _core.Tuning) -> None:
        self._tuning = tuning
        best = self.to_dict()["best"]
        self.code: str | None = best and best["code"]

    def __repr__(self) -> str:
        return self.table()

    def table(self, *, ascii: bool | None = None) -> str:
        """The best saving and its code, and then every trial."""
        return self._tuning.table(needs_ascii(ascii)).rstrip("\n")

    def to_dict(self) -> dict[str, Any]:
        """Each trial's figures under `trials`, and under `best` the winner's, measured afresh."""
        return cast("dict[str, Any]", json.loads(self._tuning.json()))

    def plot(self, filename: str | os.PathLike[str] | None = None) -> Axes:
        """Draws energy against time, with the Pareto front, and saves it if given a file's name."""
        return plot_trials(self.to_dict(), filename)


def _check_number(name: str, value: object, least: float) -> None:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_number or not least <= cast("float", value) < 2**63:
        raise ValueError(f"{name} cannot be {value!r}. Give a number from {least}.")


def tune(
    model: nn.Module,
    args: tuple[Any, ...] | DataLoader[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    loss: Callable[..., torch.Tensor] | None = None,
    optimizer: torch.optim.Optimizer | None = None,
    max_seconds: float = 120,
    *,
    trials: Iterable[str] | None = None,
    changes: Mapping[str, Callable[[nn.Module], nn.Module]] | None = None,
    tolerance: float = 0.02,
    max_slowdown: float | None = None,
    max_memory: float | None = None,
    steps: int = 1_000_000,
    grid: Grid | None = None,
) -> Tuning:
    """Tries changes that may save energy, and measures the best. It calls copies of the model.

    Args:
        model: It stays as it is, and so do the optimizer, the generators and torch's settings.
        args: The call's positional arguments, or a DataLoader.
        kwargs: The call's keyword arguments.
        loss: A function from the model's output to its loss. With it, a step is a training step.
        optimizer: It is part of each training step.
        max_seconds: The time for all of it. A compilation that has begun is not stopped.
        trials: The kinds of built-in change to try. By default a short profile decides.
        changes: Your own, by name. Each takes a copy of the model and returns the changed one.
        tolerance: The largest relative difference allowed in outputs and in gradients.
        max_slowdown: The most time per sample that is allowed, as a multiple of the baseline's.
        max_memory: The most bytes that a step may hold at once, beyond weights and optimizer state.
        steps: The number of steps for which the saving is given in kWh, money and CO2e.
        grid: What turns that energy into carbon and money.
    """
    check_model(model, "tune")
    import torch

    from layerwatt._torch.tune.changes import KINDS
    from layerwatt._torch.tune.search import Plan, Search
    from layerwatt._torch.tune.workload import Workload

    if loss is not None and not callable(loss):
        raise TypeError("loss must be a function of the model's output, such as lambda y: y.loss.")
    if optimizer is not None and (loss is None or not isinstance(optimizer, torch.optim.Optimizer)):
        raise TypeError("optimizer must be a torch optimizer, and needs loss= beside it.")
    kinds = None if trials is None else [trials] if isinstance(trials, str) else list(trials)
    for kind in kinds or ():
        check_choice("trial", kind, list(KINDS))
    if not isinstance(changes, (Mapping, type(None))) or not all(
        isinstance(name, str) and callable(one) for name, one in (changes or {}).items()
    ):
        raise TypeError("changes must be a dict from names to functions that change a model.")
    _check_number("tolerance", tolerance, 0)
    _check_number("steps", steps, 1)
    for name, limit in (("max_slowdown", max_slowdown), ("max_memory", max_memory)):
        if limit is not None:
            _check_number(name, limit, 0)
    memory = None if max_memory is None else math.floor(max_memory)
    limits = _core.TuningLimits(tolerance, max_slowdown, memory)
    seconds = checked_limit(max_seconds) or 120
    plan = Plan(kinds, changes or {}, limits, memory is not None, seconds)
    electricity = to_core(grid)

    is_loader = isinstance(args, torch.utils.data.DataLoader)
    if is_loader and kwargs:
        raise ValueError("A DataLoader gives all the arguments. Put kwargs into its batches.")
    inputs = cast("DataLoader[Any]", args) if is_loader else checked_call(args, kwargs)
    search = Search(Workload(model, inputs, loss, optimizer), plan)
    try:
        return Tuning(search.run(int(steps), electricity))
    finally:
        _core.wipe_progress()
