import contextlib
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import pymc_unbiased as pmu
from pymc_unbiased.estimators.truncation import estimator, laws
from pymc_unbiased.estimators.truncation.laws import SCHEMES
from pymc_unbiased.estimators.truncation.moments import Moments
from tests.estimators.truncation import sequences
from tests.estimators.truncation.sequences import halving

debias = partial(pmu.debias, cores=1, progressbar=False, random_seed=1)


def errors_away(fit, truth):
    return np.abs((fit["estimate"]["value"] - truth) / fit["mcse"]["value"]).max().item()


@pytest.mark.parametrize(
    ("scheme", "variance", "cost"),
    [
        ("single_term", 6.563018, 2.207107),
        ("independent_sum", 9.656854, 3.414214),
        ("coupled_sum", 16.485281, 3.414214),
    ],
)
def test_known_mean_variance_and_cost(scheme, variance, cost):
    fit = debias(halving, replicates=60_000, scheme=scheme, law=2**-1.5)
    assert errors_away(fit, 2) < 4
    # Neither has a fourth moment, so compare their exact values for the law that was used,
    # and the sample's within the levels that it visits often.
    means, sds, costs = sequences.PROFILES["halving"]
    used = sequences.law_of(fit, len(means))
    assert costs @ used == pytest.approx(cost, rel=1e-6)
    exact = sequences.inefficiency(used, means, sds, costs, scheme)
    assert exact == pytest.approx(variance * cost, rel=1e-6)

    levels = fit["replicate_stats"]["truncation_level"].values
    for level in range(5):
        values = fit["replicates"]["value"].values[levels == level]
        drawn = slice(level if scheme == "single_term" else 0, level + 1)
        weights = (means / used)[drawn]
        spread = weights.sum() ** 2 if scheme == "coupled_sum" else weights @ weights
        assert abs(values.var() / spread - 1) < 4 * np.sqrt(2 / len(values))
        expected = 60_000 * 2 ** (-1.5 * level) * (1 - 2**-1.5)
        assert abs(len(values) - expected) < 4 * np.sqrt(expected)
        assert set(fit["replicate_stats"]["cost"].values[levels == level]) == {costs[drawn].sum()}


def test_known_optimal_laws():
    costs = np.array([1.0, 2, 4, 8])
    survival = laws.optimal_sum_law(np.array([1, 0.1, 0.2, 0.01]), costs)
    np.testing.assert_allclose(survival, [1, 0.2236068, 0.2236068, 0.03535534], rtol=1e-6)
    single = laws.optimal_single_term_law(np.array([2, 0.1, 0.2, 0.01]), costs, 1)
    np.testing.assert_allclose(single, [0.7273507, 0.1234579, 0.1284494, 0.02074193], rtol=1e-6)


@pytest.mark.parametrize(
    ("decay", "name", "law"),
    [
        (1.5, "squared norm", None),
        (1.25, "squared norm", None),
        (1.25, "cosine", None),
        (1.25, "size", None),
        (1.1, "size", lambda level: 2 ** (-1.1 * level)),
    ],
)
def test_a_series_needs_no_truncation(decay, name, law):
    increment, limit = sequences.karhunen_loeve(decay, name)
    assert errors_away(debias(increment, replicates=15_000, law=law), limit) < 4
    assert errors_away(debias(increment, replicates=15_000, finest_level=0), limit) > 8


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("profile", sequences.PROFILES)
def test_the_law_is_within_a_fifth_of_the_best_geometric_one(profile, scheme):
    means, sds, costs = sequences.PROFILES[profile]
    fit = debias(sequences.gaussian(means, sds), replicates=2, scheme=scheme, cost=costs.item)
    ours = sequences.inefficiency(sequences.law_of(fit, len(means)), means, sds, costs, scheme)
    assert ours < 1.2 * sequences.best_geometric(means, sds, costs, scheme)


@pytest.mark.parametrize(("floor", "covers"), [(estimator.MCSE_FLOOR, True), (0, False)])
def test_error_bars_allow_for_levels_that_the_run_missed(monkeypatch, floor, covers):
    monkeypatch.setattr(estimator, "MCSE_FLOOR", floor)
    run = partial(debias, lambda level, rng: 0.5**level, replicates=30, scheme="single_term")
    with np.errstate(divide="ignore"):
        covered = np.mean([errors_away(run(random_seed=seed), 2) < 1.96 for seed in range(60)])
    assert (covered > 0.95 - 3 * np.sqrt(0.95 * 0.05 / 60)) == covers


def test_target_mcse_is_met_by_every_element():
    def increment(level, rng):
        return rng.normal(1, [0.01, 1, 0]) * np.array([0.5, 0.25, 0.1]) ** level

    fit = debias(increment, target_mcse=0.02)
    assert 0.012 < fit["mcse"]["value"].max() < 0.022
    assert errors_away(fit, 1 / (1 - np.array([0.5, 0.25, 0.1]))) < 4


def test_an_indicator_whose_levels_seldom_differ():
    def increment(level, rng):
        u = rng.random()
        return int(u < 0.3 + 0.2 / 4**level) - (level > 0 and u < 0.3 + 0.8 / 4**level)

    assert errors_away(debias(increment, replicates=10_000), 0.3) < 4


def test_levels_after_rare_events_stay_within_reach():
    def increment(level, rng):
        return rng.normal() if level == 0 else float(rng.random() < 0.01 / 30 ** (level - 1))

    for seed in range(5):
        fit = debias(increment, replicates=100, random_seed=seed)
        assert fit["levels"]["probability"][3] > 1e-6


@pytest.mark.parametrize("residue", [0, 1e-16])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_levels_that_agree_have_converged(scheme, residue):
    fit = debias(
        lambda level, rng: rng.normal(1) * (1 if level < 4 else residue),
        replicates=2000,
        scheme=scheme,
    )
    assert errors_away(fit, 4) < 4
    assert (fit["levels"]["probability"] > 0).all()


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("finest", [0, 1, 3, 8])
def test_a_finest_level_is_the_target_at_any_rate(scheme, finest):
    fit = debias(
        lambda level, rng: rng.normal(1), replicates=3000, scheme=scheme, finest_level=finest
    )
    assert errors_away(fit, finest + 1) < 4
    assert fit.attrs["finest_level"] == finest


@pytest.mark.parametrize(
    ("increment", "options", "message"),
    [
        (lambda level, rng: rng.normal() / 2 ** (level / 2), {}, r"rate [01]\.\d\d.*rate 1\.00"),
        (lambda level, rng: rng.normal(), {}, "higher order"),
        (halving, {"cost": lambda level: 8**level}, "cost grows at rate 3.00"),
        (halving, {"law": 2**-3}, "law falls at rate 3.00"),
        (lambda level, rng: rng.normal(size=9) / np.r_[[2] * 8, 1.2] ** level, {}, r"value\[8\]"),
        (lambda level, rng: (level + 1) ** -2, {"cost": lambda level: 1}, "ever more slowly"),
        (lambda level, rng: rng.standard_cauchy() / 4**level, {}, "tails too heavy"),
        (lambda level, rng: rng.standard_t(1 if level == 2 else 30) / 2**level, {}, "level 2 has"),
    ],
)
def test_what_cannot_work_is_refused_with_its_table(increment, options, message):
    with pytest.raises(pmu.UnreliableEstimateError, match=message) as caught:
        debias(increment, replicates=5000, **options)
    assert len(pmu.level_summary(caught.value.result)) >= 4


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (np.nan, "nan"),
        (np.inf, "inf"),
        ([1, 2], "shape"),
        (None, "None"),
        (1j, "real"),
        ("1", "real"),
    ],
)
def test_a_level_that_does_not_fit_is_named(bad, message):
    with pytest.raises(pmu.ModelError, match=message) as caught:
        debias(lambda level, rng: bad if level == 2 else halving(level, rng), replicates=100)
    assert "level 2" in str(caught.value)


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(ZeroDivisionError, ZeroDivisionError), (MemoryError, pmu.UnbiasedError)],
)
def test_a_level_that_fails_after_the_pilot_is_an_error(failure, raised):
    def increment(level, rng):
        if level == 8:
            raise failure
        return halving(level, rng)

    with pytest.raises(raised, match="evel 8"):
        debias(increment, replicates=20_000, law=0.4)


def test_a_level_that_cannot_be_afforded_is_an_error():
    with pytest.raises(pmu.UnbiasedError, match="cannot be dropped"):
        debias(halving, replicates=10_000, law=0.93)


@pytest.mark.parametrize(
    "options",
    [
        {"replicates": None},
        {"target_mcse": 0.1},
        {"replicates": 1},
        {"replicates": 10**12},
        {"replicates": None, "target_mcse": 1e-300},
        {"replicates": None, "target_mcse": -1},
        {"scheme": "sum"},
        {"cost": 2},
        {"cost": lambda level: level},
        {"law": 1},
        {"law": [1, 0.5]},
        {"law": lambda level: 0.5 ** (level + 1)},
        {"law": lambda level: float(level < 5)},
        {"law": lambda level: 0.5 ** (level % 3)},
        {"finest_level": -1},
    ],
)
def test_senseless_settings_are_refused(options):
    with pytest.raises(pmu.InvalidInputError):
        debias(halving, **{"replicates": 100, **options})


def test_labels_are_kept_and_the_result_survives_netcdf(tmp_path):
    def increment(level, rng):
        return pd.Series(rng.normal(size=2) / 2**level, pd.Index(["a", "b"], name="level"))

    fit = debias(increment, replicates=100)
    assert list(pmu.summary(fit).index) == ["value[a]", "value[b]"]
    fit.to_netcdf(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc") as loaded:
        pd.testing.assert_frame_equal(pmu.level_summary(loaded), pmu.level_summary(fit))


@pytest.mark.parametrize("hold", [pd.DataFrame, xr.DataArray])
def test_labelled_values_are_matched_by_label(hold):
    table = pd.DataFrame([[1, 2], [3, 5]], ["a", "b"], ["c", "d"])

    def increment(level, rng):
        return hold((table.iloc[::-1, ::-1] if level % 2 else table) / 4**level)

    run = partial(debias, replicates=100, pilot_draws=8)
    assert errors_away(run(increment), table.values * 4 / 3) < 4
    with pytest.raises(pmu.ModelError, match="other labels at level 1"):
        run(lambda level, rng: hold(table.rename({"a": level})))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (1e-170, "round to zero"),
        ({"a/b": 1}, "slash"),
        ({"replicate": 1}, "twice"),
        ({"x": xr.DataArray([1], dims="x")}, "twice"),
    ],
)
def test_a_value_that_no_result_could_hold_is_refused_at_once(value, message):
    with pytest.raises(pmu.ModelError, match=message):
        debias(lambda level, rng: value, replicates=100)


def test_a_dict_gives_a_result_for_each_name():
    def increment(level, rng):
        parts = {"mass": halving(level, rng), "flux": pd.Series({"in": 1, "out": 2}) / 4**level}
        return dict(reversed(parts.items())) if level else parts

    table = pmu.summary(debias(increment, replicates=300))
    assert list(table.index) == ["mass", "flux[in]", "flux[out]"]
    assert np.all(abs(table["mean"] - [2, 4 / 3, 8 / 3]) < 4 * table["mcse"])
    with pytest.raises(pmu.ModelError, match=r"'b'.* at level 1"):
        debias(lambda level, rng: {"b" if level else "a": 1.0}, replicates=100)


@pytest.mark.parametrize("shape", [(), (2,)])
def test_an_increment_may_reuse_its_array(shape):
    buffer = np.empty(shape)

    def increment(level, rng):
        buffer[...] = halving(level, rng)
        return buffer

    reused, fresh = (debias(each, replicates=100) for each in (increment, halving))
    assert np.allclose(reused["replicates"]["value"].T, fresh["replicates"]["value"])


def test_common_slips_are_named():
    with pytest.raises(pmu.InvalidInputError, match=r"`increment\(level, rng\)`, but it takes"):
        debias(lambda level: 0.5**level, replicates=100)
    with pytest.raises(pmu.UnreliableEstimateError, match="difference between two levels"):
        debias(lambda level, rng: 2 - 0.5**level, replicates=100)


@pytest.mark.parametrize("name", sequences.TAILS)
@pytest.mark.slow
def test_a_short_run_tells_an_infinite_variance_from_a_long_tail(name):
    draw, _, has_variance = sequences.TAILS[name]
    refusals = 0
    for seed in range(12):
        try:
            debias(sequences.with_tail(draw), replicates=1000, random_seed=seed)
        except pmu.UnreliableEstimateError:
            refusals += 1
    assert refusals <= 1 if has_variance else refusals >= 9


def test_a_tail_on_the_edge_of_a_variance_is_refused_or_covered():
    increment = sequences.with_tail(lambda rng: rng.pareto(1.8))
    for seed in range(12):
        with contextlib.suppress(pmu.UnreliableEstimateError):
            assert errors_away(debias(increment, replicates=1000, random_seed=seed), 5 / 3) < 3


def test_a_checkpoint_keeps_the_further_draws_from_a_tail(tmp_path):
    calls = []

    def increment(level, rng):
        calls.append(level)
        return rng.pareto(1.5) / 4**level

    messages = set()
    for _ in range(2):
        calls.clear()
        with pytest.raises(pmu.UnreliableEstimateError) as caught:
            debias(increment, replicates=1000, checkpoint=tmp_path / "run")
        messages.add(str(caught.value))
    assert caught.value.result.attrs["pilot_cost"] > 10_000
    assert len(messages) == 1
    assert len(calls) < 30  # The probes of its identity, and one saved block drawn again.


def test_moments_of_wide_draws_far_from_zero():
    draws = 1e90 * np.random.default_rng(0).normal(np.geomspace(1e-3, 1e6, 3000), size=(40, 3000))
    found, unit = Moments.of([draws]), draws / 1e90
    np.testing.assert_allclose(found.variance[0], draws.var(axis=0, ddof=1))
    np.testing.assert_allclose(found.kurtosis[0], (unit**4).mean(0) / (unit**2).mean(0) ** 2)


def test_the_table_by_level():
    fit = debias(halving, replicates=5000)
    table = pmu.level_summary(fit)
    shallow = table.loc[:4]
    assert np.all(abs(shallow["mean"] * shallow["cost"] - 1) < 4 / np.sqrt(shallow["draws"]))
    assert np.all(shallow["seconds"] > 0)
    assert table["visits"] @ table["cost"] == fit["replicate_stats"]["cost"].sum()
    assert abs(table.attrs["shrink_rate"] - 2) < 4 * table.attrs["shrink_rate_error"]
    assert table.attrs["cost_rate"] == 1


@settings(derandomize=True, deadline=None, max_examples=12)
@given(st.sampled_from(SCHEMES), st.integers(2, 200), st.integers(-80, 80), st.integers(0, 2**70))
def test_a_longer_run_in_other_units_begins_with_the_same_replicates(scheme, count, power, seed):
    def replicates(unit, count):
        def increment(level, rng):
            return unit * halving(level, rng)

        fit = debias(increment, replicates=count, scheme=scheme, random_seed=seed)
        return fit["replicates"]["value"].values / unit

    np.testing.assert_allclose(replicates(2.0**power, 200)[:count], replicates(1, count), atol=1e-6)


@pytest.mark.parametrize("backend", ["matplotlib", "plotly"])
def test_the_plot_by_level_draws_the_table(backend):
    fit = debias(halving, replicates=200)
    line = pmu.plot_levels(fit, backend=backend).get_viz("measured", "index", panel="variance")
    heights = line.y if backend == "plotly" else line.get_ydata()
    np.testing.assert_allclose(10 ** np.array(heights), pmu.level_summary(fit)["variance"])
    plt.close("all")


def test_randomness_from_elsewhere_is_refused():
    own = np.random.default_rng(0)
    with pytest.raises(pmu.ModelError, match="randomness from `rng`"):
        debias(lambda level, rng: own.normal() / 2**level, replicates=100)


def test_a_small_pilot_costs_less():
    fits = [
        debias(lambda at, rng: rng.normal() / 8**at, replicates=9, pilot_draws=n) for n in (8, 256)
    ]
    assert fits[0].attrs["pilot_cost"] < fits[1].attrs["pilot_cost"] / 4


def test_a_law_that_only_the_deeper_levels_show_too_steep_is_refused():
    def increment(level, rng):
        return rng.normal(1, 0.1) * 0.25 ** min(level, 5) * 0.9 ** max(level - 5, 0)

    with pytest.raises(pmu.UnreliableEstimateError, match="more slowly than the law") as caught:
        debias(increment, replicates=20_000, law=0.5, cost=lambda level: 1)
    assert "replicates" in caught.value.result


def test_a_level_beyond_the_last_possible_one_is_an_error():
    with pytest.raises(pmu.UnbiasedError, match="beyond 10,000"):
        debias(halving, replicates=100, law=0.9999, cost=lambda level: 1)
