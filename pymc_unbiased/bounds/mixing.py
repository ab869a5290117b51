"""Allowance for autocorrelation, in arrays shaped (chain, draw)."""

import math

import numpy as np
from arviz_stats.base import array_stats

MIN_DRAWS_PER_CHAIN = 4


def autocorrelation_time(series: np.ndarray) -> float:
    """Draws per independent draw, for the mean. Chains that disagree make it large."""
    spread = np.ptp(series)
    if spread == 0 or series.shape[1] < MIN_DRAWS_PER_CHAIN:
        return 1.0
    # ArviZ takes any series with a small absolute range for a constant.
    return series.size / float(array_stats.ess((series - series.flat[0]) / spread, method="mean"))


def standard_error(series: np.ndarray) -> float:
    """Monte Carlo standard error of the mean."""
    if series.size < 2:
        return math.nan
    unit = float(np.ptp(series)) or 1.0  # Squares must neither overflow nor vanish.
    return (
        unit
        * float((series / unit).std(ddof=1))
        * math.sqrt(autocorrelation_time(series) / series.size)
    )
