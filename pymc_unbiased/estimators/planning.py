"""From a tuned kernel to a frozen plan: survey it, then choose the burn-in, lag and length."""

import math
from collections.abc import Callable

import numpy as np

from pymc_unbiased.core.plan import Plan
from pymc_unbiased.core.request import Request
from pymc_unbiased.core.target import Problem
from pymc_unbiased.estimators.lagged import replicate
from pymc_unbiased.estimators.sizing import (
    FEWEST_REPLICATES,
    USUAL_REPLICATES,
    Sizing,
    fewest_iterations,
    measure,
    usual_replicates,
)
from pymc_unbiased.tuning.moves import specify
from pymc_unbiased.tuning.pilots import Pilots
from pymc_unbiased.tuning.survey import Survey

# The shares of what is left of `max_evaluations` that each stage may spend.
MEETING_SHARE, SIZING_SHARE = 0.01, 0.125
MEETING_PAIRS, MEETING_BLOCK = 48, 8
# The burn-in is this multiple of this quantile of the meeting times, so corrections are rare.
BURN_IN_MARGIN, MEETING_QUANTILE = 1.3, 0.9
SHORTENED_MARGIN = 1.6  # A pair that needs a shorter trajectory may otherwise wait a whole lag.
# A replicate's length: at least and at most, in iterations and in burn-ins; and the same two
# least values when the user fixes the number of replicates.
SHORTEST, LONGEST, FEWEST_BURN_INS, MOST_BURN_INS = 12, 100, 2, 30
FIXED_SHORTEST, FIXED_BURN_INS = 16, 6
# Replicates grow longer still rather than hold more values than this.
USUAL_VALUES = 2e7
# Trial replicates: the fewest, the usual number, that under the user's own settings, and the
# most. Between those, they are this share of the run.
FEWEST_TRIALS, USUAL_TRIALS, WARY_TRIALS, MOST_TRIALS, TRIAL_SHARE = 4, 24, 200, 1000, 0.05
# Evaluations in a block: enough to hide the cost of starting one.
BLOCK_SHARE = 0.03  # at most, of the budget, since a block is paid for in full
BLOCK_COST, COSTLY_BLOCK_COST, LARGEST_BLOCK = 8000, 400, 256
# Instructions: that kernels add to an evaluation, and of a run for each part that it repays.
FIXED_WORK, WORK_A_PART, MOST_PARTS = 2000, 3e8, 16

# Tunes a level, and returns the survey of its kernel and the states at the user's starts.
type Surveyor = Callable[[Pilots, int, Request], tuple[Survey, np.ndarray | None]]


def task_parts(problem: Problem, request: Request) -> int:
    """Return how finely a run can afford to cut its tasks. The number of workers has no say."""
    work = request.ambition * (problem.work + FIXED_WORK)
    return 1 if problem.calls_python else int(np.clip(work / WORK_A_PART, 1, MOST_PARTS))


def make_plan(
    pilots: Pilots, found: Survey, request: Request, starts: np.ndarray | None
) -> tuple[Plan, Sizing]:
    """Choose the burn-in, lag and length from trial pairs, then measure the replicates."""
    pool = found.pool if starts is None else starts
    trial = Plan(specify(found.kernel), found.controls, pool, 0, 1, 1, request.limit, MEETING_BLOCK)
    affordable = MEETING_SHARE * pilots.left / (found.cost * found.plain_autocorrelation_time)
    # Where meeting is dear, a run has fewer replicates, and all its trials shrink with it.
    usual = usual_replicates(pilots, found)
    count = np.clip(affordable, MEETING_BLOCK, MEETING_PAIRS * usual / USUAL_REPLICATES)
    trial = trial._replace(block_size=MEETING_BLOCK if usual == USUAL_REPLICATES else 1)
    pairs = replicate(pilots.run, "Meeting", trial, int(count / MEETING_BLOCK) * MEETING_BLOCK)
    pilots.charge(pairs["tally"])
    times = pairs["meeting_time"]

    shortens = found.kernel.shortens
    margin = SHORTENED_MARGIN if shortens else BURN_IN_MARGIN
    settled = math.ceil(margin * np.quantile(times, MEETING_QUANTILE)) + 1
    burn_in = settled if request.burn_in is None else request.burn_in
    fewest = fewest_iterations(pilots.problem, found, request.ambition)
    length = request.length or _length(pilots, found, request, max(settled, burn_in), fewest)
    # A lag as long as the average costs nothing more, and keeps the corrections' weights small.
    lag = request.lag or max(length + burn_in * shortens, settled)
    cost = found.cost * (max(burn_in + length, lag + times.mean()) + times.mean())
    block_cost = COSTLY_BLOCK_COST if pilots.problem.costly else BLOCK_COST / pilots.parts
    block_size = int(np.clip(min(block_cost, BLOCK_SHARE * pilots.left) / cost, 1, LARGEST_BLOCK))
    plan = trial._replace(burn_in=burn_in, lag=lag, length=length, block_size=block_size)

    # Settings of the user's own can make replicates vary far more than the survey suggests.
    wary = starts is not None or request.length is not None or request.lag is not None
    expected = request.replicates or request.target_ess * found.autocorrelation_time / length
    # Solves are too dear for more trials than their share.
    least = WARY_TRIALS if wary else 0 if pilots.problem.calls_python else USUAL_TRIALS
    count = np.clip(TRIAL_SHARE * expected, least * usual / USUAL_REPLICATES, MOST_TRIALS)
    count = min(count, SIZING_SHARE * pilots.left / cost, (request.replicates or math.inf) / 4)
    count = int(max(count, FEWEST_TRIALS))
    reason = (
        f"it needs about {max(expected, usual):,.0f} replicates of {cost:,.0f} evaluations, as an "
        f"effective draw takes {found.autocorrelation_time:.3g} iterations and a meeting up to "
        f"{settled:,}"
    )
    pilots.forecast(min((count + max(expected, usual)) * cost, pilots.left), reason, "The run")
    sized = replicate(pilots.run, "Sizing", plan._replace(block_size=min(block_size, count)), count)
    pilots.charge(sized["tally"])
    return plan, measure(pilots, found, sized, length, fewest, settled)


def _length(pilots: Pilots, found: Survey, request: Request, overhead: int, fewest: float) -> int:
    """Make replicates long enough to dwarf the cost of meeting, if there are still enough."""
    if request.replicates is not None:
        return max(FIXED_SHORTEST, FIXED_BURN_INS * overhead)
    affordable = pilots.left / found.cost
    iterations = min(max(request.target_ess * found.autocorrelation_time, fewest), affordable)
    # This balances what all the burn-ins cost against what the trial replicates do.
    balanced = math.sqrt(iterations * overhead / USUAL_TRIALS)
    fitting = max(4, affordable / (2 * FEWEST_REPLICATES) - 2 * overhead)
    shortest = min(max(SHORTEST, FEWEST_BURN_INS * overhead), fitting)
    longest = min(balanced, max(LONGEST, MOST_BURN_INS * overhead))
    longest = max(longest, iterations * len(found.variance) / USUAL_VALUES)
    return int(max(min(iterations / usual_replicates(pilots, found), longest), shortest))
