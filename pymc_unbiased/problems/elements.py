"""Hat-function elements for -(a p')' = f on equal cells, and the proved bound on their error.

`inflow[j]` is the load on the nodes to the left of cell j, so the flux there is a constant
less `inflow[j]`, and p(1) = 0 fixes the constant. The bound is this package's own derivation.
"""

import math

import numba
import numpy as np

# Rounding may add this many machine epsilons for each cell and mode, times the largest terms.
ROUNDING = 8 * np.finfo(float).eps

_compiled = numba.njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})


@_compiled
def _resistances(field: np.ndarray, lognormal: bool, inflow: np.ndarray) -> float:
    """Overwrite the field by 1 / a, and return the flux in the first cell."""
    weighted = total = 0.0
    for cell in range(len(field)):
        if lognormal:
            field[cell] = math.exp(-field[cell])
        else:
            field[cell] = 1 / (1 + field[cell]) if field[cell] > -1 else np.nan
        weighted += inflow[cell] * field[cell]
        total += field[cell]
    return weighted / total


@_compiled
def _locate(point: float, cells: int) -> tuple[int, float]:
    cell = min(int(point * cells), cells - 1)
    return cell, point * cells - cell


@_compiled
def _heads(
    resistance: np.ndarray, flux: float, inflow: np.ndarray, points: np.ndarray, heads: np.ndarray
) -> None:
    cells = len(resistance)
    nodes = np.zeros(cells + 1)
    for cell in range(cells):
        nodes[cell + 1] = nodes[cell] + (flux - inflow[cell]) * resistance[cell] / cells
    for index in range(len(points)):
        cell, share = _locate(points[index], cells)
        heads[index] = (1 - share) * nodes[cell] + share * nodes[cell + 1]


@_compiled
def solve(field: np.ndarray, lognormal: bool, inflow: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return p at `points`, given the field at the midpoints, which is overwritten."""
    heads = np.empty(len(points))
    _heads(field, _resistances(field, lognormal, inflow), inflow, points, heads)
    return heads


@_compiled
def _coefficient_bounds(
    terms: np.ndarray, lognormal: bool, reach: float
) -> tuple[float, float, float]:
    """Return a lower bound on a, and upper bounds on |a'| and |a''|, term by term."""
    size = slope = bend = 0.0
    for index in range(len(terms)):
        frequency = math.pi * (index + 1)
        size += abs(terms[index])
        slope += abs(terms[index]) * frequency
        bend += abs(terms[index]) * frequency**2
    if lognormal:
        return math.exp(-size), math.exp(size) * slope, math.exp(size) * (bend + slope**2)
    return 1 - max(size, reach) if size < 1 else np.nan, slope, bend


@_compiled
def solve_with_bound(
    field: np.ndarray,
    lognormal: bool,
    inflow: np.ndarray,
    points: np.ndarray,
    terms: np.ndarray,
    reach: float,
    source_bounds: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return what `solve` does, and a bound on its distance from the true p at each point.

    `terms` are the field's cosine amplitudes, and `reach` the most that a uniform field can be.
    """
    cells, h = len(field), 1 / len(field)
    heads, bounds = np.empty(len(points)), np.empty(len(points))
    flux = _resistances(field, lognormal, inflow)
    _heads(field, flux, inflow, points, heads)
    least, slope, bend = _coefficient_bounds(terms, lognormal, reach)
    f0, f1, f2 = source_bounds[0], source_bounds[1], source_bounds[2]
    errors = np.zeros(cells + 1)
    for cell in range(cells):
        # From here on the field bounds 1 / a over its whole cell.
        lowest = 1 / field[cell] - h * slope / 2
        worst = field[cell] = 1 / (lowest if lowest > least else least)
        most_flux = abs(flux - inflow[cell]) + h * f0 / 2 + h**2 * f2 / 24
        middle = 2 * f0 * slope + most_flux * (bend + 2 * slope**2 * worst)
        errors[cell + 1] = errors[cell] + h**3 / 24 * worst * (f1 + f2 + middle * worst)
    rounding = ROUNDING * (cells + len(terms)) * f0 * field.mean()
    for index in range(len(points)):
        cell, share = _locate(points[index], cells)
        left = max(errors[cell], errors[cells] - errors[cell])
        right = max(errors[cell + 1], errors[cells] - errors[cell + 1])
        sag = share * (1 - share) * h**2 / 2 * f0 * field[cell] * (1 + slope * field[cell])
        bounds[index] = (1 - share) * left + share * right + sag + rounding
    return heads, bounds
