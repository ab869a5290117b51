"""A Markov kernel as plain arrays: its moves, and the Gaussians that shape their proposals."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from pymc_unbiased.core.correction import NO_CORRECTION
from pymc_unbiased.core.correlation import INDEPENDENT, Correlation
from pymc_unbiased.core.transport import IDENTITY, Transport

# Continuous moves.
TRAJECTORY, CRANK_NICOLSON, RANDOM_WALK, INDEPENDENCE = range(4)
# Discrete moves, each over the sites from `first` to before `last`.
GIBBS, LABELS, INTEGER, TRANSFER = range(4, 8)
# A draw of every moved coordinate from the prior.
PRIOR = 8
# A change of the site `first`, with the shift of the continuous coordinates that begins at row
# `last` of `KernelSpec.shifts`; and a random walk in one continuous coordinate at a time.
LINKED, COORDINATES = 9, 10
# Motion with a velocity that outlasts the iteration. The two particles have a loop of their own.
LANGEVIN, RANDOMIZED_HMC, BOUNCY_PARTICLE, ZIG_ZAG = range(11, 15)
# A path of tempered moves from the fitted mixture, in all coordinates; see `kernels.annealing`.
ANNEALED = 15
# A subchain of `first` sweeps through all later moves, on coarse solvers; see `kernels.delayed`.
DELAYED = 16
# A linked site with up to this many values has a row of shifts for each.
TABLED_VALUES = 16

MOVE = np.dtype(
    [
        ("kind", np.int64),
        ("first", np.int64),
        ("last", np.int64),
        ("refinements", np.int64),  # how often an unstable trajectory may halve its step
        ("most_steps", np.int64),  # of a trajectory, before any refinement
        ("probability", np.float64),  # of making the move in an iteration
        ("exclusive", np.int64),  # an iteration makes just one of the moves that are so marked
        ("step", np.float64),  # an angle, or a random walk's scale
        ("jitter", np.float64),  # the step is multiplied by exp(U(-jitter, jitter))
        ("angle", np.float64),  # of a whole trajectory
        ("shortens", np.int64),  # whether that is halved in a burn-in; see `kernels.chains`
        ("rate", np.float64),  # at which a lasting velocity is renewed
        ("degrees", np.float64),  # of freedom of the independence proposal
        ("widening", np.float64),  # the log of a factor on the directions that a fit narrows
        ("goal", np.float64),  # the acceptance rate to adapt the step to; 0 for none
        ("optimises", np.int64),  # accept any large rise in density, which is for tuning only
    ]
)
MAX_STEPS = 512


def move(kind: int, probability: float = 1.0, **settings: float) -> tuple[float, ...]:
    """Return one row of `KernelSpec.moves`."""
    values = dict.fromkeys(MOVE.names or (), 0.0) | {
        "kind": kind,
        "probability": probability,
        "most_steps": MAX_STEPS,
    }
    return tuple((values | settings).values())


class Gaussian(NamedTuple):
    """The law of ``center + scale * F @ (z + basis.T @ ((stretch - 1) * (basis @ z)))``.

    Here z is standard normal, the rows of `basis` are orthonormal or zero, and F is the factor
    of `correlation`. Methods act along the last axis.
    """

    center: np.ndarray
    scale: np.ndarray
    basis: np.ndarray
    stretch: np.ndarray
    correlation: Correlation = INDEPENDENT

    @classmethod
    def diagonal(cls, center: np.ndarray, scale: np.ndarray) -> Self:
        return cls(center, scale, np.empty((0, len(center))), np.empty(0))

    @classmethod
    def standard(cls, size: int) -> Self:
        return cls.diagonal(np.zeros(size), np.ones(size))

    @property
    def spread(self) -> np.ndarray:
        """The standard deviation of each coordinate."""
        variance = 1 + (self.stretch**2 - 1) @ self.correlation.apply(self.basis) ** 2
        return self.scale * np.sqrt(np.maximum(variance, self.stretch.min(initial=1) ** 2))

    @property
    def log_volume(self) -> float:
        return float(np.log(self.scale).sum() + np.log(self.stretch).sum())

    def stretched(self, vectors: np.ndarray, power: int = 1) -> np.ndarray:
        return vectors + (vectors @ self.basis.T * (self.stretch**power - 1)) @ self.basis

    def whiten(self, points: np.ndarray) -> np.ndarray:
        scaled = self.correlation.apply((points - self.center) / self.scale, inverse=True)
        return self.stretched(scaled, -1)

    def colour(self, noise: np.ndarray) -> np.ndarray:
        """Return the offset from the center that whitens to `noise`."""
        return self.scale * self.correlation.apply(self.stretched(noise))

    def pull(self, gradients: np.ndarray) -> np.ndarray:
        """Turn gradients in the point into gradients in its whitened form."""
        return self.stretched(self.correlation.apply(gradients * self.scale, transposed=True))

    def push(self, gradients: np.ndarray) -> np.ndarray:
        """Undo `pull`."""
        unstretched = self.stretched(gradients, -1)
        return self.correlation.apply(unstretched, inverse=True, transposed=True) / self.scale


class Annealing(NamedTuple):
    """What the annealed jump needs beside the Gaussians: a schedule, and laws for integers."""

    temperatures: np.ndarray  # the inverse ones, rising from 0 to 1
    histograms: np.ndarray  # (mode, site, bin): probabilities
    bins: np.ndarray  # (mode, site, 2): where the first bin begins, and the width of each
    totals: np.ndarray  # (group, 4): first and last site, one that takes the remainder, their sum


NO_ANNEALING = Annealing(np.empty(0), np.empty((0, 0, 0)), np.empty((0, 0, 2)), np.empty((0, 4)))


class KernelSpec(NamedTuple):
    """One iteration of a chain makes `moves` in order; the last is the main one.

    The five from `layers` are a `Transport`, and the four from `temperatures` an `Annealing`.
    Those between stack one `Gaussian` for each mode of the posterior, mixed by `weight`. All share
    one `Correlation`, as `rows` and `links`.
    """

    moves: np.ndarray
    sites: np.ndarray
    shifts: np.ndarray
    layers: np.ndarray
    elements: np.ndarray
    neighbours: np.ndarray
    terms: np.ndarray
    table: np.ndarray
    center: np.ndarray
    scale: np.ndarray
    basis: np.ndarray
    stretch: np.ndarray
    spread: np.ndarray
    log_volume: np.ndarray
    weight: np.ndarray
    rows: np.ndarray
    links: np.ndarray
    temperatures: np.ndarray
    histograms: np.ndarray
    bins: np.ndarray
    totals: np.ndarray
    correction: np.ndarray = NO_CORRECTION  # see `core.correction`

    @property
    def transport(self) -> Transport:
        return Transport(self.layers, self.elements, self.neighbours, self.terms, self.table)

    @classmethod
    def build(
        cls,
        moves: Sequence[tuple[float, ...]],
        sites: np.ndarray,
        gaussians: Sequence[Gaussian],
        weights: Sequence[float] | np.ndarray = (1.0,),
        transport: Transport = IDENTITY,
        shifts: Sequence[np.ndarray] = (),
        annealing: Annealing = NO_ANNEALING,
    ) -> Self:
        correlation = gaussians[0].correlation
        gaussians = [gaussian._replace(correlation=correlation) for gaussian in gaussians]
        rank = max(len(gaussian.stretch) for gaussian in gaussians)
        basis = np.zeros((len(gaussians), rank, len(gaussians[0].center)))
        stretch = np.ones((len(gaussians), rank))
        for index, gaussian in enumerate(gaussians):
            basis[index, : len(gaussian.stretch)] = gaussian.basis
            stretch[index, : len(gaussian.stretch)] = gaussian.stretch
        return cls(
            np.array(list(moves), MOVE),
            sites,
            np.vstack([np.empty((0, basis.shape[2])), *shifts]),
            *transport,
            np.array([gaussian.center for gaussian in gaussians], float),
            np.array([gaussian.scale for gaussian in gaussians], float),
            basis,
            stretch,
            np.array([gaussian.spread for gaussian in gaussians], float),
            np.array([gaussian.log_volume for gaussian in gaussians]),
            np.array(weights, float),
            *correlation,
            *annealing,
        )
