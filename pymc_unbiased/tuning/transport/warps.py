"""Fit warps, which shorten long tails.

A warp is scored by a coordinate's variance times its gradient's, which is least for a Gaussian.
"""

import itertools

import numpy as np

from pymc_unbiased.core.transport import IDENTITY, WARP, Transport, one_layer
from pymc_unbiased.kernels.transport import inverse

# A tail is long if the skewness or the excess kurtosis passes both these values and its noise.
LEAST_SKEW, LEAST_EXCESS = 0.25, 0.6
# Their standard errors from one normal draw, and how many to allow beyond the largest expected.
SKEW_ERROR, EXCESS_ERROR, MARGIN = 2.5, 5, 1.5
# A score this far above the excess kurtosis comes from other coordinates, and no warp mends it.
MOST_DEPENDENCE = 4
STRENGTHS, SCORE_LEFT, NORMAL_IQR, NORMAL_REACH = (0.3, 0.7, 1.5), 0.93, 1.35, 4.5
FEWEST_DRAWS, MOST_DRAWS, MOST_ENTRIES = 256, 1024, 2e5


def spacing(draws: int, size: int) -> int:
    """Return the thinning that leaves enough draws of `size` coordinates to fit a layer to."""
    return -(-draws // int(np.clip(MOST_ENTRIES / size, FEWEST_DRAWS, MOST_DRAWS)))


def warp_to_reach(at: np.ndarray, places: np.ndarray, reach: np.ndarray) -> Transport:
    """Warp coordinates whose mass is known to end at `reach` from their mean, unless that is 0."""
    places, reach = places[reach != 0], reach[reach != 0]
    width = at[:, places].std(axis=0)
    strength = np.clip(2 * (abs(reach) / width - NORMAL_REACH) / NORMAL_REACH**2, 0, STRENGTHS[-1])
    sides = {"left": strength * (reach < 0), "right": strength * (reach > 0)}
    center = np.median(at[:, places], axis=0)
    return one_layer(WARP, places, center=center, width=width / (1 + strength / 4), **sides)


def find_warps(at: np.ndarray, grads: np.ndarray, effective_size: np.ndarray) -> Transport:
    """Warp each coordinate that is long-tailed beyond doubt, and not tied closely to others."""
    centred = at - at.mean(axis=0)
    squares = centred**2
    variance = squares.mean(axis=0)
    skew = np.einsum("ij,ij->j", squares, centred) / variance**1.5
    excess = np.einsum("ij,ij->j", squares, squares) / variance**2 - 3
    noise = (MARGIN + np.sqrt(np.log(at.shape[1]))) / np.sqrt(effective_size)
    long = abs(skew) > np.maximum(LEAST_SKEW, SKEW_ERROR * noise)
    long |= excess > np.maximum(LEAST_EXCESS, EXCESS_ERROR * noise)
    (chosen,) = np.nonzero(long & (variance * grads.var(axis=0) < MOST_DEPENDENCE + excess))
    if not len(chosen):
        return IDENTITY
    thin = spacing(len(at), len(chosen))
    at, grads, rightward = at[::thin, chosen], grads[::thin, chosen], skew[chosen] > 0
    low, middle, high = np.quantile(at, [0.25, 0.5, 0.75], axis=0)
    trial = one_layer(WARP, np.arange(len(chosen)), center=middle)
    tried, best = trial.elements, trial.elements.copy()
    lowest = SCORE_LEFT * at.var(axis=0) * grads.var(axis=0)
    for strength, lesser in itertools.product(STRENGTHS, (0.0, 1.0)):
        tried["right"] = strength * np.where(rightward, 1.0, lesser)
        tried["left"] = strength * np.where(rightward, lesser, 1.0)
        central_derivative = 1 + (tried["left"] + tried["right"]) / 4
        tried["width"] = (high - low) / NORMAL_IQR / central_derivative
        score = np.prod(np.var(inverse(trial, at, grads), axis=1), axis=0)
        better = score < lowest
        best[better], lowest[better] = tried[better], score[better]
    best["coordinate"] = chosen
    best = best[best["width"] > 0]
    trial.layers["last"] = len(best)
    return Transport(trial.layers, best) if len(best) else IDENTITY
