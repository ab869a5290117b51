"""The stated cost of one draw or solve at each level."""

from collections.abc import Callable

from pymc_unbiased.core.checks import positive_number


def doubling_cost(level: int) -> float:
    return 2.0**level


def checked_cost(cost: Callable[[int], float], level: int) -> float:
    return positive_number(f"cost({level})", cost(level))
