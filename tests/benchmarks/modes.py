"""How often `estimate` finds a mode with 1% of the prior in its basin and 0.5% of the posterior.

    python -m tests.benchmarks.modes [--seeds N]

The prior is standard normal. The likelihood is the higher of two normal peaks, and the lesser
peak lies so far out that it is the higher on 1% of the prior. "Among 60" adds unrelated variables.
"""

import argparse

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats

import pymc_unbiased as pmu

BASIN, MASS, WIDTH = 0.01, 0.005, 0.1


def two_peaks(size, others=0):
    """Return the model and the exact mean of `along`. The basins meet on a plane."""
    direction = np.random.default_rng(size).normal(size=size)
    direction /= np.linalg.norm(direction)
    far = 2 * stats.norm.isf(BASIN)
    shrinkage = 1 / (1 + WIDTH**2)
    height = np.log(MASS / (1 - MASS)) + shrinkage * far**2 / 2
    with pm.Model() as model:
        x = pm.Normal("x", shape=size)
        near_peak, far_peak = (-pt.sum((x - at * direction) ** 2) / 2 / WIDTH**2 for at in (0, far))
        pm.Potential("peaks", pt.maximum(near_peak, far_peak + height))
        pm.Deterministic("along", x @ direction)
        if others:
            pm.Normal("y", pm.Normal("others", shape=others), 0.3, observed=np.ones(others))
    return model, MASS * shrinkage * far


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    seeds = range(parser.parse_args().seeds)
    print("| Dimensions | found | covered | starts |")
    for size, others in [(1, 0), (2, 0), (5, 0), (10, 0), (2, 58)]:
        model, exact = two_peaks(size, others)
        rows = []
        for seed in seeds:
            fit = pmu.estimate(
                model, var_names=["along"], random_seed=seed, cores=1, progressbar=False
            )
            error = abs(fit.estimate["along"] - exact) / fit.mcse["along"]
            rows.append((fit.attrs["modes"] > 1, float(error) < 1.96, fit.attrs["starts"]))
        found, covered, starts = np.mean(rows, axis=0)
        among = f" among {size + others}" * bool(others)
        print(f"| {size}{among} | {found:.1%} | {covered:.1%} | {starts:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
