"""Bring dispersed starts to the posterior's bulk, each with a Gaussian fit of its own."""

from typing import NamedTuple

import numpy as np

from pymc_unbiased.core.kernel_spec import RANDOM_WALK, TRAJECTORY, Gaussian, KernelSpec, move
from pymc_unbiased.core.target import Problem, gradients, log_densities, points
from pymc_unbiased.tuning.fit.gauss_newton import Fit
from pymc_unbiased.tuning.fit.gradients import fit_to_gradients
from pymc_unbiased.tuning.kernel import Kernel
from pymc_unbiased.tuning.moves import discrete_moves
from pymc_unbiased.tuning.pilots import Pilots

STEPS, WINDOW, DENSE = 3, 12, 40
# Climbing ends after PATIENT windows if half the pilots have arrived, and after LONGEST anyway.
PATIENT, LONGEST = 12, 40


class LocalFit(NamedTuple):
    """One pilot at the end of its climb."""

    states: np.ndarray  # of its last window
    gaussian: Gaussian
    newton: Fit | None = None

    @property
    def settled(self) -> np.ndarray:
        return self.states[len(self.states) // 3 :]

    @property
    def logp(self) -> float:
        return float(log_densities(self.states[len(self.states) // 2 :]).mean())

    @property
    def log_mass(self) -> float:
        """A rough log posterior mass of its surroundings, up to a constant."""
        return self.logp + self.gaussian.log_volume


def optimise(
    pilots: Pilots, kernel: Kernel, starts: np.ndarray, scales: np.ndarray | None = None
) -> list[LocalFit]:
    """Run a pilot from each start until it stops rising. `scales` are their widths, if known."""
    problem = pilots.problem
    size, count = problem.continuous, len(starts)
    rows = WINDOW + (size if size <= DENSE else 0)
    discrete = discrete_moves(kernel)

    def spec(gaussian: Gaussian, step: float) -> KernelSpec:
        wander = move(RANDOM_WALK, 0.3, step=0.1, jitter=4.0)
        ascent = move(TRAJECTORY, step=step, angle=STEPS * step, jitter=0.5, goal=0.6, optimises=1)
        return KernelSpec.build(discrete + [wander, ascent] * (size > 0), kernel.sites, [gaussian])

    # A vanishing step reads the gradient, which gives each coordinate's first scale.
    first = pilots.advance(spec(kernel.gaussians[0], 1e-30), starts, 1)
    grads = abs(gradients(first.last, problem))
    # A gradient near zero may only mean that the start is near a mode.
    widest = 10 * (1 + abs(points(starts, size)))
    if scales is None:
        scales = np.where(grads > 0, grads**-0.5, 1.0).clip(1e-12, widest)
    local_fits = [
        LocalFit(states, Gaussian.diagonal(points(states[-1], size), scale))
        for states, scale in zip(first.states, scales, strict=True)
    ]
    steps, calm = np.full(count, 0.3), np.zeros(count, int)
    for window in range(LONGEST):
        (active,) = np.nonzero(calm < 2)
        if not len(active) or (window >= PATIENT and len(active) <= count / 2):
            break
        specs = [spec(local_fits[i].gaussian, steps[i]) for i in active]
        before = np.array([local_fits[i].states[-1] for i in active])
        trace = pilots.advance(specs, before, rows, adaptation=1.5)
        rises = log_densities(trace.last) - log_densities(before)
        ends = trace.moves["step"][:, -1]
        for i, states, rise, step in zip(active, trace.states, rises, ends, strict=True):
            old = gaussian = local_fits[i].gaussian
            moved = np.any(points(states[0], size) != points(states[-1], size))
            # A pilot that stood still would be fitted to rounding error, ever wider.
            if moved:
                at, grad = points(states, size), gradients(states, problem)
                gaussian = fit_to_gradients(at, grad, old, settled=False)
            steps[i] = min(max(step, 0.05), 0.7) if moved else step
            rescaled = abs(np.log(gaussian.spread / old.spread)).max(initial=0) > 3
            arrived = rise < 3 + 2 * np.sqrt(problem.layout.size) and not rescaled
            calm[i] = calm[i] + 1 if arrived and (moved or not size) else 0
            local_fits[i] = LocalFit(states, gaussian)
    return local_fits


def contenders(problem: Problem, fits: list[LocalFit], rivals: list[LocalFit]) -> list[LocalFit]:
    """Drop a pilot only if another, or a rival, beats it by far, both in density and in mass."""
    margin = 15 + 5 * np.sqrt(problem.layout.size)
    scores = np.array([(fit.logp, fit.log_mass) for fit in (*fits, *rivals)])
    beaten = (scores[: len(fits), None] + margin < scores).all(axis=2).any(axis=1)
    return [fit for fit, is_beaten in zip(fits, beaten, strict=True) if not is_beaten]
