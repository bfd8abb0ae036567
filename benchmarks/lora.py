"""Times examples/lora.py from start to exit, bare and under `layerwatt run`, and checks its MACs.

The two take turns at going first. One untimed run of each fills the caches and builds the adapter.
It needs an otherwise idle machine.
"""

import argparse
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import transformers

import layerwatt

ROOT = Path(__file__).parents[1]
SCRIPT = ROOT / "examples" / "lora.py"


def run_script(*prefix: str | Path) -> tuple[float, str]:
    """Its seconds, and the losses that it printed."""
    began = time.perf_counter()
    done = subprocess.run([*prefix, sys.executable, SCRIPT], capture_output=True, check=True)
    return time.perf_counter() - began, done.stdout.decode()


def show_macs(run: Path) -> None:
    job = runpy.run_path(str(SCRIPT))
    config = transformers.AutoConfig.from_pretrained(job["MODEL"])
    llama = runpy.run_path(str(ROOT / "tests" / "python" / "arithmetic.py"))["LlamaMacs"](config)
    steps = [llama.lora_step(*shape, job["RANK"], reentrant=False) for shape in job["BATCHES"]]
    for row in layerwatt.load(run).to_dict()["layers"]:
        if row["name"] == "":
            right = sum(step[row["phase"]] for step in steps)
            print(f"{row['phase']}: {row['macs']:,.0f} MACs, where arithmetic gives {right:,}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=6)
    pairs = parser.parse_args().pairs
    sys.stdout.reconfigure(line_buffering=True)
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        for turn in range(pairs + 1):
            run = Path(folder) / f"{turn}.lw"
            prefixes = {"bare": (), "profiled": ("layerwatt", "run", "-o", run, "--")}
            order = sorted(prefixes, reverse=turn % 2 == 1)
            results = {name: run_script(*prefixes[name]) for name in order}
            (bare, losses), (profiled, same) = results["bare"], results["profiled"]
            if losses != same:
                sys.exit("The losses differ under layerwatt.")
            if turn == 0:
                show_macs(run)
            else:
                ratios.append(profiled / bare)
                print(f"bare {bare:.2f} s, profiled {profiled:.2f} s")
    if ratios:
        middle = statistics.median(ratios)
        print(f"{middle:.3f} times as long ({min(ratios):.3f} to {max(ratios):.3f})")


if __name__ == "__main__":
    main()
