"""The relative entropy rate of one chain from another, which is the budget in `steady_state`."""

import numpy as np

from pymc_unbiased.bounds.markov.chain import Chain
from pymc_unbiased.bounds.markov.equilibrium import Equilibrium
from pymc_unbiased.core.errors import InvalidInputError


def move_costs(baseline: np.ndarray, log_ratio: np.ndarray) -> np.ndarray:
    """``q·log(q/p) - q + p`` for ``q = p·exp(log_ratio)``, accurate when q is near p.

    In discrete time the last two terms cancel along each row, and keep every term positive.
    """
    x = log_ratio
    series = baseline * x * x * (1 / 2 + x * (1 / 3 + x * (1 / 8 + x / 30)))
    return np.where(np.abs(x) < 1e-3, series, np.exp(np.log(baseline) + x) * (x - 1) + baseline)


def chain_entropy_rate(alternative: Chain, baseline: Chain) -> float:
    """The rate at which the stationary alternative's paths diverge from the baseline's."""
    if alternative.size != baseline.size:
        raise InvalidInputError(
            f"`alternative` has shape {alternative.moves.shape} and `baseline` has shape "
            f"{baseline.moves.shape}. They must have the same states."
        )
    if not baseline.moves.nnz:
        return np.inf if alternative.moves.nnz else 0.0
    p, q = baseline.moves.data, alternative.moves[baseline.source, baseline.target]
    if np.count_nonzero(q) < alternative.moves.nnz:
        return np.inf
    with np.errstate(all="ignore"):
        log_ratio = np.where(np.abs(q - p) < p / 2, np.log1p((q - p) / p), np.log(q) - np.log(p))
        costs = np.where(q > 0, move_costs(p, log_ratio), p)
    return Equilibrium(alternative).mean(baseline.row_sums(costs))
