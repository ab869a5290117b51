"""Stiffness matrices on a mesh of congruent cells, assembled and factorised many times."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
from scipy.linalg import lapack

# Up to this many unknowns a banded factorisation is the faster; beyond, its cost grows too fast.
MOST_BANDED = 2000


class Space:
    """The finite element functions whose `fixed` coefficients are zero, as rows of the others.

    `dofs` holds each cell's coefficients. `gradients` are one cell's, by shape function, axis and
    quadrature point, and `dx` the weights of those points.
    """

    def __init__(self, dofs: np.ndarray, fixed: Any, gradients: np.ndarray, dx: np.ndarray) -> None:
        # Numbering by first use keeps the band narrow. All that are fixed become one last number.
        first_use = np.unique(dofs, return_index=True)[1]
        first_use[fixed] = dofs.size
        self.dofs = dofs = np.unique(first_use, return_inverse=True)[1][dofs]
        self.size = size = int(dofs.max())
        rows, columns = dofs[:, :, None], dofs[:, None, :]
        free = (rows < size) & (columns < size)
        if size <= MOST_BANDED:
            band = ((rows - columns) * free).max() + 1
            self._slots = np.where(
                free & (rows >= columns), columns * (band - 1) + rows, size * band
            )
        else:
            keys = np.where(free, columns * size + rows, size**2)
            keys, self._slots = np.unique(keys, return_inverse=True)
            starts = np.searchsorted(keys, size * np.arange(size + 1))
            self._pattern = (keys[:-1] % size).astype(np.int32), starts.astype(np.int32)
        self._gradients = gradients.reshape(len(gradients), -1)
        self._elemental = np.einsum("idq,jdq,q->qij", gradients, gradients, dx).reshape(len(dx), -1)

    def factorise(self, coefficient: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Return the solver for rows of loads. It gives NaN if the coefficient has overflowed."""
        entries = np.bincount(self._slots.ravel(), (coefficient @ self._elemental).ravel())[:-1]
        if self.size <= MOST_BANDED:
            factor, fault = lapack.dpbtrf(entries.reshape(self.size, -1).T, lower=1, overwrite_ab=1)
            if not fault:
                return lambda loads: lapack.dpbtrs(factor, loads.T, lower=1)[0].T
        else:
            matrix = scipy.sparse.csc_array((entries, *self._pattern), shape=(self.size, self.size))
            with contextlib.suppress(RuntimeError):
                factors = scipy.sparse.linalg.splu(
                    matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
                )
                return lambda loads: factors.solve(loads.T).T
        return lambda loads: loads * np.nan

    def assemble(self, elemental: np.ndarray) -> np.ndarray:
        """Return rows of loads, given each one's integrals by cell and shape function."""
        slots = self.dofs + (self.size + 1) * np.arange(len(elemental))[:, None, None]
        return np.bincount(slots.ravel(), elemental.ravel()).reshape(len(elemental), -1)[:, :-1]

    def gradients(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's gradient, by cell, axis and quadrature point."""
        padded = np.zeros((len(rows), self.size + 1))
        padded[:, :-1] = rows
        by_cell = padded.take(self.dofs, axis=1).reshape(-1, len(self._gradients))
        return (by_cell @ self._gradients).reshape(len(rows), len(self.dofs), 2, -1)
