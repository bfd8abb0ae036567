"""Scores `isolate` on the rig, a simulated counter with known truth, layer by layer.

The truth is the mean joules that a layer's calls drew. It needs an otherwise idle machine, and
about four seconds for each layer and seed. The exit status is 1 if a layer is more than 3% off.
"""

import argparse
import os
import runpy
import statistics
import sys
from collections import Counter
from typing import Any

import torch

import layerwatt


def errors(rig: dict[str, Any], options: argparse.Namespace, seed: int) -> list[float]:
    with rig["simulated_counter"](options.period_ms / 1e3) as counter:
        work = rig["Workload"](counter, options.layers, options.step_ms / 1e3, seed)
        calls: Counter[tuple[str, str]] = Counter()
        burn = work.burn

        def counted(name: str, phase: str) -> None:
            calls[name, phase] += 1
            burn(name, phase)

        work.burn = counted
        report = layerwatt.isolate(work.model, (torch.ones(4, requires_grad=True),), beside=False)
    rows = {(row["name"], row["phase"]): row for row in report.to_dict()["layers"]}
    found = []
    for key, joules in work.true_joules.items():
        error = 100 * ((rows[key]["joules"] / rows[key]["calls"]) / (joules / calls[key]) - 1)
        found.append(abs(error))
        if options.verbose or abs(error) > 3:
            milliseconds = 1e3 * work.busy_s[key] / calls[key]
            print(f"  seed {seed}, {' '.join(key)}, {milliseconds:.2f} ms: {error:+.2f}%")
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rig", help="the path of rig.py")
    parser.add_argument("--period-ms", type=float, default=100)
    parser.add_argument("--step-ms", type=float, default=70)
    parser.add_argument("--layers", type=int, default=24)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--verbose", action="store_true", help="list every layer")
    options = parser.parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    torch.set_num_threads(1)
    rig = runpy.run_path(options.rig)
    found = [one for seed in range(options.seeds) for one in errors(rig, options, seed + 1)]
    print(
        f"Simulated {options.period_ms:g} ms counter, {len(found)} layers and phases: mean error "
        f"{statistics.fmean(found):.2f}%, worst {max(found):.2f}%, "
        f"{sum(one <= 3 for one in found)} within 3%"
    )
    return int(max(found) > 3)


if __name__ == "__main__":
    sys.exit(main())
