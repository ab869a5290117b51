import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_unbiased as pmu
from tests.steps.inverse_problems import Counted, errors_in_mcse, sample, total

QUIET = {"cores": 1, "random_seed": 1, "progressbar": False}


@pytest.fixture(scope="module")
def known():
    """The posterior is N(1/2, 1/2), and a regeneration takes 1.815886 proposals on average."""
    forward = Counted(lambda u: u - 1)
    with pm.Model() as model:
        pm.Potential("misfit", -(pmu.Solver("gap", forward, pm.Normal("u")) ** 2) / 2)
    return model, forward


@pytest.mark.slow
def test_the_first_exact_draw_is_a_perfect_sample(known):
    step = pmu.CoupledIndependence(proposal="prior", log_likelihood_bound=0, model=known[0])
    firsts, exacts, waits = [], [], []
    for rng in np.random.default_rng(0).spawn(1500):
        step.rng, point, wait, exact = rng, {"u": np.array(-3.0)}, 0, False
        step._reset(0)
        while not exact:
            point, (found,) = step.step(point)
            wait, exact = wait + 1, found["exact"]
            firsts += [float(point["u"])] * (wait == 1)
        assert found["met"]
        exacts.append(float(point["u"]))
        waits.append(wait)
    posterior = stats.norm(0.5, 0.5**0.5)
    assert stats.kstest(exacts, posterior.cdf).pvalue > 1e-3
    assert stats.kstest(firsts, posterior.cdf).pvalue < 1e-6
    assert abs(np.mean(waits) - 1.815886) < 4 * stats.sem(waits)


@pytest.mark.parametrize("proposal", ["prior", "fitted"])
@pytest.mark.slow
def test_the_second_chain_is_free_and_stays_met(known, proposal):
    model, forward = known
    with model:
        step = pmu.CoupledIndependence(proposal=proposal)
        forward.calls = 0
        result = sample(step, 1000, 0, chains=4)
        assert forward.calls - 4 == total(result, "n_evaluations") == 4 * 1001
        fit = pmu.estimate(step=step, **QUIET)
    met = result.sample_stats["met"].values.astype(int)
    assert "exact" not in result.sample_stats
    assert (met[:, 0].max(), met[:, -1].min(), np.diff(met).min()) == (0, 1, 0)
    assert abs(errors_in_mcse(result.posterior["u"], 0.5, 0.5**0.5)).max() < 4
    assert abs(fit.estimate["u"] - 0.5) < 4 * fit.mcse["u"]


@pytest.mark.slow
def test_no_chain_is_stranded_on_a_curved_ridge():
    with pm.Model():
        a = pm.Normal("a")
        pm.Normal("y", pm.Normal("b", 0, 3) - a**2, 0.3, observed=0)
        result = sample(pmu.CoupledIndependence(), 1000, 1000, chains=24)
    assert result.sample_stats["acceptance_rate"].mean("draw").min() > 0.05
    grid = np.linspace(-6, 6, 4001)
    weights = stats.norm.pdf(grid) * stats.norm.pdf(grid**2, 0, 9.09**0.5)
    means = (result.posterior["a"] ** 2).mean("draw").values
    assert abs(means.mean() - np.average(grid**2, weights=weights)) < 4 * stats.sem(means)


def test_a_violated_bound_raises(known):
    with known[0]:
        step = pmu.CoupledIndependence(proposal="prior", log_likelihood_bound=-0.05)
        with pytest.raises(pmu.ModelError, match=r"at u=.*above `log_likelihood_bound`"):
            sample(step)
        with pytest.raises(pmu.ModelError, match="above `log_likelihood_bound`"):
            pmu.estimate(step=step, **QUIET)


def test_a_bound_needs_prior_proposals_for_every_variable():
    with pm.Model():
        a, _ = pm.Normal("a"), pm.Normal("b")
        for options, message in (
            ({"log_likelihood_bound": 0}, 'proposal="prior"'),
            ({"log_likelihood_bound": 0, "proposal": "prior", "vars": [a]}, "'b' is left out"),
            ({"log_likelihood_bound": np.nan, "proposal": "prior"}, "finite number"),
            ({"proposal": "posterior"}, "`proposal`"),
        ):
            with pytest.raises(pmu.InvalidInputError, match=message):
                pmu.CoupledIndependence(**options)


@pytest.mark.slow
def test_proposals_from_uniform_ordered_and_hierarchical_priors():
    ordered = pm.distributions.transforms.ordered
    with pm.Model():
        level, flat = pm.Normal("level", 2), pm.Uniform("flat", -1, 3)
        pm.Normal("y", pm.Normal("child", level), 2, observed=5.0)
        pm.Normal("z", flat, 2, observed=3.0)
        pair = pm.Normal("pair", shape=2, transform=ordered, initval=[0, 1])
        shares = pm.Dirichlet("shares", [1, 2, 3])
        # The step moves a parent, whose child's density it must then respect.
        step = pmu.CoupledIndependence([level, flat, pair, shares], proposal="prior")
        draws = sample([step, pmu.PCN(["child"])], 5000, 100).posterior
    exact = {
        "level": 2.5,
        "child": 3.0,
        "flat": stats.truncnorm(-2, 0, 3, 2).mean(),
        "pair": np.array([-1, 1]) / np.sqrt(np.pi),
        "shares": np.array([1, 2, 3]) / 6,
    }
    for name, mean in exact.items():
        assert abs(errors_in_mcse(draws[name], mean)).max() < 4, name


def test_an_improper_prior_cannot_propose():
    with pm.Model():
        pm.Normal("y", pm.Flat("u"), observed=1.0)
        with pytest.raises(pmu.ModelError, match=r"'u', which is improper.*fitted"):
            pmu.CoupledIndependence(proposal="prior")
