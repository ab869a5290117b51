"""One iteration of a chain or a coupled pair, and what an iteration adds to an estimate."""

import math
from typing import Any

import numpy as np

from pymc_unbiased.core.jit.functions import call, heed_interrupt, inner
from pymc_unbiased.core.kernel_spec import (
    COORDINATES,
    GIBBS,
    INTEGER,
    LABELS,
    LINKED,
    RANDOM_WALK,
    TRAJECTORY,
    TRANSFER,
)
from pymc_unbiased.kernels.acceptance import decide
from pymc_unbiased.kernels.discrete import gibbs, relabel, step_integer, transfer
from pymc_unbiased.kernels.proposals import propose, propose_coordinate
from pymc_unbiased.kernels.sampler import COLOURED, Sampler, current, proposal
from pymc_unbiased.kernels.trajectory import propose_trajectory
from pymc_unbiased.kernels.vectors import add

NOISE_TERMS = 3


@inner
def adapt_step(move: Any, adaptation: float, verdict: float) -> None:
    if adaptation > 0 and move.goal > 0 and not math.isnan(verdict):
        largest = 1e6 if move.kind == RANDOM_WALK else math.pi / 2
        step = move.step * math.exp(adaptation * (verdict - move.goal))
        step = min(max(step, 1e-100), largest)
        if move.optimises:
            move.angle *= step / move.step
        move.step = step


@inner
def iterate(sampler: Sampler, chains: int, meet: bool, adaptation: float) -> None:
    """Advance one chain or two. Each alone is the same Markov chain, coupled or not.

    With `meet`, proposals are coupled to coincide; without, they share their noise. A nonzero
    `adaptation` is the rate at which steps are tuned, and is not for chains that are reported.
    """
    heed_interrupt()
    for index in range(len(sampler.moves)):
        move = sampler.moves[index]
        if move.probability < 1 and sampler.rng.random() >= move.probability:
            continue
        if move.kind == GIBBS:
            for site in range(move.first, move.last):
                gibbs(sampler, sampler.sites[site], chains)
        elif move.kind in (INTEGER, LINKED):
            link = move.last if move.kind == LINKED else -1
            for site in range(move.first, move.last if link < 0 else move.first + 1):
                step_integer(sampler, sampler.sites[site], chains, link)
        elif move.kind == COORDINATES:
            for coordinate in range(sampler.center.shape[1]):
                propose_coordinate(sampler, coordinate, chains)
                decide(sampler, chains)
        elif move.kind == LABELS:
            relabel(sampler, move, chains)
        elif move.kind == TRANSFER:
            for _ in range(move.first, move.last):
                transfer(sampler, move, chains)
        else:
            step = move.step * math.exp(move.jitter * (2 * sampler.rng.random() - 1))
            if move.kind == TRAJECTORY:
                propose_trajectory(sampler, move, step, chains, meet)
            else:
                propose(sampler, move, step, chains, meet)
            decide(sampler, chains)
            verdict = sampler.smoothness[0] if move.kind == TRAJECTORY else sampler.acceptance[0]
            adapt_step(move, adaptation, verdict)
        sampler.tries[index] += 1
        sampler.successes[index] += sampler.acceptance[0]


@inner
def accumulate(sampler: Sampler, chain: int, weight: float, sums: np.ndarray) -> None:
    """Add `weight` times the last transition's terms to `sums`.

    First come the quantities, averaged over acceptance and rejection. Then come Hermite
    polynomials of each coordinate's fresh noise, whose means are zero whatever the model.
    """
    coloured, spread = sampler.vectors[COLOURED + chain], sampler.spread[sampler.component[0]]
    size, runner_up = len(coloured), sampler.runner_up[chain]
    count = len(sums) - NOISE_TERMS * size
    call(sampler.quantities, current(sampler, chain), sampler.values)
    add(weight * (1 - runner_up), sampler.values, sums[:count])
    if runner_up > 0:
        call(sampler.quantities, proposal(sampler, chain), sampler.values)
        add(weight * runner_up, sampler.values, sums[:count])
    linear, quadratic, cubic = sums[count:], sums[count + size :], sums[count + 2 * size :]
    for index in range(size):
        noise = coloured[index] / spread[index]
        linear[index] += weight * noise
        quadratic[index] += weight * (noise * noise - 1)
        cubic[index] += weight * noise * (noise * noise - 3)
