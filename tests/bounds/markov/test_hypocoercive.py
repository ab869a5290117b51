import numpy as np
import pytest
from numpy.testing import assert_allclose

from pymc_unbiased import markov
from pymc_unbiased.bounds.markov.hypocoercive import SAMPLERS
from tests.bounds.markov import galerkin
from tests.bounds.markov.examples import promised_log_moment
from tests.bounds.markov.simulate import sign_averages

UNIT = {"gap": 1, "concavity": 0, "dimension": 1, "hessian_bound": 1}


def test_known_answers():
    rates = [markov.Hypocoercive(sampler=sampler, **UNIT).rate(1) for sampler in SAMPLERS]
    assert_allclose(rates, [0.07900857, 0.07900857, 0.006965322, 0.01939929], rtol=1e-6)
    guarantee = markov.Hypocoercive(sampler="langevin", **UNIT).guarantee(
        max_deviation=1, log_start_norm=0, refresh_rate=1
    )
    (tail,) = guarantee.tails
    found = tail.variance, tail.scale, guarantee.half_width(1000)
    assert_allclose(found, (28.84305, 14.36396, 0.5198342), rtol=1e-6)
    assert_allclose(guarantee.bias_bound(1e-4), np.sqrt(28.84305 * 2e-4) + 14.36396e-4, rtol=1e-6)


def test_the_rate_keeps_its_digits_at_large_friction():
    assert_allclose(markov.Hypocoercive(sampler="langevin", **UNIT).rate(1e12), 1e-12, rtol=1e-9)


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize(("gap", "concavity", "speed"), [(1, 0, 1), (1e-6, 50, 0.01), (900, 1, 40)])
def test_no_refresh_rate_beats_the_best(sampler, gap, concavity, speed):
    dynamics = markov.Hypocoercive(
        sampler=sampler, gap=gap, concavity=concavity, speed=speed, dimension=500, hessian_bound=1e3
    )
    lengths = [
        dynamics.guarantee(max_deviation=1, log_start_norm=0, refresh_rate=rate).run_length(1e-4)
        for rate in [None, *dynamics.best_refresh_rate() * np.geomspace(1e-4, 1e4, 400)]
    ]
    assert lengths[0] <= min(lengths) * (1 + 1e-6)


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("target", galerkin.POTENTIALS)
@pytest.mark.parametrize(("refresh_rate", "speed"), [(0.05, 1), (1.5, 0.5), (30, 2)])
def test_constants_bound_the_discretised_generator(sampler, target, refresh_rate, speed):
    model = galerkin.discretise(sampler, target, np.sign, refresh_rate, speed)
    dynamics = markov.Hypocoercive(**model.constants)
    (tail,) = dynamics.guarantee(**model.spread, log_start_norm=0, refresh_rate=refresh_rate).tails
    assert dynamics.rate(refresh_rate) <= galerkin.spectral_gap(model)
    assert galerkin.asymptotic_variance(model) <= tail.variance
    for share, time in (0.05, 300), (-0.5, 0.3), (0.8, 10):
        c, time = share / tail.scale, time * tail.scale
        assert galerkin.worst_log_moment(model, c, time) <= promised_log_moment(tail, c, time)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_the_simulators_agree_with_the_generators(sampler):
    rng, time, runs = np.random.default_rng(0), 150, 2000
    averages = sign_averages(sampler, np.ones(1), rng.normal(size=(runs, 1)), 1.5, 1.0, time, rng)
    exact = galerkin.asymptotic_variance(galerkin.discretise(sampler, "normal", np.sign, 1.5, 1.0))
    assert_allclose(time * np.mean(averages**2), exact, rtol=4 * np.sqrt(2 / runs))


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_intervals_cover_from_the_gaussian_start(sampler):
    rng, precisions = np.random.default_rng(0), np.array([0.5, 2.0])
    known = {"sampler": sampler, "concavity": 0, "speed": 2, "dimension": 2}
    dynamics = markov.Hypocoercive(gap=0.5, hessian_bound=2, **known)
    refresh_rate = dynamics.best_refresh_rate()
    start = {"max_deviation": 1, "log_start_norm": markov.gaussian_log_start_norm(0.5, 2, 2)}
    guarantee = dynamics.guarantee(**start)
    time = guarantee.run_length(0.95)
    q = rng.normal(scale=2**-0.5, size=(200, 2))
    errors = np.abs(sign_averages(sampler, precisions, q, refresh_rate, 2, time, rng))
    assert np.mean(errors <= guarantee.half_width(time)) >= 0.95
    overstated = markov.Hypocoercive(gap=1e7, hessian_bound=1e7, **known).guarantee(**start)
    assert np.mean(errors <= overstated.half_width(time)) < 0.8
