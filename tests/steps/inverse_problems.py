"""Inverse problems with plain Python solvers, and ways to sample and count them."""

import math
import time

import arviz as az
import numba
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


# Thousands of pelts that the Hudson's Bay Company bought, 1900 to 1920 (Hewitt 1921).
HARE = [30, 47.2, 70.2, 77.4, 36.3, 20.6, 18.1, 21.4, 22, 25.4, 27.1, 40.3, 57, 76.6, 52.3, 19.5]
HARE += [11.2, 7.6, 14.6, 16.2, 24.7]
LYNX = [4, 6.1, 9.8, 35.2, 59.4, 41.7, 19, 13, 8.3, 9.1, 7.4, 8, 12.3, 19.5, 45.7, 51.1, 29.7]
LYNX += [15.8, 9.7, 10.1, 8.6]


@numba.njit
def _log_populations(rates, start):
    """Lotka and Volterra's equations in the logarithms, by the midpoint rule."""
    path, (hare, lynx), step = np.empty((21, 2)), np.log(start), 0.05
    for year in range(21):
        path[year] = hare, lynx
        for _ in range(20):
            half_hare = hare + step / 2 * (rates[0] - rates[1] * math.exp(lynx))
            half_lynx = lynx + step / 2 * (rates[3] * math.exp(hare) - rates[2])
            hare += step * (rates[0] - rates[1] * math.exp(half_lynx))
            lynx += step * (rates[3] * math.exp(half_hare) - rates[2])
    return path


def lynx_and_hare():
    """The priors of Carpenter's (2018) case study. Most starts lead to a wrong period."""
    with pm.Model() as model:
        rates = pm.TruncatedNormal("rates", [1, 0.05, 1, 0.05], [0.5, 0.05, 0.5, 0.05], lower=0)
        start = pm.LogNormal("start", np.log(10), 1, shape=2)
        path = pmu.Solver("path", _log_populations, rates, start, shape=(21, 2))
        noise = pm.LogNormal("noise", -1, 1, shape=2)
        pm.LogNormal("pelts", path, noise, observed=np.transpose([HARE, LYNX]))
    return model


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


@numba.njit
def infected(rates, steps):
    """The share that is infected after each of 12 weeks, by the classical Runge-Kutta method."""

    def slope(s, i):
        return -rates[0] * s * i, (rates[0] * s - rates[1]) * i

    path, s, i, h = np.empty(12), 1 - rates[2], rates[2], 1 / steps
    for week in range(12):
        for _ in range(steps):
            s1, i1 = slope(s, i)
            s2, i2 = slope(s + h / 2 * s1, i + h / 2 * i1)
            s3, i3 = slope(s + h / 2 * s2, i + h / 2 * i2)
            s4, i4 = slope(s + h * s3, i + h * i3)
            s, i = s + h / 6 * (s1 + 2 * (s2 + s3) + s4), i + h / 6 * (i1 + 2 * (i2 + i3) + i4)
        path[week] = i
    return path


def bracketed_infected(rates, level):
    """The bound is an estimate: the gap to the mesh before, which is about 15 times the error."""
    path = infected(rates, 2 << level)
    if rates[:2].sum() > 2**level:  # Such long steps say nothing of their error.
        return np.nan_to_num(path), np.inf
    return path, abs(path - infected(rates, 1 << level)).max()


def epidemic(forward):
    """An SIR model. `forward` is bracketed if it takes a level."""
    data = np.random.default_rng(0).normal(infected(np.array([2, 0.5, 0.01]), 64), 0.01)
    with pm.Model() as model:
        rates = pm.LogNormal("rates", np.log([1.5, 0.5, 0.01]), 0.4)
        if forward.function is bracketed_infected:
            pmu.BracketedNormal("y", forward, rates, sigma=0.01, observed=data)
        else:
            pm.Normal("y", pmu.Solver("path", forward, rates, shape=12), 0.01, observed=data)
    return model
