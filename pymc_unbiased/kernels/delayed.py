"""Delayed acceptance: a subchain on the coarse solvers proposes, and one true solve decides.

The subchain is reversible for the coarse posterior, so the ratio of its densities at the two ends
is the ratio of the proposal's densities (Liu 2001; Christen and Fox 2005).
"""

import numpy as np

from pymc_unbiased.core.jit.lazy import lazy
from pymc_unbiased.core.target import HAS_GRADIENT, LOG_PRIOR
from pymc_unbiased.kernels.acceptance import (
    decide,
    evaluate,
    evaluate_with_gradient,
    log_density,
)
from pymc_unbiased.kernels.sampler import ORIGIN, Sampler, current, force, proposal, same_point
from pymc_unbiased.kernels.vectors import copy


@lazy
def begin_subchain(sampler: Sampler, chains: int, with_gradient: bool) -> None:
    """Put each chain's state aside, and evaluate it by the coarse solvers."""
    sampler.level[0] = sampler.coarse_level
    for chain in range(chains):
        state, origin = current(sampler, chain), sampler.states[ORIGIN + chain]
        copy(state, origin)
        if with_gradient:
            evaluate_with_gradient(sampler, state)
        else:
            evaluate(sampler, state)
        if not origin[HAS_GRADIENT]:  # Tuning reads a gradient in every state, and this will do.
            copy(force(sampler, state), force(sampler, origin))
        sampler.coarse_density[chain] = log_density(state)


@lazy
def end_subchain(sampler: Sampler, chains: int, forced: bool) -> None:
    """Solve where each subchain ended, and decide. Only tuning may have the move `forced`."""
    sampler.level[0], first = 0.0, proposal(sampler, np.int64(0))
    for chain in range(chains):
        old, new = current(sampler, chain), proposal(sampler, chain)
        copy(old, new)
        copy(sampler.states[ORIGIN + chain], old)
        sampler.log_ratio[chain] = sampler.coarse_density[chain] - log_density(new)
        if same_point(sampler, old, new) or not sampler.log_ratio[chain] > -np.inf:
            sampler.log_ratio[chain] = -np.inf
        elif chain == 1 and sampler.log_ratio[0] > -np.inf and same_point(sampler, first, new):
            copy(first, new)
        else:
            evaluate(sampler, new)
    slot = sampler.slot[0]
    decide(sampler, chains)
    if forced and sampler.log_ratio[0] > -np.inf and first[LOG_PRIOR] > -np.inf:
        sampler.slot[0] = slot ^ 1
