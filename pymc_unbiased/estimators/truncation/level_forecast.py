"""What the pilot leads us to expect of all levels, and the law that follows from it."""

import math

import numpy as np

from pymc_unbiased.estimators.truncation.forecast import (
    Forecast,
    best_law,
    continue_moments,
    forecast,
)
from pymc_unbiased.estimators.truncation.laws import law_rate, no_steeper
from pymc_unbiased.estimators.truncation.level_statistics import MARGIN, LevelStatistics
from pymc_unbiased.estimators.truncation.moments import path_correlations
from pymc_unbiased.estimators.truncation.settings import TruncationSettings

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


class LevelForecast:
    """Continues the levels' moments. `survival` is the user's law, if any.

    `offsets`, shaped (level, quantity), are taken from the increments and added back in sum.
    """

    def __init__(
        self,
        pilot: LevelStatistics,
        scheme: str,
        survival: np.ndarray | None,
        finest_level: int | None,
        settings: TruncationSettings,
    ) -> None:
        self._pilot, self._scheme, self._finest = pilot, scheme, finest_level
        self._steepest = settings.steepest
        self._correlations = np.zeros((2, pilot.layout.size))
        if scheme == "coupled_sum":
            self._correlations = path_correlations(pilot.values, pilot.moments)
        if survival is None:
            slowest = (1 + MARGIN) * pilot.growth if finest_level is None else 0.0
            fastest = pilot.growth + STEEPEST_EXCESS
        else:
            slowest, fastest = ASSERTED_RATE * law_rate(survival), HIGHEST_RATE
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
        return no_steeper(survival, trusted, tail_rate, self._finest)

    def _continued(self, known: LevelStatistics) -> tuple[np.ndarray, np.ndarray]:
        rates = np.maximum(known.rates.value - known.rates.error, self._rate)
        # Zeros after rare events may only be rarer events, so no level is written off for them.
        rates[np.isinf(rates) & known.moments.is_sparse] = self._rate
        return continue_moments(known.moments, np.minimum(rates, HIGHEST_RATE), self._finest)
