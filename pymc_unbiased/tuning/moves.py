"""The one table of moves, which every estimator and step method runs."""

import math

import numpy as np

from pymc_unbiased.core import kernel_spec as kinds
from pymc_unbiased.core.kernel_spec import MOVE, Gaussian, KernelSpec, move
from pymc_unbiased.tuning.kernel import QUARTER_TURN, Kernel

type Move = tuple[float, ...]

# The acceptance rates that steps adapt to.
TRAJECTORY_GOAL, METROPOLIS_GOAL = 0.8, 0.3
PATH_FRICTION = 0.7  # how fast the velocity decays along an annealed path
REFINEMENTS = 6  # how often an unstable trajectory may halve its step
# For a posterior as wide as its fit: the time between draws, the rate at which the velocity is
# renewed, and the acceptance rate to adapt to.
DYNAMICS = {
    kinds.LANGEVIN: (3.0, 1.2, 0.95),
    kinds.RANDOMIZED_HMC: (3.0, 1.0, 0.85),
    kinds.BOUNCY_PARTICLE: (4.0, 1.0, 0.0),
    kinds.ZIG_ZAG: (2.5, 0.1, 0.0),
}
MOST_EVALUATIONS = 1_000_000  # in one such draw
# A solver can take hours at a wild point, so without a gradient the jumps' tails are no heavier.
FEWEST_DEGREES = 4
# The main gradient-free move leaves at least this share of iterations to the others. Of those,
# this share goes to the three that free a chain from a tail, whose worth a pilot seldom sees.
# Among more coordinates than RESCUED_SIZE they ever more seldom hit the one that is stuck.
LEAST_SPARE, RESCUE_SHARE, RESCUED_SIZE = 0.05, 0.5, 8
# While its step adapts it keeps this share, however badly it began, or it would never improve.
LEAST_ADAPTING = 0.3
# For each unit of a fit's misfit, an independence sampler widens these shares of its proposals by
# these factors. The misfit is the share of proposals that tuning saw refused, up to a limit.
WIDER_PROPOSALS, MOST_MISFIT = ((0.25, 16.0), (0.25, 6.0), (0.4, 2.5)), 0.4
# A site with up to FEW_VALUES is always drawn from its full conditional; one with up to
# MANY_VALUES, now and then.
FEW_VALUES, MANY_VALUES = 4, 4096


def specify(kernel: Kernel, *, adapting: bool = False) -> KernelSpec:
    """Return the kernel as arrays. While `adapting`, steps may change and no pair need meet."""
    # A draw from the prior renews the integers too.
    moves = [] if kernel.choice.draws_from_prior else discrete_moves(kernel)
    moves = [annealed_jump(kernel)] * (kernel.annealed > 0) + moves
    if len(kernel.gaussians[0].center):
        rows = np.cumsum([0, *map(len, kernel.links.values())])
        links = zip(kernel.links, rows, strict=False)
        moves += [move(kinds.LINKED, first=site, last=row) for site, row in links]
        if subchain := kernel.subchain:
            moves += _direct_moves(kernel.direct, subchain.direct_solves)
            moves += [move(kinds.DELAYED, first=subchain.sweeps, optimises=subchain.forced)]
        moves += _continuous_moves(kernel, adapting)
    shifts = list(kernel.links.values())
    spec = KernelSpec.build(
        moves,
        kernel.sites,
        kernel.gaussians,
        kernel.weights,
        kernel.transport,
        shifts,
        kernel.annealing,
    )
    return spec._replace(correction=kernel.subchain.correction) if kernel.subchain else spec


def _continuous_moves(kernel: Kernel, adapting: bool) -> list[Move]:
    if kernel.choice.dynamics is not None:
        return _dynamics(kernel, kernel.choice.dynamics)
    if kernel.uses_gradient:
        return _trajectories(kernel, adapting)
    if kernel.choice.from_prior:
        return [move(kinds.PRIOR) if kernel.choice.independent else _rotation(kernel)]
    if kernel.choice.independent and not adapting:
        return _independent_draws(kernel)
    return _gradient_free(kernel, LEAST_ADAPTING * adapting)


def _direct_moves(kernel: Kernel, solves: float) -> list[Move]:
    """Thin a kernel's moves to so many solves, but not jumps, as modes may be misweighed."""
    moves = np.array(_continuous_moves(kernel, adapting=True), MOVE)
    sweeps = np.where(moves["kind"] == kinds.COORDINATES, len(kernel.gaussians[0].center), 1)
    is_kept = (moves["kind"] == kinds.INDEPENDENCE) & (len(kernel.gaussians) > 1)
    moves["probability"] *= np.where(is_kept, 1.0, solves / kernel.steps / sweeps)
    moves["exclusive"] = moves["goal"] = 0
    return moves.tolist()


def annealed_jump(kernel: Kernel) -> Move:
    # Without a gradient, a lasting velocity would only be turned round.
    step, share = kernel.path_steps
    rate = PATH_FRICTION if kernel.direct.uses_gradient else math.inf
    return move(kinds.ANNEALED, kernel.annealed, step=step, angle=share, rate=rate)


def _trajectories(kernel: Kernel, adapting: bool) -> list[Move]:
    """Hamiltonian Monte Carlo, coupled as by Heng and Jacob (2019)."""
    moves = [move(kinds.COORDINATES, step=1.0)] * kernel.walled
    if not kernel.local:
        # Steps from far smaller to far larger than the fit's free a chain from any corner.
        walk = 0.2 / math.sqrt(len(kernel.gaussians[0].center))
        moves += [move(kinds.RANDOM_WALK, 0.05, step=walk, jitter=4.0)]
        moves += [move(kinds.INDEPENDENCE, kernel.jumps, degrees=2)]
    step = kernel.step if adapting else min(kernel.angle / kernel.steps, 1.12 * kernel.step)
    shared = {"step": step, "refinements": REFINEMENTS}
    if kernel.steps > 1 and not adapting:
        # Only a single step can make two chains meet exactly.
        probability = min(max(kernel.steps / 10, 0.3), 1.0)
        moves.append(move(kinds.TRAJECTORY, probability, angle=step, jitter=0.3, **shared))
    shared |= {"jitter": 0.05 if kernel.steps == 1 else 0.15, "goal": TRAJECTORY_GOAL}
    return [*moves, move(kinds.TRAJECTORY, angle=kernel.angle, shortens=kernel.shortens, **shared)]


def _dynamics(kernel: Kernel, kind: int) -> list[Move]:
    choice, width = kernel.choice, kernel.angle / QUARTER_TURN
    duration, rate, goal = DYNAMICS[kind]
    is_tuned = choice.step_size is None and choice.duration is None
    motion = move(
        kind,
        step=choice.step_size or kernel.step,
        angle=choice.duration or duration * width,
        rate=rate / width if choice.rate is None else choice.rate,
        goal=goal * (choice.step_size is None),
        refinements=REFINEMENTS,
        most_steps=kinds.MAX_STEPS if is_tuned else MOST_EVALUATIONS,
    )
    return [move(kinds.INDEPENDENCE, degrees=2)] * (len(kernel.gaussians) > 1) + [motion]


def _rotation(kernel: Kernel, probability: float = 1.0, **settings: float) -> Move:
    """Preconditioned Crank-Nicolson (Cotter, Roberts, Stuart and White 2013)."""
    if (beta := kernel.choice.step_size) is not None:
        return move(kinds.CRANK_NICOLSON, probability, step=math.asin(beta), **settings)
    settings |= {"jitter": 0.3 * (kernel.step < 1.5), "goal": METROPOLIS_GOAL}
    return move(kinds.CRANK_NICOLSON, probability, step=kernel.step, **settings)


def _gradient_free(kernel: Kernel, least_main: float) -> list[Move]:
    """One proposal an iteration, each kind as often as it gains distance."""
    gaussian, size = kernel.gaussians[0], len(kernel.gaussians[0].center)
    coordinate, walk, wide_jump, jump, wider, wide, main = shares(kernel, least_main)
    one = {"exclusive": 1}
    adapted = {"step": kernel.walk / math.sqrt(size), "jitter": 1.0, "goal": METROPOLIS_GOAL}
    heavy = {"degrees": FEWEST_DEGREES, "widening": _widening(gaussian, 2.0)}
    return [
        move(kinds.COORDINATES, coordinate, step=3.0, **one),
        move(kinds.RANDOM_WALK, walk, **adapted, **one),
        move(kinds.INDEPENDENCE, wide_jump, **heavy, **one),
        move(kinds.INDEPENDENCE, jump, degrees=degrees_of_freedom(size), **one),
        _rotation(kernel, wider, widening=_widening(gaussian, 3.0), **one),
        _rotation(kernel, wide, widening=_widening(gaussian, 1.5), **one),
        _rotation(kernel, main, **one),
    ]


def shares(kernel: Kernel, least_main: float = 0.0) -> np.ndarray:
    """Return how often each of `_gradient_free`'s moves is made.

    The main move keeps the chance that it is accepted four times running, since only a very good
    fit needs no other. The rest goes by expected squared jump (Pasarica and Gelman 2010).
    """
    allowed = np.array([0, 1, 0, 0, 0, 0, 1] if kernel.local else [1] * 7)
    rescues, gains = allowed * (np.arange(7) < 3), allowed * np.add(kernel.distances or 0, 1e-12)
    rescue = RESCUE_SHARE * min(1, RESCUED_SIZE / len(kernel.gaussians[0].center))
    result = rescue * rescues / rescues.sum() + (1 - rescue) * gains / gains.sum()
    result *= np.clip(1 - kernel.acceptance**4 / len(kernel.gaussians), LEAST_SPARE, 1 - least_main)
    result[-1] += 1 - result.sum()
    return result


def _independent_draws(kernel: Kernel) -> list[Move]:
    gaussian = kernel.gaussians[0]
    misfit = min(MOST_MISFIT, 1 - kernel.acceptance) if kernel.distances else 0.0
    ladder = [(misfit * share, factor) for share, factor in WIDER_PROPOSALS]
    # The last is left as it is, for the control variates.
    ladder += [(misfit, 1 + misfit), (1.0, 1.0)]
    settings = {"degrees": degrees_of_freedom(len(gaussian.center)), "exclusive": 1}
    return [
        move(
            kinds.INDEPENDENCE,
            share,
            step=QUARTER_TURN,
            widening=_widening(gaussian, x),
            **settings,
        )
        for share, x in ladder
    ]


def degrees_of_freedom(size: int) -> int:
    """Of a Student's t proposal, whose radius must be about as steady as the posterior's."""
    return max(FEWEST_DEGREES, size)


def _widening(gaussian: Gaussian, factor: float) -> float:
    """Return a move's `widening`, which must be less the more directions it acts on.

    A nonlinear solver bends the posterior, and so fattens its tails across the narrow directions.
    """
    narrowed = np.maximum(1 - gaussian.stretch**2, 0).sum()
    return math.log(factor) * math.sqrt(4 / max(narrowed, 4))


def discrete_moves(kernel: Kernel) -> list[Move]:
    moves = []
    for variable in np.unique(kernel.sites["variable"]):
        (places,) = np.nonzero(kernel.sites["variable"] == variable)
        sites, span = kernel.sites[places], {"first": places[0], "last": places[-1] + 1}
        values = (sites["upper"] - sites["lower"]).max() + 1
        together = sites["scored"].all() and not kernel.bracketed
        # Moves of one site at a time remain, rarely, in case sites constrain each other.
        singly = 0.25 / len(sites) if together else 1.0
        if len(sites) > 1:
            rate = 1.0 if variable in kernel.conserved else 0.2 * singly
            moves.append(move(kinds.TRANSFER, rate, **span))
        if kernel.bracketed or values > FEW_VALUES:
            moves.append(move(kinds.INTEGER, singly, **span))
        if not kernel.bracketed and values <= MANY_VALUES:
            moves.append(move(kinds.GIBBS, singly * min(1.0, FEW_VALUES / values), **span))
        if together:
            moves.append(move(kinds.LABELS, **span))
    return moves
