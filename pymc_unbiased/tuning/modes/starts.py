"""Turn dispersed points into starts that have a finite density."""

from collections.abc import Callable

import numpy as np

from pymc_unbiased.core.layout import Layout
from pymc_unbiased.core.target import log_densities, points
from pymc_unbiased.tuning.pilots import Pilots

REDRAWS, HALVINGS = 25, 12


def finite_starts(
    pilots: Pilots,
    disperse: Callable[[Layout, int, np.random.Generator], np.ndarray],
    anchors: np.ndarray,
    count: int,
) -> np.ndarray | None:
    """Return `count` states, or None if no point has any density.

    A point without density is first drawn again, then moved towards one that has some: another
    dispersed point or one of `anchors`.
    """
    layout, size = pilots.problem.layout, pilots.problem.continuous
    states = pilots.evaluate(disperse(layout, count, pilots.rng()))
    if np.isfinite(log_densities(states)).all():
        return states
    havens = pilots.evaluate(anchors)
    for attempt in range(REDRAWS):
        lost = ~np.isfinite(log_densities(states))
        if not lost.any() or (attempt >= 2 and np.isfinite(log_densities(havens)).any()):
            break
        fresh = disperse(layout, count, pilots.rng())
        states[lost] = pilots.evaluate(pilots.rng().permutation(fresh)[: lost.sum()])
    havens = np.vstack([havens, states])
    havens = havens[np.isfinite(log_densities(havens))]
    if not len(havens):
        return None
    havens = havens[np.arange(count) % len(havens)]
    for _ in range(HALVINGS):
        if not (lost := ~np.isfinite(log_densities(states))).any():
            break
        nearer = points(havens[lost], layout.size).copy()
        nearer[:, :size] = (nearer[:, :size] + points(states[lost], size)) / 2
        states[lost] = pilots.evaluate(nearer)
    return np.where(np.isfinite(log_densities(states))[:, None], states, havens)
