"""A bent posterior in two unknowns, known by quadrature, with good and bad coarse solvers."""

import numpy as np
import pymc as pm

import pymc_unbiased as pmu

DATA, NOISE = np.array([0.6, 0.9]), 0.3


class Bent:
    """Counts its solves. With a `slope` or a `wave`, it is a wrong version of itself."""

    def __init__(self, slope=0.0, wave=0.0, fails_above=np.inf):
        self.slope, self.wave, self.fails_above = slope, wave, fails_above
        self.solves = self.adjoints = 0

    def __call__(self, x):
        self.solves += 1
        self.last = a, b = x
        if np.ndim(a) == 0 and a > self.fails_above:
            return np.nan
        first, second = self.slope * (1 + a), self.wave * np.sin(4 * a)
        return np.array([b + a * a + first + second, np.exp(a / 2) + self.wave * np.cos(3 * b)])

    def vjp(self, x, weights):
        self.adjoints += 1
        a, b = self.last
        assert (a, b) == tuple(x)
        by_a = [2 * a + self.slope + 4 * self.wave * np.cos(4 * a), np.exp(a / 2) / 2]
        return np.array([by_a, [1, -3 * self.wave * np.sin(3 * b)]]) @ weights


def bent_model(true, coarse, gradients=(), **options):
    given = {"vjp": true.vjp, "coarse_vjp": coarse and coarse.vjp}
    options |= {name: given[name] for name in gradients}
    with pm.Model() as model:
        found = pmu.Solver("found", true, pm.Normal("x", shape=2), coarse=coarse, **options)
        pm.Normal("y", found, NOISE, observed=DATA)
    return model


GRID = np.mgrid[-6:6:1201j, -6:6:1201j].reshape(2, -1)
WEIGHTS = np.exp(-((GRID**2).sum(0) + ((Bent()(GRID).T - DATA) ** 2).sum(1) / NOISE**2) / 2)
WEIGHTS /= WEIGHTS.sum()
MEAN = GRID @ WEIGHTS


def exact_draws(rng, count):
    return GRID.T[rng.choice(len(WEIGHTS), count, p=WEIGHTS)] + rng.uniform(-5e-3, 5e-3, (count, 2))
