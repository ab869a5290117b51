"""Blocks of unbiased replicates from lagged pairs of chains (Jacob, O'Leary and Atchadé 2020)."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pymc_unbiased.core.errors import UnreliableChainsError
from pymc_unbiased.core.plan import Plan
from pymc_unbiased.core.request import Request
from pymc_unbiased.core.target import POINT, Problem, points
from pymc_unbiased.estimators.pooling import COMPARED, check_agreement
from pymc_unbiased.estimators.sizing import Sizing
from pymc_unbiased.execution.run import Arrays, Run, joined
from pymc_unbiased.execution.seeds import stream
from pymc_unbiased.kernels.chains import Notes, run_lagged_pairs
from pymc_unbiased.kernels.iteration import NOISE_TERMS
from pymc_unbiased.kernels.sampler import Sampler
from pymc_unbiased.tuning.control_variates import split_sums

# The arrays of a block that every later engine must read. Any other is this engine's own.
REPORTED = ("values", "meeting_time", "cost")
NOTED = ("squares", "draws", "headers")
# Blocks run in waves that note about so many numbers, since a copy of them all would be large.
MOST_NOTED = 2**23


def run_block(problem: Problem, plan: Plan, seed: int, phase: str, index: int) -> Arrays:
    """Return the replicates of one block, with their meeting times and costs."""
    sampler = Sampler(problem.target, plan.spec, stream(seed, phase, index))
    sums = np.zeros((plan.block_size, problem.estimated + NOISE_TERMS * problem.continuous))
    times, costs = np.full(plan.block_size, -1), np.zeros(plan.block_size, np.int64)
    starts = np.require(plan.starts, requirements=["C", "W"])
    notes = _empty_notes(problem, plan, index)
    run_lagged_pairs(
        sampler, starts, plan.burn_in, plan.lag, plan.length, plan.limit, sums, times, costs, notes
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
    block = {"values": values, "meeting_time": times, "cost": costs, "tally": sampler.tally[None]}
    return block | {"squares": notes.squares, "draws": notes.values, "headers": notes.headers}


def _empty_notes(problem: Problem, plan: Plan, index: int) -> Notes:
    """Make room for a block's share of the draws, which are evenly spaced through all blocks."""
    (center, thin, draws), span = plan.recording, plan.block_size * plan.length
    first = -index * span % thin
    count = len(range(index * span + first, min((index + 1) * span, thin * draws), thin))
    values, headers = np.empty((count, problem.quantities.size)), np.empty((count, POINT))
    squares = np.zeros((plan.block_size, len(center)))
    return Notes(center.copy(), squares, first, thin, values, headers)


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


def replicate(
    run: Run,
    phase: str,
    plan: Any,
    count: int,
    keep: Callable[..., None] = lambda *notes: None,
    make_block: Callable[..., Arrays] | None = None,
) -> Arrays:
    """Return the first `count` replicates of a phase, what all its blocks `spent`, and the tally
    of this engine's.

    `keep` receives the values and the `NOTED` arrays of each such block, which then drops those.
    """
    inherited = run.inherited(phase)
    number, held, fresh = 0, 0, 0
    while held < count or (inherited and (fresh < COMPARED or number <= max(inherited))):
        size = len(inherited[number][1]["values"]) if number in inherited else plan.block_size
        number, held, fresh = number + 1, held + size, fresh + size * (number not in inherited)
    numbers = plan.recording.draws * run.shared.quantities.size + count * len(plan.recording.center)
    waves = 1 + numbers // MOST_NOTED
    for wave in range(1, waves + 1):
        blocks = run.blocks(phase, make_block or run_block, plan, number * wave // waves)
        for index, block in enumerate(blocks):
            notes = [block.pop(name) for name in NOTED if name in block]
            if notes and index not in inherited:
                keep(block["values"], *notes)
    found = joined([{name: block[name] for name in REPORTED} for block in blocks])
    check_agreement(found["values"], [len(block["values"]) for block in blocks], inherited)
    tally = sum(block["tally"][0] for index, block in enumerate(blocks) if index not in inherited)
    # The last block is paid for in full.
    totals = {"tally": np.asarray(tally), "spent": found["cost"].sum()}
    return {name: array[:count] for name, array in found.items()} | totals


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
