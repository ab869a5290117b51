"""The annealed jump: a move by which two chains meet without first drawing together.

A path leads from a draw of the fitted mixture q to the posterior π, through moves that keep
q^(1-β) π^β (Neal 2001). Another leads back from the chain's state, by the same moves in reverse.
The chain goes to the forward path's end with the ratio of the paths' weights as its chance. That is
an independence sampler on paths, so a pair that shares the forward path meets if both accept.

A path keeps to one component of q. Its continuous moves are Hamiltonian steps with a lasting
velocity, or pCN without a gradient. Its discrete moves redraw some of the integers from q.
"""

import math
from typing import Any

import numpy as np

from pymc_unbiased.core.jit.functions import entry, heed_interrupt, inner
from pymc_unbiased.core.jit.lazy import lazy
from pymc_unbiased.core.target import HAS_GRADIENT, LOG_PRIOR, POINT
from pymc_unbiased.kernels.acceptance import evaluate, evaluate_with_gradient, log_density
from pymc_unbiased.kernels.angles import is_wrapped
from pymc_unbiased.kernels.mixture import (
    draw_integer,
    log_integer_law,
    log_mixture,
    pick,
    shortfall,
)
from pymc_unbiased.kernels.sampler import (
    ACCELERATION,
    COLOURED,
    NOISE,
    PATH,
    VELOCITY,
    WHITENED,
    Sampler,
    current,
    force,
    position,
    proposal,
    same_point,
)
from pymc_unbiased.kernels.vectors import add, colour, copy, dot, whiten, whiten_gradient

# Rows of `vectors` along a path, all whitened: the position, its velocity and the gradient of
# log(π / q), and then the same three as proposed.
AT, SPEED, PULL = NOISE, VELOCITY, ACCELERATION
NEW_AT, NEW_SPEED, NEW_PULL = NOISE + 1, COLOURED, WHITENED
FORWARD, BACKWARD = 0, 1


@lazy
def propose_annealed(sampler: Sampler, move: Any, chains: int) -> None:
    """Propose the end of one forward path to every chain."""
    sampler.noise_counts[0], start = False, sampler.states[PATH]
    copy(current(sampler, np.int64(0)), start)
    forward = _walk_forward(sampler, move)
    for chain in range(chains):
        copy(start, proposal(sampler, chain))
    for chain in range(chains):
        old, new = current(sampler, chain), proposal(sampler, chain)
        sampler.log_ratio[chain] = -np.inf
        if chain == 1 and same_point(sampler, old, current(sampler, np.int64(0))):
            sampler.log_ratio[1] = sampler.log_ratio[0]
        elif forward > -np.inf:
            copy(old, start)
            backward = _walk_backward(sampler, move)
            # The acceptance rule puts back the ratio of the densities.
            sampler.log_ratio[chain] = forward - backward - (log_density(new) - log_density(old))


@entry
def run_forward_paths(sampler: Sampler, log_weights: np.ndarray) -> None:
    """Weigh paths of the first move. The weights lack only q's constant factor."""
    copy(current(sampler, np.int64(0)), sampler.states[PATH])
    for row in range(len(log_weights)):
        heed_interrupt()
        log_weights[row] = _walk_forward(sampler, sampler.moves[0])


@inner
def _walk_forward(sampler: Sampler, move: Any) -> float:
    state, at = sampler.states[PATH], sampler.vectors[AT]
    mode = pick(sampler.weight, sampler.rng.random())
    for index in range(len(at)):
        at[index] = sampler.rng.standard_normal()
    is_inside = _place(sampler, mode, at, state) & _redraw(sampler, mode, state, 1.0)
    return _walk(sampler, move, mode, np.int64(FORWARD), is_inside)


@inner
def _walk_backward(sampler: Sampler, move: Any) -> float:
    """The weight is infinite from a state that q cannot draw."""
    state = sampler.states[PATH]
    if not _log_reference(sampler, state) > -np.inf:
        return np.inf
    mode = pick(sampler.responsibility, sampler.rng.random())
    whiten(sampler, mode, position(sampler, state), sampler.center[mode], sampler.vectors[AT])
    return _walk(sampler, move, mode, np.int64(BACKWARD), np.bool_(True))


@inner
def _walk(sampler: Sampler, move: Any, mode: int, direction: int, is_inside: bool) -> float:
    """Take the state PATH through the temperatures, and return the path's log weight."""
    state, betas, ratios = (
        sampler.states[PATH],
        sampler.temperatures,
        sampler.path_ratios[direction],
    )
    ratio = _evaluate(
        sampler, move, mode, state, sampler.vectors[AT], sampler.vectors[PULL], is_inside
    )
    velocity, last, log_weight = sampler.vectors[SPEED], len(betas) - 2, 0.0
    for index in range(len(velocity)):
        velocity[index] = sampler.rng.standard_normal()
    for turn in range(last + 1):
        stage = last - turn if direction == BACKWARD else turn
        ratios[stage] = ratio
        log_weight += (betas[stage + 1] - betas[stage]) * ratio
        if turn == last or not ratio > -np.inf:
            break
        heed_interrupt()
        between = stage if direction == BACKWARD else stage + 1
        if len(sampler.sites) and (between % 2 or not len(velocity)):
            ratio = _move_integers(sampler, move, mode, betas[between], ratio)
        else:
            ratio = _move_position(sampler, move, mode, direction, betas[between], ratio)
    return log_weight


@inner
def _move_position(
    sampler: Sampler, move: Any, mode: int, direction: int, beta: float, ratio: float
) -> float:
    """Kick by the gradient of β log(π / q), turn exactly on q, and kick again."""
    vectors, new = sampler.vectors, sampler.states[PATH + 1]
    # The stiffest direction, which sets the step at β = 1, is softer nearer q.
    step = move.step / math.sqrt(beta + (1 - beta) * min(move.step**2, 1.0))
    at, velocity, pull = vectors[AT], vectors[SPEED], vectors[PULL]
    new_at, new_velocity = vectors[NEW_AT], vectors[NEW_SPEED]
    cos, sin, kick = math.cos(step), math.sin(step), beta * math.tan(step / 2)
    keep = math.exp(-move.rate * step)
    if direction == FORWARD:
        _refresh(sampler, velocity, keep)
    for index in range(len(at)):
        kicked = velocity[index] + kick * pull[index]
        new_at[index] = cos * at[index] + sin * kicked
        new_velocity[index] = cos * kicked - sin * at[index]
    copy(sampler.states[PATH], new)
    is_inside = _place(sampler, mode, new_at, new)
    found = _evaluate(sampler, move, mode, new, new_at, vectors[NEW_PULL], is_inside)
    add(kick, vectors[NEW_PULL], new_velocity)
    gain = (
        dot(new_velocity, new_velocity)
        + dot(new_at, new_at)
        - dot(velocity, velocity)
        - dot(at, at)
    )
    if _accepts(sampler, np.int64(0), beta * (found - ratio) - gain / 2):
        ratio = found
        copy(new_at, at)
        copy(new_velocity, velocity)
    else:
        add(-2.0, velocity, velocity)
    if direction == BACKWARD:
        _refresh(sampler, velocity, keep)
    return ratio


@inner
def _move_integers(sampler: Sampler, move: Any, mode: int, beta: float, ratio: float) -> float:
    new, share = sampler.states[PATH + 1], move.angle / (beta + (1 - beta) * move.angle)
    copy(sampler.states[PATH], new)
    is_inside = _redraw(sampler, mode, new, share)
    at, pull = sampler.vectors[AT], sampler.vectors[NEW_PULL]
    found = _evaluate(sampler, move, mode, new, at, pull, is_inside)
    return found if _accepts(sampler, np.int64(1), beta * (found - ratio)) else ratio


@inner
def _accepts(sampler: Sampler, kind: int, log_ratio: float) -> bool:
    accepted = math.log(sampler.rng.random()) < log_ratio
    sampler.path_acceptance[kind, 0] += 1
    sampler.path_acceptance[kind, 1] += accepted
    if accepted:
        copy(sampler.states[PATH + 1], sampler.states[PATH])
        copy(sampler.vectors[NEW_PULL], sampler.vectors[PULL])
    return accepted


@inner
def _refresh(sampler: Sampler, velocity: np.ndarray, keep: float) -> None:
    share = math.sqrt(1 - keep * keep)
    for index in range(len(velocity)):
        velocity[index] = keep * velocity[index] + share * sampler.rng.standard_normal()


@inner
def _place(sampler: Sampler, mode: int, white: np.ndarray, state: np.ndarray) -> bool:
    """Set a state's position from its whitened form, and return whether q could draw it."""
    point = position(sampler, state)
    colour(sampler, mode, white, point)
    add(1.0, sampler.center[mode], point)
    return is_wrapped(sampler, point, sampler.center[mode])


@inner
def _redraw(sampler: Sampler, mode: int, state: np.ndarray, share: float) -> bool:
    """Draw this share of the integers from q, and return whether all are within their bounds."""
    sites, bins, inside = sampler.sites, sampler.bins[mode], True
    for index in range(len(sites)):
        if bins[index, 1] and sampler.rng.random() < share:
            state[POINT + sites[index].coordinate] = draw_integer(sampler, mode, index)
    for group in range(len(sampler.totals)):
        taker = sites[int(sampler.totals[group, 2])]
        state[POINT + taker.coordinate] += shortfall(sampler, group, state)
    for index in range(len(sites)):
        inside &= sites[index].lower <= state[POINT + sites[index].coordinate] <= sites[index].upper
    return inside


@inner
def _log_reference(sampler: Sampler, state: np.ndarray) -> float:
    return log_mixture(sampler, state, 0.0, len(sampler.sites) > 0)


@inner
def _evaluate(
    sampler: Sampler,
    move: Any,
    mode: int,
    state: np.ndarray,
    white: np.ndarray,
    pull: np.ndarray,
    is_inside: bool,
) -> float:
    """Return log(π / q) at a state, and put its whitened gradient in `pull`."""
    for index in range(len(pull)):
        pull[index] = 0.0
    if not is_inside:
        state[LOG_PRIOR] = -np.inf
    elif move.rate < np.inf:
        evaluate_with_gradient(sampler, state)
    else:
        evaluate(sampler, state)
    if state[LOG_PRIOR] == -np.inf:
        return -np.inf
    if state[HAS_GRADIENT]:
        whiten_gradient(sampler, mode, force(sampler, state), pull)
        add(1.0, white, pull)
    if len(sampler.weight) > 1:
        return log_density(state) - _log_reference(sampler, state)
    integers = log_integer_law(sampler, mode, state) if len(sampler.sites) else 0.0
    return log_density(state) + dot(white, white) / 2 + sampler.log_volume[0] - integers
