"""The whole table on the gallery: whether its error bars cover, and how good the draws are.

    python -m tests.benchmarks.table [--seeds N] [MODEL ...]

The gallery has exact means only, so each run is compared with the mean of the other seeds' runs.
Ends that every run agrees on exactly, as an integer's often do, are left out.
"""

import argparse
import warnings

import arviz as az
import numpy as np

import pymc_unbiased as pmu
from tests.benchmarks.efficiency import flat
from tests.benchmarks.gallery import answered
from tests.gallery import CASES

FIGURES, ERRORS = ["sd", "eti89_lb", "eti89_ub"], ["mcse_sd", "mcse_lb", "mcse_ub"]


def diagnostics(fit):
    """Return ArviZ's least bulk or tail ESS, and its largest R-hat."""
    draws = fit.posterior.to_dataset()
    sizes = az.ess(draws), az.ess(draws, method="tail", prob=(0.05, 0.95))
    least = np.nanmin([flat(x, list(draws)) for x in sizes])
    return least, np.nanmax(flat(az.rhat(draws), list(draws)), initial=1)


def coverage(tables):
    """Return the share of each figure's 95% intervals that cover."""
    values, errors = (np.array([x[names] for x in tables]) for names in (FIGURES, ERRORS))
    others = len(tables) - 1
    gaps = values - (values.sum(axis=0) - values) / others
    variances = errors**2 + ((errors**2).sum(axis=0) - errors**2) / others**2
    counts = (np.ptp(values, axis=0) > 1e-12 * abs(values[0])) & np.isfinite(errors).all(axis=0)
    covered = (gaps**2 < 1.96**2 * variances).mean(axis=0)
    return (covered * counts).sum(axis=0) / counts.sum(axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("models", nargs="*")
    arguments, rows = parser.parse_args(), []
    warnings.filterwarnings("ignore", "Data in .* contains missing values|invalid value")
    print("| Model | sd | Lower end | Upper end | Least ESS | Largest R-hat |")
    line = "| {} | {:.1%} | {:.1%} | {:.1%} | {:,.0f} | {:.4f} |"
    for name in arguments.models or CASES:
        fits = list(answered(CASES[name](), range(arguments.seeds)))
        sizes, r_hats = zip(*map(diagnostics, fits), strict=True)
        rows.append([*coverage([pmu.summary(fit) for fit in fits]), min(sizes), max(r_hats)])
        print(line.format(name, *rows[-1]), flush=True)
    *covered, sizes, r_hats = np.array(rows).T
    print(line.format("all", *np.nanmean(covered, axis=1), sizes.min(), r_hats.max()))


if __name__ == "__main__":
    main()
