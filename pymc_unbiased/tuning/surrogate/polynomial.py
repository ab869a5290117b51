"""A polynomial fit to the solvers' outputs, whose terms are chosen by cross-validation."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

MOST_DEGREE, MOST_TERMS = 6, 700
# A fit has at most so many terms for each point, and so many points to spare, since least squares
# grows wild without them.
TERMS_A_POINT, SPARE_POINTS = 0.7, 10
# More terms must cut the error to this share, since they go further wrong in the tails.
CLEAR_GAIN = 0.85
CURVED_DIRECTIONS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24)


class Polynomial(NamedTuple):
    """Linear in every coordinate, and curved along `directions`, within `radius` of the origin.

    Beyond that radius only the linear part goes on, so that it makes no false mode far away.
    """

    directions: np.ndarray
    radius: float
    factors: np.ndarray  # (curved term, factor): a direction, or -1 for none
    coefficients: np.ndarray  # (term, output)
    logged: np.ndarray  # the outputs whose logarithms it fits

    def terms(self, at: np.ndarray) -> np.ndarray:
        along = at @ self.directions.T
        along /= np.maximum(np.linalg.norm(along, axis=1, keepdims=True), self.radius)
        ones = np.ones((len(at), 1))
        return np.hstack([ones, at, np.hstack([along, ones])[:, self.factors].prod(axis=2)])

    def __call__(self, at: np.ndarray) -> np.ndarray:
        outputs = self.terms(at) @ self.coefficients
        outputs[:, self.logged] = np.exp(outputs[:, self.logged])
        return outputs


def fit_polynomial(at: np.ndarray, outputs: np.ndarray, weights: np.ndarray) -> Polynomial:
    """Return the fit with the least weighted error at points that it has not seen."""
    spread = np.linalg.norm(
        weights[:, None] * (outputs - weights**2 @ outputs / (weights @ weights)), axis=0
    )
    units = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    straight = Polynomial(at[:0], 1.0, np.empty((0, 1), int), outputs[:0], units[:0])
    straight, errors = _least_squares(straight, at, outputs, weights)
    slopes = straight.coefficients[1:] * units * np.where(straight.logged, np.median(outputs, 0), 1)
    # The directions in which the outputs change most are taken to be those in which they curve.
    directions = np.linalg.eigh(slopes @ slopes.T)[1].T[::-1]
    most_terms = min(TERMS_A_POINT * len(at), len(at) - SPARE_POINTS, MOST_TERMS)
    best, least = straight, errors @ units
    for count, degree in _shapes(at.shape[1], most_terms):
        radius = np.linalg.norm(at @ directions[:count].T, axis=1).max()
        terms = itertools.combinations_with_replacement(range(-1, count), degree)
        factors = np.array([x for x in terms if x[-2] >= 0])
        blank = straight._replace(directions=directions[:count], radius=radius, factors=factors)
        fitted, errors = _least_squares(blank, at, outputs, weights)
        if errors @ units < CLEAR_GAIN * least:
            best, least = fitted, errors @ units
    return best


def _shapes(size: int, most_terms: float) -> Iterator[tuple[int, int]]:
    """Yield each degree with the two largest numbers of curved directions that it allows."""
    for degree in range(2, MOST_DEGREE + 1):
        counts = [n for n in sorted({*CURVED_DIRECTIONS, size}) if n <= size]
        counts = [n for n in counts if math.comb(n + degree, n) + size - n <= most_terms]
        yield from ((count, degree) for count in counts[-2:])


def _least_squares(
    blank: Polynomial, at: np.ndarray, outputs: np.ndarray, weights: np.ndarray
) -> tuple[Polynomial, np.ndarray]:
    """Fit each output or its logarithm. Return also the norms of the leave-one-out errors."""
    terms = weights[:, None] * blank.terms(at)
    inverse = np.linalg.pinv(terms)
    freedom = np.maximum(1 - np.einsum("ij,ji->i", terms, inverse), 1e-9)[:, None]
    fits, errors = [], []
    for values, slopes in ((outputs, 1.0), (np.log(outputs), outputs)):
        fits.append(inverse @ (weights[:, None] * values))
        misses = (weights[:, None] * values - terms @ fits[-1]) * slopes / freedom
        errors.append(np.linalg.norm(misses, axis=0))
    logged = errors[1] < errors[0]
    fitted = blank._replace(coefficients=np.where(logged, fits[1], fits[0]), logged=logged)
    return fitted, np.where(logged, errors[1], errors[0])
