"""Choose the level that the sum begins from.

A gap between two coarse levels can vary more than the finer one's own estimate, which has control
variates. The *work* of a term is its variance, relative to the posterior's, times its cost. With
the best law, an effective draw costs the square of the sum of the roots of the terms' work.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_unbiased.core.hierarchy import Hierarchy
from pymc_unbiased.estimators.multilevel.increments import TelescopingSum, draw_increments
from pymc_unbiased.execution.run import Arrays, Run, joined
from pymc_unbiased.execution.seeds import stream

TASKS, DRAWS, PYTHON_DRAWS = 4, 6, 3
# What does not depend on a run's size, mostly the pilot, costs about this many replicates.
FIXED_REPLICATES, PYTHON_FIXED_REPLICATES = 1000, 500
# A later base is ruled out if that would take more than this share of `max_evaluations`.
OVERHEAD_SHARE = 0.25
# Smaller runs choose as this one would, so that they all share one estimator.
LEAST_ESS = 10_000
# The gaps beyond the last that was measured count as this multiple of its root.
TAIL = 1.5
DEEPEST = 24


class Base(NamedTuple):
    level: int
    reached: int
    cost: float


def choose_base(run: Run, terms: TelescopingSum, variance: np.ndarray, reached: int) -> Base:
    """Measure the gaps up to `reached`, and further while a deeper base looks better."""
    finest, request, cost = terms.finest_level, terms.request, terms.cost
    is_slow = run.shared.problem(0).calls_python
    fixed = PYTHON_FIXED_REPLICATES if is_slow else FIXED_REPLICATES
    roots, spent = [0.0], 0.0

    def total_cost(base: int) -> float:
        sizing = terms.tuned_at(base).sizing
        overhead = (fixed * sizing.cost + sizing.spent) * cost(base)
        if base and overhead > request.max_evaluations * cost(0) * OVERHEAD_SHARE:
            return math.inf
        own = math.sqrt(sizing.ratios.max(initial=0) * sizing.cost * cost(base))
        gaps = sum(roots[base + 1 :]) + (len(roots) - 1 != finest) * TAIL * roots[-1]
        return overhead + max(request.target_ess, LEAST_ESS) * (own + gaps) ** 2

    while True:
        for level in range(len(roots), reached + 1):
            work, paid = _measure(run, terms, variance, level, PYTHON_DRAWS if is_slow else DRAWS)
            roots.append(math.sqrt(work))
            spent += paid
        # Gaps whose work does not fall will be refused, and that is cheapest from level 0.
        is_falling = roots[-1] < max(roots[:-1])
        deepest = reached if reached == finest else (reached - 2) * is_falling
        best = min(range(deepest + 1), key=total_cost)
        if best < reached - 2 or reached in (finest, DEEPEST):
            return Base(best, reached, spent)
        reached += 1


def _measure(
    run: Run, terms: TelescopingSum, variance: np.ndarray, level: int, count: int
) -> tuple[float, float]:
    """Return the work of a level's increment for the worst quantity, and what measuring cost."""
    tasks = [(level, count, run.seed, index) for index in range(TASKS)]
    drawn = joined(run.map("Pilot", _draw, tasks, common=(terms,)))
    values, costs = drawn["value"], drawn["cost"]
    relative = values.var(axis=0, ddof=1)[variance > 0] / variance[variance > 0]
    return float(relative.max(initial=0) * costs.mean()), float(costs.sum())


def _draw(
    hierarchy: Hierarchy, terms: TelescopingSum, level: int, count: int, seed: int, index: int
) -> Arrays:
    return draw_increments(hierarchy, terms, level, count, stream(seed, "base", level, index))
