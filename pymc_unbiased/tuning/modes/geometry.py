"""Whether two pilots lie in one mode."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from pymc_unbiased.core.kernel_spec import Gaussian
from pymc_unbiased.core.target import POINT, Problem, log_densities, points
from pymc_unbiased.tuning.modes.optimise import LocalFit
from pymc_unbiased.tuning.pilots import Pilots

# Two pilots are in different modes if the log density between them dips by more than this.
VALLEY = 4.0
ALONG = np.array([0.0, 0.2, 0.4, 0.5, 0.6, 0.8, 1.0])
# So are two that keep to different integers, if their log volumes differ by more than this.
UNLIKE_VOLUME = 3.0
# That is beyond the errors of two short runs in each coordinate's log width.
USUAL_NOISE, MOST_NOISE = 0.2, 2.0
# Chains can change an integer by themselves, unless that alone lowers the log density this much.
BARRIER = 12.0


def turned(problem: Problem, fit: LocalFit, center: np.ndarray) -> LocalFit:
    """Shift a pilot's angles by whole turns, so that it lies as near `center` as it can."""
    if not len(angles := problem.angles):
        return fit
    states, own = fit.states.copy(), fit.gaussian.center.copy()
    own[angles] += math.tau * np.rint((center - own)[angles] / math.tau)
    offsets = own[angles] - states[:, POINT + angles]
    states[:, POINT + angles] += math.tau * np.rint(offsets / math.tau)
    return fit._replace(states=states, gaussian=fit.gaussian._replace(center=own))


def unwrapped(problem: Problem, groups: list[list[LocalFit]]) -> list[list[LocalFit]]:
    """Turn each mode's pilots so that every circle is cut in the widest gap between modes."""
    around = np.sort([group[0].gaussian.center % math.tau for group in groups], axis=0)
    gaps = np.diff(around, axis=0, append=around[:1] + math.tau)
    cut = np.take_along_axis(around + gaps / 2, gaps.argmax(axis=0)[None], axis=0)[0]
    centers = [turned(problem, group[0], cut - math.pi).gaussian.center for group in groups]
    return [
        [turned(problem, x, at) for x in fits] for fits, at in zip(groups, centers, strict=True)
    ]


def switches(pilots: Pilots, first: LocalFit, second: LocalFit) -> np.ndarray:
    """Mark the sites that set the width of the rest, as the indicator of a block does."""
    places = pilots.problem.sites["coordinate"]
    a, b = (x.settled[:, POINT + places] for x in (first, second))
    gaps = np.log(first.gaussian.spread / second.gaussian.spread)
    whole = abs(first.gaussian.log_volume - second.gaussian.log_volume) - USUAL_NOISE * len(gaps)
    are_unlike = max(whole, abs(gaps[abs(gaps) > MOST_NOISE].sum())) >= UNLIKE_VOLUME
    marked = are_unlike & ((a.max(axis=0) < b.min(axis=0)) | (b.max(axis=0) < a.min(axis=0)))
    ends = np.array([first.states[-1], second.states[-1]])
    for site in np.flatnonzero(marked):
        swapped = points(ends, pilots.problem.layout.size).copy()
        swapped[:, places[site]] = swapped[::-1, places[site]]
        drops = log_densities(ends) - log_densities(pilots.evaluate(swapped))
        marked[site] = drops.max() > BARRIER
    return marked


def are_parted(pilots: Pilots, first: LocalFit, second: LocalFit) -> bool:
    size = pilots.problem.continuous
    if switches(pilots, first, second).any():
        return True
    ends = [points(x.states[len(x.states) // 2 :], size).mean(axis=0) for x in (first, second)]
    gap = first.gaussian._replace(center=ends[0]).whiten(ends[1])
    back = second.gaussian._replace(center=ends[1]).whiten(ends[0])
    if max(gap @ gap, back @ back) < 9:
        return False
    path = np.tile(points(first.states[-1], pilots.problem.layout.size), (len(ALONG), 1))
    path[:, :size] = ends[0] + ALONG[:, None] * (ends[1] - ends[0])
    logps = log_densities(pilots.evaluate(path))
    # Each inner point is judged against the highest ground on either side of it.
    banks = np.minimum(np.maximum.accumulate(logps), np.maximum.accumulate(logps[::-1])[::-1])
    return bool(np.any(logps < banks - VALLEY))


def overlap(first: np.ndarray, second: np.ndarray, gaussian: Gaussian) -> bool:
    """Return whether two sets of points mingle, along every axis and the line between them."""
    white = gaussian.whiten(first), gaussian.whiten(second)
    line = white[0].mean(axis=0) - white[1].mean(axis=0)
    a, b = (np.column_stack([x, w @ line]) for x, w in zip((first, second), white, strict=True))
    return bool(np.all(abs(a.mean(axis=0) - b.mean(axis=0)) <= 2 * (a.std(axis=0) + b.std(axis=0))))


def nearest(gaussians: Sequence[Gaussian], at: np.ndarray) -> np.ndarray:
    """Return the index of the Gaussian with the highest density at each point."""
    scores = [(g.whiten(at) ** 2).sum(axis=-1) / 2 + g.log_volume for g in gaussians]
    return np.argmin(scores, axis=0)


def proposal_weights(log_masses: np.ndarray) -> tuple[float, ...]:
    """Propose each mode by its mass, and a share evenly in case the masses are wrong."""
    return tuple(0.7 * softmax(log_masses) + 0.3 / len(log_masses))
