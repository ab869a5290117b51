"""`markov.certify`: the process that it runs, its start, its interval and its refusals."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import pymc_unbiased as pmu
from pymc_unbiased.bounds.markov.curvature import read_curvature
from tests.bounds.markov.simulate import sign_averages
from tests.steps import skewed

every_sampler = pytest.mark.parametrize("sampler", ["bouncy_particle", "zig_zag"])
MATRICES = {"convexity": skewed.LOWER, "hessian_bound": skewed.UPPER}
NUMBERS = {"convexity": 0.25, "hessian_bound": skewed.HESSIAN_BOUND}


@pytest.fixture(scope="module")
def regression():
    with skewed.regression() as model:
        pm.Deterministic("above", model["beta"] > np.array([0, 2]))
    return model


def certify(model, quantity="above", **options):
    defaults = MATRICES | {"model": model, "random_seed": 0, "progressbar": False}
    return pmu.markov.certify(quantity, **defaults | options)


@every_sampler
@pytest.mark.parametrize("constants", [MATRICES, NUMBERS], ids=["whitened", "plain"])
@pytest.mark.slow
def test_both_intervals_cover(regression, sampler, constants):
    exact, runs = skewed.regression_mean(lambda beta: beta > [0, 2]), 80
    found = [
        certify(regression, sampler=sampler, half_width=0.3, random_seed=seed, **constants)
        for seed in range(runs)
    ]
    lower, upper = np.moveaxis([x.interval for x in found], 1, 0)
    assert ((lower <= exact) & (exact <= upper)).mean(axis=0).min() >= 0.95
    assert found[0].half_width == pytest.approx(0.3)
    errors = np.array([(x.average - exact) / x.mcse for x in found])
    assert abs(errors.mean(axis=0)).max() < 4 / np.sqrt(runs)
    assert abs(errors.std(axis=0) - 1).max() < 4 / np.sqrt(2 * runs)


@every_sampler
def test_the_run_is_the_process_of_the_theorem(sampler, tilted):
    """Whitened, it must be as variable as a separate simulation, and unlike one at another rate."""
    model, precision, event = tilted
    constants, runs, time = {"convexity": precision, "hessian_bound": precision}, 200, 40.0
    found = [
        certify(model, event, sampler=sampler, time=time, random_seed=seed, **constants)
        for seed in range(runs)
    ]
    rng, rate = np.random.default_rng(0), found[0].refresh_rate
    ours = np.var([2 * x.average - 1 for x in found])
    same, slower = (
        sign_averages(sampler, np.ones(2), rng.normal(size=(3000, 2)), g, 1.0, time, rng).var()
        for g in (rate, rate / 10)
    )
    assert abs(np.log(ours / same)) < 4 * np.sqrt(2 / runs) < abs(np.log(ours / slower))
    assert (found[0].dynamics.gap, found[0].dynamics.hessian_bound) == pytest.approx((1, 1))


@pytest.fixture(scope="module")
def tilted():
    precision = np.array([[1e4, -90.0], [-90.0, 1.0]])
    axis = np.linalg.inv(read_curvature(precision, precision, 2).whitening.colour(np.eye(2)))[:, 0]
    with pm.Model() as model:
        x = pm.MvNormal("x", [50, -3], tau=precision)
    return model, precision, (x - np.array([50, -3])) @ axis > 0


def test_the_start_is_normal_at_the_mode(regression):
    def cost(beta):
        signed = skewed.DESIGN @ beta * (1 - 2 * skewed.OUTCOMES)
        return np.logaddexp(0, signed).sum() + beta @ skewed.LOWER @ beta / 2

    options = {"time": 1e-9, "support": (-50, 50)}
    starts = [certify(regression, "beta", random_seed=i, **options).average for i in range(200)]
    white = (starts - optimize.minimize(cost, [0, 0]).x) @ np.linalg.cholesky(skewed.UPPER)
    assert stats.kstest(white.ravel(), "norm").pvalue > 1e-3


@every_sampler
def test_the_width_is_the_theorem_with_a_little_for_quadrature(regression, sampler):
    found = certify(regression, sampler=sampler, time=5000, ci_prob=0.9, variance=0.2, **NUMBERS)
    bound = skewed.HESSIAN_BOUND
    dynamics = pmu.markov.Hypocoercive(
        sampler=sampler, gap=0.25, concavity=0, dimension=2, hessian_bound=bound
    )
    start = pmu.markov.gaussian_log_start_norm(0.25, bound, 2)
    guarantee = dynamics.guarantee(max_deviation=1, variance=0.2, log_start_norm=start)
    assert 1.0001 < found.half_width / guarantee.half_width(5000, 0.9) < 1.001
    assert found.refresh_rate == dynamics.best_refresh_rate()


def test_a_seed_repeats_a_run(regression):
    first, second = (certify(regression, time=300, progressbar=shown) for shown in (True, False))
    np.testing.assert_array_equal(first.average, second.average)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hessian_bound": 0.6, "convexity": 0.25}, "`hessian_bound` is violated"),
        ({"hessian_bound": 1.2 * skewed.LOWER}, "`hessian_bound` is violated"),
        ({"convexity": 0.9 * skewed.UPPER}, "`convexity` is violated"),
        ({"support": (0, 0.5)}, "took the value 1, outside"),
        ({"time": None, "half_width": 1}, "less than the width"),
        ({"support": (1, 0)}, "low below high"),
        ({"support": (0, None)}, "bounded quantity"),
        ({"support": ([0, 1], 2)}, "support"),
        ({"convexity": 100}, "swapped"),
        ({"convexity": 0}, "log-concave"),
        ({"convexity": [1, 1, 1]}, "shape"),
        ({"hessian_bound": [[9, 1], [0, 9]]}, "symmetric"),
        ({"hessian_bound": [[9, 9], [9, 9]]}, "positive definite"),
        ({"time": None}, "either"),
        ({"half_width": 0.1}, "either"),
        ({"time": None, "half_width": 1e-6}, "max_evaluations"),
        ({"time": -1}, "time"),
        ({"ci_prob": 95}, "ci_prob"),
        ({"sampler": "langevin"}, "sampler"),
        ({"quantity": "abov"}, "closest"),
        ({"quantity": 3.0}, "expression"),
    ],
)
def test_false_or_senseless_input_is_refused(regression, options, message):
    with pytest.raises(pmu.InvalidInputError, match=message):
        certify(regression, **{"time": 2000} | options)


@pytest.mark.parametrize(("low", "high"), [(1.1, 30), (1, 29)])
def test_a_false_constant_is_found_in_a_direction_that_the_path_would_miss(low, high, wide):
    options = {"time": 1e-3, "support": (-99, 99)}
    certify(wide, "x", convexity=1, hessian_bound=30, **options)
    with pytest.raises(pmu.InvalidInputError, match="is violated"):
        certify(wide, "x", convexity=low, hessian_bound=high, **options)


@pytest.fixture(scope="module")
def wide():
    with pm.Model() as model:
        pm.Normal("x", tau=np.r_[1, np.linspace(3, 25, 998), 30])
    return model


def test_discrete_models_are_refused():
    with pm.Model() as model:
        pm.Bernoulli("z", 0.5)
    with pytest.raises(pmu.ModelError, match="'z' is discrete"):
        certify(model, "z", time=1)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(1, 5), st.integers(0, 2), st.integers(0, 2), st.integers(0, 2**32))
def test_whitened_constants_and_the_start_norm_hold_for_any_normal(size, below, above, seed):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(size, size + 2))
    hessian = root @ root.T
    values = np.linalg.eigvalsh(hessian)
    lower = [values[0], np.full(size, values[0]), hessian * rng.uniform(0.5, 1)][below]
    upper = [values[-1], abs(hessian).sum(axis=1), hessian + np.diag(rng.random(size))][above]
    curvature = read_curvature(lower, upper, size)
    axes = curvature.whitening.colour(np.eye(size))
    values, bound = np.linalg.eigvalsh(axes @ hessian @ axes.T), curvature.hessian_bound
    assert curvature.convexity * (1 - 1e-9) <= values[0] <= values[-1] <= bound * (1 + 1e-9)
    # The exact norm of N(miss, 1 / bound) against N(0, 1 / values), one axis at a time.
    miss, rest = rng.normal(size=size), 2 * bound - values
    exact = (np.log(bound**2 / (values * rest)) / 4 + miss**2 * bound * values / rest / 2).sum()
    assert exact <= curvature.log_start_norm(values * miss) + 1e-9
