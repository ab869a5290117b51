"""Ridge regression of many outputs, as a map of low rank."""

from typing import NamedTuple

import numpy as np

PENALTIES = np.logspace(-9, 3, 13)  # for each row, on standardised features
HELD_OUT = 4  # One group in so many judges the penalties.
# Leaving out the last directions may add this share to the squared error.
LOSS = 0.02


class LinearMap(NamedTuple):
    """Predicts ``shift + left @ features @ right``."""

    shift: np.ndarray
    left: np.ndarray
    right: np.ndarray


def ridge_regression(
    features: np.ndarray, outputs: np.ndarray, groups: np.ndarray, most_rank: int
) -> LinearMap:
    """Give each output the penalty that best predicts other `groups`, as rows in one are alike."""
    held = groups % HELD_OUT == 0
    if held.all() or not held.any():
        return LinearMap(np.zeros(outputs.shape[1]), features[:0], outputs[:0])
    center, scale = features.mean(axis=0), features.std(axis=0)
    scale[scale <= 1e-12 * abs(center)] = np.inf
    x, mean = (features - center) / scale, outputs.mean(axis=0)
    middle, level = x[~held].mean(axis=0), outputs[~held].mean(axis=0)
    values, directions, products = _decomposed(x[~held] - middle, outputs[~held] - level)
    tested, wanted = (x[held] - middle) @ directions.T, outputs[held] - level
    errors = np.array(
        [((tested / (values + p) @ products - wanted) ** 2).mean(axis=0) for p in PENALTIES]
    )
    values, directions, products = _decomposed(x, outputs - mean)
    slopes = products / (values[:, None] + PENALTIES[errors.argmin(axis=0)])
    # In units of what each output's fit leaves, but for rounding.
    unit = np.sqrt(errors.min(axis=0)) + 1e-6 * outputs.std(axis=0) + 1e-300
    _, sizes, axes = np.linalg.svd(np.sqrt(values)[:, None] * slopes / unit, full_matrices=False)
    rank = np.count_nonzero(np.cumsum(sizes[::-1] ** 2) > LOSS * len(unit))
    axes = axes[: min(rank, most_rank)]
    left, right = axes @ (slopes / unit).T @ directions / scale, axes * unit
    return LinearMap(mean - left @ center @ right, left, right)


def _decomposed(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the principal variances and directions of x, and their covariances with y."""
    _, sizes, directions = np.linalg.svd(x, full_matrices=False)
    return sizes**2 / len(x), directions, (x @ directions.T).T @ y / len(x)
