"""Keeps a trace of each CUDA graph's capture, which alone tells whose its kernels are."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from layerwatt._torch import compat
from layerwatt._torch.patching import Function, Target

# Tracing a capture takes a moment, and a server may capture thousands.
_MOST_TRACED = 100


@compat.uncompiled
def _may_trace() -> bool:
    # With graphs about, CUPTI can crash when it starts again after a teardown.
    return os.environ.get("TEARDOWN_CUPTI") != "1" and not compat.graph_annotations_are_on()


class GraphCaptures:
    """`start` begins a trace. `stop` gives it, or None if there is none. Neither raises."""

    def __init__(self, start: Callable[[], None], stop: Callable[[], bytes | None]) -> None:
        self._start, self._stop = compat.uncompiled(start), compat.uncompiled(stop)
        self._open: set[int] = set()
        self._begun = 0
        self._traces: dict[int, bytes] = {}  # By the graph's id.
        self._replayed: dict[bytes | None, None] = {}  # An ordered set.
        self.patches = [
            compat.uncompiled_patch(Target.CAPTURE_BEGIN, self._wrap_begin),
            compat.uncompiled_patch(Target.CAPTURE_END, self._wrap_end),
        ]

    @property
    def is_capturing(self) -> bool:
        return bool(self._open)

    def note_replay(self, graph: object) -> None:
        self._replayed[self._traces.get(id(graph))] = None

    def of_replays(self) -> list[bytes]:
        """Nothing unless all are known, since a graph could be taken for another of equal size."""
        return [] if None in self._replayed else [one for one in self._replayed if one]

    def clear(self) -> None:
        self._traces.clear()
        self._replayed.clear()

    def _wrap_begin(self, original: Function) -> Function:
        def begin(graph: object, /, *args: Any, **kwargs: Any) -> Any:
            if id(graph) in self._open:  # It will refuse, and the capture goes on.
                return original(graph, *args, **kwargs)
            self._begun += 1
            if not self._open and self._begun <= _MOST_TRACED and _may_trace():
                self._start()
            self._open.add(id(graph))
            try:
                return original(graph, *args, **kwargs)
            except BaseException:
                self._close(graph)
                raise

        return begin

    def _wrap_end(self, original: Function) -> Function:
        def end(graph: object, /, *args: Any, **kwargs: Any) -> Any:
            try:
                return original(graph, *args, **kwargs)
            finally:
                self._close(graph)

        return end

    @compat.never_compile
    def _close(self, graph: object) -> None:
        if id(graph) not in self._open:
            return
        self._open.discard(id(graph))
        self._traces.pop(id(graph), None)
        # Stopping a trace waits for the device, which would spoil another thread's capture.
        if not self._open and (trace := self._stop()) is not None:
            self._traces[id(graph)] = trace
