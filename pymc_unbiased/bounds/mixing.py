"""Allowance for autocorrelation, in arrays shaped (chain, draw)."""

import math

import numpy as np
from arviz_stats.base import array_stats

MIN_DRAWS_PER_CHAIN = 4
# This many batches in each chain give a standard error to within a few per cent.
_BATCHES = 2000


def autocorrelation_time(series: np.ndarray) -> float:
    """Draws per independent draw, for the mean. Chains that disagree make it large.

    This is Geyer's (1992) initial sequence estimator on split chains (Vehtari et al. 2021).
    """
    spread = np.ptp(series)
    if spread == 0 or series.shape[1] < MIN_DRAWS_PER_CHAIN:
        return 1.0
    # ArviZ takes any series with a small absolute range for a constant.
    return series.size / float(array_stats.ess((series - series.flat[0]) / spread, method="mean"))


def batched(series: np.ndarray) -> np.ndarray:
    """Average neighbours in long chains. The mean's error stays, and is far cheaper to find."""
    size = series.shape[1] // _BATCHES
    if size < 2:
        return series
    whole = series[:, : series.shape[1] // size * size]
    return whole.reshape(len(series), -1, size).mean(axis=2)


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


def batch_error(series: np.ndarray, time: float) -> float:
    """A rougher standard error in a tenth of the time, given about the autocorrelation `time`."""
    count = int(min(max(series.size / (10 * time), 10), 100))
    means = series.ravel()[: series.size // count * count].reshape(count, -1).mean(axis=1)
    unit = float(np.ptp(means)) or 1.0
    return unit * float((means / unit).std(ddof=1)) / math.sqrt(count)
