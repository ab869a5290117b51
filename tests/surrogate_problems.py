"""Small inverse problems whose posterior means are known by quadrature."""

import functools
from typing import NamedTuple

import numpy as np
import pymc as pm

import pymc_unbiased as pmu
from tests.steps.inverse_problems import Counted

TIMES = np.linspace(0.1, 2.0, 12)


class Problem(NamedTuple):
    """Standard normal unknowns, seen through a `forward` that acts along its last axis."""

    forward: object
    size: int
    data: np.ndarray
    noise: float

    def model(self, forward=None, **options):
        """Return the model, and its solver, which counts the calls made after it was built."""
        solver = Counted(forward or self.forward)
        with pm.Model() as model:
            x = pm.Normal("x", shape=self.size)
            seen = pmu.Solver("seen", solver, x, **options)
            pm.Normal("y", seen, self.noise, observed=self.data)
        solver.calls = 0
        return model, solver

    def log_density(self, x):
        misfits = (self.forward(x) - self.data) / self.noise
        return -(np.sum(x**2, axis=-1) + np.sum(np.nan_to_num(misfits**2, nan=np.inf), axis=-1)) / 2

    def moments(self):
        """Return the means and sds of the unknowns, from a fine grid or a Gauss-Hermite one."""
        if self.size <= 2:
            x = _grid(np.linspace(-4, 4, 1200), self.size)
            return _moments(x, self.log_density(x))[:2]
        nodes, weights = np.polynomial.hermite_e.hermegauss(9)
        z = _grid(nodes, self.size)
        logs = _grid(np.log(weights), self.size).sum(axis=1) + (z**2).sum(axis=1) / 2
        mean, covariance = np.zeros(self.size), np.eye(self.size)
        for power in [*np.geomspace(1e-3, 1, 12), 1, 1, 1]:
            x = mean + z @ np.linalg.cholesky(covariance).T
            prior = -(x**2).sum(axis=1) / 2
            mean, sd, covariance = _moments(x, logs + prior + power * (self.log_density(x) - prior))
        return mean, sd


def _grid(nodes, size):
    return np.stack(np.meshgrid(*[nodes] * size), axis=-1).reshape(-1, size)


def _moments(x, logs):
    weights = np.exp(logs - logs.max())
    covariance = np.atleast_2d(np.cov(x.T, aweights=weights, ddof=0))
    return np.average(x, axis=0, weights=weights), np.sqrt(covariance.diagonal()), covariance


def heads(x, cells=60):
    """Steady flow through a log-conductivity with one cosine for each unknown, by midpoints."""
    orders = np.arange(x.shape[-1])[:, None]
    waves = np.cos(np.pi * orders * (np.arange(cells) + 0.5) / cells) / (2 + 2 * orders)
    return np.cumsum(np.exp(-x @ waves), axis=-1)[..., cells // 12 - 1 :: cells // 12] / cells


def smooth(size=5):
    rng = np.random.default_rng(0)
    return Problem(heads, size, heads(rng.normal(size=size)) + 0.01 * rng.normal(size=12), 0.01)


def _kinked(x):
    first, second = np.moveaxis(x, -1, 0)
    return np.stack([first + 2 * np.maximum(first - 0.6, 0), second + abs(first - 0.4)], axis=-1)


def _folded(x):
    """A third of the prior lies beyond the fold, where a second mode fits the data."""
    first, second = np.moveaxis(x, -1, 0)
    return np.stack([(first - 0.43) ** 2, second + 0.3 * first], axis=-1)


def _failing(x):
    return np.where(x[..., :1] > 0.7, np.nan, np.sinh(x))


def _saturating(x):
    """Beyond its bend it fits the data badly, but over so much of the prior that this counts."""
    return np.stack([np.tanh(2 * x[..., 0]), x[..., 1]], axis=-1)


def _curved(x):
    return 2 * x[..., 1:] - x[..., :1] ** 2


PLATEAU = Problem(_saturating, 2, np.array([0.7, 0.0]), 0.1)
RIDGE = Problem(_curved, 2, np.zeros(1), 0.2)
KINK = Problem(_kinked, 2, np.array([0.5, 0.8]), 0.2)
TWO_MODES = Problem(_folded, 2, np.array([1.0, 0.8]), 0.1)
FAILING = Problem(_failing, 2, np.array([0.5, -0.3]), 0.2)


def _rounded(digits, x):
    return heads(x).round(digits)


def _from_rounded(digits, x):
    return heads(x.round(digits))


def rounding(digits, inputs):
    """Return `heads`, as a solver that reads or writes text would have it."""
    return functools.partial(_from_rounded if inputs else _rounded, digits)
