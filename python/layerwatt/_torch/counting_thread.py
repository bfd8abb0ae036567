"""Marks the thread on which `count()` is running a model's copy, so that profiles ignore it."""

from __future__ import annotations

import threading

from layerwatt._torch.patching import Function


class _CountingThread(threading.local):
    call: Function | None = None  # While this thread counts, it handles each module call.


counting_thread = _CountingThread()
