"""Enumeration, quadrature and Gaussian algebra for the gallery's exact means."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import special, stats


def average(values, log_weight):
    """Average along the first axis, with unnormalised log weights."""
    return np.tensordot(special.softmax(log_weight), values, axes=1)


def states(*supports):
    """List every combination of values, one to a row."""
    return np.array(list(itertools.product(*supports)))


def quadrature(*edges, order=60):
    """Return Gauss-Legendre nodes for each axis, then their log weights, all flat.

    Each argument holds one axis's panel edges. An edge on every jump and kink keeps the rule exact
    to rounding.
    """
    unit_nodes, unit_weights = special.roots_legendre(order)
    nodes, log_weights = [], []
    for axis in map(np.asarray, edges):
        half_width = np.diff(axis)[:, None] / 2
        nodes.append((axis[:-1, None] + half_width * (1 + unit_nodes)).ravel())
        log_weights.append(np.log(half_width * unit_weights).ravel())
    return *(grid.ravel() for grid in np.meshgrid(*nodes)), sum(np.meshgrid(*log_weights)).ravel()


class Gaussian(NamedTuple):
    """A normal law, with the log probability of all that it has been conditioned on."""

    mean: np.ndarray
    cov: np.ndarray
    log_evidence: float = 0.0

    @classmethod
    def independent(cls, mean, sd):
        mean, sd = np.broadcast_arrays(np.atleast_1d(mean), sd)
        return cls(mean, np.diag(sd**2))

    def observe(self, design, y, sigma):
        """Condition on y = design @ x + independent normal noise."""
        design = np.asarray(design, dtype=float)
        residual = y - design @ self.mean
        marginal = design @ self.cov @ design.T + np.eye(len(y)) * np.square(sigma)
        gain = np.linalg.solve(marginal, design @ self.cov).T
        misfit = residual @ np.linalg.solve(marginal, residual)
        return Gaussian(
            self.mean + gain @ residual,
            self.cov - gain @ design @ self.cov,
            self.log_evidence - (misfit + np.linalg.slogdet(2 * np.pi * marginal)[1]) / 2,
        )

    def beyond(self, direction, offset=0.0):
        """Return the mean and the log evidence, given that direction @ x > offset."""
        pull = self.cov @ direction
        sd = np.sqrt(pull @ direction)
        margin = (self.mean @ direction - offset) / sd
        log_mass = special.log_ndtr(margin)
        hazard = np.exp(stats.norm.logpdf(margin) - log_mass)
        return self.mean + pull / sd * hazard, self.log_evidence + log_mass
