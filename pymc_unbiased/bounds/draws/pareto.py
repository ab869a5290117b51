"""How heavy the upper tail of a sample looks.

Zhang and Stephens (2009), "A new and efficient estimation method for the generalized Pareto
distribution".
"""

import math

import numpy as np

MIN_EXCEEDANCES = 10
_GRID_POINTS = 24
_GRID = 1 - np.sqrt(_GRID_POINTS / (np.arange(_GRID_POINTS) + 0.5))


def tail_size(count: int, autocorrelation_time: float = 1.0) -> int:
    """How many of `count` draws make up the tail."""
    return int(min(count / 5, 3 * math.sqrt(count * autocorrelation_time)))


def exceedances(values: np.ndarray, size: int) -> np.ndarray:
    """By how much about `size` of the largest values pass the next one, in ascending order.

    Tied values are spread evenly down to the next distinct value, so that counts and the
    repeats of a Metropolis chain can be fitted like continuous draws.
    """
    threshold = np.partition(values, -size - 1)[-size - 1]
    if np.sum(values > threshold) < size / 4 and threshold > values.min():
        threshold = values[values < threshold].max()
    levels, counts = np.unique(values[values > threshold] - threshold, return_counts=True)
    return np.interp(np.arange(1, counts.sum() + 1), [0, *counts.cumsum()], [0, *levels])


def top_shape(values: np.ndarray, size: int) -> float:
    """The shape of the `size` largest values."""
    return pareto_shape(exceedances(values, size))


def pareto_shape(excess: np.ndarray) -> float:
    """Fit the shape of a generalised Pareto distribution to positive, ascending `excess`.

    It is 0 for an exponential tail, negative for a lighter one and 1/ν for Student's t. The
    likelihood, profiled over the shape, weights a grid of values of shape/scale, as in the
    estimator of Zhang and Stephens. A fit that fails gives NaN.
    """
    count = excess.size
    if count < MIN_EXCEEDANCES:
        return math.nan
    with np.errstate(all="ignore"):
        rates = -1 / excess[-1] - _GRID / (3 * excess[count // 4])
        shapes = np.log1p(rates[:, None] * excess).sum(axis=1) / count
        log_likelihood = count * (np.log(rates / shapes) - shapes)
        log_likelihood[shapes == 0] = -np.inf
        weights = np.exp(log_likelihood - log_likelihood.max())
        return float(np.log1p(weights @ rates / weights.sum() * excess).sum() / count)
