"""From a tuned kernel to a frozen plan: survey it, then choose the burn-in, lag and length."""

import math

import numpy as np

from pymc_unbiased.core.plan import Plan
from pymc_unbiased.estimators.declined import refuse_named
from pymc_unbiased.estimators.lagged import replicate
from pymc_unbiased.estimators.request import Request
from pymc_unbiased.estimators.sizing import (
    COSTLY_PLENTY,
    FEWEST_REPLICATES,
    USUAL_REPLICATES,
    Sizing,
    measure,
    steady_iterations,
)
from pymc_unbiased.estimators.survey import CHAINS, Survey, economise, search, survey
from pymc_unbiased.estimators.tails import judge_tails
from pymc_unbiased.tuning.frames import check_resolution
from pymc_unbiased.tuning.kernel import Kernel
from pymc_unbiased.tuning.pilots import Pilots

# Rows of each chain in a survey: the fewest, at a first glimpse, in a trial of a kernel, and the
# most. The numbers that a chain holds are limited too.
FEWEST_ROWS, GLIMPSE_ROWS, TRIAL_ROWS, MOST_ROWS, MOST_HELD = 32, 128, 400, 1000, 2_500_000
# Slow chains are thinned to about this many draws for each effective one.
DRAWS_PER_EFFECTIVE = 5
# Other kernels are tried if the run will cost this many times as much as one trial.
WORTH_A_SEARCH = 12
# The shares of what is left of a budget that each stage may spend.
GLIMPSE_SHARE, SURVEY_SHARE, MEETING_SHARE, SIZING_SHARE = 0.05, 0.2, 0.01, 0.125
MEETING_PAIRS, MEETING_BLOCK = 48, 8
# The burn-in is this multiple of this quantile of the meeting times, so corrections are rare.
BURN_IN_MARGIN, MEETING_QUANTILE = 1.3, 0.9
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
BLOCK_COST, COSTLY_BLOCK_COST, LARGEST_BLOCK = 8000, 400, 256


def survey_kernel(pilots: Pilots, kernel: Kernel, states: np.ndarray, request: Request) -> Survey:
    """Settle the kernel, and survey it at enough length to serve as the posterior draws."""
    problem = pilots.problem
    most = max(100, MOST_HELD // (problem.quantities.size + problem.target.state_size))
    affordable = GLIMPSE_SHARE * pilots.left / (CHAINS * kernel.steps)
    rows = int(np.clip(affordable, FEWEST_ROWS, min(GLIMPSE_ROWS, most)))
    found = survey(pilots, kernel, states[:: max(1, len(states) // CHAINS)], rows, 1)

    affordable = SURVEY_SHARE * pilots.left / (CHAINS * found.cost)
    wanted = min(max(request.draws, TRIAL_ROWS), MOST_ROWS, most)
    rows = int(max(min(wanted, affordable), FEWEST_ROWS))
    thin = int(max(1, min(round(found.plain_slowness / DRAWS_PER_EFFECTIVE), affordable / rows)))
    trial_rows = min(rows, TRIAL_ROWS)
    if request.ambition * found.price > WORTH_A_SEARCH * CHAINS * trial_rows * thin * found.cost:
        found = survey(pilots, kernel, found.states[:, -1], trial_rows, thin)
        kernel = search(pilots, found, request.ambition)
    elif problem.costly and request.replicates is None:
        regardless = CHAINS * rows * thin + USUAL_REPLICATES * SHORTEST
        kernel = economise(pilots, found, COSTLY_PLENTY * request.target_ess, regardless)
    found = survey(pilots, kernel, found.states[:, -1], rows, thin)
    check_resolution(problem, found.states)
    found = found.declining(judge_tails(pilots, found))
    refuse_named(problem.quantities, found.declined, request.named, found.states)
    return found


def make_plan(
    pilots: Pilots, found: Survey, request: Request, starts: np.ndarray | None
) -> tuple[Plan, Sizing]:
    """Choose the burn-in, lag and length from trial pairs, then measure the replicates."""
    pool = found.pool if starts is None else starts
    trial = Plan(found.kernel.sweep(), found.controls, pool, 0, 1, 1, request.limit, MEETING_BLOCK)
    affordable = MEETING_SHARE * pilots.left / (found.cost * found.plain_slowness)
    blocks = int(np.clip(affordable, MEETING_BLOCK, MEETING_PAIRS) / MEETING_BLOCK)
    pairs = replicate(pilots.run, "Meeting", trial, blocks * MEETING_BLOCK)
    pilots.charge(pairs["tally"])
    times = pairs["meeting_time"]

    settled = math.ceil(BURN_IN_MARGIN * np.quantile(times, MEETING_QUANTILE)) + 1
    burn_in = settled if request.burn_in is None else request.burn_in
    steady = steady_iterations(pilots.problem, found, request.ambition)
    length = request.length or _length(found, request, max(settled, burn_in), steady, pilots.left)
    # A lag as long as the average costs nothing more, and keeps the corrections' weights small.
    lag = request.lag or max(length, settled)
    cost = found.cost * (max(burn_in + length, lag + times.mean()) + times.mean())
    block_cost = COSTLY_BLOCK_COST if pilots.problem.costly else BLOCK_COST
    block_size = int(np.clip(block_cost / cost, 1, LARGEST_BLOCK))
    plan = trial._replace(burn_in=burn_in, lag=lag, length=length, block_size=block_size)

    # Settings of the user's own can make replicates far rougher than the survey suggests.
    wary = starts is not None or request.length is not None or request.lag is not None
    expected = request.replicates or request.target_ess * found.slowness / length
    count = np.clip(TRIAL_SHARE * expected, WARY_TRIALS if wary else USUAL_TRIALS, MOST_TRIALS)
    count = min(count, SIZING_SHARE * pilots.left / cost, (request.replicates or math.inf) / 4)
    count = int(max(count, FEWEST_TRIALS))
    sized = replicate(pilots.run, "Sizing", plan._replace(block_size=min(block_size, count)), count)
    pilots.charge(sized["tally"])
    return plan, measure(pilots, found, sized, length, steady, settled)


def _length(found: Survey, request: Request, overhead: int, steady: float, budget: float) -> int:
    """Make replicates long enough to dwarf the cost of meeting, if there are still enough."""
    if request.replicates is not None:
        return max(FIXED_SHORTEST, FIXED_BURN_INS * overhead)
    affordable = budget / found.cost
    iterations = min(max(request.target_ess * found.slowness, steady), affordable)
    # This balances what all the burn-ins cost against what the trial replicates do.
    balanced = math.sqrt(iterations * overhead / USUAL_TRIALS)
    fitting = max(4, affordable / (2 * FEWEST_REPLICATES) - 2 * overhead)
    shortest = min(max(SHORTEST, FEWEST_BURN_INS * overhead), fitting)
    longest = min(balanced, max(LONGEST, MOST_BURN_INS * overhead))
    longest = max(longest, iterations * len(found.variance) / USUAL_VALUES)
    return int(max(min(iterations / USUAL_REPLICATES, longest), shortest))
