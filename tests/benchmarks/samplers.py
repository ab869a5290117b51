"""The four hypocoercive samplers beside `pm.NUTS`, and the certified interval in simulation.

Run ``python -m tests.benchmarks.samplers speed|coverage``.
"""

import logging
import sys
import time

import arviz as az
import numpy as np
import pymc as pm
from scipy import special, stats

import pymc_unbiased as pmu
from tests.steps import skewed


def logistic_regression(rows, columns):
    """Return a model with correlated predictors, and the bound on its Hessian."""
    rng = np.random.default_rng(0)
    design = rng.normal(size=(rows, columns)) + 0.5 * rng.normal(size=(rows, 1))
    y = rng.random(rows) < special.expit(design @ rng.normal(size=columns) * 2 / columns**0.5)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=design @ pm.Normal("beta", shape=columns), observed=y)
    return model, 1 + np.linalg.norm(design, 2) ** 2 / 4


def four_steps(bound, **options):
    return [
        pmu.Langevin(**options),
        pmu.RandomizedHMC(**options),
        pmu.BouncyParticle(hessian_bound=bound, **options),
        pmu.ZigZag(hessian_bound=bound, **options),
    ]


def speed():
    """The worst coefficient's ESS per CPU second, with tuning and without compilation."""
    options = {"cores": 1, "progressbar": False, "compute_convergence_checks": False}
    print("rows, columns, step, gradients a draw, ESS/s of means, of variances, both over NUTS")
    for rows, columns in (100, 5), (1000, 10), (1000, 50):
        model, bound = logistic_regression(rows, columns)
        with model:
            peer = None
            for step in [pm.NUTS(), *four_steps(bound)]:
                pm.sample(2, tune=2, chains=1, step=step, **options)
                start = time.process_time()
                idata = pm.sample(1000, tune=1000, chains=4, step=step, random_seed=1, **options)
                seconds = time.process_time() - start
                beta, run = idata.posterior["beta"], idata.sample_stats
                squares = (beta - beta.mean(("chain", "draw"))) ** 2
                rates = np.array([az.ess(x).min() for x in (beta, squares)]) / seconds
                peer = rates if peer is None else peer
                cost = float(run["n_steps" if "n_steps" in run else "n_evaluations"].mean())
                figures = f"{cost:.0f}, {rates.round(-1)}, {(rates / peer).round(1)}"
                print(f"{rows}, {columns}, {step.name}, {figures}", flush=True)


def coverage(runs=200):
    """Coverage of 95% intervals, and the certified width over the asymptotic one."""
    with pm.Model() as normal:
        pm.Deterministic("event", pm.Normal("x", shape=10)[0] > 0)
    with skewed.regression() as regression:
        pm.Deterministic("event", regression["beta"][1] > 2)
    exact = skewed.regression_mean(lambda beta: beta[:, 1] > 2)
    print("case, sampler, gradients, certified coverage, asymptotic coverage, width ratio")
    for name, model, lower, upper, truth in [
        ("normal", normal, 1, 1, 0.5),
        ("regression, numbers", regression, 0.25, skewed.HESSIAN_BOUND, exact),
        ("regression, matrices", regression, skewed.LOWER, skewed.UPPER, exact),
    ]:
        for sampler in "bouncy_particle", "zig_zag":
            options = {"convexity": lower, "hessian_bound": upper, "half_width": 0.2}
            options |= {"sampler": sampler, "model": model, "progressbar": False}
            found = [pmu.markov.certify("event", random_seed=i, **options) for i in range(runs)]
            covered = [
                np.mean([low <= truth <= high for low, high in intervals])
                for intervals in zip(
                    *((x.interval, x.asymptotic_interval) for x in found), strict=True
                )
            ]
            ratio = 0.2 / (stats.norm.ppf(0.975) * np.mean([x.mcse for x in found]))
            figures = f"{found[0].n_evaluations}, {covered[0]:.3f}, {covered[1]:.3f}, {ratio:.1f}"
            print(f"{name}, {sampler}, {figures}", flush=True)


if __name__ == "__main__":
    logging.getLogger("pymc").setLevel(logging.ERROR)
    {"speed": speed, "coverage": coverage}[sys.argv[1]]()
