"""`estimate` through its public interface."""

import functools
import subprocess
import sys
import tracemalloc

import arviz as az
import matplotlib
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr

import pymc_unbiased as pmu
from tests.exact_models import skewed
from tests.gallery.case import Case

quietly = functools.partial(pmu.estimate, random_seed=0, progressbar=False, cores=1)


@pytest.fixture(scope="module")
def case():
    return skewed()


@pytest.fixture(scope="module")
def fit(case):
    return case.estimate(0)


@pytest.fixture(scope="module")
def normal():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x"), 1, observed=pm.Data("data", np.array([1.0, 2.0, 3.0])))
    return model


def test_the_result_has_the_documented_nodes(fit):
    assert set(fit.children) >= {"estimate", "mcse", "replicates", "replicate_stats"}
    assert set(fit.children) >= {"posterior", "sample_stats", "observed_data"}
    assert list(fit.estimate["rate"].site) == ["north", "east", "south"]
    assert fit.posterior["rate"].sizes == {"chain": 4, "draw": 1000, "site": 3}
    assert fit.posterior["busy"].dtype.kind == "i"
    assert set(fit.replicate_stats) == {"meeting_time", "cost"}
    assert {"format_version", "seed", "burn_in", "lag", "length", "compile_seconds"} <= {*fit.attrs}
    xr.testing.assert_allclose(fit.replicates.dataset.mean("replicate"), fit.estimate.to_dataset())


def test_the_result_survives_netcdf(fit, tmp_path):
    fit.to_netcdf(tmp_path / "fit.nc")
    xr.testing.assert_equal(xr.load_datatree(tmp_path / "fit.nc"), fit)


def test_arviz_and_pymc_take_the_result(case, fit):
    matplotlib.use("agg")
    fit = fit.copy()
    assert list(az.summary(fit).index) == list(pmu.summary(fit).index)
    assert float(az.rhat(fit, var_names="rate")["rate"].max()) < 1.01
    assert az.plot_trace(fit, var_names="rate").viz["plot"]["rate"].size == 3
    with case.model:
        predicted = pm.sample_posterior_predictive(fit, random_seed=0, progressbar=False)
        pm.compute_log_likelihood(fit, progressbar=False)
    means = predicted.posterior_predictive["counts"].mean(("chain", "draw"))
    np.testing.assert_allclose(means, case.means["rate"], atol=0.15)
    assert -12 < az.loo(fit, var_name="counts").elpd < -3


def test_the_same_seed_gives_the_same_result(case, fit):
    xr.testing.assert_equal(case.estimate(0), fit)
    assert not case.estimate(1).estimate.equals(fit.estimate)
    unseeded = case.estimate(None)
    xr.testing.assert_equal(case.estimate(unseeded.attrs["seed"]), unseeded)


def test_var_names_limit_the_estimates_but_not_the_draws(case):
    fit = case.estimate(0, var_names="log_rate", quantities=None, draws=1500)
    assert set(fit.estimate) == {"log_rate"}
    assert set(fit.posterior) == {"rate", "share", "log_rate"}
    assert fit.posterior.sizes["draw"] == 1500


def test_no_draws(case):
    assert "posterior" not in case.estimate(0, draws=0)


def test_target_ess_sizes_the_run(case):
    for target in (30_000, 300_000):
        assert 0.7 < case.estimate(0, target_ess=target).attrs["ess"] / target < 3


def test_replicates_are_a_prefix_of_more_replicates(case):
    few, many = (case.estimate(0, replicates=count).replicates["rate"] for count in (37, 500))
    assert few.sizes["replicate"] == 37
    xr.testing.assert_equal(few, many[:37])


@pytest.mark.parametrize("budget", [10_000, 60_000])
def test_a_budget_is_kept_and_says_what_it_cost(case, budget):
    with pytest.warns(UserWarning, match="max_evaluations"):
        fit = case.estimate(0, target_ess=1e6, max_evaluations=budget)
    assert 0.7 * budget < fit.attrs["evaluations"] < 1.1 * budget
    assert abs(case.errors(fit)).max() < 4.5


def test_memory_does_not_grow_with_the_length_of_a_replicate(case):
    def peak(length):
        tracemalloc.start()
        case.estimate(0, replicates=4, length=length, draws=0)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(20_000) < 1.2 * peak(200)


def test_constants_and_unseen_events(normal):
    x = normal["x"]
    extras = {"never": x > 50, "never_float": pt.switch(x > 50, 1.0, 0.0), "constant": 0 * x + 3}
    fit, plain = quietly(normal, quantities=extras), quietly(normal)
    assert fit.replicates.sizes["replicate"] == plain.replicates.sizes["replicate"]
    assert float(fit.estimate["constant"]) == pytest.approx(3)
    assert fit.mcse["constant"] < 1e-12
    for name in ("never", "never_float"):
        assert fit.estimate[name] == 0
        assert 1e-5 < fit.mcse[name] < 2e-3


def test_a_value_too_rare_to_be_drawn_counts_in_the_error_bar():
    with pm.Model():
        loss = pm.Normal("x") + 1e7 * pm.Bernoulli("disaster", 1e-8)
        fit = quietly(quantities={"loss": loss})
    assert fit.estimate["disaster"] == 0
    assert float(fit.mcse["loss"]) == pytest.approx(0.1, rel=0.1)


@pytest.mark.filterwarnings("ignore:No safe default transform")
def test_a_point_mass_that_chains_would_miss_is_refused():
    builders = [
        lambda: pm.Censored("x", pm.Normal.dist(), 0, None),
        lambda: pm.HurdleGamma("x", psi=0.6, alpha=2, beta=1),
    ]
    for build in builders:
        with pm.Model():
            build()
            with pytest.raises(pmu.ModelError, match=r"'x' .* point mass"):
                quietly()


def test_set_data_reaches_the_next_call(normal):
    for data in ([10.0] * 9, [1.0, 2.0, 3.0]):
        pm.set_data({"data": data}, model=normal)
        fit = quietly(normal)
        assert abs(fit.estimate["x"] - sum(data) / (len(data) + 1)) < 4 * fit.mcse["x"]
        assert list(fit.observed_data["y"]) == data


def test_a_term_added_after_a_call_counts():
    with pm.Model():
        x = pm.Normal("x")
        quietly()
        pm.Potential("tilt", 2 * x)
        fit = quietly()
    assert abs(fit.estimate["x"] - 2) < 4 * fit.mcse["x"]


def test_initvals_as_users_hold_them(case):
    held = [[1, 2, 3], pd.Series([1, 2, 3]), xr.DataArray([1.0, 2.0, 3.0])]
    fits = [case.estimate(0, initvals={"rate": each}, replicates=10, draws=0) for each in held]
    by_variable = case.estimate(0, initvals=[{case.model["rate"]: held[0]}], replicates=10, draws=0)
    assert all(fit.estimate.equals(by_variable.estimate) for fit in fits)


def test_the_progress_bar_shows_tuning_and_replicates(case, capsys):
    case.estimate(0, progressbar=True)
    shown = capsys.readouterr().err
    assert "Tuning" in shown
    assert "Replicates" in shown


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"var_names": ["rat"]}, "'rat'.*'rate'"),
        ({"var_names": ["counts"]}, "not a free variable"),
        ({"var_names": [], "quantities": None}, "nothing to estimate"),
        ({"quantities": {"p": True}}, "PyTensor expression"),
        ({"quantities": [1]}, "must map names"),
        ({"quantities": {"rate": pt.ones(())}}, "already uses"),
        ({"quantities": {"a/b": pt.ones(())}}, "without '/'"),
        ({"quantities": {"chain": pt.ones(())}}, "dimension 'chain'"),
        ({"quantities": {"loose": pt.scalar("z")}}, "not a variable of the model"),
        ({"target_ess": 0}, "target_ess"),
        ({"target_ess": float("nan")}, "target_ess"),
        ({"target_ess": 1e18}, "target_ess"),
        ({"replicates": 1}, "replicates"),
        ({"replicates": 2.5}, "replicates"),
        ({"replicates": 10**12}, "limit"),
        ({"replicates": 10, "max_evaluations": 10**6}, "Give one"),
        ({"max_evaluations": 50}, "Raise it to"),
        ({"chains": 4}, "no `chains`.*target_ess"),
        ({"quiet": True}, "progressbar=False"),
        ({"draws": -1}, "draws"),
        ({"draws": 10**12}, "draws"),
        ({"lag": 0}, "lag"),
        ({"length": 0}, "length"),
        ({"burn_in": -1}, "burn_in"),
        ({"method": "magic"}, "method"),
        ({"step": pm.NUTS}, "PCN"),
        ({"initvals": {"nobody": 1}}, "'nobody'"),
        ({"initvals": {"rate": [1, 2]}}, "shapes"),
        ({"initvals": 3}, "must map"),
        ({"initvals": {"share": 1.5}}, "not finite at `initvals`.*'share'"),
        ({"initvals": {"rate": [30, 30, 30]}, "max_meeting_time": 1}, "did not meet"),
    ],
)
def test_bad_input_names_its_cause(case, options, message):
    with pytest.raises(pmu.UnbiasedError, match=message):
        case.estimate(0, **options)


def test_a_quantity_that_is_not_finite_is_named(normal):
    with pytest.raises(pmu.ModelError, match="root is not finite"):
        quietly(normal, quantities={"root": pt.sqrt(normal["x"] - 1)})


def test_unusable_models_are_refused():
    with pytest.raises(pmu.ModelError, match="no model"):
        quietly()
    with pytest.raises(pmu.ModelError, match=r"must be a pm\.Model"):
        quietly("model")
    with pytest.raises(pmu.ModelError, match="draws=1000"):
        quietly(1000)
    with pm.Model(), pytest.raises(pmu.ModelError, match="no free variables"):
        quietly()
    with pm.Model():
        pm.Exponential("wait", pm.HalfNormal("rate"), observed=-1.0)
        with pytest.raises(pmu.ModelError, match="'wait' gives -inf"):
            quietly()


def test_random_densities_are_refused_at_once():
    data = np.arange(100.0)
    with pm.Model():
        batch = pm.Minibatch(data, batch_size=10)
        pm.Normal("y", pm.Normal("x"), observed=batch, total_size=100)
        with pytest.raises(pmu.ModelError, match="'y' is random"):
            quietly()
    with pm.Model():
        pm.Simulator(
            "y", lambda rng, x, size: rng.normal(x, size=size), pm.Normal("x"), observed=data
        )
        with pytest.raises(pmu.ModelError, match="'y' is random"):
            quietly()


@pytest.mark.slow
def test_the_quickstart_prints_the_same_estimates_in_any_process():
    def table(hash_seed):
        command = ["env", f"PYTHONHASHSEED={hash_seed}", sys.executable, "examples/quickstart.py"]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return printed[printed.index("Unbiased") :]

    first = table(1)
    assert "risk_at_31F" in first
    assert table(2) == first


def regression(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 8))
    y = x @ rng.normal(size=8) + rng.normal(size=rows)
    with pm.Model() as model:
        # A Normal would be reduced to its sufficient statistics, and cost nothing.
        pm.Potential("y", -((y - x @ pm.Flat("beta", shape=8)) ** 2) / 2)
    return Case(model, {"beta": np.linalg.lstsq(x, y)[0]})


def test_a_costly_density_is_evaluated_less_and_still_meets_its_target():
    cheap, costly = regression(100), regression(40_000)
    fit = costly.estimate(0)
    assert fit.attrs["evaluations"] < cheap.estimate(0).attrs["evaluations"]
    assert fit.attrs["ess"] > 2500
    assert abs(costly.errors(fit)).max() < 4
