"""The effects' mode given the other coordinates, and a sparse factor of their precision there."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.linalg import splu

from pymc_unbiased.tuning.transport.curvature import Density, Pattern

type Solver = Callable[[np.ndarray], np.ndarray]

CLIMBS, CLIMB_STEPS = 3, 16
# A climb has arrived when its squared distance from the mode, in standard deviations, is this.
ARRIVED = 1e-3


class Laplace(NamedTuple):
    """`factors` is SciPy's `SuperLU`, whose U is a diagonal times Lᵀ."""

    mode: np.ndarray
    factors: Any
    peak: float  # the log density there

    @property
    def scales(self) -> np.ndarray:
        """Each effect's standard deviation given those that are eliminated after it."""
        return self.factors.U.diagonal() ** -0.5

    @property
    def log_mass(self) -> float:
        return self.peak + float(np.log(self.scales).sum())


def laplace(
    density: Density, start: np.ndarray, pattern: Pattern, guide: Laplace | None = None
) -> Laplace | None:
    """Climb from `start`, helped by a similar precision. Returns None unless there is a peak."""
    solve = guide.factors.solve if guide else partial(np.multiply, pattern.widths**2)
    for _ in range(CLIMBS):
        start, arrived = _climb(density, start, pattern.places, solve)
        precision = pattern.precision(density, start)
        try:
            factors = splu(precision, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
        except RuntimeError:  # It is singular.
            return None
        if not np.all(factors.U.diagonal() > 0) or np.any(factors.perm_r != factors.perm_c):
            return None
        if arrived:
            return Laplace(start, factors, density(start[None])[0, -1])
        solve = factors.solve
    return None


def _climb(
    density: Density, start: np.ndarray, places: np.ndarray, solve: Solver
) -> tuple[np.ndarray, bool]:
    """Preconditioned conjugate gradients, with a secant for the length of each step."""
    at, last_square = start.copy(), np.inf
    direction = last_grad = np.zeros(len(places))
    for _ in range(CLIMB_STEPS):
        grad = density(at[None])[0, places]
        newton = solve(grad)
        if not (square := grad @ newton) > ARRIVED:
            return at, bool(np.isfinite(square))
        direction = newton + max(0.0, (grad - last_grad) @ newton / last_square) * direction
        last_grad, last_square, probe, nudge = grad, square, at.copy(), 0.01 / np.sqrt(square)
        probe[places] += nudge * direction
        curvature = (grad - density(probe[None])[0, places]) @ direction / nudge
        at[places] += grad @ direction / abs(curvature) * direction
    return at, False
