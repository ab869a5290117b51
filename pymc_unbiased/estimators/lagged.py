"""Blocks of unbiased replicates from lagged pairs of chains."""

import numpy as np

from pymc_unbiased.core.errors import UnreliableEstimateError
from pymc_unbiased.core.plan import Plan
from pymc_unbiased.core.target import Problem
from pymc_unbiased.estimators.controls import split_sums
from pymc_unbiased.estimators.survey import check_finite
from pymc_unbiased.execution.run import Arrays, Run, joined
from pymc_unbiased.execution.seeds import stream
from pymc_unbiased.kernels.chains import run_lagged_pairs
from pymc_unbiased.kernels.iteration import NOISE_TERMS
from pymc_unbiased.kernels.sampler import Sampler


def run_block(problem: Problem, plan: Plan, seed: int, phase: str, index: int) -> Arrays:
    """Return the replicates of one block, with their meeting times and costs."""
    sampler = Sampler(problem.target, plan.sweep, stream(seed, phase, index))
    sums = np.zeros((plan.block_size, problem.estimated + NOISE_TERMS * problem.continuous))
    times, costs = np.full(plan.block_size, -1), np.zeros(plan.block_size, np.int64)
    starts = np.require(plan.starts, requirements=["C", "W"])
    run_lagged_pairs(
        sampler, starts, plan.burn_in, plan.lag, plan.length, plan.limit, sums, times, costs
    )
    if times[-1] < 0:
        raise UnreliableEstimateError(
            f"A pair of chains did not meet within `max_meeting_time`={plan.limit:,} iterations, "
            "and to drop it would bias the estimate. Start nearer the posterior if you gave "
            "`initvals`, reparametrise a funnel or a ridge, or raise `max_meeting_time`.",
            np.stack([sampler.state(0), sampler.state(1)])[:, None],
        )
    means, terms = split_sums(sums, problem.estimated)
    check_finite(problem, means)
    values = means - plan.controls.noise(terms)
    return {"values": values, "meeting_time": times, "cost": costs, "tally": sampler.tally[None]}


def replicate(run: Run, phase: str, plan: Plan, count: int) -> Arrays:
    """Return the first `count` replicates of a phase, and the tally of its blocks."""
    blocks = run.blocks(phase, run_block, plan, -(-count // plan.block_size))
    found = joined(blocks)
    tally = found.pop("tally").sum(axis=0)
    return {name: array[:count] for name, array in found.items()} | {"tally": tally}
