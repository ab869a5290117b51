"""Draws for the `posterior` group, and variances, from the work that a run does anyway.

The survey's chains come first, then evenly spaced states of the replicates' leading chains.
Ordinary chains of the same kernel make up any lack, in number or in effective size.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_unbiased.bounds.convergence import R_HAT, convergence
from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.core.kernel_spec import KernelSpec
from pymc_unbiased.core.plan import Plan, Recording
from pymc_unbiased.core.request import Request
from pymc_unbiased.core.target import POINT, Problem
from pymc_unbiased.estimators.error_bars import standard_errors
from pymc_unbiased.estimators.sizing import FEWEST_REPLICATES, MARGIN, Sizing
from pymc_unbiased.execution.run import Run
from pymc_unbiased.tuning.pilots import Pilots, quantities_at
from pymc_unbiased.tuning.survey import CHAINS, Survey

# The most values that are stored, and the most numbers of a chain's states that are held at once.
MOST_DRAWN_VALUES, MOST_HELD = 1_000_000_000, 2**19
# Thinning further aims this far above the goal, and lengthens the spacing by a factor within these.
SURPLUS, LEAST_THINNING, MOST_THINNING = 1.3, 1.5, 4.0
# It may cost this many times what the run and its first draws have.
MOST_EFFORT = 4
# The share of what is left of `max_evaluations` that draws expect to spend, as their cost varies.
BUDGET_SHARE = 0.8


class Draws(NamedTuple):
    level: int
    values: np.ndarray  # (chain, draw, quantity)
    headers: np.ndarray  # of their states
    evaluations: int = 0  # made for their sake alone


class Continuation(NamedTuple):
    """Ordinary chains that can be continued."""

    states: np.ndarray
    thin: int
    cost: float  # evaluations per iteration


def check_draws(problem: Problem, draws: int) -> None:
    if CHAINS * draws * problem.quantities.size > MOST_DRAWN_VALUES:
        raise InvalidInputError(
            f"`draws`={draws:,} would store more than {MOST_DRAWN_VALUES:,} values. "
            "Lower it, or choose fewer `var_names`."
        )


def plan_draws(
    found: Survey, plan: Plan, sizing: Sizing, request: Request, from_pilots: bool
) -> tuple[Plan, Draws, Continuation]:
    """Spread the draws over the survey and the replicates that are expected.

    Returns the plan that records the replicates' share, the survey's share, and its chains.
    """
    count = max(MARGIN * request.target_ess * sizing.ratios.max(initial=0), sizing.fewest)
    count = min(count, (request.max_evaluations - sizing.spent) / sizing.cost)
    # A leading chain is near the posterior only if it began there and has forgotten where.
    averaged = count * plan.length * (from_pilots and plan.burn_in >= sizing.meeting_time)
    wanted, surveyed = CHAINS * request.draws, found.thin * math.prod(found.states.shape[:2])
    step = max(1, round((averaged + surveyed) / max(wanted, 1) / found.thin))
    values, states = (x[:, ::step][:, : request.draws] for x in (found.values, found.states))
    lacking = max(wanted - math.prod(states.shape[:2]), 0) * (averaged > 0)
    center = np.nan_to_num(found.values[..., : len(found.variance)].mean(axis=(0, 1)))
    recording = Recording(center, max(1, int(averaged / max(lacking, 1))), lacking)
    chains = Continuation(found.states[:CHAINS, -1].copy(), step * found.thin, found.cost)
    begun = Draws(0, values.copy(), states[..., :POINT].copy())
    return plan._replace(recording=recording), begun, chains


class DrawStore:
    """Stretches of chains, end to end, which are cut into `CHAINS` equal parts when complete."""

    def __init__(self, problem: Problem, request: Request) -> None:
        self._problem, self._request, self._count = problem, request, 0
        sizes = problem.quantities.size, POINT
        self._arrays = [np.empty((CHAINS * request.draws, size)) for size in sizes]

    def add(self, values: np.ndarray, states: np.ndarray) -> None:
        """Take rows, or chains of rows, for as long as there is room."""
        for array, rows in zip(self._arrays, (values, states[..., :POINT]), strict=True):
            new = rows.reshape(-1, array.shape[1])[: len(array) - self._count]
            array[self._count :][: len(new)] = new
        self._count += len(new)

    def complete(
        self, run: Run, spec: KernelSpec, chains: Continuation, spent: float, left: float
    ) -> Draws:
        """Run `chains` on until the draws are enough and have converged, or `left` is spent."""
        pilots, total = Pilots(run, phase="Draws"), len(self._arrays[0])
        states, thin, cost = chains
        lacking = total - self._count
        allowed = min(BUDGET_SHARE * left, MOST_EFFORT * (spent + total * thin * cost))
        states = self._extend(pilots, spec, states, thin, min(lacking, allowed / (thin * cost)))
        while self._count == total and (factor := self._thinning()) > 1:
            kept, thin = int(total / factor), math.ceil(thin * factor)
            if pilots.spent + (total - kept) * thin * cost > allowed:
                break
            for array in self._arrays:
                for row in range(kept):
                    array[row] = array[int(row * factor)]
            self._count = kept
            states = self._extend(pilots, spec, states, thin, total - kept)
        return Draws(0, *self._by_chain(), pilots.spent)

    def _by_chain(self) -> tuple[np.ndarray, np.ndarray]:
        rows = self._count // CHAINS
        values, headers = (x[: CHAINS * rows].reshape(CHAINS, rows, -1) for x in self._arrays)
        return values, headers

    def _thinning(self) -> float:
        """Return by how much to lengthen the spacing of the draws: 1 if they will do."""
        goal = self._request.draw_ess
        sizes, r_hats = convergence(self._by_chain()[0], goal)
        # Short chains pass R-hat's limit by chance, even if their draws are independent.
        is_short = (sizes < goal) | ((r_hats >= R_HAT) & (sizes < min(self._count / 2, 4 * goal)))
        if not is_short.any():
            return 1.0
        return float(np.clip(SURPLUS * goal / sizes[is_short].min(), LEAST_THINNING, MOST_THINNING))

    def _extend(
        self, pilots: Pilots, spec: KernelSpec, states: np.ndarray, thin: int, count: float
    ) -> np.ndarray:
        """Add `count` draws, each chain's together, and return the chains' last states."""
        count = max(int(count), 0)
        edges = self._count + np.arange(CHAINS + 1) * count // CHAINS
        rows = -(-count // CHAINS)
        stretch = max(1, MOST_HELD // max(states.shape[-1], self._problem.quantities.size))
        for done in range(0, rows, stretch):
            trace = pilots.advance(spec, states, min(stretch, rows - done), thin)
            parts = quantities_at(self._problem, trace.states), trace.states[..., :POINT]
            for array, part in zip(self._arrays, parts, strict=True):
                for chain, own in enumerate(part):
                    place = array[edges[chain] + done : edges[chain + 1]][: len(own)]
                    place[:] = own[: len(place)]
            states = trace.last
        self._count += count
        return states


class Variances:
    """Running sums of the replicates' means and mean squares, both taken about `center`."""

    def __init__(self, center: np.ndarray) -> None:
        self._center, self._count, self._sums = center, 0, np.zeros((5, len(center)))

    @np.errstate(all="ignore")
    def add(self, means: np.ndarray, squares: np.ndarray) -> None:
        offsets = means - self._center
        self._count += len(means)
        terms = offsets, squares, offsets**2, squares**2, offsets * squares
        self._sums += [term.sum(axis=0) for term in terms]

    @np.errstate(all="ignore")
    def standard_deviations(self, sizing: Sizing, length: int) -> np.ndarray:
        """Return each posterior sd, and a standard error that allows for unseen rare values."""
        offset, square, offset_2, square_2, product = self._sums / self._count
        # To first order, a replicate adds `squares - 2 * offset * offsets` to the variance.
        terms = square_2 - 4 * offset * product + 4 * offset**2 * offset_2
        error = np.sqrt((terms - (square - 2 * offset**2) ** 2) / (self._count - 1))
        squared = sizing._replace(reach=sizing.reach**2, jumps=sizing.jumps**2, hidden=0 * error)
        error = standard_errors(error, squared, self._count * length)
        sd = np.sqrt((square - offset**2).clip(0))
        error = np.fmin(error / (2 * sd), np.sqrt(error))
        return np.array([sd, error]) * (1 if self._count >= FEWEST_REPLICATES else np.nan)
