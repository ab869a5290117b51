"""A density's normalising constant, by annealed importance sampling (Neal 2001).

Paths lead from the fitted mixture to the posterior, and their mean weight is unbiased. Trial paths
also run back from posterior draws. Those meet each weight in proportion to its size, so they show
the large ones that forward paths are too few to see (Grosse, Ghahramani and Adams 2015).
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from pymc_unbiased.core.errors import InvalidInputError, UnreliableEstimateError
from pymc_unbiased.core.kernel_spec import Gaussian, KernelSpec
from pymc_unbiased.core.target import LOG_JACOBIAN, Problem, gradients, log_densities, positions
from pymc_unbiased.estimators.sizing import MARGIN
from pymc_unbiased.estimators.tails import tail_shapes
from pymc_unbiased.execution.seeds import stream
from pymc_unbiased.kernels.annealing import run_forward_paths
from pymc_unbiased.kernels.sampler import Sampler
from pymc_unbiased.tuning.annealing import (
    PATHS,
    by_mode,
    fit_reference,
    lengthened,
    only_jumps,
    try_paths,
)
from pymc_unbiased.tuning.fit.gradients import fit_to_gradients
from pymc_unbiased.tuning.kernel import Kernel
from pymc_unbiased.tuning.pilots import Pilots
from pymc_unbiased.tuning.survey import Survey

# The weights' variance over their squared mean: that to aim for, and the most that is trusted.
GOOD_SPREAD, MOST_SPREAD = 0.7, 8.0
# A tolerable spread stands once longer paths leave this share of it.
STALLED, LONGEST_PATH = 0.7, 8192
# Trial paths at a first glance, and of a length that then looks good.
GLANCE, TRIAL = 32, 256
# This share of paths begins from each mode's Gaussian made wider, which shortens the weights' tail.
WIDE_SHARE, WIDENING = 0.1, 2.0
ROWS_PER_DIRECTION = 2.5  # for a Gaussian of full rank
# Paths: the fewest for a steady error bar, the most that are run only because they are cheap, and
# the most of all.
FEWEST_PATHS, FEWEST_COSTLY_PATHS, PLENTY, MOST_PATHS = 1000, 300, 20_000, 100_000_000
BLOCKS, LARGEST_BLOCK = 32, 100_000
# Above this Pareto shape a mean converges too slowly for any error bar (Vehtari et al. 2024).
HEAVY = 0.7
REMEDY = "Use firmer priors or another parameterisation, or compare the models by `az.loo`."


class Evidence(NamedTuple):
    log_value: float
    mcse: float
    ess: float  # of the weights
    tail_shape: float
    paths: int
    temperatures: int
    evaluations: int


def estimate_evidence(pilots: Pilots, found: Survey, target_mcse: float) -> Evidence:
    """Tune the paths, fix their number, and then run them."""
    problem, rows = pilots.problem, found.states.reshape(-1, found.states.shape[-1])
    kernel, spread, backward = _tune_paths(pilots, _reference(problem, found.kernel, rows), rows)
    length = len(kernel.annealing.temperatures) - 1
    fewest = np.clip(pilots.spent / length, FEWEST_PATHS, PLENTY)
    wanted = MARGIN * spread / target_mcse / target_mcse
    if wanted > MOST_PATHS:
        raise InvalidInputError(f"That needs over {MOST_PATHS:,} paths. Raise `target_mcse`.")
    count = max(wanted, (FEWEST_COSTLY_PATHS if problem.costly else fewest) * max(spread, 1))
    pilots.forecast(count * length, f"it needs {count:,.0f} paths of {length:,} steps", "The run")

    size = min(math.ceil(count / BLOCKS), LARGEST_BLOCK)
    tasks = [(index,) for index in range(math.ceil(count / size))]
    common = (only_jumps(kernel), rows[0], size, pilots.run.seed)
    blocks = pilots.run.map("Paths", _run_block, tasks, common=common)
    pilots.charge(np.sum([tally for _, tally in blocks], axis=0))
    logs = np.concatenate([logs for logs, _ in blocks])

    log_mean = logsumexp(logs) - math.log(len(logs))
    weights = np.exp(logs - log_mean)
    unseen = np.mean(backward > logs.max())
    mcse = math.hypot(weights.std(ddof=1) / math.sqrt(len(logs)), unseen)
    shape = float(tail_shapes(weights[:, None], int(3 * math.sqrt(len(logs))))[0])
    if not (shape < HEAVY and weights.var() < 2 * MOST_SPREAD):
        raise _too_heavy(f"their Pareto shape is {shape:.2f}, with", weights.var())
    ess, log_value = len(logs) / np.mean(weights**2), log_mean + _log_constant(kernel)
    return Evidence(log_value, mcse, ess, shape, len(logs), length, pilots.spent)


def _reference(problem: Problem, kernel: Kernel, rows: np.ndarray) -> Kernel:
    """Weigh the modes by their draws, and give each a wider companion."""
    groups, gaussians = by_mode(problem, kernel, rows), kernel.gaussians
    gaussians = tuple(map(functools.partial(_closest, problem, kernel), groups, gaussians))
    weights = 0.8 * np.array([len(x) / len(rows) for x in groups]) + 0.2 * np.array(kernel.weights)
    factor = 1 + WIDENING / math.sqrt(max(problem.continuous, 1))
    kernel = kernel.but(
        gaussians=(*gaussians, *(x._replace(scale=factor * x.scale) for x in gaussians)),
        weights=tuple(np.outer([1 - WIDE_SHARE, WIDE_SHARE], weights / weights.sum()).flat),
    )
    shortest = kernel.annealing._replace(temperatures=np.empty(0))
    return fit_reference(problem, kernel.but(annealing=shortest), 2 * groups)


def _closest(problem: Problem, kernel: Kernel, rows: np.ndarray, fitted: Gaussian) -> Gaussian:
    """Chains do well with a few directions, but a weight adds up the misfit of all the rest."""
    half = len(rows) // 2
    if not kernel.uses_gradient or not 0 < ROWS_PER_DIRECTION * problem.continuous < len(rows):
        return fitted
    at, grads = positions(rows, problem, kernel.transport), gradients(rows, problem)
    logps = log_densities(rows) + rows[:, LOG_JACOBIAN]
    dense = fit_to_gradients(at[:half], grads[:half], fitted, settled=False)
    old, new = (
        np.var(logps[half:] + (x.whiten(at[half:]) ** 2).sum(axis=1) / 2) for x in (fitted, dense)
    )
    return fit_to_gradients(at, grads, fitted, settled=False) if 2 * new < old else fitted


def _tune_paths(
    pilots: Pilots, kernel: Kernel, rows: np.ndarray
) -> tuple[Kernel, float, np.ndarray]:
    """Lengthen the paths while that pays. Return their spread and backward log weights too."""
    before = math.inf
    while True:
        length = len(kernel.annealing.temperatures) - 1
        for count in (GLANCE, TRIAL):
            paths = try_paths(pilots, kernel, rows, count // PATHS)
            forward, backward = paths.log_weights(kernel)
            # No length mends the paths that begin where the density is zero.
            alive = forward > -np.inf
            backward = np.nan_to_num(backward[alive], nan=np.inf, posinf=np.inf)
            spread = _spread(forward[alive], backward) if alive.sum() > 1 else math.inf
            has_stalled = spread > STALLED * before or 2 * length > LONGEST_PATH
            is_good = spread < GOOD_SPREAD or (has_stalled and spread < MOST_SPREAD / 4)
            if not is_good and alive.sum() > 1:
                break
        whole = (1 + spread) / max(alive.mean(), 1 / count) - 1
        if is_good and whole < MOST_SPREAD:
            return kernel, whole, backward
        if is_good or alive.sum() < 2 or 2 * length > LONGEST_PATH:
            raise _too_heavy(f"paths of {length:,} steps have", whole)
        growth = np.clip(math.log1p(spread) / math.log1p(GOOD_SPREAD), 2, 4)
        kernel = lengthened(kernel, paths, min(math.ceil(growth * length), LONGEST_PATH))
        before = spread if count == TRIAL else math.inf
        pilots.forecast(
            2 * TRIAL * growth * length, f"annealed paths need over {length:,} temperatures"
        )


def _spread(forward: np.ndarray, backward: np.ndarray) -> float:
    """Return the weights' relative variance, by the direction that shows the more of it."""
    log_mean = logsumexp(forward) - math.log(len(forward))
    return max(np.exp(forward - log_mean).var(), np.exp(backward - log_mean).mean() - 1)


def _too_heavy(finding: str, spread: float) -> UnreliableEstimateError:
    return UnreliableEstimateError(
        f"The annealed weights are too heavy-tailed for an error bar: {finding} a variance "
        f"{spread:.3g} times their squared mean. The posterior has a funnel, long tails or walls "
        f"that no fitted Gaussian follows. {REMEDY}"
    )


def _log_constant(kernel: Kernel) -> float:
    """Return the part of the Gaussians' normalising constants that they all share."""
    center, (rows, links) = kernel.gaussians[0].center, kernel.gaussians[0].correlation
    return len(center) * math.log(2 * math.pi) / 2 - float(np.log(abs(links[rows[1:] - 1])).sum())


def _run_block(
    problem: Problem, spec: KernelSpec, state: np.ndarray, size: int, seed: int, index: int
) -> tuple[np.ndarray, np.ndarray]:
    sampler, logs = Sampler(problem.target, spec, stream(seed, "Paths", index)), np.empty(size)
    sampler.state()[:] = state
    run_forward_paths(sampler, logs)
    return logs, sampler.tally
