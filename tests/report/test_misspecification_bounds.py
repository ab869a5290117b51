import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.signal import lfilter
from scipy.special import logsumexp, softmax

import pymc_unbiased as pmu
from pymc_unbiased.bounds.gibbs import divergence, worst_tilt
from pymc_unbiased.core.layout import Field, Layout
from pymc_unbiased.report.result import build_result
from tests.benchmarks.misspecification import (
    SCORES,
    exact_bound,
    normal_chains,
    quantiles,
    student_chains,
    upper_bounds,
)

RNG = np.random.default_rng(0)
NORMAL, OTHER = RNG.normal(size=(2, 4, 25_000))
EXPONENTIAL = RNG.exponential(size=(4, 25_000))
SMALL = NORMAL[:, :1000]
quick = settings(derandomize=True, deadline=None, max_examples=15)


def only(result, node="bounds"):
    (array,) = result[node].dataset.values()
    return array.to_numpy()


def estimated(draws, estimate, error=1e-4):
    posterior = xr.Dataset({"x": (("chain", "draw"), draws)})
    replicates = np.array([[estimate - error], [estimate + error]])
    return build_result(
        Layout([Field("x", ())]), replicates, {}, {}, groups={"posterior": posterior}
    )


@pytest.mark.parametrize(
    ("data", "options", "exact"),
    [
        (2 * NORMAL, {}, [-0.8944272, 0.8944272]),
        (EXPONENTIAL, {}, [1 - 0.3831832, 1.51590]),
        (stats.norm.cdf(NORMAL) < 0.2, {}, [0.04621205, 0.3952107]),
        (NORMAL, {"statistic": "variance"}, [0.4932394, 1.772250]),
        (NORMAL, {"statistic": "sd"}, np.sqrt([0.4932394, 1.772250])),
        (NORMAL, {"statistic": "quantile", "prob": 0.9}, [0.5757883, 2.13052]),
        (
            {"a": NORMAL, "b": 0.5 * NORMAL + 0.75**0.5 * OTHER},
            {"statistic": "correlation"},
            [0.09432184, 0.7632728],
        ),
    ],
)
def test_known_answers(data, options, exact):
    result = pmu.misspecification_bounds(data, 0.1, **options)
    assert np.all(only(result, "mcse") < 0.02)
    assert np.all(np.abs(only(result) - exact) < 4 * only(result, "mcse"))


def test_known_answers_for_a_rare_event():
    event = np.arange(1_000_000) == 500
    assert only(pmu.misspecification_bounds(event, 0.1))[1] == pytest.approx(0.01191648)
    result = pmu.misspecification_bounds(event, renyi={2: 0.1})
    assert only(result)[1] == pytest.approx(1e-6 + np.sqrt(1e-6 * (1 - 1e-6) * np.expm1(0.1)))
    assert result.attrs["sharpness"] == "not sharp"


def test_risk_sensitive_bounds():
    options = {"data": NORMAL / 2, "statistic": "risk_sensitive"}
    renyi = pmu.misspecification_bounds(renyi={2: 0.1}, **options)
    assert np.all(np.abs(only(renyi) - [1 / 16 - 0.1, 0.25 + 0.05]) < 4 * only(renyi, "mcse"))
    plain = pmu.misspecification_bounds(kl=0.1, **options)
    exact = np.log([-exact_bound(-np.exp(SCORES / 2), 0.1), exact_bound(np.exp(SCORES / 2), 0.1)])
    assert np.all(np.abs(only(plain) - exact) < 4 * only(plain, "mcse"))
    too_wide = pmu.misspecification_bounds(5 * SMALL, renyi={2: 0.1}, statistic="risk_sensitive")
    assert only(too_wide)[1] == np.inf


def _correlation(x, y, w):
    covariance = np.cov(x, y, aweights=w)
    return covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])


WEIGHTED = {
    "mean": lambda x, y, w: w @ x,
    "variance": lambda x, y, w: w @ (x - w @ x) ** 2,
    "quantile": lambda x, y, w: np.quantile(x, 0.7, weights=w, method="inverted_cdf"),
    "correlation": _correlation,
    "risk_sensitive": lambda x, y, w: logsumexp(x, b=w),
}


@pytest.mark.parametrize("statistic", WEIGHTED)
@quick
@given(seed=st.integers(0, 10**6), strength=st.floats(0.05, 0.6))
def test_bounds_hold_alternatives_widen_and_close(statistic, seed, strength):
    rng = np.random.default_rng(seed)
    x = rng.beta(*rng.uniform(0.5, 3, 2), size=2000)
    y = (x + rng.random(2000)) / 2
    features = stats.zscore(
        [x, y, (x - x.mean()) ** 2, (x - x.mean()) * (y - y.mean()), x > 0.7], 1
    )
    weights = softmax(strength * rng.normal(size=5) @ features / 2)
    kl = divergence(weights)
    result = pmu.misspecification_bounds(
        {"x": x, "y": y} if statistic == "correlation" else x,
        [0, kl, 2 * kl],
        statistic=statistic,
        prob=0.7 if statistic == "quantile" else None,
        support=(0, 1),
    )
    closed, inner, outer = only(result)
    assert closed == pytest.approx(only(result, "estimate").item())
    assert outer[0] <= inner[0] <= WEIGHTED[statistic](x, y, weights) <= inner[1] <= outer[1]


def test_the_least_variance_is_found_in_the_narrow_mode():
    values = np.where(OTHER[:, :1000] > -0.25, SMALL, 8 + SMALL / 10).ravel()
    exhaustive = min(-worst_tilt(-((values - m) ** 2), 1).mean for m in np.linspace(-1, 9, 1001))
    found = only(pmu.misspecification_bounds(values, 1, statistic="variance"))[0]
    assert 0.99 * exhaustive < found <= exhaustive


@pytest.mark.parametrize("scale", [1, 3])
@pytest.mark.parametrize("kl", [0.01, 0.1, 1])
def test_the_variance_of_two_values(scale, kl):
    coin = np.tile([0, scale], 2000)
    RNG.shuffle(coin)
    least = pmu.explicit.event(kl, probability=0.5)[0]
    found = only(pmu.misspecification_bounds(coin, kl, statistic="variance"))
    assert found == pytest.approx([scale**2 * least * (1 - least), scale**2 / 4], abs=1e-5)


def test_a_pile_at_one_edge_does_not_vouch_for_the_other():
    counts = np.random.default_rng(5).poisson(0.3, (4, 1000))
    assert only(pmu.misspecification_bounds(counts, 50, statistic="variance"))[1] == np.inf


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("statistic", ["mean", "variance", "correlation", "risk_sensitive"])
def test_awkward_draws_give_nested_bounds(statistic):
    rng = np.random.default_rng(6)
    awkward = (rng.gamma(0.01, size=1000), np.exp(10 * SMALL[0]), rng.poisson(0.3, 1000))
    for values in awkward:
        data = {"x": values, "y": SMALL[1]} if statistic == "correlation" else values
        lower, upper = only(
            pmu.misspecification_bounds(data, [1e-8, 0.01, 1, 1e4], statistic=statistic)
        ).T
        assert np.all(lower[1:] <= lower[:-1] + 1e-9)
        assert np.all(upper[1:] >= upper[:-1])


@pytest.mark.parametrize(
    ("law", "exact"),
    [
        (stats.norm(), 0.447214),
        (stats.expon(), 1.51590),
        (stats.lognorm(1), 3.01177),
        (stats.t(3), 0.85804),
    ],
)
@pytest.mark.slow
def test_heavy_tails_with_a_mean_have_finite_bounds_that_cover(law, exact):
    assert exact_bound(quantiles(law), 0.1) == pytest.approx(exact, abs=2e-5)
    bound, error = upper_bounds(law.rvs((4, 1000, 300), random_state=1), 0.1)
    assert np.isfinite(bound).all()
    assert np.mean(bound + 2 * error >= exact) >= 0.9
    assert abs(bound.mean() - exact) < 4 * bound.std() / np.sqrt(300)


def test_sticky_heavy_tails_are_covered_too():
    rng = np.random.default_rng(1)
    cases = {
        3.01177: np.exp(normal_chains(rng, 200, 0.9)),
        0.85804: student_chains(rng, 200, 3, 0.9),
    }
    for exact, draws in cases.items():
        bound, error = upper_bounds(draws, 0.1)
        assert np.isfinite(bound).all()
        assert np.mean(bound + 2 * error >= exact) >= 0.9


def test_a_missing_moment_is_infinite_but_a_distant_lump_is_not():
    rng = np.random.default_rng(1)
    cauchy = abs(rng.standard_cauchy((4, 1000, 100)))
    lower, upper = only(pmu.misspecification_bounds(cauchy, 0.1)).T
    assert np.isfinite(lower).all()
    assert np.isinf(upper).mean() >= 0.97
    student = {"a": rng.standard_t(1.5, (4, 1000)), "b": SMALL}
    assert only(pmu.misspecification_bounds(student["a"], 0.1, statistic="sd"))[1] == np.inf
    found = pmu.misspecification_bounds(student, 0.1, statistic="correlation")
    assert only(found).tolist() == [-1, 1]
    short = pmu.misspecification_bounds(rng.normal(size=(1, 200, 200)), 0.05)
    assert not any("moment" in reason for reason in only(short, "reason").flat)
    for share in (0.003, 0.01, 0.04):
        lumpy = SMALL + 50 * (rng.random(SMALL.shape) < share)
        assert np.isfinite(only(pmu.misspecification_bounds(lumpy, 0.1))).all()


@pytest.mark.parametrize(("kl", "max_ratio"), [(0.1, 1.5), (0.3, 3), (0.1, 1e4)])
def test_a_stated_cap_is_kept(kl, max_ratio):
    bound, error = upper_bounds(EXPONENTIAL, kl, max_ratio=max_ratio)
    assert abs(bound - exact_bound(quantiles(stats.expon()), kl, max_ratio)) < 4 * error
    weights = pmu.worst_case_weights(EXPONENTIAL, kl, max_ratio=max_ratio)
    assert weights.max() * weights.size <= max_ratio * (1 + 1e-9)


def test_a_budget_that_never_binds_gives_the_mean_of_the_top():
    bound, error = upper_bounds(NORMAL, 5, max_ratio=10)
    assert abs(bound - 10 * stats.norm.pdf(stats.norm.isf(0.1))) < 4 * error < 0.05
    event = pmu.misspecification_bounds(np.arange(10_000) % 10 == 0, 5, max_ratio=1.1)
    assert only(event) == pytest.approx([0.01, 0.11])
    median = pmu.misspecification_bounds(NORMAL, 5, statistic="quantile", prob=0.5, max_ratio=2)
    assert np.all(abs(only(median) - stats.norm.ppf([0.25, 0.75])) < 4 * only(median, "mcse"))
    assert pmu.kl_to_reach(NORMAL, 2, max_ratio=10) == np.inf


def test_a_cap_too_high_for_the_draws_to_see_takes_a_fitted_tail():
    draws, exact = stats.t(3).rvs((4, 1000, 50), random_state=2), quantiles(stats.t(3))
    bound, error = upper_bounds(draws, 0.1, max_ratio=1e6)
    assert np.mean(bound + 2 * error >= exact_bound(exact, 0.1, 1e6)) >= 0.7
    assert np.median(bound) > 2 * exact_bound(exact, 0.1)


def test_with_no_cap_only_a_known_edge_gives_a_finite_side():
    options = {"kl": 0.1, "max_ratio": np.inf}
    for statistic in ("mean", "risk_sensitive"):
        assert only(pmu.misspecification_bounds(SMALL, statistic=statistic, **options))[1] == np.inf
    found = pmu.misspecification_bounds(EXPONENTIAL, support=(0, None), **options)
    assert abs(only(found)[0] - (1 - 0.3831832)) < 4 * only(found, "mcse")[0]
    assert only(found)[1] == np.inf
    assert "explicit" in only(found, "reason")[1]
    assert pmu.kl_to_reach(SMALL, 0.5, max_ratio=np.inf) == 0
    # Mass that no draw showed may lie at a distant edge.
    far = pmu.misspecification_bounds(SMALL, support=(-100, 100), **options)
    unseen = worst_tilt(np.append(SMALL, 100), 0.1).mean
    assert unseen < only(far)[1] < 2 * unseen
    assert only(far)[1] - 2.5 * only(far, "mcse")[1] < 0.2**0.5
    pair = {"a": stats.norm.cdf(SMALL), "b": stats.norm.cdf(OTHER[:, :1000])}
    capped, plain = (
        only(pmu.misspecification_bounds(pair, statistic="correlation", support=(0, 1), **each))
        for each in ({"kl": 0.1}, options)
    )
    assert plain == pytest.approx(capped)
    for draws, more in ((SMALL > 1, {}), (SMALL, {"statistic": "quantile", "prob": 0.3})):
        default = pmu.misspecification_bounds(draws, 0.1, **more)
        xr.testing.assert_equal(pmu.misspecification_bounds(draws, **options, **more), default)
        assert default.attrs["max_ratio"] == np.inf


def test_every_result_states_both_limits():
    ratio = 20 * np.exp(0.2)
    for result in (
        pmu.misspecification_bounds(SMALL, 0.1),
        pmu.summary(SMALL, kl=0.1),
        pmu.worst_case_weights(SMALL, 0.1),
        pmu.prior_sensitivity(SMALL, 0.1),
    ):
        assert (result.attrs["kl"], result.attrs["max_ratio"]) == pytest.approx((0.1, ratio))
    assert "KL ≤ 0.1, density ratio ≤ 24.4" in repr(pmu.summary(SMALL, kl=0.1))
    assert "event" in repr(pmu.summary({"x": SMALL, "positive": SMALL > 0}, kl=0.1))
    several = pmu.misspecification_bounds(SMALL, [0, 0.1])
    assert several.attrs["max_ratio"] == pytest.approx([20, ratio])
    reach = pmu.kl_to_reach(SMALL, only(several)[1, 1])
    assert (reach, reach.max_ratio) == pytest.approx((0.1, ratio))


@pytest.mark.parametrize(
    ("options", "cut"),
    [
        ({}, None),
        ({}, 1),
        ({"statistic": "quantile", "prob": 0.5}, None),
        ({"statistic": "sd"}, None),
    ],
)
@pytest.mark.slow
def test_errors_allow_for_autocorrelation(options, cut):
    draws = normal_chains(np.random.default_rng(2), 150, 0.85)
    shuffled = np.random.default_rng(3).permuted(draws, axis=1)

    def spread_over_error(values):
        result = pmu.misspecification_bounds(values > cut if cut else values, 0.05, **options)
        finite = np.isfinite(only(result)[:, 1])
        return only(result)[finite, 1].std() / only(result, "mcse")[finite, 1].mean()

    assert spread_over_error(draws) == pytest.approx(1, abs=0.25)
    # Shuffling hides the autocorrelation, which is what ignoring it would do.
    assert spread_over_error(shuffled) > 1.5


def test_too_large_a_budget_falls_back_on_the_edge_and_says_what_it_needs():
    result = pmu.misspecification_bounds(SMALL, 6, support=(-50, None))
    assert only(result).tolist() == [-50, np.inf]
    figures = result["reliability"]["x"]
    assert not figures.sel(diagnostic="reliable").any()
    assert (figures.sel(diagnostic="draws_needed") > 100 * np.exp(6)).all()
    assert "draws or more" in only(result, "reason")[0]
    far = pmu.misspecification_bounds(SMALL, 0.05, statistic="quantile", prob=0.99)
    assert np.isfinite(only(far)).tolist() == [True, False]


def test_a_distant_edge_does_not_excuse_a_heavy_tail():
    found = pmu.misspecification_bounds(np.exp(3 * SMALL), 0.1, support=(0, 1e9))
    assert 1e9 / SMALL.size < only(found)[1] < 1e9
    assert "edge" in only(found, "reason")[1]


@pytest.mark.parametrize("statistic", ["mean", "variance", "quantile"])
@pytest.mark.parametrize("draws", [SMALL + 3 * np.arange(4)[:, None], SMALL[0, :15], SMALL[0, :1]])
def test_unmixed_or_short_chains_support_nothing(draws, statistic):
    prob = 0.5 if statistic == "quantile" else None
    assert (
        only(pmu.misspecification_bounds(draws, 0.01, statistic=statistic, prob=prob))[1] == np.inf
    )


@pytest.mark.parametrize("dtype", [bool, int, float])
def test_an_event_never_seen_is_not_impossible(dtype):
    never = pmu.misspecification_bounds((SMALL > 9).astype(dtype), [0, 0.1])
    assert np.all(only(never)[:, 0] == 0)
    assert only(never)[0, 1] >= 3 / 4000
    assert pmu.explicit.event(0.1, probability=3 / 4000)[1] <= only(never)[1, 1] < 0.2
    assert "never" in only(never, "reason")[1, 1]
    always = pmu.misspecification_bounds((SMALL < 9).astype(dtype), [0, 0.1])
    assert only(always) == pytest.approx(1 - only(never)[:, ::-1])


def test_a_few_values_saturate_and_a_constant_says_so():
    assert only(pmu.misspecification_bounds(np.digitize(SMALL, [-1, 1]), 3)).tolist() == [0, 2]
    constant = pmu.misspecification_bounds(np.full((4, 100), 0.1), 1)
    assert only(constant).tolist() == [0.1, 0.1]
    assert "never varied" in only(constant, "reason")[0]


def test_bounds_are_centred_on_the_unbiased_estimate():
    plain = pmu.misspecification_bounds(SMALL, [0, 0.01])
    centred = pmu.misspecification_bounds(estimated(SMALL, 0.05), [0, 0.01])
    assert only(centred) == pytest.approx(only(plain) - SMALL.mean() + 0.05)
    assert only(centred, "mcse")[0] == pytest.approx(1e-4)
    assert np.all(only(centred, "mcse") < only(plain, "mcse") / 5)
    event = pmu.misspecification_bounds(estimated(SMALL > 0.8, 0.2), 0.1)
    assert only(event) == pytest.approx([0.04621205, 0.3952107])
    lower, upper = only(pmu.misspecification_bounds(estimated(SMALL > 9, -1e-5), 0.1))
    assert lower == 0 < upper


def test_centred_errors_match_the_spread():
    runs = normal_chains(np.random.default_rng(4), 100, 0.5).transpose(2, 0, 1)
    results = [pmu.misspecification_bounds(estimated(draws, 0.0), 0.1) for draws in runs]
    bounds, errors = (np.array([only(r, node)[1] for r in results]) for node in ("bounds", "mcse"))
    assert bounds.std() / errors.mean() == pytest.approx(1, abs=0.25)


def test_labels_are_kept_and_the_result_survives_netcdf(tmp_path):
    draws = np.stack([SMALL, 10 + SMALL], axis=-1)
    data = az.from_dict(
        {"posterior_predictive": {"y": draws}}, coords={"site": ["b", "a"]}, dims={"y": ["site"]}
    )
    high = xr.DataArray([20, 9], {"site": ["a", "b"]})
    result = pmu.misspecification_bounds(
        data, [0.1, 9], group="posterior_predictive", statistic="quantile", prob=[0.5, 0.6],
        support={"y": (None, high)},
    )  # fmt: skip
    assert result["bounds"]["y"].dims == ("site", "prob", "kl", "bound")
    assert result["bounds"]["y"].sel(kl=9, prob=0.5, bound="upper").values.tolist() == [9, 20]
    assert result.attrs["perturbed"] == "posterior_predictive"
    result.to_netcdf(tmp_path / "bounds.nc")
    xr.testing.assert_equal(xr.load_datatree(tmp_path / "bounds.nc"), result)


def test_draws_are_taken_as_users_hold_them():
    data = az.from_dict({"posterior": {"x": SMALL}})
    expected = only(pmu.misspecification_bounds(data, 0.1))
    flat = SMALL.ravel()
    for held in (
        data.posterior, data.posterior["x"].T, az.extract(data), flat.tolist(),
        pd.Series(flat), pd.DataFrame({"x": flat}), SMALL.astype("float32"),
    ):  # fmt: skip
        assert only(pmu.misspecification_bounds(held, 0.1)) == pytest.approx(expected)


def test_stacked_draws_are_put_back_in_order():
    draws = az.from_dict({"posterior": {"x": normal_chains(RNG, 1, 0.9)[..., 0]}}).posterior["x"]
    expected = pmu.summary(draws)["mcse"].item()
    shuffled = az.extract(draws.to_dataset(), num_samples=draws.size, random_seed=0)
    rows = draws.to_dataframe().sample(frac=1, random_state=0)
    for held in (draws.stack(sample=["draw", "chain"]), shuffled, rows["x"], rows.reset_index()):
        assert pmu.summary(held)["mcse"].item() == pytest.approx(expected, rel=0.05)
    bound = only(pmu.misspecification_bounds(draws, 0.05))[1]
    assert (pmu.worst_case_weights(shuffled, 0.05) * shuffled).sum() == pytest.approx(bound)


def test_elements_are_matched_and_selected_by_label():
    draws = xr.DataArray([SMALL, 10 + SMALL], {"site": ["a", "b"]}, ["site", "chain", "draw"])
    for high in pd.Series({"b": 20, "a": 9}), pd.Series([9, 20]):
        found = pmu.misspecification_bounds(draws, 9, support=(None, high))
        assert only(found)[:, 1].tolist() == [9, 20]
    pair = {site: draws.sel(site=site) for site in "ab"}
    found = pmu.misspecification_bounds(pair, 0.1, statistic="correlation")
    assert only(found) == pytest.approx(1)


def test_long_chains_keep_their_error_when_batched():
    draws = lfilter([0.19**0.5], [1, -0.9], NORMAL, axis=1)
    # The influence is exp(c x - c² / 2) / c, whose autocovariance is known.
    covariances = np.expm1(0.1 * 0.9 ** np.abs(np.arange(-300, 301))) / 0.1
    error = only(pmu.misspecification_bounds(draws, 0.05), "mcse")
    assert error == pytest.approx(np.sqrt(covariances.sum() / draws.size), rel=0.1)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_units_do_not_matter(unit):
    scaled, plain = (pmu.misspecification_bounds(SMALL * each, 0.1) for each in (unit, 1))
    for node in ("bounds", "mcse"):
        assert only(scaled, node) / unit == pytest.approx(only(plain, node))


def test_summary_sets_both_errors_side_by_side():
    table = pmu.summary({"mu": SMALL, "tau": np.exp(3 * SMALL)}, kl=0.1)
    expected = only(pmu.misspecification_bounds(SMALL, 0.1))
    assert table.loc["mu", ["worst_lb", "worst_ub"]].tolist() == expected.tolist()
    assert table.loc["tau", "worst_ub"] == np.inf
    assert "tau: For worst_ub, a moment that it needs" in repr(table)
    with pytest.raises(pmu.InvalidInputError, match="need draws"):
        pmu.summary(estimated(SMALL, 0.0).drop_nodes("posterior"), kl=0.1)


@pytest.mark.parametrize(("bound", "side"), [("lower", 0), ("upper", 1)])
def test_worst_case_weights_attain_the_bound(bound, side):
    draws = xr.DataArray([SMALL, SMALL > 1], {"site": ["a", "b"]}, ["site", "chain", "draw"])
    weights = pmu.worst_case_weights(draws, 0.1, bound)
    assert weights.dims == draws.dims
    assert (weights * draws).sum(["chain", "draw"]).values == pytest.approx(
        only(pmu.misspecification_bounds(draws, 0.1))[:, side]
    )
    assert divergence(weights[0].values.ravel()) == pytest.approx(0.1)
    interval = draws[0].azstats.eti(prob=0.5, weights=weights[0], method="inverted_cdf")
    assert float(interval.mean()) == pytest.approx((2 * side - 1) * 0.2**0.5, abs=0.1)


def test_worst_case_weights_say_when_the_truth_is_worse():
    with pytest.warns(UserWarning, match="beyond these draws"):
        assert not pmu.worst_case_weights(np.exp(3 * SMALL), 0.1, "upper").reliable


@pytest.mark.parametrize(
    "change",
    [
        {"kl": -1}, {"kl": np.nan}, {"kl": "0.1"}, {"kl": []}, {"kl": True}, {"kl": None},
        {"renyi": {2: 1}}, {"kl": None, "renyi": {2: 1}}, {"prob": 0.5},
        {"statistic": "median"}, {"statistic": "quantile"}, {"statistic": "probability"},
        {"statistic": "quantile", "prob": 1}, {"statistic": "correlation"},
        {"support": (0, 1)}, {"support": 3}, {"support": {"y": (0, 1)}}, {"support": ([1, 2], 9)},
        {"data": None}, {"data": []}, {"data": ["a"]}, {"data": [1, np.nan]}, {"data": {}},
        {"data": {"a": [1, 2], "b": [1]}}, {"data": {"bound": SMALL}},
        {"data": xr.DataArray([1.0], dims="site")}, {"var_names": "y"},
        {"max_ratio": 1}, {"max_ratio": np.nan}, {"max_ratio": "20"}, {"max_ratio": [2, 3]},
        {"kl": None, "renyi": {2: 1}, "max_ratio": 5, "data": SMALL > 0},
        {"kl": np.inf}, {"data": SMALL.T}, {"data": {"a/b": SMALL}},
        {"data": np.ma.masked_greater(SMALL, 1)},
        {"data": {"a": SMALL, "b": SMALL[0]}, "statistic": "correlation"},
    ],
)  # fmt: skip
def test_bad_input_is_refused(change):
    with pytest.raises(pmu.InvalidInputError):
        pmu.misspecification_bounds(**{"data": SMALL, "kl": 0.1} | change)
