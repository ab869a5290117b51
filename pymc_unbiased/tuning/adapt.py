"""Tune a kernel on several pilots, in rounds of doubling length, until the pilots agree."""

from collections.abc import Callable, Sequence

import numpy as np

from pymc_unbiased.core.chart import IDENTITY, NONE
from pymc_unbiased.core.errors import UnreliableEstimateError
from pymc_unbiased.core.sweep import (
    CRANK_NICOLSON,
    INDEPENDENCE,
    LABELS,
    MAX_STEPS,
    TRAJECTORY,
    Gaussian,
)
from pymc_unbiased.core.target import Problem, gradients, log_densities, points, positions
from pymc_unbiased.tuning import modes
from pymc_unbiased.tuning.climb import Climber, climb
from pymc_unbiased.tuning.fit import fit_to_gradients, relative_width
from pymc_unbiased.tuning.gradient_free import GradientFreeKernel, climb_by_newton
from pymc_unbiased.tuning.kernel import QUARTER_TURN, Kernel
from pymc_unbiased.tuning.links import probe_values, refit_links, scatter
from pymc_unbiased.tuning.lowrank import fit_to_draws
from pymc_unbiased.tuning.mixing import disagreement
from pymc_unbiased.tuning.pilots import Pilots, Trace
from pymc_unbiased.tuning.straighten import find_shears, find_warps, unchart

PILOTS, FIRST_ROUND, MOST_ROWS, MOST_MODES = 8, 32, 256, 16
MOST_LAYERS, MOST_WARPS, MOST_WALLED = 6, 2, 1000
# Pilots agree when no coordinate has more than this share of its variance between half chains.
AGREEMENT = 0.1
# Pilots that agree go on refining the fit while that costs less than this share of the run.
TUNING_SHARE = 0.03
# Per unit of `max_meeting_time`: the longest round, and the evaluations that tuning may spend.
ROUND_LIMIT, EVALUATION_LIMIT = 2, 600

type StartFinder = Callable[[int], np.ndarray]


def default_kernel(problem: Problem) -> Kernel:
    unit = Gaussian.standard(problem.continuous)
    main = TRAJECTORY if problem.follows_gradient else CRANK_NICOLSON
    exact = problem.follows_gradient and not len(problem.target.differenced)
    return Kernel(main, (unit,), problem.sites, straightens=exact, bracketed=problem.bracketed)


def tune(
    pilots: Pilots, kernel: Kernel, find_starts: StartFinder, patience: int, ambition: float = 0.0
) -> tuple[Kernel, np.ndarray]:
    """Return the tuned kernel and the pilots' last states.

    `find_starts(count)` returns dispersed states, `patience` is `max_meeting_time`, and
    `ambition` is the effective sample size wanted, which says how much tuning can pay.
    """
    problem, ascend = pilots.problem, climb
    if isinstance(kernel, GradientFreeKernel):
        if kernel.choice.from_prior:
            return _agree(pilots, kernel, find_starts(PILOTS), patience, 0.0)
        ascend = climb_by_newton
    cheap = problem.follows_gradient and problem.layout.size <= 32 and pilots.budget > 5e4
    count = 2 * PILOTS if cheap else PILOTS if pilots.budget > 2e4 else PILOTS // 2
    starts = scatter(pilots, find_starts(count))
    climbers = ascend(pilots, kernel, starts)
    if problem.continuous and len(leads := modes.scout(pilots, climbers, starts, count // 4)):
        climbers = ascend(pilots, kernel, leads, climbers)
    groups = _separate(pilots, kernel, climbers)
    if len(groups) > 1:
        # Where there are two modes there may be more.
        climbers = ascend(pilots, kernel, find_starts(3 * count), [group[0] for group in groups])
        groups = _separate(pilots, kernel, climbers)
    groups.sort(key=lambda group: -_log_mass(group))
    if len(groups) > MOST_MODES:
        raise UnreliableEstimateError(
            f"The pilots found {len(groups)} separated modes, and there may be more. Remove the "
            "symmetry that makes them, as with an `ordered` transform, or use firmer priors.",
            np.array([group[0].states for group in groups]),
        )
    fitted = [_pool(problem, kernel, group) for group in groups]
    kernel = fitted[0].but(
        gaussians=tuple(each.gaussians[0] for each in fitted),
        weights=modes.proposal_weights(np.array([_log_mass(group) for group in groups])),
        jumps=1.0 if len(groups) > 1 else kernel.jumps,
    )
    # Valleys between discrete values go unseen, so every pilot of such a model is kept.
    share = -(-(count if len(kernel.sites) else min(PILOTS, count)) // len(groups))
    states = np.array(
        [g[round(i)].states[-1] for g in groups for i in np.linspace(0, len(g) - 1, share)]
    )
    if len(kernel.sites):
        links, elsewhere = probe_values(pilots, kernel, groups[0][0])
        kernel = kernel.but(links=links)
        states = np.vstack([states, *(climber.states[-1:] for climber in elsewhere[:PILOTS])])
    return _agree(pilots, kernel, states, patience, ambition)


def _log_mass(group: Sequence[Climber]) -> float:
    return float(np.median([climber.log_mass for climber in group]))


def _pool(problem: Problem, kernel: Kernel, group: Sequence[Climber]) -> Kernel:
    """Fit one Gaussian to a group's last windows."""
    states = np.concatenate([climber.states[len(climber.states) // 3 :] for climber in group])
    kernel = fit_sites(problem, kernel.but(gaussians=(group[0].gaussian,)), states)
    if not problem.continuous or kernel.main != TRAJECTORY:
        return kernel
    at, slopes = points(states, problem.continuous), gradients(states, problem)
    return kernel.but(gaussians=(fit_to_gradients(at, slopes, group[0].gaussian),))


def _separate(pilots: Pilots, kernel: Kernel, climbers: list[Climber]) -> list[list[Climber]]:
    """Group the pilots by mode. A valley may only be a bend, so parted groups first run on."""
    problem = pilots.problem
    groups = modes.group_by_hill(pilots, climbers)
    if len(groups) == 1:
        return groups
    merged: list[tuple[list[Climber], np.ndarray]] = []
    for group in groups:
        local = _pool(problem, kernel, group).but(jumps=0.0)
        states = np.array([group[0].states[-1], group[-1].states[-1]])
        for iterations in (FIRST_ROUND, 2 * FIRST_ROUND, 4 * FIRST_ROUND):
            local, trace = _round(pilots, local, states, iterations)
            states = trace.last
        settled = [Climber(each, local.gaussians[0]) for each in trace.states]
        seen = points(trace.states, problem.continuous).reshape(-1, problem.continuous)
        home = next((x for x, at in merged if modes.overlap(at, seen, x[0].gaussian)), None)
        if home is None:
            merged.append((settled, seen))
        else:
            home += settled
    # These longer runs measure mass well enough to give up on a mode that has next to none.
    least = max(_log_mass(group) for group, _ in merged) - 14 - np.sqrt(problem.layout.size)
    return [group for group, _ in merged if _log_mass(group) > least]


def _agree(
    pilots: Pilots, kernel: Kernel, states: np.ndarray, patience: int, ambition: float
) -> tuple[Kernel, np.ndarray]:
    problem, iterations, spent = pilots.problem, FIRST_ROUND, pilots.spent
    spreads, warps = [kernel.gaussians[0].spread], 0
    kernel, trace = _round(pilots, kernel, states, iterations)
    while True:
        iterations *= 2
        spreads.append(kernel.gaussians[0].spread)
        kernel, trace = _round(pilots, kernel, trace.last, iterations)
        shares = _disagreement(problem, kernel, trace.states)
        effective = 2 * len(states) / np.maximum(shares, 2 / trace.states.shape[1])
        steady = abs(np.log(kernel.gaussians[0].spread / spreads[-1])).max(initial=0) < 1.0
        agreed = steady and shares.max() < AGREEMENT
        frugal = 16 * trace.evaluations > pilots.left
        worthwhile = min(TUNING_SHARE * ambition / effective.min(), MOST_ROWS / iterations) >= 2
        done = agreed and (frugal or not worthwhile)
        # A chart would bend the ground between modes, and along links.
        if kernel.straightens and len(kernel.gaussians) == 1 and not (frugal or kernel.links):
            warp = warps < MOST_WARPS and (done or iterations >= MOST_ROWS)
            straighter = _straighten(problem, kernel, trace.states, effective if warp else None)
            if straighter is not kernel:
                kernel, warps = straighter, warps + (straighter.chart.layers[0]["hub"] == NONE)
                last = pilots.evaluate(points(trace.last, problem.layout.size), kernel.chart)
                # A round that only tries out a new chart need be no longer than the last.
                trace, iterations = trace._replace(states=last[:, None]), iterations // 2
                continue
        if done:
            return kernel, trace.last
        exhausted = pilots.spent - spent + 2 * trace.evaluations > EVALUATION_LIMIT * patience
        overdue = iterations >= ROUND_LIMIT * patience or (exhausted and iterations > MOST_ROWS)
        growth = kernel.gaussians[0].spread / spreads[max(0, len(spreads) - 5)]
        runaway = bool(np.any((kernel.gaussians[0].spread > 1e30) & (growth > 100)))
        if runaway or (overdue and not agreed):
            raise UnreliableEstimateError(_why(problem, shares, growth), trace.states)


def _straighten(
    problem: Problem, kernel: Kernel, states: np.ndarray, effective: np.ndarray | None
) -> Kernel:
    """Add shears or, failing that and given `effective` sizes, warps; then refit beneath them."""
    rows = states[:, states.shape[1] // 8 :].reshape(-1, states.shape[-1])
    at, slopes = positions(rows, problem, kernel.chart), gradients(rows, problem)
    variables = [problem.layout.indices([field.name]) for field in problem.layout if field.size]
    (gaussian,), inner = kernel.gaussians, IDENTITY
    if len(kernel.chart.layers) < MOST_LAYERS:
        moved = [each for each in variables if each[0] < problem.continuous]
        inner = find_shears(at, slopes, gaussian, moved)
    if not len(inner.layers) and effective is not None:
        inner = find_warps(at, slopes, np.minimum(effective[: problem.continuous], len(at)))
    if not len(inner.layers):
        return kernel
    refitted = fit_to_gradients(*unchart(inner, at, slopes), gaussian)
    return kernel.but(chart=kernel.chart.after(inner), gaussians=(refitted,))


def _why(problem: Problem, shares: np.ndarray, growth: np.ndarray) -> str:
    if growth.max(initial=0) > 100:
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


def _disagreement(problem: Problem, kernel: Kernel, states: np.ndarray) -> np.ndarray:
    """Return the disagreement in each coordinate, and last in the log density."""
    heights = log_densities(states)[..., None]
    if problem.bracketed:
        heights = np.zeros_like(heights)
    moved = positions(states, problem, kernel.chart)
    others = points(states, problem.layout.size)[..., problem.continuous :]
    return np.concatenate([disagreement(each) for each in (moved, others, heights)])


def _round(
    pilots: Pilots, kernel: Kernel, states: np.ndarray, iterations: int
) -> tuple[Kernel, Trace]:
    """Run the pilots with an adapting step, and refit the kernel to what they saw."""
    rows = min(iterations, MOST_ROWS)
    rate = min(0.5, 3 / np.sqrt(iterations))
    sweep = kernel.sweep(adapting=True)
    # An early fit may be so poor that a whole trajectory would take very many steps.
    sweep.moves["most_steps"] = min(iterations // 2, MAX_STEPS)
    trace = pilots.advance(sweep, states, rows, iterations // rows, adaptation=rate)
    return refit(pilots.problem, kernel, trace), trace


def refit(problem: Problem, kernel: Kernel, trace: Trace) -> Kernel:
    """Fit the Gaussians, the step, the trajectory and the mix of moves to a round."""
    states = trace.states[:, trace.states.shape[1] // 8 :]
    kernel = fit_sites(problem, kernel, states)
    for index, (kind, first, last, *_) in enumerate(trace.moves[0].tolist()):
        if kind == LABELS and trace.acceptance(index) < 0.9:
            kernel.sites["scored"][first:last] = False
        if kind == INDEPENDENCE and len(kernel.gaussians) == 1 and index + 1 < trace.moves.shape[1]:
            kernel = kernel.but(jumps=_jump_rate(kernel, trace.acceptance(index)))
    if not problem.continuous:
        return kernel
    step = float(np.exp(np.log(trace.moves["step"][:, -1]).mean()))
    if kernel.main == TRAJECTORY and trace.acceptance(-1) < 0.95:
        # Rejections are most of what control variates leave, and a second step removes most.
        step = min(step, QUARTER_TURN / 2)
    kernel = kernel.but(step=max(step, 1e-3))
    rows = states.reshape(-1, states.shape[-1])
    at, slopes = positions(rows, problem, kernel.chart), gradients(rows, problem)
    if len(kernel.sites):
        kernel, at = refit_links(kernel, at, rows)
    owner = modes.nearest(kernel.gaussians, at) if len(kernel.gaussians) > 1 else None
    shares = disagreement(positions(states, problem, kernel.chart))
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
    angle = QUARTER_TURN * relative_width(main, gaussians[0])
    if trace.acceptance(-1) < 0.4:
        angle = min(angle, kernel.angle / 2)
    if kernel.main == TRAJECTORY and 2 < problem.continuous <= MOST_WALLED:
        # Every move that a wall stops is refused, so the step shrinks with no trajectory unstable.
        hemmed = kernel.walled or trace.acceptance(-1) < 0.6
        kernel = kernel.but(walled=hemmed and min(angle, kernel.step) < 0.2)
    angle = min(max(angle, kernel.step), 2 * kernel.angle, 256 * kernel.step)
    return kernel.but(gaussians=tuple(gaussians), angle=angle)


def _jump_rate(kernel: Kernel, acceptance: float) -> float:
    """Jump often where jumps work and the main move would linger in a long tail."""
    lingers = kernel.main != TRAJECTORY or NONE in kernel.chart.layers["hub"]
    return 0.8 if lingers and acceptance > 0.35 else 0.2 if acceptance > 0.05 else 0.03


def fit_sites(problem: Problem, kernel: Kernel, states: np.ndarray) -> Kernel:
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
