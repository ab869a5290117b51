"""Evaluating many nearby points for finite differences, on a run's workers."""

import numpy as np

from pymc_unbiased.core.correlation import INDEPENDENT
from pymc_unbiased.core.kernel_spec import Gaussian
from pymc_unbiased.core.prior_structure import PriorStructure
from pymc_unbiased.core.target import LOWER, POINT, UPPER, log_densities, points
from pymc_unbiased.core.transport import IDENTITY
from pymc_unbiased.tuning.evaluation import BATCH, evaluate_widely
from pymc_unbiased.tuning.pilots import MOST_REFINEMENTS, NARROW, Pilots

# A difference spans this share of the fit's spread, to rise above a solver's own noise.
DIFFERENCE, FIRST_DIFFERENCE = 1e-2, 1e-3


class Probes:
    """The log density as a smooth function of the position, with the rest of a point held.

    Brackets are all refined equally often, since the middle of one jumps between levels. `prior`
    is the Gaussian that stands in for the priors that the prior structure leaves out.
    """

    def __init__(
        self,
        pilots: Pilots,
        structure: PriorStructure,
        state: np.ndarray,
        prior: Gaussian,
        refinements: int = 0,
    ) -> None:
        problem = pilots.problem
        self.pilots, self.structure, self.size = pilots, structure, problem.continuous
        self.point = points(state, problem.layout.size).copy()
        self.prior, self.refinements = prior, refinements
        self._template = state.copy()
        if problem.bracketed:
            self._template[POINT + problem.layout.size :] = 0

    def states(self, positions: np.ndarray) -> np.ndarray:
        pilots, states = self.pilots, np.tile(self._template, (len(positions), 1))
        points(states, self.size)[:] = positions
        found = evaluate_widely(pilots.run, pilots.phase, states, IDENTITY, self.refinements, 0.0)
        pilots.charge(found.tally)
        return found.states

    def sharpen(self, state: np.ndarray, width: float = NARROW) -> np.ndarray | None:
        """Refine from now on until the state's bracket is narrow; return it if that changed it."""
        sharper = None
        while state[UPPER] - state[LOWER] > width and self.refinements < MOST_REFINEMENTS:
            self.refinements += 1
            sharper = state = self.states(points(state, self.size)[None])[0]
        return sharper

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
        steps = DIFFERENCE * gaussian._replace(correlation=INDEPENDENT).spread / gaussian.scale
        if first:
            # A vague prior says nothing of where the solver is linear.
            reach = (1 + abs(points(state, self.size))) / gaussian.scale
            steps = np.minimum(steps, DIFFERENCE * reach) * (FIRST_DIFFERENCE / DIFFERENCE)
        parts = []
        for start in range(0, self.size, BATCH):
            own = steps[start : start + BATCH, None]
            directions = gaussian.correlation.apply(own * np.eye(len(own), self.size, start))
            parts.append(self.derivatives(state, directions * gaussian.scale) / own)
        grads = np.concatenate(parts).T
        return gaussian.correlation.apply(grads, inverse=True, transposed=True) / gaussian.scale
