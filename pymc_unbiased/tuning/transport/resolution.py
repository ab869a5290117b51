"""Refuse a posterior with mass where floating point cannot resolve its density."""

import numpy as np

from pymc_unbiased.core.errors import UnreliableChainsError
from pymc_unbiased.core.recentring import frames_at
from pymc_unbiased.core.target import Problem, points

# A power law through these quantiles, followed for two more decades, must leave less than 1e-4 of
# the mass below the least scale.
QUANTILES = (0.9, 0.99)
MOST_ENTRIES = 2**18
# A shape may be vast at the extremes of the widest coordinates, if they span this many e-folds.
WIDEST, LONG_SPAN = 8, 12.0


def check_resolution(problem: Problem, states: np.ndarray, *earlier: np.ndarray) -> None:
    """Refuse if rounding would swamp a density, or merge an effect with its location."""
    rows = np.vstack([*states, *earlier])
    at = points(rows, problem.continuous)
    wide = np.argsort(-np.ptp(at, axis=0))[:WIDEST]
    at = at[:, wide[np.ptp(at[:, wide], axis=0) > LONG_SPAN]]
    extremes = rows[np.union1d(at.argmin(axis=0), at.argmax(axis=0))]
    if len(extremes) and (name := problem.vast_shape(extremes)):
        raise UnreliableChainsError(
            f"A shape parameter of {name!r} gets so vast that rounding swamps its density. Give "
            "it a prior with less mass there, or use the limiting distribution.",
            states,
        )
    if not problem.effects:
        return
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
