"""Profiles JAX: its own profiler says what ran, and layerwatt's sensors what that cost."""

from __future__ import annotations

import contextlib
import math
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from layerwatt._core import GraphWork, Session
from layerwatt._extras import require
from layerwatt._grid import Grid
from layerwatt._keras import layers
from layerwatt._report import Report
from layerwatt._text import plain_text
from layerwatt._traced import TracedProfile

__all__ = ["Profile", "profile", "start", "stop"]

_jax = require("jax", "layerwatt.jax", "jax")


def _is_flax_module(value: object, package: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(package), "Module", ()))


def _parameters_of(model: Any) -> Mapping[Any, Any]:
    if model is None or _is_flax_module(model, "flax.linen"):  # It holds no weights.
        return {}
    if _is_flax_module(model, "flax.nnx"):
        nnx = sys.modules["flax.nnx"]
        model = nnx.to_pure_dict(nnx.state(model, nnx.Param))
    tree = getattr(model, "params", model)
    if not isinstance(tree, Mapping):
        raise TypeError(
            "model must be a Flax or Keras model, a TrainState or a dict of parameters, not "
            f"{type(model).__name__}."
        )
    inner = tree.get("params")
    return inner if isinstance(inner, Mapping) else tree


def _weights_in(tree: Mapping[Any, Any], scope: str = "") -> Iterator[tuple[str, int]]:
    for name, value in tree.items():
        path = scope + plain_text(str(name))
        if isinstance(value, Mapping):
            yield from _weights_in(value, path + "/")
        else:
            leaves = _jax.tree.leaves(value)
            yield path, sum(math.prod(getattr(one, "shape", ())) for one in leaves)


class Profile(TracedProfile):
    """One recording, made by `profile()`. It runs for the length of a `with` block."""

    _framework = "jax"

    def _take_model(self, model: Any) -> None:
        """It keeps no array, which would hold on to a device's memory."""
        self._keras_models = [model] if layers.is_layer(model) else []
        self._weights = [] if self._keras_models else list(_weights_in(_parameters_of(model)))

    def _start_profiler(self) -> None:
        options = _jax.profiler.ProfileOptions()
        options.python_tracer_level = 0  # It would slow every Python call.
        try:
            _jax.profiler.start_trace(str(self._logdir), profiler_options=options)
        except RuntimeError as error:
            if "already" not in str(error):
                raise
            raise RuntimeError(
                "JAX's profiler is already running. Stop it: layerwatt writes the same trace."
            ) from error

    def _stop_profiler(self) -> None:
        _jax.profiler.stop_trace()

    def _wait_for_work(self) -> None:
        for array in _jax.live_arrays():
            with contextlib.suppress(Exception):  # The job meets its own errors when it reads it.
                array.block_until_ready()

    def _warn_of_lost_trace(self, session: Session, error: Exception) -> str:
        return session.warn("jax_trace_lost", type(error).__name__, error)

    def _read(self, trace: bytes, session: Session) -> tuple[bytes, GraphWork]:
        layers.describe(layers.layer_tree(self._keras_models), session)
        work = GraphWork()
        for path, elements in self._weights:
            work.add_weight(path, elements)
        return work.label_xla_operators(trace), work


def profile(
    logdir: str | os.PathLike[str],
    model: Any = None,
    *,
    grid: Grid | None = None,
    watts_per_core: float | None = None,
) -> Profile:
    """Profiles the JAX code in a `with` block, and waits at its end for the work that it queued.

    Args:
        logdir: A TensorBoard log folder, which gets the trace and the readings.
        model: Whose parameters to report: Flax's variables, a `TrainState`, an NNX module or a
            Keras model. The layers are the name scopes, or a Keras model's own.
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
