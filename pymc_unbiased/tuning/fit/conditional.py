"""Keeping a fit right while other steps move its prior's hyperparameters or its noise scale.

The fit is read as a prior times a Gaussian likelihood of low rank, and put together again from
the parts as they now are. That depends on the other steps' variables alone, so it is valid after
tuning too.
"""

from typing import NamedTuple, Self

import numpy as np

from pymc_unbiased.core.kernel_spec import Gaussian
from pymc_unbiased.core.prior_structure import PriorStructure
from pymc_unbiased.core.target import points
from pymc_unbiased.tuning.fit.gauss_newton import Fit


class Gauge(NamedTuple):
    """Two sets of solver outputs, between which the likelihood's bend shows its strength."""

    positions: np.ndarray
    outputs: np.ndarray
    bend: float = 1.0

    @classmethod
    def of(cls, structure: PriorStructure, fit: Fit, point: np.ndarray) -> Self | None:
        if fit.shake is None or not fit.shake.any():
            return None
        positions = np.tile(points(fit.state, len(fit.gaussian.center)), (2, 1))
        gauge = cls(positions, structure.outputs(fit.state) + np.outer([-1, 1], fit.shake))
        return gauge._replace(bend=gauge.strength(structure, point))

    def strength(self, structure: PriorStructure, point: np.ndarray) -> float:
        """Return how much firmer the likelihood is at `point` than it was for the fit."""
        grads = structure.grads(point, self.positions, self.outputs).in_outputs
        ratio = float((grads[0] - grads[1]) @ (self.outputs[1] - self.outputs[0])) / self.bend
        return ratio if 0 < ratio < np.inf else 1.0


def with_strength(fitted: Gaussian, prior: Gaussian, strength: float) -> Gaussian:
    """Return the fit for a likelihood raised to the power `strength`."""
    gains = np.maximum(fitted.stretch**-2 - 1, 0)
    precision = fitted.stretch**-2 + (strength - 1) * gains
    offset = fitted.basis @ prior.whiten(fitted.center)
    shift = offset * (strength - 1) / precision * (gains > 0)
    center = fitted.center + prior.colour(shift @ fitted.basis)
    return fitted._replace(center=center, stretch=precision**-0.5)


def with_prior(fitted: Gaussian, old: Gaussian, new: Gaussian) -> Gaussian:
    """Return the fit that the same data would give under a `new` prior, in place of the `old`."""
    # The data's part of the precision, and their pull at the prior's mean, in the new units.
    gains = fitted.stretch**-2 - 1
    rows = new.pull(old.push(fitted.basis))
    offset = old.whiten(fitted.center)
    gap = fitted.basis @ (offset - old.whiten(new.center))
    pull = new.pull(old.push(offset)) + (gains * gap) @ rows
    span, within = np.linalg.qr(rows.T)
    values, vectors = np.linalg.eigh(within * gains @ within.T)
    least = (1 + float(gains.min(initial=0))) / 2
    result = new._replace(basis=(span @ vectors).T, stretch=np.maximum(1 + values, least) ** -0.5)
    return result._replace(center=new.center + result.colour(result.stretched(pull)))
