"""Prepares a process under `layerwatt run` that has imported Keras."""

from __future__ import annotations

import atexit
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from layerwatt._keras.layers import backend, has_made_layers
from layerwatt._torch.patching import Function, Patch, Target


def _watch_callbacks(folder: str, warn: Callable[[str], None]) -> None:
    """Adds a callback to each `fit`, `evaluate` and `predict`."""

    # Not yet: TensorFlow may be importing Keras, and still be incomplete itself.
    @functools.cache
    def callback_maker() -> Callable[[], Any]:
        from layerwatt._keras.tf_auto import Window, WindowCallback

        return functools.partial(WindowCallback, Window(folder, warn))

    def wrap(original: Function) -> Function:
        def init(callbacks: Any, /, *args: Any, **kwargs: Any) -> None:
            original(callbacks, *args, **kwargs)
            try:
                if callbacks.model is not None:
                    callback = callback_maker()()
                    callback.set_model(callbacks.model)
                    callbacks.callbacks.append(callback)
            except Exception as error:  # noqa: BLE001 - the job goes on
                warn(f"Keras's layers are not profiled, and the job goes on. {error}")

        return init

    def warn_if_unseen() -> None:
        is_seen = callback_maker.cache_info().currsize > 0 or "layerwatt.tensorflow" in sys.modules
        if not is_seen and has_made_layers():
            warn(
                "Keras's layers were not profiled, since the script called no fit, evaluate or "
                "predict. Put its own loop in layerwatt.tensorflow.profile()."
            )

    Patch(Target.KERAS_CALLBACKS, wrap).apply()
    atexit.register(warn_if_unseen)


def arm(warn: Callable[[str], None]) -> None:
    """Called by the launcher's sitecustomize."""
    folder = os.environ.get("LAYERWATT_RUN")
    if not folder or not Target.KERAS_CALLBACKS.exists():
        return
    if backend() == "tensorflow":
        _watch_callbacks(folder, warn)
    elif backend() == "torch":
        from layerwatt._keras.torch_backend import keras_patches

        for patch in keras_patches():
            patch.apply()
    else:
        warn(
            f"Keras's layers are not profiled on its {backend()} backend. On JAX, put the work in "
            "layerwatt.jax.profile()."
        )
