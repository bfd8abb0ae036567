"""Scores per-layer energy on the rig, a simulated counter with known truth, over five seeds.

Usage: accuracy.py PATH/TO/rig.py. It takes nine minutes, and needs an otherwise idle machine.
"""

import runpy
import statistics
import sys
from typing import Any
from unittest import mock

import layerwatt

SHAPES = [(1, 40, 12), (100, 70, 40)]  # The counter's period and the step in ms, and the seconds.
LAYERS = 24


def score_ga(rig: dict[str, Any], period: int, step: int, seconds: int, seed: int) -> float:
    """The error of `GA`'s sums, when they are also read at the end of each of ten epochs."""
    with rig["simulated_counter"](period / 1e3) as counter:
        work = rig["Workload"](counter, LAYERS, step / 1e3, seed)
        ga = layerwatt.GA()
        ga.attach_model(work.model)
        for _ in range(10):
            work.train(seconds / 10)
            sums = ga.get_sum_measurements()
        ga.detach_model()
    return work.error_percent({(name, phase): sums[name][phase] for name, phase in work.plan})


def score(rig: dict[str, Any], shape: tuple[int, int, int], seed: int) -> dict[str, float]:
    """The rig's figures, and the share of a core that the profiler's threads used meanwhile."""
    runs = []
    profile = layerwatt.profile

    def keep(*args: Any, **kwargs: Any) -> layerwatt.Run:
        runs.append(profile(*args, **kwargs))
        return runs[-1]

    with mock.patch.object(layerwatt, "profile", keep):
        figures = rig["score"](*shape, LAYERS, seed)
    report = runs[0].report().to_dict()
    cores = report["overhead"]["background_cpu_seconds"] / report["seconds"]
    return figures | {"background_cpu_percent": 100 * cores}


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    rig = runpy.run_path(sys.argv[1])
    for shape in SHAPES:
        scores = [
            score(rig, shape, seed) | {"ga_error_percent": score_ga(rig, *shape, seed)}
            for seed in range(1, 6)
        ]
        print(f"Simulated {shape[0]} ms counter: mean (lowest to highest)")
        for figure in scores[0]:
            values = [one[figure] for one in scores]
            mean = statistics.mean(values)
            print(f"  {figure}: {mean:.3f} ({min(values):.2f} to {max(values):.2f})", flush=True)


if __name__ == "__main__":
    main()
