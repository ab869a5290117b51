"""Unbiased replicates from weighted, independent proposals, whose solves can all run at once.

Two independence samplers, one step apart, move from batch to batch of proposals (Deligiannidis,
Jacob, Khribch and Wang 2024). Each starts from one of two batches, and the replicate is averaged
over which leads, so it usually needs no third. The surrogate then takes out its own noise.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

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

    @property
    def attrs(self) -> dict[str, Any]:
        """What a result says of it. An independent proposal is pCN at a quarter turn."""
        return {
            "lag": 1,
            "burn_in": 0,
            "length": self.length,
            "step_size": np.pi / 2,
            "trajectory_angle": 0.0,
            "modes": len(self.surrogate.frames),
            "temperatures": 0,
            "surrogate_terms": max(len(x.coefficients) for x in self.surrogate.polynomials),
        }


class Batches(NamedTuple):
    """The log of each batch's mean weight, and its weighted means of the quantities' deviations."""

    log_weights: np.ndarray
    means: np.ndarray

    @classmethod
    def of(cls, surrogate: Surrogate, particles: Particles, count: int) -> Self:
        """Cut proposals into `count` batches."""
        logs = particles.log_weights.reshape(count, -1)
        deviations = surrogate.deviations(particles.values).reshape(*logs.shape, -1)
        shares = np.nan_to_num(softmax(logs, axis=1))[..., None]
        return cls(logsumexp(logs, axis=1), (shares * deviations).sum(axis=1))


def solve_proposals(
    problem: Problem, surrogate: Surrogate, count: int, rng: np.random.Generator
) -> tuple[Particles, np.ndarray]:
    """Return `count` solved proposals, and their tally."""
    return solve(problem, surrogate, surrogate.propose(problem, count, rng), rng)


def solve(
    problem: Problem, surrogate: Surrogate, proposed: Particles, rng: np.random.Generator
) -> tuple[Particles, np.ndarray]:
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

    def batches(count: int) -> list[Batches]:
        particles, spent = solve_proposals(problem, surrogate, count * size, rng)
        tally[:] += spent
        first.append(particles)
        return [Batches.of(surrogate, particles, count)]

    (sums,), times = coupled_means(batches, plan.block_size, plan.limit, rng)
    noise = (first[0].predicted - first[0].expected).reshape(plan.block_size, plan.length, -1)
    offsets, squares = np.hsplit(sums - plan.multiples * noise.mean(axis=1), 2)
    kept = max(plan.recording.draws - index * plan.block_size * plan.length, 0)
    cost = plan.length + size * times
    if problem.bracketed:  # The block's replicates share its refinements.
        cost += (tally[EVALUATIONS] - cost.sum() + np.arange(len(cost))) // len(cost)
    return {
        "values": surrogate.means + offsets,
        "meeting_time": times,
        "cost": cost,
        "tally": tally[None],
        "squares": surrogate.variances + squares,
        "draws": first[0].values[:kept],
        "headers": headers(first[0])[:kept],
    }


def coupled_means(
    batches: Callable[[int], list[Batches]],
    count: int,
    limit: int,
    rng: np.random.Generator,
    patience: float = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """Return `count` unbiased means under each weighting of the batches, and the meeting times.

    If the lighter batch leads, it accepts the heavier at once. Otherwise the leader stays until it
    accepts a batch, as its follower then does too. Differences are averaged over every decision,
    so they change smoothly with the weights. A pair goes on with a chance of being apart, to the
    power 1 / `patience`, and is weighted to make up for that. Axes are (weighting, pair, ...).
    """
    logs, means = map(np.array, zip(*batches(2 * count), strict=True))
    logs, means = logs.reshape(-1, count, 2), means.reshape(len(logs), count, 2, -1)
    order = np.argsort(logs, axis=2)
    logs, means = np.take_along_axis(logs, order, 2), np.take_along_axis(means, order[..., None], 2)
    top, leader, sums = logs[..., 1:], means[:, :, 1], means.mean(axis=2)
    # For each batch at which the follower may stand: its log weight, the chance that it is there
    # and the pair is apart, and how far the leader's means are from its own.
    logs, gaps = logs[..., :1], (leader - means[:, :, 0])[:, :, None]
    chances, going = 1 - _acceptance(top, logs), np.ones(count)
    times, apart, lots = np.zeros(count, np.int64), np.arange(count), rng.random(count)
    while True:
        sums[:, apart] += (chances[..., None] * gaps).sum(axis=2) / (2 * going[:, None])
        going = chances.sum(axis=2).max(axis=0) ** (1 / patience)
        if not (on := lots[apart] < going).any():
            return sums, times
        if times.max() == limit:
            raise UnreliableChainsError(
                f"A pair of chains did not meet within `max_meeting_time`={limit:,} iterations, "
                "and to drop it would bias the estimate. A solve found much mass where the "
                "surrogate has none. Pass `step=pmu.PCN`, which uses no surrogate."
            )
        apart, going, logs, gaps, chances = (
            apart[on],
            going[on],
            logs[:, on],
            gaps[:, on],
            chances[:, on],
        )
        times[apart] += 1
        new, means = map(np.array, zip(*batches(len(apart)), strict=True))
        joins, follows = (
            _acceptance(top[:, apart], new[..., None]),
            _acceptance(logs, new[..., None]),
        )
        chances = np.dstack([chances * (1 - follows), (chances * (follows - joins)).sum(axis=2)])
        logs = np.dstack([logs, new])
        gaps = np.concatenate([gaps, (leader[:, apart] - means)[:, :, None]], axis=2)


def _acceptance(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    return np.exp(np.where(new < old, new - old, 0.0))


def independence_chain(log_weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the proposal at which a chain stands after each. It starts from one by its weight."""
    at = rng.choice(len(log_weights), p=softmax(log_weights))
    places = np.empty(len(log_weights), np.int64)
    for time, margin in enumerate(rng.exponential(size=len(places))):
        places[time] = at = time if log_weights[time] + margin > log_weights[at] else at
    return places
