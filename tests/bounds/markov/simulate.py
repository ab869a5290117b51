"""Exact simulators, written apart from the package. Each returns many independent time averages."""

import numpy as np
from scipy import linalg


def chain_averages(example, first_states, time, rng):
    matrix, f, continuous = example
    state, total = first_states.copy(), np.zeros(first_states.size)
    leaving = -np.diag(matrix)
    steps = (matrix + np.diag(leaving)) / leaving[:, None] if continuous else matrix
    thresholds = steps.cumsum(axis=1)[:, :-1]
    left = np.full(state.size, float(time))
    while left.any():
        following = (rng.random(state.size)[:, None] > thresholds[state]).sum(axis=1)
        held = np.minimum(left, rng.exponential(1 / leaving[state])) if continuous else 1.0
        total += held * f[state if continuous else following]
        state, left = following, left - held
    return total / time


def _first_event(slope, curvature, rng):
    """The first point of a Poisson process of rate ``max(slope + curvature t, 0)``."""
    reach = np.maximum(slope, 0) ** 2 + 2 * curvature * rng.exponential(size=slope.shape)
    return (np.sqrt(reach) - slope) / curvature


def _sign_integral_of_cosine(angle):
    return np.arcsin(np.sin(angle))


def _langevin(precision, q, refresh_rate, speed, time, rng):
    """Exact Gaussian transitions; only the integral along them is a Riemann sum."""
    steps = int(np.ceil(time * speed * np.sqrt(precision) / 0.2))
    drift = np.array([[0, 1], [-(speed**2) * precision, -refresh_rate]])
    flow, stationary = linalg.expm(drift * time / steps), np.diag([1 / precision, speed**2])
    kick = linalg.cholesky(stationary - flow @ stationary @ flow.T, lower=True)
    state, total = np.stack([q, speed * rng.normal(size=q.size)]), 0.0
    for _ in range(steps):
        state = flow @ state + kick @ rng.normal(size=state.shape)
        total += np.sign(state[0])
    return total / steps


def sign_averages(sampler, precisions, q, refresh_rate, speed, time, rng):
    """Average the sign of the first coordinate, for a normal target with diagonal `precisions`."""
    if sampler == "langevin":
        return _langevin(precisions[0], q[:, 0], refresh_rate, speed, time, rng)

    def velocities():
        normal = rng.normal(size=q.shape)
        return speed * (np.sign(normal) if sampler == "zig_zag" else normal)

    runs = np.arange(len(q))
    v, total, left = velocities(), np.zeros(len(q)), np.full(len(q), float(time))
    while left.any():
        wait = np.minimum(left, rng.exponential(1 / refresh_rate, len(q)))
        if sampler == "randomized_hmc":
            frequency = speed * np.sqrt(precisions)
            phase = np.arctan2(-v / frequency, q)
            end = phase + frequency * wait[:, None]
            swept = _sign_integral_of_cosine(end) - _sign_integral_of_cosine(phase)
            total += swept[:, 0] / frequency[0]
            q, v, left = np.hypot(q, v / frequency) * np.cos(end), velocities(), left - wait
            continue
        slope, curvature = v * precisions * q, v * v * precisions
        if sampler == "bouncy_particle":
            slope, curvature = (part.sum(axis=1, keepdims=True) for part in (slope, curvature))
        events = _first_event(slope, curvature, rng)
        held = np.minimum(wait, events.min(axis=1))
        moved = q + held[:, None] * v
        total += (np.abs(moved[:, 0]) - np.abs(q[:, 0])) / v[:, 0]
        q, left = moved, left - held
        if sampler == "zig_zag":
            v[runs, events.argmin(axis=1)] *= -1
        else:
            normal = precisions * q / np.linalg.norm(precisions * q, axis=1, keepdims=True)
            v = v - 2 * (v * normal).sum(axis=1, keepdims=True) * normal
        v = np.where((held == wait)[:, None], velocities(), v)
    return total / time
