"""The processor's peak rates, which are measured once for each machine and number of threads."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
from pathlib import Path

from layerwatt import _core
from layerwatt._torch.adapter_build import cache_folders

Peaks = tuple[float, float, int]  # FLOP/s, bytes a second, and the threads that gave them.


def _file_name(threads: int) -> str:
    """Machines that share a home folder have a file each, unless they have the same processor."""
    description = os.uname().machine
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open(errors="replace") as lines:
        first = list(iter(lambda: lines.readline().strip(), ""))
        description += "".join(one for one in first if one.startswith(("model", "CPU", "flags")))
    usable = min(threads, len(os.sched_getaffinity(0)))
    return f"processor-{hashlib.sha256(description.encode()).hexdigest()[:16]}-{usable}.json"


@functools.cache
def peaks(threads: int) -> Peaks | None:
    """Call it before recording starts: the first time, it takes about a tenth of a second."""
    files = (folder / "peaks" / _file_name(threads) for folder in cache_folders())
    measured = None
    for file in files:
        with contextlib.suppress(OSError, ValueError, TypeError):
            flops, bandwidth, used = json.loads(file.read_text())
            return float(flops), float(bandwidth), abs(int(used))
        with contextlib.suppress(OSError, MemoryError, RuntimeError):  # No room, or no threads.
            measured = measured or _core.measure_processor(threads)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(measured))
            break
    return measured
