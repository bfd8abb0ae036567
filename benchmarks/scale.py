"""Measures a long recording, a long run's report and a large model, each at a tenth too.

It needs an otherwise idle machine, and 1 GB for temporary files.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path


def allocated_megabytes() -> float:
    """Without the pages of libraries, which the system takes back when it likes."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return sum(int(status[name].split()[0]) for name in ("RssAnon", "VmSwap")) * 1024 / 1e6


def report(path: Path, form: str) -> tuple[str, float, float]:
    """What the program prints, its seconds and its peak megabytes."""
    began = time.perf_counter()
    command = ["layerwatt", "report", path, "--format", form]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"The report on {path} failed.")
    return output, time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6


def record_steps(path: Path, steps: int) -> None:
    import torch
    from torch import nn

    import layerwatt

    torch.set_num_threads(1)
    model, loss = nn.Sequential(nn.Linear(2, 2), nn.Tanh()), nn.MSELoss()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batch = torch.ones(1, 2)
    memory = {}
    with layerwatt.profile(model, path, loss=loss):
        for step in range(1, steps + 1):
            optimizer.zero_grad()
            loss(model(batch), batch).backward()
            optimizer.step()
            if step in (steps // 100, steps // 10, steps // 2, steps):
                memory[step] = allocated_megabytes()
    for step, megabytes in memory.items():
        print(f"Recording: {megabytes:.1f} MB after {step:,} steps")


def record_modules(path: Path, modules: int) -> None:
    import torch
    from torch import nn

    import layerwatt

    torch.set_num_threads(1)
    blocks = [
        nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8), nn.LayerNorm(8))
        for _ in range(modules // 5)
    ]
    model = nn.Sequential(*blocks)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with layerwatt.profile(model, path) as run:
        for _ in range(20):
            optimizer.zero_grad()
            model(torch.ones(4, 8)).sum().backward()
            optimizer.step()
        began = time.perf_counter()
    ended = time.perf_counter()
    rows = run.report().to_dict()["layers"]
    if len(rows) != 2 * (modules + 1) or rows[0]["macs"] is None:
        sys.exit("The report is wrong.")
    print(
        f"{modules:,} modules: closing takes {ended - began:.1f} s; "
        f"the report {time.perf_counter() - ended:.1f} s"
    )


def apart(work: Callable[[Path, int], None], path: Path, size: int) -> None:
    """A child's peak memory starts at its parent's, so this process never loads torch."""
    child = multiprocessing.Process(target=work, args=(path, size))
    child.start()
    child.join()
    if child.exitcode != 0:
        sys.exit(child.exitcode)


def show_reports(label: str, path: Path) -> dict:
    text, seconds, megabytes = report(path, "json")
    _, page_seconds, page_megabytes = report(path, "html")
    size = sum(file.stat().st_size for file in path.iterdir()) / 1e6
    print(
        f"{label}, in {size:.1f} MB: JSON takes {seconds:.1f} s and {megabytes:.0f} MB, "
        f"the page {page_seconds:.1f} s and {page_megabytes:.0f} MB",
        flush=True,
    )
    return json.loads(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("long_run", help="the program built from long_run.cpp")
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--spans", type=int, default=100_000_000)
    parser.add_argument("--modules", type=int, default=5_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for spans in filter(None, (options.spans // 10, options.spans)):
            path = Path(folder, f"spans-{spans}")
            subprocess.run([options.long_run, path, str(spans)], check=True)
            rows = show_reports(f"{spans:,} simulated spans", path)["layers"]
            if sum(row["calls"] for row in rows) < spans:
                sys.exit("The report is wrong.")
        if options.steps:
            path = Path(folder, "steps")
            apart(record_steps, path, options.steps)
            if show_reports(f"{options.steps:,} steps", path)["steps"]["count"] != options.steps:
                sys.exit("The report is wrong.")
        for modules in filter(None, (options.modules // 10, options.modules)):
            path = Path(folder, f"modules-{modules}")
            apart(record_modules, path, modules)
            show_reports(f"{modules:,} modules", path)


if __name__ == "__main__":
    main()
