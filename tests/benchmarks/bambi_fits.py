"""Compare `estimate` with Bambi's `fit`: python -m tests.benchmarks.bambi_fits [model ...]"""

import sys

import arviz as az
import numpy as np

import pymc_unbiased as pmu
from tests.bambi_models import MODELS


def compare(model):
    """Return the largest gap between means in standard errors, and each result's LOO."""
    options = {"random_seed": 1, "cores": 1, "progressbar": False}
    ours = pmu.estimate(model, **options)
    theirs = model.fit(chains=2, tune=500, nuts={"target_accept": 0.9}, quiet=True, **options)
    assert set(theirs.children) <= set(ours.children)
    assert {k: x.dims for k, x in ours.posterior.items()} == {
        k: x.dims for k, x in theirs.posterior.items()
    }
    gap = ours.estimate.dataset - theirs.posterior.dataset.mean(["chain", "draw"])
    errors = abs(gap) / np.hypot(ours.mcse.dataset, az.mcse(theirs).dataset)
    for fit in (ours, theirs):
        model.predict(fit, kind="response", data=model.data[:9], inplace=False)
        model.compute_log_likelihood(fit)
    return max(float(x.max()) for x in errors.values()), az.loo(ours).elpd, az.loo(theirs).elpd


if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        worst, ours, theirs = compare(MODELS[name]())
        print(f"{name:16} worst gap {worst:.1f} s.e., LOO {ours:.1f} for {theirs:.1f}", flush=True)
