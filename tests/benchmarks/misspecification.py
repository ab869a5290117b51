"""Speed, memory, detection of heavy tails and coverage of the misspecification bounds.

Run with ``python -m tests.benchmarks.misspecification``.
"""

import argparse
import time
import tracemalloc

import arviz as az
import numpy as np
from scipy.signal import lfilter

import pymc_unbiased as pmu


def normal_chains(rng, runs, correlation=0.0):
    """Stationary AR(1) chains with standard normal margins, shaped (4, 1000, runs)."""
    noise = rng.normal(size=(4, 1000, runs))
    noise[:, 1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], noise, axis=1)


def student_chains(rng, runs, freedom, correlation=0.0):
    squares = sum(normal_chains(rng, runs, correlation) ** 2 for _ in range(freedom))
    return normal_chains(rng, runs, correlation) / np.sqrt(squares / freedom)


def upper_bounds(draws, kl):
    """The upper bound on each run's mean, and its error."""
    result = pmu.misspecification_bounds(draws, kl)
    return [result[node]["x"].sel(bound="upper").to_numpy() for node in ("bounds", "mcse")]


def report_cost(rng, quantities):
    draws = normal_chains(rng, quantities)
    data, budgets = az.from_dict({"posterior": {"x": draws}}), np.geomspace(0.001, 1, 10)
    seconds = []
    for call in (lambda: az.summary(data), lambda: pmu.misspecification_bounds(data, budgets)):
        start = time.process_time()
        call()
        seconds.append(time.process_time() - start)
    tracemalloc.start()
    pmu.misspecification_bounds(data, budgets)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(
        f"{quantities:,} quantities, 4,000 draws, 10 budgets: {seconds[1]:.2f} s, "
        f"{seconds[1] / seconds[0]:.2f} times az.summary; "
        f"peak extra memory {peak / draws.nbytes:.2f} times the input"
    )


def report_tails(rng, runs):
    def normal(kl):
        return np.sqrt(2 * kl)

    def exponential(kl):
        return pmu.explicit.from_cgf(kl, lambda c: -np.log(1 - c))[1]

    cases = {
        "normal": (lambda: normal_chains(rng, runs), normal, [0.1, 1, 2]),
        "normal, AR(0.9)": (lambda: normal_chains(rng, runs, 0.9), normal, [0.1, 1]),
        "normal, AR(0.95)": (lambda: normal_chains(rng, runs, 0.95), normal, [0.1]),
        "exponential": (lambda: rng.exponential(size=(4, 1000, runs)), exponential, [0.1, 0.5]),
        "log-normal": (lambda: np.exp(normal_chains(rng, runs)), None, [0.1]),
        "log-normal, AR(0.9)": (lambda: np.exp(normal_chains(rng, runs, 0.9)), None, [0.1]),
        "t3": (lambda: student_chains(rng, runs, 3), None, [0.1]),
        "t3, AR(0.9)": (lambda: student_chains(rng, runs, 3, 0.9), None, [0.1]),
        "t5": (lambda: student_chains(rng, runs, 5), None, [0.1]),
        "t10": (lambda: student_chains(rng, runs, 10), None, [0.1]),
    }
    print(f"{'draws':22}{'kl':>5}{'infinite':>10}{'bound + 2 mcse covers':>24}")
    for name, (sample, exact, budgets) in cases.items():
        draws = sample()
        for kl in budgets:
            bound, error = upper_bounds(draws, kl)
            covers = bound + 2 * np.nan_to_num(error) >= (exact(kl) if exact else np.inf)
            print(f"{name:22}{kl:5g}{np.isinf(bound).mean():10.1%}{covers.mean():24.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quantities", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=1000)
    arguments = parser.parse_args()
    report_cost(np.random.default_rng(0), arguments.quantities)
    report_tails(np.random.default_rng(1), arguments.runs)
