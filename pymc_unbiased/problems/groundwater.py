"""Steady groundwater flow through a random medium, in one dimension or two.

The inverse problem is a standard example in Stuart (2010), "Inverse problems: a Bayesian
perspective".
"""

import functools
import importlib.util
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.polynomial.legendre import leggauss
from numpy.typing import ArrayLike

from pymc_unbiased.core.checks import non_negative_number, positive_number, whole_number
from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.problems.cosines import in_cells, sum_cosines
from pymc_unbiased.problems.field import KarhunenLoeve, unit_points
from pymc_unbiased.problems.line import Line
from pymc_unbiased.problems.square import Square

# By the number of dimensions: elements along a side, and how many `source_bounds` are needed.
COARSEST, MOST_ELEMENTS = {1: 8, 2: 4}, {1: 2**24, 2: 256}
SOURCE_ORDERS = {1: 3, 2: 7}
# A sensor's radius by default and at least, and how many radii a cell's Gauss points can resolve.
RADIUS, SMALLEST_RADIUS, RESOLVED = 0.1, 0.01, 10
# What `exact` uses.
GAUSS_NODES, FEWEST_PANELS, CHECKED_MODES, CHECKED_ELEMENTS = 12, 32, 2**14, 64


class Groundwater:
    """The head p that solves ``-div(a grad p) = f`` with p = 0 on the boundary, seen by sensors.

    The conductivity is ``a = exp(field)`` for a Gaussian field, and ``a = 1 + field`` for a
    uniform one, whose weights must then sum to less than 1. Every solver takes the field's
    coefficients `u` as numbers, and is a plain callable that pickles. The unit interval has linear
    elements. The unit square has bicubic ones, and needs scikit-fem.

    Parameters
    ----------
    field : KarhunenLoeve
    points : array_like
        Where the sensors are: numbers from 0 to 1, or pairs (x, y) of them.
    source : float or callable, default 1
        The recharge f: a constant, or a function of arrays, ``f(x)`` or ``f(x, y)``.
    source_bounds : floats, optional
        Proved bounds on the sizes of f, f' and f''; on the square, of f and at least its first six
        derivatives along either axis. `bracketed` needs them if f is a function.
    coarsest : int, default 8, or 4 on the square
        The number of elements along a side at level 0 of `bracketed`. Each level doubles it.
    radius : float, default 0.1
        On the square, a sensor reads the mean of p under Gaussian weights around its point, with
        this standard deviation, of 0.01 or more. On the interval it reads p at the point.

    Examples
    --------
    >>> import pymc_unbiased as pmu
    >>> field = pmu.problems.KarhunenLoeve(4, amplitude=0.5, law="uniform")
    >>> flow = pmu.problems.Groundwater(field, points=[0.5])
    >>> head, bound = flow.bracketed([0.5, -0.5, 0.5, -0.5], 0)
    >>> bool(abs(head - flow.exact([0.5, -0.5, 0.5, -0.5])) < bound)
    True
    """

    def __init__(
        self,
        field: KarhunenLoeve,
        points: ArrayLike,
        *,
        source: float | Callable[..., ArrayLike] = 1.0,
        source_bounds: Sequence[float] | None = None,
        coarsest: int | None = None,
        radius: float | None = None,
    ) -> None:
        _check_field(field)
        dimensions = field.dimensions
        if dimensions == 1 and radius is not None:
            raise InvalidInputError("`radius` is for two dimensions. In one, sensors read points.")
        self.field, self.points, self.source = field, unit_points(points, dimensions), source
        self.radius = positive_number("radius", RADIUS if radius is None else radius)
        if self.radius < SMALLEST_RADIUS:
            raise InvalidInputError(f"`radius` must be {SMALLEST_RADIUS} or more, not {radius}.")
        self._most, self._checked_modes = MOST_ELEMENTS[dimensions], field.leading
        if field.is_infinite:
            self._checked_modes = max(CHECKED_MODES, field.leading)
        coarsest = COARSEST[dimensions] if coarsest is None else coarsest
        self.coarsest = whole_number("coarsest", coarsest, 1, self._most)
        self._meshes: dict[int, Line | Square] = {}
        grid = np.meshgrid(*[np.linspace(0, 1, 257)] * dimensions)
        largest, orders = float(abs(self._source_at(*grid)).max()), SOURCE_ORDERS[dimensions]
        if source_bounds is None and not callable(source):
            source_bounds = [largest] + [0] * (orders - 1)
        self._source_bounds = np.empty(0)
        if source_bounds is not None:
            self._source_bounds = _checked_bounds(source_bounds, orders, largest)

    def on_mesh(self, elements: int) -> "Forward":
        """Return ``forward(u)`` on so many equal elements along a side, for `pmu.Solver`.

        Its adjoint is ``forward.vjp``. An infinite series is cut at a mode for each element.
        """
        elements = whole_number("elements", elements, 1, self._most)
        if elements < (fewest := math.ceil(1 / (RESOLVED * self.radius))):
            raise InvalidInputError(
                f"A sensor of `radius` {self.radius:g} can fall between the Gauss points of a mesh "
                f"with fewer than {fewest} `elements`."
            )
        return Forward(self, elements)

    def bracketed(self, u: ArrayLike, level: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the readings on ``coarsest * 2**level`` elements, and proved error bounds.

        This is a `forward` for `pmu.BracketedNormal`. An infinite series is drawn up to a mode for
        each element, and the bound covers all the others.
        """
        if not len(self._source_bounds):
            raise InvalidInputError(
                "An error bound for a `source` that is a function needs `source_bounds`: proved "
                "bounds on the sizes of f and its derivatives."
            )
        if type(level) is not int or not 0 <= level < 64:
            level = whole_number("level", level, 0, 63)
        mesh = self._mesh(self.coarsest << level)
        return mesh.bracket(self.field.series(u, mesh.cells))

    def exact(self, u: ArrayLike) -> np.ndarray:
        """Return the readings to about ten digits, for checks.

        On the interval this is Gauss quadrature of the closed form; on the square, a fine mesh.
        """
        if self.field.dimensions == 2:
            terms = self.field.series(u, self._checked_modes).terms
            return self._mesh(CHECKED_ELEMENTS).solve(terms)[0]
        places, weights, inflow, panels = self._quadrature
        terms, count = self.field.series(u, self._checked_modes).terms, len(places) - len(panels)
        parts = sum_cosines(terms, np.cos(np.pi * places[count:]).ravel()).reshape(len(panels), -1)
        field = np.vstack([in_cells(terms, count, count * places[0]), parts])
        resistance = weights * (np.exp(-field) if self.field.law == "gaussian" else 1 / (1 + field))
        flux = (resistance * inflow)[:count].sum() / resistance[:count].sum()
        rises = ((flux - inflow) * resistance).sum(axis=1)
        return np.append(0.0, rises[:count].cumsum())[panels] + rises[count:]

    def _mesh(self, elements: int) -> Line | Square:
        if elements not in self._meshes:
            if elements > self._most:
                raise InvalidInputError(
                    f"That `level` needs {elements:,} elements along a side, and the limit is "
                    f"{self._most:,}. Use a smoother field or a larger noise scale."
                )
            problem = self.field, self.points, self._source_at, self._source_bounds, elements
            is_line = self.field.dimensions == 1
            self._meshes[elements] = Line(*problem) if is_line else Square(*problem, self.radius)
        return self._meshes[elements]

    def _source_at(self, *places: np.ndarray) -> np.ndarray:
        values = np.asarray(self.source(*places) if callable(self.source) else self.source)
        fits = values.dtype.kind in "iuf" and values.shape in ((), places[0].shape)
        if not (fits and np.isfinite(values).all()):
            raise InvalidInputError(
                "`source` must be a finite number, or a function that returns one for each "
                "position in an array."
            )
        return np.broadcast_to(values.astype(float), places[0].shape)

    @functools.cached_property
    def _quadrature(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Nodes, weights and the integral of f up to each node; then each point's panel.

        The rows are equal panels, and then for each point the part of its panel to its left.
        """
        count = FEWEST_PANELS + self._checked_modes
        panels = (self.points * count).astype(int)
        starts = np.append(np.arange(count), panels)[:, None] / count
        widths = np.append(np.full(count, 1 / count), self.points - panels / count)[:, None]
        roots, weights = leggauss(GAUSS_NODES)
        shares, weights = (roots + 1) / 2, weights / 2

        def load(lengths: np.ndarray) -> np.ndarray:
            places = starts + lengths * shares
            return lengths[:, 0] * (self._source_at(places.ravel()).reshape(places.shape) @ weights)

        before = np.append(0.0, load(widths)[:count].cumsum())[np.append(np.arange(count), panels)]
        inflow = np.column_stack([before + load(widths * share) for share in shares])
        return starts + widths * shares, widths * weights, inflow, panels

    def __getstate__(self) -> dict[str, object]:
        return {k: v for k, v in self.__dict__.items() if k != "_quadrature"} | {"_meshes": {}}


class Forward:
    """A flow's readings on one mesh as a function of `u`, and the adjoint of that function."""

    def __init__(self, flow: Groundwater, elements: int) -> None:
        self.flow, self.elements = flow, elements
        self._last: tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]] | None = None

    def __call__(self, u: ArrayLike) -> np.ndarray:
        mesh = self.flow._mesh(self.elements)
        terms = self.flow.field.series(u, mesh.cells).terms
        heads, pull_back = mesh.solve(terms)
        self._last = terms, pull_back
        return heads

    def vjp(self, u: ArrayLike, weights: ArrayLike) -> np.ndarray:
        """Return the gradient of the weighted sum of the readings, reusing a last solve at `u`."""
        field, mesh, last = self.flow.field, self.flow._mesh(self.elements), self._last
        terms, weights = field.series(u, mesh.cells).terms, np.asarray(weights, float)
        if weights.shape != (len(self.flow.points),):
            raise InvalidInputError("`weights` must hold one number for each sensor.")
        pull_back = last[1] if last and np.array_equal(last[0], terms) else mesh.solve(terms)[1]
        gradient = pull_back(weights)[: field.leading] * field.weights
        return np.append(gradient, 0.0) if field.is_infinite else gradient

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_last": None}


def _check_field(field: KarhunenLoeve) -> None:
    if not isinstance(field, KarhunenLoeve):
        raise InvalidInputError("`field` must be a pmu.problems.KarhunenLoeve.")
    if field.dimensions == 2 and not importlib.util.find_spec("skfem"):
        raise ImportError("Flow in two dimensions needs `pip install 'pymc-unbiased[fem]'`.")
    if field.law == "uniform" and field.reach >= 1:
        raise InvalidInputError(
            f"The uniform field's weights sum to {field.reach:.3g}, so the conductivity 1 + field "
            "can reach zero. Lower its `amplitude` until they sum to less than 1."
        )


def _checked_bounds(source_bounds: Sequence[float], orders: int, largest: float) -> np.ndarray:
    if np.ndim(source_bounds) != 1 or len(source_bounds) < orders:
        raise InvalidInputError(
            f"`source_bounds` must be {orders} numbers, for f and {orders - 1} derivatives."
        )
    bounds = np.array([non_negative_number("source_bounds", x) for x in source_bounds])
    if bounds[0] < largest * (1 - 1e-12):
        raise InvalidInputError(
            f"`source_bounds` puts the size of f at most at {bounds[0]:g}, but it reaches "
            f"{largest:g}."
        )
    return bounds
