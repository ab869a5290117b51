"""Fit the error of coarse solvers and a subchain on them, and keep both if they save solves."""

import math

import numpy as np

from pymc_unbiased.core.kernel_spec import Gaussian, KernelSpec
from pymc_unbiased.core.target import LOG_PRIOR, log_densities, points
from pymc_unbiased.kernels.chains import evaluate_states
from pymc_unbiased.kernels.sampler import Sampler
from pymc_unbiased.tuning.evaluation import NO_ROWS
from pymc_unbiased.tuning.fit.gradients import fit_to_gradients
from pymc_unbiased.tuning.fit.ridge import ridge_regression
from pymc_unbiased.tuning.kernel import Kernel, Subchain
from pymc_unbiased.tuning.pilots import Pilots, Trace
from pymc_unbiased.tuning.rounds import FIRST_ROUND, delayed_move, run_round
from pymc_unbiased.tuning.survey import LARGEST

# Each round has so many chains, and this share of the budget, unless that makes it too short.
CHAINS, BUDGET_SHARE, SHORTEST_ROUND = 8, 1 / 40, 6
# Rounds on the coarse posterior: the most, and how many of the latest the correction is fitted to.
MOST_ROUNDS, KEPT_ROUNDS = 6, 5
# They end early once the true solver would accept this share of the moves.
GOOD_ACCEPTANCE = 0.85
# A subchain should take every coordinate this share of an independent draw's squared distance,
# within so many coarse solves.
RENEWAL, LONGEST = 0.5, 128
# Coarse solvers go unused if they fail at this share of the true states, or gain less than this.
MOST_FAILURES, LEAST_GAIN = 0.05, 1.3
# Moves that use no coarse solver free a chain from where the coarse posterior is far too thin. They
# get so many solves an iteration, for each iteration that a typical state would hold it, up to 1.
DIRECT_SOLVES = 0.1
MOST_ENTRIES = 2_000_000  # in each factor of a correction


def delay_acceptance(
    pilots: Pilots, kernel: Kernel, states: np.ndarray
) -> tuple[Kernel, np.ndarray]:
    """Return a kernel that proposes by subchains, if that goes further for each true solve."""
    problem, size = pilots.problem, pilots.problem.continuous
    length = int(min(BUDGET_SHARE * pilots.budget / CHAINS, FIRST_ROUND))
    if (
        not (problem.coarse_records and size)
        or kernel.choice.independent
        or length < SHORTEST_ROUND
    ):
        return kernel, states
    states = np.resize(states, (max(len(states), CHAINS), states.shape[1]))
    plain, baseline = run_round(pilots, kernel, states, length)
    correction = fit_correction(pilots, baseline.states)
    coarse = _evaluate_coarsely(pilots, baseline.settled_rows(), correction)
    if np.mean(coarse[:, LOG_PRIOR] == -np.inf) > MOST_FAILURES:
        return plain, baseline.last
    kernel, sweeps = _fitted(pilots, plain, baseline, correction), 0
    # A subchain that is refused too often gets shorter, and another trial.
    while kernel.subchain and kernel.subchain.sweeps != sweeps:
        sweeps = kernel.subchain.sweeps
        kernel, trial = run_round(pilots, kernel, baseline.last, length)
    # The slower chains count, since they may be where the coarse posterior is far too thin.
    gains, plain_gains = (
        np.quantile(_squared_jumps(x, size), 0.25, axis=0) / max(x.evaluations, 1)
        for x in (trial, baseline)
    )
    # A subchain that only diffuses goes less far than its jumps suggest, and is slow to meet.
    is_diffusing = plain.uses_gradient and sweeps >= LONGEST
    helps = np.mean(gains > LEAST_GAIN * plain_gains) >= 0.5 and not is_diffusing
    return (kernel, trial.last) if helps else (plain, baseline.last)


def _fitted(pilots: Pilots, kernel: Kernel, trace: Trace, correction: np.ndarray) -> Kernel:
    """Alternate between solving along chains of the coarse posterior, and correcting it."""
    problem, seen, true = pilots.problem, [trace.states], trace.settled_rows()
    subchain = Subchain(correction, 1, kernel.uses_gradient, forced=True)
    if not problem.follows_coarse_gradient:
        kernel = kernel.but(uses_gradient=False, reparameterises=False)
    elif not kernel.uses_gradient:
        kernel = _with_trajectories(kernel, pilots.rng())
    for _ in range(MOST_ROUNDS):
        kernel, trace = run_round(
            pilots, kernel.but(subchain=subchain), trace.last, trace.states.shape[1]
        )
        seen = [*seen, trace.states][-KEPT_ROUNDS:]
        variance = points(trace.states, problem.continuous).var(axis=(0, 1))
        jumps = _squared_jumps(trace, problem.continuous).mean(axis=0)
        growth = np.clip(RENEWAL / np.nanmin(jumps / (2 * variance), initial=1.0), 1, 8)
        sweeps = min(math.ceil(subchain.sweeps * growth), math.ceil(LONGEST / kernel.steps))
        if sweeps == subchain.sweeps and trace.acceptance(delayed_move(trace)) > GOOD_ACCEPTANCE:
            break
        correction = fit_correction(pilots, np.concatenate(seen, axis=1))
        subchain = subchain._replace(correction=correction, sweeps=sweeps)
    ratios = log_densities(true) - log_densities(_evaluate_coarsely(pilots, true, correction))
    ratios -= np.median(ratios)
    direct = float(np.fmin(DIRECT_SOLVES * np.exp(ratios).mean() * np.exp(-ratios).mean(), 1.0))
    return kernel.but(subchain=subchain._replace(direct_solves=direct, forced=False))


def _with_trajectories(kernel: Kernel, rng: np.random.Generator) -> Kernel:
    """Restate the Gaussians without the prior's correlation, which trajectories cannot use."""
    size = len(kernel.gaussians[0].center)
    noise = rng.standard_normal((min(8 * size, 2048), size))
    gaussians = tuple(
        fit_to_gradients(x.center + x.colour(noise), -x.push(noise), x) for x in kernel.gaussians
    )
    return kernel.but(gaussians=gaussians, uses_gradient=True, step=Kernel.step)


def _squared_jumps(trace: Trace, size: int) -> np.ndarray:
    """Return each chain's mean squared jump in each coordinate."""
    return (np.diff(points(trace.states, size), axis=1) ** 2).mean(axis=1)


def fit_correction(pilots: Pilots, states: np.ndarray) -> np.ndarray:
    """Regress each coarse solver's error on its inputs and outputs, at chains' true states."""
    problem, size = pilots.problem, states.shape[-1]
    is_new = np.diff(points(states, problem.layout.size), axis=1, prepend=np.nan).any(axis=2)
    true, chain = states[is_new], np.nonzero(is_new)[0]
    correction = np.zeros((2, 1, size))
    # In order, since a solver may take the corrected results of an earlier one.
    for known, results in problem.coarse_records:
        coarse = _evaluate_coarsely(pilots, true, correction)
        solved = (abs(coarse[:, known]) < LARGEST).all(axis=1) & (true[:, LOG_PRIOR] > -np.inf)
        errors = true[solved, results] - coarse[solved, results]
        fit = ridge_regression(coarse[solved, known], errors, chain[solved], MOST_ENTRIES // size)
        added = np.zeros((2, len(fit.left), size))
        correction[1, 0, results], added[0, :, known], added[1, :, results] = fit
        correction = np.concatenate([correction, added], axis=1)
    return correction


def _evaluate_coarsely(pilots: Pilots, states: np.ndarray, correction: np.ndarray) -> np.ndarray:
    problem, states = pilots.problem, states.copy()
    spec = KernelSpec.build([], problem.sites, [Gaussian.standard(problem.continuous)])
    sampler = Sampler(problem.target, spec._replace(correction=correction), pilots.rng())
    sampler.level[0] = sampler.coarse_level
    evaluate_states(sampler, states, NO_ROWS)
    pilots.charge(sampler.tally)
    return states
