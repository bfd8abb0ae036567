"""Tells the operator window where steps end, while the job runs."""

from __future__ import annotations

import torch

from layerwatt._core import Session


class SteppedWindow:
    """Steps end with the first optimizer to step; until one does, as the first model is called."""

    def __init__(self, session: Session, steps: int) -> None:
        from layerwatt._torch.operators import OperatorWindow

        self._window = OperatorWindow(session, steps)
        self.model: int | None = None  # The id of the first module called at the top level.
        self._optimizer: int | None = None

    @torch.compiler.disable
    def before_model(self) -> None:
        if self._optimizer is None:
            self._window.step()

    @torch.compiler.disable
    def after_step(self, optimizer: object) -> None:
        if self._optimizer in (None, id(optimizer)):
            self._optimizer = id(optimizer)
            self._window.step()

    def close(self) -> None:
        self._window.close()
