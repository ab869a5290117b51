"""The increments whose means add up to the limit's posterior mean."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_unbiased.core.errors import UnreliableChainsError
from pymc_unbiased.core.hierarchy import Hierarchy, at_level, embedding
from pymc_unbiased.core.request import Request
from pymc_unbiased.core.target import Problem
from pymc_unbiased.estimators.lagged import run_block
from pymc_unbiased.estimators.multilevel.tuned_levels import Chains, TunedLevel
from pymc_unbiased.execution.run import Arrays
from pymc_unbiased.kernels.increments import Swap, run_lagged_swaps, run_top_and_bottom
from pymc_unbiased.kernels.iteration import NOISE_TERMS
from pymc_unbiased.kernels.sampler import EVALUATIONS, FAILURES
from pymc_unbiased.tuning.control_variates import split_sums
from pymc_unbiased.tuning.evaluation import idle_sampler

NO_SWAP = Swap(np.empty(0, np.int64), 1)


class Timing(NamedTuple):
    """The times of a level's chains, in steps of `thin` iterations."""

    thin: int
    burn_in: int
    lag: int
    length: int

    def skipped(self, stage: int) -> int:
        """Return the steps before the average, which grow as 1, 2, 4, 7, 11, … by stage.

        Under any geometric contraction, such increments shrink faster than any geometric law,
        while their cost grows more slowly.
        """
        return (self.burn_in + 1) * (1 + stage * (stage + 1) // 2) - 1


class TelescopingSum(NamedTuple):
    """Everything that fixes the law of the increments."""

    tuned: tuple[TunedLevel, ...]  # the first is the base, which is estimated alone
    finest_level: int | None
    request: Request
    cost: Callable[[int], float]  # of one evaluation at a level

    @property
    def base(self) -> int:
        return self.tuned[0].level

    def tuned_at(self, level: int) -> TunedLevel:
        """Return the tuning that a level uses: the deepest that is no deeper."""
        return next(x for x in reversed(self.tuned) if x.level <= level)

    @property
    def declined(self) -> np.ndarray:
        """Why each quantity is declined at some tuned level; see `core.declined`."""
        return np.max([x.sizing.declined for x in self.tuned], axis=0)

    def levels(self, index: int) -> range:
        """Return the levels whose terms make up an increment."""
        level = self.base + index
        if self.request.method == "lagged":
            return range(level, level + 1)
        last = level if self.finest_level is None else min(level, self.finest_level)
        return range(self.base, last + 1)

    def timing(self, level: int) -> Timing:
        """A swap costs two evaluations, so slow chains are offered one only now and then."""
        if level == self.base:
            plan = self.tuned[0].plan
            return Timing(1, plan.burn_in, plan.lag, plan.length)
        tuned = [self.tuned_at(each) for each in (level - 1, level)]
        asked = self.request
        is_tuned = asked.burn_in is None and asked.lag is None and asked.length is None
        fastest = min(x.sizing.autocorrelation_time for x in tuned)
        thin = max(1, round(fastest / 2)) if is_tuned else 1
        burn_in = math.ceil(max(x.plan.burn_in for x in tuned) / thin)
        # Short increments visit deep levels more often, so the error bar varies less.
        length = asked.length or math.ceil(max(x.plan.length for x in tuned) / (2 * thin))
        return Timing(thin, burn_in, asked.lag or max(length, burn_in), length)

    def increment_cost(self, index: int) -> float:
        """Return roughly what an increment costs, by which the pilot shares out its draws.

        Past the finest level it is made to double, since ever longer chains soon agree.
        """
        timing, beyond = self.timing(self.base), self.base + index - self.levels(index)[-1]
        return (
            2**beyond
            * self.tuned[0].iteration_cost
            * sum(
                (timing.skipped(self.base + index - level) + timing.length) * self.cost(level)
                for level in self.levels(index)
            )
        )


def draw_increments(
    hierarchy: Hierarchy, terms: TelescopingSum, index: int, count: int, rng: np.random.Generator
) -> Arrays:
    """Draw the increment that lies `index` places after the base."""
    draw = _draw_lagged if terms.request.method == "lagged" else _draw_truncated
    drawn = draw(hierarchy, terms, terms.base + index, count, rng)
    return drawn | {"value": np.where(terms.declined, 0.0, drawn["value"])}


def _draw_lagged(
    hierarchy: Hierarchy, terms: TelescopingSum, level: int, count: int, rng: np.random.Generator
) -> Arrays:
    """Draw unbiased gaps between the means of a level and the one before, by chains that meet."""
    if level == terms.base:
        plan = terms.tuned[0].plan._replace(block_size=count, limit=terms.request.limit)
        with at_level(hierarchy, level):
            block = run_block(hierarchy.problem(level), plan, int(rng.integers(2**63)), "base", 0)
        failures = np.zeros(count, np.int64)
        failures[0] = block["tally"][0, FAILURES]
        spent = {"evaluations": block["cost"], "failures": failures}
        spent["cost"] = block["cost"] * terms.cost(level)
        return {"value": block["values"], "meeting_time": block["meeting_time"], **spent}
    with at_level(hierarchy, level):
        pair = _Pair(hierarchy, terms, level, count, rng)
        thin, burn_in, lag, length = terms.timing(level)
        limit, times = -(-terms.request.limit // thin), np.empty(count, np.int64)
        for row in range(count):
            for chains in pair.levels:
                chains.start(0)
                chains.start(1)
            sums = pair.sums[row]
            times[row] = thin * run_lagged_swaps(*pair.arguments, burn_in, lag, length, limit, sums)
            if times[row] < 0:
                raise UnreliableChainsError(
                    f"A pair of chains at level {level} did not meet within `max_meeting_time`="
                    f"{terms.request.limit:,} iterations under the tuning of level "
                    f"{pair.levels[0].tuned.level}, and to drop it would bias the estimate. "
                    "Check that the levels converge, and give new modes a non-centred prior.",
                    np.stack([pair.levels[0].sampler.state(n) for n in (0, 1)])[:, None],
                )
            pair.charge(row)
        return {**pair.finish(), "meeting_time": times}


def _draw_truncated(
    hierarchy: Hierarchy, terms: TelescopingSum, top: int, count: int, rng: np.random.Generator
) -> Arrays:
    """Draw what one more level, and one more stage of length on each level below it, add."""
    total: Arrays = {}
    for level in terms.levels(top - terms.base):
        with at_level(hierarchy, level):
            pair = _Pair(hierarchy, terms, level, count, rng)
            timing, stage = terms.timing(level), top - level
            burn_in = timing.skipped(stage - 1) if stage else 0
            times = timing.skipped(stage) - burn_in, stage > 0, burn_in, timing.length
            for row in range(count):
                for chains in pair.levels:
                    chains.sampler.state(1)[:] = chains.start(0)
                run_top_and_bottom(*pair.arguments, *times, pair.sums[row])
                pair.charge(row)
            total = {name: total.get(name, 0) + part for name, part in pair.finish().items()}
    return total


def prepare(hierarchy: Hierarchy, terms: TelescopingSum, index: int) -> None:
    """Build and compile the levels that an increment needs."""
    for level in terms.levels(index):
        with at_level(hierarchy, level):
            hierarchy.problem(level)


def load_loops(problem: Problem, method: str) -> None:
    """Compile the loops of a method now, so that forked workers inherit them."""
    arguments = idle_sampler(problem), idle_sampler(problem), NO_SWAP
    if method == "lagged":
        run_lagged_swaps(*arguments, 0, 0, 0, 0, np.empty(0))
    else:
        run_top_and_bottom(*arguments, 0, False, 0, 0, np.empty(0))


class _Pair:
    """Chains on a level and on the one before, unless it is the base, and the rows they fill."""

    def __init__(
        self,
        hierarchy: Hierarchy,
        terms: TelescopingSum,
        level: int,
        count: int,
        rng: np.random.Generator,
    ) -> None:
        numbers = [level, level - 1] if level > terms.base else [level]
        self.levels = [Chains(hierarchy, terms.tuned_at(n), n, rng) for n in numbers]
        fine, coarse = self.levels[0], self.levels[-1]
        swap, noise_terms = NO_SWAP, NOISE_TERMS * fine.problem.continuous
        if level > terms.base:
            shared = embedding(coarse.problem.layout, fine.problem.layout)
            swap, noise_terms = Swap(shared, terms.timing(level).thin), 0
        self.arguments = fine.sampler, coarse.sampler, swap
        self.sums = np.zeros((count, fine.problem.estimated + noise_terms))
        self._prices = np.array([terms.cost(number) for number in numbers])
        self._tallies = np.zeros((count + 1, len(numbers), len(fine.sampler.tally)), np.int64)

    def charge(self, row: int) -> None:
        for place, chains in enumerate(self.levels):
            self._tallies[row + 1, place] = chains.sampler.tally

    def finish(self) -> Arrays:
        fine, spent = self.levels[0], np.diff(self._tallies, axis=0)
        values, terms = split_sums(self.sums, fine.problem.estimated)
        if len(self.levels) == 1:
            values = values - fine.tuned.plan.controls.noise(terms)
        return {
            "value": values,
            "cost": spent[..., EVALUATIONS] @ self._prices,
            "evaluations": spent[..., EVALUATIONS].sum(axis=1),
            "failures": spent[..., FAILURES].sum(axis=1),
        }
