"""The compiled loops that Python enters: evaluations, single chains and lagged pairs."""

from typing import NamedTuple

import numpy as np

from pymc_unbiased.core.jit.functions import call, entry, inner
from pymc_unbiased.core.jit.lazy import lazy
from pymc_unbiased.core.target import ACCEPTANCE, DIVERGING, ENERGY, LOWER, STEPS, UPPER
from pymc_unbiased.kernels.acceptance import (
    evaluate,
    evaluate_with_gradient,
    log_density,
    try_to_refine,
)
from pymc_unbiased.kernels.iteration import accumulate, iterate
from pymc_unbiased.kernels.sampler import EVALUATIONS, NOISE, Sampler, current, same_point
from pymc_unbiased.kernels.vectors import copy, dot


class Notes(NamedTuple):
    """Where lagged pairs write what a `Recording` asks for."""

    center: np.ndarray
    squares: np.ndarray  # (replicate, quantity): unbiased, as the means are
    first: int  # the averaged iteration, counted through all the pairs, that gives the first draw
    thin: int
    values: np.ndarray  # (draw, quantity)
    headers: np.ndarray  # and those of their states


NO_NOTES = Notes(np.empty(0), np.empty((0, 0)), 0, 1, np.empty((0, 0)), np.empty((0, 0)))


@lazy
def note_iteration(sampler: Sampler, state: np.ndarray) -> None:
    """Copy as much of the first chain's state as fits, with what its last trajectory did."""
    copy(current(sampler, np.int64(0)), state)
    kinetic = dot(sampler.vectors[NOISE], sampler.vectors[NOISE]) / 2
    if sampler.uniform[0] < sampler.acceptance[0]:
        kinetic -= sampler.log_ratio[0]
    state[ENERGY], state[ACCEPTANCE] = kinetic - log_density(state), sampler.acceptance[0]
    state[STEPS], state[DIVERGING] = sampler.last_trajectory[0], sampler.last_trajectory[1]


@entry
def evaluate_states(sampler: Sampler, states: np.ndarray, values: np.ndarray) -> None:
    """Evaluate each state or, if `values` has rows, write the evaluated states' quantities."""
    for row in range(len(states)):
        if len(values):
            call(sampler.quantities, states[row], values[row])
        else:
            evaluate(sampler, states[row])


@entry
def differentiate_states(sampler: Sampler, states: np.ndarray) -> None:
    """Evaluate each state, with the gradient in its position."""
    for row in range(len(states)):
        evaluate_with_gradient(sampler, states[row])


@entry
def refine_states(sampler: Sampler, states: np.ndarray, times: int, width: float) -> None:
    """Refine each evaluated state up to `times`, while its bracket is wider than `width`."""
    for row in range(len(states)):
        for _ in range(times):
            if states[row, UPPER] - states[row, LOWER] > width:
                try_to_refine(sampler, states[row])


@entry
def run_chain(
    sampler: Sampler,
    chains: int,
    thin: int,
    adaptation: float,
    states: np.ndarray,
    sums: np.ndarray,
) -> float:
    """Record every `thin`-th state of the first chain and, if `sums` has rows, its mean terms.

    A second chain shares its noise. Returns the mean acceptance of each iteration's last move.
    """
    first, accepted = np.int64(0), 0.0
    for row in range(len(states)):
        for _ in range(thin):
            iterate(sampler, chains, np.bool_(False), adaptation)
            accepted += sampler.acceptance[0]
            if len(sums):
                accumulate(sampler, first, 1 / thin, sums[row])
        note_iteration(sampler, states[row])
    return accepted / (len(states) * thin)


@inner
def correction_weight(time: int, burn_in: int, lag: int, last: int) -> int:
    """Return how many averaged times, from `burn_in` to `last`, are whole lags before `time`."""
    if time < burn_in + lag:
        return 0
    return (time - burn_in) // lag + (-max(lag, time - last)) // lag + 1


@inner
def set_phase(sampler: Sampler, time: int, burn_in: int, lag: int) -> bool:
    """Set the kernel of this time, and return whether a pair can be expected to meet under it.

    A trajectory that is too chaotic for meeting is short in the first `burn_in` of every `lag`
    iterations. Chains a whole lag apart then share a kernel, and neither depends on the other.
    """
    sampler.burning_in[0] = time % lag < max(burn_in, 1)
    return sampler.burning_in[0] >= sampler.moves[len(sampler.moves) - 1].shortens


@inner
def _add_terms(
    sampler: Sampler, chain: int, weight: float, sums: np.ndarray, notes: Notes, row: int
) -> None:
    accumulate(sampler, chain, weight, sums[row])
    for index in range(len(notes.center)):
        notes.squares[row, index] += weight * (sampler.values[index] - notes.center[index]) ** 2


@entry
def run_lagged_pairs(
    sampler: Sampler,
    starts: np.ndarray,
    burn_in: int,
    lag: int,
    length: int,
    limit: int,
    sums: np.ndarray,
    meeting_times: np.ndarray,
    costs: np.ndarray,
    notes: Notes,
) -> None:
    """Fill each row of `sums` with an unbiased replicate, from two chains `lag` apart.

    The leader's average over `length` transitions is corrected by its differences from the
    follower, through the transition in which they meet. If a pair is still apart after `limit`
    coupled iterations, the loop ends and leaves that meeting time, and later ones, unwritten.
    """
    leader, follower, last = np.int64(0), np.int64(1), burn_in + length - 1
    wait, drawn = notes.first, 0
    for row in range(len(sums)):
        spent = sampler.tally[EVALUATIONS]
        for chain in range(2):
            copy(starts[int(sampler.rng.random() * len(starts))], current(sampler, chain))
        time, met, waited = np.int64(0).item(), -1, 0
        while met < 0 or time <= last:
            if met < 0 and time >= lag:
                if same_point(sampler, current(sampler, leader), current(sampler, follower)):
                    met = time - lag
                    continue
                if waited == limit:
                    return
            coupled = met < 0 and time >= lag
            waited += set_phase(sampler, time, burn_in, lag) and coupled
            iterate(sampler, 1 + coupled, coupled, 0.0)
            correction = correction_weight(time, burn_in, lag, last) if coupled else 0
            weight = correction + (burn_in <= time <= last)
            if weight != 0:
                _add_terms(sampler, leader, weight / length, sums, notes, row)
            if burn_in <= time <= last and drawn < len(notes.values):
                if wait == 0:
                    copy(sampler.values, notes.values[drawn])
                    note_iteration(sampler, notes.headers[drawn])
                    wait, drawn = notes.thin, drawn + 1
                wait -= 1
            if correction != 0:
                _add_terms(sampler, follower, -correction / length, sums, notes, row)
            time += 1
        meeting_times[row], costs[row] = met, sampler.tally[EVALUATIONS] - spent
