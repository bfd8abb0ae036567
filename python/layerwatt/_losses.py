"""Collects loss values in batches, since reading each one from a GPU would stall the job."""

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


def _is_capturing(value: Any) -> bool:
    """Whether the job is capturing a CUDA graph, which our work on the loss would end up in."""
    return bool(value.is_cuda and sys.modules["torch"].cuda.is_current_stream_capturing())


class _Batch:
    """Losses on their way to the host: one transfer for each device, behind its work."""

    def __init__(self, losses: list[tuple[int, LossKind, Any]]) -> None:
        self._losses = losses
        self._copies: list[tuple[list[int], Any]] = []
        self.events: list[Any] = []
        places: dict[object, list[int]] = defaultdict(list)
        for place, (_, _, value) in enumerate(losses):
            if _is_tensor(value):
                places[value.device].append(place)
        for device, together in places.items():
            torch = sys.modules["torch"]
            values = torch.stack([losses[place][2] for place in together])
            if values.is_cuda:
                values = values.to("cpu", non_blocking=True)
                self.events.append(torch.cuda.current_stream(device).record_event())
            self._copies.append((together, values))

    def read(self) -> list[tuple[int, LossKind, float]]:
        for event in self.events:
            event.synchronize()
        numbers: dict[int, float] = {}
        for together, values in self._copies:
            numbers.update(zip(together, values.tolist(), strict=True))
        return [
            (time, kind, float(numbers.get(place, value)))
            for place, (time, kind, value) in enumerate(self._losses)
        ]


class LossLog:
    """Hands losses to the core in batches. One that cannot be read is reported, never raised."""

    def __init__(self, session: _core.Session, budget: _core.Budget) -> None:
        self._session = session
        self._budget = budget
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._pending: list[tuple[int, LossKind, Any]] = []
        self._in_transfer: _Batch | None = None

    def __len__(self) -> int:
        return len(self._pending)

    @property
    def forked(self) -> bool:
        """Whether this is a forked child, in which a lock may never be released."""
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
                if _is_capturing(value):
                    return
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
            self.flush(wait=False)

    def flush(self, wait: bool = True) -> None:
        """Without `wait`, losses on a CUDA device start their transfer, and are read next time."""
        if self.forked:
            return
        with self._lock:
            pending, self._pending = self._pending, []
            earlier, self._in_transfer = self._in_transfer, None
            try:
                self._store(earlier)
                batch = _Batch(pending)
                if batch.events and not wait:
                    self._in_transfer = batch
                else:
                    self._store(batch)
            except Exception as error:  # noqa: BLE001 - the job goes on
                self._give_up(error)

    def _store(self, batch: _Batch | None) -> None:
        for time, kind, value in batch.read() if batch else ():
            self._session.add_loss(time, value, kind)
            self._budget.add_loss(value, kind)

    def _give_up(self, error: Exception) -> None:
        self._session.warn("losses_unreadable", type(error).__name__)
