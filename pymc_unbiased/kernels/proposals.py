"""Proposals that need no gradient, and the coupling of any two Gaussian proposals."""

import math
from typing import Any

import numpy as np

from pymc_unbiased.core.jit.functions import call, inner
from pymc_unbiased.core.jit.lazy import lazy
from pymc_unbiased.core.kernel_spec import CRANK_NICOLSON, INDEPENDENCE, PRIOR, RANDOM_WALK
from pymc_unbiased.core.target import LOG_PRIOR, LOWER, UPPER
from pymc_unbiased.kernels.acceptance import evaluate, evaluate_proposals
from pymc_unbiased.kernels.angles import is_wrapped, wrap
from pymc_unbiased.kernels.mixture import in_one_mode, log_mixture, pick
from pymc_unbiased.kernels.sampler import (
    COLOURED,
    NOISE,
    WHITENED,
    Sampler,
    current,
    position,
    proposal,
)
from pymc_unbiased.kernels.vectors import add, colour, copy, dot, whiten


@inner
def draw_noise(sampler: Sampler, chains: int) -> None:
    """Give every chain the same standard normal noise, and its form under the chain's Gaussian."""
    noise, coloured = sampler.vectors[NOISE], sampler.vectors[COLOURED]
    for index in range(len(noise)):
        noise[index] = sampler.rng.standard_normal()
    colour(sampler, sampler.component[0], noise, coloured)
    sampler.noise_counts[0] = True
    if chains == 2:
        copy(noise, sampler.vectors[NOISE + 1])
        if in_one_mode(sampler, chains):
            copy(coloured, sampler.vectors[COLOURED + 1])
        else:
            colour(sampler, sampler.component[1], noise, sampler.vectors[COLOURED + 1])


@inner
def coincides(sampler: Sampler, gap: float, noise: float) -> bool:
    """Decide whether a normal step from `gap` behind another may land where that one does."""
    return sampler.rng.random() < math.exp(-gap * noise - gap**2 / 2)


@inner
def couple_noise(sampler: Sampler, scale: float) -> bool:
    """Change the second chain's noise so that the proposals coincide as often as they can.

    The proposals hold their means, and will add `scale` times the coloured noise. When they
    cannot coincide the noise is reflected. Either way it stays standard normal.
    """
    first, second = proposal(sampler, np.int64(0)), proposal(sampler, np.int64(1))
    gap, noise = sampler.vectors[WHITENED], sampler.vectors[NOISE + 1]
    mode = sampler.component[0]
    whiten(sampler, mode, position(sampler, first), position(sampler, second), gap)
    along, squared = dot(gap, noise) / scale, dot(gap, gap) / scale**2
    coincide = sampler.rng.random() < math.exp(-along - squared / 2)
    if math.isfinite(squared):
        add((1.0 if coincide else -2 * along / squared) / scale, gap, noise)
        colour(sampler, mode, noise, sampler.vectors[COLOURED + 1])
    return coincide


@inner
def propose_gaussian(sampler: Sampler, move: Any, step: float, chains: int, meet: bool) -> None:
    """Propose by a random walk, or by a rotation that keeps the fitted Gaussian (pCN)."""
    rotates = move.kind == CRANK_NICOLSON
    keep, scale = (math.cos(step), math.sin(step)) if rotates else (1.0, step)
    white = sampler.vectors[WHITENED]
    draw_noise(sampler, chains)
    for chain in range(chains):
        center = sampler.center[sampler.component[chain]]
        copy(current(sampler, chain), proposal(sampler, chain))
        if rotates:
            wrap(sampler, proposal(sampler, chain), center)
            mean = position(sampler, proposal(sampler, chain))
            for index in range(len(mean)):
                mean[index] = center[index] + keep * (mean[index] - center[index])
    coincide = meet and in_one_mode(sampler, chains) and couple_noise(sampler, scale)
    for chain in range(chains):
        mode = sampler.component[chain]
        center = sampler.center[mode]
        point = position(sampler, proposal(sampler, chain))
        add(scale, sampler.vectors[COLOURED + chain], point)
        sampler.log_ratio[chain] = -np.inf if rotates else 0.0
        if rotates and is_wrapped(sampler, point, center):
            noise = sampler.vectors[NOISE + chain]
            whiten(sampler, mode, position(sampler, current(sampler, chain)), center, white)
            growth = scale**2 * (dot(noise, noise) - dot(white, white))
            sampler.log_ratio[chain] = growth / 2 + keep * scale * dot(white, noise)
        if chain == 1 and coincide:
            copy(position(sampler, proposal(sampler, np.int64(0))), point)


@lazy
def propose_coordinate(sampler: Sampler, move: Any, index: int, chains: int) -> None:
    """Make and evaluate a random walk in one coordinate, which is stopped by its own walls only."""
    scale = sampler.spread[0, index] * move.step * math.exp(2.5 * sampler.rng.random() - 1.25)
    sampler.noise_counts[0] = False
    start, noise = (
        position(sampler, current(sampler, np.int64(0)))[index],
        sampler.rng.standard_normal(),
    )
    for chain in range(chains):
        copy(current(sampler, chain), proposal(sampler, chain))
        point = position(sampler, proposal(sampler, chain))
        apart = chain == 1 and not coincides(sampler, (start - point[index]) / scale, noise)
        point[index] = point[index] - scale * noise if apart else start + scale * noise
        sampler.log_ratio[chain] = 0.0
    evaluate_proposals(sampler, chains)


@inner
def propose_independently(sampler: Sampler, move: Any, chains: int) -> None:
    """Propose one heavy-tailed draw from the fitted mixture to every chain."""
    component = pick(sampler.weight, sampler.rng.random())
    sampler.component[0] = sampler.component[1] = component
    draw_noise(sampler, chains)
    chi_squared = 0.0
    for _ in range(int(move.degrees)):
        chi_squared += sampler.rng.standard_normal() ** 2
    for chain in range(chains):
        old, new = current(sampler, chain), proposal(sampler, chain)
        copy(old, new)
        point = position(sampler, new)
        copy(sampler.center[component], point)
        add(math.sqrt(move.degrees / chi_squared), sampler.vectors[COLOURED], point)
        sampler.log_ratio[chain] = -np.inf
        if is_wrapped(sampler, point, sampler.center[component]):
            reverse = log_mixture(sampler, old, move.degrees, np.bool_(False))
            sampler.log_ratio[chain] = reverse - log_mixture(
                sampler, new, move.degrees, np.bool_(False)
            )


@lazy
def _propose_from_prior(sampler: Sampler, chains: int) -> None:
    """Propose and evaluate one draw from the prior for every chain."""
    # No proposal uses this noise, but the control variates need it to be standard normal.
    draw_noise(sampler, chains)
    new = proposal(sampler, np.int64(0))
    copy(current(sampler, np.int64(0)), new)
    new[LOWER], new[UPPER] = sampler.rng.random(), sampler.rng.random()
    call(sampler.prior, new, new)
    evaluate(sampler, new)
    for chain in range(chains):
        copy(new, proposal(sampler, chain))
        ratio = current(sampler, chain)[LOG_PRIOR] - new[LOG_PRIOR]
        sampler.log_ratio[chain] = ratio if new[LOG_PRIOR] > -np.inf else -np.inf


@inner
def propose(sampler: Sampler, move: Any, step: float, chains: int, meet: bool) -> None:
    """Make and evaluate the proposals of any continuous move but a trajectory."""
    if move.kind == PRIOR:
        _propose_from_prior(sampler, chains)
        return
    sampler.widening[0] = math.exp(move.widening)
    if move.kind == INDEPENDENCE:
        propose_independently(sampler, move, chains)
    else:
        propose_gaussian(sampler, move, step, chains, meet)
    sampler.widening[0] = 1.0
    if move.widening != 0 or move.kind == RANDOM_WALK:
        sampler.noise_counts[0] = False
    evaluate_proposals(sampler, chains)
