"""Standard errors that allow for what a run of its size cannot have seen."""

import numpy as np

from pymc_unbiased.estimators.sizing import Sizing

# An event of probability 3 / n goes unseen in n effective draws once in twenty runs, so an
# event that was never seen gets a standard error of half that.
UNSEEN_EVENT = 1.5


def standard_errors(
    values: np.ndarray, sizing: Sizing, iterations: int, stepped: np.ndarray
) -> np.ndarray:
    """Return the replicates' standard errors, but no less than one unseen excursion would add."""
    reach = sizing.reach.copy()
    reach[stepped] = np.where(reach[stepped] > 0, reach[stepped], UNSEEN_EVENT)
    seen = values.std(axis=0, ddof=1) / np.sqrt(len(values))
    effective = iterations / max(sizing.plain_slowness, 1.0)
    return np.maximum(seen, np.maximum(reach / effective, sizing.hidden))


def effective_sizes(sizing: Sizing, mcse: np.ndarray) -> np.ndarray:
    """Return how many independent draws would give each standard error; inf for a constant."""
    varies = (sizing.variance > 0) & (mcse > 0)
    return np.divide(sizing.variance, mcse**2, out=np.full(len(mcse), np.inf), where=varies)
