"""Bicubic elements for -div(a grad p) = f on the unit square, and a proved bound on their error.

The bound is Prager and Synge's, for the flow and for each sensor's adjoint. The manual proves it.
Arrays over the square have a row for each cell, and a column for each Gauss point in it.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy.special import erf, factorial

from pymc_unbiased.execution.worker import one_thread
from pymc_unbiased.problems.field import KarhunenLoeve, Series, frequencies, from_grid, on_grid
from pymc_unbiased.problems.space import Space

DEGREE, NODES = 3, 8
ORDERS = np.arange(2 * NODES - DEGREE + 1)  # of the derivatives that the bound can use
FACTORIALS = factorial(ORDERS)
FRIEDRICHS = 1 / (math.pi * math.sqrt(2))
ROUNDING = 16 * np.finfo(float).eps
MOST_VALUES = 2**16  # in one array, for loads that are handled together

_ROOTS, _WEIGHTS = legendre.leggauss(NODES)
SHARES, WEIGHTS = (_ROOTS + 1) / 2, _WEIGHTS / 2
LARGEST_GAP = np.diff(SHARES).max()
# The Legendre polynomials of a load's projection, orthonormal on [0, 1], and their integrals.
_SCALED = np.diag(np.sqrt(2 * np.arange(DEGREE) + 1.0))
POLYNOMIALS = legendre.legval(_ROOTS, _SCALED)
INTEGRALS = legendre.legval(_ROOTS, legendre.legint(_SCALED, lbnd=-1)) / 2
# A load's flux in a cell: what has entered from the left, and then what the cell adds.
FLUXES = np.kron(np.vstack([np.ones(NODES), INTEGRALS]), POLYNOMIALS)


@contextlib.contextmanager
def _unthreaded() -> Iterator[None]:
    """On matrices this small, NumPy's and SciPy's BLAS threads only wait for each other."""
    with one_thread():
        yield


class Load(NamedTuple):
    """A right-hand side w: the recharge, or a sensor's weights. These stack, a row for each."""

    vector: np.ndarray
    flux: np.ndarray  # coefficients of a flux along x, whose divergence is minus w's projection
    oscillation: np.ndarray  # in each cell, what that projection adds to the energy error
    quadrature: np.ndarray  # the error of Gauss's rule for w v, if the gradient of v has norm 1


class Square:
    """The flow on one mesh of the unit square."""

    def __init__(
        self,
        field: KarhunenLoeve,
        points: np.ndarray,
        source: Callable[..., np.ndarray],
        source_bounds: np.ndarray,
        elements: int,
        radius: float,
    ) -> None:
        import skfem

        self.side, self.cells, self.h = elements, elements**2, 1 / elements
        self.lognormal, self.reach = field.law == "gaussian", field.reach
        self.axis = ((np.arange(elements)[:, None] + SHARES) / elements).ravel()
        mesh = skfem.MeshQuad.init_tensor(*[np.linspace(0, 1, elements + 1)] * 2)
        # The cells are all alike, so one is tabulated. Its first reference axis runs along y.
        rule = np.reshape(np.meshgrid(SHARES, SHARES), (2, -1)), np.kron(WEIGHTS, WEIGHTS)
        basis = skfem.Basis(
            mesh, skfem.ElementQuadP(DEGREE), elements=np.array([0]), quadrature=rule
        )
        self.dx, self._dofs = basis.dx[0], basis.dofs.element_dofs.T.astype(np.int64)
        self._values = np.array([np.asarray(shape)[0] for (shape,) in basis.basis])
        self._gradients = np.array([shape.grad[:, 0] for (shape,) in basis.basis])
        self.heads = Space(self._dofs, basis.get_dofs().all(), self._gradients, self.dx)
        recharge = source(*np.meshgrid(self.axis, self.axis, indexing="ij"))
        loads = [self._load(recharge, source_bounds)]
        loads += [self._load(*_sensor(self.axis, point, radius)) for point in points]
        self.loads = Load(*map(np.array, zip(*loads, strict=True)))

    @_unthreaded()
    @np.errstate(all="ignore")
    def solve(self, terms: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """Return the heads, and the function from weights on them to the gradient in `terms`."""
        conductivity = self._conductivity(self._by_cell(on_grid(terms, self.axis)))
        solve, sensors = self.heads.factorise(conductivity), self.loads.vector[1:]
        head = solve(self.loads.vector[:1])

        @_unthreaded()
        def pull_back(weights: np.ndarray) -> np.ndarray:
            forward, adjoint = self.heads.gradients(
                np.vstack([head, solve(weights[None] @ sensors)])
            )
            slope = conductivity if self.lognormal else 1.0
            by_cell = -(forward * adjoint).sum(axis=1) * slope * self.dx
            grid = by_cell.reshape(self.side, self.side, NODES, NODES).swapaxes(1, 2)
            return from_grid(grid.reshape(len(self.axis), -1), self.axis, len(terms))

        return sensors @ head[0], pull_back

    @_unthreaded()
    @np.errstate(all="ignore")
    def bracket(self, series: Series) -> tuple[np.ndarray, np.ndarray]:
        """Return the heads, and a bound on the distance of each from the true one."""
        field, loads, dx = self._by_cell(on_grid(series.terms, self.axis)), self.loads, self.dx
        conductivity = self._conductivity(field)
        least, distances = self._coefficient_bounds(field, series)
        solutions = self.heads.factorise(conductivity)(loads.vector)
        solve_streams = self.streams.factorise(1 / conductivity)
        slack = 2 * distances[NODES - DEGREE] + series.largest_tail
        norms, misfits, products, overlaps = [], [], [], []
        step = max(MOST_VALUES // field.size, 1)
        for start in range(0, len(solutions), step):
            gradients = self.heads.gradients(solutions[start : start + step])
            if start == 0:
                flow = gradients[0]
            # Adding the curl of a stream function keeps a flux's divergence. Take the best one.
            flux = loads.flux[start : start + step] @ FLUXES
            forces = (flux * (-dx / conductivity)) @ self._gradients[:, 1].T
            streams = solve_streams(self.streams.assemble(forces))
            turned = self.streams.gradients(streams)
            across = flux + turned[:, :, 1] - conductivity * gradients[:, :, 0]
            along = turned[:, :, 0] + conductivity * gradients[:, :, 1]
            misfits.append(np.sqrt((across**2 + along**2) @ dx))
            norms.append(np.sqrt(np.einsum("lcdq,lcdq->lcq", gradients, gradients) @ dx))
            product = np.einsum("lcdq,cdq->lcq", gradients, flow)
            products.append(((conductivity * product) @ dx).sum(axis=1))
            overlaps.append(np.sqrt((product**2 @ dx).sum(axis=1)))
        norm, misfit, product, overlap = map(np.concatenate, (norms, misfits, products, overlaps))
        by_cell = (misfit + slack * norm + loads.oscillation) / np.sqrt(least)
        local = np.linalg.norm(by_cell, axis=1)
        energy = local + loads.quadrature / np.sqrt(least.min())
        total, scale = np.linalg.norm(norm, axis=1), np.sqrt(abs(product[0]) * (norm**2 @ least))
        # Up to half of the product is spared where the two errors lie in different cells.
        bounds = energy[0] * energy - (local[0] * local - by_cell @ by_cell[0]) / 2
        bounds += abs(solutions @ loads.vector[0] - product)
        bounds += loads.quadrature * total[0] + loads.quadrature[0] * total
        bounds += norm @ (2 * distances[2 * NODES - 2 * DEGREE] * norm[0])
        bounds += series.rms_tail * overlap + ROUNDING * self.side * scale
        return loads.vector[1:] @ solutions[0], np.fmin(bounds[1:], np.inf)

    @functools.cached_property
    def streams(self) -> Space:
        return Space(self._dofs, [0], self._gradients, self.dx)

    def _conductivity(self, field: np.ndarray) -> np.ndarray:
        return np.exp(field) if self.lognormal else np.where(field > -1, 1 + field, np.nan)

    def _coefficient_bounds(self, field: np.ndarray, series: Series) -> tuple[np.ndarray, Any]:
        """Return the least a in each cell, and its `_distances` from polynomials."""
        angles = np.pi * frequencies(len(series.terms), 2).max(axis=0)
        taylor = abs(series.terms) @ angles[:, None] ** ORDERS / FACTORIALS
        swing = LARGEST_GAP * self.h * taylor[1] + series.largest_tail
        size = taylor[0] + series.largest_tail
        lowest = np.maximum(field.min(axis=1) - swing, -size)
        if not self.lognormal:
            return self._conductivity(lowest), self._distances(taylor)
        # The Taylor coefficients of exp(field) / a, from those of the field.
        relative, scaled = np.ones(len(ORDERS)), taylor * ORDERS
        for order in ORDERS[1:]:
            relative[order] = scaled[order:0:-1] @ relative[:order] / order
        highest = np.minimum(field.max(axis=1) + swing, size)
        return np.exp(lowest), np.outer(self._distances(relative), np.exp(highest))

    def _distances(self, taylor: np.ndarray) -> np.ndarray:
        """Bound a function's distance from polynomials of degree under n, given |∂ⁿ| / n!."""
        return np.minimum.accumulate(8 * (self.h / 4) ** ORDERS * taylor)

    def _by_cell(self, grid: np.ndarray) -> np.ndarray:
        blocks = grid.reshape(self.side, NODES, self.side, NODES)
        return blocks.swapaxes(1, 2).reshape(self.cells, -1)

    def _load(self, grid: np.ndarray, derivatives: np.ndarray) -> Load:
        values, polynomials = self._by_cell(grid), np.kron(POLYNOMIALS, POLYNOMIALS)
        weighted = values * self.dx
        projection = weighted @ polynomials.T * self.cells
        rest = np.sqrt((values - projection @ polynomials) ** 2 @ self.dx)
        added = projection.reshape(self.side, self.side, DEGREE, DEGREE)
        entered = added[:, :, :1].cumsum(axis=0) - added[:, :, :1]
        known = np.append(derivatives, np.full(len(ORDERS), np.inf))[ORDERS]
        distances = self._distances(known / FACTORIALS)
        rest += 2 * self.h * distances[NODES]
        return Load(
            vector=self.heads.assemble((weighted @ self._values.T)[None])[0],
            flux=-self.h * np.concatenate([entered, added], axis=2).reshape(self.cells, -1),
            oscillation=rest * self.h / (2 * math.sqrt(DEGREE * (DEGREE + 1))),
            quadrature=2 * FRIEDRICHS * distances[2 * NODES - DEGREE],
        )


def _sensor(axis: np.ndarray, point: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Return Gaussian weights of total 1, and Cramér's bounds on their derivatives."""
    scale = math.sqrt(2) * radius
    peak = 1 / np.prod(
        (erf(point / scale) + erf((1 - point) / scale)) * math.sqrt(math.pi) * scale / 2
    )
    across, along = np.exp(-(((axis - point[:, None]) / scale) ** 2))
    return peak * np.outer(across, along), 1.09 * peak * np.sqrt(FACTORIALS) / radius**ORDERS
