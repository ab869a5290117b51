"""How fast chains mix, from the variance of batch means. Arrays are (chain, draw, column)."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

# A column that varies less than this, relative to its size, is constant but for rounding.
ROUNDING = 1e-13


def pooled_variance(series: np.ndarray) -> np.ndarray:
    """Return each column's variance, or 0 if that is only rounding."""
    variance = series.var(axis=(0, 1))
    return np.where(variance > (ROUNDING * series[0, 0]) ** 2, variance, 0.0)


def batch_means(series: np.ndarray, length: int, span: int = 1) -> np.ndarray:
    """Cut chains into batches of `length`, and return the mean of every `span` in a row.

    Their variance, times their number of draws, estimates the long-run variance of a draw. Over
    `pooled_variance`, that is the autocorrelation time (Flegal and Jones 2010).
    """
    chains, draws, columns = series.shape
    batches = series[:, draws % length :].reshape(chains, draws // length, length, columns)
    return sliding_window_view(batches.mean(axis=2), span, axis=1).mean(axis=-1)


def disagreement(series: np.ndarray) -> np.ndarray:
    """Return the share of each column's variance that lies between half chains, from 0 to 1."""
    total, halves = pooled_variance(series), batch_means(series, series.shape[1] // 2)
    return halves.var(axis=(0, 1)) / np.where(total > 0, total, np.inf)
