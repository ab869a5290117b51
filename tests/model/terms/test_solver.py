import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_unbiased as pmu
from tests.steps.inverse_problems import Counted, errors_in_mcse, linear_posterior, sample, total

QUIET = {"cores": 1, "random_seed": 1, "progressbar": False}


def evaluated(variable):
    return variable.eval(mode="FAST_COMPILE")


@pytest.fixture(scope="module")
def pair():
    """A standard normal, and a solver of two values that tests can exchange."""
    forward = Counted(None)
    with pm.Model() as model:
        seen = pmu.Solver("seen", forward, pm.Normal("u"), shape=2)
        pm.Poisson("y", pm.math.switch(seen[0] > 100, 1, 2), observed=1)
    return model, forward


@pytest.mark.slow
def test_likelihoods_of_every_kind_and_what_follows_a_run():
    matrix, data = np.array([[1.0, 0.5], [0.2, -1.0]]), np.array([1.0, -2.0])
    covariance, counts, readings = np.array([[1, 0.5], [0.5, 1]]), [3, 6, 4], [0.3, 1.5, 0.9, 0.1]

    class Simulator:
        calls = 0

        def run(self, u, rate, level):
            self.calls += 1
            return {"pair": list(matrix @ u), "rate": rate, "level": level, "spare": [[1, 2, 3]]}

    simulator = Simulator()
    with pm.Model(coords={"side": ["left", "right"]}):
        unknowns = pm.Normal("u", 1, shape=2), pm.Gamma("rate", 2, 1), pm.Normal("level")
        out = pmu.Solver("f", simulator.run, *unknowns, dims={"pair": "side"})
        pm.MvNormal("y", out["pair"], covariance, observed=data)
        pm.Poisson("counts", out["rate"], observed=counts)
        pm.Normal("readings", out["level"], pm.LogNormal("noise", 0, 0.3), observed=readings)
        simulator.calls = 0
        fit = pmu.estimate(**QUIET)
        assert simulator.calls < 1.05 * fit.attrs["evaluations"]
        result = sample(pmu.PCN(), 2000)
        pm.sample_posterior_predictive(result, extend_inferencedata=True, progressbar=False)
        pm.compute_log_likelihood(result, progressbar=False)

    root = np.linalg.inv(np.linalg.cholesky(covariance))
    levels, logs = np.meshgrid(np.linspace(-4, 4, 201), np.linspace(-2, 2, 201))
    weights = stats.norm.pdf(readings, levels[..., None], np.exp(logs)[..., None]).prod(axis=-1)
    weights *= stats.norm.pdf(levels) * stats.norm.pdf(logs, 0, 0.3)
    exact = {
        "u": linear_posterior(root @ matrix, 1, root @ data, np.ones(2), np.eye(2))[0],
        "f_rate": 15 / 4,
        "f_level": np.average(levels, weights=weights),
        "noise": np.average(np.exp(logs), weights=weights),
    }
    for name, mean in exact.items():
        assert abs(errors_in_mcse(result.posterior[name], mean)).max() < 4, name
        assert abs((fit.estimate[name] - mean) / fit.mcse[name]).max() < 4, name
    assert result.posterior["f_pair"].dims[-1] == fit.estimate["f_pair"].dims[-1] == "side"
    np.testing.assert_allclose(fit.estimate["f_spare"], [[1, 2, 3]])
    assert abs(result.posterior_predictive["counts"].mean() - 15 / 4) < 0.2
    expected = stats.poisson.logpmf(counts, result.posterior["rate"].values[..., None])
    np.testing.assert_allclose(result.log_likelihood["counts"], expected)
    assert np.isfinite(az.loo(result, var_name="counts").elpd)


@pytest.mark.parametrize("failure", [np.nan, [1.0, np.nan]])
@pytest.mark.slow
def test_nan_is_zero_density_and_is_counted(pair, failure):
    model, forward = pair
    failed = []
    forward.function = lambda u: failed.append(u) or failure if u > 0.5 else [u, u]
    with model:
        result = sample(pmu.PCN(), 2000)
        assert total(result, "n_failures") == len(failed) > 100
        failed.clear()
        forward.calls = 0
        fit = pmu.estimate(**QUIET)
    mean = stats.truncnorm(-np.inf, 0.5).mean()
    assert result.posterior["u"].max() <= 0.5
    assert abs(errors_in_mcse(result.posterior["u"], mean)).max() < 4
    assert abs(fit.estimate["u"] - mean) < 4 * fit.mcse["u"]
    assert fit.attrs["failure_rate"] == pytest.approx(len(failed) / forward.calls, rel=0.1)


@pytest.mark.parametrize(
    ("late", "message"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: [1.0], r"the shape \(1,\) in place of \(2,\)"),
        (lambda: np.ones((2, 1)), r"the shape \(2, 1\)"),
        (lambda: None, "None in place of real numbers"),
        (lambda: np.array([1j, 2]), "in place of real numbers"),
    ],
)
def test_a_fault_stops_the_run_and_shows_the_point(pair, late, message):
    model, forward = pair
    forward.function = lambda u: late() if u > 1 else [u, u]
    for run in (lambda: sample(pmu.PCN()), lambda: pmu.estimate(**QUIET)):
        with model, pytest.raises(pmu.ModelError, match=f"'seen'.*{message}.*given u=") as caught:
            run()
        assert caught.value.inputs[0] > 1
        assert repr(float(caught.value.inputs[0]))[:12] in str(caught.value)


def test_a_fault_in_a_worker_shows_the_point(pair):
    model, forward = pair
    forward.function = lambda u: 1 / 0 if u > 1 else [u, u]
    with model, pytest.raises(Exception, match=r"ZeroDivisionError.*given u=\d"):
        sample(pmu.PCN(), cores=2)


@pytest.mark.parametrize(
    "result",
    [[3, 4], (3.0, 4), np.array([3, 4]), np.float32([3, 4]), pd.Series([3, 4]), np.arange(5.0)[3:]],
)
def test_results_are_read_whatever_their_type(result):
    with pm.Model():
        output = pmu.Solver("f", lambda u: result, pm.Normal("u"))
    assert output.type.shape == (2,)
    np.testing.assert_array_equal(evaluated(output), np.array([3.0, 4.0]), strict=True)


@pytest.mark.slow
def test_arguments_keep_their_types_and_may_be_overwritten():
    seen = []

    def forward(u, count, table, number):
        seen.append((u.shape, count.dtype.kind, table.tolist(), number))
        total, u[:], table[:] = u.sum() + count, 0, 0
        return total

    with pm.Model():
        u, count = pm.Normal("u", shape=(2, 3)), pm.Poisson("count", 3)
        pm.Normal("y", pmu.Solver("f", forward, u, count, [[1, 2]], 0.1), observed=2.0)
        draws = sample(pmu.ExactMH(), 100, 50).posterior
    assert set(map(repr, seen)) == {repr(((2, 3), "i", [[1, 2]], np.float64(0.1)))}
    np.testing.assert_allclose(draws["f"], draws["u"].sum(["u_dim_0", "u_dim_1"]) + draws["count"])


@pytest.mark.slow
def test_chained_solvers_skip_a_failure_and_predict_new_data():
    def second(u, places):
        assert np.isfinite(u)
        return u * places

    with pm.Model():
        places = pm.Data("places", [1.0, 2.0])
        first = pmu.Solver("first", lambda u: 2 * u if u < 1 else np.nan, pm.Normal("u"))
        line = pmu.Solver("line", second, first, places, shape=places.shape)
        pm.Normal("y", line, 4, observed=[1.0, 2.0], shape=places.shape)
        result = sample(pmu.PCN(), 100, 100)
        pm.set_data({"places": [1.0, 2.0, 3.0]})
        new = pm.sample_posterior_predictive(result, var_names=["line"], progressbar=False)
    assert total(result, "n_failures") > 0
    np.testing.assert_allclose(new.posterior_predictive["line"][..., 2], 6 * result.posterior["u"])


@pytest.mark.slow
def test_a_few_solver_inputs_among_many_with_gradients():
    forward = Counted(lambda x: 2 * x)
    with pm.Model():
        pm.Normal("y", pmu.Solver("twice", forward, pm.Normal("x")), 2, observed=2.0)
        pm.Normal("z", pm.Normal("others", shape=12), observed=np.ones(12))
        fit = pmu.estimate(**QUIET)
    for name, mean in (("twice", 1.0), ("others", 0.5)):
        assert abs((fit.estimate[name] - mean) / fit.mcse[name]).max() < 4
    assert forward.calls < 1.05 * fit.attrs["evaluations"]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((1.0,), {}, "a function"),
        ((np.sum, "text"), {}, "Input 1"),
        ((np.sum, 1.0), {"shape": -1}, "`shape`"),
        ((np.sum, 1.0), {"shape": {"a": 1}, "dims": "side"}, "both be dicts"),
        ((np.sum, 1.0), {"dims": "nowhere"}, "no coords|do not fit"),
        ((np.ones, 3), {"shape": 3, "dims": "side"}, "do not fit"),
        ((lambda: np.nan,), {}, "give `shape`"),
    ],
)
def test_bad_solvers_are_refused(arguments, options, message):
    with pm.Model(coords={"side": [0, 1]}), pytest.raises(pmu.UnbiasedError, match=message):
        pmu.Solver("f", *arguments, **options)
