"""Coverage under bad coarse solvers: ``python -m tests.benchmarks.coarse [SEEDS [CASE...]]``.

Giving `step` or `initvals` keeps `estimate` on chains, where a surrogate would answer otherwise.
"""

import sys

import numpy as np

import pymc_unbiased as pmu
from tests.coarse_models import MEAN, Bent, bent_model

BAD = {"slope": 0.3, "wave": 0.6}  # twice the noise, and beyond any linear correction
CASES = {
    "pcn": (BAD, (), {"step": pmu.PCN}),
    "gradients": (BAD, ("vjp", "coarse_vjp"), {"initvals": {"x": [2.0, -2.0]}}),
}

if __name__ == "__main__":
    for name in sys.argv[2:] or CASES:
        fault, gradients, options = CASES[name]
        model, rows = bent_model(Bent(), Bent(**fault), gradients), []
        for seed in range(int(sys.argv[1]) if sys.argv[1:] else 500):
            fit = pmu.estimate(
                model,
                target_ess=200,
                draws=0,
                random_seed=seed,
                cores=1,
                progressbar=False,
                **options,
            )
            solves = fit.attrs["evaluations"], fit.attrs["coarse_evaluations"]
            rows.append([*((fit.estimate["x"] - MEAN) / fit.mcse["x"]).values, *solves])
        z, (true, coarse) = np.array(rows)[:, :2], np.array(rows)[:, 2:].T
        print(
            f"{name}: coverage {(abs(z) < 1.96).mean(axis=0)}, mean z {z.mean(axis=0).round(2)}, "
            f"largest {abs(z).max():.1f}; {np.median(true):,.0f} true solves and "
            f"{np.median(coarse):,.0f} coarse; kept in {(coarse > true).mean():.0%} of runs"
        )
