"""`log_marginal_likelihood` on models with exact values, beside `pm.sample_smc`.

    python -m tests.benchmarks.evidence [--seeds N] [--chains N] [MODEL ...]

Precision is one over the mean squared error and the CPU seconds of a run. Neither side's first
run, which compiles, is counted. Each of SMC's `chains` is one default run; 0 leaves it out.
"""

import argparse
import logging

import numpy as np
import pymc as pm
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

import pymc_unbiased as pmu
from tests.benchmarks.efficiency import cpu_seconds
from tests.evidence_models import MODELS


def ours(model, seed):
    return pmu.log_marginal_likelihood(model, random_seed=seed, cores=1, progressbar=False)


def theirs(model, chains, draws=2000):
    options = {"chains": chains, "cores": 1, "random_seed": 0, "progressbar": False}
    trace = pm.sample_smc(draws, model=model, compute_convergence_checks=False, **options)
    stages = trace.sample_stats["log_marginal_likelihood"].to_numpy().reshape(chains, -1)
    return np.array([x[np.isfinite(x)][-1] for x in (np.hstack(row) for row in stages)])


def compare(build, seeds, chains):
    model, exact = build()
    ours(model, seeds)
    found, seconds = cpu_seconds(lambda: [ours(model, seed) for seed in range(seeds)])
    errors, mcse = np.array([(float(x) - exact, float(x.mcse)) for x in found]).T
    precision, peer = seeds / seconds / np.mean(errors**2), np.nan
    if chains:
        theirs(model, 1, draws=300)
        values, their_seconds = cpu_seconds(theirs, model, chains)
        peer = chains / their_seconds / np.mean((values - exact) ** 2)
    covered = np.mean(abs(errors) < 1.96 * mcse)
    steps = np.median([x.attrs["temperatures"] for x in found])
    cells = f"{mcse.mean():.3f} | {steps:.0f} | {seconds / seeds:.2f} | {precision:,.0f}"
    print(
        f"| {build.__name__} | {covered:.0%} | {abs(errors / mcse).max():.1f} | "
        f"{cells} | {peer:,.3g} |",
        flush=True,
    )
    return covered, precision / peer


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--chains", type=int, default=6)
    parser.add_argument("models", nargs="*")
    arguments = parser.parse_args()
    logging.getLogger("pymc").setLevel(logging.ERROR)
    chosen = [x for x in MODELS if x.__name__ in arguments.models or not arguments.models]
    print("| Model | Coverage | Largest error | mcse | Steps | Seconds | Precision | SMC's |")
    with threadpool_limits(1):
        covered, ratios = np.array(
            [compare(x, arguments.seeds, arguments.chains) for x in chosen]
        ).T
    print(
        f"Coverage {covered.mean():.1%}; {gmean(ratios):,.0f} times SMC, least {ratios.min():,.0f}"
    )


if __name__ == "__main__":
    main()
