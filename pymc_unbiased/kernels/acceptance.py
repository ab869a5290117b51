"""Evaluating a state, and the one rule that accepts or rejects every Metropolis proposal."""

import math

import numpy as np

from pymc_unbiased.core.correction import COARSE
from pymc_unbiased.core.jit.functions import call, inner
from pymc_unbiased.core.jit.lazy import lazy
from pymc_unbiased.core.target import (
    HAS_GRADIENT,
    LEVEL,
    LOG_JACOBIAN,
    LOG_PRIOR,
    LOWER,
    UPPER,
)
from pymc_unbiased.kernels.angles import wrap
from pymc_unbiased.kernels.sampler import (
    COARSE_EVALUATIONS,
    EVALUATIONS,
    FAILURES,
    FINEST_LEVEL,
    SHIFTED,
    Sampler,
    current,
    force,
    position,
    proposal,
    same_point,
)
from pymc_unbiased.kernels.transport import forward, pull_back
from pymc_unbiased.kernels.vectors import add, copy, dot

# In units of the fitted scale: large enough to rise above an adaptive solver's noise.
DIFFERENCE_STEP = 1e-4
# Beyond this size of log density, its rounding error exceeds such a difference.
LARGEST_DIFFERENCED = 1e11
# A proposal less likely than this may be anywhere, even where quantities overflow.
NEGLIGIBLE = 1e-8
# In any dimension, this adds about 0.25 to the sd of the log of the true over the coarse density.
FLATTENING = 0.35
# Brackets within this share of the log densities say all that floating-point numbers could.
ROUNDING = 8 * np.finfo(float).eps


@inner
def log_density(state: np.ndarray) -> float:
    return state[LOG_PRIOR] + state[LOG_JACOBIAN] + (state[LOWER] + state[UPPER]) / 2


@inner
def _coarse_power(sampler: Sampler) -> float:
    """A correction is worst in the tails, so the coarse posterior is flattened to cover them."""
    return 1 - FLATTENING / math.sqrt(sampler.center.shape[1])


@lazy
def _run(sampler: Sampler, routine: int, state: np.ndarray, level: float) -> None:
    """Evaluate a state, given its position in the kernels' coordinates."""
    state[LOG_JACOBIAN] = forward(sampler, state)
    evaluate_point(sampler, routine, state, level)
    if level <= COARSE:
        for entry in (LOG_PRIOR, LOWER, UPPER, LOG_JACOBIAN):
            state[entry] *= _coarse_power(sampler)


@inner
def evaluate_point(sampler: Sampler, routine: int, state: np.ndarray, level: float) -> None:
    """Evaluate a state's point. Anything but a finite density, such as NaN, counts as zero."""
    sampler.tally[EVALUATIONS if level > COARSE else COARSE_EVALUATIONS] += 1
    state[LEVEL] = level
    state[HAS_GRADIENT] = 0.0
    state[LOG_PRIOR] = state[LOWER] = state[UPPER] = 0.0
    if sampler.support != 0:
        call(sampler.support, state, state)
    if math.isfinite(state[LOG_PRIOR]):
        call(routine, state, state)
    possible = state[UPPER] > -np.inf and state[LOWER] < np.inf
    if not (possible and math.isfinite(state[LOG_PRIOR] + state[LOG_JACOBIAN])):
        sampler.tally[FAILURES] += math.isnan(state[UPPER]) and level > COARSE
        state[LOG_PRIOR] = -np.inf
        state[LOWER] = state[UPPER] = state[LOG_JACOBIAN] = 0.0


@inner
def evaluate(sampler: Sampler, state: np.ndarray) -> None:
    _run(sampler, sampler.density, state, sampler.level[0])


@inner
def try_to_refine(sampler: Sampler, state: np.ndarray) -> None:
    """Narrow an evaluated state's widest bracket, unless it has no finer level."""
    evaluate_point(sampler, sampler.density, state, -1.0)
    state[LEVEL] = 0.0


@lazy
def evaluate_with_gradient(sampler: Sampler, state: np.ndarray) -> None:
    """Evaluate the gradient too. It only steers proposals, so it need not be exact.

    Differences fill in where the model has none or gives NaN, as for a power of zero.
    """
    _run(sampler, sampler.gradient, state, sampler.level[0])
    if state[LOG_PRIOR] == -np.inf:
        return
    gradient = force(sampler, state)
    pull_back(sampler, state)
    if sampler.level[0] <= COARSE:
        add(_coarse_power(sampler) - 1, gradient, gradient)
    for entry in range(len(sampler.differenced)):
        gradient[sampler.differenced[entry]] = np.nan
    state[HAS_GRADIENT] = 1.0
    if not math.isfinite(dot(gradient, gradient)):
        _take_differences(sampler, state)


@lazy
def _take_differences(sampler: Sampler, state: np.ndarray) -> None:
    gradient, shifted = force(sampler, state), sampler.states[SHIFTED]
    # Far out, where something has overflowed, no difference would mean anything.
    overflowed = abs(log_density(state)) > LARGEST_DIFFERENCED
    for index in range(len(gradient)):
        if not (overflowed or math.isfinite(gradient[index])):
            step = DIFFERENCE_STEP * sampler.scale[0, index]
            copy(state, shifted)
            position(sampler, shifted)[index] += step
            _run(sampler, sampler.density, shifted, sampler.level[0])
            gradient[index] = (log_density(shifted) - log_density(state)) / step
            sampler.last_differenced[0] = index
        if not math.isfinite(gradient[index]):
            gradient[index] = 0.0


@inner
def evaluate_proposals(sampler: Sampler, chains: int) -> None:
    """Evaluate each chain's proposal, once only if they coincide."""
    first, second = proposal(sampler, np.int64(0)), proposal(sampler, np.int64(1))
    gradient_is_free = sampler.density == sampler.gradient and not len(sampler.differenced)
    for chain in range(chains):
        if chain == 1 and same_point(sampler, first, second):
            copy(first, second)
        elif gradient_is_free:
            evaluate_with_gradient(sampler, proposal(sampler, chain))
        else:
            evaluate(sampler, proposal(sampler, chain))


@inner
def _probability(
    sampler: Sampler, old: np.ndarray, new: np.ndarray, log_ratio: float, uniform: float
) -> float:
    """Return the acceptance probability or, under brackets, the certain decision as 0 or 1."""
    if not (new[LOG_PRIOR] > -np.inf and log_ratio > -np.inf):
        return 0.0
    if old[LOWER] == old[UPPER] and new[LOWER] == new[UPPER]:
        return math.exp(min(0.0, log_ratio + (log_density(new) - log_density(old))))
    return _refine_until_certain(sampler, old, new, math.log(uniform) - log_ratio)


@lazy
def _refine_until_certain(
    sampler: Sampler, old: np.ndarray, new: np.ndarray, threshold: float
) -> float:
    while new[LOG_PRIOR] > -np.inf:
        needed = threshold + (old[LOG_PRIOR] - new[LOG_PRIOR])
        if old[LOG_PRIOR] == -np.inf or needed < new[LOWER] - old[UPPER]:
            return 1.0
        if needed >= new[UPPER] - old[LOWER]:
            return 0.0
        size = abs(old[LOG_PRIOR]) + abs(new[LOG_PRIOR]) + abs(old[UPPER]) + abs(new[UPPER])
        if (old[UPPER] - old[LOWER]) + (new[UPPER] - new[LOWER]) < ROUNDING * size:
            return 1.0 * (needed < (new[LOWER] + new[UPPER]) / 2 - (old[LOWER] + old[UPPER]) / 2)
        wider = old if old[UPPER] - old[LOWER] > new[UPPER] - new[LOWER] else new
        _run(sampler, sampler.density, wider, wider[LEVEL] + 1)
        sampler.tally[FINEST_LEVEL] = max(sampler.tally[FINEST_LEVEL], int(wider[LEVEL]))
    return 0.0


@inner
def decide(sampler: Sampler, chains: int) -> None:
    """Accept or reject each chain's evaluated proposal, with one shared uniform."""
    sampler.uniform[0] = uniform = sampler.rng.random()
    for chain in range(chains):
        old, new = current(sampler, chain), proposal(sampler, chain)
        probability = _probability(sampler, old, new, sampler.log_ratio[chain], uniform)
        accepted = uniform < probability
        wrap(sampler, new, sampler.window)
        sampler.slot[chain] ^= accepted
        sampler.acceptance[chain] = probability
        runner_up = 1 - probability if accepted else probability
        sampler.runner_up[chain] = runner_up if probability > NEGLIGIBLE else 0.0
