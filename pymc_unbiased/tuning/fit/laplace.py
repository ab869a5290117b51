"""The Gaussian that gradient-free kernels propose around: the prior, corrected in low rank."""

from collections.abc import Sequence

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from pymc_unbiased.core.kernel_spec import Gaussian
from pymc_unbiased.core.prior_structure import PriorStructure
from pymc_unbiased.core.target import log_densities, points
from pymc_unbiased.tuning.fit.gauss_newton import Fit, GaussNewton
from pymc_unbiased.tuning.fit.subspace_newton import SubspaceNewton
from pymc_unbiased.tuning.pilots import FINITE, Pilots

NODES, ROUNDS = 12, 30  # of the quadrature that fits a prior, and of its iteration


def approximate_prior(structure: PriorStructure, point: np.ndarray) -> Gaussian:
    """Return the Gaussian priors as they are, and the closest Gaussian to other large ones."""
    prior, own = structure.prior(point), structure.approximated
    if not len(own):
        return prior
    nodes, weights = hermegauss(NODES)
    # Random signs keep coordinates that depend on each other from all moving together.
    noise = nodes[:, None] * np.random.default_rng(0).choice([-1.0, 1.0], len(own))
    weights = weights / weights.sum()
    center, scale = prior.center.copy(), prior.scale.copy()
    at = np.tile(point[: len(center)], (NODES, 1))
    for _ in range(ROUNDS):
        at[:, own] = center[own] + scale[own] * noise
        grads = structure.grads(point, at, np.zeros(1)).left_out_grad[:, own] * scale[own]
        pull, bend = weights @ grads, -weights @ (grads * noise)
        # A flat prior has no bend, and one with walls no gradient beyond them.
        usable = np.isfinite(pull + bend) & (bend > 0)
        pull, bend = np.where(usable, pull, 0.0), np.where(usable, bend, 1.0)
        center[own] += scale[own] * np.clip(pull / bend, -2, 2)
        scale[own] *= np.clip(bend**-0.4, 0.1, 3)
        if max(abs(pull).max(), abs(bend - 1).max()) < 1e-3:
            break
    return prior._replace(center=center, scale=scale)


def fit_posterior(
    pilots: Pilots,
    structure: PriorStructure,
    state: np.ndarray,
    earlier: Fit | None = None,
    known: Sequence[Fit] = (),
) -> Fit:
    """Climb from an evaluated state and fit a Gaussian there, holding the other coordinates.

    An `earlier` fit saves solves. The climb ends at once on reaching one of the `known` fits.
    """
    with np.errstate(all="ignore"):
        prior = approximate_prior(structure, points(state, pilots.problem.layout.size))
        method, start = GaussNewton(pilots, structure, state, prior), state
        if pilots.problem.bracketed:
            (start,) = method.states(points(state, method.size)[None], np.inf)
            sharper = method.sharpen(start, FINITE)
            start = start if sharper is None else sharper
        if not np.isfinite(log_densities(start)):
            return Fit(prior, state)
        if method.start(start):
            grains = [x.grain for x in (earlier, *known) if x and x.grain is not None]
            method.grain = np.max([method.grain, *grains], axis=0)
            method.seeks_grain = not (grains or pilots.problem.bracketed)
            return method.fit(start, earlier, list(known))
        return SubspaceNewton(pilots, structure, start, prior).fit(start, earlier, list(known))
