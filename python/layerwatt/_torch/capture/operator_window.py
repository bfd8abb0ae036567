"""Records a few steps of a live run with torch.profiler, and stores the trace in the run."""

from __future__ import annotations

import contextlib
import gc
import gzip
import os
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from layerwatt._core import OwnWork, Session, now
from layerwatt._torch import compat
from layerwatt._torch.backends import is_initialized
from layerwatt._torch.capture.graph_captures import GraphCaptures
from layerwatt._torch.patching import Function, Patch, Target

_FEWEST_WARMUP = 3
_MOST_WARMUP = 10
_STARTS = (Target.PROFILER_PREPARE, Target.PROFILER_START)


def _user_is_profiling() -> bool:
    if compat.profiler_is_running():
        return True
    # A profiler that is warming up already holds Kineto but sets no flag, so search for one.
    scheduled = torch.profiler.profile
    return any(
        type(one) is scheduled
        and getattr(one, "current_action", None) is torch.profiler.ProfilerAction.WARMUP
        for one in gc.get_referrers(scheduled)
    )


def _exported(profiler: torch.profiler.profile) -> bytes:
    with tempfile.TemporaryDirectory(prefix="layerwatt-") as folder:
        path = Path(folder, "trace.json")
        profiler.export_chrome_trace(str(path))
        return gzip.compress(path.read_bytes(), 1)


class OperatorWindow:
    """Waits out the warm-up, then records `steps` steps. It gives way to any other profiler."""

    def __init__(self, session: Session, steps: int) -> None:
        self._session = session
        self._own_work = OwnWork(session)
        self._steps = steps
        self._pid = os.getpid()
        self._ends: list[int] = []
        self._profiler: torch.profiler.profile | None = None
        self._thread: int | None = None
        self._header = (0, 0)  # When it began, on the run's clock and on the wall's.
        self._recorded = 0
        self._in_own_work = False
        self.done = False
        self._patches: list[Patch] = []
        self._captures = GraphCaptures(self._before_capture, self._after_capture)
        self._has_replayed = False
        self._traces_capture = False  # The profiler is running for that, and not for the window.
        if not all(target.exists() for target in _STARTS):
            self._give_up(f"the profiler of torch {torch.__version__} cannot be shared safely")
            return
        self._patches = [Patch(target, self._stop_for_other_profiler) for target in _STARTS]
        self._patches += self._captures.patches
        for patch in self._patches:
            patch.apply()

    def step(self) -> None:
        """Call it at the end of each step."""
        # Starting or stopping the profiler would spoil a graph that the job is capturing.
        if self.done or os.getpid() != self._pid or self._captures.is_capturing:
            return
        if self._traces_capture:  # The last of several captures ended on another thread.
            self._after_capture(keeps=False)
        elif self._profiler is None:
            self._ends.append(now())
            if self._is_warm():
                with self._own_work_guarded():
                    self._header = (now(), time.time_ns())
                    if not self._start():
                        self._give_up("another profiler was running")
        elif threading.get_ident() == self._thread:
            self._recorded += 1
            if self._recorded == self._steps:
                self._end("")

    def note_replay(self, graph: object) -> None:
        self._has_replayed = True
        if self._profiler is not None and not self._traces_capture:
            self._captures.note_replay(graph)

    def close(self) -> None:
        """Call it before the run stops. Closing twice is harmless."""
        self._end(f"the run ended in its warm-up, after {len(self._ends)} steps")

    def _is_warm(self) -> bool:
        if len(self._ends) < _FEWEST_WARMUP:
            return False
        first, second, third = self._ends[-3:]
        shorter, longer = sorted((second - first, third - second))
        return longer <= 1.25 * shorter or len(self._ends) >= _MOST_WARMUP

    def _stop_for_other_profiler(self, original: Function) -> Function:
        def start(*args: Any, **kwargs: Any) -> Any:
            if not self._in_own_work:
                self._end("another profiler was started")
            return original(*args, **kwargs)

        return start

    @contextlib.contextmanager
    def _own_work_guarded(self) -> Iterator[None]:
        """Charges the block to the row "profiler", and keeps its failures from the job."""
        self._in_own_work = True
        self._own_work.begin()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                yield
        except Exception as error:  # noqa: BLE001 - the job goes on
            self._give_up(f"torch.profiler failed ({type(error).__name__}: {error})")
        finally:
            self._own_work.end()
            self._in_own_work = False

    def _before_capture(self) -> None:
        if not self.done and os.getpid() == self._pid and self._profiler is None:
            with self._own_work_guarded():
                self._traces_capture = self._start()

    def _after_capture(self, keeps: bool = True) -> bytes | None:
        """The capture's trace, which is empty if the window itself holds the capture."""
        profiler = self._profiler
        if profiler is None or not self._traces_capture:
            return None if profiler is None else b""
        if threading.get_ident() != self._thread:
            return None
        self._profiler, self._traces_capture = None, False
        if self.done or not keeps:
            with contextlib.suppress(Exception):  # The run may have ended, and takes no warning.
                profiler.stop()
            if self.done:
                self._finish()
            return None
        if not self._has_replayed:
            self._ends.clear()  # The job is still being set up.
        with self._own_work_guarded():
            profiler.stop()
            return _exported(profiler)
        return None

    def _start(self) -> bool:
        if _user_is_profiling():
            return False
        activities = [torch.profiler.ProfilerActivity.CPU]
        for device in ("cuda", "xpu"):
            if is_initialized(device):
                activities.append(getattr(torch.profiler.ProfilerActivity, device.upper()))
        profiler = torch.profiler.profile(activities=activities)
        profiler.start()
        self._profiler, self._thread = profiler, threading.get_ident()
        return True

    def _end(self, cause: str) -> None:
        if self.done or os.getpid() != self._pid:
            return
        if self._profiler is None:
            self._give_up(cause)
        elif threading.get_ident() != self._thread:
            self._give_up("torch.profiler can be stopped only by the thread that ran the steps")
        elif self._captures.is_capturing:  # The profiler is stopped when the capture ends.
            self._session.warn("operators_unrecorded", "their window was cut short in a capture")
            self.done = self._traces_capture = True
        else:
            with self._own_work_guarded():
                self._keep(self._profiler)
            self._finish()

    def _keep(self, profiler: torch.profiler.profile) -> None:
        self._profiler = None
        profiler.stop()
        if self._recorded == 0:
            self._give_up("no whole step ran between the warm-up and the end of their window")
            return
        trace = _exported(profiler)
        for capture in self._captures.of_replays():
            self._session.attach("graph capture", capture)
        begin, unix_begin = self._header
        header = f"{begin} {now()} {unix_begin} {self._recorded}\n"
        self._session.attach("operators", header.encode() + trace)

    def _give_up(self, cause: str) -> None:
        self._session.warn("operators_unrecorded", cause)
        self._finish()

    def _finish(self) -> None:
        self.done = True
        self._captures.clear()
        for patch in self._patches:
            patch.remove()
