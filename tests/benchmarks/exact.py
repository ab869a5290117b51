"""Brackets in one dimension: ``python -m tests.benchmarks.exact [STUDY ...]``.

The studies are `speed`, `misfit` and `solves`.
"""

import sys

import numpy as np
import pymc as pm

import pymc_unbiased as pmu
from tests.steps.inverse_problems import (
    Counted,
    bracketed_infected,
    effective_sizes,
    epidemic,
    infected,
    sample,
    total,
    uniform_flow,
)

ELEMENTS, DRAWS, TUNE, REPEATS = 4096, 10_000, 1000, 2


def build(flow, forward, noise):
    truth = flow.exact(np.resize([0.5, -0.5], flow.field.modes))
    data = truth + noise * np.random.default_rng(0).standard_normal(len(truth))
    with pm.Model() as model:
        pmu.BracketedNormal("y", forward, flow.field.coefficients("u"), sigma=noise, observed=data)
    return model


def measure(model):
    """Return the worst mode's ESS per CPU second, tuning included, and the last run."""
    with model:
        step = pmu.ExactMH()
        sample(step, 1, 1, chains=1)
        results = [sample(step, DRAWS, TUNE, seed=seed) for seed in range(REPEATS)]
    sizes = [effective_sizes(result.posterior["u"]).min() for result in results]
    return sum(sizes) / sum(result.attrs["seconds"] for result in results), results[-1]


def compare(modes, noise):
    flow, levels = uniform_flow(modes), []
    on_mesh, no_error = flow.on_mesh(ELEMENTS), np.zeros(len(flow.points))

    def counted(u, level):
        levels.append(level)
        return flow.bracketed(u, level)

    with build(flow, counted, noise):
        sample(pmu.ExactMH(), DRAWS, TUNE, seed=REPEATS - 1)
    exact, result = measure(model := build(flow, flow.bracketed, noise))
    fixed, peer = measure(build(flow, lambda u, level: (on_mesh(u), no_error), noise))
    finest = (ELEMENTS // flow.coarsest).bit_length() - 1
    same = build(flow, lambda u, level: (flow.bracketed(u, finest)[0], no_error), noise)
    elements, peer_solves = sum(flow.coarsest << x for x in levels), total(peer, "n_evaluations")
    print(
        f"{modes} modes, noise {noise}: {elements / peer_solves:.0f} elements a decision, "
        f"1/{ELEMENTS * peer_solves / elements:.0f} of the fixed mesh's; "
        f"{exact:.0f} ESS/s against {fixed:.0f}, {exact / fixed:.1f} times; "
        f"{exact / measure(same)[0]:.1f} times if the fixed mesh calls the same function",
        flush=True,
    )
    return pmu.refinement_summary(result, model)


def speed():
    """ExactMH against itself on a fixed mesh."""
    print(compare(4, 0.01))
    compare(4, 0.001)
    compare(16, 0.01)


def misfit():
    """Many modes, little noise and data that no field fits."""
    flow, noise = uniform_flow(128), 0.0005
    with pm.Model():
        u = flow.field.coefficients("u")
        pmu.BracketedNormal("y", flow.bracketed, u, sigma=noise, observed=[0.05, 0.2, 0.05])
        result = sample(pmu.ExactMH(), DRAWS, TUNE)
    levels = result.sample_stats["solver_level"].values
    print(f"{total(result, 'n_evaluations')} solves; draws by level: {np.bincount(levels.ravel())}")


def solves(seeds=100):
    """The solves, ESS and coverage of `estimate` on an SIR model, with a bracket and without."""
    options = {"var_names": "rates", "draws": 0, "cores": 1, "progressbar": False}
    plain = Counted(lambda rates: infected(rates, 64))
    truth = pmu.estimate(epidemic(plain), target_ess=1e6, random_seed=seeds, **options)
    for name, forward in (("fixed", plain), ("bracketed", Counted(bracketed_infected))):
        model, forward.calls = epidemic(forward), 0
        fits = [pmu.estimate(model, random_seed=seed, **options) for seed in range(seeds)]
        errors = np.array([x.estimate["rates"] - truth.estimate["rates"] for x in fits])
        covered = abs(errors) < 1.96 * np.array([x.mcse["rates"] for x in fits])
        size = (pmu.summary(truth)["sd"].values ** 2 / (errors**2).mean(axis=0)).min()
        bias = errors.mean(axis=0) / errors.std(axis=0) * np.sqrt(seeds)
        print(
            f"{name}: {forward.calls / seeds:.0f} solves for an ESS of {size:.0f}; coverage "
            f"{covered.mean():.1%}; bias {bias.round(1)} standard errors of all the seeds",
            flush=True,
        )


if __name__ == "__main__":
    for study in sys.argv[1:] or ("speed", "misfit", "solves"):
        globals()[study]()
