"""Fit a Gaussian to a log density that is a black box as a whole.

Gradients at draws from the fit, each for one evaluation a coordinate, reveal the few directions
in which the posterior departs from it. Newton's method then works within those alone.
"""

import math

import numpy as np

from pymc_unbiased.core.kernel_spec import Gaussian
from pymc_unbiased.core.target import log_densities, points
from pymc_unbiased.tuning.fit.differences import BATCH, Probes
from pymc_unbiased.tuning.fit.gauss_newton import SETTLED, Fit
from pymc_unbiased.tuning.fit.low_rank import extend, reshaped, root_of_inverse

DENSE = 12  # up to so many coordinates, the subspace is the whole
MOST_GRADIENTS, MOST_ITERATIONS = 64, 30
# In the fit's own units: the part of a gradient that may go unexplained, and second differences.
# Those are long, to rise above a solver's rounding and the kinks in the middle of a bracket.
UNEXPLAINED, SPACING, FIRST_SPACING = 0.3, 1.0, 0.02
BRACKET_WIDTH = 0.2


class SubspaceNewton(Probes):
    def measure(self, states: np.ndarray) -> np.ndarray:
        logps = log_densities(states)
        if len(own := self.structure.approximated):
            at = points(states, self.size)
            logps = logps - self.structure.grads(self.point, at, np.zeros(1)).left_out
            logps -= (self.prior.whiten(at)[:, own] ** 2).sum(axis=1) / 2
        return logps[:, None]

    def fit(self, state: np.ndarray, earlier: Fit | None, known: list[Fit]) -> Fit:
        """Climb from `state`, starting with an `earlier` fit, until settled or at a `known` one."""
        gaussian, rng = self.prior if earlier is None else earlier.gaussian, self.pilots.rng()
        span = np.eye(self.size) if self.size <= DENSE else gaussian.basis
        if self.size > DENSE:
            # Outside the subspace the posterior is taken to be the Gaussian, so start at its mean.
            white = gaussian.whiten(points(state, self.size))
            (nearer,) = self.states(
                (gaussian.center + gaussian.colour(white @ span.T @ span))[None]
            )
            state = nearer if self._logp(nearer) >= self._logp(state) else state
        gaussian = gaussian._replace(center=points(state, self.size).copy())
        gradients, first = 0, earlier is None
        while True:
            if len(span):
                gaussian, state = self._newton(state, gaussian, span, first)
                span, first = extend(gaussian.basis, span, 0.5), False
            for other in known:
                if np.sum(other.gaussian.whiten(gaussian.center) ** 2) < 1:
                    return other
            if (sharper := self.sharpen(state, BRACKET_WIDTH)) is not None:
                state = sharper
                continue
            if len(span) == self.size or gradients >= MOST_GRADIENTS:
                return Fit(gaussian, state)
            wider, missed, share = span, 0, 1.0
            # The first gradient is the center's, and says which way to go.
            for turn in range(max(3, len(span) // 2)):
                noise = rng.standard_normal(self.size) * share * (turn > 0)
                noise -= noise @ wider.T @ wider
                (drawn,) = self.states((gaussian.center + gaussian.colour(noise))[None])
                gradients += 1
                if not np.isfinite(self._logp(drawn)):
                    share /= 4
                    continue
                grad = gaussian.pull(self.jacobian(drawn, gaussian, first)) + noise
                count, wider = len(wider), extend(wider, grad, UNEXPLAINED)
                missed = missed + 1 if len(wider) == count and turn else 0
                if missed == 2:
                    break
            if len(wider) == len(span):
                return Fit(gaussian, state)
            span = wider

    def _logp(self, state: np.ndarray) -> float:
        return float(self.measure(state[None])[0, 0])

    def _newton(
        self, state: np.ndarray, gaussian: Gaussian, span: np.ndarray, first: bool
    ) -> tuple[Gaussian, np.ndarray]:
        """Return the fit at the top or, if a spike draws it on for ever, at the most mass."""
        best, volume = (-np.inf, gaussian, state), np.inf
        for iteration in range(MOST_ITERATIONS):
            spacing = FIRST_SPACING if first and not iteration else SPACING
            logp = self._logp(state)
            found = self._differences(gaussian, span, logp, spacing)
            if found is None:
                break
            grad, factor = found[0], root_of_inverse(found[1])
            step, rise = (
                gaussian.colour(factor @ (grad @ factor) @ span),
                np.sum((grad @ factor) ** 2),
            )
            gaussian = reshaped(gaussian, span, factor)
            span = extend(gaussian.basis, span, 0.5)
            steady, volume = abs(gaussian.log_volume - volume) < 0.5, gaussian.log_volume
            if logp + volume > best[0] - 1:
                best = max(best[0], logp + volume), gaussian, state
            while rise > SETTLED / 10:
                (trial,) = self.states((gaussian.center + step)[None])
                if self._logp(trial) > logp + rise / 10:
                    state, gaussian = trial, gaussian._replace(center=gaussian.center + step)
                    break
                step, rise = step / 2, rise / 2
            if rise <= 20 * SETTLED and steady:
                # A top that holds far less mass than a point on the way to it is a spike.
                return (gaussian, state) if logp + volume > best[0] - 5 else best[1:]
        return best[1:]

    def _differences(
        self, gaussian: Gaussian, span: np.ndarray, logp: float, spacing: float
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the whitened gradient and downward bend along `span`, or None beside a wall."""
        count, (rows, columns) = len(span), np.triu_indices(len(span), 1)
        # Along the fit's own axes, so that a tight direction's errors stay out of the others.
        axes = extend(gaussian.basis, span, 0.5)[:count]
        turn, directions = axes @ span.T, gaussian.colour(axes)
        for _ in range(5):
            both = self._logps(gaussian.center + spacing * np.vstack([directions, -directions]))
            if np.isfinite(both).all():
                up, down = np.split(both - logp, 2)
                bend = np.diag(-(up + down))
                for part in np.array_split(np.arange(len(rows)), math.ceil(len(rows) / BATCH) or 1):
                    if len(part):
                        i, j = rows[part], columns[part]
                        at = gaussian.center + spacing * (directions[i] + directions[j])
                        bend[i, j] = bend[j, i] = up[i] + up[j] + logp - self._logps(at)
                if np.isfinite(bend).all():
                    return (up - down) / (2 * spacing) @ turn, turn.T @ bend @ turn / spacing**2
            spacing /= 8
        return None

    def _logps(self, positions: np.ndarray) -> np.ndarray:
        return self.measure(self.states(positions))[:, 0]
