"""Weights for proposals whose density is known only between bounds.

A weight is rounded at random to a grid, which keeps its mean. So samplers that use it keep their
target (Andrieu and Roberts 2009), and a bracket need only be refined until the rounding is certain.
"""

import numpy as np

from pymc_unbiased.core.jit.functions import run_rows
from pymc_unbiased.core.target import LEVEL, LOG_PRIOR, LOWER, UPPER, Problem
from pymc_unbiased.kernels.acceptance import ROUNDING

# Weights are about 1. Rounding adds a sixth of this squared to their variance.
GRID = 0.25


def rounded_weights(
    problem: Problem, states: np.ndarray, log_factors: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, int]:
    """Return each density times its factor, rounded, and the solves made to refine the states."""
    offsets, solves = rng.random(len(states)), 0
    while True:
        bounds = states[:, [LOWER, UPPER]].T
        low, high = np.floor(np.exp(log_factors + states[:, LOG_PRIOR] + bounds) / GRID + offsets)
        size = abs(states[:, LOG_PRIOR]) + abs(bounds[1])
        is_open = (low < high) & (bounds[1] - bounds[0] > ROUNDING * size)
        if not is_open.any():
            return GRID * low, solves
        finer = states[is_open]
        finer[:, LEVEL] = 1
        run_rows(problem.target.density, finer, finer)
        finer[~(finer[:, UPPER] > -np.inf), LOG_PRIOR : UPPER + 1] = -np.inf, 0, 0
        states[is_open], solves = finer, solves + len(finer)
