"""`GA`: GATorch's interface, implemented on layerwatt's core."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import warnings
from collections.abc import Callable, Iterable
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeVar, cast

from layerwatt import _core, _plots, _tensorboard
from layerwatt._arguments import check_choice
from layerwatt._emissions import save_emissions
from layerwatt._extras import require
from layerwatt._grid import Grid, to_core
from layerwatt._instrument import instrument
from layerwatt._recording import Recording
from layerwatt._report import Report

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from torch import nn

_T = TypeVar("_T")


@dataclasses.dataclass
class _Attached:
    recording: Recording
    log: _core.PassLog
    names: list[str]  # The children, then the model, then the loss.
    children: int

    @property
    def has_loss(self) -> bool:
        return len(self.names) > self.children + 1

    def series(self) -> dict[str, _core.Series]:
        self.recording.losses.flush()
        self.log.update(self.recording.session)
        return {name: self.log.series(index) for index, name in enumerate(self.names)}


class GA:
    """GATorch's `GA`: the joules of each forward and backward pass of a model and its children.

    Args:
        grid: The electricity's carbon intensity; the world average by default.
        watts_per_core: The power of one busy core, where energy has to be estimated.
    """

    def __init__(self, *, grid: Grid | None = None, watts_per_core: float | None = None) -> None:
        self._grid = grid
        self._core_grid = to_core(grid)
        self._watts_per_core = watts_per_core
        self._attached: _Attached | None = None
        self._tracker: Recording | None = None
        self._save_emissions = False
        self._warned: set[str] = set()

    def attach_model(
        self,
        model: nn.Module,
        loss: nn.Module | None = None,
        named_layer: bool = True,
        profiler: str = "pyjoules",
        disable_measurements: Iterable[str] = (),
    ) -> None:
        """Tracks each direct child (if `named_layer`), the whole model, and the loss module.

        `disable_measurements` takes any of "cpu", "ram" and "gpu". `profiler` changes nothing.
        """
        if self._attached is not None:
            raise RuntimeError("A model is already attached. Call detach_model() first.")
        if model is None:
            raise TypeError("model must be a torch.nn.Module, not None.")
        check_choice("profiler", profiler, ("pyjoules",))
        disabled = _as_list(disable_measurements or ())
        for component in disabled:
            check_choice("component", component, ("cpu", "ram", "gpu"))
        instrumentation = instrument(model, loss)
        recording = Recording(
            instrumentation, self._core_grid, None, self._watts_per_core, disabled
        )
        *children, whole = instrumentation.outline()
        children = children if named_layer else []
        tracked = [*children, whole, *([] if loss is None else [("loss", _core.LOSS_MODULE)])]
        names = [name for name, _ in tracked]
        for index in range(len(children)):  # A child may share the name of the model or the loss.
            if names[index] in names[len(children) :]:
                names[index] = f"{whole[0]}.{names[index]}"
        log = _core.PassLog([layer for _, layer in tracked])
        self._attached = _Attached(recording, log, names, len(children))
        self._warn_of_problems(recording)

    def detach_model(self) -> None:
        """Stops tracking, and forgets the measurements."""
        attached, self._attached = self._require_model(), None
        attached.recording.stop()

    def reset(self, emission_tracker: bool = True) -> None:
        """Empties the measurements and losses, and stops a running emissions tracker if asked."""
        attached = self._require_model()
        attached.recording.losses.flush()
        attached.recording.session.gather_readings()
        attached.recording.budget.reset()
        attached.log.forget()
        if emission_tracker and self._tracker is not None:
            self.stop_tracker_emissions()

    def get_full_measurements(self) -> dict[str, dict[str, list[float]]]:
        """`{name: {"forward": [joules of each call], "backward": [...]}}`. Unknown is NaN."""
        return self._measurements(lambda side: side.joules)

    def get_mean_measurements(self) -> dict[str, dict[str, float]]:
        """The mean of each list of `get_full_measurements`, or 0 of an empty one."""
        return self._measurements(lambda side: side.mean)

    def get_sum_measurements(self) -> dict[str, dict[str, float]]:
        """The sum of each list of `get_full_measurements`."""
        return self._measurements(lambda side: side.sum)

    def get_losses(self) -> list[float]:
        """What each call of the loss module returned; its mean, if it was not reduced."""
        attached = self._require_model()
        if not attached.has_loss:
            raise RuntimeError("No loss is attached. Give one to attach_model(model, loss).")
        attached.series()
        return attached.log.losses()

    def to_pandas(self) -> pd.DataFrame:
        """Columns `<name>_forward` and `<name>_backward`, a row for each call, padded with NaN."""
        attached = self._require_model()
        pandas = require("pandas", "GA.to_pandas()", "pandas")
        frame = pandas.DataFrame(
            {
                f"{name}_{phase}": pandas.Series(joules, dtype=float)
                for name, phases in self.get_full_measurements().items()
                for phase, joules in phases.items()
            }
        )
        frame.attrs["source"] = attached.log.source
        return cast("pd.DataFrame", frame)

    def to_csv(self, filename: str | os.PathLike[str]) -> None:
        """Writes `to_pandas()` with its index, adding ".csv" to the name if it is missing."""
        frame = self.to_pandas().rename(columns=_core.inert_text)
        frame.to_csv(os.fspath(filename).removesuffix(".csv") + ".csv")

    def visualize_data(
        self,
        layers: str | Iterable[str] = "all",
        complete_model: bool = True,
        loss: bool = False,
        phase: str = "total",
        kind: str = "line",
        smoothing: float = 0.3,
        figsize: tuple[float, float] | None = None,
        filename: str | os.PathLike[str] | None = None,
    ) -> Axes | None:
        """Plots the joules of each pass, or returns None if there are none.

        `phase` is "total", "forward" or "backward"; `kind` is "line", "violin" or "box".
        """
        attached = self._require_model()
        shown = attached.names[: attached.children] if _is_all(layers) else _as_list(layers)
        for name in shown:
            check_choice("layer", name, attached.names)
        shown += attached.names[attached.children :][:1] if complete_model else []
        shown += ["loss"] if loss and attached.has_loss else []
        series = attached.series()
        joules = _plots.joules_in(phase, {name: series[name] for name in shown})
        return _plots.plot(joules, attached.log.source, kind, smoothing, figsize, filename)

    def start_tracker_emissions(self, save_to_file: bool = False) -> None:
        """Starts counting carbon. It needs no model. Saving appends to ./emissions.csv."""
        if self._tracker is not None:
            raise RuntimeError("The tracker is already running. Call stop_tracker_emissions().")
        self._tracker = Recording(None, self._core_grid, None, self._watts_per_core)
        self._save_emissions = save_to_file
        self._warn_of_problems(self._tracker)

    def stop_tracker_emissions(self) -> float:
        """Returns the kilograms of CO2e since the start."""
        if self._tracker is None:
            raise RuntimeError("The tracker is not running. Call start_tracker_emissions().")
        tracker, self._tracker = self._tracker, None
        tracker.stop()
        analysis = tracker.analyze()
        if self._save_emissions:
            save_emissions(analysis, self._grid)
        kilograms = json.loads(analysis.json())["carbon"]["kg_co2e"]
        return math.nan if kilograms is None else float(kilograms)

    def set_tensorboard_stats(
        self,
        writer: Any = None,
        experiment: object = 0,
        named_layer: bool = True,
        sample_size: int = 500,
    ) -> None:
        """Writes the passes, and loss against energy in blocks of `sample_size`, for TensorBoard.

        They go to runs/experiment_<experiment>, unless a `SummaryWriter` is given.
        """
        attached = self._require_model()
        if not isinstance(sample_size, Integral) or sample_size < 1:
            raise ValueError(f"sample_size cannot be {sample_size!r}. Give a whole number from 1.")
        series = attached.series()
        if not named_layer:
            series = {name: series[name] for name in attached.names[attached.children :]}
        log = attached.log
        _tensorboard.write(
            _tensorboard.open_writer(f"runs/experiment_{experiment}" if writer is None else writer),
            series,
            log.loss_blocks(attached.children, sample_size),
            log.source,
            log.method,
        )

    def should_stop(
        self,
        *,
        max_joules: float | None = None,
        max_joules_per_loss: float | None = None,
        window: int = 100,
    ) -> bool:
        """As `Run.should_stop`, counting from `attach_model` or the last `reset`."""
        return self._require_model().recording.should_stop(max_joules, max_joules_per_loss, window)

    def report(self) -> Report:
        """The full report since `attach_model`: every depth, with intervals and warnings."""
        return Report(self._require_model().recording.analyze())

    def _require_model(self) -> _Attached:
        if self._attached is None:
            raise RuntimeError("No model is attached. Call attach_model() first.")
        return self._attached

    def _measurements(self, figure: Callable[[_core.Side], _T]) -> dict[str, dict[str, _T]]:
        attached = self._require_model()
        series = attached.series()
        if attached.log.source == "estimated" and not self._warned:  # The counter never moved.
            self._warned.add(attached.log.method)
            warnings.warn(f"layerwatt: {attached.log.method}", stacklevel=3)
        return {
            name: {"forward": figure(one.forward), "backward": figure(one.backward)}
            for name, one in series.items()
        }

    def _warn_of_problems(self, recording: Recording) -> None:
        for problem in set(recording.session.problems) - self._warned:
            self._warned.add(problem)
            warnings.warn(f"layerwatt: {problem}", stacklevel=3)


def _is_all(layers: object) -> bool:
    return isinstance(layers, str) and layers == "all"


def _as_list(names: str | Iterable[str]) -> list[str]:
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
