"""Limited-memory BFGS (Liu and Nocedal 1989), compiled so that a thousand starts are cheap."""

import math

import numpy as np

from pymc_unbiased.core.jit.functions import entry, heed_interrupt, inner
from pymc_unbiased.core.target import LOG_PRIOR
from pymc_unbiased.kernels.acceptance import evaluate_with_gradient, log_density
from pymc_unbiased.kernels.sampler import (
    OFFSET,
    VELOCITY,
    WHITENED,
    Sampler,
    current,
    force,
    position,
    proposal,
)
from pymc_unbiased.kernels.vectors import add, copy, dot, multiply, whiten, whiten_gradient

# Outcomes, besides the index of a known mode.
NEW_OPTIMUM, UNFINISHED = -1, -2
MEMORY, MOST_EVALUATIONS = 6, 150
# In units of the starts' spread, the first step is short, so as to stay in the start's own basin,
# and no later one grows faster than this.
FIRST_STEP, GROWTH = 0.02, 4.0
LEAST_RISE = 1e-3
# Up to so many standard deviations from a mode, a gradient this like its Gaussian's leads to it.
FURTHEST, MISMATCH = 100.0, 0.5


@entry
def find_optima(
    sampler: Sampler,
    states: np.ndarray,
    scale: np.ndarray,
    history: np.ndarray,
    outcomes: np.ndarray,
) -> None:
    """Take each state uphill, with its integers held, until it stops or enters a known mode.

    `history` is scratch space shaped (2, MEMORY, size + 2).
    """
    for row in range(len(states)):
        heed_interrupt()
        copy(states[row], current(sampler, np.int64(0)))
        outcomes[row] = _optimise(sampler, scale, history[0], history[1])
        copy(current(sampler, np.int64(0)), states[row])


@inner
def _optimise(sampler: Sampler, scale: np.ndarray, steps: np.ndarray, changes: np.ndarray) -> int:
    first, size, direction = np.int64(0), len(scale), sampler.vectors[VELOCITY]
    evaluate_with_gradient(sampler, current(sampler, first))
    known, longest, calm, length, norm = np.int64(0).item(), FIRST_STEP, 0, 0.0, 0.0
    for _ in range(MOST_EVALUATIONS):
        old, new = current(sampler, first), proposal(sampler, first)
        if not length:
            mode = _known_mode(sampler, old)
            if mode >= 0:
                return mode
            multiply(scale, force(sampler, old), direction)
            _two_loops(direction, steps, changes, known)
            norm = math.sqrt(dot(direction, direction))
            if not 0 < norm < np.inf:
                return NEW_OPTIMUM
            length = min(1.0, longest / norm) if known else longest / norm
        copy(old, new)
        for index in range(size):
            position(sampler, new)[index] += length * direction[index] * scale[index]
        evaluate_with_gradient(sampler, new)
        rise, moved = log_density(new) - log_density(old), length * norm
        if new[LOG_PRIOR] == -np.inf or not rise > 0:
            length /= GROWTH
            if moved < 1e-12:
                return NEW_OPTIMUM
            continue
        step, change = steps[known % MEMORY], changes[known % MEMORY]
        for index in range(size):
            step[index] = length * direction[index]
            change[index] = (force(sampler, old)[index] - force(sampler, new)[index]) * scale[index]
        step[size] = dot(step[:size], change)
        # Where the density curves upwards, what was learnt is of no use.
        known = known + 1 if step[size] > 0 else 0
        sampler.slot[0] ^= 1
        longest, length = GROWTH * moved, 0.0
        calm = calm + 1 if rise < LEAST_RISE and known else 0
        if calm == 3:
            return NEW_OPTIMUM
    return UNFINISHED


@inner
def _two_loops(vector: np.ndarray, steps: np.ndarray, changes: np.ndarray, known: int) -> None:
    """Multiply by the inverse Hessian's estimate. A step's two last places are for its scalars."""
    size, oldest = len(vector), max(known - MEMORY, 0)
    for age in range(known - 1, oldest - 1, -1):
        step = steps[age % MEMORY]
        step[size + 1] = dot(vector, step) / step[size]
        add(-step[size + 1], changes[age % MEMORY], vector)
    if known:
        change = changes[(known - 1) % MEMORY][:size]
        add(steps[(known - 1) % MEMORY][size] / dot(change, change) - 1, vector, vector)
    for age in range(oldest, known):
        step = steps[age % MEMORY]
        add(step[size + 1] - dot(vector, changes[age % MEMORY]) / step[size], step, vector)


@inner
def _known_mode(sampler: Sampler, state: np.ndarray) -> int:
    """Return a Gaussian that is near the state and foretells its gradient, or -1."""
    white, pull = sampler.vectors[OFFSET], sampler.vectors[WHITENED]
    for mode in range(len(sampler.weight)):
        whiten(sampler, mode, position(sampler, state), sampler.center[mode], white)
        square = dot(white, white)
        if square < FURTHEST**2:
            whiten_gradient(sampler, mode, force(sampler, state), pull)
            add(1.0, white, pull)
            in_bulk = square < len(white) + 2 * math.sqrt(len(white))
            if dot(pull, pull) < (4 * len(white) if in_bulk else MISMATCH**2 * square):
                return mode
    return -1
