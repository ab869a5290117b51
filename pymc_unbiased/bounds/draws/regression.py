"""The conditional mean of a quantity given some variables, as predicted from other draws.

A change to those variables' priors reweights the posterior by a function of them alone, so it moves
a mean only through this regression.

It is a series estimator, whose blocks of ever finer terms are shrunk by their own noise: Efromovich
(1999), "Nonparametric Curve Estimation".
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import ndtri
from scipy.stats import rankdata

# Each fold is one stretch of a chain, so that it is nearly independent of the others.
_FOLDS = 10
_DRAWS_PER_TERM, _MOST_TERMS, _MOST_NUMBERS = 16, 160, 2**25
_MOST_VARIABLES = 1000
# Fine terms level off at this normal score, past which a few draws would swing them wildly.
_REACH = 2.7
# The linear terms always keep this share, so that there is a direction to try.
_LEAST_SHARE = 0.1
# A fit to several variables that explains so much is refined, with at most so many terms.
_WORTH_REFINING, _REFINING_TERMS = 0.2, 72


class Fit(NamedTuple):
    """Centred predictions, and an estimate of the variance of what they miss of the regression."""

    values: np.ndarray
    missed: float


def can_regress(variables: np.ndarray) -> bool:
    """Whether there are enough draws (rows) for so many variables (columns)."""
    return variables.shape[1] <= min(len(variables) / _FOLDS, _MOST_VARIABLES)


class Regression:
    """Regresses any quantity on `variables`, shaped (draw, variable)."""

    def __init__(self, variables: np.ndarray, most_terms: int = _MOST_TERMS) -> None:
        count = len(variables)
        self._variables = _standardised(variables.T[np.ptp(variables, axis=0) > 0])
        room = min(most_terms, count // _DRAWS_PER_TERM, _MOST_NUMBERS // count)
        blocks = [np.ones((1, count)), *_blocks(self._variables, room)]
        terms = np.vstack(blocks)
        self._sizes = np.array([len(block) for block in blocks if len(block)])
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._folds = np.array_split(terms, _FOLDS, axis=1)
        grams = np.array([fold @ fold.T for fold in self._folds])
        # The ridge silences a term that repeats others, as most do for a discrete variable.
        identity = np.eye(len(terms))
        factors = np.linalg.cholesky(grams.sum(axis=0) - grams + 1e-7 * count * identity)
        self._whiten = np.array([solve_triangular(x, identity, lower=True) for x in factors])

    def fit(self, values: np.ndarray) -> Fit:
        """Predict each of the standardised `values` from the other folds."""
        fitted, missed, slopes = self._fit(values)
        if len(self._variables) < 2 or not _WORTH_REFINING < 1 - np.var(values - fitted) < 0.999:
            return Fit(fitted, missed)
        # Too many terms would be needed for a curve along one direction, or for the interactions
        # of all of many variables. So the likeliest of each are fitted to what is left.
        linear = slice(1, 1 + len(self._variables))
        parts = zip(slopes[:, linear], self._folds, strict=True)
        refinements = [np.concatenate([x @ fold[linear] for x, fold in parts])[None], fitted[None]]
        if len(self._variables) ** 2 > _MOST_TERMS:
            refinements.append(self._variables[np.argsort(abs(slopes[0, linear]))[-3:]])
        for variables in refinements:
            if len(variables) > 1 or _has_trend(values - fitted, variables[0]):
                more, also, _ = Regression(variables.T, _REFINING_TERMS)._fit(values - fitted)
                fitted, missed = fitted + more, missed + also
        return Fit(fitted, missed)

    def _fit(self, values: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
        parts = np.array_split(values, _FOLDS)
        sums = np.array([fold @ part for fold, part in zip(self._folds, parts, strict=True)])
        coefficients = (self._whiten @ (sums.sum(axis=0) - sums)[..., None])[..., 0]
        # The jackknife over folds allows for autocorrelation, and for uneven noise.
        noise = _FOLDS * coefficients.var(axis=0) + 1e-300
        noise = np.maximum(self._by_block(noise), noise.mean())
        sizes, power = np.repeat(self._sizes, self._sizes), coefficients**2 / noise + 1e-9
        # A block is kept if it stands out as a whole, and so is a term that stands out alone.
        together = self._by_block(power)
        shares = np.maximum(
            (1 - 1 / together) * (together > 1 + 4 * np.sqrt(2 / sizes)),
            (1 - 1 / power) * (power > 6 + 2 * math.log(len(noise))),
        )
        linear = slice(1, 1 + len(self._variables))
        shares[:, 0] = 0
        shares[:, linear] = np.maximum(shares, 1 - 1 / together)[:, linear].clip(_LEAST_SHARE)
        slopes = ((shares * coefficients)[:, None] @ self._whiten)[:, 0]
        fitted = np.concatenate([x @ fold for x, fold in zip(slopes, self._folds, strict=True)])
        # A dependence as weak as the noise of the linear block would not have been seen at all.
        shares[:, linear] = np.maximum(shares, np.sqrt(1 / sizes))[:, linear]
        missed = float(shares.mean(axis=0) @ noise) / len(values)
        return fitted, missed, slopes

    def _by_block(self, values: np.ndarray) -> np.ndarray:
        means = np.add.reduceat(values, self._starts, axis=-1) / self._sizes
        return np.repeat(means, self._sizes, axis=-1)


def _has_trend(residuals: np.ndarray, along: np.ndarray, bins: int = 32) -> bool:
    """A quick screen: whether the means in bins vary twice as much as chance would have them."""
    size = len(along) // bins
    means = residuals[np.argsort(along)[: size * bins]].reshape(bins, size).mean(axis=1)
    return bool(size * means.var() > 2 * residuals.var())


def _standardised(rows: np.ndarray) -> np.ndarray:
    rows = rows - rows.mean(axis=1, keepdims=True)
    rows /= abs(rows).max(axis=1, keepdims=True)
    return rows / rows.std(axis=1, keepdims=True)


def _blocks(raw: np.ndarray, room: int) -> Iterator[np.ndarray]:
    """Terms from coarse to fine, leaving out each block that does not fit in `room`.

    Most are functions of normal scores, which makes them blind to a variable's scale and tails.
    """
    size, scores = len(raw), ndtri(rankdata(raw, axis=1) / (raw.shape[1] + 1))
    yield scores
    room, inner = room - size, scores.clip(-_REACH, _REACH)

    def products(rows: np.ndarray, degree: int) -> tuple[int, Iterator[np.ndarray]]:
        chosen = itertools.combinations_with_replacement(rows, degree)
        return math.comb(size + degree - 1, degree), (np.prod(each, axis=0) for each in chosen)

    def hinges(count: int) -> tuple[int, Iterator[np.ndarray]]:
        knots = _REACH * ((2 * np.arange(count) + 1) / count - 1)
        return size * count, (np.maximum(row - knot, 0) for row in inner for knot in knots)

    for count, terms in (
        products(raw, 1), (size, scores * scores), products(raw, 2), hinges(2), products(scores, 2),
        products(inner, 3), hinges(4), products(inner, 4), hinges(8), products(inner, 5),
        hinges(16), hinges(32),
    ):  # fmt: skip
        if 0 < count <= room:
            room -= count
            yield np.array(list(terms))
