"""How many replicates to run. A run is never stopped by its own error bar."""

import math

import numpy as np
from numpy.typing import ArrayLike

from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.estimators.truncation.moments import ratio
from pymc_unbiased.estimators.truncation.settings import FEWEST_REPLICATES

SIZE_MARGIN = 1.25
MAX_NUMBERS_HELD = 300_000_000
# Each draw is held with its level, its replicate and its time.
BOOKKEEPING = 3


def size_for(variance: np.ndarray, target_mcse: ArrayLike) -> int:
    """Return the count that meets the target, by the pilot's `variance` and with a margin."""
    worst = min(float(ratio(np.sqrt(variance), np.asarray(target_mcse, float)).max()), 1e100)
    return max(FEWEST_REPLICATES, math.ceil(SIZE_MARGIN * worst**2))


def within_limits(wanted: int, budget: float, mean_cost: float, used: np.ndarray, size: int) -> int:
    """Return as many of the `wanted` as the budget pays for. Refuse too few, or too many."""
    count = int(min(wanted, budget / mean_cost))
    if count < min(wanted, FEWEST_REPLICATES):
        raise InvalidInputError(
            f"After the pilot, the budget pays for {max(count, 0)} replicates of mean cost "
            f"{mean_cost:.3g}, too few for an error bar. Raise it by at least "
            f"{min(wanted, FEWEST_REPLICATES) * mean_cost - budget:,.0f}."
        )
    most = int(MAX_NUMBERS_HELD / ((size + BOOKKEEPING) * (1 + used.sum())))
    if count > most:
        raise InvalidInputError(
            f"This needs {count:.3g} replicates, and at most {most:,} of this size are held in "
            "memory. Ask for less precision or fewer quantities, or average several runs."
        )
    return count
