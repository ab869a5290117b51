"""Steady groundwater flow in one dimension, through a random medium.

The inverse problem is a standard example in Stuart (2010), "Inverse problems: a Bayesian
perspective".
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from numpy.polynomial.legendre import leggauss
from numpy.typing import ArrayLike

from pymc_unbiased.core.checks import non_negative_number, whole_number
from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.problems.elements import solve, solve_with_bound
from pymc_unbiased.problems.field import (
    MOST_ELEMENTS,
    KarhunenLoeve,
    at_midpoints,
    in_cells,
    sum_cosines,
    unit_points,
)

GAUSS_NODES, FEWEST_PANELS = 12, 32


class Groundwater:
    """The head p that solves ``-(a p')' = f`` with ``p(0) = p(1) = 0``, seen at some points.

    The conductivity is ``a = exp(field)`` for a Gaussian field, and ``a = 1 + field`` for a
    uniform one, whose weights must then sum to less than 1. Every solver takes the field's
    coefficients `u` as numbers, and is a plain callable that pickles.

    Parameters
    ----------
    field : KarhunenLoeve
    points : array_like
        Where p is observed: any points from 0 to 1.
    source : float or callable, default 1
        The recharge f: a constant, or a function of an array of positions.
    source_bounds : three floats, optional
        Proved bounds on the sizes of f, f' and f''. `bracketed` needs them if f is a function.
    coarsest : int, default 8
        The number of elements at level 0 of `bracketed`. Each level doubles it.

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
        source: float | Callable[[np.ndarray], ArrayLike] = 1.0,
        source_bounds: Sequence[float] | None = None,
        coarsest: int = 8,
    ) -> None:
        if not isinstance(field, KarhunenLoeve):
            raise InvalidInputError("`field` must be a pmu.problems.KarhunenLoeve.")
        self._reach = float(field.weights.sum())
        if field.law == "uniform" and self._reach >= 1:
            raise InvalidInputError(
                f"The uniform field's weights sum to {self._reach:.3g}, so the "
                "conductivity 1 + field can reach zero. Lower its `amplitude` until they sum to "
                "less than 1."
            )
        self.field, self.points, self.source = field, unit_points(points), source
        self.coarsest = whole_number("coarsest", coarsest, 1, MOST_ELEMENTS)
        self._lognormal = field.law == "gaussian"
        self._inflows: dict[int, np.ndarray] = {}
        largest = float(abs(self._source_at(np.linspace(0, 1, 257))).max())
        if source_bounds is None and not callable(source):
            source_bounds = (largest, 0, 0)
        self._source_bounds = None if source_bounds is None else _check(source_bounds, largest)

    def on_mesh(self, elements: int) -> Callable[[ArrayLike], np.ndarray]:
        """Return ``forward(u)`` on this many equal elements, for `pmu.Solver`."""
        return functools.partial(self._solve, whole_number("elements", elements, 1, MOST_ELEMENTS))

    def bracketed(self, u: ArrayLike, level: int) -> tuple[np.ndarray, np.ndarray]:
        """Return p on ``coarsest * 2**level`` elements, and a proved bound on each error.

        This is a `forward` for `pmu.BracketedNormal`. The bound falls by 4 with each level.
        """
        if self._source_bounds is None:
            raise InvalidInputError(
                "An error bound for a `source` that is a function needs `source_bounds`: proved "
                "bounds on the sizes of f, f' and f''."
            )
        if type(level) is not int or not 0 <= level < 64:
            level = whole_number("level", level, 0, 63)
        terms, inflow = self.field.terms(u), self._inflow(self.coarsest << level)
        field = at_midpoints(terms, len(inflow))
        return solve_with_bound(
            field, self._lognormal, inflow, self.points, terms, self._reach, self._source_bounds
        )

    def exact(self, u: ArrayLike) -> np.ndarray:
        """Return p with no mesh, from Gauss quadrature of its closed form. It is for checks."""
        places, weights, inflow, panels = self._quadrature
        terms, count = self.field.terms(u), len(places) - len(panels)
        parts = sum_cosines(terms, np.cos(np.pi * places[count:]).ravel()).reshape(len(panels), -1)
        field = np.vstack([in_cells(terms, count, count * places[0]), parts])
        resistance = weights * (np.exp(-field) if self._lognormal else 1 / (1 + field))
        flux = (resistance * inflow)[:count].sum() / resistance[:count].sum()
        rises = ((flux - inflow) * resistance).sum(axis=1)
        return np.append(0.0, rises[:count].cumsum())[panels] + rises[count:]

    def _solve(self, elements: int, u: ArrayLike) -> np.ndarray:
        field = at_midpoints(self.field.terms(u), elements)
        return solve(field, self._lognormal, self._inflow(elements), self.points)

    def _inflow(self, elements: int) -> np.ndarray:
        if elements not in self._inflows:
            if elements > MOST_ELEMENTS:
                raise InvalidInputError(
                    f"That `level` needs {elements:,} elements, and the limit is "
                    f"{MOST_ELEMENTS:,}. Use a smoother field or a larger noise scale."
                )
            loads = self._source_at(np.arange(1, elements) / elements) / elements
            self._inflows[elements] = np.append(0.0, loads.cumsum())
        return self._inflows[elements]

    def _source_at(self, places: np.ndarray) -> np.ndarray:
        given = self.source(places) if callable(self.source) else self.source
        values = np.asarray(given)
        fits = values.dtype.kind in "iuf" and values.shape in ((), places.shape)
        if not (fits and np.isfinite(values).all()):
            raise InvalidInputError(
                "`source` must be a finite number, or a function that returns one for each "
                "position in an array."
            )
        return np.broadcast_to(values.astype(float), places.shape)

    @functools.cached_property
    def _quadrature(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Nodes, weights and the integral of f up to each node; then each point's panel.

        The rows are equal panels, and then for each point the part of its panel to its left.
        """
        count = FEWEST_PANELS + self.field.modes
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
        return {k: v for k, v in self.__dict__.items() if k != "_quadrature"} | {"_inflows": {}}


def _check(source_bounds: Sequence[float], largest: float) -> np.ndarray:
    if np.shape(source_bounds) != (3,):
        raise InvalidInputError("`source_bounds` must be three numbers, for f, f' and f''.")
    bounds = np.array([non_negative_number("source_bounds", x) for x in source_bounds])
    if bounds[0] < largest * (1 - 1e-12):
        raise InvalidInputError(
            f"`source_bounds` puts the size of f at most at {bounds[0]:g}, but it reaches "
            f"{largest:g}."
        )
    return bounds
