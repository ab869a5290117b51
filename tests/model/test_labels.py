"""Names, dims and coords reach the result and its file, or are refused before any work."""

import datetime

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytest
import xarray as xr

import pymc_unbiased as pmu
from pymc_unbiased.execution.run import Run

QUICK = {"random_seed": 0, "cores": 1, "progressbar": False, "draws": 20, "target_ess": 100}
AS_TEXT = {
    "zoned": pd.date_range("2020-03-28", periods=3, tz="Europe/Paris"),
    "period": pd.period_range("2020-01", periods=3, freq="M"),
    "interval": pd.interval_range(0, 3),
    "binned": pd.cut([1, 5, 9], 3),
    "date": [datetime.date(2020, 1, day) for day in (1, 2, 3)],
    "flag": [True, False],
    "gappy": ["a", None, "c"],
}
KEPT = {
    "naive": pd.date_range("2020-01-01", periods=3),
    "duration": pd.to_timedelta([1, 2, 3], "D"),
    "category": pd.CategoricalIndex(["b/c", "a", "é"]),
    "replicate": [7, 8, 9],
    "level": [0.5, 1.5],
}
TUPLES = {
    "multi": pd.MultiIndex.from_product([["north"], [1, 2]]),
    "ragged": [("north", 1), ("south", 1, 2)],
}
ESTIMATORS = {
    "estimate": lambda build: pmu.estimate(build(), **QUICK),
    "multilevel": lambda build: pmu.estimate_multilevel(lambda _: build(), finest_level=0, **QUICK),
}
each_estimator = pytest.mark.parametrize("estimator", ESTIMATORS.values(), ids=ESTIMATORS)


def labelled_model():
    coords = AS_TEXT | KEPT | TUPLES
    with pm.Model(coords=coords) as model:
        x = pm.Normal("x", dims="zoned")
        pm.Normal("y", x, observed=np.ones(3), dims="period")
        pm.Data("unlabelled", np.ones(2))
        pm.Deterministic("first", x[:2])
        for dim, labels in coords.items():
            pm.Data(f"data_{dim}", np.ones(len(labels)), dims=dim)
            pm.Deterministic(f"x_{dim}", x[: len(labels)], dims=dim)
    return model


@each_estimator
def test_any_labels_survive_the_run_and_its_file(estimator, tmp_path):
    with az.rc_context({"data.index_origin": 1}):
        fit = estimator(labelled_model)
    fit.to_netcdf(tmp_path / "fit.nc")
    saved = xr.load_datatree(tmp_path / "fit.nc")
    for group in ("estimate", "mcse", "replicates", "posterior", "constant_data"):
        for dim, labels in (AS_TEXT | KEPT).items():
            assert list(fit[group].indexes[dim]) == list(labels)
        for dim in AS_TEXT:
            assert list(saved[group][dim]) == list(map(str, fit[group].indexes[dim]))
        for dim, labels in KEPT.items():
            assert list(saved[group].indexes[dim]) == list(labels)
        assert list(saved[group]["multi"]) == ["(north, 1)", "(north, 2)"]
        assert list(saved[group]["ragged"]) == ["(north, 1)", "(south, 1, 2)"]
    mean = fit.replicates["x_replicate"].mean("__replicate__")
    xr.testing.assert_allclose(mean, fit.estimate["x_replicate"])
    assert "x_period[2020-02]" in pmu.summary(fit).index
    assert list(pmu.summary(saved)["mean"]) == list(pmu.summary(fit)["mean"])
    counted = ["estimate/first_dim_0", "constant_data/unlabelled_dim_0", "posterior/chain"]
    counted += ["sample_stats/draw", "replicates/__replicate__", "replicate_stats/__replicate__"]
    assert [int(fit[path][0]) for path in counted] == [1] * len(counted)


def test_a_dim_named_replicate_may_belong_to_the_data_alone():
    with pm.Model(coords={"replicate": list("abc")}):
        pm.Normal("y", pm.Normal("x"), observed=np.ones(3), dims="replicate")
        fit = pmu.estimate(**QUICK)
    assert abs(fit.estimate["x"] - 3 / 4) < 4 * fit.mcse["x"] + 1e-9
    assert list(fit.observed_data["replicate"]) == list("abc")


@each_estimator
@pytest.mark.filterwarnings("ignore:Duplicate dimension")
@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda x: pm.Deterministic("z", x[:, None] * x, dims=("k", "k")), "'k' twice"),
        (lambda x: pm.Data("z", np.eye(2), dims=("k", "k")), "'k' twice"),
        (lambda x: pm.Deterministic("x_dim_0", x.sum()), "'x_dim_0' twice"),
        (lambda x: pm.Deterministic("z", x[:1], dims="k"), "1 elements along 'k'"),
        (lambda x: pm.Deterministic("z", x, dims="m/s"), "'m/s'"),
        (lambda x: pm.Data("z", np.ones(2), dims="m/s"), "'m/s'"),
        (lambda x: pm.Deterministic(".", x), "cannot store"),
        (lambda x: pm.Deterministic("draw", x), "'draw'"),
    ],
)
def test_what_a_result_cannot_hold_is_refused_before_the_run(estimator, add, message, monkeypatch):
    def build():
        with pm.Model(coords={"k": ["a", "b"], "m/s": [1, 2]}) as model:
            add(pm.Normal("x", shape=2))
        return model

    monkeypatch.setattr(Run, "__enter__", lambda _: pytest.fail("The run began."))
    with pytest.raises(pmu.UnbiasedError, match=message):
        estimator(build)


def test_a_quantity_with_a_dim_of_the_chains_is_refused():
    with pm.Model(coords={"k": ["a", "b"]}):
        x = pmd.Normal("x", dims="k")
        with pytest.raises(pmu.ModelError, match="'chain' twice"):
            pmu.estimate(quantities={"z": x.rename(k="chain")}, **QUICK)
