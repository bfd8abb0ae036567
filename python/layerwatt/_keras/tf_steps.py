"""The Keras callback that marks each step of `fit` in TensorFlow's trace."""

from __future__ import annotations

import contextlib
import importlib
from typing import TYPE_CHECKING, Any

_tf: Any = importlib.import_module("tensorflow")

if TYPE_CHECKING:

    class _KerasCallback:
        model: Any

else:
    _KerasCallback = _tf.keras.callbacks.Callback


class StepMarks(_KerasCallback):
    """A subclass says when its trace is being recorded."""

    def __init__(self) -> None:
        super().__init__()
        self._done = 0
        self._mark = contextlib.ExitStack()

    def _is_tracing(self) -> bool:
        raise NotImplementedError

    def on_train_batch_begin(self, batch: int, logs: object = None) -> None:
        self._mark.close()
        if self._is_tracing():
            step = _tf.profiler.experimental.Trace("train", step_num=self._done, _r=1)
            self._mark.enter_context(step)

    def on_train_batch_end(self, batch: int, logs: object = None) -> None:
        self._mark.close()
        self._done += 1

    # A data set of unknown length ends in a batch that begins and never ends.
    def on_test_begin(self, logs: object = None) -> None:
        self._mark.close()

    def on_epoch_end(self, epoch: int, logs: object = None) -> None:
        self._mark.close()

    def on_train_end(self, logs: object = None) -> None:
        self._mark.close()
