"""Tune in rounds of doubling length, reparameterising between them, until the pilots agree."""

import warnings

import numpy as np

from pymc_unbiased.core.errors import UnreliableChainsError
from pymc_unbiased.core.target import Problem, log_densities, points, positions
from pymc_unbiased.core.transport import FACTOR, RECENTRING
from pymc_unbiased.tuning.annealing import jump_cost, lengthen_path
from pymc_unbiased.tuning.kernel import Kernel
from pymc_unbiased.tuning.mixing import disagreement
from pymc_unbiased.tuning.modes.funnels import add_neck_mode
from pymc_unbiased.tuning.pilots import Pilots, Trace
from pymc_unbiased.tuning.rounds import FIRST_ROUND, MOST_ROWS, run_round
from pymc_unbiased.tuning.transport.reparameterise import reparameterise
from pymc_unbiased.tuning.transport.resolution import check_resolution

# Pilots agree when no coordinate has more than this share of its variance between half chains.
AGREEMENT = 0.1
# Pilots that agree go on refining the fit while that costs less than this share of the run.
TUNING_SHARE = 0.03
# Per unit of `max_meeting_time`: the longest round, and the evaluations that tuning may spend.
ROUND_LIMIT, EVALUATION_LIMIT = 2, 600
# An annealed path may be so long that a pilot could afford only this many in a round.
PATHS_A_ROUND = 16
# Without a gradient, the user is told as soon as an effective draw is seen to take so many solves.
DEAR_DRAW = 400
SOLVER_REMEDY = (
    "Give the Solver its gradient as `vjp`, or a cheap approximation as `coarse`, best with its "
    "own gradient as `coarse_vjp`."
)


def reach_agreement(
    pilots: Pilots, kernel: Kernel, states: np.ndarray, patience: int, ambition: float
) -> tuple[Kernel, np.ndarray]:
    problem, iterations, spent = pilots.problem, FIRST_ROUND, pilots.spent
    spreads = [kernel.gaussians[0].spread]
    kernel, trace = run_round(pilots, kernel, states, iterations)
    states, visited, unfactored = trace.last, [trace.last], kernel
    is_dear = is_probed = False
    while True:
        iterations *= 2
        spreads.append(kernel.gaussians[0].spread)
        del trace  # It may be as large as the next.
        kernel, trace = run_round(pilots, kernel, states, iterations)
        visited.append(states := trace.last)
        shares = _disagreement(problem, kernel, trace.states)
        effective = 2 * len(states) / np.maximum(shares, 2 / trace.states.shape[1])
        steady = abs(np.log(kernel.gaussians[0].spread / spreads[-1])).max(initial=0) < 1.0
        agreed = steady and shares.max() < AGREEMENT
        frugal = 16 * trace.evaluations > pilots.left
        worthwhile = min(TUNING_SHARE * ambition / effective.min(), MOST_ROWS / iterations) >= 2
        done = agreed and (frugal or not worthwhile)
        price = trace.evaluations / effective.min()
        if not kernel.transport.has(FACTOR):
            unfactored = kernel
        # A transport would distort the shifts of links.
        if kernel.reparameterises and not (frugal or kernel.links):
            sizes = effective if done or iterations >= MOST_ROWS else None
            improved = reparameterise(pilots, kernel, trace.settled_rows(), sizes, price * ambition)
            if improved is not kernel:
                kernel, states = improved, pilots.transported(states, improved.transport)
                # A round that only tries out a new transport need be no longer than the last.
                iterations //= 2
                continue
        if done and kernel.transport.has(RECENTRING) and not (frugal or is_probed):
            is_probed = True
            if more := _probe_necks(pilots, kernel, unfactored, trace):
                kernel, states = more
                continue
        if price > DEAR_DRAW and problem.calls_python and not (kernel.uses_gradient or is_dear):
            is_dear = True
            warnings.warn(_solves_needed(price, ambition, pilots.spent), stacklevel=2)
        if done:
            return kernel, states
        if not agreed and iterations >= (MOST_ROWS if len(kernel.gaussians) == 1 else FIRST_ROUND):
            kernel = _with_annealing(pilots, kernel, trace, iterations)
        exhausted = pilots.spent - spent + 2 * trace.evaluations > EVALUATION_LIMIT * patience
        overdue = iterations >= ROUND_LIMIT * patience or (exhausted and iterations > MOST_ROWS)
        growth = kernel.gaussians[0].spread / spreads[max(0, len(spreads) - 5)]
        runaway = bool(np.any((kernel.gaussians[0].spread > 1e30) & (growth > 100)))
        if runaway or (overdue and not agreed):
            check_resolution(problem, trace.states, *visited)
            slow = f" Or the chains are only too slow without a gradient. {SOLVER_REMEDY}" * is_dear
            raise UnreliableChainsError(_why(problem, shares, growth) + slow, trace.states)
        reason = f"pilots still disagree about {problem.layout.label(int(shares[:-1].argmax()))}"
        pilots.forecast(
            2 * trace.evaluations, f"{reason}, and an iteration takes {kernel.steps:,} evaluations"
        )


def _probe_necks(
    pilots: Pilots, kernel: Kernel, unfactored: Kernel, trace: Trace
) -> tuple[Kernel, np.ndarray] | None:
    """A factor is stiff beyond its range, where a chain that lingers would pass for a mode."""
    if kernel is not unfactored:
        chains = trace.states[:, :: -(-trace.states.shape[1] // FIRST_ROUND)]
        moved = [pilots.transported(chain, unfactored.transport) for chain in chains]
        trace = trace._replace(states=np.array(moved))
    return add_neck_mode(pilots, unfactored, trace)


def _solves_needed(price: float, ambition: float, spent: int) -> str:
    total = f", so `target_ess`={ambition:,.0f} needs {price * ambition:,.0f} or more"
    return (
        f"Forecast, after {spent:,} solves: without a gradient, an effective draw has so far taken "
        f"at least {price:,.0f} solves{total * (ambition > 0)}. The run goes on, but its chains "
        f"may never agree. {SOLVER_REMEDY}"
    )


def _with_annealing(pilots: Pilots, kernel: Kernel, trace: Trace, iterations: int) -> Kernel:
    """Give annealed jumps half the effort, if pilots would make several of them in a round."""
    if kernel.bracketed or kernel.choice.from_prior:
        return kernel
    effort = trace.evaluations / len(trace.states) / (1 + (kernel.annealed > 0))
    kernel, chance = lengthen_path(pilots, kernel, trace.settled_rows(), effort / PATHS_A_ROUND)
    rate = min(effort / iterations / jump_cost(kernel), 1.0)
    # Where pilots move well by themselves, a rare jump adds less than it costs.
    return kernel.but(annealed=rate if rate * chance * iterations > PATHS_A_ROUND / 4 else 0.0)


def _why(problem: Problem, shares: np.ndarray, growth: np.ndarray) -> str:
    if growth.max(initial=0) > 100:
        return drift(problem, int(growth.argmax()))
    worst = int(shares[:-1].argmax())
    if worst in problem.layout.indices(problem.flat_priors):
        return drift(problem, worst)
    return (
        f"Pilots from different starts still disagree about {problem.layout.label(worst)}. The "
        "posterior has separated modes or a funnel there. Identify the model, as with an `ordered` "
        "transform, or give that variable a firmer prior."
    )


def drift(problem: Problem, coordinate: int) -> str:
    """Explain chains that run off to infinity. Under proper priors the likelihood is to blame."""
    flat = ", ".join(problem.flat_priors.values())
    cause = (
        f"so the posterior looks improper. Give {flat} a proper prior."
        if flat
        else "though every prior is proper. The likelihood or a Potential may grow without limit "
        "there, or overflow: check it, or give that variable a firmer prior."
    )
    return f"Chains drift ever further along {problem.layout.label(coordinate)}, {cause}"


def _disagreement(problem: Problem, kernel: Kernel, states: np.ndarray) -> np.ndarray:
    """Return the disagreement in each coordinate, and last in the log density."""
    logps = log_densities(states)[..., None]
    if problem.bracketed:
        logps = np.zeros_like(logps)
    moved = positions(states, problem, kernel.transport)
    others = points(states, problem.layout.size)[..., problem.continuous :]
    return np.concatenate([disagreement(each) for each in (moved, others, logps)])
