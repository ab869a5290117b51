"""Detection of heavy tails, and coverage, for the misspecification bounds.

Run with ``python -m tests.benchmarks.misspecification``.
"""

import argparse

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


def report_tails(rng, runs):
    def normal(kl):
        return np.sqrt(2 * kl)

    def from_cgf(cgf):
        return lambda kl: pmu.explicit.from_cgf(kl, cgf).upper

    def independent(law, *parameters):
        return lambda: law(*parameters, size=(4, 1000, runs))

    def student(*parameters):
        return lambda: student_chains(rng, runs, *parameters), None, [0.1]

    exponential, gamma = from_cgf(lambda c: -np.log(1 - c)), from_cgf(lambda c: -3 * np.log(1 - c))
    laplace = from_cgf(lambda c: -np.log(1 - c * c))
    product = from_cgf(lambda c: -np.log(1 - c * c) / 2)
    cases = {
        "normal": (lambda: normal_chains(rng, runs), normal, [0.1, 1, 2]),
        "normal, AR(0.9)": (lambda: normal_chains(rng, runs, 0.9), normal, [0.1, 1]),
        "normal, AR(0.95)": (lambda: normal_chains(rng, runs, 0.95), normal, [0.1]),
        "gamma, shape 3": (independent(rng.gamma, 3), gamma, [0.1]),
        "exponential": (independent(rng.exponential), exponential, [0.1, 0.5]),
        "Laplace": (independent(rng.laplace), laplace, [0.1]),
        "product of two normals": (
            lambda: normal_chains(rng, runs) * normal_chains(rng, runs), product, [0.1]
        ),
        "log-normal": (independent(rng.lognormal), None, [0.1]),
        "log-normal, AR(0.9)": (lambda: np.exp(normal_chains(rng, runs, 0.9)), None, [0.1]),
        "log-normal, σ = 0.5": (independent(rng.lognormal, 0, 0.5), None, [0.1]),
        "Student t₃": student(3),
        "Student t₃, AR(0.9)": student(3, 0.9),
        "Student t₅": student(5),
        "Student t₅, AR(0.9)": student(5, 0.9),
        "Student t₁₀": student(10),
    }  # fmt: skip
    print("| Draws | `kl` | Reported infinite | Covers |\n|---|---|---|---|")
    for name, (sample, exact, budgets) in cases.items():
        draws = sample()
        for kl in budgets:
            bound, error = upper_bounds(draws, kl)
            covers = bound + 2 * np.nan_to_num(error) >= (exact(kl) if exact else np.inf)
            print(f"| {name} | {kl:g} | {np.isinf(bound).mean():.1%} | {covers.mean():.1%} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    report_tails(np.random.default_rng(1), parser.parse_args().runs)
