"""Tells the operator window where steps end, while the job runs."""

from __future__ import annotations

from collections.abc import Callable

from layerwatt._core import Session
from layerwatt._torch import compat
from layerwatt._torch.capture.operator_window import OperatorWindow


class SteppedWindow:
    """A step ends at each call of its model, until an optimizer steps. Then it ends when that one
    does, until a CUDA graph is replayed outside the model. Then it ends at each such replay."""

    def __init__(self, session: Session, steps: int, on_done: Callable[[], None]) -> None:
        self._on_done: Callable[[], None] | None = on_done
        self._window = OperatorWindow(session, steps)
        self.model: int | None = None  # The id of the first module called at the top level.
        self._optimizer: int | None = None
        self._by_replays = False

    @compat.uncompiled
    def before_model(self) -> None:
        if self._optimizer is None and not self._by_replays:
            self._step()

    @compat.uncompiled
    def after_step(self, optimizer: object) -> None:
        if self._optimizer in (None, id(optimizer)) and not self._by_replays:
            self._optimizer = id(optimizer)
            self._step()

    @compat.uncompiled
    def before_replay(self, graph: object, is_top_level: bool) -> None:
        if is_top_level:
            self._by_replays = True
            self._step()
        self._window.note_replay(graph)

    def _step(self) -> None:
        self._window.step()
        if self._window.done and self._on_done is not None:
            self._on_done()
            self._on_done = None

    def close(self) -> None:
        self._window.close()
