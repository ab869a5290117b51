"""The variance that a law would give, and the law that gives the least for its cost."""

import math
from typing import NamedTuple

import numpy as np

from pymc_unbiased.estimators.truncation import laws
from pymc_unbiased.estimators.truncation.draws import TruncationSettings
from pymc_unbiased.estimators.truncation.level_statistics import MARGIN, LevelStatistics
from pymc_unbiased.estimators.truncation.moments import Moments, path_correlations, ratio

EXTRAPOLATED_LEVELS = 48
# A level's estimate counts against the trend of earlier levels as its draws do against these.
TREND_DRAWS = 2.0
REWEIGHTINGS = 12
# Estimates that cancel must not starve a level, so its term is at least this share of E Δ².
LEAST_TERM = 0.1
# A level 0 that seemed constant counts as this share of the largest term, and a later level that
# seemed zero gets this share of the work of the one before.
CONSTANT_TERM, WORK_OF_ZEROS = 1e-4, 1 / 8
# Beyond this excess of β over γ, a still steeper law would save next to nothing.
STEEPEST_EXCESS = 6.0
# A user's law asserts a finite variance, so β is taken as at least this multiple of its rate.
ASSERTED_RATE = 1.05
# This stands for an infinite rate.
HIGHEST_RATE = 64
# Centring leaves some of each mean in, so that the error bar still reflects a wrong forecast.
CENTRED_SHARE = 0.75
# Fewer non-zero draws of a skewed increment usually understate its variance.
TRUSTED_EVENTS = 32


class Forecast(NamedTuple):
    """Arrays shaped (level, quantity), from which any law's variance follows."""

    terms: np.ndarray  # each is divided by the probability that its level is drawn
    second: np.ndarray
    means: np.ndarray  # the square of their sum is then taken off; zero unless single-term

    def variance(self, used: np.ndarray, replicates: float = 1e300) -> np.ndarray:
        """Return a replicate's variance, given the probability that it draws each level.

        With `replicates`, a level that they are unlikely to reach counts as missing instead.
        """
        depth = min(len(used), len(self.terms))
        used, terms, means = used[:depth], self.terms[:depth], self.means[:depth]
        reached = used * replicates >= 1
        total = (1 / used[reached]) @ terms[reached] - means[reached].sum(axis=0) ** 2
        lost = means[~reached]
        missing = terms[~reached].sum(axis=0) + lost.sum(axis=0) ** 2 - (lost**2).sum(axis=0)
        return np.maximum(total, 0) + replicates * np.maximum(missing, 0)


class LevelForecast:
    """Continues the levels' moments.

    `offsets`, shaped (level, quantity), are taken from the increments and added back in sum.
    """

    def __init__(
        self, pilot: LevelStatistics, finest_level: int | None, settings: TruncationSettings
    ) -> None:
        scheme, survival = settings.scheme, settings.survival
        self._pilot, self._scheme, self._finest = pilot, scheme, finest_level
        self._steepest = settings.steepest
        self._correlations = np.zeros((2, pilot.layout.size))
        if scheme == "coupled_sum":
            self._correlations = path_correlations(pilot.values, pilot.moments)
        if survival is None:
            slowest = (1 + MARGIN) * pilot.growth if finest_level is None else 0.0
            fastest = pilot.growth + STEEPEST_EXCESS
        else:
            slowest, fastest = ASSERTED_RATE * laws.law_rate(survival), HIGHEST_RATE
        self._rate = min(max(pilot.slowest_rate(), slowest), fastest)
        self.offsets = np.zeros((1, pilot.layout.size))
        if settings.centre:
            self.offsets = CENTRED_SHARE * self._continued(pilot)[0]
            self.offsets[0] = 0

    @property
    def expected(self) -> Forecast:
        return self.given(self._pilot)

    def given(self, known: LevelStatistics) -> Forecast:
        """Forecast the centred increments from these draws."""
        mean, variance = self._continued(known)
        mean[: len(self.offsets)] -= self.offsets
        return forecast(mean, variance, self._correlations, self._scheme)

    def law(self, scale: np.ndarray | None, best: np.ndarray | None = None) -> np.ndarray:
        """Return the table of the best law, or of `best` if that is known, made safe."""
        pilot, growth = self._pilot, self._pilot.growth
        # Too steep a tail costs the error bar; too flat a one, only time.
        doubt = min(pilot.rate_error, max(self._rate - growth, 0) / 2)
        tail_rate = min((self._rate - doubt + growth) / 2, growth + self._steepest)
        terms = self.expected, pilot.costs, growth, tail_rate, self._scheme, self._finest
        survival = best_law(*terms, scale) if best is None else best
        if self._steepest == math.inf:
            return survival
        trusted = 1 + int(np.cumprod(pilot.events[1:] >= TRUSTED_EVENTS).sum())
        return laws.no_steeper(survival, trusted, tail_rate, self._finest)

    def _continued(self, known: LevelStatistics) -> tuple[np.ndarray, np.ndarray]:
        rates = np.maximum(known.rates.value - known.rates.error, self._rate)
        # Zeros after rare events may only be rarer events, so no level is written off for them.
        rates[np.isinf(rates) & known.moments.is_sparse] = self._rate
        return continue_moments(known.moments, np.minimum(rates, HIGHEST_RATE), self._finest)


def continue_moments(
    moments: Moments, rates: np.ndarray, finest_level: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return means and variances: smoothed where seen, then continued at each quantity's rate."""
    seen = len(moments.draws)
    depth = min(seen + EXTRAPOLATED_LEVELS, np.inf if finest_level is None else finest_level + 1)
    mean, variance = np.zeros((2, int(depth), len(rates)))
    mean[0], variance[0] = moments.mean[0], moments.variance[0]
    is_sparse = moments.is_sparse
    for level in range(1, len(mean)):
        mean[level] = mean[level - 1] * 2.0 ** (-rates / 2)
        variance[level] = variance[level - 1] * 2.0**-rates
        if level < seen and (count := moments.draws[level]):
            is_zero = moments.second[level] == 0
            spread = np.where(is_zero, is_sparse * count, moments.kurtosis[level] - 1)
            # One or two draws say nothing of their own spread.
            doubt = TREND_DRAWS * (np.maximum(spread, 0) if count > 2 else 2.0)
            trust = count / (count + doubt) if level > 1 else 1.0
            # The square of a noisy mean is partly variance.
            noise = np.minimum(moments.variance[level] / count, moments.mean[level] ** 2)
            signal = np.sign(moments.mean[level]) * np.sqrt(moments.mean[level] ** 2 - noise)
            second = mean[level] ** 2 + variance[level]
            second += trust * (moments.second[level] - second)
            mean[level] += trust * (signal * ~is_zero - mean[level])
            variance[level] = np.maximum(second - mean[level] ** 2, 0)
    return mean, variance


def forecast(
    mean: np.ndarray, variance: np.ndarray, correlations: np.ndarray, scheme: str
) -> Forecast:
    second = variance + mean**2
    if scheme == "single_term":
        return Forecast(second, second, mean)

    # Each term is E Δ² + 2 E[Δ · later increments], with the limit's square taken off level 0.
    terms = np.empty_like(second)
    later_mean, later_sd = np.zeros((2, mean.shape[1]))
    for level in reversed(range(len(mean))):
        sd = np.sqrt(variance[level])
        later_sd *= correlations[min(level, 1)]
        from_mean = mean[level] * (mean[level] + 2 * later_mean) if level else -(later_mean**2)
        terms[level] = variance[level] + 2 * sd * later_sd + from_mean
        later_mean += mean[level]
        later_sd += sd
    return Forecast(terms, second, np.zeros_like(mean))


def expected_cost(used: np.ndarray, costs: np.ndarray, growth: float) -> float:
    """Return the mean cost of a replicate, with `costs` continued at their rate of growth."""
    log_costs = _log_costs(costs, growth, len(used))
    return float(np.exp2(np.minimum(np.log2(used) + log_costs, 900)).sum())


def _log_costs(costs: np.ndarray, growth: float, levels: int) -> np.ndarray:
    beyond = np.arange(1, levels - len(costs) + 1)
    return np.append(np.log2(costs), np.log2(costs[-1]) + growth * beyond)[:levels]


def best_law(
    predicted: Forecast,
    costs: np.ndarray,
    growth: float,
    tail_rate: float,
    scheme: str,
    finest_level: int | None,
    scale: np.ndarray | None,
) -> np.ndarray:
    """Return the law with the least cost × variance of the worst quantity.

    Variances are relative to `scale`, or else to the least that each quantity could have.
    """
    all_costs = np.exp2(_log_costs(costs / costs[0], growth, len(predicted.terms)))
    if scale is None:
        scale = (np.sqrt(all_costs) @ np.sqrt(np.abs(predicted.terms))) ** 2

    def law_for(weights: np.ndarray) -> np.ndarray:
        terms, second = predicted.terms @ weights, predicted.second @ weights
        terms[1:] = np.maximum(terms[1:], LEAST_TERM * second[1:])
        terms[0] = max(terms[0], -0.5 * terms[1:2].sum())
        terms = _without_zeros(terms, all_costs)
        if scheme != "single_term":
            survival = laws.optimal_sum_law(terms, all_costs)[: len(costs)]
            return laws.continued(survival, tail_rate, finest_level)
        used = laws.optimal_single_term_law(
            terms, all_costs, predicted.means.sum(axis=0) ** 2 @ weights
        )
        survival = laws.continued(used[: len(costs)], tail_rate, finest_level)[::-1].cumsum()[::-1]
        return survival / survival[0]

    candidates = []
    weights = ratio(np.ones(len(scale)), scale)
    for _ in range(REWEIGHTINGS if len(scale) > 1 else 1):
        survival = law_for(weights)
        used = laws.use_probabilities(survival, scheme)
        relative = ratio(predicted.variance(used), scale)
        candidates.append((relative.max() * expected_cost(used, costs, growth), survival))
        weights = weights * np.sqrt(ratio(relative, relative.max()))
    return min(candidates, key=lambda candidate: candidate[0])[1]


def _without_zeros(terms: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Give levels that seemed exactly zero a share of the work."""
    terms = terms.copy()
    if terms[0] == 0:
        terms[0] = CONSTANT_TERM * terms.max() or 1.0
    for level in range(1, len(terms)):
        if terms[level] <= 0:
            cheaper = min(1, costs[level - 1] / costs[level])
            terms[level] = abs(terms[level - 1]) * cheaper * WORK_OF_ZEROS**2
    return np.maximum(terms, 1e-200, where=terms >= 0, out=terms)
