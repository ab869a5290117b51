"""Judge a finished run. It is reported as it is or refused, and never run again."""

import numpy as np

from pymc_unbiased.core.declined import KEPT, NOT_FINITE, OUTLIER, TOO_RARE
from pymc_unbiased.estimators.error_bars import replicate_variances
from pymc_unbiased.estimators.sizing import Sizing

# Under a geometric tail the longest meeting time is a few times the 90% quantile.
LONGEST_MEETING = 50
# One replicate may not outweigh the rest while its squared deviation is this many times what
# separate runs expect of them all. A smaller run is held to the standard of this many.
SURPRISE, FEWEST_COUNTED = 10, 50
# A quantity that only the replicates saw vary needs to do so in this many.
FEWEST_EVENTS = 20


def trapped_chains(sizing: Sizing, times: np.ndarray) -> str | None:
    """Object if the meeting times say that no error bar of the run would hold."""
    usual = max(np.quantile(times, 0.9, method="lower"), sizing.meeting_time)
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
    expected = max(len(values), FEWEST_COUNTED) * replicate_variances(sizing)
    outweighs = (largest > SURPRISE * expected) & (2 * largest >= len(values) * values.var(axis=0))
    # A jump is expected to be seen in few replicates, and the error bar allows for that.
    declined[(declined == KEPT) & outweighs & (expected > 0) & (sizing.jumps == 0)] = OUTLIER
    return declined
