"""Checks layerwatt's whole GPU path on an idle NVIDIA card, with no network, in about 4 minutes.

It saves its runs, a trace with its power log, and raw sensor readings. The exit status is 1 if a
check fails. It only reads the card, and changes none of its settings.
"""

import argparse
import importlib.util
import os
import sys
import tempfile
import time
import traceback
from pathlib import Path
from typing import Any

from gpu import offline

# Those that use torch.profiler come last, as it may leave its tracing library attached.
CHECKS = (
    "total_energy",
    "disturbance",
    "attribution",
    "benchmark",
    "overhead",
    "raw_readings",
    "launch_bound",
    "mixed_precision",
    "lstm",
    "compiled",
    "cuda_graph",
    "graph_window",
    "backward_elapsed_time",
    "operator_window",
    "layer_times",
    "trace_with_power",
)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=int, default=0, help="the CUDA device's index")
    parser.add_argument("--out", type=Path, help="an empty folder for what it saves")
    parser.add_argument(
        "--only",
        nargs="+",
        choices=CHECKS,
        default=CHECKS,
        metavar="CHECK",
        help="some of: %(choices)s",
    )
    parser.add_argument(
        "--fetch", type=Path, metavar="FOLDER", help="only download the wheels that --wheels needs"
    )
    parser.add_argument(
        "--wheels",
        type=Path,
        metavar="FOLDER",
        help="first build this checkout with them, into build/gpu-check unless it is there",
    )
    parser.add_argument("--dry-run", action="store_true", help="try this script's logic on the CPU")
    options = parser.parse_args()
    if options.wheels and not any(options.wheels.glob("*.whl")):
        parser.error(f"{options.wheels} holds no wheels. Fill it with --fetch.")
    if options.out and options.out.exists() and any(options.out.iterdir()):
        parser.error(f"{options.out} is not empty.")
    if not (options.fetch or options.wheels or importlib.util.find_spec("layerwatt")):
        parser.error("layerwatt is not installed. Install it, or give --wheels.")
    return options


def make_checks(options: argparse.Namespace, out: Path) -> Any:
    import torch
    from gpu.card import Card, CpuTime
    from gpu.model_checks import ModelChecks

    if options.dry_run:
        os.environ["LAYERWATT_SYSFS"] = str(out)
        print("DRY RUN on the CPU, with estimated energy. It says nothing about any GPU.")
        return ModelChecks(torch.device("cpu"), CpuTime(), out)
    if not 0 <= options.device < torch.cuda.device_count():
        sys.exit(f"torch finds no CUDA device {options.device}. --dry-run needs none.")
    torch.cuda.set_device(options.device)
    facts = torch.cuda.get_device_properties(options.device)
    print(f"{facts.name}, torch {torch.__version__}")
    # Before torch 2.5 there is no UUID to go by, and NVML's first card is taken.
    card = Card(str(getattr(facts, "uuid", "")))
    return ModelChecks(torch.device("cuda", options.device), card, out)


def main() -> int:
    options = parse_options()
    if options.fetch:
        offline.fetch(options.fetch)
        return 0
    if options.wheels:
        sys.path.insert(0, str(offline.build(options.wheels, offline.CHECKOUT / "build/gpu-check")))
    out = options.out or Path(tempfile.mkdtemp(prefix="gpu-check-"))
    out.mkdir(parents=True, exist_ok=True)
    checks, start = make_checks(options, out), time.monotonic()
    failed = crashed = False
    for name in options.only:
        try:
            passed, figures = getattr(checks, name)()
        except Exception:  # noqa: BLE001 - the card may not be had again, so the others go on
            passed, figures, crashed = False, traceback.format_exc().strip(), True
        failed |= passed is False
        word = "dry run: " * options.dry_run + {True: "PASS", False: "FAIL", None: "NOTE"}[passed]
        print(f"{word} {name.replace('_', ' ')}: " + figures.replace("\n", "\n    "), flush=True)
    print(f"It took {time.monotonic() - start:.0f} s. Its files are in {out}.")
    return int(crashed if options.dry_run else failed)


if __name__ == "__main__":
    sys.exit(main())
