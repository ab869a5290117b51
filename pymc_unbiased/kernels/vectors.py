"""Vector arithmetic without allocation, and the linear maps of the fitted Gaussians."""

import math

import numpy as np

from pymc_unbiased.core.correlation import correlate, decorrelate
from pymc_unbiased.core.jit.functions import inner
from pymc_unbiased.kernels.angles import whole_turns
from pymc_unbiased.kernels.sampler import Sampler


@inner
def copy(source: np.ndarray, destination: np.ndarray) -> None:
    for index in range(len(destination)):
        destination[index] = source[index]


@inner
def add(factor: float, source: np.ndarray, destination: np.ndarray) -> None:
    for index in range(len(destination)):
        destination[index] += factor * source[index]


@inner
def dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for index in range(len(first)):
        total += first[index] * second[index]
    return total


@inner
def multiply(factors: np.ndarray, source: np.ndarray, destination: np.ndarray) -> None:
    for index in range(len(destination)):
        destination[index] = source[index] * factors[index]


@inner
def normalise(weights: np.ndarray) -> float:
    """Turn log weights into probabilities, and return the log of their total.

    NaN counts as impossible; all impossible as equal.
    """
    largest, total = -1e300, 0.0
    for index in range(len(weights)):
        weights[index] = weights[index] if math.isfinite(weights[index]) else -1e300
        largest = max(largest, weights[index])
    for index in range(len(weights)):
        weights[index] = math.exp(weights[index] - largest)
        total += weights[index]
    for index in range(len(weights)):
        weights[index] /= total
    return largest + math.log(total) if largest > -1e300 else -np.inf


@inner
def _stretch(sampler: Sampler, component: int, power: int, vector: np.ndarray) -> None:
    """Stretch along each basis direction; they are orthogonal, so one at a time will do."""
    basis, stretch = sampler.basis[component], sampler.stretch[component]
    for row in range(len(stretch)):
        factor = min(stretch[row] * sampler.widening[0], max(stretch[row], 1.0))
        factor = 1 / factor if power < 0 else factor * factor if power > 1 else factor
        add((factor - 1) * dot(basis[row], vector), basis[row], vector)


@inner
def colour(sampler: Sampler, component: int, noise: np.ndarray, result: np.ndarray) -> None:
    """Turn standard normal noise into an offset with the Gaussian's covariance."""
    copy(noise, result)
    _stretch(sampler, component, np.int64(1), result)
    if len(sampler.rows):
        correlate(sampler.rows, sampler.links, result)
    multiply(sampler.scale[component], result, result)


@inner
def whiten(
    sampler: Sampler, component: int, point: np.ndarray, origin: np.ndarray, result: np.ndarray
) -> None:
    """Undo `colour` on the offset of `point` from `origin`."""
    scale = sampler.scale[component]
    for index in range(len(result)):
        result[index] = (point[index] - origin[index]) / scale[index]
    for number in range(len(sampler.angles)):
        index = sampler.angles[number]
        result[index] -= whole_turns(point[index] - origin[index]) / scale[index]
    if len(sampler.rows):
        decorrelate(sampler.rows, sampler.links, result)
    _stretch(sampler, component, np.int64(-1), result)


@inner
def whiten_gradient(
    sampler: Sampler, component: int, gradient: np.ndarray, result: np.ndarray
) -> None:
    """Express a gradient in a Gaussian's whitened form. It must have no `Correlation`."""
    multiply(sampler.scale[component], gradient, result)
    _stretch(sampler, component, np.int64(1), result)


@inner
def precondition(
    sampler: Sampler, component: int, gradient: np.ndarray, result: np.ndarray
) -> None:
    """Multiply by a Gaussian's covariance, which must have no `Correlation`."""
    multiply(sampler.scale[component], gradient, result)
    _stretch(sampler, component, np.int64(2), result)
    multiply(sampler.scale[component], result, result)
