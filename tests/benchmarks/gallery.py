"""Every model of the gallery over many seeds, with default settings.

python -m tests.benchmarks.gallery [SEEDS]
"""

import sys
import time
import warnings

import numpy as np

import pymc_unbiased as pmu
from tests.gallery import CASES, REFUSED


def answered(case, seeds):
    for seed in seeds:
        try:
            yield case.estimate(seed)
        except pmu.UnreliableEstimateError:
            continue


def main():
    warnings.filterwarnings("ignore", "Data in .* contains missing values")
    seeds, rows = range(int(sys.argv[1]) if len(sys.argv) > 1 else 20), []
    print("| Model | Refused | Coverage | Largest error | Least ESS |")
    for name, build in CASES.items():
        case = build()
        runs = [(abs(case.errors(fit)), fit.attrs["ess"]) for fit in answered(case, seeds)]
        errors, ess = map(np.array, zip(*runs, strict=True))
        # A run that declined any element counts as refused.
        errors = errors[~np.isnan(errors).any(axis=1)]
        rows.append((len(seeds) - len(errors), (errors < 1.96).mean(), errors.max(), ess.min()))
        print("| {} | {} | {:.1%} | {:.1f} | {:,.0f} |".format(name, *rows[-1]), flush=True)
    refused, coverage, error, ess = np.array(rows).T
    totals = refused.sum(), coverage.mean(), error.max(), ess.min()
    print(
        "| all {}, equally weighted | {:.0f} | {:.1%} | {:.1f} | {:,.0f} |".format(
            len(rows), *totals
        )
    )
    for name, build in REFUSED.items():
        began = time.process_time()
        count = len(list(answered(build(), seeds)))
        seconds = (time.process_time() - began) / len(seeds)
        print(f"{name}: answered {count} of {len(seeds)} times, in {seconds:.1f} s a run")


if __name__ == "__main__":
    main()
