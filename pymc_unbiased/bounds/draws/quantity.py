"""One scalar quantity's draws, and the form of a bound on it."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymc_unbiased.bounds.draws.pareto import exceedances, pareto_shape, shape_limits, tail_size
from pymc_unbiased.bounds.draws.regression import Fit, Regression
from pymc_unbiased.bounds.gibbs import Budget, Tilt, worst_tilt
from pymc_unbiased.bounds.mixing import autocorrelation_time

# This many independent draws on the largest value mark it as the edge of the support.
_EDGE_DRAWS = 25


class Side(NamedTuple):
    """One side of a bound, with its diagnostics. Figures that do not apply are NaN."""

    value: float
    mcse: float = math.nan
    reliable: bool = True
    ess: float = math.nan
    tail_shape: float = math.nan
    weight_shape: float = math.nan
    draws_needed: float = math.nan
    reason: str = ""

    def negated(self) -> "Side":
        return self._replace(value=0.0 - self.value)

    def refused(self, edge: float, reason: str, draws_needed: float = math.nan) -> "Side":
        """Fall back on `edge`, which holds whatever the draws have missed."""
        if math.isfinite(draws_needed):
            draws_needed = float(f"{draws_needed * 1.05:.2g}")
            shown = f"{draws_needed:,.0f}" if draws_needed < 1e9 else f"{draws_needed:.1e}"
            reason += f"; it needs {shown} draws or more"
        return self._replace(
            value=edge, mcse=math.nan, reliable=False, draws_needed=draws_needed, reason=reason
        )


class Bounds(NamedTuple):
    """A statistic under the baseline, and its range within one budget."""

    estimate: float
    lower: Side
    upper: Side


def nested(found: Sequence[Bounds], budgets: Sequence[float]) -> list[Bounds]:
    """Carry a side on to each larger budget whose own estimate is narrower."""
    ordered, result = np.argsort(budgets), list(found)
    for smaller, larger in itertools.pairwise(ordered):
        (_, low, high), (estimate, lower, upper) = result[smaller], result[larger]
        result[larger] = Bounds(
            estimate,
            low if low.value < lower.value else lower,
            high if high.value > upper.value else upper,
        )
    return result


@dataclass
class Quantity:
    """Finite draws shaped (chain, draw), and what else is known of them.

    `unbiased` is a better estimate of the mean, with its standard error. `mixing` gives the
    autocorrelation time to assume if the draws never vary. With `given`, the draws may be
    reweighted only by a function of its variables.
    """

    draws: np.ndarray
    low: float = -math.inf
    high: float = math.inf
    is_event: bool = False
    unbiased: tuple[float, float] | None = None
    mixing: Callable[[], float] = field(default=lambda: 1.0)
    given: Regression | None = None
    whole: "Quantity | None" = field(
        default=None, init=False
    )  # the one that it was `perturbed` from

    @cached_property
    def values(self) -> np.ndarray:
        return self.draws.ravel()

    @cached_property
    def top(self) -> float:
        return float(self.values.max())

    @cached_property
    def is_constant(self) -> bool:
        return self.top == self.values.min()

    @cached_property
    def draws_mean(self) -> float:
        return self.top if self.is_constant else float(self.values.mean())

    @cached_property
    def sd(self) -> float:
        unit = float(np.ptp(self.values)) or 1.0
        return unit * float(((self.values - self.draws_mean) / unit).std())

    @cached_property
    def standardised(self) -> np.ndarray:
        return (self.values - self.draws_mean) / self.sd

    @cached_property
    def mean(self) -> float:
        """The best estimate of the mean, kept inside the support."""
        best = self.unbiased[0] if self.unbiased else self.draws_mean
        return min(max(best, self.low), self.high)

    @cached_property
    def autocorr_time(self) -> float:
        """Draws per independent draw; antithetic chains count as no better than independent."""
        return self.mixing() if self.is_constant else max(autocorrelation_time(self.draws), 1.0)

    @cached_property
    def excess(self) -> np.ndarray:
        return exceedances(self.values, tail_size(self.values.size, self.autocorr_time))

    @cached_property
    def tail_shape(self) -> float:
        return pareto_shape(self.excess)

    @cached_property
    def shape_limits(self) -> tuple[float, float]:
        return shape_limits(self.values, self.autocorr_time)

    @property
    def lacks_mean(self) -> bool:
        """Whether the draws fail to show that a heavy upper tail has a mean."""
        # Few draws cannot show that even for a normal, so the shape must be three errors above 0.
        return self.tail_shape * math.sqrt(self.excess.size) > 3 and self.shape_limits[0] >= 1

    @cached_property
    def piles_up_at_top(self) -> bool:
        return bool(np.sum(self.values == self.top) >= _EDGE_DRAWS * self.autocorr_time)

    @cached_property
    def fit(self) -> Fit:
        """All of the standardised quantity that a reweighting can act on."""
        return self.given.fit(self.standardised) if self.given else Fit(self.standardised, 0.0)

    @cached_property
    def mirror(self) -> "Quantity":
        """The negated quantity, whose upper side is this one's lower side."""
        if self.whole:
            mirror = self.whole.mirror.perturbed(self.given)
        else:
            unbiased = self.unbiased and (-self.unbiased[0], self.unbiased[1])
            mirror = replace(
                self, draws=-self.draws, low=-self.high, high=-self.low, unbiased=unbiased
            )
            mirror.autocorr_time = self.autocorr_time
        if self.given and not self.is_constant:
            mirror.fit = self.fit._replace(values=-self.fit.values)
        return mirror

    def perturbed(self, given: Regression | None) -> "Quantity":
        """The same draws, which only a function of the variables of `given` may reweight."""
        perturbed = replace(self)
        # Its fit and its mirror are its own, and all else that is known of the draws is shared.
        known = {name: x for name, x in vars(self).items() if name not in ("fit", "mirror")}
        vars(perturbed).update(known, given=given, whole=self, autocorr_time=self.autocorr_time)
        return perturbed

    def derived(
        self, values: np.ndarray, low: float = -math.inf, high: float = math.inf
    ) -> "Quantity":
        """A function of the same draws."""
        return Quantity(values.reshape(self.draws.shape), low, high, given=self.given)

    def tilt(self, budget: Budget) -> Tilt:
        """The reweighting that raises the mean most. With `given`, it is in units of the fit."""
        if self.given and not self.is_constant:
            return worst_tilt(self.fit.values, budget.kl, max_ratio=budget.max_ratio)
        cap = budget.closed_form_ratio if self.is_event else budget.max_ratio
        return worst_tilt(self.values, budget.kl, max_ratio=cap)
