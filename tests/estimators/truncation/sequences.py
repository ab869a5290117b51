"""Increments with known limits, and the exact efficiency of a law on them."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import zeta


def halving(level, rng):
    """Mean 2 in the limit."""
    return rng.normal(1, 1) / 2**level


def karhunen_loeve(decay, name):
    """Return increments and the limit of a functional of u = Σ k**-decay · ξ_k · φ_k."""
    functional, limit = {
        "squared norm": (lambda u: u @ u, zeta(2 * decay)),
        "cosine": (lambda u: np.cos(u.sum()), np.exp(-zeta(2 * decay) / 2)),
        "size": (lambda u: abs(u.sum()), np.sqrt(2 * zeta(2 * decay) / np.pi)),
    }[name]

    def increment(level, rng):
        modes = 2**level
        u = rng.standard_normal(modes) * np.arange(1, modes + 1) ** -decay
        return functional(u) - (functional(u[: modes // 2]) if level else 0)

    return increment, limit


# A draw, its mean, and whether it has a variance.
TAILS = {
    "Pareto, index 1.5": (lambda rng: rng.pareto(1.5), 2, False),
    "Student's t, 1.5 degrees": (lambda rng: rng.standard_t(1.5), 0, False),
    "Student's t, 3 degrees": (lambda rng: rng.standard_t(3), 0, True),
    "Lognormal": (lambda rng: rng.lognormal(), np.exp(0.5), True),
    "Normal to the fourth power": (lambda rng: rng.normal() ** 4, 3, True),
    "Normal, 1% outliers": (lambda rng: rng.normal(0, 30 if rng.random() < 0.01 else 1), 0, True),
}


def with_tail(draw):
    """The limit is 4/3 of the draws' mean."""
    return lambda level, rng: draw(rng) / 4**level


def gaussian(means, sds):
    """Levels of one path are perfectly correlated."""
    return lambda level, rng: means[level] + sds[level] * rng.standard_normal()


def inefficiency(used, means, sds, costs, scheme):
    """Return variance × cost for `gaussian` increments, by summing over pairs of levels."""
    products = np.outer(means, means)
    products += np.outer(sds, sds) if scheme == "coupled_sum" else np.diag(sds**2)
    both = np.diag(used) if scheme == "single_term" else np.minimum.outer(used, used)
    return ((products * both / used / used[:, None]).sum() - means.sum() ** 2) * (costs @ used)


def best_geometric(means, sds, costs, scheme):
    def of_rate(rate):
        used = 2 ** (-rate * np.arange(len(means)))
        used *= 1 - 2**-rate if scheme == "single_term" else 1
        return np.log(inefficiency(used, means, sds, costs, scheme))

    return np.exp(minimize_scalar(of_rate, bounds=(0.01, 8)).fun)


def law_of(fit, levels):
    """Return the probability of drawing each of the first `levels`."""
    known = fit["levels"]["probability"].values[:levels]
    beyond = np.arange(1, levels - len(known) + 1)
    return np.append(known, known[-1] * 2 ** (-fit.attrs["law_rate"] * beyond))


LEVELS = np.arange(60.0)
# Means, standard deviations and costs by level.
PROFILES = {
    "halving": (2**-LEVELS, 2**-LEVELS, 2**LEVELS),
    "pure noise": (0 * LEVELS, 2**-LEVELS, 2**LEVELS),
    "slow": (2**-LEVELS, 2 ** (-0.75 * LEVELS), 2**LEVELS),
    "second order in 2D": (4**-LEVELS, 4**-LEVELS, 4**LEVELS),
    "small corrections": (0.01 * 2**-LEVELS, np.where(LEVELS, 0.03, 1) * 2**-LEVELS, 2**LEVELS),
    "large offset": (np.where(LEVELS, 0.3, 100) * 2**-LEVELS, 2**-LEVELS, 2**LEVELS),
    "alternating": ((-0.5) ** LEVELS, 0.5 * 2**-LEVELS, 2**LEVELS),
    "linear cost": (0.7**LEVELS, 0.7**LEVELS, LEVELS + 1),
}
