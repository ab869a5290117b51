"""Changing a `Gaussian` within a subspace of its whitened coordinates."""

import numpy as np
from scipy.special import chdtri

from pymc_unbiased.core.kernel_spec import Gaussian

# A direction stretched less than this, on the log scale, is not worth its cost in every proposal.
LEAST_STRETCH = 0.03
# A coordinate this much narrower or wider than its scale would be lost to rounding.
WIDEST_RATIO = 1e5
MOST_WIDENING = 10.0  # in one change
# Draws correct the whole covariance in up to so many coordinates, and say nothing if so few.
MOST_COVARIANCES, FEWEST_DRAWS = 256, 4
# The chance that a right fit is widened along some axis, and the most that it then is.
FALSE_ALARM, WIDEST_GUESS = 0.01, 3.0


def extend(span: np.ndarray, rows: np.ndarray, least: float = 1e-8) -> np.ndarray:
    """Add to orthonormal rows those directions of `rows` that reach `least` beyond them."""
    for _ in range(2):
        rows = rows - rows @ span.T @ span
    _, lengths, directions = np.linalg.svd(rows, full_matrices=False)
    fresh = directions[lengths > max(least, 1e-11 * lengths.max(initial=0))]
    fresh = np.linalg.qr((fresh - fresh @ span.T @ span).T)[0].T
    return np.vstack([span, fresh])[: span.shape[1]]


def root_of_inverse(curvature: np.ndarray) -> np.ndarray:
    """Return a factor of the covariance, with upward bends turned down and flat ones limited."""
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
    return vectors / np.sqrt(np.maximum(abs(values), MOST_WIDENING**-2))


def reshaped(gaussian: Gaussian, span: np.ndarray, factor: np.ndarray) -> Gaussian:
    """Give the whitened coordinates along `span` the covariance ``factor @ factor.T``.

    The rows of `span` are orthonormal, and their span holds the Gaussian's basis.
    """
    within = gaussian.basis @ span.T
    factor = factor + within.T @ ((gaussian.stretch - 1)[:, None] * (within @ factor))
    result = _factored(gaussian, span, factor)
    squares = (result.basis**2).sum(axis=0)
    ratio = np.sqrt(result.stretch**2 @ result.basis**2 + np.maximum(1 - squares, 0))
    alone = gaussian.correlation.alone(len(ratio))
    (extreme,) = np.nonzero(alone & (abs(np.log(ratio)) > np.log(WIDEST_RATIO)))
    if not len(extreme):
        return result
    axes = np.zeros((len(extreme), len(ratio)))
    axes[np.arange(len(extreme)), extreme] = 1
    span = extend(result.basis, axes, 1e-14)
    change = np.ones(len(ratio))
    change[extreme] = ratio[extreme]
    lengths = np.append(result.stretch, np.ones(len(span) - len(result.stretch)))
    factor = (span / change) @ span.T * lengths
    return _factored(result._replace(scale=result.scale * change), span, factor)


def _factored(gaussian: Gaussian, span: np.ndarray, factor: np.ndarray) -> Gaussian:
    vectors, stretch, _ = np.linalg.svd(factor)
    kept = abs(np.log(stretch)) > LEAST_STRETCH
    return gaussian._replace(basis=vectors.T[kept] @ span, stretch=stretch[kept])


def fit_to_draws(points: np.ndarray, previous: Gaussian, effective_size: float) -> Gaussian:
    """Move `previous` towards the draws' moments, as far as they differ by more than chance.

    The directions that it already stretches are judged first, being few and the likeliest to be
    wrong. Rows are successive draws of chains.
    """
    size = points.shape[1]
    # Draws that repeat a few points say no more than those do, however they are correlated.
    (moves,) = np.nonzero(np.diff(points, axis=0).any(axis=1))
    stays = np.diff(np.concatenate([[-1], moves, [len(points) - 1]]))
    effective_size = min(effective_size, len(points) ** 2 / (stays @ stays))
    if 0 < len(previous.basis) < size:
        previous = _fit_along(previous.basis, points, previous, effective_size)
    axes = extend(previous.basis, np.eye(size)) if size <= MOST_COVARIANCES else None
    return _fit_along(axes, points, previous, effective_size)


def _fit_along(
    span: np.ndarray | None, points: np.ndarray, previous: Gaussian, effective_size: float
) -> Gaussian:
    """Fit the mean and covariance along `span` or, given none, the whole mean alone."""
    white = previous.whiten(points)
    along = white if span is None else white @ span.T
    count, mean, variance = along.shape[1], along.mean(axis=0), along.var(axis=0)
    if not variance.all():
        return previous
    memory = np.clip(1 - np.mean(np.diff(along, axis=0) ** 2, axis=0) / (2 * variance), 0, 1)
    each = np.minimum(effective_size, len(points) * (1 - memory) / (1 + memory))
    effective = float(np.quantile(each, 0.25))
    if effective >= max(FEWEST_DRAWS, count):
        chance = np.maximum(variance, 0.25).sum() / effective
        shift = mean * _trust(float(mean @ mean), chance, count)
        center = previous.center + previous.colour(shift if span is None else shift @ span)
        previous = previous._replace(center=center)
    if span is None:
        return previous
    if effective > max(FEWEST_DRAWS, 2 * count):
        values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(along, rowvar=False)))
        logs = np.log(np.maximum(values, 1e-12))
        chance = count * (count + 1) * effective / (effective - count) ** 2
        if trust := _trust(logs @ logs, chance, count * (count + 1) / 2):
            return reshaped(previous, span, vectors * np.exp(trust * logs / 2))
    # A fit that is too narrow slows the very chain that would show it, so one axis is evidence.
    degrees = np.maximum(each, 1)
    is_wide = variance > chdtri(degrees, FALSE_ALARM / count) / degrees
    if not is_wide.any():
        return previous
    spread = np.minimum(np.sqrt(np.where(is_wide, variance, 1.0)), WIDEST_GUESS)
    return reshaped(previous, span, np.diag(spread))


def _trust(seen: float, by_chance: float, degrees: float) -> float:
    """Return the share of a squared deviation to believe, if it is significant at all."""
    significant = seen > by_chance * (1.5 + 3 * np.sqrt(2 / degrees))
    return 1 - 1.25 * by_chance / seen if significant else 0.0
