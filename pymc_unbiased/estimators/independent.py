"""Unbiased replicates from weighted, independent proposals, whose solves can all run at once.

Two independence samplers, one step apart, move from batch to batch of proposals (Deligiannidis,
Jacob, Khribch and Wang 2024). Each starts from one of two batches, and the replicate is averaged
over which leads, so it usually needs no third. The surrogate then takes out its own noise.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from pymc_unbiased.core.errors import UnreliableChainsError
from pymc_unbiased.core.plan import Recording
from pymc_unbiased.core.target import LOG_JACOBIAN, POINT, Problem
from pymc_unbiased.core.transport import IDENTITY
from pymc_unbiased.execution.run import Arrays
from pymc_unbiased.execution.seeds import stream
from pymc_unbiased.kernels.sampler import EVALUATIONS, TALLY_SIZE
from pymc_unbiased.tuning.evaluation import evaluate
from pymc_unbiased.tuning.surrogate.proposals import Particles, Surrogate
from pymc_unbiased.tuning.surrogate.rounding import rounded_weights

# Proposals pass through no transport, so that place in their headers is free.
LOG_WEIGHT = LOG_JACOBIAN


class IndependentPlan(NamedTuple):
    """Everything that fixes the law of a replicate, and the size of a block of them."""

    surrogate: Surrogate
    multiples: np.ndarray  # of the control variates
    starts: np.ndarray  # some solved states, from the posterior
    length: int  # the proposals in a replicate's first two batches
    limit: int  # on the further batches that a pair may need to meet
    block_size: int
    recording: Recording  # its draws are the first proposals

    def waits(self, meeting_times: np.ndarray) -> np.ndarray:
        return meeting_times


class Batches(NamedTuple):
    """The log of each batch's mean weight, and its weighted means of the quantities' deviations."""

    log_weights: np.ndarray
    means: np.ndarray


def solve_proposals(
    problem: Problem, surrogate: Surrogate, count: int, rng: np.random.Generator
) -> tuple[Particles, np.ndarray]:
    """Return `count` solved proposals, and their tally."""
    proposed = surrogate.propose(problem, count, rng)
    states, tally = evaluate(problem, IDENTITY, 0, 0.0, proposed.states)
    if not problem.bracketed:
        return surrogate.solved(problem, proposed, states), tally
    weights, solves = rounded_weights(problem, states, proposed.log_weights, rng)
    tally[EVALUATIONS] += solves
    return surrogate.solved(problem, proposed, states)._replace(log_weights=np.log(weights)), tally


def headers(particles: Particles) -> np.ndarray:
    found = particles.states[:, :POINT].copy()
    found[:, LOG_WEIGHT] = particles.log_weights
    return found


@np.errstate(all="ignore")
def run_block(problem: Problem, plan: IndependentPlan, seed: int, phase: str, index: int) -> Arrays:
    """Return the replicates of one block, with their meeting times and costs."""
    rng, surrogate, size = stream(seed, phase, index), plan.surrogate, plan.length // 2
    tally, first = np.zeros(TALLY_SIZE, np.int64), []

    def batches(count: int) -> Batches:
        particles, spent = solve_proposals(problem, surrogate, count * size, rng)
        tally[:] += spent
        first.append(particles)
        logs = particles.log_weights.reshape(count, size)
        deviations = surrogate.deviations(particles.values)
        shares = np.nan_to_num(softmax(logs, axis=1))[..., None]
        means = (shares * deviations.reshape(count, size, -1)).sum(axis=1)
        return Batches(logsumexp(logs, axis=1), means)

    sums, times = coupled_means(batches, plan.block_size, plan.limit, rng)
    noise = (first[0].predicted - first[0].expected).reshape(plan.block_size, plan.length, -1)
    offsets, squares = np.hsplit(sums - plan.multiples * noise.mean(axis=1), 2)
    kept = max(plan.recording.draws - index * plan.block_size * plan.length, 0)
    return {
        "values": surrogate.means + offsets,
        "meeting_time": times,
        "cost": plan.length + size * times,
        "tally": tally[None],
        "squares": surrogate.variances + squares,
        "draws": first[0].values[:kept],
        "headers": headers(first[0])[:kept],
    }


def coupled_means(
    batches: Callable[[int], Batches], count: int, limit: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return `count` unbiased means under the weighted law of batches, and the meeting times.

    If the lighter batch leads, it accepts the heavier at once. Otherwise the leader stays until it
    accepts a batch, as its follower then does too. Each difference is averaged over its decision.
    """
    logs, means = batches(2 * count)
    order = 2 * np.arange(count) + (logs[::2] < logs[1::2])
    (top, bottom), (leader, follower) = logs[[order, order ^ 1]], means[[order, order ^ 1]]
    chance = _acceptance(top, bottom)
    sums = (leader + follower + (1 - chance)[:, None] * (leader - follower)) / 2
    times, (apart,) = np.zeros(count, np.int64), np.nonzero(rng.random(count) >= chance)
    while len(apart):
        if times.max() == limit:
            raise UnreliableChainsError(
                f"A pair of chains did not meet within `max_meeting_time`={limit:,} iterations, "
                "and to drop it would bias the estimate. A solve found much mass where the "
                "surrogate has none. Pass `step=pmu.PCN`, which uses no surrogate."
            )
        times[apart] += 1
        logs, means = batches(len(apart))
        joins, follows = (_acceptance(x[apart], logs)[:, None] for x in (top, bottom))
        gaps = leader[apart] - follower[apart], leader[apart] - means
        sums[apart] += ((1 - follows) * gaps[0] + (follows - joins) * gaps[1]) / 2
        uniform = rng.random(len(apart))
        moves = uniform < follows[:, 0]
        bottom[apart[moves]], follower[apart[moves]] = logs[moves], means[moves]
        apart = apart[uniform >= joins[:, 0]]
    return sums, times


def _acceptance(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    return np.exp(np.where(new < old, new - old, 0.0))


def independence_chain(log_weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the proposal at which a chain stands after each. It starts from one by its weight."""
    at = rng.choice(len(log_weights), p=softmax(log_weights))
    places = np.empty(len(log_weights), np.int64)
    for time, margin in enumerate(rng.exponential(size=len(places))):
        places[time] = at = time if log_weights[time] + margin > log_weights[at] else at
    return places
