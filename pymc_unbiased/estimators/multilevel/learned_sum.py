"""Increments from a surrogate's independent proposals, which every level solves alike."""

from typing import NamedTuple

import numpy as np

from pymc_unbiased.core.hierarchy import Hierarchy, at_level
from pymc_unbiased.estimators import independent
from pymc_unbiased.estimators.independent import Batches, IndependentPlan
from pymc_unbiased.estimators.multilevel.corrected import Corrections
from pymc_unbiased.estimators.multilevel.increments import TelescopingSum
from pymc_unbiased.execution.run import Arrays
from pymc_unbiased.kernels.sampler import FAILURES
from pymc_unbiased.tuning.surrogate.proposals import unsolved

# Corrected gaps vary so little that the smallest batches serve. Others must show their rate.
CORRECTED_BATCH, GAP_BATCH = 1, 4
# A gap's pairs go on for longer than chains would, or rare ones would give it a heavy tail.
PATIENCE = 2.0


class LearnedSum(NamedTuple):
    """Everything that fixes the law of the increments."""

    terms: TelescopingSum
    corrections: Corrections
    plan: IndependentPlan

    @property
    def gap_batch(self) -> int:
        return CORRECTED_BATCH if self.corrections.errors else GAP_BATCH

    def levels(self, index: int) -> range:
        return self.terms.levels(index)

    def increment_cost(self, index: int) -> float:
        length = 2 * self.gap_batch if index else self.plan.length
        return length * self.terms.cost(self.corrections.base + index)


@np.errstate(all="ignore")
def draw_increments(
    hierarchy: Hierarchy, learned: LearnedSum, index: int, count: int, rng: np.random.Generator
) -> Arrays:
    """Draw the increment that lies `index` places after the base."""
    (terms, corrections, plan), seed = learned, int(rng.integers(2**63))
    level, plan = corrections.base + index, plan._replace(limit=terms.request.limit)
    with at_level(hierarchy, level):
        fine = corrections.problem(hierarchy, level)
        if not index:
            block = independent.run_block(fine, plan._replace(block_size=count), seed, "base", 0)
            failures = block["tally"][0, FAILURES] * (np.arange(count) == 0)
            spent = {"evaluations": block["cost"], "cost": block["cost"] * terms.cost(level)}
            return {
                "value": block["values"],
                "meeting_time": block["meeting_time"],
                "failures": failures,
            } | spent
        problems, surrogate = (fine, corrections.problem(hierarchy, level - 1)), plan.surrogate
        failures = np.zeros(count, np.int64)

        def batches(number: int) -> list[Batches]:
            proposed, found = surrogate.propose(fine, number * learned.gap_batch, rng), []
            for problem in problems:
                own = proposed._replace(states=unsolved(problem, proposed.states))
                particles, tally = independent.solve(problem, surrogate, own, rng)
                found.append(Batches.of(surrogate, particles, number))
                failures[0] += tally[FAILURES]
            return found

        (above, below), times = independent.coupled_means(batches, count, plan.limit, rng, PATIENCE)
    solves = learned.gap_batch * (2 + times)
    return {
        "value": (above - below)[:, : fine.estimated],
        "meeting_time": times,
        "failures": failures,
        "evaluations": 2 * solves,
        "cost": solves * (terms.cost(level) + terms.cost(level - 1)),
    }
