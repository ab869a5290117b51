"""What draws say of each level, and how fast the levels shrink."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

# The variance of log2(mean square) is never taken as less: no power law is exact.
MODEL_ERROR = 0.03**2
FEWEST_EVENTS = 4
# A mean square is mere rounding below these shares of the largest one, and of the largest that
# leaves out level 0's mean.
ROUNDING_OF_SIZE, ROUNDING_OF_VARIATION = 2e-28, 1e-18
# Zeros are no accident if the trend would have shown more events than this.
EVENTS_MISSED = 7
# Arithmetic on this many numbers at a time stays in the processor's cache.
CACHED_NUMBERS = 2**15


class Moments(NamedTuple):
    """Arrays shaped (level, quantity), except `draws`. A level without draws holds zeros."""

    draws: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    second: np.ndarray  # zero where the increments are mere rounding
    kurtosis: np.ndarray  # E Δ⁴ / (E Δ²)²
    events: np.ndarray  # draws that are not exactly zero
    support: np.ndarray  # how many draws the variance rests on, in effect

    @classmethod
    def of(cls, values: Sequence[np.ndarray]) -> "Moments":
        """Summarise the draws of each level, shaped (draw, quantity)."""
        table = np.zeros((6, len(values), values[0].shape[1]))
        for level, draws in enumerate(values):
            if len(draws):
                table[:, level] = _summary(draws)
        mean, variance, second, kurtosis, events, support = table
        variation = np.vstack([variance[:1], second[1:]]).max(axis=0)
        is_signal = second > np.maximum(
            ROUNDING_OF_SIZE * second.max(axis=0), ROUNDING_OF_VARIATION * variation
        )
        count = np.array([len(draws) for draws in values])
        variance, second, events = variance * is_signal, second * is_signal, events * is_signal
        return cls(count, mean, variance, second, kurtosis, events, support)

    @property
    def is_sparse(self) -> np.ndarray:
        """By quantity, whether levels differ only now and then, as an indicator's do."""
        return ((self.events > 0) & (self.events < self.draws[:, None]))[1:].any(axis=0)

    @property
    def variation(self) -> np.ndarray:
        """The mean squares, without level 0's mean."""
        return np.vstack([self.variance[:1], self.second[1:]])

    @property
    def is_informative(self) -> np.ndarray:
        """A level with a few draws, or a few events among them, says little of its size."""
        return self.events >= FEWEST_EVENTS


class Rate(NamedTuple):
    """By quantity, β in E Δ² ∝ 2**(-β·level), and its standard error.

    β is infinite where the last levels agree exactly, and the error where nothing is known.
    """

    value: np.ndarray
    error: np.ndarray


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """Divide, with zero where `bottom` is."""
    return top / np.where(bottom == 0, np.inf, bottom)


def row_chunks(values: np.ndarray) -> Iterator[slice]:
    rows = max(1, CACHED_NUMBERS // values.shape[1])
    return (slice(start, start + rows) for start in range(0, len(values), rows))


def _summary(draws: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return one level's row of each of the `Moments`, from the mean on."""
    # A plain sum of equal numbers is inexact, and would give a constant some variance.
    count, mean = len(draws), draws.mean(axis=0)
    mean = np.where(draws.min(axis=0) == draws.max(axis=0), draws[0], mean)
    second = np.einsum("ij,ij->j", draws, draws) / count
    # In units of the root mean square, fourth powers neither overflow nor vanish.
    unit = ratio(np.ones(1), np.sqrt(second))
    squares, cubes, fourths, events = np.zeros((4, len(mean)))
    for rows in row_chunks(draws):
        deviations = (draws[rows] - mean) * unit
        squared = deviations**2
        squares += squared.sum(axis=0)
        cubes += np.einsum("ij,ij->j", squared, deviations)
        fourths += np.einsum("ij,ij->j", squared, squared)
        events += len(squared) if draws[rows].all() else np.count_nonzero(draws[rows], axis=0)
    shift = mean * unit
    kurtosis = (fourths + 4 * shift * cubes + 6 * shift**2 * squares) / count + shift**4
    variance = second * squares / max(count - 1, 1)
    return mean, variance, second, kurtosis, events, ratio(squares**2, fourths)


def first_deep_level(deepest: np.ndarray | int) -> np.ndarray:
    """Where the levels that stand for the limit begin. Level 0 is no difference, so never there."""
    return np.maximum(1, deepest - np.maximum(4, deepest // 2))


def last_level(holds: np.ndarray) -> np.ndarray:
    """By quantity, the deepest level at which something holds, or zero."""
    return (holds * np.arange(len(holds))[:, None]).max(axis=0)


def shrink_rate(moments: Moments) -> Rate:
    """Fit the deep levels of each quantity, unless they have converged."""
    deepest = last_level(moments.is_informative)
    value, error, misfit = fit_rate(moments, first_deep_level(deepest), deepest)
    # Zeros in a sparse quantity are convergence only if its trend would have shown events.
    last = last_level(moments.events > 0)
    beyond = np.arange(len(moments.draws))[:, None] - last
    later_draws = moments.draws[:, None] * (beyond > 0)
    frequency = moments.events[last, np.arange(len(last))] / moments.draws[last]
    missed = frequency * (later_draws * 2.0 ** -np.abs(value * beyond)).sum(axis=0)
    ends_in_zeros = np.count_nonzero(later_draws >= FEWEST_EVENTS, axis=0) >= 2
    converged = ends_in_zeros & (~moments.is_sparse | np.isinf(error) | (missed > EVENTS_MISSED))
    return Rate(np.where(converged, np.inf, value), np.where(converged, 0.0, error * misfit))


def fit_rate(
    moments: Moments, first: np.ndarray | int, last: np.ndarray | int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit log mean square against level by weighted least squares.

    Returns β, its sampling error, and the factor by which the scatter exceeds that error.
    """
    level, count = np.arange(len(moments.draws))[:, None], moments.draws[:, None]
    seen = moments.is_informative & (first <= level) & (level <= last)
    # A few draws understate their own kurtosis, so each level borrows from the others.
    pooled = ratio((count * moments.kurtosis * seen).sum(axis=0), (count * seen).sum(axis=0))
    log_variance = np.log1p(ratio(np.maximum(np.maximum(moments.kurtosis, pooled) - 1, 0), count))
    log_second = np.log2(np.where(seen, moments.second, 1)) + log_variance / (2 * np.log(2))
    weights = seen / (log_variance / np.log(2) ** 2 + MODEL_ERROR)

    def centred(values: np.ndarray) -> np.ndarray:
        return values - ratio((weights * values).sum(axis=0), weights.sum(axis=0))

    x, y = centred(level), centred(log_second)
    spread = (weights * x**2).sum(axis=0) * (seen.sum(axis=0) > 1)
    slope = ratio((weights * x * y).sum(axis=0), spread)
    misfit = (weights * (y - slope * x) ** 2).sum(axis=0) / np.maximum(seen.sum(axis=0) - 2, 1)
    error = np.where(spread > 0, np.sqrt(ratio(np.ones(1), spread)), np.inf)
    return -slope, error, np.sqrt(np.maximum(misfit, 1))


def growth_rate(costs: np.ndarray) -> float:
    """Return γ in cost ∝ 2**(γ·level), over the deep levels."""
    deep = np.log2(costs[first_deep_level(len(costs) - 1) :] if len(costs) > 2 else costs)
    return max(0.0, float(deep[-1] - deep[0]) / max(len(deep) - 1, 1))


def overall(values: Sequence[np.ndarray], moments: Moments, costs: np.ndarray) -> Moments:
    """Summarise the increments' length, in units that bring out the slowest quantities."""
    work = costs[1:] @ moments.second[1:]
    weights = ratio(moments.second > 0, work)
    squares = (
        np.einsum("ij,ij,j->i", draws, draws, weight)
        for draws, weight in zip(values, weights, strict=True)
    )
    return Moments.of([np.sqrt(each)[:, None] for each in squares])


def path_correlations(values: Sequence[np.ndarray], moments: Moments) -> np.ndarray:
    """Return the correlation along a path of levels 0 and 1, and of later neighbours."""
    sums = np.zeros((3, 2, moments.mean.shape[1]))
    for level in range(len(values) - 1):
        paths = min(moments.draws[level : level + 2])
        coarse, fine = (
            ratio(values[at][:paths] - moments.mean[at], np.sqrt(moments.variance[at]))
            for at in (level, level + 1)
        )
        sums[:, min(level, 1)] += np.sum([coarse * fine, coarse**2, fine**2], axis=1)
    return ratio(sums[0], np.sqrt(sums[1] * sums[2]))
