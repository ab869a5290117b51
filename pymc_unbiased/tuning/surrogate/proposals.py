"""Independent proposals, each chosen by the surrogate from many candidates, and then solved.

A candidate comes from a mixture q of Student's t laws, and costs no solve. One is chosen by its
weight for s, which is mostly the surrogate's posterior and partly q's wide tails. The chosen
point's weight is the candidates' mean weight times π / s, so its weighted law is the true
posterior π whatever the surrogate.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.special import betaln, gammaln, logsumexp

from pymc_unbiased.core.kernel_spec import Gaussian
from pymc_unbiased.core.target import POINT, SEED, Problem, log_densities, points
from pymc_unbiased.kernels.chains import evaluate_states
from pymc_unbiased.kernels.sampler import evaluator
from pymc_unbiased.tuning.evaluation import NO_ROWS
from pymc_unbiased.tuning.moves import degrees_of_freedom
from pymc_unbiased.tuning.pilots import quantities_at
from pymc_unbiased.tuning.surrogate.polynomial import Polynomial

# This share of the candidates is wider, by this factor in one dimension, along the leading axes.
WIDE_SHARE, WIDENING, WIDENED = 0.2, 2.0, 8
# These shares of the solves go to any candidate, and to a wide one, whatever the surrogate says.
BLIND_SHARE, DEFENSIVE_SHARE = 0.25, 0.1
# The surrogate's posterior is cut off at this multiple of q, which keeps it proper.
HEAVIEST = 300.0


class Component(NamedTuple):
    """A part of q. Its points are ``center + white @ axes``, with the best informed axes first."""

    center: np.ndarray
    axes: np.ndarray
    inverse: np.ndarray
    log_volume: float

    @classmethod
    def at(cls, center: np.ndarray, axes: np.ndarray) -> Self:
        return cls(center, axes, np.linalg.inv(axes), np.linalg.slogdet(axes)[1])

    @classmethod
    def of(cls, gaussian: Gaussian) -> Self:
        size, informed = len(gaussian.center), gaussian.basis[np.argsort(gaussian.stretch)]
        turn = np.linalg.qr(np.vstack([informed, np.eye(size)]).T)[0].T
        return cls.at(gaussian.center, gaussian.colour(turn))

    @property
    def widths(self) -> np.ndarray:
        """How much wider a wide candidate is along each axis."""
        count = min(len(self.center), WIDENED)
        return np.where(np.arange(len(self.center)) < count, WIDENING ** min(1, 2 / count**0.5), 1)

    def whiten(self, at: np.ndarray) -> np.ndarray:
        return (at - self.center) @ self.inverse

    def draw(self, is_wide: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        size, degrees = len(self.center), self._degrees(is_wide)
        white = rng.standard_normal((len(is_wide), size))
        white *= np.sqrt(degrees / rng.chisquare(degrees))[:, None]
        return self.center + np.where(is_wide[:, None], white * self.widths, white) @ self.axes

    def log_densities(self, at: np.ndarray) -> np.ndarray:
        """Return two rows: for the ordinary candidates, and for the wide ones."""
        size, is_wide = len(self.center), np.array([[False], [True]])
        degrees, widths = self._degrees(is_wide), self.widths**is_wide
        squares = widths**-2.0 @ self.whiten(at).T ** 2
        constant = gammaln(size / 2) - betaln(size / 2, degrees / 2) - self.log_volume
        constant -= size / 2 * np.log(math.pi * degrees) + np.log(widths).sum(1, keepdims=True)
        return constant - (degrees + size) / 2 * np.log1p(squares / degrees)

    def _degrees(self, is_wide: np.ndarray) -> np.ndarray:
        return np.where(is_wide, 1, 3) * degrees_of_freedom(len(self.center))


class Candidates(NamedTuple):
    states: np.ndarray  # evaluated with the surrogate's outputs
    log_proposal: np.ndarray
    wide: np.ndarray  # the density of the wide candidates, over that of all
    log_weights: np.ndarray  # for the surrogate's posterior, which is not yet normalised


class Particles(NamedTuple):
    """Solved proposals. Weights are scaled by the surrogate's normalising constant."""

    states: np.ndarray
    values: np.ndarray
    log_weights: np.ndarray
    predicted: np.ndarray  # the surrogate's weighted `deviations`
    expected: np.ndarray  # and the mean of those over the choice among candidates


class Surrogate(NamedTuple):
    components: tuple[Component, ...]  # of q: one for each mode, and then any others
    shares: np.ndarray
    frames: tuple[Component, ...]  # each mode's first fit, in whose coordinates its polynomial is
    polynomials: tuple[Polynomial, ...]
    log_mass: float  # of its posterior
    means: np.ndarray  # of the estimated quantities under it
    variances: np.ndarray
    candidates: int  # for each proposal
    levels: np.ndarray = np.empty(0)  # at which brackets start

    @classmethod
    def around(cls, components: Sequence[Component]) -> Self:
        """Return one that has only its q."""
        shares = np.full(len(components), 1 / len(components))
        return cls(
            tuple(components), shares, tuple(components), (), 0.0, np.empty(0), np.empty(0), 1
        )

    def with_frames(self, frames: Sequence[Component]) -> Self:
        """Add regions that are to have polynomials of their own, as modes do."""
        if not frames:
            return self
        blank = self.around([*self.components[: len(self.frames)], *frames])
        return blank._replace(candidates=self.candidates, levels=self.levels)

    def draw(self, problem: Problem, count: int, rng: np.random.Generator) -> Candidates:
        """Return candidates from q."""
        counts = rng.multinomial(count, self.shares)
        parts = [
            x.draw(rng.random(n) < WIDE_SHARE, rng)
            for x, n in zip(self.components, counts, strict=True)
        ]
        states = np.zeros((count, POINT + problem.continuous))
        states[:, SEED], states[:, POINT:] = rng.random(count), rng.permutation(np.vstack(parts))
        return self.consider(problem, states)

    def deviations(self, values: np.ndarray) -> np.ndarray:
        """Return the estimated quantities less their means, then the same of the squares."""
        offsets = values[:, : len(self.means)] - self.means
        return np.hstack([offsets, offsets**2 - self.variances])

    def densities(self, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return log q, and the density of the wide candidates over q."""
        logs = np.stack([x.log_densities(at) for x in self.components], axis=1)
        narrow, wide = logsumexp(logs + np.log(self.shares)[:, None], axis=1)
        total = np.logaddexp(narrow + math.log(1 - WIDE_SHARE), wide + math.log(WIDE_SHARE))
        return total, np.exp(wide - total)

    def owners(self, at: np.ndarray) -> np.ndarray:
        """Return the mode that each point belongs to."""
        if len(self.frames) == 1:
            return np.zeros(len(at), np.int64)
        return np.argmax([frame.log_densities(at)[1] for frame in self.frames], axis=0)

    def predict(self, at: np.ndarray) -> np.ndarray:
        """Return the solvers' outputs, by the polynomial of each point's mode."""
        owners = self.owners(at)
        outputs = np.empty((len(at), len(self.polynomials[0].logged)))
        for index, frame in enumerate(self.frames):
            outputs[owners == index] = self.polynomials[index](frame.whiten(at[owners == index]))
        return outputs

    def consider(self, problem: Problem, states: np.ndarray) -> Candidates:
        """Evaluate copies of states without a solve."""
        states, at = unsolved(problem, states), points(states, problem.continuous)
        log_proposal, wide = self.densities(at)
        problem.records.give(states, self.predict(at))
        evaluate_states(evaluator(problem), states, NO_ROWS)
        return Candidates(states, log_proposal, wide, log_densities(states) - log_proposal)

    def weights(self, found: Candidates) -> np.ndarray:
        """Return the surrogate's posterior over q."""
        return np.minimum(np.exp(found.log_weights - self.log_mass), HEAVIEST)

    def odds(self, found: Candidates) -> np.ndarray:
        """Return s over q."""
        trusted = (1 - BLIND_SHARE - DEFENSIVE_SHARE) * self.weights(found)
        return trusted + BLIND_SHARE + DEFENSIVE_SHARE * found.wide

    def propose(self, problem: Problem, count: int, rng: np.random.Generator) -> Particles:
        """Return proposals that are not yet solved, whose log weights lack the log density."""
        found = self.draw(problem, count * self.candidates, rng)
        own = self.weights(found)
        odds = self.odds(found).reshape(count, -1)
        chosen = np.argmax(np.log(odds) + rng.gumbel(size=odds.shape), axis=1)
        chosen += self.candidates * np.arange(count)
        scale = odds.mean(axis=1) / odds.ravel()[chosen]
        terms = own[:, None] * self.deviations(possible_quantities(problem, found.states))
        terms[~np.isfinite(terms)] = 0
        states = unsolved(problem, found.states[chosen])
        states[:, problem.records.first_levels[: len(self.levels)]] = self.levels
        return Particles(
            states,
            np.empty(0),
            np.log(scale) - found.log_proposal[chosen] - self.log_mass,
            scale[:, None] * terms[chosen],
            terms.reshape(count, self.candidates, -1).mean(axis=1),
        )

    def solved(self, problem: Problem, proposed: Particles, states: np.ndarray) -> Particles:
        """Complete proposals with their evaluated states."""
        values = possible_quantities(problem, states)
        log_weights = proposed.log_weights + log_densities(states)
        return proposed._replace(states=states, values=values, log_weights=log_weights)


def numbers_held(problem: Problem) -> int:
    """Return the size of a candidate."""
    return problem.target.state_size + problem.quantities.size


def unsolved(problem: Problem, states: np.ndarray) -> np.ndarray:
    """Return states with the same points and seeds, of which nothing else is known."""
    blank = np.zeros((len(states), problem.target.state_size))
    blank[:, SEED] = states[:, SEED]
    points(blank, problem.continuous)[:] = points(states, problem.continuous)
    return blank


def possible_quantities(problem: Problem, states: np.ndarray) -> np.ndarray:
    """Return the quantities of evaluated states, or 0 for a state that has no density."""
    values, is_possible = (
        np.zeros((len(states), problem.quantities.size)),
        log_densities(states) > -np.inf,
    )
    values[is_possible] = quantities_at(problem, states[is_possible])
    return values
