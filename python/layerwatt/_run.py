"""`profile`, and the `Run` that it returns."""

from __future__ import annotations

import functools
import importlib.util
import logging
import numbers
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, SupportsFloat

from layerwatt._core import LossKind, check_sample
from layerwatt._grid import Grid, to_core
from layerwatt._instrument import instrument
from layerwatt._recording import Recording
from layerwatt._report import Report

if TYPE_CHECKING:
    from torch import nn

    from layerwatt._count import Rules


@functools.cache
def _log_once(problem: str) -> None:
    # Not warnings.warn: a filter could make that an exception in the user's job.
    logging.getLogger("layerwatt").warning("layerwatt: %s", problem)


class Run:
    """A recording, made by `layerwatt.profile()`. It runs for the length of a `with` block."""

    def __init__(self, start: Callable[[], Recording]) -> None:
        self._start: Callable[[], Recording] | None = start
        self._recording: Recording | None = None
        self._final: Report | None = None

    def __enter__(self) -> Run:
        if self._start is None:
            raise RuntimeError("This run has already started. Call layerwatt.profile() again.")
        self._recording = self._start()
        self._start = None
        for problem in self._recording.session.problems:
            _log_once(problem)
        return self

    def __exit__(self, *_: object) -> None:
        if self._recording is not None:
            self._recording.stop()

    def step(self, loss: SupportsFloat | None = None) -> None:
        """Marks the end of a step, and notes its loss without waiting for the device.

        The mark counts where there is no optimizer step and no model call.
        """
        if self._recording is None or self._recording.stopped:
            return
        self._recording.session.mark_step()
        if loss is not None:
            self._recording.losses.add(loss, LossKind.GIVEN)

    def should_stop(
        self,
        *,
        max_joules: float | None = None,
        max_joules_per_loss: float | None = None,
        window: int = 100,
    ) -> bool:
        """Whether the run has passed a limit. It is cheap enough to call at every step.

        Args:
            max_joules: The budget for the whole run.
            max_joules_per_loss: The most that a unit of mean loss may cost from one block of steps
                to the next. A block in which the loss did not fall is past any limit.
            window: The least number of losses in a block.
        """
        return self._started().should_stop(max_joules, max_joules_per_loss, window)

    def report(self) -> Report:
        """The report: of the run so far inside the `with` block, and of all of it afterwards."""
        recording = self._started()
        if not recording.stopped:
            return Report(recording.analyze())
        if self._final is None:
            self._final = Report(recording.analyze())
        return self._final

    def _started(self) -> Recording:
        if self._recording is None:
            raise RuntimeError("This run has not started. Use `with layerwatt.profile() as run:`.")
        return self._recording


def profile(
    model: nn.Module | None = None,
    path: str | os.PathLike[str] | None = None,
    *,
    loss: nn.Module | None = None,
    grid: Grid | None = None,
    watts_per_core: float | None = None,
    count: bool = True,
    rules: Rules | None = None,
    operators: int = 0,
    sample: float = 1,
) -> Run:
    """Profiles the code in a `with` block, leaving the model and its results as they were.

    Args:
        model: Whose layers to report. By default, every module that the block calls.
        path: A new folder to store the run in, for `load()` and `layerwatt report`. The ranks of
            a torchrun or Slurm job can all give the same one.
        loss: The loss module, whose results are set against the energy.
        grid: The electricity's carbon intensity and price.
        watts_per_core: The power of one busy core, for the estimate that is made where there is
            no energy counter.
        count: Whether to count each layer's MACs and memory.
        rules: Your own counts of layers and operators, as for `count()`.
        operators: How many steps to record with `torch.profiler`, after the warm-up, to see the
            operators and kernels inside each layer.
        sample: For a long job, the share of the steps in which to record layers, such as 0.01.
            Energy, steps and losses are recorded in all of them.
    """
    if not isinstance(operators, int) or operators < 0:
        raise ValueError(f"operators cannot be {operators!r}. Give a number of steps, such as 3.")
    if not isinstance(sample, numbers.Real):
        raise TypeError(f"sample cannot be {sample!r}. Give a share of the steps, such as 0.1.")
    check_sample(sample)
    needs_torch = model is not None or loss is not None
    has_torch = needs_torch or importlib.util.find_spec("torch")
    instrumentation = (
        instrument(model, loss, count, rules, int(operators), sample) if has_torch else None
    )
    path = None if path is None else os.fspath(path)
    return Run(functools.partial(Recording, instrumentation, to_core(grid), path, watts_per_core))
