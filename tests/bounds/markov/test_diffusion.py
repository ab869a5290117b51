import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

from pymc_unbiased import markov

DRAWS = np.random.default_rng(0).normal(size=(2, 20, 2))


def test_the_log_sobolev_bound_is_exact_for_a_shifted_ornstein_uhlenbeck_process():
    rate, mcse = markov.diffusion_entropy_rate(
        lambda x: 0.3 - 2 * x, lambda x: -2 * x, DRAWS.ravel(), noise=1
    )
    assert_allclose((rate, mcse), (0.045, 0), atol=1e-15)
    bounds = markov.log_sobolev_bounds(lambda c: 5 * c + c * c / 8, rate, constant=1)
    assert_allclose(bounds, (4.85, 5.15), rtol=1e-9)


def test_log_sobolev_bounds_for_an_exponential_quantity():
    def cgf(c):
        return -np.log(1 - c)

    assert_allclose(markov.log_sobolev_bounds(cgf, 0.025, constant=4), (0.6168168, 1.5162212), 1e-6)
    assert markov.log_sobolev_bounds(cgf, np.inf, constant=4).upper == np.inf


def test_the_error_bar_allows_for_autocorrelation():
    # dX = -3X dt + dW against dX = -2X dt + dW has rate E[X²] / 2 = 1/12.
    memory, size = 0.9, 20_000
    shocks = np.random.default_rng(0).normal(scale=np.sqrt((1 - memory**2) / 6), size=size)
    path = signal.lfilter([1], [1, -memory], shocks)
    rate, mcse = markov.diffusion_entropy_rate(lambda x: -3 * x, lambda x: -2 * x, path, noise=1)
    exact_mcse = np.sqrt(2 * (1 + memory**2) / (1 - memory**2) / size) / 12
    assert abs(rate - 1 / 12) < 4 * exact_mcse
    assert_allclose(mcse, exact_mcse, rtol=0.25)


@pytest.mark.parametrize(
    ("push", "noise", "exact"),
    [
        ([1, 2], 2, 5 / 8),
        ([1, 2], [1, 2], 1),
        ([1, 2], [[1, 0], [1, 1]], 1),
        ([1, 2e-30], [[1, 0], [1e-30, 1e-30]], 1),
        ([1, 2], lambda x: [[1, 0, 0], [0, 1, 1]], 1.5),
        ([1, 2], [[1], [2]], 0.5),
        ([0, 2], [0, 1], 2),
        ([1, 2], [0, 1], np.inf),
        ([1, 2], [[1], [1]], np.inf),
    ],
)
def test_every_form_of_noise(push, noise, exact):
    found = markov.diffusion_entropy_rate(lambda x: push, np.zeros_like, DRAWS, noise=noise)
    assert_allclose(found.rate, exact)
