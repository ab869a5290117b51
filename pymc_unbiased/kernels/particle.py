"""The bouncy particle and the zig-zag, simulated exactly by thinning.

Both move in straight lines, at a velocity that is standard in whitened coordinates. A bound on the
Hessian makes their rate of turning at most linear in time, and a Poisson clock with that linear
rate proposes the turns. Every stretch of the path is then checked against the bound.
"""

import math
from typing import Any

import numpy as np

from pymc_unbiased.core.jit.functions import call, entry, heed_interrupt, inner
from pymc_unbiased.core.target import HAS_GRADIENT, LOG_PRIOR
from pymc_unbiased.kernels.acceptance import evaluate_with_gradient, log_density
from pymc_unbiased.kernels.angles import wrap
from pymc_unbiased.kernels.sampler import (
    ACCELERATION,
    OFFSET,
    SHIFTED,
    VELOCITY,
    WHITENED,
    Sampler,
    current,
    force,
    position,
    proposal,
)
from pymc_unbiased.kernels.vectors import add, colour, copy, dot, whiten_gradient

ARRIVED, WALL, TOO_CURVED, TOO_FLAT, JUMP, OUT_OF_RANGE = range(6)
ROUNDING = 1e-9  # the relative error allowed to any number


@inner
def _refresh(sampler: Sampler, velocity: np.ndarray, zig_zag: bool) -> None:
    for index in range(len(velocity)):
        noise = sampler.rng.standard_normal()
        velocity[index] = math.copysign(1.0, noise) if zig_zag else noise


@inner
def _turning_rate(velocity: np.ndarray, grad: np.ndarray, zig_zag: bool) -> float:
    """The bouncy particle's is negative while its density rises, which delays the next turn."""
    if not zig_zag:
        return -dot(velocity, grad)
    total = 0.0
    for index in range(len(velocity)):
        total += max(-velocity[index] * grad[index], 0.0)
    return total


@inner
def _first_arrival(start: float, growth: float, exponential: float) -> float:
    """Return the time at which the positive part of a linear rate integrates to `exponential`."""
    if start <= 0:
        return -start / growth + math.sqrt(2 * exponential / growth)
    return 2 * exponential / (start + math.sqrt(start * start + 2 * growth * exponential))


@inner
def _turn(velocity: np.ndarray, grad: np.ndarray, zig_zag: bool, level: float) -> None:
    """Reflect, or flip one coordinate as chosen by `level`, which is uniform below the rate."""
    if not zig_zag:
        add(-2 * dot(velocity, grad) / dot(grad, grad), grad, velocity)
        return
    for index in range(len(velocity)):
        level -= max(-velocity[index] * grad[index], 0.0)
        if level < 0:
            velocity[index] = -velocity[index]
            return


@inner
def _observe(
    sampler: Sampler, time: float, support: np.ndarray, sums: np.ndarray
) -> tuple[int, float]:
    """Add the quantities, `time` along the current line, to `sums`."""
    state = sampler.states[SHIFTED]
    copy(current(sampler, np.int64(0)), state)
    add(time, sampler.vectors[VELOCITY], position(sampler, state))
    call(sampler.quantities, state, sampler.values)
    for index in range(len(sums)):
        if not support[0] <= sampler.values[index] <= support[1]:
            return OUT_OF_RANGE, sampler.values[index]
        sums[index] += sampler.values[index]
    return ARRIVED, 0.0


@inner
def _audit(sampler: Sampler, particle: Any, span: float, distance: float) -> tuple[int, float]:
    """Check that a density within the bounds can join the current state to the proposal.

    Return what is contradicted, if anything, and the value that was seen.
    """
    old, new = current(sampler, np.int64(0)), proposal(sampler, np.int64(0))
    heading, change = sampler.vectors[VELOCITY], sampler.vectors[ACCELERATION]
    before, after = force(sampler, old), force(sampler, new)
    first, last = span * dot(before, heading), span * dot(after, heading)
    if particle.whitened:
        before, after = sampler.vectors[OFFSET], sampler.vectors[WHITENED]
    copy(after, change)
    add(-1.0, before, change)
    changed, hessian_bound = math.sqrt(dot(change, change)), particle.hessian_bound
    slack = particle.slack + ROUNDING * (math.sqrt(dot(before, before)) + hessian_bound * distance)
    allowed = hessian_bound * distance + slack
    if not changed <= allowed:
        return TOO_CURVED, changed / distance
    if first - last < (particle.convexity * distance - 2 * slack) * distance:
        return TOO_FLAT, (first - last) / distance**2
    # The trapezoid rule can be off by no more than the curvature that the gradients leave unused.
    missed = abs(log_density(new) - log_density(old) - (first + last) / 2)
    room = (allowed + slack - changed) * (allowed + slack + changed) / (4 * hessian_bound)
    if missed > room + particle.least_jump + ROUNDING * abs(log_density(old)) + slack * distance:
        return JUMP, missed
    return ARRIVED, 0.0


@entry
def read_grad(sampler: Sampler) -> None:
    """Put the first chain's whitened gradient in the vector WHITENED, evaluating it if need be."""
    state = current(sampler, np.int64(0))
    if not state[HAS_GRADIENT]:
        evaluate_with_gradient(sampler, state)
    whiten_gradient(sampler, np.int64(0), force(sampler, state), sampler.vectors[WHITENED])


@entry
def run_particle(
    sampler: Sampler,
    velocity: np.ndarray,
    duration: float,
    nodes: int,
    support: np.ndarray,
    sums: np.ndarray,
    particle: Any,
) -> tuple[int, float, int]:
    """Move the first chain for `duration`; `particle` is a `particle_settings.Particle`.

    The time is cut into `nodes` equal cells, and the quantities at a uniformly random time in each
    are added to `sums`. Return the outcome, the value that ended the run early, and the turns.
    """
    if duration == 0:
        return ARRIVED, 0.0, 0
    first, heading, grad = np.int64(0), sampler.vectors[VELOCITY], sampler.vectors[WHITENED]
    zig_zag = particle.zig_zag
    read_grad(sampler)
    time, turns, node, cell, changed = 0.0, 0, 0, duration / nodes, True
    node_time = cell * sampler.rng.random()
    while time < duration:
        heed_interrupt()
        if changed:
            colour(sampler, first, velocity, heading)
        speed = math.sqrt(dot(velocity, velocity) if particle.whitened else dot(heading, heading))
        rate = _turning_rate(velocity, grad, zig_zag)
        growth = particle.hessian_bound * speed * (particle.reach if zig_zag else speed)
        to_turn = _first_arrival(rate, growth, sampler.rng.standard_exponential())
        to_refresh = sampler.rng.standard_exponential() / particle.refresh_rate
        span = min(to_turn, to_refresh, duration - time)
        ends = span == duration - time
        while node < nodes and (ends or node_time < time + span):
            outcome, seen = _observe(sampler, node_time - time, support, sums)
            if outcome != ARRIVED:
                return outcome, seen, turns
            node += 1
            node_time = cell * (node + sampler.rng.random())

        new = proposal(sampler, first)
        copy(current(sampler, first), new)
        add(span, heading, position(sampler, new))
        evaluate_with_gradient(sampler, new)
        if new[LOG_PRIOR] == -np.inf:
            return WALL, 0.0, turns
        copy(grad, sampler.vectors[OFFSET])
        whiten_gradient(sampler, np.int64(0), force(sampler, new), grad)
        outcome, seen = _audit(sampler, particle, span, span * speed)
        if outcome != ARRIVED:
            return outcome, seen, turns
        wrap(sampler, new, sampler.window)
        sampler.slot[0] ^= 1
        if ends:
            break

        time, changed = time + span, True
        if to_refresh < to_turn:
            _refresh(sampler, velocity, zig_zag)
            continue
        level = sampler.rng.random() * max(rate + growth * span, 0.0)
        changed = level < _turning_rate(velocity, grad, zig_zag)
        if changed:
            _turn(velocity, grad, zig_zag, level)
            turns += 1
    return ARRIVED, 0.0, turns
