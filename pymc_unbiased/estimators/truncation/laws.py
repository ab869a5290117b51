"""Laws of the truncation level N, held as tables of P(N ≥ level)."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq, isotonic_regression

from pymc_unbiased.core.checks import positive_number
from pymc_unbiased.core.errors import InvalidInputError, UnbiasedError

SCHEMES = ("single_term", "independent_sum", "coupled_sum")
MAX_LEVEL = 10_000
# No uniform double is this small, so a table may stop here.
NEVER = 2.0**-64
# No run that fits in memory can expect to meet a level this rare.
OUT_OF_REACH = 1e-12

type Law = float | Callable[[int], float]


def tabulate_law(law: Law, scheme: str, finest_level: int | None = None) -> np.ndarray:
    """Check a user's law, a ratio or a function, and return its table."""
    if not callable(law) and positive_number("law", law, 1) == 1:
        raise InvalidInputError("As a ratio, `law` must be below 1.")
    table = [1.0]
    for level in range((MAX_LEVEL + 1 if finest_level is None else finest_level) + 1):
        value = law(level) if callable(law) else float(law) ** level
        value = positive_number(f"law({level})", value, 1 + 1e-9)
        if level == 0 and value < 1 - 1e-9:
            raise InvalidInputError(f"`law(level)` is P(N ≥ level), so law(0) is 1, not {value}.")
        if level > 0:
            if value > table[-1] or (value == table[-1] and scheme == "single_term"):
                raise InvalidInputError(
                    f"`law(level)` is P(N ≥ level) and must fall, but goes from {table[-1]} to "
                    f"{value} at level {level}."
                )
            table.append(value)
        if value < NEVER:
            break
    return np.array(table)


def use_probabilities(survival: np.ndarray, scheme: str) -> np.ndarray:
    """Return the probability that a replicate draws each level's increment."""
    return survival - np.append(survival[1:], 0.0) if scheme == "single_term" else survival


def law_rate(survival: np.ndarray) -> float:
    """Return r in P(N ≥ level) ∝ 2**(-r·level), as deep as any run could go."""
    level = max(1, int(np.sum(survival > OUT_OF_REACH)) - 1)
    return float(np.log2(survival[level - 1] / survival[level])) if len(survival) > 1 else 0.0


def draw_levels(survival: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    levels = np.searchsorted(-survival, -(1.0 - rng.random(count)), side="right") - 1
    if levels.max() > MAX_LEVEL:
        raise UnbiasedError(
            f"A replicate needs a level beyond {MAX_LEVEL:,}, and cannot be dropped without bias. "
            "Use a `law` that falls faster, or put more refinement into each level."
        )
    return levels


def optimal_sum_law(weights: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Minimise Σ weights/F × Σ costs·F over falling F with F[0] = 1 (Rhee and Glynn 2015)."""
    pooled = isotonic_regression(weights / costs, weights=costs, increasing=False).x
    return np.sqrt(pooled / pooled[0])


def optimal_single_term_law(
    second: np.ndarray, costs: np.ndarray, mean_square: float
) -> np.ndarray:
    """Minimise (Σ second/p − mean_square) × Σ costs·p over probabilities p."""

    def law(log_price: float) -> np.ndarray:
        return np.sqrt(second / (mean_square + np.exp(log_price) * costs))

    highest = 2 * np.log(np.sqrt(second / costs).sum()) + 1
    log_price = highest - 60
    if law(log_price).sum() > 1:
        log_price = brentq(lambda value: law(value).sum() - 1, log_price, highest)
    return law(log_price) / law(log_price).sum()


def continued(values: np.ndarray, rate: float, finest_level: int | None) -> np.ndarray:
    """Extend probabilities by a factor 2**-rate a level, as far as a level can be drawn."""
    last = MAX_LEVEL + 1 if finest_level is None else finest_level
    needed = np.ceil(np.log2(values[-1] / NEVER) / max(rate, 1e-9)) + 1
    steps = np.arange(1, min(needed, last + 1 - len(values)) + 1)
    return np.append(values, values[-1] * 2.0 ** (-rate * steps))


def no_steeper(
    survival: np.ndarray, levels: int, rate: float, finest_level: int | None
) -> np.ndarray:
    """Raise a law wherever, after its first `levels`, it has fallen faster than `rate`."""
    floor = continued(survival[:levels], rate, finest_level)
    size = max(len(floor), len(survival))
    return np.maximum(*(np.pad(law, (0, size - len(law))) for law in (floor, survival)))
