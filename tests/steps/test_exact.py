import math

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_unbiased as pmu
from pymc_unbiased.core.target import LOG_PRIOR
from pymc_unbiased.execution.run import Run
from pymc_unbiased.model.reading import read_conditional
from pymc_unbiased.tuning.pilots import Pilots
from pymc_unbiased.tuning.surrogate.rounding import rounded_weights
from tests.steps.inverse_problems import (
    Counted,
    bracketed_infected,
    epidemic,
    errors_in_mcse,
    exact_tilt,
    infected,
    sample,
    tilt,
    total,
    uniform_flow,
)

QUIET = {"cores": 1, "random_seed": 1, "progressbar": False}
FLOW = uniform_flow()
HEADS = FLOW.exact([0.5, -0.5, 0.5, -0.5])
ANGLES = np.array([1.05, 1.45])


@pytest.fixture(scope="module")
def flow():
    """Groundwater flow, with a solver that tests can exchange."""
    forward = Counted(FLOW.bracketed)
    with pm.Model() as model:
        pmu.BracketedNormal("y", forward, FLOW.field.coefficients("u"), sigma=0.01, observed=HEADS)
    return model, forward


def with_solver(flow, solver, *arguments, **options):
    model, forward = flow
    forward.function = solver
    try:
        with model:
            return sample(pmu.ExactMH(), *arguments, chains=1, **options)
    finally:
        forward.function = FLOW.bracketed


def test_every_decision_is_that_of_the_exact_solution(flow):
    with flow[0]:
        step = pmu.ExactMH()
        sample(step, 1, 500, chains=1)
    tuned, start = step.sampling_state, FLOW.field.modes * [0.0]

    def path(solver):
        flow[1].function, step.sampling_state = solver, tuned
        # A fresh record, and a point of the test's own, leave nothing of the tuning's solver.
        step.sampler.states[:, step.problem.records.span] = 0
        point, seen = {"u_interval__": np.array(start)}, []
        for _ in range(20_000):
            point, _ = step.step(point)
            seen.append(point["u_interval__"])
        flow[1].function = FLOW.bracketed
        return np.array(seen)

    exact = path(lambda u, level: (FLOW.exact(u), 0.0))
    assert 0.3 < np.diff(exact[:, 0]).astype(bool).mean() < 0.9
    np.testing.assert_array_equal(path(FLOW.bracketed), exact)
    assert not np.array_equal(path(lambda u, level: (FLOW.bracketed(u, 0)[0], 0.0)), exact)


def test_few_elements_are_solved_and_none_twice(flow):
    solves = []

    def logged(u, level):
        solves.append((u.tobytes(), level))
        return FLOW.bracketed(u, level)

    result = with_solver(flow, logged, 5000)
    assert len(solves) == total(result, "n_evaluations")
    counts = result.sample_stats["n_evaluations"].values[0]
    sampling = solves[-counts.sum() :]
    assert len(set(sampling)) == len(sampling)
    levels = np.array([level for _, level in sampling])
    finest = np.maximum.reduceat(levels, counts.cumsum() - counts)
    np.testing.assert_array_equal(finest, result.sample_stats["solver_level"][0])
    assert np.sum(8 * 2**levels) < 5000 * 4096 / 20

    table = pmu.refinement_summary(result, flow[0], cost=lambda level: 8 * 2**level).loc["y"]
    assert repr(table).endswith("so the expected cost looks finite.")
    assert table.attrs["width_rate"]["y"] == pytest.approx(2, abs=0.2)
    assert (table.attrs["cost_rate"]["y"], table.attrs["finite_cost"]["y"]) == (1, "yes")
    assert table.loc[4, "reached"] == np.mean(finest >= 4)
    dear = pmu.refinement_summary(result, flow[0], cost=lambda level: 8.0**level)
    assert dear.attrs["finite_cost"] == {"y": "no"}


@pytest.mark.parametrize(
    ("solver", "message"),
    [
        (lambda u, level: (HEADS + level, 0.1), r"at level 1, which contradict \[.*from level 0"),
        (lambda u, level: (HEADS, -0.1), "reversed bounds .* at level 0"),
        (lambda u, level: (HEADS, np.nan if level else 1.0), "at level 1, which hold no number"),
        (lambda u, level: np.nan if level else (HEADS, 1.0), "failed from level 1 to level 3"),
        (lambda u, level: (HEADS, 0.1), "not halved its bracket from level 0 to level 16"),
        (lambda u, level: (HEADS[:2], 0.1), r"shape \(2,\) in place of \(3,\) at level 0"),
        (lambda u, level: HEADS, "returned 3 values"),
        (lambda u, level: (HEADS, 1 / (1 - level)), "ZeroDivisionError.* at level 1"),
    ],
)
def test_faulty_bounds_raise_with_the_point_and_the_levels(flow, solver, message):
    with pytest.raises(pmu.ModelError, match=rf"(?s)'y'.*{message}.*given u=\[") as caught:
        with_solver(flow, solver, 200, 0)
    assert caught.value.inputs[0].shape == (4,)


def test_the_finest_level_raises_rather_than_guess():
    with pm.Model():
        rate = pm.Normal("rate")
        pmu.BracketedNormal("y", tilt, rate, sigma=0.05, observed=ANGLES, finest_level=3)
        with pytest.raises(pmu.ModelError, match=r"finest level, 3, given rate=.*bias"):
            sample(pmu.ExactMH())
        with pytest.raises(pmu.ModelError, match="finest level, 3"):
            pmu.estimate(**QUIET)


def fragile(rate, level):
    """Fail everywhere above 1.4, each way in turn, and on coarse meshes above 1.25."""
    path, bound = tilt(rate, level)
    if rate < 1.25 or (rate < 1.4 and level > 1):
        return path, bound
    if level % 4 == 3:
        raise TimeoutError
    return [np.nan, (path * [1, np.inf], bound), (np.nan, np.inf)][level % 4]


@pytest.mark.slow
def test_a_point_has_no_density_only_if_finer_levels_fail_too():
    rates = np.linspace(0, 1.4, 4001)
    mean = np.average(rates, weights=stats.norm.pdf(ANGLES, exact_tilt(rates), 0.05).prod(axis=1))
    options = {"sigma": 0.05, "observed": ANGLES, "failures": TimeoutError}
    with pm.Model():
        pmu.BracketedNormal("y", fragile, pm.Uniform("rate", 0, 2), **options)
        result, fit = sample(pmu.ExactMH(), 3000), pmu.estimate(**QUIET)
        prior = pm.sample_prior_predictive(100, random_seed=1)
        with pytest.raises(pmu.ModelError, match="a solver fails"):
            sample(pmu.ExactMH(), initvals={"rate": 1.5})
    assert abs(errors_in_mcse(result.posterior["rate"], mean)).max() < 4
    assert abs(fit.estimate["rate"] - mean) < 4 * fit.mcse["rate"]
    assert total(result, "n_failures") > 0 < fit.attrs["failure_rate"]
    failed = prior.prior_predictive["y"].isnull().values
    np.testing.assert_array_equal(failed[..., 0], prior.prior["rate"] > 1.4)


def test_every_failed_solve_is_counted():
    failed = []

    def forward(x, level):
        if x > 1 or (x < -1 and level == 0):
            failed.append(level)
            return np.nan, np.inf
        return float(x), 4.0**-level

    with pm.Model() as model:
        pmu.BracketedNormal("y", forward, pm.Normal("x"), sigma=2, observed=0.0)
        step, point, counted = pmu.ExactMH(), model.initial_point(), 0
    step.setup_chain(np.random.default_rng(1), 0, 300)
    for _ in range(300):
        point, (stats,) = step.step(point)
        counted += stats["n_failures"]
    assert counted == len(failed)
    assert failed.count(0) > failed.count(2) > 0


@pytest.mark.parametrize("own", [True, False])
def test_a_bracket_as_narrow_as_rounding_is_decided(own):
    """The bounds stop at 0.001, which is a few roundings of a log density of 1e12."""

    def bounds(x, level):
        middle, slack = -1e12 * own - (x - 1) ** 2 / 2, max(4.0**-level, 5e-4)
        return middle - slack, middle + slack

    with pm.Model():
        x = pm.Normal("x")
        pmu.BracketedPotential("near", bounds, x)
        pm.Potential("far", pt.constant(0.0 if own else -1e12))
        result = sample(pmu.ExactMH(), 5000)
    assert result.sample_stats["solver_level"].max() >= 6
    assert abs(errors_in_mcse(result.posterior["x"], 0.5, 0.5**0.5)).max() < 4


@pytest.mark.slow
def test_brackets_take_few_more_solves_than_a_fixed_mesh():
    plain, bracketed = Counted(lambda rates: infected(rates, 64)), Counted(bracketed_infected)
    model, options = epidemic(bracketed), QUIET | {"draws": 0}
    fixed, fit = pmu.estimate(epidemic(plain), **options), pmu.estimate(model, **options)
    gaps = (fit.estimate["rates"] - fixed.estimate["rates"]).values
    assert np.all(abs(gaps) < 4 * np.hypot(fit.mcse["rates"], fixed.mcse["rates"]))
    assert bracketed.calls < 1.5 * plain.calls
    assert fit.attrs["evaluations"] == pytest.approx(bracketed.calls, rel=0.05)
    bracketed.calls = 0
    fit = pmu.estimate(model, max_evaluations=500, target_ess=200, **QUIET)
    assert bracketed.calls <= 600
    assert fit.attrs["ess"] > 200


def test_rounded_weights_are_unbiased_though_the_middle_of_a_bracket_is_not():
    with pm.Model() as model:
        pmu.BracketedPotential("near", series, pm.Normal("x"))
    problem = read_conditional(model, model.value_vars, gradient=False, prior_draws=False)
    with Run(problem) as run:
        states = Pilots(run).evaluate(np.repeat([[0.3], [1.7]], 4000, axis=0))
    factors = -states[:, LOG_PRIOR]
    weights, solves = rounded_weights(problem, states, factors, np.random.default_rng(0))
    weights = weights.reshape(2, -1)
    errors = weights.mean(axis=1) - np.exp([-(0.3**2), -(1.7**2)])
    assert np.all(abs(errors) < 4 * weights.std(axis=1) / math.sqrt(4000))
    assert solves < 3 * len(states)


def series(x, level):
    """Bracket -x², infinitely at first and then without nesting."""
    slack = 3.0**-level if level else math.inf
    return -x * x - slack * (2 + math.sin(5 * level)), -x * x + slack


@pytest.fixture(scope="module")
def mixed():
    """Two bracketed terms, an unknown noise scale, an integer, and a variable that feeds none."""
    with pm.Model() as model:
        rate, sigma = pm.Uniform("rate", 0, 3), pm.LogNormal("sigma", -2.5, 0.3)
        shift = pm.Bernoulli("shift", 0.4)
        pmu.BracketedNormal("y", tilt, rate, sigma=sigma, observed=ANGLES)
        pmu.BracketedPotential("near", series, rate - shift)
        pm.Normal("z", pm.Normal("free", rate), observed=2.0)
    rates, logs, shifts = np.meshgrid(np.linspace(0, 3, 601), np.linspace(-4.5, -0.5, 81), [0, 1])
    rest = stats.norm.pdf(logs, -2.5, 0.3) * np.where(shifts, 0.4, 0.6)
    rest *= np.exp(-((rates - shifts) ** 2)) * stats.norm.pdf(2, rates, 2**0.5)

    def means(paths):
        weights = rest * stats.norm.pdf(ANGLES, paths, np.exp(logs)[..., None]).prod(axis=-1)
        named = {"rate": rates, "sigma": np.exp(logs), "shift": shifts, "free": 1 + rates / 2}
        return {name: np.average(x, weights=weights) for name, x in named.items()}

    coarse = np.array([tilt(rate, 0)[0] for rate in rates[0, :, 0]])
    return model, means(exact_tilt(rates)), means(coarse[None, :, None])


@pytest.mark.slow
def test_quadrature_is_matched_where_a_coarse_mesh_is_biased(mixed):
    model, exact, coarse = mixed
    with model:
        draws, fit = sample(pmu.ExactMH(), 3000).posterior, pmu.estimate(**QUIET)
    for name, mean in exact.items():
        assert abs(errors_in_mcse(draws[name], mean)).max() < 4, name
        assert abs(fit.estimate[name] - mean) < 4 * fit.mcse[name], name
    assert abs(errors_in_mcse(draws["rate"], coarse["rate"])).max() > 12
    assert abs(fit.estimate["rate"] - coarse["rate"]) > 12 * fit.mcse["rate"]
    assert set(pmu.refinement_summary(fit, model).index.get_level_values("term")) == {"y", "near"}


@pytest.mark.slow
def test_nuts_may_move_a_variable_that_feeds_no_bracket(mixed):
    model, exact, _ = mixed
    with model:
        steps = [pm.NUTS([model["free"]]), pmu.ExactMH(["rate", "sigma", "shift"])]
        # In this order, as PyMC's NUTS keeps its tuning from a run in this process.
        forked, here = sample(steps, 600, 200, cores=2), sample(steps, 600, 200)
    np.testing.assert_array_equal(here.posterior["rate"], forked.posterior["rate"])
    for name, mean in exact.items():
        assert abs(errors_in_mcse(here.posterior[name], mean)).max() < 4, name


@pytest.mark.slow
def test_other_samplers_are_pointed_to_exact_mh(flow, mixed):
    model, refusal = mixed[0], pytest.raises(pmu.ModelError, match="ExactMH")
    for attempt in (
        lambda: pm.sample(model=flow[0], quiet=True),
        lambda: pm.NUTS(model=flow[0]),
        lambda: sample(pm.Metropolis(model=flow[0]), model=flow[0]),
        lambda: sample(pmu.ExactMH(["rate", "shift", "free"], model=model), model=model),
        lambda: sample(pmu.ExactMH(["rate", "sigma", "free"], model=model), model=model),
    ):
        with refusal:
            attempt()


def test_a_brackets_value_is_no_quantity():
    with pm.Model():
        near = pmu.BracketedPotential("near", series, pm.Normal("x"))
        with pytest.raises(pmu.ModelError, match="'twice' uses the value of 'near'"):
            pmu.estimate(quantities={"twice": 2 * near})
        pm.Potential("again", -near)
        with pytest.raises(pmu.ModelError, match="'again' uses the value of 'near'"):
            pmu.estimate()


def test_predictive_draws_are_exact_too():
    with pm.Model(coords={"time": [1, 2]}):
        pmu.BracketedNormal("y", tilt, 2.0, sigma=[0.05, 0.2], observed=ANGLES, dims="time")
        pm.Normal("unused")
        drawn = pm.sample_prior_predictive(2000, random_seed=1).prior_predictive["y"]
    assert drawn.dims == ("chain", "draw", "time")
    for values, mean, sigma in zip(drawn.values[0].T, exact_tilt(2.0), [0.05, 0.2], strict=True):
        assert stats.kstest(values, stats.norm(mean, sigma).cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    "options", [{"sigma": 0}, {"sigma": [1, 2, 3]}, {"observed": [1, np.nan]}, {"finest_level": -1}]
)
def test_bad_terms_are_refused(options):
    with pm.Model(), pytest.raises(pmu.InvalidInputError, match=next(iter(options))):
        pmu.BracketedNormal("y", tilt, pm.Normal("x"), **{"sigma": 1, "observed": ANGLES} | options)


def test_the_tilt_bound_holds():
    for rate in np.linspace(0, 3, 61):
        for level in range(8):
            path, bound = tilt(rate, level)
            assert np.all(abs(path - exact_tilt(rate)) <= bound + 1e-14)
