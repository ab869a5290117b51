"""Standard errors that allow for what a run of its size cannot have seen."""

import numpy as np

from pymc_unbiased.estimators.sizing import FEWEST_REPLICATES, Sizing

# An event of probability 3 / n goes unseen in n effective draws once in twenty runs, so an
# event that was never seen gets a standard error of half that.
UNSEEN_EVENT = 1.5


def standard_errors(seen: np.ndarray, sizing: Sizing, iterations: int) -> np.ndarray:
    """Widen the replicates' own standard errors by what rare values would add."""
    effective = iterations / max(sizing.plain_autocorrelation_time, 1.0)
    with_jumps = np.hypot(seen, UNSEEN_EVENT * sizing.jumps / effective)
    return np.maximum(with_jumps, np.maximum(sizing.reach / effective, sizing.hidden))


def replicate_variances(sizing: Sizing) -> np.ndarray:
    """Return the variance that separate runs expect of a replicate."""
    expected = sizing.variance.copy()
    expected[expected > 0] *= sizing.ratios
    return expected


def pooled_errors(values: np.ndarray, sizing: Sizing) -> np.ndarray:
    """Return the standard errors of the mean, with separate runs making up for few replicates."""
    count = len(values)
    borrowed = max(FEWEST_REPLICATES - count, 0)
    squares = count * values.var(axis=0) + borrowed * replicate_variances(sizing)
    return np.sqrt(squares / (count - 1 + borrowed) / count)


def least_effective_size(sizing: Sizing, mcse: np.ndarray, iterations: int) -> float:
    """Return how many independent draws would give the worst standard error; inf for constants."""
    varies = (sizing.variance > 0) & (mcse > 0)
    # A jump that the error bar allows for is part of the variance too.
    variance = (
        sizing.variance + sizing.jumps**2 * max(sizing.plain_autocorrelation_time, 1.0) / iterations
    )
    return float((variance[varies] / mcse[varies] ** 2).min(initial=np.inf))
