"""One live session and what feeds it, shared by `profile` and `GA`."""

from __future__ import annotations

import atexit
import logging
import os
from collections.abc import Collection
from typing import TYPE_CHECKING, ClassVar, SupportsFloat, SupportsIndex

from layerwatt import _core
from layerwatt._extras import require
from layerwatt._losses import LossLog

if TYPE_CHECKING:
    from torch import nn

    from layerwatt._count import Rules
    from layerwatt._torch.watcher import Watcher


def watch(
    model: nn.Module | None,
    loss: nn.Module | None,
    count: bool = False,
    rules: Rules | None = None,
    operators: int = 0,
    sample: float = 1,
) -> Watcher:
    require("torch", "Profiling a model", "torch")
    from layerwatt._torch.user_rules import UserRules
    from layerwatt._torch.watcher import Watcher

    return Watcher(model, loss, UserRules(rules) if count else None, operators, sample)


class Recording:
    """Starts at once, and stops when told to or when the interpreter exits."""

    open: ClassVar[list[Recording]] = []  # Oldest first.

    def __init__(
        self,
        watcher: Watcher | None,
        grid: _core.Grid,
        path: str | os.PathLike[str] | None = None,
        watts_per_core: float | None = None,
        disabled: Collection[str] = (),
    ) -> None:
        self.budget = _core.Budget()
        self.session = _core.Session(
            path,
            watts_per_core,
            grid,
            "cpu" in disabled,
            "ram" in disabled,
            "gpu" in disabled,
            self.budget,
        )
        self.losses = LossLog(self.session, self.budget)
        self.stopped = False
        self._watcher = watcher
        try:
            atexit.register(self.stop)
            Recording.open.append(self)
            if watcher is not None:
                watcher.attach(self.session, self.losses.add)
        except BaseException:
            self.stop()
            raise

    def analyze(self) -> _core.Analysis:
        if self._watcher is not None:
            self._watcher.refresh()
        self.losses.flush()
        return self.session.analyze()

    def should_stop(self, joules: float | None, joules_per_loss: float | None, window: int) -> bool:
        limits = [limit for limit in (joules, joules_per_loss) if limit is not None]
        if not isinstance(window, SupportsIndex) or not all(
            isinstance(limit, SupportsFloat) for limit in limits
        ):
            raise TypeError("The limits must be numbers, and window a whole number.")
        if self.losses.forked:
            return False
        if joules_per_loss is not None and len(self.losses) >= window:
            self.losses.flush()
        self.session.gather_readings()
        return self.budget.exceeded(joules, joules_per_loss, max(window, 0))

    def stop(self) -> None:
        is_first_stop = not self.stopped
        watcher, self._watcher = self._watcher, None
        try:
            if watcher is not None:
                watcher.detach()
            self.losses.flush()
        finally:
            if self in Recording.open:
                Recording.open.remove(self)
            self.session.stop()
            self.stopped = True
            atexit.unregister(self.stop)
        if is_first_stop and (failure := self.session.write_failure()):
            logging.getLogger("layerwatt").warning("layerwatt: %s", failure)
