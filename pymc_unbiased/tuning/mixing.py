"""How fast chains mix, from the variance of batch means. Arrays are (chain, draw, column)."""

import numpy as np

# A column that varies less than this, relative to its size, is constant but for rounding.
ROUNDING = 1e-13


def pooled_variance(series: np.ndarray) -> np.ndarray:
    """Return each column's variance, or 0 if that is only rounding."""
    variance = series.var(axis=(0, 1))
    return np.where(variance > (ROUNDING * series[0, 0]) ** 2, variance, 0.0)


def batch_means(series: np.ndarray, batches: int) -> np.ndarray:
    """Return the means of `batches` equal stretches of each chain, as rows."""
    chains, draws, columns = series.shape
    length = draws // batches
    cut = series[:, draws - batches * length :].reshape(chains, batches, length, columns)
    return cut.mean(axis=2).reshape(chains * batches, columns)


def disagreement(series: np.ndarray) -> np.ndarray:
    """Return the share of each column's variance that lies between half chains, from 0 to 1."""
    total = pooled_variance(series)
    return batch_means(series, 2).var(axis=0) / np.where(total > 0, total, np.inf)
