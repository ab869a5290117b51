"""A frozen model of the error of coarse solvers, and how an evaluation names it.

A correction is an array shaped (2, 1 + rank, state size), whose columns are those of a state. To
the results of a coarse solve it adds ``correction[1].T @ (1, *correction[0, 1:] @ state)``, taken
over the columns of that solver's own record.
"""

import weakref
import zlib

import numpy as np

NO_CORRECTION = np.empty((2, 0, 0))
# A state is evaluated by the coarse solvers if its LEVEL is at most this.
COARSE = -2

# By level. Compiled code can pass a callback nothing but numbers.
CORRECTIONS: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()


def register(correction: np.ndarray) -> tuple[int, np.ndarray]:
    """Return the LEVEL that names a correction in any process, and the array to keep alive."""
    level = COARSE - zlib.crc32(correction := np.array(correction, order="C"))
    return level, CORRECTIONS.setdefault(level, correction)
