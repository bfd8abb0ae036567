"""Brings numbers from a device in batches, since reading each one at once would stall the job."""

from __future__ import annotations

import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from layerwatt import _core

_MOST_PENDING = 512
_LONGEST_WAIT_NS = 30_000_000_000

# A number or a tensor of one element, and what takes it once it has been read.
_Entry = tuple[Any, Callable[[float], None]]


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_capturing(value: Any) -> bool:
    """Whether the job is capturing a CUDA graph, which our work on the value would end up in."""
    return bool(value.is_cuda and sys.modules["torch"].cuda.is_current_stream_capturing())


class _Transfer:
    """Values on their way to the host: one copy for each device, behind its work."""

    def __init__(self, entries: list[_Entry]) -> None:
        self.entries = entries
        self._copies: list[tuple[list[int], Any]] = []
        self.events: list[Any] = []
        places: dict[object, list[int]] = defaultdict(list)
        for place, (value, _) in enumerate(entries):
            if is_tensor(value) and value.is_cuda:
                places[value.device].append(place)
        for device, together in places.items():
            torch = sys.modules["torch"]
            values = torch.stack([entries[place][0] for place in together])
            self._copies.append((together, values.to("cpu", non_blocking=True)))
            self.events.append(torch.cuda.current_stream(device).record_event())

    def wait(self) -> dict[int, float]:
        """The copied numbers, by their places among the entries."""
        for event in self.events:
            event.synchronize()
        numbers: dict[int, float] = {}
        for together, values in self._copies:
            numbers.update(zip(together, values.tolist(), strict=True))
        return numbers


class Readback:
    """Reads values in their order. One that cannot be read goes to `on_error`, and alone."""

    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        self._on_error = on_error
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._pending: list[_Entry] = []
        self._oldest = 0
        self._in_transfer: _Transfer | None = None

    def __len__(self) -> int:
        return len(self._pending)

    @property
    def forked(self) -> bool:
        """Whether this is a forked child, in which a lock may never be released."""
        return os.getpid() != self._pid

    def add(self, value: Any, take: Callable[[float], None]) -> None:
        if self.forked:
            return
        time = _core.now()
        with self._lock:
            self._oldest = self._oldest if self._pending else time
            self._pending.append((value, take))
            due = len(self) >= _MOST_PENDING or time - self._oldest > _LONGEST_WAIT_NS
        if due:
            self.flush(wait=False)

    def flush(self, wait: bool = True) -> None:
        """Without `wait`, values on a CUDA device start their transfer, and are read next time."""
        if self.forked:
            return
        with self._lock:
            pending, self._pending = self._pending, []
            earlier, self._in_transfer = self._in_transfer, None
            if earlier is not None:
                self._hand_over(earlier.entries, earlier)
            transfer = None
            try:
                transfer = _Transfer(pending)
            except Exception as error:  # noqa: BLE001 - they are then read one by one
                self._on_error(error)
            if transfer is not None and transfer.events and not wait:
                self._in_transfer = transfer
            else:
                self._hand_over(pending, transfer)

    def _hand_over(self, entries: list[_Entry], transfer: _Transfer | None) -> None:
        copied: dict[int, float] | None = None
        for place, (value, take) in enumerate(entries):
            try:
                if copied is None:
                    copied = {}  # It stays so if the wait fails.
                    copied = transfer.wait() if transfer is not None else {}
                number: Any = copied.get(place, value)
                take(float(number))
            except Exception as error:  # noqa: BLE001 - the job goes on
                self._on_error(error)
