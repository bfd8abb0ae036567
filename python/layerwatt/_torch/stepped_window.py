"""Tells the operator window where steps end, while the job runs."""

from __future__ import annotations

from collections.abc import Callable

from layerwatt._core import Session
from layerwatt._torch import private
from layerwatt._torch.operators import OperatorWindow


class SteppedWindow:
    """Steps end with the first optimizer to step; until one does, as the first model is called."""

    def __init__(self, session: Session, steps: int, on_done: Callable[[], None]) -> None:
        self._on_done: Callable[[], None] | None = on_done
        self._window = OperatorWindow(session, steps)
        self.model: int | None = None  # The id of the first module called at the top level.
        self._optimizer: int | None = None

    @private.uncompiled
    def before_model(self) -> None:
        if self._optimizer is None:
            self._step()

    @private.uncompiled
    def after_step(self, optimizer: object) -> None:
        if self._optimizer in (None, id(optimizer)):
            self._optimizer = id(optimizer)
            self._step()

    def _step(self) -> None:
        self._window.step()
        if self._window.done and self._on_done is not None:
            self._on_done()
            self._on_done = None

    def close(self) -> None:
        self._window.close()
