"""The chain that maximises ``c·mean - rate``, for a Lagrange multiplier c on its entropy rate.

Write λ(c) for the growth rate of ``E exp(c ∫ f)``. Every stationary alternative obeys
``c·mean - rate ≤ λ(c)``, and the tilted chain gives equality. Both routines here return a
proved upper bound on λ(c) with a real chain, so the caller can see how far apart they are.

The fallback iteration is from Noda (1971), "Note on the computation of the maximal eigenvalue of a
non-negative irreducible matrix".
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import dijkstra
from scipy.special import logsumexp

from pymc_unbiased.bounds.gibbs import EPSILON
from pymc_unbiased.bounds.markov import krylov
from pymc_unbiased.bounds.markov.chain import Chain
from pymc_unbiased.bounds.markov.elimination import Elimination, Factors, log_of
from pymc_unbiased.bounds.markov.entropy import move_costs

MAX_STEPS = 200
# A log weight that makes a move all but certain, or all but impossible.
STEEP = 100.0


@dataclass(frozen=True)
class Tilt:
    """The baseline with each move from x to y weighted by ``exp(potential[y] - potential[x])``."""

    multiplier: float
    potential: np.ndarray
    log_law: np.ndarray
    mean: float
    rate: float

    def objective(self, c: float) -> float:
        return c * self.mean - self.rate


def log_ratios(chain: Chain, potential: np.ndarray) -> np.ndarray:
    """Log of tilted over baseline value, for each move."""
    change = chain.change(potential)
    return change if chain.continuous else change - _local_growth(chain, change)[chain.source]


def _local_growth(chain: Chain, change: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        excess = chain.row_sums(chain.moves.data * np.expm1(change))
    if chain.continuous:
        return excess
    small = np.abs(excess) < 0.5
    near = np.log1p(np.where(small, excess, 0.0))
    if small.all():
        return near
    return np.where(small, near, chain.log_row_sums(np.log(chain.moves.data) + change))


def _measure(
    chain: Chain, f: np.ndarray, c: float, potential: np.ndarray, log_weights: np.ndarray
) -> Tilt:
    log_law = log_weights - logsumexp(log_weights)
    law = np.exp(log_law)
    law /= law.sum()
    costs = chain.row_sums(move_costs(chain.moves.data, log_ratios(chain, potential)))
    return Tilt(c, potential, log_law, float(law @ f), float(law @ costs))


def holding_tilt(chain: Chain, f: np.ndarray, state: int) -> Tilt:
    """The chain that runs straight to `state` and stays there, as for an infinite multiplier."""
    potential = -STEEP * dijkstra(chain.moves.T, indices=state, unweighted=True)
    return _measure(chain, f, np.inf, potential, 2 * potential)


def _factor(chain: Chain, plan: Elimination, surplus: np.ndarray) -> Factors:
    """Factor the matrix that is invertible with a positive inverse just when growth exceeds λ(c).

    `surplus` is ``growth - c·f``.
    """
    if chain.continuous:
        diagonal = log_of(surplus + chain.leaving)
        return plan.factor(log_of(surplus), log_of(-surplus), diagonal)
    diagonal = surplus + log_of(-np.expm1(np.minimum(chain.log_staying - surplus, 0)))
    magnitude = np.maximum(surplus, 0) + log_of(-np.expm1(-np.abs(surplus)))
    loss, gain = (np.where(side, magnitude, -np.inf) for side in (surplus > 0, surplus < 0))
    return plan.factor(loss, gain, diagonal)


def tilt_by_elimination(
    chain: Chain, plan: Elimination, f: np.ndarray, c: float, best: Tilt, accuracy: float
) -> tuple[float, Tilt]:
    """Bracket λ(c), starting from the `best` chain known at this multiplier.

    A trial growth is above λ(c) exactly if every pivot is positive. One row and column of the
    inverse then give a chain and its stationary law, whose objective is a Newton step from below.
    """
    reward = c * f
    low = max(best.objective(c), float(np.max(reward + chain.log_staying)))
    high = float(reward.max())
    anchors = {int(np.argmax(best.log_law)), int(np.argmax(reward + chain.log_staying))}
    resolution = 8 * EPSILON * c
    share = 0.03
    for _ in range(MAX_STEPS):
        trial = low + max(share * (high - low), accuracy / 2, resolution)
        factors = _factor(chain, plan, trial - reward)
        if factors.failed_at is not None:
            anchors.add(factors.failed_at)
            low, share = trial, min(0.5, 30 * share)
            continue
        high, share = min(high, trial), min(share, 0.5) ** 1.5
        found = []
        for anchor in anchors:
            potential = factors.green(anchor)
            log_weights = potential + factors.green(anchor, transpose=True)
            if not chain.continuous:
                log_weights += _local_growth(chain, chain.change(potential))
            found.append(_measure(chain, f, c, potential, log_weights))
        best = max([*found, best], key=lambda tilt: tilt.objective(c))
        tried, anchors = anchors, {int(np.argmax(best.log_law))}
        low = max(low, best.objective(c))
        if high - best.objective(c) <= accuracy:
            break
        # An anchor that the tilted chain rarely visits needs a closer trial than was asked for.
        if trial - low <= accuracy:
            if trial - low <= 2 * resolution and anchors <= tried:
                break
            accuracy = max(accuracy / 100, resolution) if anchors <= tried else accuracy
    return high, best


def _tilted_chain(chain: Chain, potential: np.ndarray) -> Chain:
    # The floor keeps a deep trap from becoming absorbing.
    values = chain.moves.data * np.exp(np.maximum(log_ratios(chain, potential), -STEEP))
    return Chain(chain.with_values(values), chain.continuous)


def _newton_step(tilted: Chain, growth: np.ndarray, c: float, accuracy: float) -> np.ndarray | None:
    """None if the step would overshoot, as it does when the tilted chain starts to form traps."""
    spread = np.ptp(growth)
    tolerance = min(max(spread / c, 0.01 * accuracy / spread), 1e-2)
    try:
        step = krylov.poisson(tilted, growth - np.median(growth), tolerance)
    except krylov.NotConvergedError:
        return None
    steepest = np.abs(tilted.change(step)).max()
    return step / max(1.0, steepest / 2) if steepest < 6 else None


def _inverse_iteration_step(tilted: Chain, growth: np.ndarray) -> np.ndarray:
    """Noda's iteration: slower than Newton's, but it never raises the largest local growth."""
    surplus = growth.max() + 1e-3 * np.ptp(growth) - growth
    loss = surplus if tilted.continuous else np.expm1(np.minimum(surplus, 100))
    step = np.log(krylov.lifetime(tilted, loss, tolerance=1e-8))
    return step - np.median(step)


def tilt_by_iteration(
    chain: Chain, f: np.ndarray, c: float, best: Tilt, accuracy: float
) -> tuple[float, Tilt]:
    """Newton's method on the log of the Perron vector. Local growth rates bracket λ(c)."""
    potential, retry_below = best.potential, np.inf
    if best.multiplier and not chain.continuous:
        # This is nearly exact for very small and very large multipliers.
        potential = potential * (c / best.multiplier)
    for _ in range(MAX_STEPS):
        growth = c * f + _local_growth(chain, chain.change(potential))
        tilted, spread = _tilted_chain(chain, potential), np.ptp(growth)
        if spread <= accuracy:
            break
        step = None
        if spread < retry_below and (step := _newton_step(tilted, growth, c, accuracy)) is None:
            retry_below = spread / 100
        if step is None:
            step = _inverse_iteration_step(tilted, growth)
        if np.ptp(step) < 10 * EPSILON * (1 + np.abs(potential).max()):
            break
        potential = potential + step
    else:
        raise krylov.NotConvergedError
    law = krylov.rough_law(tilted, np.exp(best.log_law), max(1e-2 * accuracy / c, 1e-13))
    return float(growth.max()), _measure(chain, f, c, potential, np.log(law))
