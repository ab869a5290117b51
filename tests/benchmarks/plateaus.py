"""Levels that agree exactly, and rare increments, over many seeds.

python -m tests.benchmarks.plateaus [SEEDS] [debias | lagged | truncation ...]
"""

import sys

import numpy as np

import pymc_unbiased as pmu
from tests.estimators.multilevel import plateaus
from tests.estimators.multilevel.checks import largest_error
from tests.estimators.truncation.plateaus import PLATEAUS, RARE


def run(method, case, seed):
    source, truth = case
    quiet = {"cores": 1, "progressbar": False, "random_seed": seed}
    if method == "debias":
        return largest_error(pmu.debias(source, replicates=2000, **quiet), {"value": truth})
    return largest_error(pmu.estimate_multilevel(source, method=method, draws=0, **quiet), truth)


if __name__ == "__main__":
    seeds, worst = int(sys.argv[1]) if len(sys.argv) > 1 else 20, 0.0
    print("| Method | Case | Refused | Largest error, in standard errors |")
    for method in sys.argv[2:] or ["debias", "lagged", "truncation"]:
        for name, case in (PLATEAUS | RARE if method == "debias" else plateaus.PLATEAUS).items():
            errors = []
            for seed in range(seeds):
                try:
                    errors.append(run(method, case, seed))
                except pmu.UnreliableEstimateError:
                    continue
            largest = np.max(errors, initial=0)
            print(f"| {method} | {name} | {seeds - len(errors)} | {largest:.1f} |", flush=True)
            worst = np.maximum(worst, largest)
    sys.exit(0 if worst <= 5 else "An error is over 5 standard errors.")
