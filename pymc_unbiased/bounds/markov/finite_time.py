"""Intervals for a time average that hold at every finite time.

They rest on the inequality of Wu (2000), "A deviation inequality for non-reversible Markov
processes".
"""

import math
from dataclasses import dataclass

import numpy as np

from pymc_unbiased.bounds.explicit.concentration import Interval, bernstein_shift
from pymc_unbiased.core.checks import (
    finite_number,
    non_negative_number,
    positive_number,
    whole_number,
)
from pymc_unbiased.core.errors import InvalidInputError


@dataclass(frozen=True)
class Tail:
    """The constants of one Bernstein inequality for a centred quantity f and for -f:

    ``log E exp(c ∫f) ≤ log_start_norm + c·offset + T·variance·c² / (2 (1 - scale·c))``
    """

    variance: float
    scale: float
    log_start_norm: float = 0.0
    offset: float = 0.0

    def _log_factor(self, ci_prob: float) -> float:
        return self.log_start_norm + math.log(2 / (1 - ci_prob))

    def half_width(self, time: float, ci_prob: float) -> float:
        shift = bernstein_shift(self.variance, self.scale, self._log_factor(ci_prob) / time)
        return shift + self.offset / time

    def run_length(self, half_width: float, ci_prob: float) -> float:
        log_factor = self._log_factor(ci_prob)
        diffusive = math.sqrt(self.variance * log_factor / 2) / half_width
        direct = math.sqrt((self.scale * log_factor + self.offset) / half_width)
        root = diffusive + math.hypot(diffusive, direct)
        return root * root


@dataclass(frozen=True)
class Guarantee:
    """What can be proved of the time average of one quantity along one Markov process.

    Made by `chain_guarantee`, `poincare_guarantee` and `Hypocoercive.guarantee`. Each method uses
    the best of the inequalities in `tails`. The choice does not depend on the run, so it costs no
    coverage. In discrete time the average is over X_1, …, X_T, and leaves out the start X_0.
    No answer exceeds `max_deviation`, the furthest that the quantity can be from its mean.
    """

    tails: tuple[Tail, ...]
    max_deviation: float
    continuous_time: bool = True
    support: tuple[float, float] = (-math.inf, math.inf)

    def half_width(self, time: float, ci_prob: float = 0.95) -> float:
        """How far the average over `time` can be from the stationary mean, with `ci_prob` or more.

        `time` must be fixed before the run. Stopping when the average looks right voids this.
        """
        time = (non_negative_number if self.continuous_time else whole_number)("time", time)
        ci_prob = _probability(ci_prob)
        if time == 0:
            return self.max_deviation
        return min([self.max_deviation, *(tail.half_width(time, ci_prob) for tail in self.tails)])

    def interval(self, average: float, time: float, ci_prob: float = 0.95) -> Interval:
        """The interval for the stationary mean around an `average` taken over `time`.

        For a finite chain it is cut to the range of the quantity.
        """
        average, half_width = finite_number("average", average), self.half_width(time, ci_prob)
        low, high = self.support
        if not (low <= average <= high or any(math.isclose(average, end) for end in (low, high))):
            raise InvalidInputError(
                f"`average` is {average:g}, but the quantity lies between {low:g} and {high:g}."
            )
        return Interval(*np.clip([average - half_width, average + half_width], low, high).tolist())

    def run_length(self, half_width: float, ci_prob: float = 0.95) -> float:
        """The shortest time, or number of steps, that guarantees `half_width`."""
        half_width, ci_prob = positive_number("half_width", half_width), _probability(ci_prob)
        times = (tail.run_length(half_width, ci_prob) for tail in self.tails)
        time = min(times, default=math.inf) if half_width < self.max_deviation else 0.0
        return time if self.continuous_time or time == math.inf else max(1, math.ceil(time))

    def bias_bound(self, kl_rate: float) -> float:
        """How far the stationary mean of any process within entropy rate `kl_rate` can differ."""
        rate = budget(kl_rate)
        if rate in (0, math.inf):
            return min(rate, self.max_deviation)
        shifts = (bernstein_shift(tail.variance, tail.scale, rate) for tail in self.tails)
        return min([self.max_deviation, *shifts])


def _probability(ci_prob: float) -> float:
    if positive_number("ci_prob", ci_prob) >= 1:
        raise InvalidInputError(f"`ci_prob` must be below 1, such as 0.95, not {ci_prob!r}.")
    return float(ci_prob)


def budget(kl_rate: float) -> float:
    """Check an entropy rate. It is infinite when the alternative makes a forbidden move."""
    if np.array_equal(kl_rate, math.inf):
        return math.inf
    return non_negative_number("kl_rate", kl_rate)


def checked_spread(variance: float | None, max_deviation: float) -> tuple[float, float]:
    """Check upper bounds on a quantity's variance and on its distance from its mean."""
    max_deviation = non_negative_number("max_deviation", max_deviation)
    largest = max_deviation * max_deviation
    variance = largest if variance is None else non_negative_number("variance", variance)
    if variance > largest * (1 + 1e-12):
        raise InvalidInputError(
            f"A quantity within {max_deviation:g} of its mean cannot have variance {variance:g}. "
            "Raise `max_deviation`, or leave `variance` out."
        )
    return variance, max_deviation


def gaussian_log_start_norm(convexity: float, hessian_bound: float, dimension: int) -> float:
    """The cost of starting from a normal at the mode, with covariance ``I / hessian_bound``.

    Parameters
    ----------
    convexity, hessian_bound
        Lower and upper bounds on the eigenvalues of the Hessian of minus the log density,
        everywhere. The mode must be exact, and any velocity drawn from its stationary law.
    dimension
        The number of coordinates.

    Returns
    -------
    float
        A value for `log_start_norm`: an upper bound on log C, where C is the L² norm, under the
        target, of the starting density over the target's. C itself overflows in high dimension.

    Examples
    --------
    >>> round(pmu.markov.gaussian_log_start_norm(1.0, 4.0, dimension=2), 4)
    0.6931
    """
    convexity = positive_number("convexity", convexity)
    if convexity > positive_number("hessian_bound", hessian_bound):
        raise InvalidInputError(
            f"`convexity` ({convexity:g}) cannot exceed `hessian_bound` ({hessian_bound:g}): they "
            "bound the same eigenvalues from below and above."
        )
    return whole_number("dimension", dimension, 1) / 4 * math.log(hessian_bound / convexity)
