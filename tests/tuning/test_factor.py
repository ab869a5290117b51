"""The sparse factor: measured precisions, the fitted layer, and means against exact answers."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import pymc_unbiased as pmu
from pymc_unbiased.core.transport import FACTOR
from pymc_unbiased.kernels.transport import inverse
from pymc_unbiased.tuning import tuner
from pymc_unbiased.tuning.transport.curvature import find_pattern
from pymc_unbiased.tuning.transport.factor import fit_factor

SIZE = 60
PLACES = np.arange(SIZE)
STEPS = np.eye(SIZE) - np.eye(SIZE, k=-1)


def pattern_of(density, size=SIZE):
    return find_pattern(density, np.zeros(size), [PLACES], np.full(size, 0.5))


@settings(derandomize=True, deadline=None, max_examples=25)
@given(seed=st.integers(0, 2**32), full_rows=st.integers(0, 2), on_sum=st.sampled_from([0, 3]))
def test_colours_recover_a_precision_apart_from_a_constraint_on_the_sum(seed, full_rows, on_sum):
    rng = np.random.default_rng(seed)
    linked = rng.random((SIZE, SIZE)) < 0.03
    linked[rng.integers(1, SIZE, full_rows)] = True
    half = linked * rng.uniform(0.5, 1, linked.shape)
    precision = half + half.T + 4 * np.eye(SIZE)

    def density(at):
        return -at @ (precision + on_sum)

    pattern = pattern_of(density)
    measured = pattern.precision(density, rng.normal(size=SIZE)).toarray()
    np.testing.assert_allclose(measured, precision, atol=1e-6)
    assert pattern.colours.max() < SIZE / 2


def test_a_large_dense_precision_is_given_up_early():
    root, spent = np.random.default_rng(0).normal(size=(500, 500)), []

    def density(at):
        spent.append(len(at))
        return -at @ (root + root.T)

    assert find_pattern(density, np.zeros(500), [np.arange(500)], np.ones(500)) is None
    assert sum(spent) < 100


def test_effects_without_a_peak_get_no_factor():
    at = np.random.default_rng(0).normal(size=(50, SIZE + 1))
    assert fit_factor(np.positive, at, np.array([SIZE]), pattern_of(np.positive, SIZE + 1)) is None


@pytest.mark.parametrize("on_sum", [0, 10])
def test_the_factor_whitens_a_walk_at_every_value_of_its_scale(on_sum):
    rng = np.random.default_rng(0)
    y, log_scales = rng.normal(size=SIZE).cumsum(), rng.normal(0, 0.3, (200, 1))

    def density(at):
        walk = at[:, :SIZE]
        steps = np.exp(-at[:, SIZE:]) * (walk @ STEPS.T)
        squares = ((y - walk) ** 2 + steps**2).sum(axis=1) + on_sum * walk.sum(axis=1) ** 2
        height = -squares / 2 - SIZE * at[:, SIZE] - 50 * at[:, SIZE] ** 2
        pull = y - walk - np.exp(-2 * at[:, SIZE:]) * (walk @ STEPS.T @ STEPS)
        pull -= on_sum * walk.sum(axis=1, keepdims=True)
        return np.column_stack([pull, np.zeros(len(at)), height])

    covariances = np.linalg.inv(
        np.eye(SIZE) + on_sum + np.exp(-2 * log_scales[..., None]) * (STEPS.T @ STEPS)
    )
    noise = np.linalg.cholesky(covariances) @ rng.normal(size=(200, SIZE, 1))
    at = np.hstack([covariances @ y + noise[..., 0], log_scales])
    layer = fit_factor(density, at, np.array([SIZE]), pattern_of(density, SIZE + 1))
    white, pulled = inverse(layer, at, density(at)[:, :-1])
    assert (white + pulled)[:, :SIZE].std(axis=1).max() < 0.1


def walk(rng, noise=0.5):
    """Returns the data, and a map from the scales to the covariances of `x` and the noise."""
    y = rng.normal(rng.normal(0, 0.5, SIZE).cumsum(), noise)
    sd = pm.HalfNormal("sd", shape=2)
    x = pm.GaussianRandomWalk("x", 0, sd[0], init_dist=pm.Normal.dist(0, 1), shape=SIZE)
    pm.Normal("y", x, sd[1], observed=y)
    return y, lambda a, b: (1 + a**2 * np.minimum.outer(PLACES, PLACES), b**2)


def walk_with_a_neck(rng):
    """The data allow the noise to vanish."""
    return walk(rng, 0.2)


def nested(rng):
    upper = PLACES // 4
    y = rng.normal(rng.normal(0, 2, 15)[upper] + rng.normal(0, 0.5, SIZE), 0.3)
    sd = pm.HalfNormal("sd", shape=2)
    x = sd[0] * pm.Normal("upper", shape=15)[upper] + sd[1] * pm.Normal("lower", shape=SIZE)
    pm.Normal("y", pm.Deterministic("x", x), 0.3, observed=y)
    return y, lambda a, b: (a**2 * (upper[:, None] == upper) + b**2 * np.eye(SIZE), 0.3**2)


def exact_means(y, law):
    """Sum over a grid of the two scales, given which the effects are normal."""
    grid, log_weights, means = (np.arange(50) + 0.5) / 50, [], []
    for a in 4 * grid**2:
        for b in 1.5 * grid:
            prior, noise = law(a, b)
            total = prior + noise * np.eye(SIZE)
            solved = np.linalg.solve(total, y)
            misfit = y @ solved + np.linalg.slogdet(total)[1] + a**2 + b**2
            log_weights.append((np.log(a) - misfit) / 2)
            means.append([a, b, *prior @ solved])
    return special.softmax(log_weights) @ means


@pytest.mark.parametrize("build", [walk, walk_with_a_neck, nested])
def test_means_under_a_factor_are_right(build, monkeypatch):
    kernels, settle = [], tuner.survey_kernel
    monkeypatch.setattr(tuner, "survey_kernel", lambda *x: kernels.append(x[1]) or settle(*x))
    with pm.Model():
        exact = exact_means(*build(np.random.default_rng(0)))
        fit = pmu.estimate(
            var_names=["sd", "x"], target_ess=10_000, random_seed=0, cores=1, progressbar=False
        )
    assert kernels[0].transport.has(FACTOR)
    found, mcse = (np.append(x["sd"], x["x"]) for x in (fit.estimate, fit.mcse))
    assert abs((found - exact) / mcse).max() < 4
