"""Find which pilots sit in separate modes, before any long move can empty a lesser one."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from pymc_unbiased.core.kernel_spec import Gaussian
from pymc_unbiased.core.target import log_densities, points
from pymc_unbiased.tuning.modes.optimise import LocalFit
from pymc_unbiased.tuning.pilots import Pilots

# Two pilots are in different modes if the log density between them dips by more than this.
VALLEY = 4.0
ALONG = np.array([0.0, 0.2, 0.4, 0.5, 0.6, 0.8, 1.0])
# Above SMALL dimensions a search seldom finds a mode, so a costly density gets a lesser one.
SCOUTS, FEW_SCOUTS, SMALL = 256, 32, 32
WALK = np.array([0.0, 0.15, 0.3, 0.45, 0.6, 0.8])


def scout(
    pilots: Pilots, local_fits: Sequence[LocalFit], starts: np.ndarray, most: int
) -> np.ndarray:
    """Return up to `most` states that a valley parts from the nearest pilot.

    A mode with a small basin is seldom found by a few optimisations. Walking straight to a
    pilot from
    each of many points costs far less than a climb, and shows which points deserve one.
    """
    problem, rng = pilots.problem, pilots.rng()
    size = problem.continuous
    count = int(
        min(
            FEW_SCOUTS if problem.costly and size > SMALL else SCOUTS,
            pilots.budget / 400,
            2e5 // size,
        )
    )
    if not count:
        return starts[:0]
    at = points(starts, size)
    # Shuffling each coordinate among the starts makes as many new ones as are wanted.
    far = np.take_along_axis(at, rng.integers(len(at), size=(count, size)), axis=0)
    far += rng.uniform(-0.5, 0.5, (count, 1)) * (far - np.median(at, axis=0))
    homes = np.array(
        [points(local_fit.states[-1], problem.layout.size) for local_fit in local_fits]
    )
    paths = np.repeat(
        homes[nearest([x.gaussian for x in local_fits], far), None], len(WALK), axis=1
    )
    paths[..., :size] = far[:, None] + WALK[:, None] * (paths[..., :size] - far[:, None])
    states = pilots.evaluate(paths.reshape(-1, homes.shape[1])).reshape(count, len(WALK), -1)
    logps = log_densities(states)
    later_lows = np.minimum.accumulate(logps[:, ::-1], axis=1)[:, ::-1]
    banks = np.where(logps > later_lows + VALLEY, logps, -np.inf)
    best = np.argsort(-banks.max(axis=1), kind="stable")[:most]
    best = best[np.isfinite(banks[best].max(axis=1))]
    return states[best, banks[best].argmax(axis=1)]


def group_by_hill(pilots: Pilots, local_fits: Sequence[LocalFit]) -> list[list[LocalFit]]:
    """Put each pilot with the first group that no valley parts it from.

    The highest pilots lead, since one that is still in a valley is parted from neither side.
    """
    groups: list[list[LocalFit]] = []
    for local_fit in sorted(local_fits, key=lambda local_fit: -local_fit.logp):
        home = next((g for g in groups if not _parted(pilots, g[0], local_fit)), None)
        if home is None:
            groups.append([local_fit])
        else:
            home.append(local_fit)
    return groups


def _parted(pilots: Pilots, first: LocalFit, second: LocalFit) -> bool:
    size = pilots.problem.continuous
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
