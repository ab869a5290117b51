"""Doubt about single priors: `perturb=`, the ranking, and what they take from the model."""

from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import pymc_unbiased as pmu
from pymc_unbiased.bounds.gibbs import divergence, worst_tilt
from tests.benchmarks.misspecification import SCORES, exact_bound, normal_chains, upper_bounds

A, B, NOISE = np.random.default_rng(0).normal(size=(3, 4, 5000))
SHIFT = np.sqrt(0.2)
EFFECTS = np.array([28, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15, 10, 16, 11, 9, 11, 10, 18])


def bounds(f, perturb="a", **options):
    draws = {"f": f, "a": A, "b": B, "k": np.digitize(A, [-1, 1]), "wild": np.sinh(4 * A)}
    options = {"var_names": "f"} | options
    result = pmu.misspecification_bounds(draws, 0.1, perturb=perturb, **options)
    return [next(iter(result[node].dataset.values())).to_numpy() for node in ("bounds", "mcse")]


def both(values):
    return [-exact_bound(-values, 0.1), exact_bound(values, 0.1)]


def assert_near(found, exact, most=0.05):
    assert np.all(found[1] < most)
    assert np.all(abs(found[0] - exact) < 3.5 * found[1])


@pytest.mark.parametrize(
    ("f", "perturb", "exact"),
    [
        (0.6 * A + 0.8 * NOISE, "a", [-0.6 * SHIFT, 0.6 * SHIFT]),
        (0.6 * A + 0.8 * NOISE, "wild", [-0.6 * SHIFT, 0.6 * SHIFT]),
        (A**2 + NOISE, "a", both(SCORES**2)),
        (np.sin(3 * A) + NOISE, "a", both(np.sin(3 * SCORES))),
        (A + B + NOISE, ["a", "b"], [-SHIFT * 2**0.5, SHIFT * 2**0.5]),
        (A * B + NOISE, ["a", "b"], [-0.467, 0.467]),
        ((abs(A) < 1) + NOISE, "k", both(1.0 * (abs(SCORES) < 1))),
        (A + NOISE > 0, "a", both(stats.norm.cdf(SCORES))),
        (A * NOISE, "a", [0, 0]),
    ],
)
def test_exact_answers_for_a_mean(f, perturb, exact):
    assert_near(bounds(f, perturb), exact)


@pytest.mark.slow
def test_exact_answers_for_other_statistics():
    # The variance is that of `a` plus 1, and the range of the former is known.
    assert_near(bounds(A + NOISE, statistic="variance"), [1.4932394, 2.772250], 0.1)
    assert_near(bounds(A * NOISE, statistic="sd"), np.sqrt(both(SCORES**2)))
    risk = np.log(both(np.exp(SCORES / 2))) + 1 / 8
    assert_near(bounds((A + NOISE) / 2, statistic="risk_sensitive"), risk)
    grid = np.linspace(0, 1, 11)
    chances = [exact_bound(stats.norm.cdf(SCORES - x), 0.1) for x in grid]
    median = np.interp(-0.5, np.negative(chances), grid)
    assert_near(bounds(A + NOISE, statistic="quantile", prob=0.5), [-median, median])
    # The correlation rises with the variance of `a`.
    variances = np.array([0.4932394, 1.772250])
    found = bounds(A + NOISE, statistic="correlation", var_names=["f", "a"])
    assert_near(found, np.sqrt(variances / (variances + 1)))


def test_with_no_cap_a_part_needs_an_edge_too():
    assert np.isinf(bounds(A + NOISE, max_ratio=np.inf)[0]).all()
    assert_near(bounds(A + NOISE > 0, max_ratio=np.inf), both(stats.norm.cdf(SCORES)))
    far = bounds(A + NOISE, max_ratio=np.inf, support=(-200, 200))[0]
    assert 2 * SHIFT < far[1] < 10


def test_interactions_and_curves_among_many_variables():
    many = np.random.default_rng(1).normal(size=(4, 2000, 30))
    noise, step = NOISE[:, :2000], pmu.explicit.event(0.1, probability=0.5).upper
    product = (1 + many[..., 3]) * (1 + many[..., 20])
    for f, exact in (
        (2.0 * (many.sum(axis=-1) > 0) + noise, 2 * step),
        (product + noise / 2, worst_tilt(product.ravel(), 0.1, max_ratio=24.4).mean),
    ):
        found = upper_bounds({"x": f, "many": many}, 0.1, var_names="x", perturb="many")
        assert_near(found, exact)


@pytest.mark.parametrize("correlation", [0, 0.8])
def test_noise_does_not_pass_for_sensitivity_and_errors_hold(correlation):
    rng, runs = np.random.default_rng(2), 100
    for slope in (0, 0.5):
        theta, noise = (normal_chains(rng, count, correlation) for count in (1, runs))
        draws = {"x": slope * theta + noise, "theta": theta}
        bound, error = upper_bounds(draws, 0.1, var_names="x", perturb="theta")
        shift = bound - draws["x"].mean(axis=(0, 1))
        exact = slope * (worst_tilt(theta.ravel(), 0.1).mean - theta.mean())
        assert np.mean(abs(shift - exact) < 2 * error) >= 0.9
        assert abs(shift.mean() - exact) < 0.5 * error.mean()


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(0, 10**6), st.sampled_from(["mean", "sd", "quantile"]))
def test_a_part_lies_within_the_whole(seed, statistic):
    rng = np.random.default_rng(seed)
    a = rng.gamma(rng.uniform(0.2, 5), size=(2, 500)).round(rng.integers(0, 3))
    draws = {"a": a, "f": np.cos(rng.normal() * a) + rng.exponential() * rng.normal(size=a.shape)}
    options = {"statistic": statistic, "prob": 0.3 if statistic == "quantile" else None}
    whole, part = (
        pmu.misspecification_bounds(draws, [0, 0.05, 0.5, 9], perturb=perturb, **options)
        for perturb in (None, "a")
    )
    xr.testing.assert_equal(part["bounds"]["a"], whole["bounds"]["a"])
    (low, high), (lower, upper) = (x["bounds"]["f"].values.T for x in (whole, part))
    assert np.all((low <= lower) & (lower <= upper) & (upper <= high))
    assert np.all(np.diff(upper[np.isfinite(upper)]) >= 0)


def test_too_many_variables_fall_back_on_the_whole_and_say_so():
    draws = {"f": A[:, :100], "many": np.random.default_rng(3).normal(size=(4, 100, 50))}
    part = pmu.summary(draws, "f", kl=0.05, perturb="many")
    assert part.equals(pmu.summary(draws, "f", kl=0.05))
    assert "too many elements" in repr(part)


def test_the_budget_that_overturns_and_the_weights_that_attain():
    draws = {"a": A, "b": B, "f": 0.6 * A + 0.8 * NOISE, "low": 0.6 * A + 0.8 * NOISE < 0}
    reach = pmu.kl_to_reach(draws, {"f": -0.3}, perturb="a")
    assert abs(reach["f"] - 0.125) < 3.5 * reach["mcse"]["f"] < 0.04
    unrelated = pmu.kl_to_reach(draws, {"f": -0.3}, perturb="b")
    assert unrelated["f"] > 1
    assert "lower limit" in unrelated["reason"]["f"].item()
    ends = pmu.misspecification_bounds(draws, 0.1, perturb="a")["bounds"]
    for value in ends["low"].values:
        assert pmu.kl_to_reach(draws, {"low": value}, perturb="a")["low"] == pytest.approx(0.1)
    median = bounds(draws["f"], statistic="quantile", prob=0.5)[0][1]
    reach = pmu.kl_to_reach(draws, {"f": median}, statistic="quantile", prob=0.5, perturb="a")
    assert reach["f"] == pytest.approx(0.1, rel=0.02)

    weights = pmu.worst_case_weights(draws, 0.1, "lower", var_names="f", perturb="a").values
    assert np.sum(weights * draws["f"]) == pytest.approx(ends["f"][0])
    assert divergence(weights.ravel()) == pytest.approx(0.1)
    assert abs(np.sum(weights * NOISE)) < 4 * np.linalg.norm(weights)


def test_the_ranking_holds_the_bounds_in_order():
    draws = {"a": A, "b": B, "noise": NOISE, "f": np.stack([A + 3 * B, A**2 + B / 9], axis=-1)}
    table = pmu.prior_sensitivity(draws, 0.1, var_names="f", perturb=["noise", "a", "b"])
    assert list(table.loc["f[0]"].index) == ["(everything)", "b", "a", "noise"]
    assert list(table.loc["f[1]"].index)[:2] == ["(everything)", "a"]
    assert table.loc["f[0]", "share"].values == pytest.approx([1, 0.9**0.5, 0.1**0.5, 0], abs=0.03)
    for prior, perturb in {"(everything)": None, "b": "b"}.items():
        expected = pmu.misspecification_bounds(draws, 0.1, perturb=perturb)["bounds"]["f"]
        rows = table.xs(prior, level="prior")
        np.testing.assert_allclose(rows[["worst_lb", "worst_ub"]], expected)
    together = pmu.prior_sensitivity(draws, 0.1, var_names="f", perturb=[["a", "b"]])
    assert together.loc[("f[0]", "a, b"), "share"] == pytest.approx(1, abs=1e-3)
    assert "exactly the named" in repr(together)


def schools(scale=5.0, centre=0.0):
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", centre, 5), pm.HalfCauchy("tau", scale)
        theta = pm.Normal("theta", mu, tau, shape=8)
        pm.Deterministic("chance", pm.math.sigmoid(theta[0] - 40))
        pm.Normal("y", theta, ERRORS, observed=EFFECTS)
    return model


def exact_means(scale=5.0, centre=0.0):
    """Of mu, tau and each theta, with tau on a grid and the rest integrated out."""
    tau = np.arange(0.005, 200, 0.01)[:, None]
    weights = 1 / (tau**2 + ERRORS**2)
    precision = weights.sum(axis=1, keepdims=True) + 1 / 25
    mu = ((weights * EFFECTS).sum(axis=1, keepdims=True) + centre / 25) / precision
    misfit = (weights * (EFFECTS - mu) ** 2).sum(axis=1, keepdims=True) + (mu - centre) ** 2 / 25
    density = np.sqrt(weights.prod(axis=1, keepdims=True) / precision) * np.exp(-misfit / 2)
    density *= stats.cauchy.pdf(tau, scale=scale)
    return (
        density[:, 0] @ np.hstack([mu, tau, mu + tau**2 * weights * (EFFECTS - mu)]) / density.sum()
    )


@pytest.fixture(scope="module")
def model():
    return schools()


@pytest.fixture(scope="module")
def fit(model):
    return pmu.estimate(model, random_seed=1, cores=1, progressbar=False)


@pytest.mark.parametrize(("name", "change"), [("tau", {"scale": 2.0}), ("mu", {"centre": 4.0})])
@pytest.mark.slow
def test_another_prior_lies_within_the_bound_at_its_own_divergence(model, fit, name, change):
    kl = pmu.kl_between(fit, model, schools(**change), compile_kwargs={"mode": "FAST_COMPILE"})
    result = pmu.misspecification_bounds(fit, kl, perturb=name)
    assert kl.max_ratio < result.attrs["max_ratio"]
    ends, errors = (
        np.vstack([result[node][x] for x in ("mu", "tau", "theta")]) for node in ("bounds", "mcse")
    )
    exact = exact_means(**change)
    assert np.all((ends[:, 0] - 3 * errors[:, 0] < exact) & (exact < ends[:, 1] + 3 * errors[:, 1]))


def test_parents_and_supports_come_from_the_result_or_the_model(model, fit, tmp_path):
    fit.to_netcdf(tmp_path / "fit.nc")
    plain = az.from_dict({"posterior": {k: x.values for k, x in fit.posterior.dataset.items()}})
    for data, options in (xr.load_datatree(tmp_path / "fit.nc"), {}), (plain, {"model": model}):
        result = pmu.misspecification_bounds(data, [0.1, 20], perturb="theta", **options)
        assert result.attrs["conditioned_on"] == ["theta", "mu", "tau"]
        assert result["bounds"]["chance"][1].values.tolist() == [0, 1]
        assert result["bounds"]["tau"][1].values.tolist() == [0, np.inf]
        assert 0 < result["bounds"]["chance"][0, 1] < 1
        table = pmu.prior_sensitivity(data, 0.1, var_names="mu", **options).loc["mu"]
        assert list(table.index) == ["(everything)", "mu", "theta", "tau"]
        assert pmu.kl_to_reach(data, {"tau": -1}, **options)["tau"] == np.inf
    assert "support" not in plain.children
    result = pmu.misspecification_bounds(plain, 0.1, perturb="theta")
    assert result.attrs["conditioned_on"] == ["theta"]
    assert "exactly the named" in result.attrs["perturb"]


def test_a_prior_can_be_doubted_for_predictions(model, fit):
    data = fit.copy()
    data["posterior_predictive"] = xr.Dataset({"y": fit.posterior["mu"] + 10 * NOISE[:, :1000]})
    table = pmu.prior_sensitivity(data, 0.1, group="posterior_predictive", perturb=model["mu"])
    exact = SHIFT * fit.posterior["mu"].std()
    assert abs(table.loc[("y", "mu"), "shift"] - exact) < 3.5 * table.loc[("y", "mu"), "mcse"]


def test_edited_draws_leave_the_recorded_support_behind(fit):
    edited = fit.drop_nodes(["estimate", "mcse"])
    edited["posterior"] = np.log(fit.posterior["tau"]).to_dataset() - 9
    assert pmu.summary(edited, kl=0.1)["worst_ub"].item() < 0


@pytest.mark.parametrize(
    "options",
    [
        {"perturb": "c"}, {"perturb": []}, {"perturb": 3}, {"perturb": A}, {"perturb": "gaps"},
        {"perturb": "short"}, {"perturb": "words"}, {"perturb": "a", "model": "model"},
        {"perturb": "a", "kl": None}, {"perturb": "a", "model": schools()},
    ],
)  # fmt: skip
def test_bad_input_is_refused(options):
    draws = {
        "f": B,
        "a": A,
        "gaps": np.where(A > 3, np.nan, A),
        "short": A[0],
        "words": A.astype(str),
    }
    with pytest.raises(pmu.UnbiasedError):
        pmu.summary(draws, "f", **{"kl": 0.1} | options)


def test_bambis_prior_is_on_the_centred_intercept():
    bambi = pytest.importorskip("bambi")
    x = np.linspace(2, 4, 20)
    model = bambi.Model("y ~ x", pd.DataFrame({"x": x, "y": x + NOISE[0, :20]}))
    draws = {"Intercept": A - 3 * B, "x": B, "sigma": np.exp(NOISE)}
    shares = pmu.prior_sensitivity(draws, 0.1, model=model)["share"]
    assert shares["x", "Intercept"] < 0.03
    assert shares["Intercept", "Intercept"] == pytest.approx(0.1**0.5, abs=0.03)


def test_a_result_of_the_first_release_has_no_structure_and_says_so():
    old = xr.load_datatree(Path(__file__).parents[1] / "stored/format_1/estimate.nc")
    table = pmu.prior_sensitivity(old, 0.01)
    assert set(table.loc["spread"].index) == {"(everything)", "spread", "effect"}
    assert "exactly the named" in repr(table)
