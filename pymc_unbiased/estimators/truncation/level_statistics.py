"""What the draws of each level show, and whether they shrink fast enough."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from pymc_unbiased.estimators.truncation.draws import Increments
from pymc_unbiased.estimators.truncation.laws import law_rate
from pymc_unbiased.estimators.truncation.moments import (
    Moments,
    fit_rate,
    growth_rate,
    last_level,
    overall,
    shrink_rate,
)
from pymc_unbiased.execution.run import Arrays

STANDARD_ERRORS = 3.0
# β must beat γ by this fraction: any nearer, and the variance lies in levels that no run visits.
MARGIN = 0.1
# What a rate may lack at finite levels of its limit.
RATE_SLACK = 0.1
REMEDIES = (
    "Use a method of higher order or couple neighbouring levels more tightly, start from a finer "
    "level 0, or check `cost`."
)


class LevelStatistics:
    """The draws of each level, and the rates that they show.

    `values` are shaped (draw, quantity). `costs` and `seconds` are those of one draw by level.
    """

    def __init__(
        self, draws: Sequence[Arrays], cost: Callable[[int], float], increments: Increments
    ) -> None:
        self.first_level, self.layout = increments.first_level, increments.layout
        self.values = values = [level["value"] for level in draws]
        self.costs = costs = _costs(draws, cost)
        self.seconds = np.array([x["seconds"].mean() if len(x["value"]) else np.nan for x in draws])
        self.moments = Moments.of(values)
        self.cost = float(costs @ self.moments.draws)
        self.growth = growth_rate(costs)
        self.rates = shrink_rate(self.moments)
        self._overall = overall(values, self.moments, costs)
        self.events = self._overall.events[:, 0]  # by level, the draws that are not all zero
        self.deepest = int(last_level(self._overall.is_informative)[0])
        rate, error = shrink_rate(self._overall)
        self.rate, self.rate_error = float(rate[0]), float(error[0])
        # Among many quantities, some look bad by chance.
        self.allowance = math.sqrt(STANDARD_ERRORS**2 + 2 * math.log(self.layout.size))
        self._highest = self.rates.value + self.allowance * self.rates.error

    def slowest_rate(self) -> float:
        """The overall β, unless one quantity is clearly slower."""
        slower = self._highest < self.rate
        return float((self.rates.value + self.rates.error)[slower].min(initial=self.rate))

    def rate_refusal(
        self, needed: float, *, proof: float = 0, from_law: bool = False
    ) -> str | None:
        """Object if β is clearly below `needed`, or not `proof` standard errors above it."""
        worst = int(self._highest.argmin())
        if self._highest[worst] < needed - (0 if proof else RATE_SLACK * needed):
            subject = f"The increments of `{self.layout.label(worst)}`"
            rate, error = self.rates.value[worst], self.rates.error[worst]
        elif proof and not self.rate - proof * self.rate_error > needed:
            subject, rate, error = "The increments", self.rate, self.rate_error
        else:
            return None
        found = (
            f"up to level {self.first_level + self.deepest}, their mean square falls at rate "
            f"{rate:z.2f} ± {error:.2f} and their cost grows at rate {self.growth:.2f}, in "
            "powers of 2 a level"
        )
        if from_law:
            return (
                f"{subject} shrink more slowly than the law of the truncation level, so the "
                f"variance is infinite: {found}, but the law falls at rate {needed:.2f}. Give a "
                f"`law` whose rate lies between the two. {REMEDIES}"
            )
        return (
            f"{subject} do not clearly shrink faster than their cost grows: {found}. Unless the "
            f"first rate is higher, no law makes both variance and cost finite. {REMEDIES} If you "
            "can prove that it is higher, give a `law` whose rate lies between the two."
        )

    def law_refusal(self, survival: np.ndarray) -> str | None:
        """Object if the increments clearly shrink more slowly than cost grows or the law falls."""
        return self.rate_refusal(self.growth) or self.rate_refusal(
            law_rate(survival), from_law=True
        )

    def is_slowing(self) -> bool:
        """Say whether β falls with depth, so quickly that it may sink below the law's rate."""
        middle = (self.deepest + 1) // 2
        early, early_error, _ = fit_rate(self._overall, max(1, middle // 2), middle)
        late, late_error, _ = fit_rate(self._overall, middle, self.deepest)
        most = late + STANDARD_ERRORS * np.hypot(early_error, late_error)
        if not (math.isfinite(self.rate) and 0 < most < early):
            return False
        return bool(late * (late / early) ** 2 < (late + self.growth) / 2)

    def may_hide_changes(self) -> np.ndarray:
        """By quantity, whether the last levels agree, or level 0 alone has never varied."""
        moments = self.moments
        is_unmeasured = np.isinf(self.rates.value) | np.isinf(self.rates.error)
        is_flat = (moments.second[-1] == 0) & (is_unmeasured | ~moments.is_sparse)
        return is_flat | (moments.variance[0] == 0) & moments.variance.any(axis=0)


def _costs(draws: Sequence[Arrays], cost: Callable[[int], float]) -> np.ndarray:
    """Prefer the costs that the draws report, and scale the stated ones to them elsewhere."""
    costs, factor = [], 1.0
    for level, drawn in enumerate(draws):
        if len(drawn.get("cost", ())):
            factor = drawn["cost"].mean() / cost(level)
        costs.append(factor * cost(level))
    return np.array(costs)
