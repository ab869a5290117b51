"""Refuse a funnel that is narrower than floating point can resolve."""

import numpy as np

from pymc_unbiased.core.errors import UnreliableChainsError
from pymc_unbiased.core.recentring import frames_at
from pymc_unbiased.core.target import Problem

# A power law through these quantiles, followed for two more decades, must leave less than 1e-4 of
# the mass below the least scale.
QUANTILES = (0.9, 0.99)
MOST_ENTRIES = 2**21


def check_resolution(problem: Problem, states: np.ndarray) -> None:
    """Refuse if mass that matters lies where rounding merges an effect with its location."""
    if not problem.effects:
        return
    rows = states.reshape(-1, states.shape[-1])
    frame = frames_at(problem, rows[:: 1 + rows.size // MOST_ENTRIES])
    near, nearer = np.quantile(frame.least_scale / frame.scale, QUANTILES, axis=0)
    (lost,) = np.nonzero(nearer**3 > near**2)
    if len(lost):
        label = problem.layout.label(int(np.concatenate(problem.effects)[lost[0]]))
        raise UnreliableChainsError(
            f"The prior scale of {label} gets so small that rounding merges it with its mean, and "
            "the density there is lost. Write it as `mu + sigma * z`, use float64, or give the "
            "scale a prior with less mass near zero.",
            states,
        )
