"""Fast sums of the series ``terms[k-1] * cos(k*pi*x)``."""

import functools

import numba
import numpy as np
import scipy.fft

# Up to this many modes, or products of modes and cells, a direct sum beats a transform.
FEW_MODES, FEW_PRODUCTS = 24, 40_000


def at_midpoints(terms: np.ndarray, elements: int) -> np.ndarray:
    """Sum the cosine series at the midpoints of equal cells."""
    if len(terms) <= FEW_MODES or len(terms) * elements <= FEW_PRODUCTS:
        return sum_cosines(terms, _midpoint_cosines(elements))
    return scipy.fft.dct(_fold(terms, elements), type=3, overwrite_x=True)


def from_midpoints(values: np.ndarray, modes: int) -> np.ndarray:
    """Return each cosine's sum against values at the midpoints: `at_midpoints` transposed."""
    half = np.append(scipy.fft.dct(values) / 2, 0.0)
    half = np.concatenate([half, -half[-2:0:-1]])
    return np.resize(np.concatenate([half, -half]), modes + 1)[1:]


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
