"""Quantities with fresh random draws, against exact predictive laws."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_unbiased as pmu
from tests.gallery.case import Case

QUIET = {"random_seed": 1, "cores": 1, "progressbar": False}
DATA = np.array([0.3, 1.9, 1.1])
# Of a standard normal mean, given DATA with unit noise.
MEAN, VARIANCE = DATA.sum() / 4, 1 / 4
NEW = stats.norm(MEAN, np.sqrt(1 + VARIANCE))


def counts():
    with pm.Model() as model:
        y = pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[3, 5, 2, 6])
    new, total = pmu.predictive(y), stats.nbinom(18, 5 / 9)
    quantities = {"new": new, "zero": pt.eq(new[0], 0), "p_value": new.sum() >= 16}
    means = {"new": 3.6, "zero": stats.nbinom(18, 5 / 6).pmf(0), "p_value": total.sf(15)}
    return Case(model, means, quantities)


def trials():
    with pm.Model() as model:
        share = pm.Beta("share", 2, 3)
        pm.Binomial("y", 10, share, observed=7)
    sold, law = pm.Binomial.dist(20, share), stats.betabinom(20, 9, 6)
    loss = law.pmf(np.arange(21)) @ np.maximum(np.arange(21) - 14, 0)
    quantities = {"many": sold > 15, "loss": pt.maximum(sold - 14, 0)}
    return Case(model, {"many": law.sf(15), "loss": loss}, quantities)


def new_group():
    """A draw that feeds another, and replicates that are one and that are two."""
    with pm.Model() as model:
        mu = pm.Normal("mu")
        y = pm.Normal("y", mu, observed=DATA)
        pm.Deterministic("effect", pm.Normal.dist(mu, 0.5))
    first, second = pmu.predictive(y)[0], pmu.predictive(y)[0]
    quantities = {
        "pupil": pm.Normal.dist(model["effect"], 2) > 3,
        "same": first * first,
        "other": first * second,
    }
    means = {
        "effect": MEAN,
        "pupil": stats.norm(MEAN, np.sqrt(VARIANCE + 0.25 + 4)).sf(3),
        "same": NEW.moment(2),
        "other": MEAN**2 + VARIANCE,
    }
    return Case(model, means, quantities)


def censored():
    with pm.Model() as model:
        y = pm.Censored("y", pm.Normal.dist(pm.Normal("mu")), None, 2, observed=DATA)
    return Case(model, {"at_limit": NEW.sf(2)}, {"at_limit": pmu.predictive(y) >= 2})


def missing_and_observed_parents():
    with pm.Model() as model:
        with pytest.warns(pm.exceptions.ImputationWarning):
            y = pm.Normal("y", pm.Normal("mu"), observed=[*DATA, np.nan])
        z = pm.Normal("z", pm.Normal("x", observed=5.0), observed=4.0)
    quantities = {"new": pmu.predictive(y) > 1, "given": pmu.predictive(z)}
    return Case(model, {"new": NEW.sf(1), "given": 5.0}, quantities, ["mu"])


def named_dimensions():
    with pm.Model(coords={"row": range(3)}) as model:
        observed = pmd.as_xtensor(DATA, dims=("row",))
        y = pmd.Normal("y", pmd.Normal("mu"), 1, observed=observed)
    return Case(model, {"new": NEW.sf(1)}, {"new": pmu.predictive(y) > 1})


def solved():
    with pm.Model() as model:
        y = pm.Normal("y", pmu.Solver("same", lambda x: x, pm.Normal("mu")), observed=DATA)
    return Case(model, {"new": NEW.sf(1)}, {"new": pmu.predictive(y) > 1})


def forecast():
    """A loop that draws in each step, and a mixture, whose parts are draws themselves."""
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Normal("y", mu, observed=DATA)

    def step(last, rng, mean):
        rng, new = pm.Normal.dist(last / 2 + mean, rng=rng).owner.outputs
        return new, rng

    start = [pt.zeros((), "float64"), pytensor.shared(np.random.default_rng())]
    path, _ = pytensor.scan(step, None, start, [mu], 2, return_updates=False)
    either = pm.NormalMixture.dist([0.3, 0.7], pt.stack([mu, 10]), 1)
    means = {"square": (1.5**2) * (MEAN**2 + VARIANCE) + 1.25, "low": 0.3 * NEW.cdf(1)}
    return Case(model, means, {"square": path[-1] ** 2, "low": either < 1})


CONJUGATE = [counts, trials, new_group]


@pytest.mark.parametrize(
    "build",
    [*CONJUGATE, censored, missing_and_observed_parents, named_dimensions, solved, forecast],
)
@pytest.mark.slow
def test_predictive_means_are_exact(build):
    case = build()
    assert abs(case.errors(case.estimate(1, replicates=200))).max() < 4


def test_a_pair_shares_its_noise():
    """With no burn-in most replicates have corrections, in which noise alone must cancel."""
    with pm.Model():
        pm.Gamma("rate", 2, 1)
        quantities = {"noise": pm.Uniform.dist()}
        fit = pmu.estimate(
            quantities=quantities, burn_in=0, lag=1, length=1, replicates=500, draws=0, **QUIET
        )
    assert (fit.replicate_stats["meeting_time"] > 1).sum() > 50
    assert stats.kstest(fit.replicates["noise"], "uniform").pvalue > 1e-3


@pytest.mark.slow
def test_the_seed_fixes_the_noise_and_the_draws_follow_the_predictive_law(tmp_path):
    case = counts()
    fit = case.estimate(2, replicates=50, checkpoint=tmp_path / "run")
    for again in ({"cores": 2}, {"checkpoint": tmp_path / "run"}):
        other = counts().estimate(2, replicates=50, **again)
        assert other.replicates.equals(fit.replicates)
        assert other.posterior.equals(fit.posterior)
    row = pmu.summary(fit).loc["new[0]"]
    assert abs(row["sd"] - stats.nbinom(18, 5 / 6).std()) < 4 * row["mcse_sd"]
    assert fit.posterior["new"].dtype.kind == "i"


def test_what_is_not_a_fresh_draw_is_refused():
    model, other = counts().model, counts().model
    for bad in "y", DATA:
        with pytest.raises(pmu.InvalidInputError, match="takes an observed variable"):
            pmu.predictive(bad)
    for bad in model["rate"], other["y"], 2 * model["y"]:
        with pytest.raises(pmu.InvalidInputError, match="takes an observed variable"):
            pmu.estimate(model, quantities={"new": pmu.predictive(bad)}, **QUIET)
    with pytest.raises(pmu.ModelError, match="another model's variable"):
        pmu.estimate(model, quantities={"new": other["rate"] + 1}, **QUIET)
    with pytest.raises(pmu.ModelError, match="in 'new', failed"):
        pmu.estimate(model, quantities={"new": pm.Poisson.dist(model["rate"] - 3)}, **QUIET)
