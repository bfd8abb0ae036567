"""Kindle's profile of a model's rows, measured by the core."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from layerwatt._torch import stages
from layerwatt.kindle import _macs, _tables
from layerwatt.kindle._errors import quote, whole
from layerwatt.kindle.utils.torch_utils import count_model_params


class RowModel(Protocol):
    """What the profiler needs of a `layerwatt.kindle.Model`, beside its being a module."""

    @property
    def model(self) -> nn.Sequential: ...

    @property
    def model_parser(self) -> Any: ...

    def forward_once(self, x: Any, profile_func: Callable[[nn.Module, Any, int], Any]) -> Any: ...


class ModelProfiler:
    """Times each row of a model, in eval mode and on zeros, and leaves the model as it was.

    After `run()`, `profile_result` has for each row its `name`, and the `time` in seconds and the
    `joules` of each run. `joules` is None where the energy is unknown, and `energy_source` says
    whether it was measured or estimated.
    """

    def __init__(
        self,
        model: RowModel,
        n_run: int = 100,
        input_size: tuple[int, int] = (128, 128),
        batch_size: int = 1,
    ) -> None:
        if not hasattr(model, "model_parser"):
            raise TypeError(
                f"model cannot be a {type(model).__name__}. Give a layerwatt.kindle.Model, or use "
                "layerwatt.profile(), which takes any module."
            )
        size = model.model_parser.input_size or input_size
        if not isinstance(size, (list, tuple)):
            raise ValueError(f"input_size cannot be {quote(size)}. Give (height, width).")
        self.model: Any = model
        self.n_run = whole(n_run, "n_run")
        self.input_size = (
            whole(batch_size, "batch_size"),
            model.model_parser.in_channel,
            *(whole(side, "A side of input_size") for side in size),
        )
        self._measured: stages.Measurement | None = None
        self.profile_result: list[dict[str, Any]] = []

    def run(self, verbose: bool = True) -> None:
        """Warms up, then measures `n_run` passes."""
        model = self.model
        rows = stages.TimedFunctions(list(model.model), model)
        zeros = self._zeros(self.input_size[0])
        self._measured = rows.measure(
            lambda: model.forward_once(zeros.clone(), lambda _, x, index: rows.call(index, x)),
            self.n_run,
        )
        self.profile_result = [
            {
                "name": getattr(row, "name", type(row).__name__),
                "time": np.array(cost.seconds),
                "joules": None if cost.joules is None else np.array(cost.joules),
            }
            for row, cost in zip(model.model, self._measured.costs, strict=True)
        ]
        if verbose:
            self.print_result()

    @property
    def energy_source(self) -> str:
        """As `energy.source` in a report."""
        return self._measurement().source

    @property
    def result_array(self) -> NDArray[np.float64]:
        """Seconds, by row and run."""
        return np.array([cost.seconds for cost in self._measurement().costs])

    @property
    def total_run_time(self) -> float:
        return float(self.result_array.sum())

    @property
    def mean_run_time(self) -> float:
        return float(self.result_array.sum(0).mean())

    @property
    def std_run_time(self) -> float:
        return float(self.result_array.sum(0).std())

    @property
    def running_ratio(self) -> NDArray[np.float64]:
        """Each row's share of the time."""
        return np.asarray(self.result_array.sum(1) / self.total_run_time)

    @property
    def sorted_index(self) -> NDArray[np.intp]:
        """The rows, slowest first."""
        return np.argsort(-self.result_array.sum(1), kind="stable")

    def get_parameter_numbers(self) -> int:
        return count_model_params(self.model)

    def print_result(self, sort_by_rank: bool = False) -> None:
        """Prints the rows in running order, or slowest first."""
        print(_tables.profile(self, self._measurement(), sort_by_rank))

    def get_macs(self, verbose: bool = False) -> float:
        """The MACs of one sample, by Kindle's convention. `layerwatt.count` gives exact ones."""
        with stages.undisturbed(self.model):
            macs = _macs.count(self.model, self._zeros(1))
        if verbose:
            print(_tables.macs(self.model, macs))
        return float(macs.total())

    def _zeros(self, batch: int) -> torch.Tensor:
        floats = (one for one in self.model.parameters() if one.is_floating_point())
        return next(floats, torch.empty(0)).new_zeros((batch, *self.input_size[1:]))

    def _measurement(self) -> stages.Measurement:
        if self._measured is None:
            raise RuntimeError("Nothing has been measured. Call run() first.")
        return self._measured
