"""Iterative solves for large, well-connected chains, where elimination would fill memory.

They work on the chain of jumps, so unequal holding times do not slow them.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import LinearOperator, bicgstab

from pymc_unbiased.bounds.markov.chain import Chain
from pymc_unbiased.core.errors import UnreliableEstimateError

MAX_ITERATIONS = 600
MAX_SWEEPS = 5000
TOLERANCE = 1e-13


class NotConvergedError(UnreliableEstimateError):
    """A computation on a chain could not be shown to be accurate."""

    def __init__(self) -> None:
        super().__init__(
            "The chain, or its worst case, mixes too slowly at this size for the result to be "
            "computed accurately. Merge or drop states. If `kl_rate` is large, lower it or use "
            "`poincare_bounds`."
        )


def _solve(apply: Callable, wanted: np.ndarray, guess: np.ndarray, tolerance: float) -> np.ndarray:
    residual = wanted - apply(guess)
    norm, allowed = np.linalg.norm(residual), tolerance * np.linalg.norm(wanted)
    if norm <= allowed:
        return guess
    operator = LinearOperator((wanted.size,) * 2, apply, dtype=float)
    # A structured residual, such as one that is zero at most states, can break the method down.
    start = np.random.default_rng(0).normal(size=wanted.size) / (10 * wanted.size**0.5)
    with np.errstate(all="ignore"):
        step, _ = bicgstab(
            operator, residual / norm, start, rtol=allowed / norm, maxiter=MAX_ITERATIONS
        )
        solution = guess + norm * step
        if not np.linalg.norm(wanted - apply(solution)) <= max(
            10 * tolerance, 1e-9
        ) * np.linalg.norm(wanted):
            raise NotConvergedError
    return solution


def _holding_times(chain: Chain) -> np.ndarray:
    if not chain.leaving.min() > 1e-150:
        raise NotConvergedError
    return 1 / chain.leaving


def poisson(chain: Chain, f: np.ndarray, tolerance: float = TOLERANCE) -> np.ndarray:
    """Return g with ``-L g = f - mean(f)``, where L is the generator, or ``P - I``."""
    holding = _holding_times(chain)
    border = holding / holding.mean()
    g = _solve(
        lambda g: g - holding * (chain.jumps @ g) + border * g.mean(),
        f * holding,
        np.zeros(chain.size),
        tolerance,
    )
    return g - g.mean()


def lifetime(chain: Chain, loss: np.ndarray, tolerance: float) -> np.ndarray:
    """How long the chain lasts from each state, if it is killed at rate `loss`."""
    holding = 1 / (chain.leaving + loss)
    times = _solve(lambda y: y - holding * (chain.jumps @ y), holding, holding, tolerance)
    # Sweeps restore the small entries, which the solver's tolerance does not protect.
    for _ in range(10):
        times = holding * (1 + chain.jumps @ np.maximum(times, 0))
    return times


def rough_law(chain: Chain, guess: np.ndarray, tolerance: float = TOLERANCE) -> np.ndarray:
    """The stationary law, to a small absolute error."""
    holding = _holding_times(chain)
    arriving, visits = chain.jumps.T, guess / holding / np.mean(guess / holding)
    try:
        visits = _solve(
            lambda v: v - arriving @ (holding * v) + v.mean(),
            np.ones(chain.size),
            visits,
            tolerance,
        )
    except NotConvergedError:
        # A chain that mostly runs round short cycles defeats the solver, but soon settles.
        for _ in range(MAX_SWEEPS):
            change = arriving @ (holding * visits) - visits
            visits += change / 2
            if np.abs(change).mean() <= tolerance:
                break
        else:
            raise
    law = visits * holding
    return np.maximum(law / law.sum(), np.finfo(float).tiny)


def stationary_law(chain: Chain) -> np.ndarray:
    """The stationary law, to a small relative error at every state."""
    # Parts that barely communicate leave a small residual whatever weights they get. But then a
    # random function has a huge Poisson solution, or none is found.
    probe = np.random.default_rng(1).normal(size=chain.size) * chain.leaving
    if np.abs(poisson(chain, probe)).max() * chain.size**0.5 > 1e6:
        raise NotConvergedError
    law = rough_law(chain, np.ones(chain.size))
    for _ in range(MAX_SWEEPS):
        balanced = chain.jumps.T @ law / chain.leaving
        if np.all(np.abs(balanced - law) < 1e-11 * law):
            return balanced / balanced.sum()
        law = 0.1 * law + 0.9 * balanced
    raise NotConvergedError
