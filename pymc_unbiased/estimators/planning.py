"""From a tuned kernel to a frozen plan, and from a sizing run to a number of replicates."""

import math
from typing import NamedTuple

import numpy as np

from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.core.plan import Plan
from pymc_unbiased.estimators.lagged import replicate
from pymc_unbiased.estimators.survey import CHAINS, Survey, search, survey
from pymc_unbiased.estimators.tails import check_tails, hidden_contributions
from pymc_unbiased.execution.run import Arrays
from pymc_unbiased.kernels.sampler import FAILURES
from pymc_unbiased.tuning.frames import check_resolution
from pymc_unbiased.tuning.kernel import Kernel
from pymc_unbiased.tuning.pilots import Pilots

# Enough replicates for a normal interval to hold, and the fewest that a budget may force.
USUAL_REPLICATES, FEWEST_REPLICATES = 128, 20
MOST_VALUES = 500_000_000
MARGIN, MOST_FOR_EXCURSIONS = 1.4, 6000
# The variance of the average is to be known to about one part in the root of this.
STEADINESS = 200
MEETING_PAIRS = 48
# Evaluations in a block: enough to hide the cost of starting one.
BLOCK_COST, PYTHON_BLOCK_COST = 8000, 400


class Request(NamedTuple):
    """What the user asked for; None leaves the choice to tuning."""

    target_ess: float
    replicates: int | None
    budget: float
    draws: int
    burn_in: int | None
    lag: int | None
    length: int | None
    limit: int

    @property
    def ambition(self) -> float:
        """The effective sample size that tuning should expect to serve."""
        return self.target_ess if self.replicates is None else 0.0


class Sizing(NamedTuple):
    """What separate runs found, from which any later request can be sized."""

    variance: np.ndarray  # of each quantity under the posterior
    reach: np.ndarray  # and the furthest that it was seen from its mean
    hidden: np.ndarray  # about what values that integers never took add to its mean
    ratios: np.ndarray  # a replicate's variance over the posterior's, for those that vary
    plain_slowness: float
    cost: float  # evaluations per replicate
    fewest: int  # replicates for the error bar to be steady
    spent: int  # evaluations so far
    failures: int  # those that gave NaN


def survey_kernel(pilots: Pilots, kernel: Kernel, states: np.ndarray, request: Request) -> Survey:
    """Settle the kernel, and survey it at enough length to serve as the posterior draws."""
    problem = pilots.problem
    most = max(100, 2_500_000 // (problem.quantities.size + problem.target.state_size))
    glimpse = int(np.clip(pilots.left / (20 * CHAINS * kernel.steps), 32, min(128, most)))
    found = survey(pilots, kernel, states[:: max(1, len(states) // CHAINS)], glimpse, 1)
    # Slow chains are thinned, so that the usual thousand draws say something.
    thin = max(1, round(found.plain_slowness / 5))
    left = pilots.left / (5 * CHAINS * found.cost)
    rows = int(max(min(max(request.draws, 400), 1000, most, left), 32))
    thin = int(max(1, min(thin, left / rows)))
    if request.replicates is None:
        trial_rows = min(rows, 400)
        trial_cost = CHAINS * trial_rows * thin * found.cost
        if request.target_ess * found.price > 12 * trial_cost:
            found = survey(pilots, kernel, found.states[:, -1], trial_rows, thin)
            kernel = search(pilots, found, request.target_ess)
    found = survey(pilots, kernel, found.states[:, -1], rows, thin)
    check_resolution(problem, found.states)
    check_tails(pilots, found)
    return found


def make_plan(
    pilots: Pilots, found: Survey, request: Request, starts: np.ndarray | None
) -> tuple[Plan, Sizing]:
    """Choose the burn-in, lag and length from trial pairs, then measure the replicates."""
    run, from_pilots = pilots.run, starts is None
    starts = found.pool if starts is None else starts
    block_cost = PYTHON_BLOCK_COST if pilots.problem.calls_python else BLOCK_COST
    trial = Plan(found.kernel.sweep(), found.controls, starts, 0, 1, 1, request.limit, 8)
    affordable = pilots.left / (100 * found.cost * found.plain_slowness)
    pairs = replicate(run, "Meeting", trial, 8 * int(np.clip(affordable, 8, MEETING_PAIRS) / 8))
    pilots.charge(pairs["tally"])
    times = pairs["meeting_time"]

    # Most pairs meet within the burn-in, so that corrections are rare. A lag as long as the
    # average costs nothing more, and keeps their weights small.
    settled = math.ceil(1.3 * np.quantile(times, 0.9)) + 1
    burn_in = settled if request.burn_in is None else request.burn_in
    length = request.length or _length(found, request, max(settled, burn_in), pilots.left)
    lag = request.lag or max(length, settled)
    cost = found.cost * (max(burn_in + length, lag + times.mean()) + times.mean())
    block_size = int(np.clip(block_cost / cost, 1, 256))
    plan = trial._replace(burn_in=burn_in, lag=lag, length=length, block_size=block_size)

    # Settings of the user's own can make replicates far rougher than the survey suggests.
    own = not from_pilots or request.length is not None or request.lag is not None
    expected = request.replicates or request.target_ess * found.slowness / length
    affordable = pilots.left / (8 * cost)
    count = int(max(min(np.clip(expected / 20, 200 if own else 24, 1000), affordable), 4))
    if request.replicates is not None:
        count = min(count, max(request.replicates // 4, 4))
    sized = replicate(run, "Sizing", plan._replace(block_size=min(block_size, count)), count)
    pilots.charge(sized["tally"])
    return plan, _measure(pilots, found, plan, sized, request.ambition)


def _length(found: Survey, request: Request, overhead: float, budget: float) -> int:
    """Make replicates long enough to dwarf the cost of meeting, if there are still enough."""
    shortest, longest = max(12, 3 * overhead), max(100, 30 * overhead)
    if request.replicates is not None:
        return int(max(16, 6 * overhead))
    iterations = min(request.target_ess * found.slowness, budget / found.cost)
    shortest = min(shortest, max(4, budget / found.cost / (2 * FEWEST_REPLICATES) - 2 * overhead))
    longest = max(longest, iterations * len(found.variance) / 2e7)
    return int(np.clip(iterations / USUAL_REPLICATES, shortest, longest))


def _measure(pilots: Pilots, found: Survey, plan: Plan, sized: Arrays, ambition: float) -> Sizing:
    values, cost = sized["values"], float(sized["cost"].mean())
    varies, reach = found.variance > 0, found.reach
    # The worst of many variances from few replicates is partly chance; the survey's are steadier.
    chance = 1 + 2 * math.sqrt(math.log(int(varies.sum()) or 1) / len(values))
    measured = values[:, varies].var(axis=0, ddof=1) / found.variance[varies] / chance
    ratios = np.maximum(measured, found.each_slowness[varies] / plan.length)
    # Long tails in what is averaged make an error bar vary from run to run, and mostly too small.
    roughness = found.roughness.copy()
    roughness[pilots.problem.stepped] = np.minimum(roughness[pilots.problem.stepped], 20)
    surveyed = found.thin * found.states.shape[0] * found.states.shape[1]
    is_costly = pilots.problem.calls_python
    iterations = min(STEADINESS * roughness.max(), 12 * surveyed)
    # Far past the target, the allowance for unseen excursions protects more cheaply.
    plenty = max(2 * surveyed, 40 * ambition * found.slowness)
    iterations = min(iterations, plenty / 4 if is_costly else plenty)
    if not is_costly:
        # Run until one unseen excursion could no longer outweigh the error bar.
        excursions = reach[varies] ** 2 / found.variance[varies]
        slowness = max(found.plain_slowness, 1.0)
        effective = (excursions * slowness / (ratios * plan.length + 1e-9)).max(initial=0)
        iterations = max(iterations, min(effective, MOST_FOR_EXCURSIONS) * slowness)
    return Sizing(
        found.variance,
        reach,
        hidden_contributions(pilots, found),
        ratios,
        found.plain_slowness,
        cost,
        int(max(USUAL_REPLICATES, iterations / plan.length)),
        pilots.spent,
        int(pilots.tally[FAILURES]),
    )


def count_replicates(sizing: Sizing, request: Request) -> tuple[int, int]:
    """Return how many replicates to run, and how many `target_ess` alone would call for."""
    for_target = math.ceil(MARGIN * request.target_ess * sizing.ratios.max(initial=0))
    count = request.replicates or max(for_target, sizing.fewest)
    if request.budget < math.inf:
        count = min(count, int((request.budget - sizing.spent) / (1.05 * sizing.cost)))
        if count < FEWEST_REPLICATES:
            needed = math.ceil(2 * (sizing.spent + FEWEST_REPLICATES * sizing.cost))
            raise InvalidInputError(
                f"After tuning, `max_evaluations`={request.budget:,.0f} leaves too few replicates "
                f"for an error bar. Raise it to {needed:,} or more."
            )
    if count * len(sizing.variance) > MOST_VALUES:
        raise InvalidInputError(
            f"{count:,} replicates of {len(sizing.variance):,} quantities are more than the limit "
            f"of {MOST_VALUES:,} values. Ask for less precision, raise `length`, or choose fewer "
            "`var_names`."
        )
    return count, count if request.replicates else for_target
