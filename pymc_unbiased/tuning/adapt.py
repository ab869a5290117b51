"""Tune a kernel on several pilots, in rounds of doubling length, until the pilots agree."""

from collections.abc import Callable, Sequence

import numpy as np

from pymc_unbiased.core.errors import UnreliableEstimateError
from pymc_unbiased.core.sweep import CRANK_NICOLSON, INDEPENDENCE, LABELS, TRAJECTORY, Gaussian
from pymc_unbiased.core.target import Problem, gradients, log_densities, points
from pymc_unbiased.tuning import modes
from pymc_unbiased.tuning.climb import Climber, climb
from pymc_unbiased.tuning.fit import fit_to_draws, fit_to_gradients
from pymc_unbiased.tuning.kernel import QUARTER_TURN, Kernel
from pymc_unbiased.tuning.mixing import disagreement
from pymc_unbiased.tuning.pilots import Pilots, Trace

PILOTS, FIRST_ROUND, MOST_ROWS, MOST_MODES = 8, 32, 256, 16
# Pilots agree when no coordinate has more than this share of its variance between half chains.
AGREEMENT = 0.1
# Per unit of `max_meeting_time`: the longest round, and the evaluations that tuning may spend.
ROUND_LIMIT, EVALUATION_LIMIT = 2, 600

type StartFinder = Callable[[int], np.ndarray]


def default_kernel(problem: Problem) -> Kernel:
    unit = Gaussian.diagonal(np.zeros(problem.continuous), np.ones(problem.continuous))
    main = TRAJECTORY if problem.follows_gradient else CRANK_NICOLSON
    return Kernel(main, (unit,), problem.sites, bracketed=problem.bracketed)


def tune(
    pilots: Pilots, kernel: Kernel, find_starts: StartFinder, patience: int
) -> tuple[Kernel, np.ndarray]:
    """Return the tuned kernel and the pilots' last states.

    `find_starts(count)` returns dispersed states, and `patience` is `max_meeting_time`.
    """
    problem = pilots.problem
    cheap = problem.follows_gradient and problem.layout.size <= 32 and pilots.budget > 5e4
    count = 2 * PILOTS if cheap else PILOTS if pilots.budget > 2e4 else PILOTS // 2
    climbers = climb(pilots, kernel, find_starts(count))
    groups = _separate(pilots, kernel, climbers)
    if len(groups) > 1:
        # Where there are two modes there may be more.
        climbers += climb(pilots, kernel, find_starts(3 * count))
        groups = _separate(pilots, kernel, climbers)
    groups.sort(key=lambda group: -_log_mass(group))
    if len(groups) > MOST_MODES:
        raise UnreliableEstimateError(
            f"The pilots found {len(groups)} separated modes, and there may be more. Remove the "
            "symmetry that makes them, as with an `ordered` transform, or use firmer priors.",
            np.array([climber.states for climber in climbers]),
        )
    fitted = [_pool(problem, kernel, group) for group in groups]
    kernel = fitted[0].but(
        gaussians=tuple(each.gaussians[0] for each in fitted),
        weights=modes.proposal_weights(np.array([_log_mass(group) for group in groups])),
        jumps=1.0 if len(groups) > 1 else kernel.jumps,
    )
    share = -(-min(PILOTS, count) // len(groups))
    states = np.array([group[i % len(group)].states[-1] for group in groups for i in range(share)])
    return _agree(pilots, kernel, states, patience)


def _log_mass(group: Sequence[Climber]) -> float:
    return float(np.median([climber.log_mass for climber in group]))


def _pool(problem: Problem, kernel: Kernel, group: Sequence[Climber]) -> Kernel:
    """Fit one Gaussian to a group's last windows."""
    states = np.array([climber.states[len(climber.states) // 3 :] for climber in group])
    kernel = _fit_sites(problem, kernel.but(gaussians=(group[0].gaussian,)), states)
    if not problem.continuous:
        return kernel
    rows = states.reshape(-1, states.shape[-1])
    at, slopes = points(rows, problem.continuous), gradients(rows, problem)
    return kernel.but(gaussians=(fit_to_gradients(at, slopes, group[0].gaussian),))


def _separate(pilots: Pilots, kernel: Kernel, climbers: list[Climber]) -> list[list[Climber]]:
    """Group the pilots by mode. A valley may only be a bend, so parted groups first run on."""
    problem = pilots.problem
    groups = modes.group_by_hill(pilots, climbers)
    if len(groups) == 1:
        return groups
    merged: list[tuple[list[Climber], np.ndarray, Gaussian]] = []
    for group in groups:
        local = _pool(problem, kernel, group).but(jumps=0.0)
        states = np.array([group[i % len(group)].states[-1] for i in range(2)])
        for iterations in (FIRST_ROUND, 2 * FIRST_ROUND, 4 * FIRST_ROUND):
            local, trace = _round(pilots, local, states, iterations)
            states = trace.last
        seen = points(trace.states, problem.continuous).reshape(-1, problem.continuous)
        home = next((x for x, at, fit in merged if modes.overlap(at, seen, fit)), None)
        if home is None:
            merged.append((list(group), seen, local.gaussians[0]))
        else:
            home += group
    return [group for group, _, _ in merged]


def _agree(
    pilots: Pilots, kernel: Kernel, states: np.ndarray, patience: int
) -> tuple[Kernel, np.ndarray]:
    problem, iterations, spent = pilots.problem, FIRST_ROUND, pilots.spent
    spreads = [kernel.gaussians[0].spread]
    while True:
        kernel, trace = _round(pilots, kernel, states, iterations)
        states = trace.last
        spreads.append(kernel.gaussians[0].spread)
        shares = _disagreement(problem, trace.states)
        steady = abs(np.log(spreads[-1] / spreads[-2])).max(initial=0) < 1.0
        if iterations > FIRST_ROUND and steady and shares.max() < AGREEMENT:
            return kernel, states
        iterations *= 2
        widening = len(spreads) > 5 and _widening(spreads)
        exhausted = pilots.spent - spent + 2 * trace.evaluations > EVALUATION_LIMIT * patience
        if widening or (
            iterations > 8 * FIRST_ROUND and (exhausted or iterations > ROUND_LIMIT * patience)
        ):
            growth = spreads[-1] / spreads[max(0, len(spreads) - 6)]
            raise UnreliableEstimateError(_why(problem, shares, growth, widening), trace.states)


def _widening(spreads: Sequence[np.ndarray]) -> bool:
    """Return whether some coordinate has outgrown any plausible scale, and grows still."""
    return bool(np.any((spreads[-1] > 1e30) & (spreads[-1] > 3 * spreads[-2])))


def _why(problem: Problem, shares: np.ndarray, growth: np.ndarray, widening: bool) -> str:
    if widening or growth.max(initial=0) > 100:
        return (
            f"The pilots drift ever further along {problem.layout.label(int(growth.argmax()))}, "
            "so the posterior looks improper. Give that variable a proper prior."
        )
    worst = int(shares[:-1].argmax())
    return (
        f"Pilots from different starts still disagree about {problem.layout.label(worst)}. The "
        "posterior has separated modes or a funnel, or is improper. Identify the model (ordered "
        "transforms, proper priors) or non-centre it; if it only mixes slowly, raise "
        "`max_meeting_time`."
    )


def _disagreement(problem: Problem, states: np.ndarray) -> np.ndarray:
    """Return the disagreement in each coordinate, and last in the log density."""
    heights = log_densities(states)[..., None]
    return np.append(disagreement(points(states, problem.layout.size)), disagreement(heights))


def _round(
    pilots: Pilots, kernel: Kernel, states: np.ndarray, iterations: int
) -> tuple[Kernel, Trace]:
    """Run the pilots with an adapting step, and refit the kernel to what they saw."""
    rows = min(iterations, MOST_ROWS)
    rate = min(0.5, 3 / np.sqrt(iterations))
    sweep = kernel.sweep(adapting=True)
    trace = pilots.advance(sweep, states, rows, iterations // rows, adaptation=rate)
    return refit(pilots.problem, kernel, trace), trace


def refit(problem: Problem, kernel: Kernel, trace: Trace) -> Kernel:
    """Fit the Gaussians, the step, the trajectory and the mix of moves to a round."""
    states = trace.states[:, trace.states.shape[1] // 8 :]
    kernel = _fit_sites(problem, kernel, states)
    for index, (kind, first, last, *_) in enumerate(trace.moves[0].tolist()):
        if kind == LABELS and trace.acceptance(index) < 0.9:
            kernel.sites["scored"][first:last] = False
        if kind == INDEPENDENCE and len(kernel.gaussians) == 1 and index + 1 < trace.moves.shape[1]:
            kernel = kernel.but(jumps=0.2 if trace.acceptance(index) > 0.05 else 0.03)
    if not problem.continuous:
        return kernel
    step = float(np.exp(np.log(trace.moves["step"][:, -1]).mean()))
    if kernel.main == TRAJECTORY and trace.acceptance(-1) < 0.95:
        # Rejections are most of what control variates leave, and a second step removes most.
        step = min(step, QUARTER_TURN / 2)
    kernel = kernel.but(step=max(step, 1e-3))
    rows = states.reshape(-1, states.shape[-1])
    at, slopes = points(rows, problem.continuous), gradients(rows, problem)
    owner = modes.nearest(kernel.gaussians, at) if len(kernel.gaussians) > 1 else None
    shares = disagreement(points(states, problem.continuous))
    effective = 2 * len(states) / max(float(shares.mean()), 2 / states.shape[1])
    gaussians = list(kernel.gaussians)
    for index, old in enumerate(kernel.gaussians):
        own = slice(None) if owner is None else owner == index
        if len(at[own]) < 24:
            continue
        if kernel.main == TRAJECTORY:
            gaussians[index] = fit_to_gradients(at[own], slopes[own], old)
        else:
            gaussians[index] = fit_to_draws(at[own], old, effective * len(at[own]) / len(at))
    # A coordinate that is wider than its fit needs a longer trajectory to be crossed.
    main = at if owner is None or np.count_nonzero(owner == 0) < 24 else at[owner == 0]
    noise = 1 + np.sqrt(2 * np.log(problem.continuous + 1) / len(main))
    width = max(1.0, float((main.std(axis=0) / gaussians[0].spread).max()) / noise)
    angle = QUARTER_TURN * (width if width > 1.15 else 1.0)
    if trace.acceptance(-1) < 0.4:
        angle = min(angle, kernel.angle / 2)
    angle = min(max(angle, kernel.step), 2 * kernel.angle, 256 * kernel.step)
    return kernel.but(gaussians=tuple(gaussians), angle=angle)


def _fit_sites(problem: Problem, kernel: Kernel, states: np.ndarray) -> Kernel:
    if not len(kernel.sites):
        return kernel
    sites = kernel.sites.copy()
    values = points(states, problem.layout.size)[..., sites["coordinate"]].reshape(-1, len(sites))
    sites["center"], sites["scale"] = values.mean(axis=0), np.maximum(values.std(axis=0), 0.5)
    conserved = frozenset(
        int(variable)
        for variable in np.unique(sites["variable"])
        if np.ptp(values[:, sites["variable"] == variable].sum(axis=1)) == 0
    )
    return kernel.but(sites=sites, conserved=conserved)
