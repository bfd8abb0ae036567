"""Times the whole report on a trace against json.load alone, and takes its peak memory at 1 GB.

Usage: traces.py TRACE.json[.gz], on an otherwise idle machine. It writes 1 GB of temporary files.
"""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

PROGRAM = shutil.which("layerwatt") or str(Path(sys.executable).with_name("layerwatt"))
GIGABYTE = 10**9
REPEATS = 9


def report(path: Path) -> None:
    subprocess.run(
        [PROGRAM, "report", path, "--format", "json"], check=True, stdout=subprocess.PIPE
    )


def fastest(action: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        kept = action()  # Freeing what json.load built is not counted against it.
        times.append(time.perf_counter() - start)
        del kept
    return min(times)


def compare(name: str, path: Path, opener: Callable[..., object]) -> None:
    def load() -> object:
        with opener(path, "rb") as file:
            return json.load(file)

    ours, theirs = fastest(lambda: report(path)), fastest(load)
    print(f"{name}: report {ours:.3f} s, json.load {theirs:.3f} s, ratio {ours / theirs:.2f}")


def tile(text: bytes, path: Path) -> None:
    """Repeats a trace's events, each copy 100 s later and with links of its own."""
    start = text.index(b"[", text.index(b'"traceEvents"')) + 1
    end = max(found.start() for found in re.finditer(rb"\}\s*\]", text)) + 1
    pieces = re.split(rb'("(?:ts|id|correlation|Sequence number)": ?)(\d+)', text[start:end])
    numbers = [int(number) for number in pieces[2::3]]
    with path.open("wb") as file:
        file.write(text[:start])
        for copy in range(GIGABYTE // (end - start) + 1):
            pieces[2::3] = [b"%d" % (number + copy * 10**8) for number in numbers]
            file.write(b"," * (copy > 0) + b"".join(pieces))
        file.write(text[end:])


def write_terse(path: Path) -> None:
    """The hardest case for memory: launches and kernels with no argument but their link."""
    call = '{"ph":"X","cat":"cuda_runtime","name":"cudaLaunchKernel","pid":9,"tid":9,'
    kernel = '{"ph":"X","cat":"kernel","name":"gemm","pid":0,"tid":7,'
    rest = '"ts":%d,"dur":5,"args":{"correlation":%d}},\n'
    pair = call + rest + kernel + rest
    with path.open("w") as file:
        file.write('{"traceEvents":[')
        first = 0
        while file.tell() < GIGABYTE:
            links = range(first, first := first + 100_000)
            file.write("".join(pair % (10 * link, link, 10 * link + 3, link) for link in links))
        file.write("]}")


def peak(name: str, path: Path) -> None:
    # A child's peak starts from its parent's size, so a small Python stands between.
    code = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=-3);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    start = time.perf_counter()
    command = [sys.executable, "-c", code, PROGRAM, "report", path, "--format", "json"]
    kilobytes = int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    print(
        f"{name}, {os.path.getsize(path) / GIGABYTE:.2f} GB: peak {kilobytes * 1024 / 1e6:.0f} MB, "
        f"{time.perf_counter() - start:.1f} s"
    )


def main() -> None:
    text = Path(sys.argv[1]).read_bytes()
    text = gzip.decompress(text) if text.startswith(b"\x1f\x8b") else text
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace")
        path.write_bytes(text)
        compare(f"Plain, {len(text) / 1e6:.0f} MB", path, open)
        path.write_bytes(gzip.compress(text, 6))
        compare("Gzipped", path, gzip.open)
        tile(text, path)
        peak("Repeated", path)
        write_terse(path)
        peak("Terse", path)


if __name__ == "__main__":
    main()
