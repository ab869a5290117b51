"""The functions of `pymc_unbiased.markov`."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import sparse

from pymc_unbiased.bounds.explicit.concentration import Interval, bernstein_shift
from pymc_unbiased.bounds.explicit.cumulants import cumulant_interval
from pymc_unbiased.bounds.gibbs import worst_tilt
from pymc_unbiased.bounds.markov.chain import (
    read_chain,
    read_irreducible,
    read_law,
    read_state_values,
)
from pymc_unbiased.bounds.markov.deviations import guarantee_for_chain, spectral_constants
from pymc_unbiased.bounds.markov.diffusion import Field, costs_along_draws
from pymc_unbiased.bounds.markov.entropy import chain_entropy_rate
from pymc_unbiased.bounds.markov.equilibrium import Equilibrium
from pymc_unbiased.bounds.markov.finite_time import Guarantee, Tail, budget, checked_spread
from pymc_unbiased.bounds.markov.spectral import poincare_time
from pymc_unbiased.bounds.markov.steady_state import largest_mean
from pymc_unbiased.bounds.mixing import standard_error
from pymc_unbiased.core.checks import non_negative_number, one_of, positive_number, real_array
from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.report.draws import by_chain
from pymc_unbiased.report.states import States


class RateEstimate(NamedTuple):
    rate: float
    mcse: float


def _equilibrium(name: str, matrix: Any, continuous_time: bool) -> Equilibrium:
    ordered = States(matrix).ordered(name, matrix)
    return Equilibrium(read_irreducible(name, ordered, continuous_time))


def _read(baseline: Any, f: ArrayLike, continuous_time: bool) -> tuple[Equilibrium, np.ndarray]:
    states = States(baseline)
    chain = read_irreducible("baseline", states.ordered("baseline", baseline), continuous_time)
    values = read_state_values("f", states.ordered("f", f), chain.size)
    return Equilibrium(chain), values


def stationary_distribution(chain: Any, *, continuous_time: bool = False) -> Any:
    """The stationary law of an irreducible chain, accurate even at its rarest states.

    It is an array, or a Series if the states have labels.

    Examples
    --------
    >>> pmu.markov.stationary_distribution([[0.9, 0.1], [0.3, 0.7]])
    array([0.75, 0.25])
    """
    return States(chain).labelled(_equilibrium("chain", chain, continuous_time).law)


def entropy_rate(alternative: Any, baseline: Any, *, continuous_time: bool = False) -> float:
    """The relative entropy of the alternative's paths from the baseline's, per step or unit time.

    The alternative must be irreducible. The rate is infinite if it makes a move that the baseline
    forbids.

    Examples
    --------
    >>> round(pmu.markov.entropy_rate([[0.85, 0.15], [0.2, 0.8]], [[0.9, 0.1], [0.2, 0.8]]), 6)
    0.006991
    """
    states = States(baseline if States(baseline).labels is not None else alternative)
    alternative = states.ordered("alternative", alternative)
    return chain_entropy_rate(
        read_irreducible("alternative", alternative, continuous_time),
        read_chain("baseline", states.ordered("baseline", baseline), continuous_time),
    )


def diffusion_entropy_rate(
    alternative_drift: Field, baseline_drift: Field, draws: ArrayLike, *, noise: ArrayLike | Field
) -> RateEstimate:
    """Estimate the entropy rate between two diffusions ``dX = drift(X) dt + noise(X) dW``.

    Parameters
    ----------
    alternative_drift, baseline_drift
        Functions of one point.
    draws
        Points from the **alternative's** stationary law, in time order, shaped (draw,), (draw, d)
        or (chain, draw, d); or a variable of a posterior.
    noise
        A number, a diagonal, a matrix with d rows, or a function of one point that returns one.
        Both processes must share it: if they do not, the rate is infinite.

    Returns
    -------
    rate, mcse
        The estimate, and its standard error allowing for autocorrelation. The rate is infinite if
        the drifts differ in a direction that has no noise.

    Examples
    --------
    >>> draws = np.random.default_rng(0).normal(0.15, 0.5, size=100)
    >>> estimate = pmu.markov.diffusion_entropy_rate(
    ...     lambda x: 0.3 - 2 * x, lambda x: -2 * x, draws, noise=1
    ... )
    >>> round(estimate.rate, 3)
    0.045
    """
    if isinstance(draws, xr.DataArray) and {"draw", "sample"} & set(draws.dims):
        draws = np.atleast_3d(by_chain(draws))
    costs = costs_along_draws(alternative_drift, baseline_drift, draws, noise)
    if np.isinf(costs).any():
        return RateEstimate(math.inf, 0.0)
    return RateEstimate(float(costs.mean()), standard_error(costs))


def steady_state_bounds(
    baseline: Any, f: ArrayLike, kl_rate: float, *, continuous_time: bool = False
) -> Interval:
    """Bound the stationary mean of `f` under every chain within `kl_rate` of the baseline.

    The bounds are sharp: `worst_case_chain` attains each. The baseline must be irreducible, and
    may be periodic or non-reversible.

    Returns
    -------
    lower, upper
        Bounds on the alternative's mean. An infinite `kl_rate` gives the range of `f`.

    Examples
    --------
    >>> lower, upper = pmu.markov.steady_state_bounds([[0.9, 0.1], [0.2, 0.8]], [0, 1], 0.007)
    >>> round(lower, 3), round(upper, 3)
    (0.208, 0.471)
    """
    rate = budget(kl_rate)
    equilibrium, f = _read(baseline, f, continuous_time)
    if rate == math.inf:
        return Interval(float(f.min()), float(f.max()))
    return Interval(
        0.0 - largest_mean(equilibrium, -f, rate)[0], largest_mean(equilibrium, f, rate)[0]
    )


def worst_case_chain(
    baseline: Any,
    f: ArrayLike,
    kl_rate: float,
    bound: str = "upper",
    *,
    continuous_time: bool = False,
) -> Any:
    """The chain within `kl_rate` that attains the ``"lower"`` or ``"upper"`` steady-state bound.

    Returns
    -------
    numpy.ndarray, scipy.sparse.csr_array or pandas.DataFrame
        A transition matrix or generator, sparse or labelled if the baseline is.

    Examples
    --------
    >>> pmu.markov.worst_case_chain([[0.9, 0.1], [0.2, 0.8]], [0, 1], 0.007).round(2)
    array([[0.87, 0.13],
           [0.15, 0.85]])
    """
    sign = 1 if one_of("bound", bound, Interval._fields) == "upper" else -1
    rate = non_negative_number("kl_rate", kl_rate)
    equilibrium, f = _read(baseline, f, continuous_time)
    matrix = largest_mean(equilibrium, sign * f, rate)[1].matrix(equilibrium.chain)
    return matrix if sparse.issparse(baseline) else States(baseline).labelled(matrix.toarray())


def asymptotic_variance(baseline: Any, f: ArrayLike, *, continuous_time: bool = False) -> float:
    """The limit of T times the variance of the average of `f` over time T.

    Examples
    --------
    >>> round(pmu.markov.asymptotic_variance([[0.9, 0.1], [0.2, 0.8]], [0, 1]), 4)
    1.2593
    """
    equilibrium, f = _read(baseline, f, continuous_time)
    return equilibrium.asymptotic_variance(f)


def linearized_bounds(
    baseline: Any, f: ArrayLike, kl_rate: float, *, continuous_time: bool = False
) -> Interval:
    """The mean ± ``sqrt(2 · asymptotic variance · kl_rate)``.

    This approximates `steady_state_bounds` for a small `kl_rate`. It is not a bound.

    Examples
    --------
    >>> round(pmu.markov.linearized_bounds([[0.9, 0.1], [0.2, 0.8]], [0, 1], 0.007).upper, 3)
    0.466
    """
    rate = non_negative_number("kl_rate", kl_rate)
    equilibrium, f = _read(baseline, f, continuous_time)
    mean, shift = equilibrium.mean(f), bernstein_shift(equilibrium.asymptotic_variance(f), 0, rate)
    return Interval(mean - shift, mean + shift)


def poincare_constant(baseline: Any, *, continuous_time: bool = False) -> float:
    """The least α with ``Var(g) ≤ -α <g, L g>``, where L is the generator or ``P - I``.

    It is the reciprocal of the spectral gap of the chain averaged with its time reversal. Above
    500 states the result may be too large by 0.1%.

    Examples
    --------
    >>> round(pmu.markov.poincare_constant([[-1, 1], [2, -2]], continuous_time=True), 4)
    0.3333
    """
    return poincare_time(_equilibrium("baseline", baseline, continuous_time))


def poincare_bounds(
    baseline: Any,
    f: ArrayLike,
    kl_rate: float,
    *,
    continuous_time: bool = False,
    reversible: bool | None = None,
) -> Interval:
    """Bounds in closed form from the chain's spectral gap. They contain `steady_state_bounds`.

    Parameters
    ----------
    reversible
        Whether to use the narrower form for reversible chains. By default, if the chain is one.

    Returns
    -------
    lower, upper
        Bounds on the alternative's mean, clipped to the range of `f`. In discrete time the general
        form gives that range when a step need not contract, as in a periodic chain.

    Examples
    --------
    >>> bounds = pmu.markov.poincare_bounds([[-1, 1], [2, -2]], [0, 1], 0.06, continuous_time=True)
    >>> round(bounds.upper, 2)
    0.48
    """
    rate = budget(kl_rate)
    equilibrium, f = _read(baseline, f, continuous_time)
    if reversible and not equilibrium.reversible:
        raise InvalidInputError("`baseline` is not reversible. Leave `reversible` out.")
    mean, centred = equilibrium.mean(f), equilibrium.centred(f)
    if not centred.any():
        return Interval(mean, mean)
    variance, time = spectral_constants(
        equilibrium, f, equilibrium.reversible if reversible is None else reversible
    )
    down, up = (
        min(room, bernstein_shift(variance, time * room, rate))
        for room in (-float(centred.min()), float(centred.max()))
    )
    return Interval(max(mean - down, float(f.min())), min(mean + up, float(f.max())))


def log_sobolev_bounds(
    f: ArrayLike | Callable[[float], float],
    kl_rate: float,
    *,
    constant: float,
    probabilities: ArrayLike | None = None,
) -> Interval:
    """Bound an alternative's stationary mean of a quantity that may be unbounded.

    The baseline runs in continuous time, with generator L.

    Parameters
    ----------
    f
        The quantity's cumulant generating function ``c -> log E exp(c f)`` under the baseline's
        stationary law, or its value at each state.
    constant
        β with ``Ent(g²) ≤ -β <g, L g>`` for every g. A constant quoted as ``Ent ≤ 2 C D`` means
        β = 2 C. It is taken on trust.
    probabilities
        The stationary law, when `f` holds values.

    Examples
    --------
    >>> round(pmu.markov.log_sobolev_bounds(lambda c: c**2 / 8, 0.045, constant=1).upper, 6)
    0.15
    """
    kl = budget(kl_rate) * positive_number("constant", constant)
    if callable(f) == (probabilities is not None):
        raise InvalidInputError(
            "Give `f` as a cumulant generating function alone, or as values with `probabilities`."
        )
    if callable(f):
        return cumulant_interval("f", f, kl)
    values = real_array("f", f).ravel()
    law = read_law("probabilities", States(f).ordered("probabilities", probabilities), values.size)
    return Interval(-worst_tilt(-values, kl, law).mean, worst_tilt(values, kl, law).mean)


def chain_guarantee(
    baseline: Any, f: ArrayLike, *, start: str | ArrayLike = "any", continuous_time: bool = False
) -> Guarantee:
    """Finite-time intervals and run lengths for the average of `f` along an irreducible chain.

    Parameters
    ----------
    start
        The label or index of the first state, its distribution, ``"stationary"``, or ``"any"`` for
        a guarantee that holds wherever the run starts.

    Examples
    --------
    >>> guarantee = pmu.markov.chain_guarantee([[0.9, 0.1], [0.2, 0.8]], [0, 1], start=0)
    >>> round(guarantee.half_width(10_000), 3)
    0.032
    """
    return guarantee_for_chain(*_read(baseline, f, continuous_time), States(baseline).start(start))


def poincare_guarantee(
    constant: float,
    *,
    max_deviation: float,
    log_start_norm: float,
    variance: float | None = None,
    reversible_asymptotic_variance: float | None = None,
) -> Guarantee:
    """Intervals and steady-state bounds for any continuous-time process, from stated constants.

    Parameters
    ----------
    constant
        An upper bound on α, as defined in `poincare_constant`.
    max_deviation, log_start_norm, variance
        As in `Hypocoercive.guarantee`.
    reversible_asymptotic_variance
        An upper bound on the quantity's asymptotic variance. Give it only if the process is
        reversible.

    Examples
    --------
    >>> guarantee = pmu.markov.poincare_guarantee(0.5, max_deviation=1, log_start_norm=0)
    >>> round(guarantee.half_width(1000), 3)
    0.088
    """
    constant = positive_number("constant", constant)
    variance, max_deviation = checked_spread(variance, max_deviation)
    variance *= 2 * constant
    if reversible_asymptotic_variance is not None:
        stated = non_negative_number(
            "reversible_asymptotic_variance", reversible_asymptotic_variance
        )
        variance = min(variance, stated)
    log_start_norm = non_negative_number("log_start_norm", log_start_norm)
    return Guarantee((Tail(variance, constant * max_deviation, log_start_norm),), max_deviation)
