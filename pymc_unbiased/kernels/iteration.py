"""One iteration of a chain or a coupled pair, and what an iteration adds to an estimate."""

import math
from typing import Any

import numpy as np

from pymc_unbiased.core.jit.functions import call, heed_interrupt, inner
from pymc_unbiased.core.jit.lazy import lazy
from pymc_unbiased.core.kernel_spec import (
    ANNEALED,
    BOUNCY_PARTICLE,
    COORDINATES,
    GIBBS,
    INDEPENDENCE,
    INTEGER,
    LABELS,
    LANGEVIN,
    LINKED,
    PRIOR,
    RANDOM_WALK,
    RANDOMIZED_HMC,
    TRAJECTORY,
    TRANSFER,
    ZIG_ZAG,
)
from pymc_unbiased.core.target import SEED
from pymc_unbiased.kernels.acceptance import decide
from pymc_unbiased.kernels.annealing import propose_annealed
from pymc_unbiased.kernels.delayed import begin_subchain, end_subchain
from pymc_unbiased.kernels.discrete import gibbs, relabel, step_integer, transfer
from pymc_unbiased.kernels.hamiltonian import follow_dynamics
from pymc_unbiased.kernels.mixture import choose_components, correct_for_choice
from pymc_unbiased.kernels.proposals import propose, propose_coordinate
from pymc_unbiased.kernels.sampler import COLOURED, WHITENED, Sampler, current, position, proposal
from pymc_unbiased.kernels.trajectory import propose_trajectory
from pymc_unbiased.kernels.vectors import add, dot, whiten

NOISE_TERMS = 3
LONGEST_JUMP = 4.0  # One return from far out must not rule a move's mean distance.


@inner
def _adapt_step(move: Any, adaptation: float, verdict: float) -> None:
    """Robbins and Monro's rule, hastened where a goal near 1 leaves little room above it."""
    if move.goal > 0 and not math.isnan(verdict):
        largest = 1e6 if move.kind == RANDOM_WALK else math.pi / 2
        surplus = max((verdict - move.goal) * max(1.0, 0.2 / (1 - move.goal)), -1.0)
        step = min(max(move.step * math.exp(adaptation * surplus), 1e-100), largest)
        if move.optimises:
            move.angle *= step / move.step
        move.step = step


@inner
def _distance(sampler: Sampler) -> float:
    """Return the first chain's expected squared jump, as a share of an independent draw's."""
    first, white = np.int64(0), sampler.vectors[WHITENED]
    ends = position(sampler, current(sampler, first)), position(sampler, proposal(sampler, first))
    whiten(sampler, sampler.component[0], ends[0], ends[1], white)
    share = dot(white, white) / (2 * len(white))
    return sampler.acceptance[0] * (share if share < LONGEST_JUMP else LONGEST_JUMP)


@lazy
def iterate(sampler: Sampler, chains: int, meet: bool, adaptation: float) -> None:
    """Advance one chain or two. Each alone is the same Markov chain, coupled or not.

    With `meet`, proposals are coupled to coincide; without, they share their noise. A nonzero
    `adaptation` is the rate at which steps are tuned, and is not for chains that are reported.
    """
    delayed, count = sampler.delayed, len(sampler.moves)
    _sweep(sampler, np.int64(0), delayed, np.bool_(False), chains, meet, adaptation)
    if delayed < count:
        move = sampler.moves[delayed]
        begin_subchain(sampler, chains, sampler.moves[count - 1].kind == TRAJECTORY)
        # Each move is reversible, so their sequence is too if it is as likely to run backward.
        backward = sampler.rng.random() < 0.5
        can_move = max(sampler.coarse_density[0], sampler.coarse_density[chains - 1]) > -np.inf
        for _ in range(move.first * can_move):
            _sweep(sampler, delayed + 1, count, backward, chains, meet, adaptation)
        end_subchain(sampler, chains, move.optimises > 0)
        sampler.tries[delayed] += 1
        sampler.successes[delayed] += sampler.acceptance[0]
        sampler.last_trajectory[0] = 0  # The subchain's trajectories were on another density.
    if sampler.reads_seed:
        # A pair shares the quantities' noise, so it cancels in their differences.
        seed = sampler.rng.random()
        for row in range(2 * chains):
            sampler.states[row, SEED] = seed


@inner
def _sweep(
    sampler: Sampler,
    start: int,
    stop: int,
    backward: bool,
    chains: int,
    meet: bool,
    adaptation: float,
) -> None:
    """Make the moves from `start` to before `stop`, each with its probability."""
    heed_interrupt()
    lot = sampler.rng.random()
    for turn in range(stop - start):
        index = stop - 1 - turn if backward else start + turn
        move = sampler.moves[index]
        if move.exclusive:
            lot -= move.probability
            if lot >= 0:
                continue
            lot = np.inf
        elif move.probability < 1 and sampler.rng.random() >= move.probability:
            continue
        verdict = np.nan
        if move.kind == GIBBS:
            for site in range(move.first, move.last):
                gibbs(sampler, sampler.sites[site], chains)
        elif move.kind in (INTEGER, LINKED):
            link = move.last if move.kind == LINKED else -1
            for site in range(move.first, move.last if link < 0 else move.first + 1):
                step_integer(sampler, sampler.sites[site], chains, link)
        elif move.kind == COORDINATES:
            size = sampler.center.shape[1]
            first = int(sampler.rng.random() * size) if move.exclusive else 0
            for coordinate in range(first, first + 1 if move.exclusive else size):
                place = size - 1 - coordinate if backward else coordinate
                propose_coordinate(sampler, move, place, chains)
                decide(sampler, chains)
        elif move.kind == LABELS:
            relabel(sampler, move, chains)
        elif move.kind == TRANSFER:
            for _ in range(move.first, move.last):
                transfer(sampler, move, chains)
        elif move.kind == ANNEALED:
            propose_annealed(sampler, move, chains)
            decide(sampler, chains)
        elif move.kind in (LANGEVIN, RANDOMIZED_HMC):
            follow_dynamics(sampler, move)
            verdict = sampler.smoothness[0]
        elif move.kind not in (BOUNCY_PARTICLE, ZIG_ZAG):
            step = move.step * math.exp(move.jitter * (2 * sampler.rng.random() - 1))
            is_local = move.kind not in (INDEPENDENCE, PRIOR)
            choose_components(sampler, chains * is_local)
            if move.kind == TRAJECTORY:
                propose_trajectory(sampler, move, step, chains, meet)
            else:
                propose(sampler, move, step, chains, meet)
            correct_for_choice(sampler, chains * is_local)
            decide(sampler, chains)
            verdict = sampler.smoothness[0] if move.kind == TRAJECTORY else sampler.acceptance[0]
        sampler.tries[index] += 1
        sampler.successes[index] += sampler.acceptance[0]
        if adaptation > 0:
            _adapt_step(move, adaptation, verdict)
            if move.exclusive:
                sampler.distances[index] += _distance(sampler)


@lazy
def accumulate(sampler: Sampler, chain: int, weight: float, sums: np.ndarray) -> None:
    """Add `weight` times the last transition's terms to `sums`.

    First come the quantities, averaged over acceptance and rejection. Then come Hermite
    polynomials of each coordinate's fresh noise, whose means are zero whatever the model. The
    current state's quantities are left in `sampler.values`.
    """
    coloured, spread = sampler.vectors[COLOURED + chain], sampler.spread[sampler.component[chain]]
    size, runner_up = len(coloured), sampler.runner_up[chain]
    count = len(sums) - NOISE_TERMS * size
    if runner_up > 0:
        call(sampler.quantities, proposal(sampler, chain), sampler.values)
        add(weight * runner_up, sampler.values, sums[:count])
    call(sampler.quantities, current(sampler, chain), sampler.values)
    add(weight * (1 - runner_up), sampler.values, sums[:count])
    linear, quadratic, cubic = sums[count:], sums[count + size :], sums[count + 2 * size :]
    for index in range(size * sampler.noise_counts[0]):
        noise = coloured[index] / spread[index]
        linear[index] += weight * noise
        quadratic[index] += weight * (noise * noise - 1)
        cubic[index] += weight * noise * (noise * noise - 3)
