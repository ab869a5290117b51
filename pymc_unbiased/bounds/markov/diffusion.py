"""The relative entropy rate between two diffusions with one noise, by Girsanov's theorem."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from pymc_unbiased.core.checks import real_array
from pymc_unbiased.core.errors import InvalidInputError

type Field = Callable[[np.ndarray], ArrayLike]

_FEWEST_WIDE_DRAWS = 20


def _at_points(name: str, field: Field, points: np.ndarray) -> np.ndarray:
    if not callable(field):
        raise InvalidInputError(f"`{name}` must be a function of one point, not {field!r}.")
    # Copies, in case the function works in place or reuses its output.
    return real_array(f"{name}(x)", [np.array(field(point.copy())) for point in points])


def _drift(name: str, field: Field, points: np.ndarray) -> np.ndarray:
    values = _at_points(name, field, points)
    if values.size != points.size:
        raise InvalidInputError(
            f"`{name}` must return the shape of a point, {points.shape[1:]}, not "
            f"{values.shape[1:]}. Draws are shaped (draw,), (draw, d) or (chain, draw, d)."
        )
    return values.reshape(len(points), -1)


def _noise(noise: ArrayLike | Field, points: np.ndarray) -> np.ndarray:
    values = (
        _at_points("noise", noise, points) if callable(noise) else real_array("noise", noise)[None]
    )
    dimension = points[0].size
    if values.ndim == 1:
        return values[:, None]
    if values.ndim > 3 or values.shape[1] != dimension:
        raise InvalidInputError(
            f"`noise` must be a number, a diagonal of shape ({dimension},) or a matrix with "
            f"{dimension} rows, but has shape {values.shape[1:]}."
        )
    return values


def costs_along_draws(
    alternative: Field, baseline: Field, draws: ArrayLike, noise: ArrayLike | Field
) -> np.ndarray:
    """Return the entropy rate at each draw, shaped (chain, draw)."""
    points = real_array("draws", draws)
    if not 1 <= points.ndim <= 3 or points.size == 0:
        raise InvalidInputError(
            f"`draws` must be shaped (draw,), (draw, d) or (chain, draw, d), not {points.shape}."
        )
    if points.ndim == 2 and len(points) < min(points.shape[1], _FEWEST_WIDE_DRAWS):
        raise InvalidInputError(
            f"`draws` of shape {points.shape} would be {len(points)} draws in {points.shape[1]} "
            "dimensions. If they are chains of one coordinate, pass `draws[..., None]`."
        )
    chains = len(points) if points.ndim == 3 else 1
    if points.ndim == 3:
        points = points.reshape(-1, points.shape[2])
    difference = _drift("alternative_drift", alternative, points)
    difference -= _drift("baseline_drift", baseline, points)
    return _drift_costs(difference, _noise(noise, points)).reshape(chains, -1)


def _drift_costs(difference: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Half the squared size of each change of drift, in units of the noise.

    `difference` is (draws, d). `noise` is a diagonal of shape (draws or 1, d), or matrices of
    shape (draws or 1, d, m). A change that the noise cannot make costs infinity.
    """
    # Scale each coordinate first, so that its units do not decide the matrix's rank.
    size = np.abs(noise) if noise.ndim == 2 else np.linalg.norm(noise, axis=2)
    unreachable = ((size == 0) & (difference != 0)).any(axis=1)
    size = np.where(size > 0, size, 1.0)
    push = difference / size
    if noise.ndim == 3:
        unit, wanted = noise / size[..., None], push
        push = (np.linalg.pinv(unit, rtol=1e-14) @ wanted[..., None])[..., 0]
        missed = np.linalg.norm((unit @ push[..., None])[..., 0] - wanted, axis=1)
        scale = np.linalg.norm(wanted, axis=1)
        unreachable |= missed > 1e-8 * (scale + np.median(scale))
    return np.where(unreachable, np.inf, (push**2).sum(axis=1) / 2)
