import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import softmax

import pymc_unbiased as pmu

NORMAL = np.random.default_rng(0).normal(size=(2, 1000))
MANY = np.random.default_rng(1).normal(size=(4, 10_000))


def model_of(build):
    with pm.Model() as model:
        build()
    return model


def between(draws, baseline, alternative):
    return pmu.kl_between(
        {"x": draws},
        model_of(baseline),
        model_of(alternative),
        compile_kwargs={"mode": "FAST_COMPILE"},
    )


def assert_near(found, exact):
    assert found.mcse < 0.2 * exact
    assert abs(found - exact) < 4 * found.mcse


def normal_kl(mean, sd):
    return (sd**2 + mean**2 - 1) / 2 - np.log(sd)


def standard():
    return pm.Normal("x")


def test_another_prior_compiled_as_by_default_feeds_the_bounds():
    found = pmu.kl_between(
        {"x": MANY}, model_of(standard), model_of(lambda: pm.Normal("x", 0.3, 0.8))
    )
    assert_near(found, 0.08814355)
    assert found.max_ratio == pytest.approx(np.exp(0.125) / 0.8, rel=0.01)
    assert pmu.summary(MANY, kl=found)["worst_ub"].item() > 0.3


@pytest.mark.parametrize(
    ("alternative", "exact"),
    [
        (lambda: pm.Potential("tilt", standard() / 2), 0.125),
        (lambda: pm.Normal("y", standard(), 1, observed=1.0), normal_kl(0.5, 0.5**0.5)),
        (lambda: pm.HalfNormal("x"), np.log(2)),
        (lambda: pm.Normal("x", default_transform=pm.distributions.transforms.log), np.log(2)),
    ],
    ids=["potential", "likelihood", "narrower support", "support from a transform"],
)
def test_every_part_of_a_model_counts(alternative, exact):
    assert_near(between(NORMAL, standard, alternative), exact)


def test_an_ordering_counts():
    def ordered():
        pm.Normal("x", shape=2, transform=pm.distributions.transforms.ordered, initval=[0, 1])

    draws = MANY[:, :1000].reshape(2, 1000, 2)
    assert_near(between(draws, lambda: pm.Normal("x", shape=2), ordered), np.log(2))
    assert between(np.sort(draws), ordered, lambda: pm.Normal("x", shape=2)) == np.inf


def test_a_transform_alone_changes_nothing():
    same = between(
        abs(NORMAL), lambda: pm.HalfNormal("x"), lambda: pm.HalfNormal("x", default_transform=None)
    )
    assert same == 0


@pytest.mark.slow
def test_simplex_and_discrete_variables():
    rng = np.random.default_rng(2)
    draws = rng.dirichlet([2, 2, 2], (2, 1000))
    found = between(
        draws, lambda: pm.Dirichlet("x", [2, 2, 2]), lambda: pm.Dirichlet("x", [3, 2, 2])
    )
    assert_near(found, np.log(3) - 1 / 3 - 1 / 4 - 1 / 5 - 1 / 6)
    found = between(
        rng.poisson(4, (2, 1000)), lambda: pm.Poisson("x", 4), lambda: pm.Poisson("x", 3)
    )
    assert_near(found, 3 * np.log(3 / 4) + 1)


@pytest.mark.parametrize(
    ("draws", "baseline", "alternative"),
    [
        (abs(NORMAL), lambda: pm.HalfNormal("x"), standard),
        (stats.norm.cdf(NORMAL), lambda: pm.Uniform("x"), lambda: pm.Uniform("x", 0, 1.1)),
        (1 * (NORMAL > 0), lambda: pm.Bernoulli("x", 0.5), lambda: pm.Poisson("x", 1)),
        (1 * (NORMAL > 0), lambda: pm.Bernoulli("x", 0.5), standard),
    ],
)
def test_a_wider_support_is_infinitely_far(draws, baseline, alternative):
    found = between(draws[:, :200], baseline, alternative)
    assert found == np.inf
    assert "rules out" in found.reason.item()


def test_a_wider_support_that_holds_no_mass_is_noted():
    found = between(NORMAL, lambda: pm.TruncatedNormal("x", lower=-20), standard)
    assert found < 1e-9
    assert "negligible" in found.reason.item()


@pytest.mark.parametrize(
    "alternative",
    [
        lambda: pm.Normal("x", 5),
        lambda: pm.Normal("x", 0, 5),
        lambda: pm.NormalMixture("x", [0.5, 0.5], [0, 15], [1, 2]),
    ],
    ids=["far", "wide", "second mode"],
)
def test_an_alternative_beyond_the_draws_is_refused(alternative):
    with pytest.raises(pmu.UnreliableEstimateError, match="fit it directly"):
        between(NORMAL, standard, alternative)


@pytest.mark.parametrize(
    ("baseline", "alternative", "message"),
    [
        (standard, lambda: pm.Normal("x", pm.Normal("mu")), "same free variables"),
        (standard, lambda: pm.Normal("x", shape=2), "one shape"),
        (lambda: pm.HalfNormal("x"), lambda: pm.HalfNormal("x"), "not its posterior"),
        (lambda: pm.Normal("z"), lambda: pm.Normal("z"), "lacks"),
        (standard, lambda: pm.Potential("p", standard() * pm.Normal.dist()), "[Rr]andom"),
    ],
)
def test_models_that_cannot_be_compared(baseline, alternative, message):
    with pytest.raises(pmu.UnbiasedError, match=message):
        between(NORMAL, baseline, alternative)


@pytest.mark.parametrize("error", [0.01, 1, 10])
def test_a_bounded_error_in_the_log_density_stays_within_its_budget(error):
    shares = np.geomspace(1e-12, 0.5, 2000)
    baselines = np.column_stack([shares, 1 - shares])
    worst = stats.entropy(
        softmax(np.log(baselines) + np.array([error, -error]), 1), baselines, axis=1
    ).max()
    assert (
        0.75 * pmu.kl_from_log_density_error(error) < worst <= pmu.kl_from_log_density_error(error)
    )


def test_the_budget_that_reaches_a_value():
    assert_near(pmu.kl_to_reach(MANY, 0.5), 0.125)
    assert_near(pmu.kl_to_reach(MANY, 2.13052, statistic="quantile", prob=0.9), 0.1)
    assert_near(pmu.kl_to_reach(MANY, 0.5757883, statistic="quantile", prob=0.9), 0.1)
    assert_near(pmu.kl_to_reach(stats.norm.cdf(MANY) < 0.2, 0.3952107), 0.1)


def test_reaching_inverts_the_bounds():
    data = {"a": NORMAL, "b": np.stack([NORMAL, 2 * NORMAL], axis=-1)}
    bounds = pmu.misspecification_bounds(data, 0.2)["bounds"].sel(bound="lower")
    found = pmu.kl_to_reach(data, {name: bounds[name] for name in data})
    assert found["b"].values == pytest.approx([0.2, 0.2])
    assert 0 < found["mcse"]["a"] < 0.05


def test_robustness_is_never_overstated():
    far = pmu.kl_to_reach(NORMAL + 10, 0)
    assert 0.3 < far < 50
    assert not far.reliable
    assert "lower limit" in far.reason.item()
    assert pmu.kl_to_reach(np.exp(3 * NORMAL), 2000) == 0
    assert pmu.kl_to_reach(NORMAL > 9, 0.5) <= stats.entropy([1, 1], [3, 1997])
    assert pmu.kl_to_reach(np.exp(NORMAL), -1, support=(0, None)) == np.inf


def test_only_an_event_has_a_probability_to_move():
    with pytest.raises(pmu.InvalidInputError, match="needs an event"):
        pmu.kl_to_reach(np.linspace(0, 1, 500), 0.6, statistic="probability")
