"""Hamiltonian proposals that are exact on the fitted Gaussian and refine where it is stiff.

A step of angle h kicks by tan(h/2), drifts by sin(h) and kicks again. A trajectory that turns
unstable is run again with half the step. The result stands only if the reversed trajectory would
need the same step, which keeps the move reversible.
"""

import math
from typing import Any

import numpy as np

from pymc_unbiased.core.jit.functions import inner
from pymc_unbiased.core.target import HAS_GRADIENT, LOG_PRIOR
from pymc_unbiased.kernels.acceptance import evaluate_with_gradient, log_density
from pymc_unbiased.kernels.mixture import in_one_mode
from pymc_unbiased.kernels.proposals import couple_noise, draw_noise
from pymc_unbiased.kernels.sampler import (
    ACCELERATION,
    COLOURED,
    EVALUATIONS,
    OFFSET,
    REVERSED,
    UNSTABLE,
    VELOCITY,
    Sampler,
    current,
    force,
    position,
    proposal,
)
from pymc_unbiased.kernels.vectors import add, copy, dot, precondition

COMPLETE, BLOCKED, DIVERGED = range(3)
# A trajectory diverges once both its energy and the kicks' share of it have varied this much.
# The second test spares jumps in the density, which no smaller step would mend.
ENERGY_RANGE, KICK_RANGE = 3.0, 0.5


@inner
def _integrate(
    sampler: Sampler,
    mode: int,
    start: np.ndarray,
    end: np.ndarray,
    velocity: np.ndarray,
    step: float,
    steps: int,
    tolerance: float,
    landing: np.ndarray,
) -> tuple[int, float, float]:
    """Return the outcome, the gain in kinetic energy, and a verdict on the step from 0 to 1.

    A non-empty `landing` is where the step is known to end, but for rounding.
    """
    copy(start, end)
    point, gradient = position(sampler, end), force(sampler, end)
    acceleration = sampler.vectors[ACCELERATION]
    drift, kick = math.sin(step), math.tan(step / 2)
    precondition(sampler, mode, gradient, acceleration)
    impulse = least_impulse = most_impulse = kick**2 * dot(gradient, acceleration) / 2
    kinetic = error = least_error = most_error = 0.0
    for taken in range(steps):
        kinetic += kick * dot(gradient, velocity) + impulse
        add(kick, acceleration, velocity)
        add(drift, velocity, point)
        copy(landing, point[: len(landing)])
        evaluate_with_gradient(sampler, end)
        if end[LOG_PRIOR] == -np.inf:
            if impulse > 10 * len(point):
                return DIVERGED, 0.0, 0.0
            # A wall stops trajectories of any step, so only an immediate hit speaks against it.
            return BLOCKED, 0.0, 0.0 if taken == 0 else np.nan
        precondition(sampler, mode, gradient, acceleration)
        impulse = kick**2 * dot(gradient, acceleration) / 2
        kinetic += kick * dot(gradient, velocity) + impulse
        add(kick, acceleration, velocity)
        error = kinetic - (log_density(end) - log_density(start))
        least_error, most_error = min(least_error, error), max(most_error, error)
        least_impulse, most_impulse = min(least_impulse, impulse), max(most_impulse, impulse)
        if not math.isfinite(error) or (
            most_error - least_error > tolerance and most_impulse - least_impulse > KICK_RANGE
        ):
            return DIVERGED, 0.0, 0.0
    jumped = steps > 1 and abs(error) > 10 * (most_impulse - least_impulse) + 0.1
    return COMPLETE, kinetic, np.nan if jumped else 2 / (1 + math.exp(abs(error)))


@inner
def follow_trajectory(
    sampler: Sampler, move: Any, chain: int, step: float, steps: int, landing: np.ndarray
) -> bool:
    """Fill one chain's proposal and log ratio, and return whether it took the coarsest step."""
    start, end = current(sampler, chain), proposal(sampler, chain)
    velocity, backward = sampler.vectors[VELOCITY], sampler.vectors[OFFSET]
    nowhere, mode = landing[:0], sampler.component[chain]
    sampler.log_ratio[chain] = -np.inf
    outcome, kinetic, level = DIVERGED, 0.0, -1
    while outcome == DIVERGED and level < move.refinements:
        level += 1
        copy(sampler.vectors[COLOURED + chain], velocity)
        tolerance = ENERGY_RANGE if level < move.refinements else np.inf if move.optimises else 1e3
        outcome, kinetic, verdict = _integrate(
            sampler,
            mode,
            start,
            end,
            velocity,
            step / (1 << level),
            steps << level,
            tolerance,
            landing,
        )
        landing = nowhere
        if level == 0:
            sampler.smoothness[0] = verdict
    sampler.tally[UNSTABLE] += outcome == DIVERGED
    if outcome != COMPLETE:
        return False
    if move.optimises and log_density(end) - log_density(start) > len(velocity) + 10:
        kinetic, sampler.smoothness[0] = 0.0, 1.0
    for coarser in range(level):
        for index in range(len(velocity)):
            backward[index] = -velocity[index]
        scratch, fine_step = sampler.states[REVERSED], step / (1 << coarser)
        outcome, _, _ = _integrate(
            sampler,
            mode,
            end,
            scratch,
            backward,
            fine_step,
            steps << coarser,
            ENERGY_RANGE,
            nowhere,
        )
        if outcome != DIVERGED:
            return False
    sampler.log_ratio[chain] = -kinetic
    return level == 0


@inner
def propose_trajectory(sampler: Sampler, move: Any, step: float, chains: int, meet: bool) -> None:
    """Sharing the momentum contracts a pair. A single step is Gaussian, so it can meet exactly."""
    angle = move.angle / (1 + move.shortens * sampler.burning_in[0])
    steps = max(1, int(min(angle / move.step + 0.5, move.most_steps)))
    for chain in range(chains):
        if not current(sampler, chain)[HAS_GRADIENT]:
            evaluate_with_gradient(sampler, current(sampler, chain))
    draw_noise(sampler, chains)
    coincide = False
    if meet and steps == 1 and in_one_mode(sampler, chains):
        acceleration = sampler.vectors[ACCELERATION]
        for chain in range(chains):
            mean = proposal(sampler, chain)
            copy(current(sampler, chain), mean)
            precondition(sampler, sampler.component[0], force(sampler, mean), acceleration)
            add(1 - math.cos(step), acceleration, position(sampler, mean))
        coincide = couple_noise(sampler, math.sin(step))
    shared = position(sampler, proposal(sampler, np.int64(0)))
    known = 0
    for chain in range(chains):
        spent, unstable = sampler.tally[EVALUATIONS], sampler.tally[UNSTABLE]
        if follow_trajectory(sampler, move, chain, step, steps, shared[:known]) and coincide:
            known = len(shared)
        if chain == 0:
            sampler.last_trajectory[0] = sampler.tally[EVALUATIONS] - spent
            sampler.last_trajectory[1] = sampler.tally[UNSTABLE] - unstable
