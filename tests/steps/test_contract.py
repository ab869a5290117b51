"""What `pm.sample` expects of any step method."""

import functools

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pymc_unbiased as pmu
from tests.steps.inverse_problems import Counted, errors_in_mcse, sample, total

STEPS = {
    "PCN": pmu.PCN,
    "independence": pmu.CoupledIndependence,
    "from prior": functools.partial(pmu.CoupledIndependence, proposal="prior"),
    "ExactMH": pmu.ExactMH,
}
each_step = pytest.mark.parametrize("make", STEPS.values(), ids=STEPS)


@pytest.fixture(scope="module")
def shared():
    """Independent conjugate parts, of different shapes and scales, with a closure for a solver."""
    factor = 2.0
    forward = Counted(lambda a: {"twice": factor * a, "sum": a.sum()})
    with pm.Model() as model:
        a, b = pm.Normal("a", [1, -4], 1), pm.Gamma("b", 30, 2)
        pm.Normal("y", pmu.Solver("f", forward, a)["twice"], 2, observed=pm.Data("data", [4.0, -6]))
        pm.Poisson("count", b, observed=18)
        pm.Normal("z", pm.Bernoulli("k", 0.3), 1, observed=0.5)
    return model, forward


def check(result, a=(1.5, -3.5)):
    draws = result.posterior
    for name, mean, sd in (("a", np.array(a), 0.5**0.5), ("b", 16, 48**0.5 / 3), ("k", 0.3, None)):
        assert abs(errors_in_mcse(draws[name], mean, sd)).max() < 4.5, name
    np.testing.assert_allclose(draws["f_twice"], 2 * draws["a"].values, rtol=1e-12)
    np.testing.assert_allclose(draws["f_sum"], draws["a"].values.sum(axis=-1), rtol=1e-12)


@each_step
@pytest.mark.slow
def test_same_draws_in_any_order_reused_and_forked(shared, make):
    model, forward = shared
    with model:
        step = make([model["b"], model["a"]])
        forward.calls = 0
        first = sample(step)
        # PyMC solves once for each chain, to learn the shapes of its trace.
        assert forward.calls == total(first, "n_evaluations") + 2
        assert first.sample_stats["n_evaluations"].max() == 1
        again = sample(step)
        forward.calls = 0
        forked = sample(make([model["a"], model["b"]]), cores=2, mp_ctx="fork")
        assert forward.calls == 2
    check(first)
    for other in (again, forked):
        xr.testing.assert_equal(first.posterior.to_dataset(), other.posterior.to_dataset())
        xr.testing.assert_equal(first.sample_stats.to_dataset(), other.sample_stats.to_dataset())


@pytest.mark.slow
def test_spawn_gives_the_same_draws_and_records_without_solving(shared):
    model, forward = shared
    with model:
        steps = [
            pmu.PCN([model["a"]]),
            STEPS["from prior"]([model["b"]]),
            pmu.ExactMH([model["k"]]),
        ]
        here = sample(steps, 300, 100)
        forward.calls = 0
        spawned = sample(steps, 300, 100, cores=2, mp_ctx="spawn")
    assert forward.calls == 2
    check(here)
    xr.testing.assert_equal(here.posterior.to_dataset(), spawned.posterior.to_dataset())


def test_our_steps_share_their_solves(shared):
    model, forward = shared
    with model:
        steps = [pmu.PCN([model["a"]]), pmu.ExactMH([model["k"]]), pmu.PCN([model["b"]])]
        forward.calls = 0
        result = sample(steps)
    check(result)
    assert forward.calls == total(result, "n_evaluations") + 2
    assert result.sample_stats["n_evaluations"].sum() == 2 * 1000


def test_a_wrong_argument_is_named_beside_the_right_ones(shared):
    with shared[0], pytest.raises(pmu.InvalidInputError, match=r"PCN.*`stepsize`.*`step_size`"):
        pmu.PCN(stepsize=0.3)
    with shared[0], pytest.raises(pmu.InvalidInputError, match=r"positional.*`hessian_bound`"):
        pmu.ZigZag(None, 3.0)


def test_beside_nuts_with_a_progress_bar(shared):
    model, forward = shared
    with model:
        forward.calls = 0
        result = pm.sample(
            400, tune=200, step=pmu.PCN([model["a"]], steps_per_draw=1), cores=1, random_seed=1
        )
    check(result)
    assert forward.calls < 2 * 600 + 60


@pytest.mark.slow
def test_a_step_follows_new_data(shared):
    model, _ = shared
    with model:
        step = pmu.ExactMH()
        check(sample(step))
        pm.set_data({"data": [0.0, 0.0]})
        try:
            check(sample(step), a=(0.5, -2))
        finally:
            pm.set_data({"data": [4.0, -6]})


@each_step
def test_a_saved_state_replays_and_points_are_left_alone(shared, make):
    model, _ = shared
    step, point = make([model["a"], model["b"]], model=model), model.initial_point()
    step.setup_chain(np.random.default_rng(0), 200, 0)

    def run(point, count):
        for _ in range(count):
            given = {name: value.copy() for name, value in point.items()}
            new, _ = step.step(point)
            np.testing.assert_equal(point, given)
            assert [(k, x.shape, x.dtype) for k, x in new.items()] == [
                (k, x.shape, x.dtype) for k, x in given.items()
            ]
            assert all(type(value) is np.ndarray for value in new.values())
            point = new
        return point

    point = run(point, 30)
    state, later = step.sampling_state, run(point, 100)
    step.sampling_state = state
    np.testing.assert_equal(run(point, 100), later)


def test_which_variables_a_step_takes(shared):
    model, _ = shared
    with model:
        assert [x.name for x in pmu.PCN().vars] == ["a", "b_log__"]
        assert [x.name for x in pmu.ExactMH().vars] == ["a", "b_log__", "k"]
        assert len(pmu.PCN(blocked=False).methods) == 2
        with pytest.raises(pmu.ModelError, match="'k' is discrete"):
            pmu.PCN([model["k"]])
        with pytest.raises(pmu.InvalidInputError, match="free variables"):
            pmu.PCN([model["y"]])
    with pytest.raises(pmu.ModelError, match="no model"):
        pmu.PCN()


def test_a_start_without_density_is_refused(shared):
    with shared[0], pytest.raises(pmu.ModelError, match="start of the chain: 'k' gives -inf"):
        sample(pmu.ExactMH(), initvals={"k": 2})
