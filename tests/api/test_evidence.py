"""`log_marginal_likelihood` against exact values."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_unbiased as pmu
from pymc_unbiased.estimators import evidence
from tests import evidence_models as models


def estimated(model, seed=1, **options):
    options = {"cores": 1, "progressbar": False} | options
    return pmu.log_marginal_likelihood(model, random_seed=seed, **options)


def potential():
    """It counts as written, whether it weighs the prior or cuts it."""
    with pm.Model() as model:
        x = pm.Normal("x", initval=1)
        pm.Potential("term", pt.switch(x > 0, x + 3, -np.inf))
    return model, 3.5 + stats.norm.logcdf(1)


def own_prior():
    with pm.Model() as model:
        pm.Normal("y", pm.CustomDist("x", logp=lambda x: -(x**2) / 2), observed=1.0)
    return model, stats.norm.logpdf(1, 0, 2**0.5)


def solver():
    """No gradient, with a prior that is correlated and one that is uniform."""
    with pm.Model() as model:
        walk = pm.GaussianRandomWalk("walk", init_dist=pm.Normal.dist(), steps=3)
        pm.Bernoulli("heads", pm.Uniform("share"), observed=1)
        pm.Normal("y", pmu.Solver("last", lambda x: x[-1], walk), observed=2.0)
    return model, stats.norm.logpdf(2, 0, 5**0.5) + np.log(0.5)


@pytest.mark.parametrize("build", [*models.MODELS, potential, own_prior, solver])
def test_exact_values_lie_within_the_error_bar(build):
    model, exact = build()
    found = estimated(model)
    assert abs(found - exact) < 4 * found.mcse
    assert 0 < found.mcse < 0.045


@pytest.mark.slow
def test_error_bars_cover_and_follow_the_target():
    model, exact = models.selection()
    runs = [estimated(model, seed) for seed in range(16)]
    errors = [float((x - exact) / x.mcse) for x in runs]
    assert abs(np.mean(errors)) < 4 / np.sqrt(len(errors))
    assert 0.5 < np.std(errors) < 1.5
    assert estimated(model, target_mcse=0.005).mcse < 0.0065


def test_a_narrow_mode_of_the_prior_is_always_found():
    model, exact = models.two_modes()
    assert all(abs(estimated(model, seed) - exact) < 0.03 for seed in range(10))


@pytest.mark.slow
def test_integers_beyond_those_that_were_drawn_count():
    """Pilots miss a thousandth or so of each count's mass, and the losses would add up."""
    with pm.Model() as model:
        pm.Poisson("count", 3, shape=40)
    found = estimated(model, target_mcse=0.002)
    assert abs(found) < 4 * found.mcse


def test_the_result_does_not_depend_on_where_it_runs():
    model = models.funnel()[0]
    alone = estimated(model)
    with ThreadPoolExecutor(2) as executor:
        assert estimated(model, cores=None, executor=executor).identical(alone)
    assert estimated(model, cores=2).identical(alone)


@pytest.mark.parametrize(
    "prior",
    [
        lambda: pm.Flat("x"),
        lambda: pm.HalfFlat("x"),
        lambda: pm.GaussianRandomWalk("x", init_dist=pm.Flat.dist(), steps=2),
    ],
)
def test_improper_priors_are_refused(prior):
    with pm.Model() as model:
        pm.Normal("y", prior(), observed=np.ones(3))
    with pytest.raises(pmu.ModelError, match="'x' has an improper prior"):
        estimated(model)


def test_an_improper_prior_of_the_users_own_is_refused():
    with pm.Model() as model:
        pm.Normal("y", pm.CustomDist("x", logp=lambda x: -pt.log1p(x**2) / 4), observed=1.0)
    with pytest.raises(pmu.UnreliableEstimateError, match="may be improper"):
        estimated(model)


def test_heavy_weights_are_refused(monkeypatch):
    monkeypatch.setattr(evidence, "LONGEST_PATH", 1)
    with pm.Model() as model:
        pm.Gamma("x", 0.5, 1, shape=400)
    with pytest.raises(pmu.UnreliableEstimateError, match="too heavy-tailed"):
        estimated(model)


@pytest.mark.parametrize("target", [0, -1, "small", np.nan, 1e-9])
def test_a_bad_target_is_refused(target):
    with pytest.raises(pmu.InvalidInputError, match="target_mcse"):
        estimated(models.coin()[0], target_mcse=target)
