"""A recording in which a framework's own profiler says what ran, and the sensors what that cost."""

from __future__ import annotations

import atexit
import gzip
import logging
import os
import time
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from layerwatt._core import GraphWork, Session
from layerwatt._grid import Grid, to_core
from layerwatt._recording import Recording
from layerwatt._report import Report

_log = logging.getLogger("layerwatt")
_Self = TypeVar("_Self", bound="TracedProfile")


def _traces_in(logdir: Path) -> set[tuple[int, Path]]:
    found = logdir.glob("plugins/profile/*/*.xplane.pb")
    return {(path.stat().st_mtime_ns, path) for path in found}


class TracedProfile:
    """A subclass drives the profiler of one framework, which allows one profile at a time."""

    _framework: ClassVar[str]  # As its module is named.
    _open: ClassVar[Any] = None  # Each subclass gets its own.

    def __init__(
        self,
        logdir: str | os.PathLike[str],
        model: Any,
        grid: Grid | None,
        watts_per_core: float | None,
    ) -> None:
        if "://" in os.fspath(logdir):
            raise ValueError(f"logdir cannot be {logdir!r}. Give a folder on this machine.")
        self._logdir = Path(logdir).absolute()
        self._take_model(model)
        self._grid = to_core(grid)
        self._watts_per_core = watts_per_core
        self._recording: Recording | None = None
        self._report: Report | None = None

    def _take_model(self, model: Any) -> None:
        raise NotImplementedError

    def _start_profiler(self) -> None:
        raise NotImplementedError

    def _stop_profiler(self) -> None:
        """Writes the trace into the log folder."""
        raise NotImplementedError

    def _wait_for_work(self) -> None:
        """Returns once the work that the job has queued is done."""

    def _read(self, trace: bytes, session: Session) -> tuple[bytes, GraphWork]:
        """Describes the model, and gives the trace to keep and the work that was done in it."""
        raise NotImplementedError

    def _warn_of_lost_trace(self, session: Session, error: Exception) -> str:
        raise NotImplementedError

    def __enter__(self: _Self) -> _Self:
        if self._recording is not None:
            raise RuntimeError("This profile has already started. Make another.")
        if self._open is not None:
            raise RuntimeError(
                f"A profile is already open. Call layerwatt.{self._framework}.stop() first."
            )
        self._logdir.mkdir(parents=True, exist_ok=True)
        self._pid = os.getpid()
        self._path = self._logdir / f"recording-{self._pid}-{time.time_ns()}.lw"
        self._wait_for_work()
        self._start_profiler()
        try:
            self._recording = Recording(None, self._grid, self._path, self._watts_per_core)
        except BaseException:
            self._stop_profiler()
            raise
        type(self)._open = self
        atexit.register(self._stop)
        for problem in self._recording.session.problems:
            _log.warning("layerwatt: %s", problem)
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def report(self) -> Report:
        """The report, once the profile has stopped: the framework gives its trace only then."""
        if self._recording is None or self._open is self:
            raise RuntimeError("There is no report until the profile has run and stopped.")
        if self._report is None:
            self._report = Report(self._recording.analyze())
        return self._report

    @classmethod
    def _stop_open(cls) -> Report:
        opened: TracedProfile | None = cls._open
        if opened is None:
            raise RuntimeError(
                f"No profile is open. Call layerwatt.{cls._framework}.start(logdir) first."
            )
        opened._stop()
        return opened.report()

    def _stop(self) -> None:
        if self._open is not self or self._recording is None:
            return
        type(self)._open = None
        atexit.unregister(self._stop)
        if os.getpid() != self._pid:
            return
        try:
            self._wait_for_work()
        finally:
            self._recording.stop()  # First, so that the run does not pay for writing the trace.
            session = self._recording.session
            try:
                self._keep_trace(session)
            except Exception as error:  # noqa: BLE001 - the job goes on
                _log.warning("layerwatt: %s", self._warn_of_lost_trace(session, error))

    def _keep_trace(self, session: Session) -> None:
        try:
            earlier = _traces_in(self._logdir)
        finally:
            self._stop_profiler()
        written = _traces_in(self._logdir) - earlier
        if not written:
            raise FileNotFoundError(f"nothing new is in {self._logdir}")
        # Other hosts may share the folder.
        own = {one for one in written if one[1].name.startswith(os.uname().nodename + ".")}
        _, path = max(own or written)
        trace, work = self._read(path.read_bytes(), session)
        session.attach("trace", gzip.compress(trace, 1))
        session.attach("graph", work.encode())
        # Beside its trace, the run is found by whoever opens the log folder.
        place = path.with_name(path.name.removesuffix(".xplane.pb") + ".lw")
        if place.exists():  # The profiler reuses the folder of a profile from the same second.
            place.rename(place.with_name(f"earlier-{time.time_ns()}.lw"))
        self._path.rename(place)
