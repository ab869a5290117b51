"""Small solver problems through `estimate`: right answers, from few solves, in wide batches."""

import contextlib
import math
import time
from concurrent.futures import ThreadPoolExecutor

import arviz as az
import numpy as np
import pymc as pm
import pytest
from pymc.sampling.parallel import ParallelSamplingError

import pymc_unbiased as pmu
from pymc_unbiased.estimators import surrogate
from pymc_unbiased.model.reading import read_model
from pymc_unbiased.tuning.surrogate import learning, polynomial, proposals
from pymc_unbiased.tuning.surrogate.tails import Tails
from tests.benchmarks.surrogate import longest_sequence
from tests.steps.inverse_problems import Counted, effective_sizes, sample
from tests.surrogate_problems import (
    FAILING,
    KINK,
    PLATEAU,
    RIDGE,
    TWO_MODES,
    heads,
    rounding,
    smooth,
)

QUIET = {"cores": 1, "random_seed": 1, "progressbar": False}
SMOOTH = smooth()


@pytest.fixture(scope="module")
def small():
    return SMOOTH.model()


def counted(model, solver, **options):
    solver.calls = 0
    fit = pmu.estimate(model, **QUIET | options)
    assert fit.attrs["evaluations"] == solver.calls
    return fit


def errors(fit, problem):
    return abs(fit.estimate["x"].values - problem.moments()[0]) / fit.mcse["x"].values


def test_a_thousand_solves_give_the_usual_precision(small):
    fit = counted(*small, draws=0)
    assert fit.attrs["evaluations"] < 1000
    assert fit.attrs["ess"] > 2500
    assert errors(fit, SMOOTH).max() < 4
    assert (
        counted(*small, draws=0, target_ess=100).attrs["evaluations"]
        < 0.7 * fit.attrs["evaluations"]
    )


def test_the_default_call_has_a_whole_table(small):
    fit = counted(*small)
    assert fit.attrs["evaluations"] < 6000
    assert fit.posterior["x"].shape == (4, 1000, 5)
    assert az.ess(fit, method="tail")["x"].min() > 1000
    table, sd = pmu.summary(fit, var_names="x"), SMOOTH.moments()[1]
    assert (abs(table["sd"] - sd) < 4 * table["mcse_sd"]).all()
    np.testing.assert_allclose(fit.posterior["seen"], heads(fit.posterior["x"].values))


def test_few_solves_wait_for_each_other(small):
    assert longest_sequence(*small, **QUIET) < 150


def test_a_budget_covers_the_draws_too(small):
    with pytest.warns(UserWarning, match="max_evaluations"):
        fit = counted(*small, max_evaluations=500, target_ess=10_000)
    assert fit.attrs["evaluations"] < 600
    assert fit.attrs["ess"] > 200
    assert 25 < fit.posterior.sizes["draw"] < 150
    assert errors(fit, SMOOTH).max() < 4


@pytest.mark.parametrize(("step", "budget"), [(None, 150), (pmu.PCN, 500)])
def test_a_hopeless_budget_is_refused_unspent(small, step, budget):
    with pytest.raises(pmu.InvalidInputError, match="Raise it to"):
        counted(*small, max_evaluations=budget, step=step)
    assert small[1].calls == 0


def test_chains_keep_to_a_budget_and_cost_less_for_a_lower_target(small):
    assert (
        counted(*small, step=pmu.PCN, max_evaluations=4000, target_ess=100).attrs["evaluations"]
        < 4800
    )
    low, usual = (counted(*small, step=pmu.PCN, draws=0, target_ess=x) for x in (100, 2500))
    assert low.attrs["evaluations"] < usual.attrs["evaluations"] / 2


@pytest.mark.parametrize(
    "problem", [KINK, TWO_MODES, FAILING, RIDGE], ids=["kink", "modes", "failing", "ridge"]
)
@pytest.mark.slow
def test_solvers_that_no_one_polynomial_fits(problem):
    fit = counted(*problem.model(), draws=0)
    assert "surrogate_terms" in fit.attrs
    assert errors(fit, problem).max() < 4
    assert (fit.attrs["failure_rate"] > 0.01) == (problem is FAILING)


@pytest.mark.parametrize("is_probed", [True, False])
@pytest.mark.slow
def test_a_far_plateau_is_found_only_by_probing_the_tails(monkeypatch, is_probed):
    if not is_probed:
        monkeypatch.setattr(learning, "probe_tails", lambda pilots, *_: Tails(none, [], False))
    model, mean = PLATEAU.model()[0], PLATEAU.moments()[0][0]
    none = np.empty((0, read_model(model, "x").problem.target.state_size))
    scores = []
    for seed in range(8):
        with contextlib.suppress(pmu.UnreliableEstimateError):
            fit = pmu.estimate(model, var_names="x", draws=0, **QUIET | {"random_seed": seed})
            scores.append(abs(fit.estimate["x"][0] - mean) / fit.mcse["x"][0])
    assert (len(scores) == 8 and max(scores) < 4) == is_probed


@pytest.mark.parametrize("is_trusted", [False, True])
def test_a_wrong_surrogate_biases_only_a_method_that_trusts_it(small, monkeypatch, is_trusted):
    plan_batches, solved = surrogate.plan_batches, proposals.Surrogate.solved

    def spoilt(pilots, learned, *rest):
        (frame,) = learned.surrogate.frames
        frames = (frame._replace(center=frame.center + 0.4 * frame.axes[0]),)
        wrong = learned._replace(surrogate=learned.surrogate._replace(frames=frames))
        return plan_batches(pilots, wrong, *rest)

    def trusting(self, problem, proposed, states):
        found = solved(self, problem, proposed, states)
        guessed = solved(self, problem, proposed, self.consider(problem, states).states)
        return found._replace(log_weights=guessed.log_weights)

    monkeypatch.setattr(surrogate, "plan_batches", spoilt)
    if is_trusted:
        monkeypatch.setattr(proposals.Surrogate, "solved", trusting)
    fit = counted(*small, draws=0, replicates=600)
    assert (errors(fit, SMOOTH).max() > 4) == is_trusted


def test_where_none_fits_little_is_spent_before_chains_answer(monkeypatch):
    attempts, learn = [], surrogate.SurrogateEstimator.learn
    monkeypatch.setattr(
        surrogate.SurrogateEstimator, "learn", lambda *x: attempts.append(learn(*x)) or attempts[0]
    )
    problem = KINK._replace(forward=lambda x: np.tanh(3 * x), size=16, data=np.zeros(16), noise=0.7)
    fit = pmu.estimate(problem.model()[0], var_names="x", draws=0, target_ess=500, **QUIET)
    assert "surrogate_terms" not in fit.attrs
    assert attempts[0].tally[0] < 0.1 * fit.attrs["evaluations"]
    assert (abs(fit.estimate["x"]) < 4 * fit.mcse["x"]).all()


def test_a_heavy_tail_is_still_declined(small):
    with pytest.raises(pmu.UnreliableEstimateError, match="inverse"):
        counted(*small, quantities={"inverse": 1 / (small[0]["x"][4] + 0.3)}, draws=0)


def test_a_gradient_does_not_make_a_small_problem_dearer():
    matrix = np.random.default_rng(0).normal(size=(6, 40))
    problem = SMOOTH._replace(forward=matrix.__matmul__, size=40, data=np.ones(6), noise=0.1)
    vjp = Counted(lambda x, weights: weights @ matrix)
    model, solver = problem.model(vjp=vjp)
    vjp.calls, fit = 0, counted(model, solver, draws=0)
    mean = matrix.T @ np.linalg.solve(matrix @ matrix.T + 0.01 * np.eye(6), np.ones(6))
    assert fit.attrs["evaluations"] < 1500
    assert (abs(fit.estimate["x"] - mean) < 4.5 * fit.mcse["x"]).all()


def test_workers_and_checkpoints_change_nothing(small, tmp_path):
    options = QUIET | {"draws": 200}
    fit = pmu.estimate(small[0], checkpoint=tmp_path / "run", **options)
    small[1].calls = 0
    resumed = pmu.estimate(small[0], checkpoint=tmp_path / "run", **options)
    assert small[1].calls < 20
    with ThreadPoolExecutor(2) as executor:
        shared = pmu.estimate(small[0], executor=executor, **options)
    for other in (resumed, shared):
        assert other.posterior.equals(fit.posterior)
        assert other.estimate.equals(fit.estimate)
    longer = pmu.estimate(small[0], checkpoint=tmp_path / "run", replicates=200, **options)
    saved = fit.replicates["x"].values
    np.testing.assert_array_equal(longer.replicates["x"][: len(saved)], saved)


def test_a_polynomial_is_recovered_and_only_goes_straight_beyond_its_points():
    at = np.random.default_rng(0).normal(size=(60, 3))

    def exact(x):
        return np.column_stack([x[:, 0] * x[:, 1] ** 2 - x[:, 2], np.exp(x[:, 0] - x[:, 1] ** 2)])

    with np.errstate(invalid="ignore"):
        fitted = polynomial.fit_polynomial(at, exact(at), np.ones(60))
    np.testing.assert_allclose(fitted(at / 2), exact(at / 2), atol=1e-8)
    far = np.outer([10, 20, 30], np.ones(3))
    assert abs(np.diff(fitted(far)[:, 0], 2)) < 1e-6


def test_a_batched_solver_gets_whole_batches():
    sizes = []

    def forward(x):
        sizes.append(len(x))
        return heads(x)

    fit = pmu.estimate(SMOOTH.model(forward, batched=True, shape=12)[0], **QUIET)
    assert sum(sizes) == fit.attrs["evaluations"]
    assert len(sizes) < 150
    assert errors(fit, SMOOTH).max() < 4


def test_batches_with_dicts_chained_solvers_and_failures():
    def first(x, scale):
        if (x > 3.5).any():
            raise TimeoutError
        return {"scaled": scale * x, "square": x**2}

    with pm.Model():
        x = pm.Normal("x")
        parts = pmu.Solver("first", first, x, 2.0, batched=True, failures=TimeoutError)
        shifted = pmu.Solver("second", lambda x: x + 1, parts["scaled"], batched=True)
        pm.Normal("y", shifted, 0.5, observed=2.0)
        fit = pmu.estimate(draws=50, **QUIET)
        drawn = sample(pmu.PCN(), 20, 20).posterior
    assert abs(fit.estimate["x"] - 8 / 17) < 4 * fit.mcse["x"]
    for draws in (drawn, fit.posterior):
        np.testing.assert_allclose(draws["second"], 2 * draws["x"] + 1)


def test_a_batched_solver_without_the_leading_axis_is_refused():
    with pm.Model(), pytest.raises(pmu.ModelError, match="leading axis"):
        pmu.Solver("seen", lambda x: np.ones(3), pm.Normal("x"), batched=True)


@pytest.mark.parametrize(("digits", "inputs"), [(2, False), (3, False), (2, True), (3, True)])
@pytest.mark.slow
def test_rounding_does_not_break_the_differences(digits, inputs):
    with SMOOTH._replace(noise=0.03).model(rounding(digits, inputs))[0]:
        assert effective_sizes(sample(pmu.PCN()).posterior["x"]).min() > 300


def test_nor_does_it_for_a_black_box_log_likelihood():
    def log_likelihood(x):
        return round(-np.sum((heads(x.round(3)) - SMOOTH.data) ** 2) / 2 / 0.01**2, 2)

    with pm.Model():
        pm.Potential("y", pmu.Solver("seen", log_likelihood, pm.Normal("x", shape=5)))
        assert effective_sizes(sample(pmu.PCN()).posterior["x"]).min() > 300


@pytest.mark.parametrize("is_step", [False, True])
def test_parallel_solves_through_one_file_are_refused(tmp_path, is_step):
    path = tmp_path / "input"
    path.write_bytes(bytes(8))

    def forward(x):
        with path.open("r+b") as file:
            file.write(x.tobytes())
        time.sleep(0.005)
        return math.tanh(np.fromfile(path)[0])

    with pm.Model():
        pm.Normal("y", pmu.Solver("seen", forward, pm.Normal("x")), 0.1, observed=0.3)
        with pytest.raises((pmu.ModelError, ParallelSamplingError), match="fixed name"):
            sample(pmu.PCN(), cores=2) if is_step else pmu.estimate(**QUIET | {"cores": 2})
