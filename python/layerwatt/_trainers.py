"""What the Lightning and Hugging Face callbacks share: their profiles, and figures to log."""

from __future__ import annotations

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from layerwatt import _core
from layerwatt._report import Report
from layerwatt._run import Run, profile

if TYPE_CHECKING:
    from torch import nn

VALIDATION = "validation"

# A GPU's counter moves ten times a second, so a mean over less time would be mostly noise.
_POWER_WINDOW_NS = 1_000_000_000


class EnergyReading(NamedTuple):
    """The energy so far, by the sensors' latest readings."""

    time: int
    joules: float | None = None
    source: str | None = None  # None at the start of the run, which is 0 by any source.

    def since(self, earlier: EnergyReading) -> float | None:
        """Unknown if the counter has not moved, or has replaced the estimate meanwhile."""
        if self.joules is None or earlier.joules is None:
            return None
        comparable = earlier.source in (None, self.source)
        return self.joules - earlier.joules if comparable and self.joules > earlier.joules else None


def _warn(message: str, *values: object) -> None:
    logging.getLogger("layerwatt").warning(f"layerwatt: {message}", *values)


class TrainingProfiler:
    """Profiles one training run after another. Only the constructor and `report` raise, and
    nothing waits for another rank."""

    def __init__(self, path: str | os.PathLike[str] | None, options: dict[str, Any]) -> None:
        profile(None, path, **options)  # Bad arguments fail here, and not once the job is running.
        self._path = None if path is None else Path(path)
        self._options = options
        self._count = 0
        self._run: Run | None = None
        self.running: Run | None = None
        self._rank = ""
        self._last_power = EnergyReading(0)

    def __getstate__(self) -> dict[str, Any]:
        """Trainers are pickled to start their workers, and a run stays with its process."""
        return vars(self) | {"_run": None, "running": None}

    def start(self, model: nn.Module, rank: int, world_size: int) -> None:
        self.stop()
        self._count += 1
        self._rank = f"rank{rank}_" if world_size > 1 else ""
        path = self._path
        if path is not None and self._count > 1:
            path = path.parent / f"{path.stem}-{self._count}{path.suffix}"
        stored = None if path is None else self._open(model, path)
        self._run = self.running = stored or self._open(model, None)
        self._last_power = EnergyReading(_core.now(), 0)

    def _open(self, model: nn.Module, path: Path | None) -> Run | None:
        try:
            return profile(model, path, **self._options).__enter__()
        except Exception as error:  # noqa: BLE001 - the job goes on
            _warn("This fit is not %s. %s", "profiled" if path is None else "stored", error)
            return None

    def stop(self) -> None:
        run, self.running = self.running, None
        try:
            if run is not None:
                run.__exit__()
        except Exception as error:  # noqa: BLE001 - the job goes on
            _warn("The profile of this fit may be incomplete. %s", error)

    def report(self) -> Report:
        if self._run is None:
            raise RuntimeError(
                "This callback has profiled no training in this process. If workers did it, give "
                "the callback a path and open that with layerwatt.load(). For other work, use "
                "`with layerwatt.profile(model) as run:`."
            )
        return self._run.report()

    def read_energy(self) -> EnergyReading:
        recording = None if self.running is None else self.running._started()
        if recording is None or recording.losses.forked:
            return EnergyReading(_core.now())
        recording.session.gather_readings()
        return EnergyReading(_core.now(), *recording.budget.spent())

    def totals(self) -> dict[str, float]:
        """The joules so far, and the mean watts since they were last given."""
        now = self.read_energy()
        figures = self._named(now, "joules", now.joules or None)
        elapsed = now.time - self._last_power.time
        if now.joules and elapsed >= _POWER_WINDOW_NS:
            joules = now.since(self._last_power)
            figures |= self._named(now, "watts", joules and joules / elapsed * 1e9)
            self._last_power = now
        return figures

    def cost_since(self, earlier: EnergyReading) -> dict[str, float]:
        now = self.read_energy()
        return self._named(now, "joules", now.since(earlier))

    def _named(self, reading: EnergyReading, unit: str, value: float | None) -> dict[str, float]:
        return {} if value is None else {f"{self._rank}{reading.source}_{unit}": value}
