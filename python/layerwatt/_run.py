"""The life of one profiled run."""

from __future__ import annotations

import atexit
import functools
import importlib.util
import logging
import os
from typing import TYPE_CHECKING

from layerwatt import _core
from layerwatt._extras import require
from layerwatt._report import Report

if TYPE_CHECKING:
    from torch import nn

    from layerwatt._torch.watcher import Watcher


@functools.cache
def _tell_once(problem: str) -> None:
    # Not warnings.warn: a filter could make that an exception in the user's job.
    logging.getLogger("layerwatt").warning("layerwatt: %s", problem)


class Run:
    """A recording, made by `layerwatt.profile()`. It runs for the length of a `with` block."""

    def __init__(
        self,
        watcher: Watcher | None,
        path: str | os.PathLike[str] | None,
        watts_per_core: float | None,
    ) -> None:
        self._watcher = watcher
        self._path = None if path is None else os.fspath(path)
        self._watts_per_core = watts_per_core
        self._session: _core.Session | None = None
        self._stopped = False
        self._final: Report | None = None

    def __enter__(self) -> Run:
        if self._session is not None:
            raise RuntimeError("This run has already started. Call layerwatt.profile() again.")
        self._session = _core.Session(self._path, self._watts_per_core)
        try:
            for problem in self._session.problems:
                _tell_once(problem)
            atexit.register(self.__exit__)
            if self._watcher is not None:
                self._watcher.attach(self._session)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if self._session is None or self._stopped:
            return
        watcher, self._watcher = self._watcher, None
        try:
            if watcher is not None:
                watcher.detach()
        finally:
            self._session.stop()
            self._stopped = True
            atexit.unregister(self.__exit__)

    def step(self) -> None:
        """Marks the end of a step. It counts where there is no optimizer step and no model call."""
        if self._session is not None and not self._stopped:
            self._session.mark_step()

    def report(self) -> Report:
        """The report: of the run so far inside the `with` block, and of all of it afterwards."""
        if self._session is None:
            raise RuntimeError("This run has not started. Use `with layerwatt.profile() as run:`.")
        if self._final is not None:
            return self._final
        final = self._stopped
        if self._watcher is not None:
            self._watcher.refresh()
        report = Report(self._session.analyze())
        if final:
            self._final = report
        return report


def profile(
    model: nn.Module | None = None,
    path: str | os.PathLike[str] | None = None,
    *,
    loss: nn.Module | None = None,
    watts_per_core: float | None = None,
) -> Run:
    """Profiles the code in a `with` block, leaving the model and its results as they were.

    Args:
        model: Whose layers to report. By default, every module that the block calls.
        path: A new folder to store the run in, for `load()` and `layerwatt report`.
        loss: A module to count as the loss. Those of `torch.nn` are found without it.
        watts_per_core: The power of one busy core, for the estimate that is made where there is
            no energy counter.
    """
    watcher = None
    if model is not None or loss is not None or importlib.util.find_spec("torch") is not None:
        require("torch", "Profiling a model", "torch")
        from layerwatt._torch.watcher import Watcher

        watcher = Watcher(model, loss)
    return Run(watcher, path, watts_per_core)
