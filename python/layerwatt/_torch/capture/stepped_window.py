"""Tells the operator window where steps end, while the job runs."""

from __future__ import annotations

from collections.abc import Callable

from layerwatt._core import Session
from layerwatt._torch import compat
from layerwatt._torch.capture.operator_window import OperatorWindow

_MOST_REPLAYS_IN_STEP = 16


class SteppedWindow:
    """A step ends when the first optimizer steps, or until then at each call of its model.

    A job that has captured its step as a CUDA graph does neither. So replays are steps too, once
    there are more of them in a row than there were other steps.
    """

    def __init__(self, session: Session, steps: int, on_done: Callable[[], None]) -> None:
        self._on_done: Callable[[], None] | None = on_done
        self._window = OperatorWindow(session, steps)
        self.model: int | None = None  # The id of the first module called at the top level.
        self._optimizer: int | None = None
        self._steps = 0
        self._replays = 0  # Since the last of those.

    @compat.uncompiled
    def before_model(self) -> None:
        self._replays = 0
        if self._optimizer is None and not compat.is_in_backward():
            self._steps += 1
            self._step()

    @compat.uncompiled
    def after_step(self, optimizer: object) -> None:
        self._replays = 0
        if self._optimizer in (None, id(optimizer)) and not compat.is_in_backward():
            self._optimizer = id(optimizer)
            self._steps += 1
            self._step()

    @compat.uncompiled
    def before_replay(self, graph: object, is_top_level: bool) -> None:
        if is_top_level and not compat.is_in_backward():
            self._replays += 1
            if self._replays > min(max(self._steps, 1), _MOST_REPLAYS_IN_STEP):
                self._step()
        self._window.note_replay(graph)

    def _step(self) -> None:
        """Never in a backward pass: autograd would undo the profiler's start, and torch crash."""
        self._window.step()
        if self._window.done and self._on_done is not None:
            self._on_done()
            self._on_done = None

    def close(self) -> None:
        self._window.close()
