"""Efficiency: for the worst element, posterior variance / (squared error x CPU seconds)."""

import time

import arviz as az
import numpy as np

import pymc_unbiased as pmu

SAMPLE_DIMS = ("chain", "draw")


def flat(dataset, names):
    return np.concatenate([np.ravel(dataset[name].values) for name in names])


def cpu_seconds(function, *arguments, **options):
    began = time.process_time()
    return function(*arguments, **options), time.process_time() - began


def worst_ess(draws):
    """Return the least ESS for a mean, and the variances, over the elements that vary."""
    variance = flat(draws.var(SAMPLE_DIMS), list(draws))
    return flat(az.ess(draws, method="mean"), list(draws))[variance > 0].min(), variance


def our_runs(model, names, variance, seeds, **options):
    """Return each seed's efficiency, the estimates' spread, and each seed's ESS per evaluation."""
    efficiencies, yields, means, errors = [], [], [], []
    for seed in seeds:
        fit, seconds = cpu_seconds(
            pmu.estimate, model, random_seed=seed, cores=1, progressbar=False, **options
        )
        means.append(flat(fit.estimate, names)[variance > 0])
        errors.append(flat(fit.mcse, names)[variance > 0])
        ess = (variance[variance > 0] / errors[-1] ** 2).min()
        efficiencies.append(ess / (seconds - fit.attrs["compile_seconds"]))
        yields.append(ess / fit.attrs["evaluations"])
    return np.array(efficiencies), spread(means, errors), np.array(yields)


def spread(means, errors):
    """Return the standard deviation of rows of estimates, in their reported errors."""
    return np.sqrt(np.mean(np.var(means, axis=0, ddof=1) / np.mean(np.square(errors), axis=0)))
