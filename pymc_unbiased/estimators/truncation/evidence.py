"""Whether the draws of each level support an estimate with an honest error bar."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.stats import genpareto

from pymc_unbiased.core.layout import Layout
from pymc_unbiased.estimators.truncation.moments import (
    Moments,
    fit_rate,
    growth_rate,
    last_level,
    overall,
    ratio,
    shrink_rate,
)

STANDARD_ERRORS = 3.0
# β must beat γ by this fraction: any nearer, and the variance lies in levels that no run visits.
MARGIN = 0.1
# What a rate may lack at finite levels of its limit.
RATE_SLACK = 0.1
MIN_TAIL_DRAWS = 200
REMEDIES = (
    "Use a method of higher order or couple neighbouring levels more tightly, start from a finer "
    "level 0, or check `cost`."
)


class Evidence:
    """The draws of each level, shaped (draw, quantity), and the rates that they show.

    `costs` gives the cost of one draw at each level.
    """

    def __init__(
        self, values: Sequence[np.ndarray], costs: np.ndarray, layout: Layout, first_level: int = 0
    ) -> None:
        self.first_level = first_level
        self.values, self.costs, self.layout = values, costs, layout
        self.moments = Moments.of(values)
        self.growth = growth_rate(costs)
        self.rates = shrink_rate(self.moments)
        self._overall = overall(values, self.moments, costs)
        self.deepest = int(last_level(self._overall.is_informative)[0])
        rate, error = shrink_rate(self._overall)
        self.rate, self.rate_error = float(rate[0]), float(error[0])
        # Among many quantities, some look bad by chance.
        self._allowance = math.sqrt(STANDARD_ERRORS**2 + 2 * math.log(layout.size))
        self._highest = self.rates.value + self._allowance * self.rates.error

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
            f"{rate + 0.0:.2f} ± {error:.2f} and their cost grows at rate {self.growth:.2f}, in "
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

    def is_slowing(self) -> bool:
        """Say whether β falls with depth, so quickly that it may sink below the law's rate."""
        middle = (self.deepest + 1) // 2
        early, early_error, _ = fit_rate(self._overall, max(1, middle // 2), middle)
        late, late_error, _ = fit_rate(self._overall, middle, self.deepest)
        most = late + STANDARD_ERRORS * np.hypot(early_error, late_error)
        if not (math.isfinite(self.rate) and 0 < most < early):
            return False
        return bool(late * (late / early) ** 2 < (late + self.growth) / 2)

    def may_hide_events(self) -> bool:
        """Say whether the levels seem to agree only because they seldom differ."""
        is_unmeasured = self.rate == math.inf and self._overall.is_sparse[0] and self.deepest < 2
        return bool(is_unmeasured or not self.moments.second.any())

    def tail_refusal(self, used: np.ndarray, fewest: int = MIN_TAIL_DRAWS) -> str | None:
        """Object if a level that matters has tails too heavy for a variance.

        Weighted replicates are heavy-tailed by design, so only single levels are judged.
        """
        shares = self.moments.variance / used[: len(self.values), None]
        shares = ratio(shares, shares.sum(axis=0))
        for level, draws in enumerate(self.values):
            if len(draws) < fewest:
                continue
            for position in np.flatnonzero(shares[level] > 0.1).tolist():
                if shape := _infinite_variance_shape(draws[:, position], self._allowance):
                    return (
                        f"The increment of `{self.layout.label(position)}` at level "
                        f"{self.first_level + level} has tails too heavy for an error bar: their "
                        f"Pareto shape is {shape:.2f}, and "
                        "from 0.5 the variance is infinite. Estimate a bounded or logarithmic "
                        "function of it instead or, if its large values are merely rare, use more "
                        "`replicates`."
                    )
        return None


def _infinite_variance_shape(draws: np.ndarray, allowance: float) -> float | None:
    """Return the Pareto shape of the tail, if a few draws rule and it is clearly above 0.5."""
    sizes = np.abs(draws - np.median(draws))
    sizes = np.sort(sizes[sizes > 1e-9 * sizes.max()] / (sizes.max() or 1))
    if len(sizes) < MIN_TAIL_DRAWS or (sizes**2).sum() ** 2 > 20 * (sizes**4).sum():
        return None
    tail = int(3 * math.sqrt(len(sizes)))
    excess = sizes[-tail:] / sizes[-tail - 1]
    # Hill's estimate is precise but too high for light tails; the likelihood's is the reverse.
    hill = np.log(excess).mean()
    if hill < 0.5 + allowance * 0.5 / math.sqrt(tail):
        return None
    shape = genpareto.fit(excess - 1, hill, floc=0, scale=hill)[0]
    # Tails with every moment, such as the lognormal's, show shapes near 0.3.
    return float(shape) if shape > max(0.55, 0.3 + allowance * 1.35 / math.sqrt(tail)) else None
