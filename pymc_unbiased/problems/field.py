"""A random function on the unit interval or square, given by its Karhunen-Loève series.

For such priors see Dashti and Stuart (2017), "The Bayesian approach to inverse problems".
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.graph import Variable
from scipy.special import zeta

from pymc_unbiased.core.checks import as_reals, one_of, positive_number, whole_number
from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.model.terms.function import UserFunction
from pymc_unbiased.model.terms.solver import SolverTerm
from pymc_unbiased.problems.cosines import at_midpoints, sum_cosines

MOST_MODES, MOST_CELLS, LARGEST_BASIS = 2**20, 2**24, 10**8
LEADING, SEEDS = 16, 2**48
# A value of the whole series always sums the terms that hold all but this share of its variance.
NEGLIGIBLE, MOST_SUMMED = 1e-10, 2**16
# Each further doubling of the terms has this chance, which keeps the cost and the variance finite.
ONWARD = 0.25
# By dimensions, the decay at which a bound on the tail falls only as fast as a solve's cost grows.
SLOWEST_DECAY = {1: 1.5, 2: 2.5}


class Series(NamedTuple):
    """The amplitudes of a field's first modes, and bounds on the sum of all the others."""

    terms: np.ndarray
    largest_tail: float = 0.0
    rms_tail: float = 0.0


class KarhunenLoeve:
    """The field ``amplitude * sum(u[k-1] * k**-decay * cos(k*pi*x))``, for k from 1 to `modes`.

    Parameters
    ----------
    modes : int or math.inf
        The number of terms, at most 1,048,576; or all of them, under the uniform law.
    decay : float, default 2
        Larger is smoother. Infinitely many modes need more than 1.5, or 2.5 on the square.
    amplitude : float, default 1
    law : {"gaussian", "uniform"}, default "gaussian"
        The coefficients `u` are independent, and standard normal or uniform on [-1, 1].
    dimensions : {1, 2}, default 1
        On the unit square, the k-th mode is ``cos(i*pi*x) * cos(j*pi*y)``. The pairs (i, j) leave
        out (0, 0), and are in order of ``i**2 + j**2``, and then of j.
    leading : int, default 16
        How many of infinitely many coefficients are variables of their own. The rest are drawn
        from one seed, so they move slowly if the data say much about them.

    Attributes
    ----------
    weights : numpy.ndarray
        What multiplies each coefficient, or each leading one: ``amplitude * k**-decay``.

    Examples
    --------
    >>> import pymc as pm
    >>> import pymc_unbiased as pmu
    >>> field = pmu.problems.KarhunenLoeve(64, decay=1.5)
    >>> with pm.Model():
    ...     curve = field.at(field.coefficients("u"), [0.2, 0.7])
    ...     y = pm.Normal("y", curve, 0.1, observed=[0.5, -0.3])
    """

    def __init__(
        self,
        modes: float,
        *,
        decay: float = 2.0,
        amplitude: float = 1.0,
        law: str = "gaussian",
        dimensions: int = 1,
        leading: int | None = None,
    ) -> None:
        self.law = one_of("law", law, ("gaussian", "uniform"))
        self.dimensions = whole_number("dimensions", dimensions, 1, 2)
        self.decay = positive_number("decay", decay)
        self.amplitude = positive_number("amplitude", amplitude)
        self.is_infinite = isinstance(modes, float) and modes == math.inf
        if not self.is_infinite:
            if leading is not None:
                raise InvalidInputError("`leading` is only for `modes=math.inf`.")
            self.leading = whole_number("modes", modes, 1, MOST_MODES)
        elif law != "uniform":
            raise InvalidInputError(
                "Nothing bounds the tail of infinitely many `modes` unless `law` is 'uniform'. For "
                "a Gaussian field, let `pmu.estimate_multilevel` add modes level by level."
            )
        elif self.decay <= (slowest := SLOWEST_DECAY[self.dimensions]):
            raise InvalidInputError(
                f"With a `decay` of {self.decay:g}, the bound on the modes not yet drawn falls no "
                "faster than their cost grows, so the expected cost of a decision is infinite. Use "
                f"a `decay` above {slowest:g}, or finitely many `modes`."
            )
        else:
            given = LEADING if leading is None else leading
            self.leading = whole_number("leading", given, 1, MOST_MODES)
        self.modes = math.inf if self.is_infinite else self.leading
        self.weights = self.amplitude * _shrinkage(self.decay, self.leading)[0]
        # The most that the field can be, if no coefficient exceeds 1.
        self.reach = float(
            self.amplitude * zeta(self.decay) if self.is_infinite else self.weights.sum()
        )

    def coefficients(self, name: str, *, dims: str | None = None) -> Any:
        """Add the coefficients to the model on the context stack, as one free variable.

        Of infinitely many, that variable holds the leading ones, and the integer
        ``f"{name}_seed"`` stands for the rest. The result is then the two end to end.
        """
        labels = None if dims is None else pm.modelcontext(None).coords.get(dims)
        if labels is not None and len(labels) != self.leading:
            raise InvalidInputError(
                f"`dims`={dims!r} has {len(labels):,} labels, and the field {self.leading:,} modes."
            )
        if self.law == "gaussian":
            return pm.Normal(name, 0.0, 1.0, shape=self.leading, dims=dims)
        u = pm.Uniform(name, -1.0, 1.0, shape=self.leading, dims=dims)
        if not self.is_infinite:
            return u
        seed = pm.DiscreteUniform(f"{name}_seed", 0, SEEDS - 1)
        seed.tag.is_seed = True  # Its mean says nothing, so it is estimated only if named.
        return pt.concatenate([u.astype("float64"), seed.astype("float64")[None]])

    def at(self, u: Any, points: ArrayLike) -> Any:
        """Return the field at `points`: a tensor if `u` is one, and otherwise an array.

        The last axis of `u` holds the modes. The work is their number times that of the points.
        An infinite series is cut at random, and reweighted so that its mean is the whole sum.
        """
        places = unit_points(points, self.dimensions)
        if self._summed * len(places) > LARGEST_BASIS:
            raise InvalidInputError(
                f"Modes times `points` may be at most {LARGEST_BASIS:,}. For a regular mesh, call "
                "`on_mesh` inside a pmu.Solver."
            )
        u = u if isinstance(u, Variable) else np.asarray(u, float)
        shape = u.type.shape if isinstance(u, Variable) else u.shape
        if shape[-1:] not in ((self.leading + self.is_infinite,), (None,)):
            raise self._misfit(shape)
        if not self.is_infinite:
            angles = np.pi * frequencies(self.leading, self.dimensions)[..., None]
            waves = np.cos(angles * places.reshape(len(places), -1).T[:, None]).prod(axis=0)
            return u @ (self.weights[:, None] * waves)
        whole = functools.partial(np.apply_along_axis, self._whole_sum, -1, places=places)
        if not isinstance(u, Variable):
            return whole(u)
        term = SolverTerm(UserFunction("field", whole, [u]), [u], [u.ndim], None, None)
        return term.apply([u], [(*tuple(u.shape)[:-1], len(places))])[0]

    def on_mesh(self, u: ArrayLike, elements: int) -> np.ndarray:
        """Return the field at the middles of equal cells, so many to a side. It takes numbers.

        In two dimensions the axes are x and y. An infinite series is cut at a mode for each cell.
        """
        elements = whole_number("elements", elements, 1, round(MOST_CELLS ** (1 / self.dimensions)))
        terms = self.series(u, elements**self.dimensions).terms
        if self.dimensions == 1:
            return at_midpoints(terms, elements)
        return on_grid(terms, (np.arange(elements) + 0.5) / elements)

    def series(self, u: ArrayLike, count: int) -> Series:
        """Return the series for one vector `u`. An infinite one is drawn up to `count` modes."""
        if isinstance(u, Variable):
            raise InvalidInputError(
                "This function takes numbers, and `u` is a tensor. Pass the function itself to "
                "pmu.Solver or pmu.BracketedNormal, with `u` after it."
            )
        values = np.asarray(u, float)
        if values.shape != (self.leading + self.is_infinite,):
            raise self._misfit(values.shape)
        if not self.is_infinite:
            return Series(values * self.weights)
        shrinkage, total, rms = _shrinkage(self.decay, max(count, self.leading))
        # Mode k takes the k-th number of the seed's stream, however many are drawn.
        terms = np.random.default_rng(_seed(values)).uniform(-1, 1, len(shrinkage))
        terms[: self.leading] = values[:-1]
        return Series(
            self.amplitude * shrinkage * terms, self.amplitude * total, self.amplitude * rms
        )

    def terms(self, u: ArrayLike) -> np.ndarray:
        """Return the amplitude of each cosine, for one vector of coefficients."""
        return self.series(u, self._summed).terms

    @functools.cached_property
    def _summed(self) -> int:
        if not self.is_infinite:
            return self.leading
        doublings = min(math.log2(NEGLIGIBLE) / (1 - 2 * self.decay), math.log2(MOST_SUMMED))
        return max(2 ** math.ceil(doublings), self.leading)

    def _whole_sum(self, u: np.ndarray, places: np.ndarray) -> np.ndarray:
        # No likelihood of the coefficients depends on this second stream of the seed.
        chance = np.random.default_rng([_seed(u), 1])
        doublings = chance.geometric(1 - ONWARD) - 1
        terms = self.series(u, self._summed << doublings).terms
        for doubling in range(doublings):
            terms[self._summed << doubling :] /= ONWARD
        if self.dimensions == 1:
            return sum_cosines(terms, np.cos(np.pi * places))
        table = _table(terms)
        across, along = (_waves(axis, len(table)) for axis in places.T)
        return (across @ table * along).sum(axis=1)

    def _misfit(self, shape: tuple[int | None, ...]) -> InvalidInputError:
        return InvalidInputError(
            f"`u` must hold one coefficient for each of the {self.leading:,} "
            + ("leading modes, and then a seed" if self.is_infinite else "modes")
            + f", but has the shape {shape}."
        )


def unit_points(points: ArrayLike, dimensions: int) -> np.ndarray:
    """Return one or more points: a vector on the unit interval, or rows (x, y) on the square."""
    given = as_reals(points)
    places = np.array([] if given is None else given, float, ndmin=dimensions)
    fits = places.shape[1:] == (2,) * (dimensions - 1) and len(places)
    if not (fits and np.all((places >= 0) & (places <= 1))):
        what = "numbers" if dimensions == 1 else "pairs (x, y) of numbers"
        raise InvalidInputError(f"`points` must be a list of one or more {what} from 0 to 1.")
    return places


@functools.lru_cache(maxsize=32)
def frequencies(modes: int, dimensions: int) -> np.ndarray:
    """Return each mode's number of half waves, in a row for each axis."""
    if dimensions == 1:
        return np.arange(1, modes + 1)[None]
    j, i = np.indices([math.isqrt(2 * modes) + 2] * 2).reshape(2, -1)
    order = np.argsort(i**2 + j**2, kind="stable")[1 : modes + 1]
    return np.array([i[order], j[order]])


def on_grid(terms: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """Sum a series on the square, at every x and every y in `axis`."""
    table = _table(terms)
    waves = _waves(axis, len(table))
    return waves @ table @ waves.T


def from_grid(values: np.ndarray, axis: np.ndarray, modes: int) -> np.ndarray:
    """Return each mode's sum against values on the grid: `on_grid` transposed."""
    i, j = frequencies(modes, 2)
    waves = _waves(axis, i.max() + 1)
    return (waves.T @ values @ waves)[i, j]


def _table(terms: np.ndarray) -> np.ndarray:
    i, j = frequencies(len(terms), 2)
    table = np.zeros([i.max() + 1] * 2)
    table[i, j] = terms
    return table


def _waves(axis: np.ndarray, count: int) -> np.ndarray:
    return np.cos(np.pi * axis[:, None] * np.arange(count))


@functools.lru_cache(maxsize=32)
def _shrinkage(decay: float, count: int) -> tuple[np.ndarray, float, float]:
    """Return the first powers k**-decay, and bounds on the size and the rms of all later modes."""
    powers = np.arange(1.0, count + 1) ** -decay
    return powers, zeta(decay, count + 1), math.sqrt(zeta(2 * decay, count + 1) / 2)


def _seed(u: np.ndarray) -> int:
    if not math.isfinite(u[-1]):
        raise InvalidInputError(f"The last number of `u` is a seed, which cannot be {u[-1]}.")
    return round(abs(u[-1]))
