"""The whole series, against levels and two modes: ``python -m tests.benchmarks.exact_series``."""

import math
import sys

import numpy as np
import pandas as pd
import pymc as pm

import pymc_unbiased as pmu
from tests.steps.inverse_problems import sample

WELLS = [(x, y) for x in (0.25, 0.5, 0.75) for y in (0.25, 0.5, 0.75)]
# By dimensions: the decay, the sensors, where the field is reported, the noise and the ESS.
CASES = {
    1: (2, [0.1, 0.3, 0.5, 0.7, 0.9], [0.3], 0.002, 40_000),
    2: (3, WELLS, [(0, 0)], 4e-4, 4000),
}


def compare(dimensions):
    decay, sensors, place, noise, ess = CASES[dimensions]

    def flow_with(modes):
        options = {"decay": decay, "amplitude": 0.55, "law": "uniform", "dimensions": dimensions}
        return pmu.problems.Groundwater(pmu.problems.KarhunenLoeve(modes, **options), sensors)

    data = flow_with(8).exact([0.3, -0.2, 1, 1, -1, 1, 1, -1])

    def build(flow, elements=None, forward=None):
        with pm.Model() as model:
            u = flow.field.coefficients("u")
            if forward:
                pmu.BracketedNormal("y", forward, u, sigma=noise, observed=data)
            else:
                pm.Normal("y", pmu.Solver("head", flow.on_mesh(elements), u), noise, observed=data)
            pm.Deterministic("leading", u[:2])
            pm.Deterministic("conductivity", 1 + flow.field.at(u, place))
        return model

    def at_level(level):
        return build(flow_with(2 << dimensions * level), whole.coarsest << level)

    whole, two, names = flow_with(math.inf), flow_with(2), ["leading", "conductivity"]
    options = {"var_names": names, "target_ess": ess, "random_seed": 1, "draws": 0, "cores": 1}
    options["progressbar"] = False
    model = build(whole, forward=whole.bracketed)
    fits = {
        "whole": pmu.estimate(model, **options),
        "levels": pmu.estimate_multilevel(
            at_level, cost=lambda x: 2 ** (dimensions * x), **options
        ),
        "two modes": pmu.estimate(build(two, forward=two.bracketed), **options),
    }
    means, errors = (
        pd.DataFrame({k: np.concatenate([x[group][n] for n in names]) for k, x in fits.items()})
        for group in ("estimate", "mcse")
    )
    gaps = means.sub(means["whole"], axis=0) / np.hypot(errors, errors[["whole"]].values)
    print(
        pd.concat({"mean": means, "mcse": errors, "gap": gaps.round(1)}, axis=1)
        .round(5)
        .to_string()
    )

    drawn = {}

    def counted(u, level):
        drawn[u.tobytes()] = max((whole.coarsest << level) ** dimensions, whole.field.leading)
        return whole.bracketed(u, level)

    with build(whole, forward=counted):
        step = pmu.ExactMH()
        sample(step, 1, 1000, chains=1)
        point, drawn = pm.modelcontext(None).initial_point(), {}
        for _ in range(2000):
            point, _ = step.step(point)
    modes = np.array(list(drawn.values()))
    print(
        f"modes drawn for a proposal: mean {modes.mean():.0f}, most {modes.max()} of {len(modes)}"
    )


if __name__ == "__main__":
    for dimensions in sys.argv[1:] or (1, 2):
        compare(int(dimensions))
