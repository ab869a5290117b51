"""The fitted Gaussian and the fitted transport, on draws whose law is known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pymc_unbiased.core.kernel_spec import TRAJECTORY, Gaussian, KernelSpec, move
from pymc_unbiased.core.plan import from_arrays, to_arrays
from pymc_unbiased.core.target import SITE
from pymc_unbiased.estimators.tails import tail_shapes
from pymc_unbiased.kernels.transport import inverse
from pymc_unbiased.tuning.fit.gradients import fit_to_gradients
from pymc_unbiased.tuning.fit.low_rank import fit_to_draws
from pymc_unbiased.tuning.transport.shears import find_shears
from pymc_unbiased.tuning.transport.warps import find_warps

quick = settings(derandomize=True, max_examples=30, deadline=None)


def unit(size):
    return Gaussian.diagonal(np.zeros(size), np.ones(size))


def whitened_spectrum(gaussian, factor):
    """Return the standard deviations of N(0, factor @ factor.T) once the fit has whitened it."""
    return np.linalg.svd(gaussian._replace(center=0.0).whiten(factor.T), compute_uv=False)


@quick
@given(size=st.integers(1, 12), seed=st.integers(0, 99), decades=st.floats(0, 6))
def test_gradients_give_a_gaussian_exactly_at_any_scale(size, seed, decades):
    rng = np.random.default_rng(seed)
    scales = 10 ** rng.uniform(-decades, decades, (size, 1))
    factor = scales * (np.eye(size) + np.tril(rng.normal(size=(size, size)), -1))
    noise = rng.normal(size=(20 * size, size))
    fitted = fit_to_gradients(noise @ factor.T, -noise @ np.linalg.inv(factor), unit(size))
    np.testing.assert_allclose(whitened_spectrum(fitted, factor), 1, rtol=1e-3)
    np.testing.assert_allclose(fitted.spread, np.linalg.norm(factor, axis=1), rtol=1e-3)


def test_a_large_fit_finds_the_few_stiff_directions_and_no_others():
    rng = np.random.default_rng(0)
    stiff = np.linalg.qr(rng.normal(size=(400, 3)))[0]
    factor = np.eye(400) - 0.98 * stiff @ stiff.T
    noise = rng.normal(size=(1000, 400))
    fitted = fit_to_gradients(noise @ factor.T, -noise @ np.linalg.inv(factor), unit(400))
    assert len(fitted.stretch) <= 6
    assert abs(np.log(whitened_spectrum(fitted, factor))).max() < 0.5


def test_draws_alone_give_the_covariance():
    factor = np.array([[2.0, 0], [1.9, 0.2]])
    draws = np.random.default_rng(0).normal(size=(20_000, 2)) @ factor.T
    fitted = fit_to_draws(draws, unit(2), 20_000)
    np.testing.assert_allclose(whitened_spectrum(fitted, factor), 1, atol=0.03)


def test_a_shear_reparameterises_a_funnel_about_its_moving_centre():
    rng = np.random.default_rng(0)
    mu, log_tau, z = rng.normal(0, 3, 800), rng.normal(0, 1.5, 800), rng.normal(size=(800, 6))
    pull = z * np.exp(-log_tau)[:, None]
    at = np.column_stack([mu, log_tau, mu[:, None] + np.exp(log_tau)[:, None] * z])
    to_log_tau = (z**2 - 1).sum(axis=1) - log_tau / 1.5**2
    slopes = np.column_stack([pull.sum(axis=1) - mu / 9, to_log_tau, -pull])
    variables = [np.array([0]), np.array([1]), np.arange(2, 8)]
    transport = find_shears(at, slopes, fit_to_gradients(at, slopes, unit(8)), variables)
    assert transport.layers[["hub", "pivot"]].tolist() == [(1, 0)]
    np.testing.assert_allclose(transport.elements["power"], 1, atol=0.05)


def test_only_long_tails_are_warped():
    rng = np.random.default_rng(0)
    at = np.column_stack([rng.normal(size=2000), np.log(rng.exponential(size=2000))])
    slopes = np.column_stack([-at[:, 0], 1 - np.exp(at[:, 1])])
    transport = find_warps(at, slopes, np.full(2, 2000))
    assert list(transport.elements["coordinate"]) == [1]
    warped, pulled = inverse(transport, at, slopes)
    assert warped[:, 1].var() * pulled[:, 1].var() < 0.8 * at[:, 1].var() * slopes[:, 1].var()
    # Stein's identity holds only if the gradient includes the warp's Jacobian.
    products = warped[:, 1] * pulled[:, 1]
    assert abs(products.mean() + 1) < 4 * products.std() / np.sqrt(2000)


@pytest.mark.parametrize("degrees", [1, 2, 4])
def test_tail_shapes_of_students_t(degrees):
    draws = abs(np.random.default_rng(0).standard_t(degrees, (100_000, 5)))
    np.testing.assert_allclose(tail_shapes(draws, 500), 1 / degrees, atol=4 * np.sqrt(2 / 500))


def test_a_rare_lump_is_not_a_heavy_tail():
    rng = np.random.default_rng(0)
    lumpy = abs(rng.normal(size=(4000, 1)) + 30 * (rng.random((4000, 1)) < 0.03))
    assert tail_shapes(lumpy, 160) < 0.3


@quick
@given(step=st.floats(1e-9, 2), refinements=st.integers(0, 9))
def test_a_spec_survives_being_saved_as_plain_arrays(step, refinements):
    row = move(TRAJECTORY, step=step, refinements=refinements)
    spec = KernelSpec.build([row], np.zeros(2, SITE), [unit(3)])
    for before, after in zip(spec, from_arrays(KernelSpec, to_arrays(spec)), strict=True):
        np.testing.assert_array_equal(before, after, strict=True)
