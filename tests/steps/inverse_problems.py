"""Inverse problems with plain Python solvers, and ways to sample and count them."""

import math
import time

import arviz as az
import numpy as np
import pymc as pm

import pymc_unbiased as pmu

LARGEST = 4096


class Counted:
    """A function that counts its calls in this process."""

    def __init__(self, function):
        self.function, self.calls = function, 0

    def __call__(self, *arguments):
        self.calls += 1
        return self.function(*arguments)


def sample(step, draws=1000, tune=500, *, chains=2, cores=1, seed=1, **options):
    """Run `pm.sample` quietly, keeping the warm-up, and note its CPU seconds."""
    started = time.process_time()
    result = pm.sample(
        draws,
        tune=tune,
        step=step,
        chains=chains,
        cores=cores,
        random_seed=seed,
        quiet=True,
        compute_convergence_checks=False,
        discard_tuned_samples=False,
        **options,
    )
    result.attrs["seconds"] = time.process_time() - started
    return result


def total(result, stat):
    """Add up a stat over tuning and sampling."""
    groups = [name for name in ("warmup_sample_stats", "sample_stats") if name in result.children]
    return int(sum(result[name][stat].sum() for name in groups))


def effective_sizes(draws):
    return np.asarray(az.ess(draws.values, chain_axis=0, draw_axis=1, method="mean"))


def errors_in_mcse(draws, mean, sd=None):
    """Return the errors of the mean, and of the variance if `sd` is given, in standard errors."""
    moments = [(draws, mean)] + ([] if sd is None else [((draws - mean) ** 2, np.square(sd))])
    return np.array(
        [
            (x.mean(("chain", "draw")).values - truth)
            / (x.std(("chain", "draw")).values / np.sqrt(effective_sizes(x)))
            for x, truth in moments
        ]
    )


def linear_posterior(matrix, noise, data, mean, covariance):
    """Return the means and standard deviations given ``data = matrix @ u + noise * z``."""
    spread = matrix @ covariance @ matrix.T + noise**2 * np.eye(len(data))
    gain = np.linalg.solve(spread, matrix @ covariance).T
    variance = np.diag(covariance - gain @ matrix @ covariance)
    return mean + gain @ (data - matrix @ mean), np.sqrt(variance)


def blur(modes, points=32, width=0.05):
    """Return the map from a cosine series' coefficients to its Gaussian blur at some points."""
    numbers, places = np.arange(1, modes + 1), (np.arange(points) + 0.5) / points
    damping = np.exp(-((np.pi * width * numbers) ** 2) / 2)
    return (
        np.cos(np.pi * np.outer(places, numbers)) * np.where(damping > 1e-100, damping, 0) / numbers
    )


def _observe(modes, forward, finest, noise):
    """Every number of modes sees the same data, which come from the finest field."""
    rng = np.random.default_rng(0)
    truth = finest(rng.standard_normal(LARGEST))
    with pm.Model() as model:
        prediction = pmu.Solver("prediction", forward, pm.Normal("u", shape=modes))
        pm.Normal("y", prediction, noise, observed=truth + noise * rng.standard_normal(len(truth)))
    return model


def deconvolution(modes, noise=0.05):
    return _observe(modes, blur(modes).__matmul__, blur(LARGEST).__matmul__, noise)


def groundwater(modes, noise=0.01):
    """Log-normal flow, seen at nine points, on as many elements as modes."""

    def solver(count):
        field = pmu.problems.KarhunenLoeve(count, decay=1.5)
        return pmu.problems.Groundwater(field, np.arange(1, 10) / 10).on_mesh(count)

    return _observe(modes, solver(modes), solver(LARGEST), noise)


def uniform_flow(modes=4):
    field = pmu.problems.KarhunenLoeve(modes, amplitude=0.5, law="uniform")
    return pmu.problems.Groundwater(field, [0.25, 0.5, 0.75])


TIMES = np.array([1.0, 2.0])


def tilt(rate, level):
    """Solve x' = rate * cos(x) by a second-order Taylor method, with a proved error bound."""
    steps, x, path = 2**level, 0.0, []
    move = rate / steps
    for _ in TIMES:
        for _ in range(steps):
            x += move * math.cos(x) * (1 - move * math.sin(x) / 2)
        path.append(x)
    return np.array(path), TIMES * abs(rate) * move**2 / 6


def exact_tilt(rate):
    return np.arctan(np.sinh(np.multiply.outer(rate, TIMES)))
