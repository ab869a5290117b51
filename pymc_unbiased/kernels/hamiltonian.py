"""Hamiltonian motion whose velocity is renewed gradually (Langevin) or at random times (HMC).

Each leg is a Metropolis move on position and velocity together. A rejected leg turns the velocity
round, which is what lets it carry over from one leg to the next (Horowitz 1991; Bou-Rabee and
Sanz-Serna 2017).
"""

import math
from typing import Any

import numpy as np

from pymc_unbiased.core.jit.functions import heed_interrupt, inner
from pymc_unbiased.core.jit.lazy import lazy
from pymc_unbiased.core.kernel_spec import LANGEVIN
from pymc_unbiased.core.target import HAS_GRADIENT
from pymc_unbiased.kernels.acceptance import decide, evaluate_with_gradient
from pymc_unbiased.kernels.proposals import draw_noise
from pymc_unbiased.kernels.sampler import COLOURED, VELOCITY, Sampler, current
from pymc_unbiased.kernels.trajectory import follow_trajectory
from pymc_unbiased.kernels.vectors import copy


@inner
def _leg(sampler: Sampler, move: Any, step: float, steps: int) -> None:
    first, slot, velocity = np.int64(0), sampler.slot[0], sampler.velocity
    if not current(sampler, first)[HAS_GRADIENT]:
        evaluate_with_gradient(sampler, current(sampler, first))
    copy(velocity, sampler.vectors[COLOURED])
    follow_trajectory(sampler, move, first, step, steps, velocity[:0])
    decide(sampler, np.int64(1))
    if sampler.slot[0] != slot:
        copy(sampler.vectors[VELOCITY], velocity)
    else:
        for index in range(len(velocity)):
            velocity[index] = -velocity[index]


@inner
def renew_velocity(sampler: Sampler, keep: float) -> None:
    draw_noise(sampler, np.int64(1))
    noise, share, velocity = sampler.vectors[COLOURED], math.sqrt(1 - keep * keep), sampler.velocity
    for index in range(len(velocity)):
        velocity[index] = keep * velocity[index] + share * noise[index]


@lazy
def follow_dynamics(sampler: Sampler, move: Any) -> None:
    """Move the first chain for the time `move.angle`, in steps no longer than `move.step`.

    Its acceptance, and the verdict on the step, are left as means over the legs.
    """
    # However small tuning makes the step, an iteration takes a bounded time.
    left, legs = min(move.angle, move.most_steps * move.step), 0
    accepted = judged = verdicts = 0.0
    sampler.component[0] = 0
    while left > 0:
        heed_interrupt()
        if move.kind == LANGEVIN:
            span, steps = left / max(1, math.ceil(left / move.step - 1e-9)), 1
            keep = math.exp(-move.rate * span)
        else:
            span = min(left, sampler.rng.standard_exponential() / move.rate)
            steps, keep = max(1, math.ceil(span / move.step)), 0.0 if span < left else 1.0
        _leg(sampler, move, span / steps, steps)
        if keep < 1:
            renew_velocity(sampler, keep)
        left, legs, accepted = left - span, legs + 1, accepted + sampler.acceptance[0]
        if not math.isnan(sampler.smoothness[0]):
            judged, verdicts = judged + span, verdicts + span * sampler.smoothness[0]
    sampler.acceptance[0], sampler.smoothness[0] = accepted / legs, verdicts / judged
