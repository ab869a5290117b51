"""Error bars that allow for what a run cannot have seen, and the cases in which none holds.

A finished run is reported as it is or refused, and never run again.
"""

import numpy as np

from pymc_unbiased.core.declined import KEPT, NOT_FINITE, OUTLIER, TOO_RARE
from pymc_unbiased.estimators.sizing import FEWEST_REPLICATES, Sizing

# An event of probability 3 / n goes unseen in n effective draws once in twenty runs, so an
# event that was never seen gets a standard error of half that.
UNSEEN_EVENT = 1.5
# Under a geometric tail the longest meeting time is a few times this quantile.
USUAL_MEETING, LONGEST_MEETING = 0.9, 50
# One replicate may not outweigh the rest while its squared deviation is this many times what
# separate runs expect of them all. A smaller run is held to the standard of this many.
SURPRISE, FEWEST_COUNTED = 10, 50
# A quantity that only the replicates saw vary needs to do so in this many.
FEWEST_EVENTS = 20


def standard_errors(seen: np.ndarray, sizing: Sizing, iterations: int) -> np.ndarray:
    """Widen the replicates' own standard errors by what rare values would add."""
    effective = iterations / sizing.autocorrelation_time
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
    variance = sizing.variance + sizing.jumps**2 * sizing.autocorrelation_time / iterations
    return float((variance[varies] / mcse[varies] ** 2).min(initial=np.inf))


def trapped_chains(sizing: Sizing, times: np.ndarray) -> str | None:
    """Object if the meeting times say that no error bar of the run would hold."""
    usual = max(np.quantile(times, USUAL_MEETING, method="lower"), sizing.meeting_time)
    if times.max() <= LONGEST_MEETING * (usual + 2):
        return None
    return (
        f"Meeting times are heavy-tailed: most pairs met within {usual:.0f} iterations, but "
        f"one took {times.max():,}. Chains get trapped, as in a funnel or a lesser mode, so "
        "the error bars would not hold. Non-centre the model or use firmer priors."
    )


def judge_quantities(sizing: Sizing, values: np.ndarray) -> np.ndarray:
    """Return why each quantity is declined, now that its replicates are known."""
    declined = sizing.declined.copy()
    (rare,) = np.nonzero(declined == TOO_RARE)
    differs = ~np.isclose(values[:, rare], np.median(values[:, rare], axis=0), rtol=1e-9, atol=0)
    declined[rare[differs.sum(axis=0) >= FEWEST_EVENTS]] = KEPT
    declined[(declined == KEPT) & ~np.isfinite(values).all(axis=0)] = NOT_FINITE
    mean = values.mean(axis=0)
    largest = np.maximum(values.max(axis=0) - mean, mean - values.min(axis=0)) ** 2
    # A quantity whose rare excursions the survey missed may be as slow as the slowest that it saw.
    expected = max(len(values), FEWEST_COUNTED) * sizing.variance * sizing.ratios.max(initial=0)
    outweighs = (largest > SURPRISE * expected) & (2 * largest >= len(values) * values.var(axis=0))
    # A jump is expected to be seen in few replicates, and the error bar allows for that.
    declined[(declined == KEPT) & outweighs & (expected > 0) & (sizing.jumps == 0)] = OUTLIER
    return declined
