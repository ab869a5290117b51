"""Exact decisions on the unit square: ``python -m tests.benchmarks.exact_square [STUDY ...]``.

The studies are `brackets`, `decisions` and `speed`.
"""

import collections
import sys
import time

import numpy as np
import pymc as pm

import pymc_unbiased as pmu
from tests.steps.inverse_problems import Counted, effective_sizes, sample, total

WELLS = [(x, y) for x in (0.25, 0.5, 0.75) for y in (0.25, 0.5, 0.75)]
UNIFORM = pmu.problems.KarhunenLoeve(8, amplitude=0.6, law="uniform", dimensions=2)
LOGNORMAL = pmu.problems.KarhunenLoeve(32, decay=1.5, dimensions=2)
FLOW, NOISE = pmu.problems.Groundwater(UNIFORM, WELLS), 0.001
DATA = np.random.default_rng(0).normal(FLOW.on_mesh(16)(np.resize([0.5, -0.5], 8)), NOISE)


def brackets(priors=(UNIFORM, LOGNORMAL), fields=200, levels=4, finest=64):
    for field in priors:
        flow, rng = pmu.problems.Groundwater(field, WELLS), np.random.default_rng(0)
        size = fields, field.modes
        draws = rng.normal(size=size) if field.law == "gaussian" else rng.uniform(-1, 1, size)
        shares, widths, seconds = np.zeros((3, fields, levels))
        for number, u in enumerate(draws):
            fine = flow.on_mesh(finest)(u)
            for level in range(levels):
                started = time.process_time()
                heads, bounds = flow.bracketed(u, level)
                seconds[number, level] = time.process_time() - started
                shares[number, level] = (abs(heads - fine) / bounds).max()
                widths[number, level] = bounds.mean()
        falls, cost = widths[:, :-1] / widths[:, 1:], np.median(seconds, axis=0)
        print(
            f"{field.law}: {(shares > 1).sum()} misses; the error is at most {shares.max():.3f} of "
            f"the bound, which is {widths[:, 0].mean():.1e} at level 0 and falls by "
            f"{falls.mean(axis=0).round()} (at least {falls.min():.0f}); a solve takes "
            f"{(1000 * cost).round(1)} ms, rising by {(cost[1:] / cost[:-1]).round(1)}",
            flush=True,
        )


def bracketed_model(forward):
    with pm.Model() as model:
        pmu.BracketedNormal("y", forward, UNIFORM.coefficients("u"), sigma=NOISE, observed=DATA)
    return model


def decisions():
    for seed in range(2):
        compare_decisions(seed)


def compare_decisions(seed, count=1000, finest=32):
    """Run one tuned chain twice on the same random numbers."""
    forward, fine = Counted(FLOW.bracketed), Counted(FLOW.on_mesh(finest))
    with bracketed_model(forward):
        sample(step := pmu.ExactMH(), 1, 500, chains=1, seed=seed)
    step.steps = 1
    tuned = step.sampling_state

    def path(solver):
        forward.function, step.sampling_state = solver, tuned
        step.sampler.states[:, step.problem.records.span] = 0
        point, seen, levels = {"u_interval__": np.zeros(UNIFORM.modes)}, [], []
        for _ in range(count):
            point, (stats,) = step.step(point)
            seen.append(point["u_interval__"])
            levels.append(stats["solver_level"])
        return np.array(seen), np.bincount(levels)

    (ours, levels), (theirs, _) = path(FLOW.bracketed), path(lambda u, level: (fine(u), 0.0))
    print(
        f"{(ours == theirs).all(axis=1).sum()} of {count} decisions agree with {fine.calls} solves "
        f"on {finest} elements a side; {np.diff(ours[:, 0]).astype(bool).mean():.0%} accept; "
        f"by finest level: {levels}"
    )


def fixed_model(elements):
    with pm.Model() as model:
        head = pmu.Solver("head", FLOW.on_mesh(elements), UNIFORM.coefficients("u"))
        pm.Normal("y", head, NOISE, observed=DATA)
    return model


def measure(model, method, seeds):
    """Return the worst mode's ESS per CPU second with tuning, and the last run."""
    with model:
        sample(step := method(), 1, 0, chains=1)
        results = [sample(step, 1000, 1000, chains=1, seed=seed) for seed in range(seeds)]
    size = sum(effective_sizes(result.posterior["u"]) for result in results).min()
    rate = size / sum(result.attrs["seconds"] for result in results)
    solves = sum(total(result, "n_evaluations") for result in results)
    print(f"  ESS {size / seeds:.0f} from {solves / seeds:.0f} solves: {rate:.1f} a second")
    return rate, results[-1]


def coarsest_unbiased(draws):
    """Return the coarsest mesh whose bias is under a tenth of the draws' standard error."""
    points = draws.values[0, ::2]

    def log_likelihoods(elements):
        heads = np.array([FLOW.on_mesh(elements)(u) for u in points])
        return -(((heads - DATA) / NOISE) ** 2).sum(axis=1) / 2

    fine, error = log_likelihoods(16), points.std(axis=0) / np.sqrt(effective_sizes(draws))
    for elements in range(1, 16):
        weights = np.exp(log_likelihoods(elements) - fine)
        bias = np.average(points, axis=0, weights=weights) - points.mean(axis=0)
        if (abs(bias) < error / 10).all():
            return elements


def speed():
    levels = collections.Counter()

    def counted(u, level):
        levels[level] += 1
        return FLOW.bracketed(u, level)

    exact, result = measure(bracketed_model(counted), pmu.ExactMH, 3)
    print(f"ExactMH's solves by level: {sorted(levels.items())}", flush=True)
    for elements, seeds in ((coarsest_unbiased(result.posterior["u"]), 3), (8 * FLOW.coarsest, 1)):
        fixed = measure(fixed_model(elements), pmu.PCN, seeds)[0]
        print(f"{exact / fixed:.2f} times PCN on {elements} elements a side", flush=True)


if __name__ == "__main__":
    for study in sys.argv[1:] or ("brackets", "decisions", "speed"):
        globals()[study]()
