"""One round of tuning: run the pilots, and refit the kernel to what they saw."""

import numpy as np

from pymc_unbiased.core.kernel_spec import (
    DELAYED,
    INDEPENDENCE,
    LABELS,
    MAX_STEPS,
    RANDOM_WALK,
)
from pymc_unbiased.core.target import Problem, gradients, points, positions
from pymc_unbiased.core.transport import FACTOR, WARP
from pymc_unbiased.tuning.fit.gradients import fit_to_gradients, relative_width
from pymc_unbiased.tuning.fit.low_rank import fit_to_draws
from pymc_unbiased.tuning.kernel import QUARTER_TURN, Kernel
from pymc_unbiased.tuning.mixing import disagreement
from pymc_unbiased.tuning.modes import geometry as modes
from pymc_unbiased.tuning.modes.links import refit_links
from pymc_unbiased.tuning.moves import specify
from pymc_unbiased.tuning.pilots import Pilots, Trace

FIRST_ROUND, MOST_ROWS = 32, 256
MOST_HELD = 2**19  # numbers that a pilot keeps, beyond its first few states
# A mode is refitted only to this many draws or more.
FEWEST_DRAWS = 20
# Above this dimension, moving one coordinate at a time costs more than walls do.
MOST_WALLED = 1000
LEAST_DELAYED = 0.15  # A subchain whose proposals are accepted less often is shortened.
MOST_WIDTH = 16.0  # how far a posterior that is wider than its fit may lengthen a step's draw


def run_round(
    pilots: Pilots, kernel: Kernel, states: np.ndarray, iterations: int
) -> tuple[Kernel, Trace]:
    """Run the pilots with an adapting step, and refit the kernel to what they saw."""
    held = 2 * FIRST_ROUND + MOST_HELD // states.shape[-1]
    rows = min(iterations, MOST_ROWS, 2 ** int(np.log2(held)))
    rate = min(0.5, 3 / np.sqrt(iterations))
    spec = specify(kernel, adapting=True)
    # An early fit may be so poor that a whole trajectory would take very many steps.
    spec.moves["most_steps"] = min(iterations // 2, MAX_STEPS)
    trace = pilots.advance(spec, states, rows, iterations // rows, adaptation=rate)
    return refit(pilots.problem, kernel, trace), trace


def refit(problem: Problem, kernel: Kernel, trace: Trace) -> Kernel:
    """Fit the mix of moves, their steps, the Gaussians and the trajectory to a round."""
    kernel = refit_moves(kernel, trace)
    if kernel.choice.from_prior:
        return kernel
    states, rows = trace.settled, trace.settled_rows()
    kernel = fit_sites(problem, kernel, states)
    for index, (kind, first, last, *_) in enumerate(trace.moves[0].tolist()):
        if kind == LABELS and trace.acceptance(index) < 0.9:
            kernel.sites["scored"][first:last] = False
    if not problem.continuous:
        return kernel
    at, grads = positions(rows, problem, kernel.transport), gradients(rows, problem)
    if len(kernel.sites):
        kernel, at = refit_links(kernel, at, rows)
    owner = modes.nearest(kernel.gaussians, at) if len(kernel.gaussians) > 1 else None
    between = disagreement(positions(states, problem, kernel.transport))
    effective = 2 * len(states) / max(float(between.mean()), 2 / states.shape[1])
    gaussians = list(kernel.gaussians)
    for index, old in enumerate(kernel.gaussians):
        own = slice(None) if owner is None else owner == index
        if len(at[own]) < FEWEST_DRAWS or not np.ptp(at[own], axis=0).any():
            continue
        if kernel.uses_gradient:
            narrow = kernel.transport.has(FACTOR) > 0  # It leaves few directions to find.
            gaussians[index] = fit_to_gradients(at[own], grads[own], old, narrow=narrow)
        else:
            gaussians[index] = fit_to_draws(at[own], old, effective * len(at[own]) / len(at))
    kernel = kernel.but(gaussians=tuple(gaussians))
    if not kernel.uses_gradient:
        return kernel
    # A coordinate that is wider than its fit needs a longer trajectory to be crossed.
    main = at if owner is None or np.count_nonzero(owner == 0) < FEWEST_DRAWS else at[owner == 0]
    angle = QUARTER_TURN * relative_width(main, gaussians[0])
    if kernel.choice.dynamics is not None:
        return kernel.but(angle=min(angle, MOST_WIDTH * QUARTER_TURN))
    return _refit_trajectory(problem, kernel, trace, angle)


def refit_moves(kernel: Kernel, trace: Trace) -> Kernel:
    """Take the adapted steps and, without a gradient, what each move achieved."""
    moves = trace.moves[0]
    if not len(kernel.gaussians[0].center) or not trace.tries[:, -1].any():
        return kernel
    steps = np.exp(np.log(np.maximum(trace.moves["step"], 1e-300)).mean(axis=0))
    if moves[-1]["goal"]:
        kernel = kernel.but(step=float(steps[-1]))
    if (subchain := kernel.subchain) and trace.acceptance(delayed_move(trace)) < LEAST_DELAYED:
        kernel = kernel.but(subchain=subchain._replace(sweeps=-(-subchain.sweeps // 3)))
    (walks,) = np.nonzero((moves["kind"] == RANDOM_WALK) & (moves["goal"] > 0))
    if not len(walks):
        return kernel
    tries, distances = (
        x.sum(axis=0)[moves["exclusive"] > 0] for x in (trace.tries, trace.distances)
    )
    # What was known before counts as one more try, which keeps a rare move's figure steady.
    distances = (distances + np.array(kernel.distances or 0.0)) / (tries + 1)
    return kernel.but(
        walk=float(steps[walks[0]]) * len(kernel.gaussians[0].center) ** 0.5,
        acceptance=trace.acceptance(-1),
        distances=tuple(distances),
    )


def delayed_move(trace: Trace) -> int:
    return int(np.argmax(trace.moves[0]["kind"] == DELAYED))


def _refit_trajectory(problem: Problem, kernel: Kernel, trace: Trace, angle: float) -> Kernel:
    acceptance, step = trace.acceptance(-1), max(kernel.step, 1e-3)
    if acceptance < 0.95:
        # Rejections are most of what control variates leave, and a second step removes most.
        step = min(step, QUARTER_TURN / 2)
    if acceptance < 0.4:
        angle = min(angle, kernel.angle / 2)
    # Every move that a wall stops is refused, so the step shrinks with no trajectory unstable.
    hemmed = (kernel.walled or acceptance < 0.6) and min(angle, step) < 0.2
    kernel = kernel.but(walled=hemmed and 2 < problem.continuous <= MOST_WALLED)
    (jumps,) = np.nonzero(trace.moves[0]["kind"] == INDEPENDENCE)
    if len(jumps) and len(kernel.gaussians) == 1:
        kernel = kernel.but(jumps=_jump_rate(kernel, trace.acceptance(jumps[-1])))
    return kernel.but(step=step, angle=min(max(angle, step), 2 * kernel.angle, 256 * step))


def _jump_rate(kernel: Kernel, acceptance: float) -> float:
    """Jump often where jumps work and a trajectory would linger in a long tail."""
    lingers = kernel.transport.has(WARP)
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
