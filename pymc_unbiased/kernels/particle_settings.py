"""The settings of a bouncy particle or zig-zag under a whitening, and what a run contradicts."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self

import numpy as np

from pymc_unbiased.core.errors import InvalidInputError, ModelError, UnbiasedError
from pymc_unbiased.core.kernel_spec import Gaussian
from pymc_unbiased.core.layout import Layout
from pymc_unbiased.core.target import HAS_GRADIENT, LOG_PRIOR, POINT, log_densities
from pymc_unbiased.kernels import particle as kernel
from pymc_unbiased.kernels.sampler import WHITENED, Sampler

NOTHING = np.empty(0)
LANCZOS_STEPS = 24


@contextmanager
def exact_gradients(sampler: Sampler, layout: Layout) -> Iterator[None]:
    """Refuse a gradient that was NaN, ahead of whatever the differences in its place broke."""
    try:
        yield
    finally:
        if (coordinate := sampler.last_differenced[0]) >= 0:
            raise ModelError(
                f"The gradient in {layout.label(coordinate)} is NaN where the log density is "
                "finite, as for a power or a root of zero, and thinning needs it exactly. Mend "
                "that formula, or use pmu.RandomizedHMC."
            )


class Particle(NamedTuple):
    """The settings of `run_particle`. The whitening is the sampler's Gaussian."""

    zig_zag: bool
    refresh_rate: float
    whitened: bool  # whether the next two are in whitened coordinates, and not the model's
    convexity: float
    hessian_bound: float
    reach: float  # a bound on the length of any zig-zag velocity, in the same coordinates
    slack: float  # the rounding error allowed to a gradient
    least_jump: float = 1e-4  # and to a log density

    @classmethod
    def in_model_units(
        cls, gaussian: Gaussian, zig_zag: bool, refresh_rate: float, hessian_bound: float
    ) -> Self:
        """Bound the Hessian's spectral norm in the model's coordinates, whatever the whitening."""
        scale, excess = gaussian.scale, (gaussian.stretch[:, None] - 1) * gaussian.basis
        # The squared length of each whitened axis, without forming the whitening's matrix.
        gram = gaussian.basis * scale**2 @ gaussian.basis.T
        own = scale**2 * (1 + 2 * (excess * gaussian.basis).sum(axis=0))
        lengths = own + (excess * (gram @ excess)).sum(axis=0) + 1e-14 * scale.max() ** 2
        largest = scale.max() * gaussian.stretch.max(initial=1)
        reach = min(np.sqrt(lengths).sum(), math.sqrt(len(scale)) * largest)
        slack = _slack(hessian_bound, gaussian.center)
        return cls(zig_zag, refresh_rate, False, -hessian_bound, hessian_bound, float(reach), slack)

    @classmethod
    def in_whitened_units(
        cls,
        gaussian: Gaussian,
        zig_zag: bool,
        refresh_rate: float,
        convexity: float,
        hessian_bound: float,
    ) -> Self:
        """Bound the eigenvalues of the whitened Hessian from below and above."""
        place = gaussian.center / gaussian.scale / gaussian.stretch.min(initial=1)
        reach, slack = math.sqrt(len(place)), _slack(hessian_bound, place)
        return cls(zig_zag, refresh_rate, True, convexity, hessian_bound, reach, slack)

    def evaluation_rate(self, gaussian: Gaussian) -> float:
        """Forecast the gradients needed for each unit of time."""
        size = len(gaussian.center)
        speed = math.sqrt(size) if self.whitened else float(np.linalg.norm(gaussian.spread))
        growth = self.hessian_bound * speed * (self.reach if self.zig_zag else speed)
        return self.refresh_rate + 0.6 * math.sqrt(growth)

    def draw_velocity(self, size: int, rng: np.random.Generator) -> np.ndarray:
        noise = rng.standard_normal(size)
        return np.copysign(1.0, noise) if self.zig_zag else noise

    def run(
        self,
        sampler: Sampler,
        velocity: np.ndarray,
        duration: float,
        nodes: int = 0,
        support: np.ndarray = NOTHING,
        sums: np.ndarray = NOTHING,
    ) -> int:
        """Move the sampler's chain and return its number of turns, or raise what went wrong."""
        outcome, seen, turns = kernel.run_particle(
            sampler, velocity, duration, nodes, support, sums, self
        )
        if outcome != kernel.ARRIVED:
            raise self._contradiction(outcome, seen, support)
        return turns

    def probed(self, sampler: Sampler, gaussian: Gaussian) -> Self:
        """Test the bounds around the chain's state, and allow for the rounding that is seen."""
        state, size = sampler.state(), len(gaussian.center)
        home, unit = state.copy(), self.hessian_bound**-0.5

        def read(offset: np.ndarray) -> tuple[float, np.ndarray]:
            state[:] = home
            state[POINT : POINT + size] += gaussian.colour(offset) if self.whitened else offset
            state[HAS_GRADIENT] = 0.0
            kernel.read_grad(sampler)
            if state[LOG_PRIOR] == -np.inf:
                raise self._contradiction(kernel.WALL, 0.0)
            plain = state[POINT + sampler.dimension :][:size]
            grad = sampler.vectors[WHITENED] if self.whitened else plain
            return float(log_densities(state)), grad.copy()

        logp, grad = read(np.zeros(size))
        distance = 0.03 * unit
        slack = (2 * self.slack + kernel.ROUNDING * np.linalg.norm(grad)) / distance

        def bend(direction: np.ndarray) -> np.ndarray:
            return (grad - read(distance * direction)[1]) / distance

        # A path seldom takes the most or the least curved direction.
        for direction in _extreme_directions(bend, size, self.hessian_bound, sampler.rng):
            bent = bend(direction)
            if np.linalg.norm(bent) > self.hessian_bound + slack:
                raise self._contradiction(kernel.TOO_CURVED, float(np.linalg.norm(bent)))
            if direction @ bent < self.convexity - slack:
                raise self._contradiction(kernel.TOO_FLAT, direction @ bent)
        # Huge terms that cancel, as with counts in the billions, leave a log density ragged.
        misses = []
        for offset in sampler.rng.normal(0, 1e-3 * unit / math.sqrt(size), (8, size)):
            new_logp, new_grad = read(offset)
            misses.append(abs(new_logp - logp - offset @ (grad + new_grad) / 2))
        state[:] = home
        return self._replace(least_jump=max(self.least_jump, min(100 * max(misses), 0.1)))

    def _contradiction(
        self, outcome: int, seen: float, support: np.ndarray = NOTHING
    ) -> UnbiasedError:
        metropolis = "use pmu.RandomizedHMC, which needs no bound"
        if outcome == kernel.WALL:
            return ModelError(
                "The path reached a point where the log density is not finite, so no "
                "`hessian_bound` holds. Write the constraint as a transform of the variable, or "
                f"{metropolis}."
            )
        if outcome == kernel.OUT_OF_RANGE:
            return InvalidInputError(
                f"The quantity took the value {seen:.6g}, outside `support`=({support[0]:g}, "
                f"{support[1]:g}). State limits that always hold, or clip the quantity."
            )
        if outcome == kernel.TOO_CURVED:
            return InvalidInputError(
                f"`hessian_bound` is violated: the curvature is {seen / self.hessian_bound:.6g} "
                "times what it allows. Give a bound that holds everywhere, on the scale of the "
                f"value variables. If there is none, as at a kink, {metropolis}."
            )
        if outcome == kernel.TOO_FLAT:
            return InvalidInputError(
                f"`convexity` is violated: the curvature falls to {seen / self.convexity:.6g} "
                "times what it promises. Give a lower bound that holds everywhere, on the "
                "scale of the value variables."
            )
        return InvalidInputError(
            f"`hessian_bound` is violated: the log density changed by {seen:.3g} more than its "
            "gradients explain. Raise the bound. If the density jumps, or an Op's gradient is "
            f"wrong, no bound holds: {metropolis}."
        )


def _extreme_directions(
    bend: Callable[[np.ndarray], np.ndarray], size: int, norm: float, rng: np.random.Generator
) -> np.ndarray:
    """Return Lanczos's first and last eigenvectors of a map that is only nearly linear."""
    directions, images, guess = np.empty((0, size)), [], np.zeros(size)
    for _ in range(min(size, LANCZOS_STEPS)):
        guess += 1e-6 * rng.standard_normal(size)  # Restarts a search that has closed on itself.
        for _ in range(2):
            guess -= directions @ guess @ directions
        directions = np.vstack([directions, guess / np.linalg.norm(guess)])
        images.append(bend(directions[-1]))
        guess = images[-1] / norm
    return np.linalg.eigh(directions @ np.transpose(images))[1][:, [0, -1]].T @ directions


def _slack(hessian_bound: float, place: np.ndarray) -> float:
    return 1e-6 * math.sqrt(hessian_bound) + 1e-14 * hessian_bound * float(np.linalg.norm(place))
