"""How often default 95% intervals hold the exact mean, over many seeds.

python -m tests.benchmarks.coverage [SEEDS]
"""

import sys

import numpy as np

from tests.exact_models import hierarchical, skewed


def main():
    seeds = range(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
    print("| Posterior | Quantities | Mean coverage | Least coverage | Largest error |")
    for build in (skewed, hierarchical):
        case = build()
        errors = abs(np.array([case.errors(case.estimate(seed)) for seed in seeds]))
        covered = (errors < 1.96).mean(axis=0)
        figures = f"{covered.mean():.1%} | {covered.min():.1%} | {errors.max():.1f}"
        print(f"| {build.__name__} | {len(covered)} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
