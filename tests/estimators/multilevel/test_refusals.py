import functools

import numpy as np
import pymc as pm
import pytest

import pymc_unbiased as pmu
from tests.estimators.multilevel import hierarchies as cases
from tests.estimators.multilevel.checks import QUIET, assert_agrees

# Every test sets the solver's error by level here, so that the compiled levels can be shared.
ERROR = {}


@functools.cache
def shifted(level):
    with pm.Model() as model:
        u = pm.Normal("u")
        seen = pmu.Solver("seen", lambda u: u + ERROR["at"](level), u, shape=())
        pm.Normal("y", seen, 0.5, observed=1.0)
    return model


def run(error, **options):
    ERROR["at"] = error
    return pmu.estimate_multilevel(shifted, var_names="u", **QUIET | options)


@pytest.mark.parametrize("error", [lambda n: 0.3 * (-1) ** n, lambda n: 0.5 * 2 ** (-0.3 * n)])
@pytest.mark.slow
def test_levels_that_converge_too_slowly_are_refused_with_both_rates(error):
    words = r"falls at rate -?0\.\d+ .* grows at rate [01]\.\d+.*higher order.*finest_level"
    with pytest.raises(pmu.UnreliableEstimateError, match=words) as caught:
        run(error)
    assert pmu.level_summary(caught.value.result).attrs["shrink_rate"] < 1


def test_a_finest_level_needs_no_convergence():
    assert_agrees(run(lambda n: 0.3 * (-1) ** n, finest_level=3), {"u": 0.8 * 1.3})


def test_a_late_change_before_the_finest_level_is_seen():
    assert_agrees(run(lambda n: 0.2 * (n < 5), finest_level=5), {"u": 0.8})


def test_chains_that_do_not_meet_are_refused():
    with pytest.raises(pmu.UnreliableEstimateError, match="max_meeting_time"):
        run(lambda n: 4.0**-n, step=functools.partial(pmu.PCN, step_size=0.01), max_meeting_time=2)


def test_a_level_that_is_too_large_is_named():
    def add(level):
        pm.Normal("a")
        pm.Normal("u", shape=200_000 if level else 1)

    with pytest.raises(pmu.ModelError, match=r"level 1.*100,000"):
        pmu.estimate_multilevel(built(add), finest_level=1, **QUIET)


def test_gaps_with_no_variance_are_refused():
    def add(level):
        u = pm.Normal("u")
        pm.Deterministic("ratio", u + level / u)

    with pytest.raises(pmu.UnreliableEstimateError, match="level 1 has tails too heavy"):
        pmu.estimate_multilevel(
            built(add), finest_level=1, var_names="ratio", law=0.9, replicates=5000, **QUIET
        )


def test_coarse_levels_may_be_far_from_the_limit():
    assert_agrees(run(lambda n: 20 * 8.0**-n), {"u": 0.8})


@pytest.mark.parametrize("first", [2, 5])
def test_a_level_of_nan_is_an_error(first):
    with pytest.raises(pmu.ModelError, match=f"level {first}"):
        run(lambda n: np.nan if n >= first else 2.0**-n, law=0.4, replicates=1000)


def test_a_solvers_exception_names_its_level():
    with pytest.raises((ZeroDivisionError, pmu.ModelError), match="level 2"):
        run(lambda n: 0.1 / (2 - n))


def test_a_budget_sizes_the_run_or_is_refused():
    with pytest.warns(UserWarning, match="max_evaluations"):
        fit = run(lambda n: 4.0**-n, max_evaluations=200_000, target_ess=1e7)
    assert fit.attrs["evaluations"] < 300_000
    assert_agrees(fit, {"u": 0.8})
    with pytest.raises(pmu.InvalidInputError, match="max_evaluations"):
        run(lambda n: 4.0**-n, max_evaluations=20_000)


def built(add):
    def model_at_level(level):
        with pm.Model() as model:
            add(level)
        return model

    return model_at_level


def vanishing(level):
    u = pm.Normal("u")
    if not level:
        pm.Deterministic("twice", 2 * u)


@pytest.mark.parametrize(
    ("add", "options", "words"),
    [
        (lambda n: pm.Normal("v" if n else "u"), {}, "'u' is in level 0 but not in level 1"),
        (lambda n: pm.Normal("u", shape=2**n), {}, "shape of 'u'.*Deterministic"),
        (lambda n: pm.Normal("u", shape=2**n), {"var_names": "u"}, r"'u' .*\(2,\) at level 1"),
        (lambda n: (pm.Normal("a"), pm.Normal("u", shape=9 - n)), {}, "'u'.*level 1.*only grow"),
        (lambda n: (pm.Normal("a"), pm.Normal("u", shape=(2, n + 1))), {}, "'u'.*level 1.*leading"),
        (lambda n: (pm.HalfNormal if n else pm.Normal)("u"), {}, "'u'.*transform at level 1"),
        (vanishing, {}, "'twice' is missing at level 1"),
        (lambda n: pm.Normal("u", [0, 0][n]), {}, "level 2 with IndexError.*finest_level"),
    ],
)
def test_levels_that_do_not_fit_are_named(add, options, words):
    with pytest.raises(pmu.ModelError, match=words):
        pmu.estimate_multilevel(built(add), **options, **QUIET)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"model_at_level": cases.growth(0)}, "function of the level"),
        ({"model_at_level": lambda level: None}, "must return a pm.Model"),
        ({"finest_level": -1}, "finest_level"),
        ({"cost": 2}, "`cost`"),
        ({"cost": lambda level: 0}, r"cost\(0\)"),
        ({"law": 1.5}, "`law`"),
        ({"quantities": {"p": 1}}, "Deterministic"),
        ({"method": "both"}, "`method`"),
        ({"method": "truncation", "lag": 3}, "`lag`"),
        ({"step": pmu.PCN(model=cases.growth(0))}, "class"),
        ({"var_names": "v"}, "'v'"),
    ],
)
def test_bad_arguments_are_named(options, words):
    with pytest.raises(pmu.UnbiasedError, match=words):
        pmu.estimate_multilevel(**{"model_at_level": cases.growth} | QUIET | options)


def test_a_model_on_the_context_stack_is_refused():
    with pm.Model(), pytest.raises(pmu.InvalidInputError, match="outside"):
        pmu.estimate_multilevel(built(vanishing), **QUIET)


def test_levels_that_share_a_setting_are_refused():
    setting = {}

    def shared_solver(level):
        setting["level"] = level
        end = pmu.Solver("end", lambda u: cases.euler_growth(u, setting["level"]), pm.Normal("u"))
        pm.Normal("y", end, observed=1.5)

    with pm.Model() as model:
        pm.Normal("u", pm.Data("error", 1.0))

    def shared_model(level):
        pm.set_data({"error": 2.0**-level}, model)
        return model

    for model_at_level in (built(shared_solver), shared_model):
        with pytest.raises(pmu.ModelError, match="changed when level 1 was built"):
            pmu.estimate_multilevel(model_at_level, **QUIET)
