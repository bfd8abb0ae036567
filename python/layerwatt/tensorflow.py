"""Profiles TensorFlow: its own profiler says what ran, and layerwatt's sensors what that cost."""

from __future__ import annotations

import functools
import logging
import os
from typing import Any

from layerwatt._core import GraphWork, Session
from layerwatt._extras import require
from layerwatt._grid import Grid
from layerwatt._report import Report
from layerwatt._traced import TracedProfile

_tf = require("tensorflow", "layerwatt.tensorflow", "tensorflow")

from layerwatt._keras import layers, tf_calls, tf_steps  # noqa: E402 - they need TensorFlow

__all__ = ["Callback", "Profile", "profile", "start", "stop"]

_log = logging.getLogger("layerwatt")


class Profile(TracedProfile):
    """One recording, made by `profile()`. It runs for the length of a `with` block."""

    _framework = "tensorflow"
    _by_callback = False

    def __enter__(self) -> Profile:
        if self._open is not None and self._open is not self and self._open._by_callback:
            self._open._stop()  # Keras does not tell its callbacks when fit() is interrupted.
        return super().__enter__()

    def _take_model(self, model: Any) -> None:
        if model is not None and not isinstance(model, _tf.keras.layers.Layer):
            raise TypeError(f"model must be a Keras model or layer, not {type(model).__name__}.")
        self._models = [] if model is None else [model]

    def _start_profiler(self) -> None:
        try:
            _tf.profiler.experimental.start(str(self._logdir))
        except _tf.errors.AlreadyExistsError as error:
            raise RuntimeError(
                "TensorFlow's profiler is already running. Stop it, or leave profile_batch out of "
                "the TensorBoard callback: layerwatt writes the same trace."
            ) from error
        self._calls = tf_calls.FunctionCalls()

    def _stop_profiler(self) -> None:
        self._calls.stop()
        _tf.profiler.experimental.stop()

    def _warn_of_lost_trace(self, session: Session, error: Exception) -> str:
        return session.warn("tensorflow_trace_lost", type(error).__name__, error)

    def _read(self, trace: bytes, session: Session) -> tuple[bytes, GraphWork]:
        nodes = layers.layer_tree(self._models)
        layers.describe(nodes, session)
        return trace, self._calls.work(nodes, session)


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
    return Profile._stop_open()


class Callback(tf_steps.StepMarks):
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

    def _is_tracing(self) -> bool:
        return Profile._open is self._profile

    def on_train_batch_end(self, batch: int, logs: object = None) -> None:
        super().on_train_batch_end(batch)
        if self._done == self._steps:
            self._profile._stop()

    def on_train_end(self, logs: object = None) -> None:
        super().on_train_end()
        self._profile._stop()
