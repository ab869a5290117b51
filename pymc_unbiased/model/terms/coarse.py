"""A record that either a solver or its corrected coarse approximation may fill."""

from typing import Any

import numpy as np

from pymc_unbiased.core.correction import CORRECTIONS
from pymc_unbiased.model.terms.refinement import INPUTS, SOLVED, SOURCE, Recorded


class CoarseRecorded(Recorded):
    """Its SOURCE is 0 for a true solve, and otherwise names a correction; see `core.correction`."""

    def __init__(self, offset: int, *arguments: Any) -> None:
        """The record lies at `offset` in a state."""
        super().__init__(*arguments)
        self.has_vjp |= self.term.coarse.vjp is not None
        self.known = slice(offset + INPUTS, offset + self.size)
        self.found = slice(offset + self.results.start, offset + self.size)
        self._latest: tuple[Any, ...] = (0,)

    def __call__(self, record: np.ndarray) -> None:
        if not record[SOURCE]:
            super().__call__(record)
            return
        self.term.coarse.solve(record, self.inputs, self.outputs)
        if np.isfinite(results := record[self.results]).all():
            shift, left, right = self._correction(record)
            results += shift + left @ record[INPUTS:] @ right

    def pull_back(self, record: np.ndarray, weights: np.ndarray, gradient: np.ndarray) -> None:
        """Without a `vjp` the gradient is NaN, for which the kernels take differences."""
        if (self.term.coarse if record[SOURCE] else self.term).vjp is None or not record[SOLVED]:
            gradient[:] = np.nan
        elif not record[SOURCE]:
            super().pull_back(record, weights, gradient)
        else:
            _, left, right = self._correction(record)
            added = np.zeros(len(record))
            added[INPUTS:] = right @ weights[self.results] @ left
            layout = self.inputs, self.outputs
            self.term.coarse.differentiate(record, weights + added, gradient, *layout)
            gradient += added

    def _correction(self, record: np.ndarray) -> tuple[np.ndarray, ...]:
        if (latest := self._latest)[0] != record[SOURCE]:
            left, right = CORRECTIONS[int(record[SOURCE])]
            left, right = left[1:, self.known].copy(), right[:, self.found].copy()
            latest = self._latest = record[SOURCE], right[0], left, right[1:]
        return latest[1:]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_latest": (0,)}
