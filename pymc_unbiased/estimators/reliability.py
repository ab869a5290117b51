"""Judge a finished run. It is reported as it is or refused, and never run again."""

import numpy as np

from pymc_unbiased.core.target import Problem
from pymc_unbiased.estimators.sizing import Sizing

# Under a geometric tail the longest meeting time is a few times the 90% quantile.
LONGEST_MEETING = 50
# One replicate may not hold this share of a variance that is this many times the expected one.
LARGEST_SHARE, SURPRISE = 0.5, 20
FEWEST_TO_JUDGE = 50


def doubt(
    problem: Problem, sizing: Sizing, values: np.ndarray, times: np.ndarray, mcse: np.ndarray
) -> str | None:
    """Return why the error bars would not hold, if there is a reason."""
    if len(values) < FEWEST_TO_JUDGE:
        return None
    usual = np.quantile(times, 0.9)
    if times.max() > LONGEST_MEETING * (usual + 2):
        return (
            f"Meeting times are heavy-tailed: most pairs met within {usual:.0f} iterations, but "
            f"one took {times.max():,}. Chains get trapped, as in a funnel or a lesser mode, so "
            "the error bars would not hold. Non-centre the model or use firmer priors."
        )
    expected = np.full(len(mcse), np.inf)
    varies = sizing.variance > 0
    expected[varies] = sizing.ratios * sizing.variance[varies] / len(values)
    # A rare event is expected to be seen in few replicates, and has an error bar for that.
    expected[problem.stepped] = np.inf
    (surprising,) = np.nonzero(mcse**2 > SURPRISE * expected)
    squares = (values[:, surprising] - values[:, surprising].mean(axis=0)) ** 2
    ruled = surprising[squares.max(axis=0) > LARGEST_SHARE * squares.sum(axis=0)]
    if len(ruled):
        return (
            f"The replicates of {problem.quantities.label(int(ruled[0]))} are heavy-tailed: one "
            "outweighs all the rest, so its error bar would not hold. Leave it out or estimate "
            "its logarithm; if you set `burn_in`, `lag` or `length`, raise them."
        )
    return None
