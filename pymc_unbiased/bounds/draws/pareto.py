"""How heavy the upper tail of a sample looks.

Zhang and Stephens (2009), "A new and efficient estimation method for the generalized Pareto
distribution".
"""

import math

import numpy as np
from scipy.special import boxcox, gammaincinv

MIN_EXCEEDANCES = 10
_GRID_POINTS = 24
_GRID = 1 - np.sqrt(_GRID_POINTS / (np.arange(_GRID_POINTS) + 0.5))
# How often one size of tail may put each of the two limits on its shape too low.
_RISKS = np.array([[1e-3], [0.25]])
# The slices of a tail beyond the last draw, as multiples of one draw's probability.
_SLICES = 0.5 ** np.arange(50)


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


def shape_limits(values: np.ndarray, autocorrelation_time: float) -> tuple[float, float]:
    """A safe and a likely upper confidence limit on the tail's shape. Below 1, the mean exists.

    Each is the least of Hill's (1975) estimates over tails of halving size, each at its own limit,
    so a shoulder or a distant lump does not pass for a heavy tail.
    """
    ordered = np.sort(values)[::-1]
    sizes = values.size // 5 >> np.arange(40)
    sizes = sizes[sizes >= MIN_EXCEEDANCES * math.sqrt(autocorrelation_time)]
    heights = ordered[: values.size // 5 + 1] - ordered[values.size // 2]
    sizes = sizes[heights[sizes] > 0]
    if not sizes.size:  # Nearly all the draws are one value.
        return 0.0, 0.0
    logs = np.log(heights[: sizes[0] + 1])
    excess = np.cumsum(logs)[sizes - 1] - sizes * logs[sizes]
    return tuple(np.min(excess / gammaincinv(sizes, _RISKS), axis=1).tolist())


def unseen_tail(excess: np.ndarray, shape: float) -> tuple[np.ndarray, np.ndarray]:
    """Extend `excess` past its last draw: values, and their probabilities in units of one draw."""
    scale = excess[excess.size // 2] / boxcox(2, shape)
    middles = _SLICES / math.sqrt(2)
    return scale * boxcox(excess.size / middles, shape), _SLICES / 2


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
