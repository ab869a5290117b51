"""Plan top and bottom chains from how fast shared noise draws two chains together.

Such chains need only contract, and never meet (Agapiou, Roberts and Vollmer 2018).
"""

import numpy as np

from pymc_unbiased.core.errors import UnreliableChainsError
from pymc_unbiased.core.kernel_spec import KernelSpec
from pymc_unbiased.core.plan import Plan
from pymc_unbiased.core.request import Request
from pymc_unbiased.core.target import POINT, Problem
from pymc_unbiased.estimators.multilevel.increments import NO_SWAP
from pymc_unbiased.estimators.planning import FIXED_BURN_INS, FIXED_SHORTEST, MEETING_PAIRS
from pymc_unbiased.estimators.sizing import Sizing
from pymc_unbiased.kernels.increments import run_top_and_bottom
from pymc_unbiased.kernels.sampler import Sampler
from pymc_unbiased.tuning.moves import specify
from pymc_unbiased.tuning.pilots import Pilots
from pymc_unbiased.tuning.survey import Survey

# The first stage is twice as long as this share of pairs need to come within this many standard
# deviations. Stragglers would otherwise give the increments heavy tails.
SHARE, NEAR = 0.9, 0.1
GROWTH = 1.5


def plan_contraction(
    pilots: Pilots, found: Survey, request: Request, starts: np.ndarray | None
) -> tuple[Plan, Sizing]:
    """Choose the burn-in of the first stage, and the length of the average after it."""
    draws = found.pool
    starts = draws if starts is None else starts
    burn_in = request.burn_in
    if burn_in is None:
        burn_in = 2 * _contraction_time(pilots, found, draws, starts, request.limit)
    length = request.length or max(FIXED_SHORTEST, FIXED_BURN_INS * burn_in)
    plan = Plan(specify(found.kernel), found.controls, starts, burn_in, 1, length, request.limit, 1)
    return plan, Sizing.of(
        pilots,
        found,
        ratios=np.array([found.autocorrelation_time / length]),
        meeting_time=burn_in,
        cost=found.cost * (burn_in + length),
        fewest=0,
    )


def _contraction_time(
    pilots: Pilots, found: Survey, draws: np.ndarray, starts: np.ndarray, limit: int
) -> int:
    """Couple chains from the starts to chains from the posterior, until most are near."""
    rng, spec = pilots.rng(), specify(found.kernel)
    pairs = np.stack([rng.choice(pool, MEETING_PAIRS) for pool in (draws, starts)], axis=1)
    spread = found.states.std(axis=(0, 1))
    point = slice(POINT, POINT + pilots.problem.layout.size)
    time = 0
    while time < limit:
        steps = min(max(2, round((GROWTH - 1) * time)), limit - time)
        tasks = [(pair, steps, pilots.rng()) for pair in pairs]
        ends = pilots.run.map(pilots.phase, _contract, tasks, common=(spec,))
        pairs, time = np.array([pair for pair, _ in ends]), time + steps
        pilots.charge(np.sum([tally for _, tally in ends], axis=0))
        near = abs(pairs[:, 0] - pairs[:, 1])[:, point] <= NEAR * spread[point]
        if near.all(axis=1).mean() >= SHARE:
            return time
    worst = pilots.problem.layout.label(int(near.mean(axis=0).argmin()))
    raise UnreliableChainsError(
        f"Chains on shared noise were still apart in {worst} after `max_meeting_time`={limit:,} "
        'iterations, so their increments would not shrink. Use method="lagged", or reparametrise '
        "a funnel or a ridge.",
        pairs,
    )


def _contract(
    problem: Problem, spec: KernelSpec, pair: np.ndarray, steps: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    sampler = Sampler(problem.target, spec, rng)
    sampler.states[sampler.slot] = pair
    run_top_and_bottom(sampler, sampler, NO_SWAP, 0, True, steps, 0, np.empty(0))
    return sampler.states[sampler.slot], sampler.tally
