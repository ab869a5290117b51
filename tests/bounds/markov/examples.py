"""Chains of the kinds that users bring, with references that share no code with the package."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, sparse

TWO_STATES = np.array([[0.9, 0.1], [0.2, 0.8]])
TWO_RATES = np.array([[-1.0, 1.0], [2.0, -2.0]])
KINDS = ("dense", "sparse", "reversible", "birth_death", "cycle", "periodic", "two_wells")


class Example(NamedTuple):
    matrix: np.ndarray
    f: np.ndarray
    continuous: bool


def generator(rates):
    return sparse.csr_array(rates - sparse.diags_array(rates.sum(axis=1)))


def normalised(weights):
    return sparse.csr_array(sparse.diags_array(1 / weights.sum(axis=1)) @ weights)


def lazy(rates):
    return generator(rates / (1.01 * rates.sum(axis=1).max())) + sparse.eye_array(rates.shape[0])


def from_weights(weights, continuous):
    if not continuous:
        return weights / weights.sum(axis=1, keepdims=True)
    jumps = weights - np.diag(np.diag(weights))
    return jumps - np.diag(jumps.sum(axis=1))


def line(size, up=1.0, down=1.0):
    rates = [np.broadcast_to(rate, size - 1).astype(float) for rate in (up, down)]
    return sparse.diags_array(rates, offsets=[1, -1], format="csr")


def lattice(side, dimension, up=1.0):
    rates = line(side, up)
    for _ in range(dimension - 1):
        rates = sparse.kronsum(rates, line(side, up), format="csr")
    return rates


def tangle(size, seed=0, degree=5):
    """Random rates on a random directed graph: fast to mix, and hopeless to factor."""
    rng = np.random.default_rng(seed)
    rows = np.repeat(np.arange(size), degree)
    steps = rng.integers(1, size, rows.size)
    steps[::degree] = 1
    return sparse.csr_array((rng.uniform(0.1, 1.1, rows.size), (rows, (rows + steps) % size)))


def random_example(seed, decades=1, kind=None, continuous=None):
    """A small chain whose weights span `decades` powers of ten."""
    rng = np.random.default_rng(seed)
    size = int(rng.integers(2, 10))
    kind = kind or rng.choice(KINDS)
    continuous = bool(rng.integers(2)) if continuous is None else continuous
    size += size % 2 * (kind == "periodic")
    states, ring = np.arange(size), np.roll(np.eye(size), 1, axis=1)
    weights = 10 ** (-decades * rng.random((size, size)))
    weights = {
        "dense": weights,
        "sparse": weights * (ring + (rng.random((size, size)) < 0.3)),
        "reversible": weights * weights.T * weights[0][:, None],
        "birth_death": weights * (np.abs(states[:, None] - states) <= 1),
        "cycle": weights * (ring + np.eye(size) * rng.integers(2)),
        "periodic": weights * ((states[:, None] - states) % 2),
        "two_wells": weights * np.where((states[:, None] - states) % 2, 1e-3, 1),
    }[kind]
    f = rng.normal(size=size) if rng.integers(2) else 1.0 * (states == rng.integers(size))
    return Example(from_weights(weights, continuous), f, continuous)


def dense_generator(matrix, continuous):
    return matrix if continuous else matrix - np.eye(len(matrix))


def dense_law(matrix, continuous):
    law = linalg.svd(dense_generator(matrix, continuous))[0][:, -1]
    return law / law.sum()


def dense_upper_bound(example, rate):
    matrix, f, continuous = example

    def objective(log_c):
        c = np.exp(log_c)
        tilt = c * (f - f.max())
        root = linalg.eigvals(
            matrix + np.diag(tilt) if continuous else matrix * np.exp(tilt)
        ).real.max()
        return f.max() + ((root if continuous else np.log(root)) + rate) / c

    return optimize.minimize_scalar(objective, bounds=(-12, 2), options={"xatol": 1e-8}).fun


def log_moments(example, c, time):
    """``log E exp(c ∫ (f - mean))`` from each starting state, exactly."""
    matrix, f, continuous = example
    tilt = c * (f - dense_law(matrix, continuous) @ f)
    step = matrix + np.diag(tilt) if continuous else matrix * np.exp(tilt)
    root = linalg.eigvals(step).real.max()
    if continuous:
        return time * root + np.log(linalg.expm(time * (step - root * np.eye(f.size))).sum(axis=1))
    return time * np.log(root) + np.log(np.linalg.matrix_power(step / root, time).sum(axis=1))


def promised_log_moment(tail, c, time):
    growth = tail.variance * c * c / (2 * (1 - tail.scale * abs(c)))
    return tail.log_start_norm + abs(c) * tail.offset + time * growth
