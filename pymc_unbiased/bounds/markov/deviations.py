"""Bernstein inequalities for a finite chain, with every constant computed from the chain.

Continuous time follows Birrell and Rey-Bellet (2020), "Uncertainty quantification for Markov
processes via variational principles and functional inequalities". The martingale bound is from
Freedman (1975), "On tail probabilities for martingales". The spectral constants in discrete time
are this package's own derivation.
"""

import contextlib
import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from pymc_unbiased.bounds.markov.chain import read_law
from pymc_unbiased.bounds.markov.elimination import log_of
from pymc_unbiased.bounds.markov.equilibrium import Equilibrium
from pymc_unbiased.bounds.markov.finite_time import Guarantee, Tail
from pymc_unbiased.bounds.markov.krylov import NotConvergedError
from pymc_unbiased.bounds.markov.spectral import contraction_time, poincare_time
from pymc_unbiased.core.checks import one_of, whole_number


def spectral_constants(
    equilibrium: Equilibrium, f: np.ndarray, reversible: bool
) -> tuple[float, float]:
    """Return the variance V, and the time that multiplies sup f to give the scale B."""
    continuous = equilibrium.chain.continuous
    time = poincare_time(equilibrium) if continuous or reversible else contraction_time(equilibrium)
    if time == math.inf:
        return math.inf, math.inf
    variance = float(equilibrium.law @ equilibrium.centred(f) ** 2)
    if continuous:
        return equilibrium.asymptotic_variance(f) if reversible else 2 * time * variance, time
    time = max(time, 1.0)
    return variance * (2 * time - 1), time


def martingale_tail(equilibrium: Equilibrium, f: np.ndarray) -> Tail:
    """Freedman's inequality for the martingale of the Poisson equation, from any start.

    It needs no spectral gap, so it also covers periodic chains.
    """
    chain, centred = equilibrium.chain, equilibrium.centred(f)
    g = equilibrium.poisson(centred)
    with np.errstate(over="ignore", invalid="ignore"):
        steps = chain.change(g)
        drift = chain.row_sums(chain.moves.data * steps)
        if not np.abs(drift + centred).max() <= 1e-7 * np.abs(centred).max():
            raise NotConvergedError
        if not chain.continuous:
            steps, g = steps - drift[chain.source], g + drift
        variance = chain.row_sums(chain.moves.data * steps**2).max()
    return Tail(float(variance), float(np.abs(steps).max()) / 3, offset=float(np.ptp(g)))


def _log_start_norms(equilibrium: Equilibrium, start: str | ArrayLike) -> tuple[float, float]:
    """Logs of the L² norm and the supremum of the starting density."""
    log_law = equilibrium.log_law
    if isinstance(start, str):
        stationary = one_of("start", start, ("any", "stationary")) == "stationary"
        rarity = 0.0 if stationary else -log_law.min()
    elif np.ndim(start) == 0:
        rarity = -log_law[whole_number("start", start, 0, log_law.size - 1)]  # type: ignore[arg-type]
    else:
        log_start = log_of(read_law("start", start, log_law.size))
        log_density = log_start - log_law
        log_norm = float(logsumexp(log_start + log_density)) / 2
        return max(0.0, log_norm), max(0.0, float(log_density.max()))
    return float(rarity) / 2, float(rarity)


def guarantee_for_chain(
    equilibrium: Equilibrium, f: np.ndarray, start: str | ArrayLike
) -> Guarantee:
    """All that can be proved of the average of `f`, from this start."""
    deviation = float(np.abs(equilibrium.centred(f)).max())
    tails, support = _tails(equilibrium, f, deviation, start), (float(f.min()), float(f.max()))
    return Guarantee(tails, deviation, equilibrium.chain.continuous, support)


def _tails(
    equilibrium: Equilibrium, f: np.ndarray, deviation: float, start: str | ArrayLike
) -> tuple[Tail, ...]:
    """Every inequality that applies and whose constants can be computed."""
    log_norm, log_supremum = _log_start_norms(equilibrium, start)
    if np.ptp(f) == 0:
        return (Tail(0.0, 0.0),)
    if equilibrium.chain.continuous or not equilibrium.reversible:
        forms = {equilibrium.reversible: log_norm}
    else:
        # Ignoring negative eigenvalues costs the larger norm, unless the start is stationary.
        forms = {True: log_supremum} | ({False: log_norm} if log_norm else {})
    tails = []
    for reversible, log_start_norm in forms.items():
        with contextlib.suppress(NotConvergedError):
            variance, time = spectral_constants(equilibrium, f, reversible)
            tails.append(Tail(variance, time * deviation, log_start_norm))
    with contextlib.suppress(NotConvergedError):
        tails.append(martingale_tail(equilibrium, f))
    if not tails:
        raise NotConvergedError
    return tuple(tail for tail in tails if tail.variance < math.inf)
