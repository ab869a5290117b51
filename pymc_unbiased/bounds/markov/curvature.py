"""From a user's bounds on a Hessian to a whitening, and the constants in whitened coordinates."""

from typing import Any, NamedTuple

import numpy as np

from pymc_unbiased.bounds.markov.finite_time import gaussian_log_start_norm
from pymc_unbiased.core.checks import real_array
from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.core.kernel_spec import Gaussian

MAX_DENSE = 5_000


class Curvature(NamedTuple):
    """Where `whitening` is standard normal, the two numbers bound the Hessian's eigenvalues."""

    whitening: Gaussian
    convexity: float
    hessian_bound: float

    def log_start_norm(self, gradient: np.ndarray) -> float:
        """The cost of a normal start of variance ``1 / hessian_bound``, centred off the mode.

        `gradient` is the whitened gradient at its centre. Completing the square, once in the bound
        on the normalising constant and once in that on the density, gives the extra term.
        """
        at_mode = gaussian_log_start_norm(self.convexity, self.hessian_bound, len(gradient))
        return (
            at_mode + float(gradient @ gradient) * (1 / self.convexity + 1 / self.hessian_bound) / 4
        )


def read_curvature(convexity: Any, hessian_bound: Any, size: int) -> Curvature:
    """Whiten by `hessian_bound`, unless it is a number: no whitening then narrows the gap."""
    lower, upper = _read("convexity", convexity, size), _read("hessian_bound", hessian_bound, size)
    whitening, largest = Gaussian.standard(size), 1.0
    if upper.ndim == 0:
        largest = float(upper)
    elif upper.ndim == 1:
        whitening = whitening._replace(scale=upper**-0.5)
    else:
        scale = upper.diagonal() ** -0.5
        values, vectors = np.linalg.eigh(upper * np.outer(scale, scale))
        _check_definite("hessian_bound", values)
        whitening = Gaussian(whitening.center, scale, vectors.T.copy(), values**-0.5)
    if max(lower.ndim, upper.ndim) < 2:
        values = lower * whitening.scale**2
    else:
        axes = whitening.colour(np.eye(size))
        values = np.linalg.eigvalsh((axes @ lower if lower.ndim == 2 else axes * lower) @ axes.T)
        _check_definite("convexity", values)
    if values.max() > largest * (1 + 1e-6):
        raise InvalidInputError(
            "`convexity` exceeds `hessian_bound` in some direction, yet they bound the same "
            "Hessian from below and above. Check that they are not swapped."
        )
    return Curvature(whitening, min(float(values.min()), largest), largest)


def _read(name: str, value: Any, size: int) -> np.ndarray:
    bound = real_array(name, value, finite=False)
    if bound.shape not in ((), (size,), (size, size)):
        raise InvalidInputError(
            f"`{name}` must be a number, a diagonal of shape ({size},) or a matrix of shape "
            f"({size}, {size}), to match the model's value variables, not of shape {bound.shape}."
        )
    diagonal = bound.diagonal() if bound.ndim == 2 else bound
    if not (np.isfinite(bound).all() and (diagonal > 0).all()):
        raise InvalidInputError(
            f"`{name}` must be finite and positive. Only a strongly log-concave posterior with a "
            "bounded Hessian can be certified; for any other, use pmu.estimate."
        )
    if bound.ndim == 2 and size > MAX_DENSE:
        raise InvalidInputError(
            f"`{name}` can be a matrix for up to {MAX_DENSE:,} coordinates. Give a diagonal bound."
        )
    if bound.ndim == 2 and np.any(
        abs(bound - bound.T) > 1e-8 * np.outer(diagonal**0.5, diagonal**0.5)
    ):
        raise InvalidInputError(f"`{name}` must be symmetric, as a Hessian is.")
    return bound


def _check_definite(name: str, eigenvalues: np.ndarray) -> None:
    if eigenvalues[0] <= 1e-12 * eigenvalues[-1]:
        raise InvalidInputError(
            f"`{name}` must be positive definite, clear of rounding error. Include the prior's "
            "precision in it, or rescale the variables."
        )
