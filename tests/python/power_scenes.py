"""A GPU with known power, its trace, and the log that a sensor would give of it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import layerwatt
from traces import kineto, launch, mark

NOON = 1_735_732_800  # 1 January 2025, UTC. The trace starts then.
MARGIN_MS = 5000


@dataclass
class Scene:
    """Steps of `busy_ms` and then `pause_ms`. Some more run untraced, before and after."""

    steps: int = 2
    busy_ms: int = 200
    pause_ms: int = 50
    steps_before: int = 0
    steps_after: int = 0
    break_ms: int = 0  # The job rests this long on both sides of the trace.
    busy_watts: float = 300
    idle_watts: float = 60

    @property
    def length_ms(self) -> int:
        return self.steps * (self.busy_ms + self.pause_ms)

    @property
    def joules(self) -> float:
        step = self.busy_ms * self.busy_watts + self.pause_ms * self.idle_watts
        return self.steps * step / 1000

    def trace(self, devices: tuple[int, ...] = (0,), start: float = NOON) -> bytes:
        events = []
        for step in range(self.steps):
            at = 1000 * step * (self.busy_ms + self.pause_ms)
            events.append(mark(f"ProfilerStep#{step}", at, 1000 * (self.busy_ms + self.pause_ms)))
            for device in devices:
                events += launch("gemm", at + device, at, 1000 * self.busy_ms, device=device)
        return kineto(events, baseTimeNanoseconds=round(start * 1e9))

    def watts(self) -> Any:
        """For each millisecond from MARGIN_MS before the trace until as long after it."""
        ms = np.arange(-MARGIN_MS, self.length_ms + MARGIN_MS)
        step, into = np.divmod(ms, self.busy_ms + self.pause_ms)
        runs = (step >= -self.steps_before) & (step < self.steps + self.steps_after)
        rests = (np.abs(ms - self.length_ms / 2) - self.length_ms / 2 < self.break_ms) & (
            (ms < 0) | (ms >= self.length_ms)
        )
        return np.where(runs & ~rests & (into < self.busy_ms), self.busy_watts, self.idle_watts)

    def readings(
        self,
        window_ms: int = 1000,
        poll_ms: int = 100,
        phase_ms: int = 0,
        lag_ms: int = 0,
        after_ms: int = 2500,
    ) -> list[tuple[float, float]]:
        """The Unix time and watts of each poll of a noisy sensor that updates every 100 ms."""
        energy = np.concatenate([[0], np.cumsum(self.watts())])
        noise = np.random.default_rng(phase_ms).normal(0, 0.2, len(energy))
        polls = np.arange(-3000, self.length_ms + after_ms + 1, poll_ms)
        ends = (polls - phase_ms) // 100 * 100 + phase_ms - lag_ms + MARGIN_MS
        shown = (energy[ends] - energy[ends - window_ms]) / window_ms + noise[ends]
        return list(zip((NOON + polls / 1000).tolist(), shown.round(2).tolist(), strict=True))

    def log(self, **sensor: int) -> str:
        rows = (f"{time:.3f},{watts}\n" for time, watts in self.readings(**sensor))
        return "timestamp,power_w\n" + "".join(rows)


def report_with(folder: Path, trace: bytes, log: str | bytes, **options: Any) -> dict[str, Any]:
    (folder / "trace.json").write_bytes(trace)
    (folder / "power.csv").write_bytes(log if isinstance(log, bytes) else log.encode())
    report = layerwatt.load(folder / "trace.json", power=folder / "power.csv", **options)
    return report.to_dict()


def codes_in(report: dict[str, Any]) -> set[str]:
    return {one["code"] for one in report["diagnostics"] if one["code"].startswith("power_")}
