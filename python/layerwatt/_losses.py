"""Collects a run's losses without making the job wait for them."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from layerwatt import _core
from layerwatt._core import LossKind
from layerwatt._readback import Readback, is_capturing, is_tensor


def _loss_in(output: Any) -> Any:
    """The loss itself, where a module returns more."""
    if isinstance(output, Mapping):
        return output["loss"]
    return output[0] if isinstance(output, tuple) else output


class LossLog:
    """Hands losses to the core in batches. One that cannot be read is reported, never raised."""

    def __init__(self, session: _core.Session, budget: _core.Budget) -> None:
        self._session = session
        self._budget = budget
        self._values = Readback(functools.partial(_give_up, session))
        self.flush = self._values.flush

    def __len__(self) -> int:
        return len(self._values)

    @property
    def forked(self) -> bool:
        return self._values.forked

    def add(self, output: Any, kind: LossKind | None = None) -> None:
        if self.forked:
            return
        time = _core.now()
        try:
            value = _loss_in(output)
            if kind is None:
                trains = getattr(value, "requires_grad", False)
                kind = LossKind.TRAINING if trains else LossKind.EVALUATION
            if is_tensor(value):
                if is_capturing(value):
                    return
                # The mean is a copy too, which the loop's `loss /= n` will not touch.
                value = value.detach()
                value = (value.float() if value.element_size() < 8 else value.double()).mean()
            else:
                value = float(value.mean() if hasattr(value, "mean") else value)
        except Exception as error:  # noqa: BLE001 - the job goes on
            _give_up(self._session, error)
            return
        self._values.add(value, functools.partial(self._store, time, kind))

    def _store(self, time: int, kind: LossKind, value: float) -> None:
        self._session.add_loss(time, value, kind)
        self._budget.add_loss(value, kind)


def _give_up(session: _core.Session, error: Exception) -> None:
    session.warn("losses_unreadable", type(error).__name__)
