"""Blocks of unbiased replicates from lagged pairs of chains (Jacob, O'Leary and Atchadé 2020)."""

import math

import numpy as np

from pymc_unbiased.core.errors import UnreliableChainsError
from pymc_unbiased.core.plan import Plan
from pymc_unbiased.core.request import Request
from pymc_unbiased.core.target import Problem, points
from pymc_unbiased.estimators.pooling import COMPARED, check_agreement
from pymc_unbiased.estimators.sizing import Sizing
from pymc_unbiased.execution.run import Arrays, Run, joined
from pymc_unbiased.execution.seeds import stream
from pymc_unbiased.kernels.chains import run_lagged_pairs
from pymc_unbiased.kernels.iteration import NOISE_TERMS
from pymc_unbiased.kernels.sampler import Sampler
from pymc_unbiased.tuning.control_variates import split_sums

# The arrays of a block that every later engine must read. Any other is this engine's own.
REPORTED = ("values", "meeting_time", "cost")


def run_block(problem: Problem, plan: Plan, seed: int, phase: str, index: int) -> Arrays:
    """Return the replicates of one block, with their meeting times and costs."""
    sampler = Sampler(problem.target, plan.spec, stream(seed, phase, index))
    sums = np.zeros((plan.block_size, problem.estimated + NOISE_TERMS * problem.continuous))
    times, costs = np.full(plan.block_size, -1), np.zeros(plan.block_size, np.int64)
    starts = np.require(plan.starts, requirements=["C", "W"])
    run_lagged_pairs(
        sampler, starts, plan.burn_in, plan.lag, plan.length, plan.limit, sums, times, costs
    )
    if times[-1] < 0:
        pair = np.stack([sampler.state(0), sampler.state(1)])
        raise UnreliableChainsError(
            f"A pair of chains did not meet within `max_meeting_time`={plan.limit:,} iterations, "
            f"and to drop it would bias the estimate. {stayed_apart(problem, pair, plan.starts)}",
            pair[:, None],
        )
    means, terms = split_sums(sums, problem.estimated)
    values = means - plan.controls.noise(terms)
    return {"values": values, "meeting_time": times, "cost": costs, "tally": sampler.tally[None]}


def stayed_apart(problem: Problem, pair: np.ndarray, draws: np.ndarray) -> str:
    """Name the variables in which two states differ most against `draws`, with a remedy."""
    size = problem.layout.size
    gaps = np.ptp(points(pair, size), axis=0) / (points(draws, size).std(axis=0) + 1e-12)
    worst = {name: gaps[place].max(initial=0) for name, place in problem.layout.slices.items()}
    named = [x for x in sorted(worst, key=worst.__getitem__)[::-1] if worst[x] > gaps.max() / 3]
    return (
        f"They stayed apart in {', '.join(named[:4])}. Give those firmer priors or another "
        "parameterisation, or marginalise them if they are integers. If you gave `initvals`, start "
        "nearer the posterior."
    )


def replicate(run: Run, phase: str, plan: Plan, count: int) -> Arrays:
    """Return the first `count` replicates of a phase, and the tally of this engine's blocks."""
    inherited = run.inherited(phase)
    number, held, fresh = 0, 0, 0
    while held < count or (inherited and (fresh < COMPARED or number <= max(inherited))):
        size = len(inherited[number][1]["values"]) if number in inherited else plan.block_size
        number, held, fresh = number + 1, held + size, fresh + size * (number not in inherited)
    blocks = run.blocks(phase, run_block, plan, number)
    found = joined([{name: block[name] for name in REPORTED} for block in blocks])
    check_agreement(found["values"], [len(block["values"]) for block in blocks], inherited)
    tally = sum(block["tally"][0] for index, block in enumerate(blocks) if index not in inherited)
    return {name: array[:count] for name, array in found.items()} | {"tally": np.asarray(tally)}


def resumed_count(
    run: Run, phase: str, plan: Plan, sizing: Sizing, request: Request, count: int
) -> int:
    """Raise a `count` that tuning chose, so that it drops no replicate of another engine."""
    costs = {index: block["cost"] for index, (_, block) in run.inherited(phase).items()}
    if request.replicates or not costs:
        return count
    saved = np.concatenate([*costs.values()])
    if request.max_evaluations == math.inf:
        # Cheaper replicates vary more, about in proportion, so the pool needs more of the new.
        excess = len(saved) * max(sizing.cost / max(saved.mean(), 1) - 1, 0)
        count = math.ceil((count + math.sqrt(count**2 + 4 * count * excess)) / 2)
    return max(count, len(saved) + (max(costs) + 1 - len(costs)) * plan.block_size)
