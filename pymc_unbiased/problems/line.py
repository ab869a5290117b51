"""Hat-function elements for -(a p')' = f on equal cells, and the proved bound on their error.

`inflow[j]` is the load on the nodes to the left of cell j, so the flux there is a constant
less `inflow[j]`, and p(1) = 0 fixes the constant. The bound is this package's own derivation.
"""

import math
from collections.abc import Callable

import numba
import numpy as np

from pymc_unbiased.problems.cosines import at_midpoints, from_midpoints
from pymc_unbiased.problems.field import KarhunenLoeve, Series

# Rounding may add this much, times the largest terms. Sums are compensated, so it never grows.
ROUNDING = 16 * np.finfo(float).eps

_compiled = numba.njit(cache=True, error_model="numpy")


class Line:
    """The flow on one mesh of the unit interval."""

    def __init__(
        self,
        field: KarhunenLoeve,
        points: np.ndarray,
        source: Callable[[np.ndarray], np.ndarray],
        source_bounds: np.ndarray,
        elements: int,
    ) -> None:
        self.cells, self.points, self.source_bounds = elements, points, source_bounds
        self.lognormal, self.reach = field.law == "gaussian", field.reach
        self.inflow = _running_sum(source(np.arange(1, elements) / elements) / elements)

    def solve(self, terms: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """Return the heads, and the function from weights on them to the gradient in `terms`."""
        resistance = at_midpoints(terms, self.cells)
        heads, flux = _solve(resistance, self.lognormal, self.inflow, self.points)

        def pull_back(weights: np.ndarray) -> np.ndarray:
            cell, share = np.divmod(self.points * self.cells, 1)
            ends = np.append(cell, cell + 1).astype(int)
            loads = np.bincount(
                ends, np.append(weights * (1 - share), weights * share), self.cells + 2
            )
            to_the_right = loads[::-1].cumsum()[::-1][1:-1]
            adjoint_flux = to_the_right - to_the_right @ resistance / resistance.sum()
            slope = resistance if self.lognormal else resistance**2
            gradient = (self.inflow - flux) * adjoint_flux * slope / self.cells
            return from_midpoints(gradient, len(terms))

        return heads, pull_back

    def bracket(self, series: Series) -> tuple[np.ndarray, np.ndarray]:
        """Return the heads, and a bound on the distance of each from the true one."""
        field, known = at_midpoints(series.terms, self.cells), (self.reach, self.source_bounds)
        return _bracket(field, self.lognormal, self.inflow, self.points, *series, *known)


@_compiled
def _running_sum(values: np.ndarray) -> np.ndarray:
    """Return the sums of the first 0, 1, 2 and so on, by Kahan's method."""
    sums, lost = np.zeros(len(values) + 1), 0.0
    for index in range(len(values)):
        sums[index + 1] = sums[index] + (values[index] - lost)
        lost = (sums[index + 1] - sums[index]) - (values[index] - lost)
    return sums


@_compiled
def _locate(point: float, cells: int) -> tuple[int, float]:
    cell = min(int(point * cells), cells - 1)
    return cell, point * cells - cell


@_compiled
def _solve(
    field: np.ndarray, lognormal: bool, inflow: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the heads and the flux in the first cell, and overwrite the field by 1 / a."""
    cells, heads = len(field), np.empty(len(points))
    for cell in range(cells):
        if lognormal:
            field[cell] = math.exp(-field[cell])
        else:
            field[cell] = 1 / (1 + field[cell]) if field[cell] > -1 else np.nan
    plain, weighted = _running_sum(field), _running_sum(field * inflow)
    flux = weighted[cells] / plain[cells]
    for index in range(len(points)):
        cell, share = _locate(points[index], cells)
        rise = share * (flux - inflow[cell]) * field[cell]
        heads[index] = (flux * plain[cell] - weighted[cell] + rise) / cells
    return heads, flux


@_compiled
def _norms(terms: np.ndarray) -> tuple[float, float, float, float]:
    """Return bounds on the size of a series and of its slope, and the rms of two derivatives."""
    size = slope = first = second = 0.0
    for index in range(len(terms)):
        frequency = math.pi * (index + 1)
        size += abs(terms[index])
        slope += abs(terms[index]) * frequency
        first += (terms[index] * frequency) ** 2 / 2
        second += (terms[index] * frequency**2) ** 2 / 2
    return size, slope, math.sqrt(first), math.sqrt(second)


@_compiled
def _bracket(
    field: np.ndarray,
    lognormal: bool,
    inflow: np.ndarray,
    points: np.ndarray,
    terms: np.ndarray,
    largest_tail: float,
    rms_tail: float,
    reach: float,
    source_bounds: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    cells, h, bounds = len(field), 1 / len(field), np.empty(len(points))
    heads, flux = _solve(field, lognormal, inflow, points)
    size, slope, rms_slope, rms_bend = _norms(terms)
    f0, f1, f2 = source_bounds[0], source_bounds[1], source_bounds[2]
    swing, size = h * slope / 2 + largest_tail, size + largest_tail
    least = math.exp(-size) if lognormal else 1 - max(size, reach) if size < 1 else np.nan
    shrink, drop = (math.exp(-swing), 0.0) if lognormal else (1.0, swing)
    # Running sums of R, U² and V², in the manual's notation.
    sums = np.zeros((cells + 1, 3))
    for cell in range(cells):
        # From here on the field bounds 1 / a over its whole cell.
        lowest = shrink / field[cell] - drop
        worst = field[cell] = 1 / (lowest if lowest > least else least)
        first, second = (worst, worst) if lognormal else (worst**2, 2 * worst**3)
        most_flux = abs(flux - inflow[cell]) + h * f0 / 2 + h**2 * f2 / 24
        sums[cell + 1, 0] = sums[cell, 0] + h * worst
        sums[cell + 1, 1] = sums[cell, 1] + h * (2 * f0 * first + most_flux * second * slope) ** 2
        sums[cell + 1, 2] = sums[cell, 2] + h * (most_flux * first) ** 2
    of_r, kernel = h**2 / 24 * (f1 + f2), h**2 / math.sqrt(320)
    of_u, of_v = kernel * rms_slope, kernel * rms_bend + rms_tail
    mean = sums[cells, 0]
    rounding = ROUNDING * f0 * mean * (1 + size * (1 if lognormal else mean))
    for index in range(len(points)):
        cell, share = _locate(points[index], cells)
        worst, spread = field[cell], share * (1 - share) * h
        first = worst if lognormal else worst**2
        bounds[index] = rounding + f0 * spread * h / 2 * (worst + slope * first)
        bounds[index] += f0 * first * math.sqrt(spread) * rms_tail
        for node, weight in ((cell, 1 - share), (cell + 1, share)):
            r, u, v = sums[node, 0], sums[node, 1], sums[node, 2]
            left = of_r * r + of_u * math.sqrt(u) + of_v * math.sqrt(v)
            r, u, v = mean - r, sums[cells, 1] - u, sums[cells, 2] - v
            right = of_r * r + of_u * math.sqrt(u) + of_v * math.sqrt(v)
            bounds[index] += weight * max(left, right)
    return heads, bounds
