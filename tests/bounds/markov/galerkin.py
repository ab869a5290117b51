"""The four samplers' generators in one dimension, in orthonormal polynomials of both variables."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

POTENTIALS = {
    "normal": np.polynomial.Polynomial([0, 0, 0.5]),
    "bimodal": np.polynomial.Polynomial([0, 0.3, -1.5, 0, 0.4]),
    "quartic": np.polynomial.Polynomial([0, 0, 0, 0, 1.0]),
}


class Discretised(NamedTuple):
    generator: np.ndarray
    multiply_by_f: np.ndarray
    constants: dict
    spread: dict


def _polynomials(x, weights, size):
    """Orthonormal polynomials and their derivatives at `x`, each times the root of `weights`."""
    values, slopes = [np.sqrt(weights / weights.sum())], [np.zeros_like(x)]
    for _ in range(size - 1):
        value, slope = x * values[-1], values[-1] + x * slopes[-1]
        overlap = np.array(values) @ value
        value, slope = value - overlap @ np.array(values), slope - overlap @ np.array(slopes)
        values.append(value / linalg.norm(value))
        slopes.append(slope / linalg.norm(value))
    return np.array(values), np.array(slopes)


def discretise(sampler, target, f, refresh_rate, speed, positions=16, velocities=8):
    potential = POTENTIALS[target]
    reach = 12 if target == "normal" else 4.5
    q, u = np.linspace(-reach, reach, 2000), np.linspace(-12, 12, 2000)
    basis, slopes = _polynomials(q, np.exp(-potential(q)), positions)
    if sampler == "zig_zag":
        u, velocities = np.array([-1.0, 1.0]), 2
    modes, _ = _polynomials(u, np.exp(-u * u / 2), velocities)
    force, degree = potential.deriv()(q), np.arange(velocities)

    def in_q(function):
        return (basis * function) @ basis.T

    def in_v(function):
        return (modes * function) @ modes.T

    derivative = basis @ slopes.T
    if sampler in ("langevin", "randomized_hmc"):
        raising = np.tril(in_v(u))
        moving = np.kron(derivative, raising) - np.kron(derivative.T, raising.T)
    else:
        flip = np.diag((-1.0) ** degree - 1)
        moving = np.kron(derivative, in_v(u))
        moving += np.kron(in_q(force), in_v(u) @ flip) / 2
        moving += np.kron(in_q(np.abs(force)), in_v(np.abs(u)) @ flip) / 2
    damping = np.diag(degree if sampler == "langevin" else 1.0 * (degree > 0))
    centred = f(q) - basis[0] ** 2 @ f(q)
    curvature = potential.deriv(2)(q)
    constants = {
        "sampler": sampler,
        "gap": linalg.eigvalsh(derivative.T @ derivative)[1] * (1 - 1e-9),
        "concavity": max(0.0, -curvature.min()),
        "speed": speed,
        "dimension": 1,
        "hessian_bound": curvature.max(),
    }
    return Discretised(
        speed * moving - refresh_rate * np.kron(np.eye(positions), damping),
        np.kron(in_q(centred), np.eye(velocities)),
        constants,
        {"variance": basis[0] ** 2 @ centred**2, "max_deviation": np.abs(centred).max()},
    )


def spectral_gap(model):
    return -linalg.eigvals(model.generator[1:, 1:]).real.max()


def asymptotic_variance(model):
    f = model.multiply_by_f[1:, 0]
    return -2 * f @ linalg.solve(model.generator[1:, 1:], f)


def worst_log_moment(model, c, time):
    """The largest ``log E exp(c ∫f)`` over starts, less the log of the start's norm."""
    flow = linalg.expm(time * (model.generator + c * model.multiply_by_f))
    return np.log(linalg.norm(flow[:, 0]))
