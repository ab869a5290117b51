"""Fit a Gaussian by differences through the solvers and the model's own curvature around them.

With the solvers linearised, the log density and its gradient cost no solve. Both are averaged
over a small cloud of points from the current fit, so that the fit settles where the mass is: the
mode of a hierarchy, or of a noise scale that the data cannot fix, lies at a spike.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_unbiased.core.kernel_spec import Gaussian
from pymc_unbiased.core.target import LOWER, UPPER, log_densities, points
from pymc_unbiased.tuning.fit.differences import DIFFERENCE, Probes
from pymc_unbiased.tuning.fit.low_rank import extend, reshaped, root_of_inverse

# The three-point Gauss-Hermite rule, along two directions of random signs.
CLOUD_WEIGHTS, CLOUD_REACH = np.array([8, 1, 1, 1, 1]) / 12, math.sqrt(3)
MOST_ITERATIONS, MOST_JACOBIANS, MOST_RANK = 60, 5, 512
# Up to DENSE coordinates all the curvature is measured; beyond, BLOCK or more directions at a time.
DENSE, BLOCK = 48, 8
# How often a cloud may be drawn in, and a step halved.
MOST_SHRINKINGS, MOST_HALVINGS = 6, 40
STEADY_VOLUME = 0.2  # a change in the fit's log volume that no longer matters
# Squared lengths in the fit's own units: of a step that no longer matters, and of the curvature
# that may lie outside the subspace.
SETTLED, UNEXPLAINED = 0.05, 0.03
CURVATURE_STEP = 1e-4
# A climb ends this near to a known fit, as a squared length in that one's units.
SAME_MODE = 9.0
# A Jacobian's relative error over a step: below one it is exact, and above the other measured anew.
LINEAR, STALE = 1e-3, 0.5


class Fit(NamedTuple):
    gaussian: Gaussian
    state: np.ndarray  # evaluated at the Gaussian's center, or close by
    jacobian: np.ndarray | None = None  # of the solvers' outputs, if Gauss-Newton was used
    linear: bool = False  # whether that Jacobian has predicted every step
    shake: np.ndarray | None = None  # a typical change in the outputs
    grain: np.ndarray | None = None  # see `Probes`


class GaussNewton(Probes):
    def start(self, state: np.ndarray) -> bool:
        """Return whether the log density bends in every output that it uses, as a misfit does."""
        rng = self.pilots.rng()
        self._signs = rng.choice([-1.0, 1.0], (2, self.size))
        if not self.structure.differentiable:
            return False
        position, outputs = points(state, self.size), self.structure.outputs(state)
        shaken = outputs + 1e-3 * (abs(outputs) + 1e-3) * rng.standard_normal((3, len(outputs)))
        grads = self.structure.grads(self.point, np.tile(position, (3, 1)), shaken).in_outputs
        self._used = (grads != 0).any(axis=0)
        return bool(np.all((np.ptp(grads, axis=0) != 0)[self._used]))

    def measure(self, states: np.ndarray) -> np.ndarray:
        return self.structure.outputs(states)[:, self._used]

    def fit(self, state: np.ndarray, earlier: Fit | None, known: list[Fit]) -> Fit:
        """Climb from `state`, starting with an `earlier` fit, until settled or at a `known` one."""
        self._rng, cloud = self.pilots.rng(), np.zeros((1, self.size))
        if earlier is None or earlier.jacobian is None or len(earlier.jacobian) != self._used.sum():
            gaussian, linear, fresh = self.prior, True, True
            self._differentiate(state, gaussian, first=True)
        else:
            gaussian, linear, fresh = earlier.gaussian, earlier.linear, earlier.linear
            self._jacobian = earlier.jacobian
        jacobians, volume = 1, np.inf
        for _ in range(MOST_ITERATIONS):
            position = points(state, self.size)
            gaussian = self._curve(state, gaussian._replace(center=position.copy()), cloud)
            steady, volume = abs(gaussian.log_volume - volume) < STEADY_VOLUME, gaussian.log_volume
            cloud, logp, grad = self._average(state, gaussian)
            white = gaussian.pull(grad)
            moved = None
            if white @ white > SETTLED:
                moved = self._search(state, cloud, logp, gaussian.colour(white), white @ white)
            for other in known:
                at = points(state if moved is None else moved, self.size)
                if np.sum(other.gaussian.whiten(at) ** 2) < SAME_MODE:
                    return other
            if moved is not None:
                error, state = self._secant(state, moved, gaussian), moved
                linear, fresh = linear and error <= LINEAR, fresh and error <= LINEAR
                if error > STALE:
                    self._update(state, gaussian)
                    fresh = self._is_small(gaussian)
                continue
            if state[UPPER] > state[LOWER] and (sharper := self.sharpen(state)) is not None:
                state, fresh, jacobians = sharper, False, 1
            if not fresh and jacobians < MOST_JACOBIANS:
                self._differentiate(state, gaussian)
                fresh, jacobians = True, jacobians + 1
            elif steady:
                break
        last = gaussian.colour(white) if white @ white <= SETTLED else 0.0
        gaussian = gaussian._replace(center=points(state, self.size) + last)
        shake = np.zeros(len(self._used))
        shake[self._used] = self._jacobian @ gaussian.colour(gaussian.basis.sum(axis=0))
        shake /= 1 + len(gaussian.stretch)
        return Fit(gaussian, state, self._jacobian, linear, shake, self.grain)

    def _is_small(self, gaussian: Gaussian) -> bool:
        return self.size <= 2 * len(gaussian.stretch) + BLOCK

    def _differentiate(self, state: np.ndarray, gaussian: Gaussian, first: bool = False) -> None:
        self._jacobian = np.empty((0, self.size))
        if self._used.any():
            self._jacobian = self.jacobian(state, gaussian, first)

    def _secant(self, state: np.ndarray, moved: np.ndarray, gaussian: Gaussian) -> float:
        """Make the Jacobian fit a step (Broyden 1965). Return its relative error before that."""
        step = points(moved - state, self.size)
        change = np.diff(self.measure(np.array([state, moved])), axis=0)[0]
        miss, white = change - self._jacobian @ step, gaussian.whiten(gaussian.center + step)
        self._jacobian = self._jacobian + np.outer(miss, gaussian.push(white) / (white @ white))
        return float(np.linalg.norm(miss) / np.linalg.norm(change)) if miss.any() else 0.0

    def _update(self, state: np.ndarray, gaussian: Gaussian) -> None:
        """Measure the Jacobian again, if it is large then only along the informed directions."""
        if self._is_small(gaussian):
            self._differentiate(state, gaussian)
        elif len(gaussian.stretch):
            directions = gaussian.colour(gaussian.basis)
            lengths = np.linalg.norm(directions, axis=1, keepdims=True)
            steps = np.maximum(DIFFERENCE, np.median(self.grain) / lengths)
            found = (self.derivatives(state, steps * directions) / steps).T
            duals = gaussian.push(gaussian.basis)
            self._jacobian = self._jacobian + (found - self._jacobian @ directions.T) @ duals

    def _linearised(
        self, position: np.ndarray, outputs: np.ndarray, offsets: np.ndarray, cloud: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the log density and its gradient at each offset, averaged over the cloud."""
        weights, shape = CLOUD_WEIGHTS if len(cloud) > 1 else np.ones(1), (len(offsets), len(cloud))
        at = (position + offsets)[:, None] + cloud
        moved = np.tile(outputs, (*shape, 1))
        moved[..., self._used] += (offsets @ self._jacobian.T)[:, None] + cloud @ self._jacobian.T
        count = shape[0] * shape[1]
        found = self.structure.grads(self.point, at.reshape(count, -1), moved.reshape(count, -1))
        in_position, in_outputs = (
            weights @ x.reshape(*shape, x.shape[-1]) for x in (found.in_position, found.in_outputs)
        )
        logps = found.logp.reshape(shape) @ weights
        grads = in_position + in_outputs[:, self._used] @ self._jacobian
        if len(own := self.structure.approximated):
            white = (at[:, 0, own] - self.prior.center[own]) / self.prior.scale[own]
            logps -= (white**2).sum(axis=1) / 2
            grads[:, own] -= white / self.prior.scale[own]
        return logps, grads

    def _at(self, state: np.ndarray, cloud: np.ndarray) -> tuple[float, np.ndarray]:
        here = points(state, self.size), self.structure.outputs(state), np.zeros((1, self.size))
        logps, grads = self._linearised(*here, cloud)
        return float(logps[0]), grads[0]

    def _average(
        self, state: np.ndarray, gaussian: Gaussian
    ) -> tuple[np.ndarray, float, np.ndarray]:
        """Return a cloud, drawn in until it lies about as low as it should, and its averages."""
        offsets = CLOUD_REACH * gaussian.colour(self._signs)
        cloud = np.vstack([np.zeros(self.size), offsets, -offsets])
        top, top_grad = self._at(state, cloud[:1])
        for _ in range(MOST_SHRINKINGS):
            logp, grad = self._at(state, cloud)
            if top - logp < self.size + 2 and np.isfinite(grad).all():
                return cloud, logp, grad
            cloud = cloud / 2
        return cloud[:1], top, np.where(np.isfinite(top_grad), top_grad, 0.0)

    def _curve(self, state: np.ndarray, gaussian: Gaussian, cloud: np.ndarray) -> Gaussian:
        """Refit the covariance, adding directions until what is left bends as the fit does."""
        here = points(state, self.size), self.structure.outputs(state)

        def bend(white: np.ndarray) -> np.ndarray:
            offsets = np.vstack([np.zeros(self.size), CURVATURE_STEP * gaussian.colour(white)])
            grads = self._linearised(*here, offsets, cloud)[1]
            return gaussian.pull(grads[0] - grads[1:]) / CURVATURE_STEP

        span = np.eye(self.size) if self.size <= DENSE else gaussian.basis
        bent = bend(span)
        while len(span) < min(self.size, MOST_RANK) and np.isfinite(bent).all():
            trials = self._rng.standard_normal((max(BLOCK, len(span) // 2), self.size))
            trials -= trials @ span.T @ span
            excess = bend(trials) - trials
            excess = np.vstack([excess / np.sqrt(len(trials)), bent])
            if not np.isfinite(excess).all():
                break
            wider = extend(span, excess, math.sqrt(UNEXPLAINED))
            if len(wider) == len(span):
                break
            span, bent = wider, np.vstack([bent, bend(wider[len(span) :])])
        if not np.isfinite(bent).all():
            return self._curve(state, gaussian, cloud[:1]) if len(cloud) > 1 else gaussian
        return reshaped(gaussian, span, root_of_inverse(bent @ span.T)) if len(span) else gaussian

    def _search(
        self, state: np.ndarray, cloud: np.ndarray, logp: float, step: np.ndarray, rise: float
    ) -> np.ndarray | None:
        """Return a higher state along the step."""
        position, outputs = points(state, self.size), self.structure.outputs(state)
        for _ in range(MOST_HALVINGS):
            if rise < SETTLED / 4:
                break
            expected = self._linearised(position, outputs, step[None], cloud)[0][0]
            if expected > logp + rise / 10:
                (trial,) = self.states((position + step)[None])
                is_possible = np.isfinite(log_densities(trial))
                if is_possible and self._at(trial, cloud)[0] > logp + rise / 10:
                    return trial
            step, rise = step / 2, rise / 2
        return None
