"""Speed, interval widths and searches for a counterexample, for `pmu.markov`.

Run ``python -m tests.benchmarks.markov speed|widths|constants``.
"""

import itertools
import sys
import tracemalloc

import numpy as np
from scipy import optimize, sparse
from scipy.sparse.linalg import eigs

from pymc_unbiased import markov
from pymc_unbiased.bounds.markov.hypocoercive import SAMPLERS
from tests.benchmarks.efficiency import cpu_seconds
from tests.bounds.markov import examples as ex
from tests.bounds.markov import galerkin
from tests.bounds.markov.simulate import chain_averages, sign_averages


def large_chains(size):
    """Name, matrix, and whether SciPy needs shift-invert mode to find its Perron root."""
    yield "random graph", ex.normalised(ex.tangle(10 * size)), False
    yield "cubic lattice", ex.lazy(ex.lattice(round(size ** (1 / 3)), 3)), False
    yield "square lattice", ex.lazy(ex.lattice(round(size**0.5), 2)), True
    yield "random walk", ex.lazy(ex.line(size)), True
    yield "queue", ex.lazy(ex.line(size, up=0.9)), True


def perron_root(matrix, f, invert=False, tolerance=0):
    """The peer: one call of SciPy's `eigs` on a tilted matrix."""
    tilted = sparse.csc_array(matrix * np.exp(0.1 * f))
    return eigs(
        tilted, k=1, v0=np.ones(f.size), sigma=np.exp(0.1) if invert else None, tol=tolerance
    )


def speed():
    markov.steady_state_bounds(ex.TWO_STATES, [0, 1], 0.01)  # Compile.
    print("chain, states, bounds s, one eigs s, ratio, bytes per transition")
    for name, matrix, invert in large_chains(100_000):
        f = np.random.default_rng(0).random(matrix.shape[0])
        peer = cpu_seconds(perron_root, matrix, f, invert, 1e-3 * (name == "queue"))[1]
        tracemalloc.start()
        ours = cpu_seconds(markov.steady_state_bounds, matrix, f, 0.01)[1]
        memory = tracemalloc.get_traced_memory()[1] / matrix.nnz
        tracemalloc.stop()
        print(
            f"{name}, {f.size}, {ours:.1f}, {peer:.2f}, {ours / peer:.0f}, {memory:.0f}", flush=True
        )


def width_examples():
    index = np.arange(20)
    yield "two states", ex.Example(ex.TWO_STATES, np.arange(2.0), False)
    yield "two rates", ex.Example(ex.TWO_RATES, np.arange(2.0), True)
    yield "random graph", ex.Example(ex.normalised(ex.tangle(20)).toarray(), index / 19, False)
    yield "random walk", ex.Example(ex.lazy(ex.line(20)).toarray(), index / 19, False)
    yield "queue", ex.Example(ex.generator(ex.line(20, up=0.5)).toarray(), 1.0 * (index > 1), True)
    weights = ex.tangle(20).toarray() * ((index[:, None] - index) % 2)
    yield "periodic", ex.Example(ex.from_weights(weights, False), index / 19, False)
    ring = np.roll(np.eye(20), 1, axis=1) - np.eye(20)
    yield "one-way ring", ex.Example(ring, 1.0 * (index < 10), True)


def widths(runs=2000):
    rng = np.random.default_rng(0)
    print("process, start, time, width over asymptotic, coverage, asymptotic coverage")

    def report(label, guarantee, duration, errors, variance):
        ours, usual = guarantee.half_width(duration), 1.96 * np.sqrt(variance / duration)
        covered = (f"{np.mean(np.abs(errors) <= width):.4f}" for width in (ours, usual))
        print(label, duration, f"{ours / usual:.2f}", *covered, sep=", ", flush=True)

    for name, example in width_examples():
        law, options = (
            ex.dense_law(example.matrix, example.continuous),
            {"continuous_time": example.continuous},
        )
        variance = markov.asymptotic_variance(*example[:2], **options)
        starts = {
            "stationary": rng.choice(law.size, runs, p=law),
            "any": np.full(runs, law.argmin()),
        }
        for (start, states), duration in itertools.product(starts.items(), (100, 10_000)):
            errors = chain_averages(example, states, duration, rng) - law @ example.f
            guarantee = markov.chain_guarantee(*example[:2], start=start, **options)
            report(f"{name}, {start}", guarantee, duration, errors, variance)
    for sampler, dimension in [*((s, 1) for s in SAMPLERS), ("bouncy_particle", 10)]:
        dynamics = markov.Hypocoercive(
            sampler=sampler, gap=1, concavity=0, dimension=dimension, hessian_bound=1
        )
        rate, q, duration = (
            dynamics.best_refresh_rate(),
            rng.normal(size=(runs // 2, dimension)),
            3000,
        )
        errors = sign_averages(sampler, np.ones(dimension), q, rate, 1.0, duration, rng)
        guarantee = dynamics.guarantee(max_deviation=1, log_start_norm=0)
        label = f"{sampler} d={dimension} refresh={rate:.2f}, stationary"
        report(label, guarantee, duration, errors, duration * np.mean(errors**2))


def worst_share_for_chain(example, c_share, duration, start):
    """The exact log moment as a share of the promised one. Above 1 is a counterexample."""
    law = ex.dense_law(example.matrix, example.continuous)
    weights = law if start == "stationary" else np.eye(law.size)[start]
    guarantee = markov.chain_guarantee(
        *example[:2], start=start, continuous_time=example.continuous
    )
    shares = []
    for tail in guarantee.tails:
        c = c_share / max(tail.scale, 0.05)
        logs = ex.log_moments(example, c, duration)
        exact = np.log(weights @ np.exp(logs - logs.max())) + logs.max()
        shares.append(exact / (ex.promised_log_moment(tail, c, duration) + 1e-9))
    return max(shares)


def constants(restarts=3):
    rng = np.random.default_rng(0)
    print("chains: continuous, reversible, start, time, largest exact / promised log moment")
    for continuous, reversible, start, duration in itertools.product(
        (False, True), (False, True), ("stationary", 0), (1, 3, 1000)
    ):

        def loss(x, case=(continuous, reversible, start, duration)):
            weights = np.exp(x[:9].reshape(3, 3))
            weights = weights * weights.T * np.exp(x[9:12, None] / 2) if case[1] else weights
            example = ex.Example(ex.from_weights(weights, case[0]), x[12:15], case[0])
            return -worst_share_for_chain(example, 0.5 + x[15] / 8.2, case[3], case[2])

        searches = (
            optimize.minimize(
                loss,
                rng.uniform(-4, 4, 16),
                method="Powell",
                bounds=[(-4, 4)] * 16,
                options={"maxfev": 300},
            )
            for _ in range(restarts)
        )
        print(
            continuous,
            reversible,
            start,
            duration,
            f"{-min(s.fun for s in searches):.7f}",
            flush=True,
        )

    print("samplers: largest promised / true gap, true / promised variance and log moment")
    for sampler in SAMPLERS:
        shares = []
        for target, f, rate in itertools.product(
            galerkin.POTENTIALS, (np.sign, np.tanh, np.cos), np.geomspace(0.01, 300, 8)
        ):
            model = galerkin.discretise(sampler, target, f, rate, speed=1.0)
            dynamics = markov.Hypocoercive(**model.constants)
            (tail,) = dynamics.guarantee(**model.spread, log_start_norm=0, refresh_rate=rate).tails
            moment = max(
                galerkin.worst_log_moment(model, c, duration)
                / ex.promised_log_moment(tail, c, duration)
                for c in np.array([-0.6, 0.03, 0.6]) / tail.scale
                for duration in np.array([1, 100]) * tail.scale
            )
            gap = dynamics.rate(rate) / galerkin.spectral_gap(model)
            shares.append((gap, galerkin.asymptotic_variance(model) / tail.variance, moment))
        print(sampler, np.max(shares, axis=0).round(4), flush=True)


if __name__ == "__main__":
    {"speed": speed, "widths": widths, "constants": constants}[sys.argv[1]]()
