"""Hamiltonian motion whose velocity is renewed gradually (Langevin) or at random times (HMC).

Each leg is a Metropolis move on position and velocity together. A rejected leg turns the velocity
round, which is what lets it carry over from one leg to the next.
"""

import math

import numpy as np

from pymc_unbiased.core.jit.functions import entry, heed_interrupt, inner
from pymc_unbiased.core.target import HAS_GRADIENT
from pymc_unbiased.kernels.acceptance import decide, evaluate_with_gradient
from pymc_unbiased.kernels.proposals import draw_noise
from pymc_unbiased.kernels.sampler import COLOURED, VELOCITY, Sampler, current
from pymc_unbiased.kernels.trajectory import follow_trajectory
from pymc_unbiased.kernels.vectors import copy


@inner
def _leg(sampler: Sampler, velocity: np.ndarray, step: float, steps: int) -> None:
    first, slot = np.int64(0), sampler.slot[0]
    if not current(sampler, first)[HAS_GRADIENT]:
        evaluate_with_gradient(sampler, current(sampler, first))
    copy(velocity, sampler.vectors[COLOURED])
    follow_trajectory(sampler, sampler.moves[0], first, step, steps, velocity[:0])
    decide(sampler, np.int64(1))
    if sampler.slot[0] != slot:
        copy(sampler.vectors[VELOCITY], velocity)
    else:
        for index in range(len(velocity)):
            velocity[index] = -velocity[index]


@inner
def _renew(sampler: Sampler, velocity: np.ndarray, keep: float) -> None:
    draw_noise(sampler, np.int64(0), np.int64(1))
    noise, share = sampler.vectors[COLOURED], math.sqrt(1 - keep * keep)
    for index in range(len(velocity)):
        velocity[index] = keep * velocity[index] + share * noise[index]


@entry
def run_hamiltonian(
    sampler: Sampler, velocity: np.ndarray, gradual: bool, duration: float, rate: float, step: float
) -> tuple[float, float]:
    """Move the first chain for `duration`, in steps no longer than `step`.

    `velocity` is in the model's coordinates, and is renewed at `rate`. Return the mean acceptance
    probability, and the mean verdict on the step, which is NaN if no leg gave one.
    """
    left, legs, accepted, judged, verdicts = duration, 0, 0.0, 0.0, 0.0
    while left > 0:
        heed_interrupt()
        if gradual:
            span, steps = left / max(1, math.ceil(left / step - 1e-9)), 1
            keep = math.exp(-rate * span)
        else:
            span = min(left, sampler.rng.standard_exponential() / rate)
            steps, keep = max(1, math.ceil(span / step)), 0.0 if span < left else 1.0
        _leg(sampler, velocity, span / steps, steps)
        if keep < 1:
            _renew(sampler, velocity, keep)
        left, legs, accepted = left - span, legs + 1, accepted + sampler.acceptance[0]
        if not math.isnan(sampler.smoothness[0]):
            judged, verdicts = judged + span, verdicts + span * sampler.smoothness[0]
    return accepted / legs, verdicts / judged
