"""Effective sample sizes and R-hat as ArviZ defines them (Vehtari et al. 2021), for many series.

ArviZ takes one series at a time, which can cost more than a run. Arrays are (series, chain, draw).
"""

from collections.abc import Iterator

import numpy as np
from scipy import fft, special

from pymc_unbiased.bounds.mixing import MIN_DRAWS_PER_CHAIN

R_HAT, TAILS = 1.01, (0.05, 0.95)
CHUNK = 2**18  # numbers
# A rough size is from so many batches, and from the quantiles of about so many draws.
BATCHES, SHORTEST_BATCH, SAMPLED = 100, 20, 1000
# It must be this many times the goal, and the size at which R-hat seldom passes its limit.
PLAINLY, FOR_R_HAT = 2, 1000


def in_chunks(draws: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the series of (chain, draw, column) as floats, a few at a time."""
    width = max(1, CHUNK // (draws.shape[0] * draws.shape[1]))
    for start in range(0, draws.shape[2], width):
        yield np.array(np.moveaxis(draws[..., start : start + width], 2, 0), float, order="C")


def _halves(series: np.ndarray) -> np.ndarray:
    half = series.shape[2] // 2
    return np.concatenate([series[..., :half], series[..., -half:]], axis=1)


def _variances(halves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the variance within chains, and the estimate of the whole."""
    within, length = halves.var(axis=2, ddof=1).mean(axis=1), halves.shape[2]
    return within, within * (length - 1) / length + halves.mean(axis=2).var(axis=1, ddof=1)


@np.errstate(all="ignore")
def effective_sizes(series: np.ndarray) -> np.ndarray:
    """Return each series' effective size for its mean, by Geyer's initial monotone sequence."""
    size = series.shape[1] * series.shape[2]
    if series.shape[2] < MIN_DRAWS_PER_CHAIN:
        return np.full(len(series), float(size))
    halves = _halves(series).astype(float, copy=False)
    (within, whole), length = _variances(halves), halves.shape[2]
    padded = fft.next_fast_len(2 * length, real=True)
    spectra = fft.rfft(halves - halves.mean(axis=2, keepdims=True), padded)
    covariances = fft.irfft((spectra.real**2 + spectra.imag**2).mean(axis=1), padded) / length
    rho = 1 - (within[:, None] - covariances[:, : length // 2 * 2]) / whole[:, None]
    rho[:, 0] = 1
    pairs = np.minimum.accumulate(rho[:, ::2] + rho[:, 1::2], axis=1)
    # The first pair that is not positive still adds its first term.
    ends = rho[np.arange(len(rho)), 2 * (pairs <= 0).argmax(axis=1)] * (pairs[:, -1] <= 0)
    times = np.maximum(2 * pairs.clip(0).sum(axis=1) - 1 + ends.clip(0), 1 / np.log10(size))
    return size / np.where(whole > 0, times, 1.0)


def _normal_scores(series: np.ndarray) -> np.ndarray:
    """Replace each value by the normal quantile of its rank, with ties sharing their mean rank."""
    rows = series.reshape(len(series), -1)
    order, size = rows.argsort(axis=1), rows.shape[1]
    table = special.ndtri((np.arange(2 * size - 1) / 2 + 5 / 8) / (size + 1 / 4))
    scores = np.empty_like(rows)
    for row, places, result in zip(rows, order, scores, strict=True):
        edges = np.flatnonzero(np.diff(row[places], prepend=np.nan, append=np.nan))
        result[places] = table[edges[:-1] + edges[1:] - 1].repeat(np.diff(edges))
    return scores.reshape(series.shape)


def _rough_sizes(series: np.ndarray) -> np.ndarray:
    """Return the least effective size of the two tails and of one half, by batch means."""
    rows, length = series.reshape(len(series), -1), series[0].size // BATCHES
    sample = np.sort(rows[:, :: 1 + rows.shape[1] // SAMPLED])
    cuts = sample[:, (np.array([*TAILS, 0.5]) * sample.shape[1]).astype(int)]
    below = rows[:, None, : BATCHES * length] <= cuts[..., None]
    shares = below.reshape(len(rows), 3, BATCHES, length).mean(axis=3)
    share = shares.mean(axis=2)
    return (BATCHES * share * (1 - share) / shares.var(axis=2, ddof=1)).min(axis=1)


@np.errstate(all="ignore")
def convergence(draws: np.ndarray, goal: float = np.inf) -> tuple[np.ndarray, np.ndarray]:
    """Return the lesser of bulk and tail ESS, and R-hat, for each of (chain, draw, column).

    Columns get NaN if they are not finite, too short to judge, or plainly beyond an ESS of `goal`.
    """
    found = [np.empty((2, 0))]
    for series in in_chunks(draws):
        found.append(np.full((2, len(series)), np.nan))
        in_doubt = np.isfinite(series).all(axis=(1, 2))
        if series[0].size >= SHORTEST_BATCH * BATCHES:
            in_doubt &= ~(_rough_sizes(series) > PLAINLY * max(goal, FOR_R_HAT))
        if draws.shape[1] < MIN_DRAWS_PER_CHAIN or not len(series := series[in_doubt]):
            continue
        ordered = np.sort(series.reshape(len(series), -1))
        low, middle, high = np.quantile(ordered, [TAILS[0], 0.5, TAILS[1]], axis=1)[..., None, None]
        bulk, folded = _normal_scores(series), _normal_scores(abs(series - middle))
        sizes = [effective_sizes(x) for x in (bulk, series <= low, series <= high)]
        ratios = [np.divide(*_variances(_halves(x))[::-1]) for x in (bulk, folded)]
        found[-1][:, in_doubt] = np.min(sizes, axis=0), np.sqrt(np.fmax(*ratios))
    sizes, r_hats = np.hstack(found)
    return sizes, r_hats
