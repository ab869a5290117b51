"""The mean, sd and credible interval of draws, each with its Monte Carlo standard error."""

from collections.abc import Callable

import numpy as np
import xarray as xr
from arviz_base import rcParams
from arviz_stats.base import array_stats

from pymc_unbiased.bounds.convergence import effective_sizes, in_chunks
from pymc_unbiased.report.table import ROUNDING

# A quantile's error is read off the draws within this many standard errors of its rank.
REACH = 2.0
BATCHES = 16


@np.errstate(all="ignore")
def describe(
    draws: xr.DataArray, ci_prob: float, mixing: Callable[[], float]
) -> dict[str, np.ndarray]:
    """Return the columns of a summary, for (chain, draw, ...). `mixing` is that of all draws."""
    kind, size = rcParams["stats.ci_kind"], draws.shape[0] * draws.shape[1]
    interval, parts = _equal_tailed if kind == "eti" else _highest_density, [np.empty((8, 0))]
    for series in in_chunks(draws.to_numpy().reshape(*draws.shape[:2], -1)):
        is_finite = np.isfinite(series).all(axis=(1, 2))
        series[~is_finite] = 0
        mean, error, sd, sd_error = _moments(series)
        ends, end_errors = interval(series, ci_prob)
        if draws.dtype.kind != "f" and (unseen := (sd == 0) & np.isin(mean, (0, 1))).any():
            # An event that never varied: as if one effective draw had differed.
            error[unseen] = min(mixing() / size, 0.5)
            sd_error[unseen] = np.sqrt(error[unseen])
        errors = np.array([sd_error, *end_errors]) * (1 if size > 1 else np.nan)
        parts.append(np.where(is_finite, [mean, error, sd, *ends, *errors], np.nan))
    stem = f"{kind}{int(100 * ci_prob)}"
    names = ["mean", "mcse", "sd", f"{stem}_lb", f"{stem}_ub", "mcse_sd", "mcse_lb", "mcse_ub"]
    return dict(zip(names, np.hstack(parts), strict=True))


def _moments(series: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the mean and its error, then the sd and its error by the delta method."""
    axes, size = (1, 2), np.float64(series[0].size)
    mean, unit = series.mean(axis=axes), np.ptp(series, axis=axes)
    unit[unit <= ROUNDING * abs(mean)] = 0
    # Squares must neither overflow nor vanish.
    scaled = (series - mean[:, None, None]) / np.where(unit, unit, np.inf)[:, None, None]
    squares = scaled**2
    sd = np.sqrt(squares.sum(axis=axes) / (size - 1))
    sd_error = squares.std(axis=axes) / np.sqrt(effective_sizes(squares)) / np.where(sd, 2 * sd, 1)
    return mean, unit * sd / np.sqrt(effective_sizes(scaled)), unit * sd, unit * sd_error


def _equal_tailed(series: np.ndarray, ci_prob: float) -> tuple[np.ndarray, np.ndarray]:
    ordered, shares = (
        np.sort(series.reshape(len(series), -1)),
        [0.5 - ci_prob / 2, 0.5 + ci_prob / 2],
    )
    ends, errors = np.quantile(ordered, shares, axis=1), []
    last, rows = ordered.shape[1] - 1, np.arange(len(series))
    for share, end in zip(shares, ends, strict=True):
        # Taking the tail's side leaves an indicator that varies, even if the end is an extreme.
        sizes = effective_sizes(
            (np.less_equal if share < 0.5 else np.greater_equal)(series.T, end).T
        )
        reach = REACH * np.sqrt(share * (1 - share) / sizes)
        low = ordered[rows, np.floor((share - reach).clip(0) * last).astype(int)]
        high = ordered[rows, np.ceil((share + reach).clip(max=1) * last).astype(int)]
        # Among ties, all the doubt lies on one side.
        error = (high - low) / REACH / np.where((low < end) & (end < high), 2, 1)
        # With hardly a draw beyond an end, nothing says how much further out it lies.
        errors.append(np.where((sizes * min(shares) < 1) & (error > 0), np.inf, error))
    return ends, np.array(errors)


def _highest_density(series: np.ndarray, ci_prob: float) -> tuple[np.ndarray, np.ndarray]:
    """The shortest interval settles only as the cube root of the draws (Kim and Pollard 1990)."""
    rows = series.reshape(len(series), -1)
    ends, count = array_stats.hdi(rows, ci_prob).T, min(BATCHES, rows.shape[1] // BATCHES)
    if count < 2:
        return ends, np.full_like(ends, np.nan)
    batches = rows[:, : rows.shape[1] // count * count].reshape(len(rows), count, -1)
    gaps = array_stats.hdi(batches, ci_prob).T - ends[:, None]
    return ends, np.sqrt((gaps**2).sum(axis=1) / (count - 1)) / np.cbrt(count)
