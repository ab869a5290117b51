"""A random function on the unit interval, given by its Karhunen-Loève series.

For such priors see Dashti and Stuart (2017), "The Bayesian approach to inverse problems".
"""

import functools
from typing import Any

import numba
import numpy as np
import pymc as pm
import scipy.fft
from numpy.typing import ArrayLike
from pytensor.graph import Variable

from pymc_unbiased.core.checks import one_of, positive_number, whole_number
from pymc_unbiased.core.errors import InvalidInputError

MOST_MODES, MOST_ELEMENTS, LARGEST_BASIS = 2**20, 2**24, 10**8
# Up to this many modes, or products of modes and cells, a direct sum beats a transform.
FEW_MODES, FEW_PRODUCTS = 24, 40_000


class KarhunenLoeve:
    """The field ``amplitude * sum(u[k-1] * k**-decay * cos(k*pi*x))``, for k from 1 to `modes`.

    Parameters
    ----------
    modes : int
        The number of terms, at most 1,048,576.
    decay : float, default 2
        Larger is smoother. The infinite series converges in mean square above 1/2.
    amplitude : float, default 1
    law : {"gaussian", "uniform"}, default "gaussian"
        The coefficients `u` are independent, and standard normal or uniform on [-1, 1].

    Attributes
    ----------
    weights : numpy.ndarray
        What multiplies each coefficient: ``amplitude * k**-decay``.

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
        self, modes: int, *, decay: float = 2.0, amplitude: float = 1.0, law: str = "gaussian"
    ) -> None:
        self.modes = whole_number("modes", modes, 1, MOST_MODES)
        self.law = one_of("law", law, ("gaussian", "uniform"))
        self._numbers = np.arange(1.0, self.modes + 1)
        shrinkage = self._numbers ** -positive_number("decay", decay)
        self.weights = positive_number("amplitude", amplitude) * shrinkage

    def coefficients(self, name: str, *, dims: str | None = None) -> Any:
        """Add the coefficients to the model on the context stack, as one free variable."""
        labels = None if dims is None else pm.modelcontext(None).coords.get(dims)
        if labels is not None and len(labels) != self.modes:
            raise InvalidInputError(
                f"`dims`={dims!r} has {len(labels):,} labels, and the field {self.modes:,} modes."
            )
        if self.law == "gaussian":
            return pm.Normal(name, 0.0, 1.0, shape=self.modes, dims=dims)
        return pm.Uniform(name, -1.0, 1.0, shape=self.modes, dims=dims)

    def at(self, u: Any, points: ArrayLike) -> Any:
        """Return the field at `points`: a tensor if `u` is one, and otherwise an array.

        The last axis of `u` holds the modes. The work is their number times that of the points.
        """
        places = unit_points(points)
        if self.modes * len(places) > LARGEST_BASIS:
            raise InvalidInputError(
                f"Modes times `points` may be at most {LARGEST_BASIS:,}. For a regular mesh, call "
                "`on_mesh` inside a pmu.Solver."
            )
        u = u if isinstance(u, Variable) else np.asarray(u, float)
        shape = u.type.shape if isinstance(u, Variable) else u.shape
        if shape[-1:] not in ((self.modes,), (None,)):
            raise self._misfit(shape)
        return u @ (self.weights[:, None] * np.cos(np.pi * np.outer(self._numbers, places)))

    def on_mesh(self, u: ArrayLike, elements: int) -> np.ndarray:
        """Return the field at the midpoints of equal cells, in time n log n. It takes numbers."""
        return at_midpoints(self.terms(u), whole_number("elements", elements, 1, MOST_ELEMENTS))

    def terms(self, u: ArrayLike) -> np.ndarray:
        """Return the amplitude of each cosine, for one vector of coefficients."""
        if isinstance(u, Variable):
            raise InvalidInputError(
                "This function takes numbers, and `u` is a tensor. Pass the function itself to "
                "pmu.Solver or pmu.BracketedNormal, with `u` after it."
            )
        values = np.asarray(u, float)
        if values.shape != self.weights.shape:
            raise self._misfit(values.shape)
        return values * self.weights

    def _misfit(self, shape: tuple[int | None, ...]) -> InvalidInputError:
        return InvalidInputError(
            f"`u` must hold one coefficient for each of the {self.modes:,} modes, but has the "
            f"shape {shape}."
        )


def unit_points(points: ArrayLike) -> np.ndarray:
    """Return one or more points of the unit interval, as a vector."""
    try:
        places = np.array(points, float, ndmin=1)
    except (TypeError, ValueError):
        places = np.empty(0)
    if places.ndim != 1 or not len(places) or not np.all((places >= 0) & (places <= 1)):
        raise InvalidInputError("`points` must be a list of one or more numbers from 0 to 1.")
    return places


def at_midpoints(terms: np.ndarray, elements: int) -> np.ndarray:
    """Sum the cosine series at the midpoints of equal cells."""
    if len(terms) <= FEW_MODES or len(terms) * elements <= FEW_PRODUCTS:
        return sum_cosines(terms, _midpoint_cosines(elements))
    return scipy.fft.dct(_fold(terms, elements), type=3, overwrite_x=True)


def in_cells(terms: np.ndarray, cells: int, shares: np.ndarray) -> np.ndarray:
    """Sum the series at the same shares of each of more equal cells than it has terms."""
    phases = np.exp(1j * np.pi / cells * np.outer(np.arange(len(terms) + 1), shares))
    waves = np.append(0.0, terms)[:, None] * phases
    return cells * scipy.fft.irfft(waves, 2 * cells, axis=0)[:cells]


@functools.lru_cache(maxsize=32)
def _midpoint_cosines(elements: int) -> np.ndarray:
    return np.cos(np.pi * (np.arange(elements) + 0.5) / elements)


@numba.njit(cache=True)
def sum_cosines(terms: np.ndarray, cosines: np.ndarray) -> np.ndarray:
    """Sum ``terms[k-1] * cos(k*t)`` given each cos(t), by Clenshaw's recurrence."""
    near, far = np.zeros(len(cosines)), np.zeros(len(cosines))
    for term in terms[::-1]:
        for place in range(len(cosines)):
            far[place] = term + 2 * cosines[place] * near[place] - far[place]
        near, far = far, near
    for place in range(len(cosines)):
        near[place] = cosines[place] * near[place] - far[place]
    return near


@numba.njit(cache=True)
def _fold(terms: np.ndarray, elements: int) -> np.ndarray:
    """Return the input of the cosine transform, adding each mode to the one that it aliases."""
    folded = np.zeros(elements)
    phase, sign = 0, 1.0
    for term in terms:
        phase += 1
        if phase == 2 * elements:
            phase, sign = 0, -sign
            folded[0] += sign * term
        elif phase < elements:
            folded[phase] += sign * term / 2
        elif phase > elements:
            folded[2 * elements - phase] -= sign * term / 2
    return folded
