"""A callback for Hugging Face's `Trainer`."""

from __future__ import annotations

import functools
import os
from typing import TYPE_CHECKING, Any

from layerwatt._extras import require
from layerwatt._regions import add_region
from layerwatt._report import Report
from layerwatt._trainers import VALIDATION, Fits, Mark

__all__ = ["EnergyCallback"]

_transformers = require("transformers", "layerwatt.transformers", "transformers")

if TYPE_CHECKING:
    _Callback = object
else:
    _Callback = _transformers.TrainerCallback


@functools.cache
def _wrap_train() -> None:
    """Makes up for two gaps: callbacks hear of no exception, and come after the loggers.

    The wrapper only passes on the calls of a trainer that has no `EnergyCallback`.
    """
    original = _transformers.Trainer.train

    @functools.wraps(original)
    def train(self: Any, *args: Any, **kwargs: Any) -> Any:
        callbacks = getattr(getattr(self, "callback_handler", None), "callbacks", [])
        ours = [one for one in callbacks if isinstance(one, EnergyCallback)]
        callbacks.sort(key=lambda one: not isinstance(one, EnergyCallback))
        try:
            return original(self, *args, **kwargs)
        finally:
            for callback in ours:
                callback._fits.stop()

    _transformers.Trainer.train = train


class EnergyCallback(_Callback):
    """Profiles each `Trainer.train()`, and adds its energy to what the trainer logs.

    Args:
        path: A new folder to store the run in. Later runs add `-2`, `-3` and so on to its name.
        options: Keyword arguments for `layerwatt.profile()`.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None, **options: Any) -> None:
        self._fits = Fits(path, options)
        self._last_event = Mark(0)  # No event opens an evaluation, so it starts at the one before.
        self._evaluating = False
        self._lent: list[str] = []
        _wrap_train()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _wrap_train()

    def report(self) -> Report:
        """The report of the latest run in this process, even one that is running or has failed."""
        return self._fits.report()

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._fits.start(kwargs["model"], args.process_index, args.world_size)
        self._evaluating = False
        self._end_stretch()

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._end_stretch()

    on_epoch_end = on_save = on_predict = on_step_end

    def on_prediction_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._evaluating = self._fits.running is not None

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        logs = kwargs["logs"]
        timed = [key.removesuffix("runtime") for key in logs if str(key).endswith("_runtime")]
        if not self._evaluating:
            figures = self._fits.totals()
        elif timed:
            cost = self._fits.cost_since(self._last_event)
            figures = {timed[-1] + name: value for name, value in cost.items()}
            self._lent = list(figures)
        else:
            return
        self._end_stretch()
        logs.update(figures)
        if state.log_history:  # The trainer has already put a copy there.
            state.log_history[-1].update(figures)

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # What was logged is also the evaluation's result, which a hyperparameter search adds up.
        while self._lent:
            kwargs["metrics"].pop(self._lent.pop(), None)
        self._end_stretch()

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._end_stretch()
        self._fits.stop()

    def _end_stretch(self) -> None:
        if self._evaluating:
            add_region(VALIDATION, self._last_event.time)
        self._evaluating = False
        self._last_event = self._fits.mark()
