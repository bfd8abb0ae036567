"""Profiles TensorFlow: its own profiler says what ran, and layerwatt's sensors what that cost."""

from __future__ import annotations

import atexit
import contextlib
import functools
import gzip
import logging
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from layerwatt._extras import require
from layerwatt._grid import Grid, to_core
from layerwatt._recording import Recording
from layerwatt._report import Report

__all__ = ["Callback", "Profile", "profile", "start", "stop"]

_tf = require("tensorflow", "layerwatt.tensorflow", "tensorflow")
_log = logging.getLogger("layerwatt")

if TYPE_CHECKING:

    class _KerasCallback:
        model: Any

else:
    _KerasCallback = _tf.keras.callbacks.Callback


def _traces_in(logdir: Path) -> set[tuple[int, Path]]:
    found = logdir.glob("plugins/profile/*/*.xplane.pb")
    return {(path.stat().st_mtime_ns, path) for path in found}


def _sublayers(layer: Any) -> list[Any]:
    if flatten := getattr(layer, "_flatten_layers", None):  # Only a Model has `layers`.
        return list(flatten(include_self=False, recursive=False))
    return list(getattr(layer, "layers", ()))


class Profile:
    """One recording, made by `profile()`. It runs for the length of a `with` block."""

    _open: Profile | None = None

    def __init__(
        self,
        logdir: str | os.PathLike[str],
        model: Any,
        grid: Grid | None,
        watts_per_core: float | None,
    ) -> None:
        if "://" in os.fspath(logdir):
            raise ValueError(f"logdir cannot be {logdir!r}. Give a folder on this machine.")
        if model is not None and not isinstance(model, _tf.keras.layers.Layer):
            raise TypeError(f"model must be a Keras model or layer, not {type(model).__name__}.")
        self._logdir = Path(logdir).absolute()
        self._model = model
        self._grid = to_core(grid)
        self._watts_per_core = watts_per_core
        self._recording: Recording | None = None
        self._report: Report | None = None
        self._by_callback = False

    def __enter__(self) -> Profile:
        if self._recording is not None:
            raise RuntimeError("This profile has already started. Make another.")
        if Profile._open is not None and Profile._open._by_callback:
            Profile._open._stop()  # Keras does not tell its callbacks when fit() is interrupted.
        if Profile._open is not None:
            raise RuntimeError("A profile is already open. Call layerwatt.tensorflow.stop() first.")
        self._logdir.mkdir(parents=True, exist_ok=True)
        self._pid = os.getpid()
        self._path = self._logdir / f"recording-{self._pid}-{time.time_ns()}.lw"
        try:
            _tf.profiler.experimental.start(str(self._logdir))
        except _tf.errors.AlreadyExistsError as error:
            raise RuntimeError(
                "TensorFlow's profiler is already running. Stop it, or leave profile_batch out of "
                "the TensorBoard callback: layerwatt writes the same trace."
            ) from error
        try:
            self._recording = Recording(None, self._grid, self._path, self._watts_per_core)
        except BaseException:
            _tf.profiler.experimental.stop(save=False)
            raise
        Profile._open = self
        atexit.register(self._stop)
        for problem in self._recording.session.problems:
            _log.warning("layerwatt: %s", problem)
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def report(self) -> Report:
        """The report, once the profile has stopped: TensorFlow gives its trace only then."""
        if self._recording is None or Profile._open is self:
            raise RuntimeError("There is no report until the profile has run and stopped.")
        if self._report is None:
            self._report = Report(self._recording.analyze())
        return self._report

    def _stop(self) -> None:
        if Profile._open is not self or self._recording is None:
            return
        Profile._open = None
        atexit.unregister(self._stop)
        if os.getpid() != self._pid:
            return
        self._recording.stop()  # First, so that the run does not pay for writing the trace.
        try:
            self._keep_trace(self._recording)
            if self._model is not None:
                self._describe(self._recording)
        except Exception as error:  # noqa: BLE001 - the job goes on
            session = self._recording.session
            problem = session.warn("tensorflow_trace_lost", type(error).__name__, error)
            _log.warning("layerwatt: %s", problem)

    def _keep_trace(self, recording: Recording) -> None:
        try:
            earlier = _traces_in(self._logdir)
        finally:
            _tf.profiler.experimental.stop()
        written = _traces_in(self._logdir) - earlier
        if not written:
            raise FileNotFoundError(f"nothing new is in {self._logdir}")
        # Other hosts may share the folder.
        own = {one for one in written if one[1].name.startswith(os.uname().nodename + ".")}
        _, trace = max(own or written)
        recording.session.attach("trace", gzip.compress(trace.read_bytes(), 1))
        # Beside its trace, the run is found by whoever opens the log folder.
        place = trace.with_name(trace.name.removesuffix(".xplane.pb") + ".lw")
        if place.exists():  # TensorFlow reuses the folder of a profile from the same second.
            place.rename(place.with_name(f"earlier-{time.time_ns()}.lw"))
        self._path.rename(place)

    def _describe(self, recording: Recording) -> None:
        seen: set[int] = set()

        def visit(layer: Any, parent: int | None) -> None:
            if id(layer) in seen:
                return
            number = len(seen)
            seen.add(id(layer))
            params = int(layer.count_params()) if layer.built else None
            recording.session.define(number, parent, layer.name, type(layer).__name__, params, "")
            for child in _sublayers(layer):
                visit(child, number)

        visit(self._model, None)


def profile(
    logdir: str | os.PathLike[str],
    model: Any = None,
    *,
    grid: Grid | None = None,
    watts_per_core: float | None = None,
) -> Profile:
    """Profiles the TensorFlow code in a `with` block.

    Args:
        logdir: A TensorBoard log folder, which gets the trace and the readings.
        model: The Keras model whose layers to report. By default, every name scope is a layer.
        grid: The electricity's carbon intensity and price.
        watts_per_core: The power of one busy core, where energy is estimated.
    """
    return Profile(logdir, model, grid, watts_per_core)


def start(
    logdir: str | os.PathLike[str],
    model: Any = None,
    *,
    grid: Grid | None = None,
    watts_per_core: float | None = None,
) -> None:
    """Profiles until `stop()`. The arguments are those of `profile`."""
    Profile(logdir, model, grid, watts_per_core).__enter__()


def stop() -> Report:
    """Stops the open profile, and gives its report."""
    opened = Profile._open
    if opened is None:
        raise RuntimeError("No profile is open. Call layerwatt.tensorflow.start(logdir) first.")
    opened._stop()
    return opened.report()


class Callback(_KerasCallback):
    """Profiles the first `steps` training steps of each `model.fit`; None means all of them."""

    def __init__(
        self,
        logdir: str | os.PathLike[str],
        *,
        steps: int | None = 200,
        grid: Grid | None = None,
        watts_per_core: float | None = None,
    ) -> None:
        super().__init__()
        if steps is not None and (not isinstance(steps, int) or steps < 1):
            raise ValueError(f"steps cannot be {steps!r}. Give a whole number from 1, or None.")
        self._make = functools.partial(Profile, logdir, grid=grid, watts_per_core=watts_per_core)
        self._profile = self._make(None)
        self._steps = steps
        self._done = 0
        self._mark = contextlib.ExitStack()

    def report(self) -> Report:
        """The report of the latest `fit`, also if that was interrupted."""
        self.on_train_end()
        return self._profile.report()

    def on_train_begin(self, logs: object = None) -> None:
        self.on_train_end()
        self._done = 0
        try:
            self._profile = self._make(self.model)
            self._profile.__enter__()._by_callback = True
        except Exception as error:  # noqa: BLE001 - the job goes on
            _log.warning("layerwatt: this fit() is not profiled. %s", error)

    def on_train_batch_begin(self, batch: int, logs: object = None) -> None:
        self._mark.close()
        if Profile._open is self._profile:
            step = _tf.profiler.experimental.Trace("train", step_num=self._done, _r=1)
            self._mark.enter_context(step)

    def on_train_batch_end(self, batch: int, logs: object = None) -> None:
        self._mark.close()
        self._done += 1
        if self._done == self._steps:
            self._profile._stop()

    # A data set of unknown length ends in a batch that begins and never ends.
    def on_test_begin(self, logs: object = None) -> None:
        self._mark.close()

    def on_epoch_end(self, epoch: int, logs: object = None) -> None:
        self._mark.close()

    def on_train_end(self, logs: object = None) -> None:
        self._mark.close()
        self._profile._stop()
