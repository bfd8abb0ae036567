"""Scores per-layer energy on the rig, a simulated counter with known truth, over five seeds.

Usage: accuracy.py PATH/TO/rig.py. It takes five minutes, and needs an otherwise idle machine.
"""

import json
import statistics
import subprocess
import sys

SHAPES = {
    "1 ms": ["--period-ms", "1", "--step-ms", "40", "--seconds", "12"],
    "100 ms": ["--period-ms", "100", "--step-ms", "70", "--seconds", "40"],
}


def score(rig: str, shape: list[str], seed: int) -> dict[str, float]:
    command = [sys.executable, rig, *shape, "--seed", str(seed)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for name, shape in SHAPES.items():
        scores = [score(sys.argv[1], shape, seed) for seed in range(1, 6)]
        print(f"Simulated {name} counter: mean (lowest to highest)")
        for figure in scores[0]:
            values = [one[figure] for one in scores]
            print(f"  {figure}: {statistics.mean(values):.2f} ({min(values)} to {max(values)})")


if __name__ == "__main__":
    main()
