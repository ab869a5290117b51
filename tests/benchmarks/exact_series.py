"""The whole series against truncations: ``python -m tests.benchmarks.exact_series [STUDY ...]``.

The studies are `interval` and `square`.
"""

import math
import sys

import numpy as np
import pandas as pd
import pymc as pm

import pymc_unbiased as pmu
from tests.benchmarks.exact_square import WELLS
from tests.steps.inverse_problems import effective_sizes, sample

OPTIONS = {"var_names": "seen", "random_seed": 1, "draws": 0, "cores": 1, "progressbar": False}


class Study:
    """Models that see the same data, and report u[0], u[1] and the conductivity at one place."""

    def __init__(self, sensors, place, noise, **field):
        self.sensors, self.place, self.noise, self.field = sensors, place, noise, field
        self.data = self.flow(8).exact([0.3, -0.2, 1, 1, -1, 1, 1, -1])
        self.drawn = {}

    def flow(self, modes):
        field = pmu.problems.KarhunenLoeve(modes, amplitude=0.55, law="uniform", **self.field)
        return pmu.problems.Groundwater(field, self.sensors)

    def model(self, modes, elements=None):
        flow, data = self.flow(modes), self.data

        def counted(u, level):
            self.drawn[u.tobytes()] = (flow.coarsest << level) ** flow.field.dimensions
            return flow.bracketed(u, level)

        with pm.Model() as model:
            u = flow.field.coefficients("u")
            if elements:
                pm.Normal(
                    "y", pmu.Solver("head", flow.on_mesh(elements), u), self.noise, observed=data
                )
            else:
                pmu.BracketedNormal("y", counted, u, sigma=self.noise, observed=data)
            pm.Deterministic("seen", pm.math.concatenate([u[:2], 1 + flow.field.at(u, self.place)]))
        return model

    def by_exact_mh(self):
        self.drawn.clear()
        with self.model(math.inf):
            result = sample(pmu.ExactMH(), 2000, 500, chains=1)
        modes = np.array(list(self.drawn.values())[len(self.drawn) // 2 :])
        print(
            f"modes drawn for a proposal after tuning: mean {modes.mean():.0f}, most {modes.max()}"
        )
        seen = result.posterior["seen"]
        return seen.values[0].mean(axis=0), seen.values[0].std(axis=0) / effective_sizes(
            seen
        ) ** 0.5


def report(chain, fits):
    """Print each mean, and its gap from the first in standard errors of that gap."""
    found = {k: (x.estimate["seen"].values, x.mcse["seen"].values) for k, x in fits.items()}
    means, errors = (
        pd.DataFrame({k: x[n] for k, x in (found | {"ExactMH": chain}).items()}) for n in (0, 1)
    )
    gaps = (means - means.values[:, :1]) / np.hypot(errors, errors.values[:, :1])
    print(
        pd.concat({"mean": means.T, "mcse": errors.T, "gap": gaps.T.round(1)}, axis=1)
        .round(5)
        .to_string()
    )


def interval():
    study = Study([0.1, 0.3, 0.5, 0.7, 0.9], [0.3], 0.002, decay=2)
    options = OPTIONS | {"target_ess": 40_000}
    fits = {
        "whole": pmu.estimate(study.model(math.inf), **options),
        "levels": pmu.estimate_multilevel(lambda x: study.model(2 << x, 8 << x), **options),
        "two modes": pmu.estimate(study.model(2), **options),
    }
    report(study.by_exact_mh(), fits)


def square():
    study = Study(WELLS, [(0, 0)], 0.001, decay=3, dimensions=2)
    fits = {f"{modes} modes": pmu.estimate(study.model(modes), **OPTIONS) for modes in (32, 2)}
    report(study.by_exact_mh(), fits)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("interval", "square"):
        globals()[name]()
