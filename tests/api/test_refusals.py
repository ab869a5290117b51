"""Refusals that the manual lists, other than those tested beside their own feature."""

import re

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_unbiased as pmu

QUIET = {"cores": 1, "random_seed": 0, "progressbar": False}


def test_too_many_free_values():
    with pm.Model():
        pm.Normal("x", shape=100_001)
        with pytest.raises(pmu.ModelError, match=r"100,001 free values.*limit is 100,000"):
            pmu.estimate(**QUIET)


def test_too_many_quantities():
    with pm.Model():
        pm.Deterministic("curve", pm.Normal("x") * pt.arange(1_000_000))
        with pytest.raises(pmu.ModelError, match=r"1,000,001 .*limit is 1,000,000.*var_names"):
            pmu.estimate(**QUIET)


def test_too_large_an_increment():
    with pytest.raises(pmu.InvalidInputError, match=r"elements of an increment.*100,?001"):
        pmu.debias(lambda level, rng: rng.normal(size=100_001), replicates=100, **QUIET)


def test_too_many_correlations():
    draws = np.random.default_rng(0).normal(size=(2, 1, 50, 317))
    with pytest.raises(pmu.InvalidInputError, match=r"100,000 correlations.*var_names"):
        pmu.misspecification_bounds({"a": draws[0], "b": draws[1]}, 0.1, statistic="correlation")


def test_too_large_a_quantity_to_certify():
    with pm.Model():
        events = pm.Normal("x") > pt.linspace(-1, 1, 100_001)
        with pytest.raises(pmu.InvalidInputError, match="100,000 elements, not 100,001"):
            pmu.markov.certify(events, convexity=1, hessian_bound=1, time=10)


def test_a_quantity_to_certify_needs_a_support_unless_it_is_an_event():
    with pm.Model():
        bounded = pt.tanh(pm.Normal("x"))
        with pytest.raises(pmu.InvalidInputError, match="support"):
            pmu.markov.certify(bounded, convexity=1, hessian_bound=1, time=10)


@pytest.mark.parametrize("step", [pmu.Langevin, pmu.RandomizedHMC, pmu.BouncyParticle, pmu.ZigZag])
def test_estimate_takes_no_kinetic_step(step):
    with pm.Model():
        pm.Normal("x")
        with pytest.raises(pmu.InvalidInputError, match=r"`step` accepts pmu\.PCN"):
            pmu.estimate(step=step, **QUIET)


def test_finite_differences_fill_in_for_at_most_a_fifth_of_the_coordinates():
    with pm.Model():
        pm.Normal("smooth", shape=3)
        pm.Normal("y", pmu.Solver("seen", np.sin, pm.Normal("hidden")), observed=0.5)
        with pytest.raises(
            pmu.ModelError, match=r"Langevin needs a gradient.* in hidden,.*pmu\.PCN"
        ):
            pm.sample(step=pmu.Langevin(), chains=1, **QUIET)


@pytest.mark.slow
def test_a_bracketed_term_has_no_pointwise_log_likelihood():
    with pm.Model():
        x = pm.Normal("x")
        pmu.BracketedNormal("y", lambda x, level: (x, 4.0**-level), x, sigma=1, observed=0.5)
        draws = pm.sample(10, tune=10, step=pmu.ExactMH(), chains=1, quiet=True, **QUIET)
        with pytest.raises(pmu.ModelError, match="'y'"):
            pm.compute_log_likelihood(draws, progressbar=False)


def test_a_pair_that_does_not_meet_names_where_it_stayed_apart():
    with pm.Model():
        pm.Normal("settled", shape=2)
        pm.Poisson("stranded", 5)
        starts = [{"stranded": 5}, {"stranded": 10**7}]
        with pytest.raises(pmu.UnreliableEstimateError, match=r"apart in stranded\.") as refusal:
            pmu.estimate(initvals=starts, max_meeting_time=3, **QUIET)
    assert not re.search("raise|increase|larger", str(refusal.value), re.IGNORECASE)


def langevin(**options):
    return pm.sample(10, tune=3000, step=pmu.Langevin(), chains=1, quiet=True, **options)


@pytest.mark.parametrize(
    ("run", "is_flat", "power"),
    [(pmu.estimate, True, 1), (pmu.estimate, False, 2), (langevin, True, 0), (langevin, False, 1)],
)
def test_a_posterior_is_called_improper_only_if_a_prior_is(run, is_flat, power):
    with pm.Model():
        pm.Normal("held")
        loose = pm.Flat("loose") if is_flat else pm.Cauchy("loose", 0, 1)
        pm.Potential("growth", power * pt.log1p(loose**2))
        with pytest.raises(pmu.UnbiasedError, match="along loose") as refusal:
            run(**QUIET)
    assert ("improper" in str(refusal.value)) == is_flat
    assert ("every prior is proper" in str(refusal.value)) != is_flat
    assert "max_meeting_time" not in str(refusal.value)
