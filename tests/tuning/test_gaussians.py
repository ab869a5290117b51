"""The linear algebra of prior-plus-low-rank Gaussians, against dense matrices."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from pymc_unbiased.core.correlation import Correlation
from pymc_unbiased.core.kernel_spec import Gaussian
from pymc_unbiased.tuning.fit.conditional import with_prior, with_strength
from pymc_unbiased.tuning.fit.low_rank import fit_to_draws, reshaped

each_case = given(st.integers(0, 10**6), st.integers(2, 7))
quickly = settings(derandomize=True, max_examples=25, deadline=None)


def random_prior(rng, size):
    """A dense correlated block, then two independent coordinates."""
    factor = np.tril(rng.standard_normal((size, size)), -1) + 2 * np.eye(size)
    inverse = np.linalg.inv(factor / np.linalg.norm(factor, axis=1, keepdims=True))
    dense = np.arange(1, size + 1), inverse[np.tril_indices(size)]
    correlation = Correlation.join([dense, (np.ones(2, int), np.ones(2))])
    prior = Gaussian.diagonal(rng.standard_normal(size + 2), rng.uniform(0.5, 2, size + 2))
    return prior._replace(correlation=correlation)


def covariance(gaussian):
    factor = gaussian.colour(np.eye(len(gaussian.center)))
    return factor.T @ factor


def updated(prior, rows, data):
    """Return the exact posterior given ``data = rows @ x + z``."""
    white = prior.pull(rows)
    _, values, basis = np.linalg.svd(white, full_matrices=False)
    result = prior._replace(basis=basis, stretch=(1 + values**2) ** -0.5)
    gain = covariance(result) @ rows.T
    return result._replace(center=prior.center + gain @ (data - rows @ prior.center))


@quickly
@each_case
def test_the_maps_agree_with_each_other(seed, size):
    rng = np.random.default_rng(seed)
    prior = random_prior(rng, size)
    gaussian = updated(prior, rng.standard_normal((2, size + 2)), np.ones(2))
    noise, slope = rng.standard_normal((2, size + 2))
    np.testing.assert_allclose(gaussian.whiten(gaussian.center + gaussian.colour(noise)), noise)
    np.testing.assert_allclose(gaussian.pull(slope) @ noise, slope @ gaussian.colour(noise))
    np.testing.assert_allclose(gaussian.push(gaussian.pull(slope)), slope)
    np.testing.assert_allclose(gaussian.spread**2, np.diag(covariance(gaussian)))
    assert prior.correlation.alone(size + 2).tolist() == [False] * size + [True] * 2


@quickly
@each_case
def test_a_fit_follows_its_prior_and_its_noise_exactly(seed, size):
    rng = np.random.default_rng(seed)
    old, new = random_prior(rng, size), random_prior(rng, size)
    rows, data = rng.standard_normal((2, size + 2)), rng.standard_normal(2)
    found = with_prior(with_strength(updated(old, rows, data), old, 9.0), old, new)
    exact = updated(new, 3 * rows, 3 * data)
    np.testing.assert_allclose(found.center, exact.center, atol=1e-8)
    np.testing.assert_allclose(covariance(found), covariance(exact), atol=1e-8)


def test_a_very_narrow_coordinate_keeps_its_precision():
    unit = Gaussian.diagonal(np.zeros(3), np.ones(3))
    narrow = reshaped(unit, np.eye(3)[:2], np.array([[1e-9, 0], [0.3, 0.4]]))
    np.testing.assert_allclose(narrow.spread, [1e-9, 0.5, 1], rtol=1e-6)


def test_draws_mend_a_wrong_fit_and_leave_a_right_one():
    rng, unit = np.random.default_rng(0), Gaussian.diagonal(np.zeros(6), np.ones(6))
    noise = rng.standard_normal((2000, 6))
    kept = fit_to_draws(noise, unit, 2000)
    assert (kept.center.any(), len(kept.stretch)) == (False, 0)
    mended = fit_to_draws(3 + noise * [5, 1, 1, 1, 1, 0.1], unit, 2000)
    np.testing.assert_allclose(mended.center, 3, atol=0.4)
    np.testing.assert_allclose(mended.spread, [5, 1, 1, 1, 1, 0.1], rtol=0.1)


def test_draws_that_barely_moved_do_not_flatten_a_fit():
    fit = Gaussian.standard(2)
    points = np.repeat([[0.0, 0.0], [1.0, 1.0], [0.1, 0.1], [0.9, 0.9]] * 2, [1] * 7 + [9], axis=0)
    assert fit_to_draws(points, fit, len(points)).stretch.min(initial=1) > 0.5


def test_one_axis_that_is_too_narrow_is_widened_by_few_draws():
    points = np.random.default_rng(0).normal(size=(30, 20)) * np.r_[2.5, np.ones(19)]
    spread = fit_to_draws(points, Gaussian.standard(20), 30).spread
    np.testing.assert_allclose(spread, np.r_[points[:, 0].std(), np.ones(19)])
