"""Standard errors that allow for what a run of its size cannot have seen."""

import numpy as np

from pymc_unbiased.estimators.planning import Sizing

# An event of probability 3 / n goes unseen in n effective draws once in twenty runs. It would
# move an integer quantity by about 1, and another by a few standard deviations.
UNSEEN_STEP, UNSEEN_SPREAD = 1.5, 2.5


def standard_errors(
    values: np.ndarray, sizing: Sizing, iterations: int, stepped: np.ndarray
) -> np.ndarray:
    """Return the replicates' standard errors, or the reach of unseen events if that is more."""
    effective = iterations / max(sizing.plain_slowness, 1.0)
    reach = UNSEEN_SPREAD * np.sqrt(sizing.variance)
    whole = (sizing.variance[stepped] == 0) | np.all(abs(values[:, stepped]) < np.inf, axis=0)
    reach[stepped] = np.where(whole, np.maximum(reach[stepped], UNSEEN_STEP), reach[stepped])
    seen = values.std(axis=0, ddof=1) / np.sqrt(len(values))
    return np.maximum(seen, reach / effective)


def effective_sizes(sizing: Sizing, mcse: np.ndarray) -> np.ndarray:
    """Return how many independent draws would give each standard error; inf for a constant."""
    varies = (sizing.variance > 0) & (mcse > 0)
    return np.divide(sizing.variance, mcse**2, out=np.full(len(mcse), np.inf), where=varies)
