"""Keeps losses without reading them, since reading one from a GPU waits for the whole step."""

from __future__ import annotations

import os
import sys
import threading
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from layerwatt import _core
from layerwatt._core import LossKind

_MOST_PENDING = 512
_LONGEST_WAIT_NS = 30_000_000_000


def _is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _loss_in(output: Any) -> Any:
    """The loss itself, where a module returns more."""
    if isinstance(output, Mapping):
        return output["loss"]
    return output[0] if isinstance(output, tuple) else output


def _read(values: list[Any]) -> list[float]:
    """Reads all the tensors on a device in one transfer."""
    places: dict[object, list[int]] = defaultdict(list)
    for place, value in enumerate(values):
        if _is_tensor(value):
            places[value.device].append(place)
    for together in places.values():
        numbers = sys.modules["torch"].stack([values[place] for place in together]).tolist()
        for place, number in zip(together, numbers, strict=True):
            values[place] = number
    return [float(value) for value in values]


class LossLog:
    """Hands losses to the core in batches. One that cannot be read is reported, never raised."""

    def __init__(self, session: _core.Session, budget: _core.Budget) -> None:
        self._session = session
        self._budget = budget
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._pending: list[tuple[int, LossKind, Any]] = []

    def __len__(self) -> int:
        return len(self._pending)

    @property
    def forked(self) -> bool:
        """Whether this is a forked child, in which the locks may be held for good."""
        return os.getpid() != self._pid

    def add(self, output: Any, kind: LossKind | None = None) -> None:
        if self.forked:
            return
        time = _core.now()
        try:
            value = _loss_in(output)
            if kind is None:
                trains = getattr(value, "requires_grad", False)
                kind = LossKind.TRAINING if trains else LossKind.EVALUATION
            if _is_tensor(value):
                # The mean is a copy too, which the loop's `loss /= n` will not touch.
                value = value.detach()
                value = (value.float() if value.element_size() < 8 else value.double()).mean()
            else:
                value = float(value.mean() if hasattr(value, "mean") else value)
        except Exception as error:  # noqa: BLE001 - the job goes on
            self._give_up(error)
            return
        with self._lock:
            self._pending.append((time, kind, value))
            due = len(self) >= _MOST_PENDING or time - self._pending[0][0] > _LONGEST_WAIT_NS
        if due:
            self.flush()

    def flush(self) -> None:
        if self.forked:
            return
        with self._lock:
            pending, self._pending = self._pending, []
            try:
                values = _read([value for _, _, value in pending])
            except Exception as error:  # noqa: BLE001 - the job goes on
                self._give_up(error)
                return
            for (time, kind, _), value in zip(pending, values, strict=True):
                self._session.add_loss(time, value, kind)
                self._budget.add_loss(value, kind)

    def _give_up(self, error: Exception) -> None:
        self._session.warn(
            f"Some losses could not be read as numbers ({type(error).__name__}) and were left out. "
            "Give a number or a tensor."
        )
