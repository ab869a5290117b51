"""Solve far out along rays, for mass that a surrogate lacks, as where a solver saturates."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from pymc_unbiased.core.target import POINT, Problem, log_densities, points
from pymc_unbiased.tuning.pilots import Pilots
from pymc_unbiased.tuning.surrogate.mixture import distances
from pymc_unbiased.tuning.surrogate.proposals import WIDENED, Component, Surrogate

# In standard deviations. A ray goes on while what lies there could move a mean by the last figure.
RADII, MATTERS = 4.5 * 1.8 ** np.arange(8), 1e-3
# Up to so many coordinates, each has a ray both ways. Otherwise the best informed axes do.
FEW_COORDINATES = 12
# A ray bends towards the best of so many points beside it, by the surrogate.
BESIDE = 48
# A surprise matters if it could move a mean this far, and one proposal there would count this much.
SHIFT, INFLUENCE = 4e-3, 3.0


class Tails(NamedTuple):
    states: np.ndarray
    frames: list[Component]  # around the places that hold far more mass than was foreseen
    is_thinner: bool  # whether some place holds far less


def probe_tails(pilots: Pilots, surrogate: Surrogate, rng: np.random.Generator) -> Tails:
    problem, solved, is_thinner = pilots.problem, [], False
    rays = [(x, ray) for x in surrogate.components[: len(surrogate.frames)] for ray in _rays(x)]
    surprises: list[tuple[float, Component]] = []
    for radius in RADII:
        at = np.vstack([_point(problem, surrogate, *ray, radius, rng) for ray in rays])
        solved.append(states := pilots.evaluate(at))
        guess, far = surrogate.consider(problem, states), distances(surrogate, at)
        true = np.exp(log_densities(states) - guess.log_proposal - surrogate.log_mass)
        surplus = true - surrogate.weights(guess)
        # The mass around a point is about its density, times its distance and the mode's width.
        widths = [x.log_volume + len(x.center) * math.log(math.tau) / 2 for x, _ in rays]
        reach = np.exp(guess.log_proposal + widths) * radius * far / 2.5
        is_rare = surplus * radius > INFLUENCE * surrogate.odds(guess)
        for row in np.flatnonzero(is_rare & (surplus * reach > SHIFT)):
            surprises.append((surplus[row] * reach[row], _frame(*rays[row], radius, at[row])))
        is_thinner |= bool(np.any((-surplus * reach > SHIFT) & (-surplus > 3 * true)))
        # A point that is near another mode is that one's affair.
        if not (rays := list(itertools.compress(rays, (true * reach > MATTERS) & (far > 2)))):
            break
    frames: list[Component] = []
    for _, frame in sorted(surprises, key=lambda x: -x[0]):
        frames += [frame] * all(np.linalg.norm(x.whiten(frame.center)) > 2 for x in frames)
    return Tails(np.vstack(solved), frames, is_thinner)


def _frame(component: Component, ray: np.ndarray, radius: float, center: np.ndarray) -> Component:
    """Return a component at a point of a ray, and drawn out along it."""
    axes = component.axes + (radius / 3 - 1) * np.outer(ray, ray @ component.axes)
    return Component.at(center, axes)


def _rays(component: Component) -> np.ndarray:
    """Return whitened directions, along which the other coordinates follow their regression."""
    size = len(component.center)
    rays = component.axes.T if size <= FEW_COORDINATES else np.eye(WIDENED, size)
    rays = rays / np.linalg.norm(rays, axis=1, keepdims=True)
    return np.vstack([rays, -rays])


def _point(
    problem: Problem,
    surrogate: Surrogate,
    component: Component,
    ray: np.ndarray,
    radius: float,
    rng: np.random.Generator,
) -> np.ndarray:
    aside = rng.standard_normal((BESIDE, len(ray))) * np.linspace(0, 1, BESIDE)[:, None] ** 2
    aside[:, WIDENED:] = 0
    white = radius * (ray + aside - np.outer(aside @ ray, ray))
    states = np.zeros((BESIDE, POINT + len(ray)))
    points(states, len(ray))[:] = at = component.center + white @ component.axes
    return at[log_densities(surrogate.consider(problem, states).states).argmax()]
