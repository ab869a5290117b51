"""Evaluating many nearby points for finite differences, on a run's workers."""

import math

import numpy as np

from pymc_unbiased.core.correlation import INDEPENDENT
from pymc_unbiased.core.kernel_spec import Gaussian
from pymc_unbiased.core.prior_structure import PriorStructure
from pymc_unbiased.core.target import LOWER, POINT, UPPER, log_densities, points
from pymc_unbiased.tuning.evaluation import BATCH
from pymc_unbiased.tuning.pilots import FINITE, MOST_REFINEMENTS, NARROW, Pilots

# A difference spans this share of the fit's spread, to rise above a solver's own noise.
DIFFERENCE, FIRST_DIFFERENCE = 1e-2, 1e-3
# If doubling a step misses doubling the change by this share, the solver may round. Then these
# shares of the prior's scale are tried, and the last for a few coordinates that changed nothing.
EVEN, LADDER, LONG_STEP, MOST_RETRIED = 0.03, 0.5 ** np.arange(10, 0, -1), 0.1, 16


class Probes:
    """The log density as a smooth function of the position, with the rest of a point held.

    Brackets are all solved alike, since the middle of one jumps between levels. `prior`
    is the Gaussian that stands in for the priors that the prior structure leaves out.
    """

    def __init__(
        self, pilots: Pilots, structure: PriorStructure, state: np.ndarray, prior: Gaussian
    ) -> None:
        problem = pilots.problem
        self.pilots, self.structure, self.size = pilots, structure, problem.continuous
        self.point = points(state, problem.layout.size).copy()
        self.prior = prior
        # The least step in each coordinate. A first fit finds it out for those that follow.
        self.grain, self.seeks_grain = np.zeros(self.size), False
        self._template, self._idle = state.copy(), np.zeros(self.size, bool)
        self._levels = problem.records.first_levels
        if problem.bracketed:
            self._template[POINT + problem.layout.size :] = 0
            self._template[self._levels] = state[self._levels]

    def states(self, positions: np.ndarray, width: float = FINITE) -> np.ndarray:
        states = np.tile(self._template, (len(positions), 1))
        points(states, self.size)[:] = positions
        return self.pilots.narrow(states, width)

    def sharpen(self, state: np.ndarray, width: float = NARROW) -> np.ndarray | None:
        """Refine from now on until the state's bracket is narrow; return it if that changed it."""
        if not state[UPPER] - state[LOWER] > width:
            return None
        (state,) = self.pilots.narrow(state[None], width)
        levels = np.minimum(state[self.pilots.problem.records.next_levels] - 1, MOST_REFINEMENTS)
        if not (levels > self._template[self._levels]).any():
            return None
        self._template[self._levels] = np.maximum(levels, self._template[self._levels])
        return self.states(points(state, self.size)[None])[0]

    def measure(self, states: np.ndarray) -> np.ndarray:
        """Return, for each state, the columns that `derivatives` differentiates."""
        raise NotImplementedError

    def derivatives(self, state: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Return the change in `measure` along each direction: forwards, backwards, or else 0."""
        origin, here = points(state, self.size), self.measure(state[None])
        changes = self._changes(origin + directions, here)
        if (lost := ~np.isfinite(changes).all(axis=1)).any():
            changes[lost] = -self._changes(origin - directions[lost], here)
        return np.where(np.isfinite(changes), changes, 0.0)

    def _changes(self, positions: np.ndarray, here: np.ndarray) -> np.ndarray:
        states = self.states(positions)
        changes = self.measure(states) - here
        changes[~np.isfinite(log_densities(states))] = np.nan
        return changes

    def jacobian(self, state: np.ndarray, gaussian: Gaussian, first: bool = False) -> np.ndarray:
        """Return the gradient of each column of `measure`, as rows, for one solve a coordinate."""
        steps = DIFFERENCE * gaussian._replace(correlation=INDEPENDENT).spread
        # A vague prior says nothing of where the solver is linear.
        unit = np.minimum(self.prior.scale, 1 + abs(points(state, self.size)))
        if first:
            steps = np.minimum(steps, DIFFERENCE * unit) * (FIRST_DIFFERENCE / DIFFERENCE)
        if self.seeks_grain and not self.grain.any():
            self.grain = self._grain(state, steps, unit)
        steps = np.maximum(steps, self.grain)
        grads = self._columns(state, gaussian, steps, np.arange(self.size))
        # An input that is rounded may not have moved at all.
        (still,) = np.nonzero(~grads.any(axis=1) & ~self._idle & (steps < LONG_STEP * unit))
        if self.seeks_grain and 0 < len(still) <= MOST_RETRIED:
            grads[still] = self._columns(state, gaussian, LONG_STEP * unit, still)
            self._idle[still] = ~grads[still].any(axis=1)
            self.grain[still] = np.where(self._idle, 0.0, LONG_STEP * unit)[still]
        return gaussian.correlation.apply(grads.T, inverse=True, transposed=True) / gaussian.scale

    def _columns(
        self, state: np.ndarray, gaussian: Gaussian, steps: np.ndarray, coordinates: np.ndarray
    ) -> np.ndarray:
        parts = []
        for own in np.array_split(coordinates, math.ceil(len(coordinates) / BATCH)):
            lengths = (steps / gaussian.scale)[own, None]
            directions = gaussian.correlation.apply(
                lengths * (own[:, None] == np.arange(self.size))
            )
            parts.append(self.derivatives(state, directions * gaussian.scale) / lengths)
        return np.concatenate(parts)

    def _grain(self, state: np.ndarray, steps: np.ndarray, unit: np.ndarray) -> np.ndarray:
        """Return the steps that best rise above a solver's rounding, or 0 if `steps` do."""
        signs = self.prior.correlation.apply(np.where(np.arange(self.size) % 3, 1.0, -1.0))

        def unevenness(lengths: np.ndarray) -> np.ndarray:
            """How far each step's change is from half that of the next, which is twice as long."""
            changes = self.derivatives(state, signs * lengths)
            misses = np.linalg.norm(changes[1:] - 2 * changes[:-1], axis=1)
            return np.nan_to_num(misses / np.linalg.norm(changes[1:], axis=1), nan=1.0, posinf=1.0)

        if (usual := unevenness(np.array([steps, 2 * steps]))[0]) > EVEN:
            found = unevenness(LADDER[:, None] * unit)
            found = np.maximum(found[:-1], found[1:])
            if found.min() < usual / 2:
                return LADDER[found.argmin() + 1] * unit
        return np.zeros(self.size)
