"""From a run of an exact sampler to an interval that is a theorem."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, stats

from pymc_unbiased.bounds.arguments import support_edges
from pymc_unbiased.bounds.markov.curvature import Curvature, read_curvature
from pymc_unbiased.bounds.markov.finite_time import Guarantee
from pymc_unbiased.bounds.markov.hypocoercive import Hypocoercive
from pymc_unbiased.bounds.mixing import standard_error
from pymc_unbiased.core.checks import (
    finite_number,
    one_of,
    positive_number,
    real_array,
    whole_number,
)
from pymc_unbiased.core.errors import InvalidInputError, ModelError
from pymc_unbiased.core.kernel_spec import Gaussian, KernelSpec
from pymc_unbiased.core.target import LOG_PRIOR, log_densities, points
from pymc_unbiased.execution.progress import ProgressBar
from pymc_unbiased.execution.seeds import RandomSeed, resolve_seed, stream
from pymc_unbiased.kernels.particle import read_grad
from pymc_unbiased.kernels.particle_settings import Particle, exact_gradients
from pymc_unbiased.kernels.sampler import EVALUATIONS, WHITENED, Sampler
from pymc_unbiased.model.compiled import CompiledModel
from pymc_unbiased.model.reading import PreparedModel, find_model, read_model, require_gradient
from pymc_unbiased.model.starts import no_density_error

# The path is averaged in this many parts, from which the usual standard error is estimated.
BATCHES = 256
MOST_ELEMENTS = 100_000
# What evaluating the quantity at finitely many times may add to the guarantee's variance.
QUADRATURE_SHARE = 1e-3

type Values = float | np.ndarray


@dataclass(frozen=True)
class Certificate:
    """A time average and its intervals, each in the shape of the quantity.

    Attributes
    ----------
    average
        The quantity's average along the path.
    interval
        ``(lower, upper)``, cut to the support. Each element covers the posterior mean with
        probability `ci_prob` or more, if the constants are true. This is the theorem.
    half_width
        Its half-width before it is cut.
    asymptotic_interval, mcse
        The usual interval and standard error, estimated from the same path. They need a long run.
    ci_prob, time, refresh_rate, n_evaluations
        The level, the length and setting of the run, and the gradients that it took.
    dynamics
        The process and its constants, in the coordinates in which it ran.
    guarantee
        Gives the width at other levels and the time for other widths.
    """

    average: Values
    interval: tuple[Values, Values]
    half_width: float
    asymptotic_interval: tuple[Values, Values]
    mcse: Values
    ci_prob: float
    time: float
    refresh_rate: float
    n_evaluations: int
    dynamics: Hypocoercive = field(repr=False)
    guarantee: Guarantee = field(repr=False)


def certify(
    quantity: Any,
    *,
    convexity: ArrayLike,
    hessian_bound: ArrayLike,
    half_width: float | None = None,
    time: float | None = None,
    support: Sequence[float] | None = None,
    variance: float | None = None,
    sampler: str = "bouncy_particle",
    refresh_rate: float | None = None,
    ci_prob: float = 0.95,
    max_evaluations: float = 1e9,
    model: Any = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> Certificate:
    """Estimate a bounded quantity's posterior mean, with an interval that holds at finite time.

    An exact sampler runs from a normal at the mode, with no tuning and no burn-in. The interval
    holds if the log density is smooth and the constants are true everywhere. Constants estimated
    from a run give no guarantee. Whenever the path contradicts one, the function raises.

    Parameters
    ----------
    quantity
        An expression of the model's variables, such as ``beta[0] > 0``, or a variable's name.
    convexity, hessian_bound
        Lower and upper bounds on the Hessian of minus the log density, in the value variables and
        with their Jacobians. Each is a number, a diagonal or a matrix, over the flattened
        `model.value_vars`. If `hessian_bound` is an array, the run is whitened by it.
    half_width, time
        Give one: the accuracy wanted, or the length of the run. The velocity has unit variance in
        each coordinate, after any whitening.
    support
        ``(low, high)``, limits that the quantity never passes. An event needs none.
    variance
        An upper bound on its posterior variance; by default, a quarter of the squared range.
    sampler
        ``"bouncy_particle"`` or ``"zig_zag"``.
    refresh_rate
        The rate at which the velocity is redrawn; by default, the best for the guarantee.
    ci_prob
        The level of both intervals.
    max_evaluations
        A run that is forecast to need more evaluations is refused before it starts.
    model, random_seed, progressbar
        As for `estimate`.

    Examples
    --------
    >>> with pm.Model():
    ...     x = pm.Normal("x")
    ...     found = pmu.markov.certify(x > 0, convexity=1, hessian_bound=1, half_width=0.05)
    >>> round(found.half_width, 3)
    0.05
    """
    zig_zag = one_of("sampler", sampler, ("bouncy_particle", "zig_zag")) == "zig_zag"
    if (time is None) == (half_width is None):
        raise InvalidInputError("Give either `half_width`, the accuracy you want, or `time`.")
    budget, seed = whole_number("max_evaluations", max_evaluations, 1), resolve_seed(random_seed)
    model = find_model(model)
    reading = _read_quantity(model, quantity)
    problem = reading.problem
    size, shape = problem.continuous, next(iter(problem.quantities)).shape
    limits = _read_support(support, problem)
    curvature = read_curvature(convexity, hessian_bound, size)
    require_gradient(problem, "`certify`", exact=True)

    dynamics = Hypocoercive(
        sampler=sampler,
        gap=curvature.convexity,
        concavity=0,
        dimension=size,
        hessian_bound=curvature.hessian_bound,
    )
    if refresh_rate is None:
        refresh_rate = dynamics.best_refresh_rate()
    refresh_rate = positive_number("refresh_rate", refresh_rate)
    whitening, grad = _find_mode(model, problem, reading.starts.default, curvature)
    guarantee, spacing = _guarantee(
        dynamics, refresh_rate, float(np.ptp(limits)), variance, curvature.log_start_norm(grad)
    )
    asked: Any = time if half_width is None else guarantee.run_length(half_width, ci_prob)
    if asked == 0 and half_width is not None:
        raise InvalidInputError("`half_width` must be less than the width of the support.")
    time = positive_number("time", asked)
    half_width = guarantee.half_width(time, ci_prob)

    particle = Particle.in_whitened_units(whitening, zig_zag, refresh_rate, *curvature[1:])
    cost = time * (particle.evaluation_rate(whitening) + 1 / spacing)
    if not cost <= budget:
        raise InvalidInputError(
            f"A half-width of {half_width:.3g} needs about {cost:.2g} evaluations, and "
            f"`max_evaluations` is {budget:,}. Raise it, ask for less accuracy, or give tighter "
            "constants, which can be matrices."
        )
    nodes = 1 + int(time / BATCHES / spacing)
    chain = _start(problem, whitening, curvature.hessian_bound, stream(seed, "certify"))
    with exact_gradients(chain, problem.layout):
        particle = particle.probed(chain, whitening)
        means = _batch_means(problem, chain, particle, time, nodes, limits, progressbar)

    average = means.mean(axis=0).reshape(shape)
    mcse = np.reshape([standard_error(series[None]) for series in means.T], shape)
    margin = stats.norm.isf((1 - ci_prob) / 2) * mcse
    lower, upper = (np.clip(average + sign * half_width, *limits) for sign in (-1, 1))
    return Certificate(
        average=_plain(average),
        interval=(_plain(lower), _plain(upper)),
        half_width=half_width,
        asymptotic_interval=(_plain(average - margin), _plain(average + margin)),
        mcse=_plain(mcse),
        ci_prob=float(ci_prob),
        time=time,
        refresh_rate=refresh_rate,
        n_evaluations=int(chain.tally[EVALUATIONS]),
        dynamics=dynamics,
        guarantee=guarantee,
    )


def _plain(values: np.ndarray) -> Values:
    return values if np.ndim(values) else float(values)


def _read_quantity(model: Any, quantity: Any) -> PreparedModel:
    if model.discrete_value_vars:
        raise ModelError(
            f"Only continuous models can be certified, and {model.discrete_value_vars[0].name!r} "
            "is discrete. Marginalise it, or use pmu.estimate."
        )
    if isinstance(quantity, str):
        reading = read_model(model, [quantity], multivariate=False)
    else:
        reading = read_model(model, [], {"the quantity": quantity}, multivariate=False)
    if not 0 < reading.problem.estimated <= MOST_ELEMENTS:
        raise InvalidInputError(
            f"The quantity must have from 1 to {MOST_ELEMENTS:,} elements, not "
            f"{reading.problem.estimated:,}. Index it."
        )
    return reading


def _read_support(support: Any, problem: CompiledModel) -> np.ndarray:
    if support is None and next(iter(problem.quantities)).dtype == "bool":
        support = (0, 1)
    edges = [real_array("support", edge, finite=False) for edge in support_edges(support)]
    if any(np.isinf(edge).any() for edge in edges):
        raise InvalidInputError(
            "Only a bounded quantity can be certified. Give its limits as `support=(low, high)`, "
            "and clip it if it has none."
        )
    low, high = (finite_number("support", edge.tolist()) for edge in edges)
    if not low < high:
        raise InvalidInputError(f"`support` must have low below high, unlike {support!r}.")
    return np.array([low, high])


def _guarantee(
    dynamics: Hypocoercive,
    refresh_rate: float,
    span: float,
    variance: float | None,
    log_start_norm: float,
) -> tuple[Guarantee, float]:
    """Return the guarantee for an average at one random time in each cell, and the longest cell.

    Given the path, those values are independent and bounded, and their mean is the path's own. By
    Hoeffding's lemma they add ``cell * span**2 / 4`` to the variance of the Bernstein inequality,
    however rough the quantity is.
    """
    largest = span * span / 4
    variance = largest if variance is None else min(positive_number("variance", variance), largest)
    (tail,) = dynamics.guarantee(
        max_deviation=span,
        variance=variance,
        log_start_norm=log_start_norm,
        refresh_rate=refresh_rate,
    ).tails
    # A tiny stated variance would otherwise ask for more cells than they are worth.
    added = QUADRATURE_SHARE * tail.variance * max(1.0, 0.01 * largest / variance)
    return Guarantee((replace(tail, variance=tail.variance + added),), span), added / largest


def _find_mode(
    model: Any, problem: CompiledModel, start: dict[str, np.ndarray], curvature: Curvature
) -> tuple[Gaussian, np.ndarray]:
    """Return the whitening centred near the mode, and the whitened gradient that remains there."""
    whitening = curvature.whitening._replace(center=problem.layout.flatten(start))
    probe = _sampler(problem, whitening, np.random.default_rng(0))
    state, size, unit = probe.state(), problem.continuous, curvature.hessian_bound**-0.5

    def cost(offset: np.ndarray) -> tuple[float, np.ndarray]:
        state.fill(0)
        points(state, size)[:] = whitening.center + whitening.colour(unit * offset)
        read_grad(probe)
        if state[LOG_PRIOR] == -np.inf:
            where = "everywhere, so no `hessian_bound` holds"
            raise no_density_error(model, problem.layout, points(state, size), where)
        return -float(log_densities(state)), -unit * probe.vectors[WHITENED]

    tolerances = {"ftol": 0, "gtol": 1e-5 * math.sqrt(curvature.convexity / size) * unit}
    best = optimize.minimize(cost, np.zeros(size), jac=True, method="L-BFGS-B", options=tolerances)
    grad = cost(best.x)[1] / unit
    return whitening._replace(center=points(state, size).copy()), grad


def _sampler(problem: CompiledModel, whitening: Gaussian, rng: np.random.Generator) -> Sampler:
    return Sampler(problem.target, KernelSpec.build([], problem.sites, [whitening]), rng)


def _start(
    problem: CompiledModel, whitening: Gaussian, hessian_bound: float, rng: np.random.Generator
) -> Sampler:
    chain, size = _sampler(problem, whitening, rng), problem.continuous
    offset = whitening.colour(rng.standard_normal(size) / math.sqrt(hessian_bound))
    points(chain.state(), size)[:] = whitening.center + offset
    return chain


def _batch_means(
    problem: CompiledModel,
    chain: Sampler,
    particle: Particle,
    time: float,
    nodes: int,
    limits: np.ndarray,
    progressbar: bool,
) -> np.ndarray:
    """Run one unbroken path, and return the quantity's mean over each equal part of it."""
    velocity = particle.draw_velocity(problem.continuous, chain.rng)
    sums = np.zeros((BATCHES, problem.estimated))
    with closing(ProgressBar()) as progress:
        if progressbar:
            progress.extend("Certifying", BATCHES)
        for row in sums:
            particle.run(chain, velocity, time / BATCHES, nodes, limits, row)
            if progressbar:
                progress.advance("Certifying", 1)
    return sums / nodes
