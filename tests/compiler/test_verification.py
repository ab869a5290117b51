"""Fused code that is wrong, or that cannot be shown right, is not used."""

from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
import pytest

import pymc_unbiased as pmu
from pymc_unbiased.compiler import graphs, translation
from pymc_unbiased.compiler.llvm import functions, scalars
from pymc_unbiased.compiler.llvm.expressions import where
from pymc_unbiased.compiler.routine import Routine
from pymc_unbiased.model.levels import Levels
from pymc_unbiased.model.reading import read_model

pytestmark = pytest.mark.filterwarnings("error:Our compiled code")
X = pt.dvector("x", shape=(3,))
AT = np.array([0.5, -1.0, 2.0])


def spoil(monkeypatch, operation, wrong=lambda x: 1.001 * functions.exp(x)):
    monkeypatch.setitem(scalars._OF_REALS, operation, wrong)


def simple(extra=lambda x: None):
    with pm.Model() as model:
        extra(pm.Normal("x"))
    return model


@pytest.mark.parametrize(
    ("routine", "operation", "extra"),
    [
        ("gradient", ps.Cos, lambda x: pm.Potential("p", pt.sin(x))),
        ("quantities", ps.Exp, lambda x: pm.Deterministic("d", pt.exp(x))),
    ],
)
def test_each_routine_is_checked(monkeypatch, routine, operation, extra):
    spoil(monkeypatch, operation)
    with pytest.warns(RuntimeWarning, match=f"{routine} did not pass"):
        assert read_model(simple(extra)).problem.backend == "fallback"


@pytest.mark.slow
def test_a_model_that_calls_python_is_checked_without_a_solve(monkeypatch):
    calls = []

    def solved(x):
        u = pmu.Solver("u", lambda x: calls.append(x) or 2 * x, x, shape=())
        pm.Potential("p", -pt.exp(u * np.arange(9)).sum())

    problem = read_model(simple(solved)).problem
    calls.clear()
    assert problem.backend == "mixed"
    spoil(monkeypatch, ps.Exp)
    with pytest.warns(RuntimeWarning, match="density did not pass"):
        assert cloudpickle.loads(cloudpickle.dumps(problem)).backend == "fallback"
    assert not calls


@pytest.mark.parametrize("fault", ["later point", "no number", "compiler", "interpreter"])
def test_the_check_fails_closed(monkeypatch, fault):
    match fault:
        case "later point":
            spoil(monkeypatch, ps.Exp, lambda x: where(x > 3, x, functions.exp(x)))
        case "no number":
            spoil(monkeypatch, ps.Exp, lambda x: functions.log(-functions.exp(x)))
        case "compiler":
            monkeypatch.setattr(translation, "fuse_whole", lambda *_: 1 / 0)
        case "interpreter":
            monkeypatch.setattr(graphs, "interpret", lambda *_, **__: 1 / 0)
    inputs, outputs = {X: 0}, [(pt.exp(X), 0, 3)]
    with pytest.warns(RuntimeWarning, match="did not pass"):
        routine = Routine.checked(inputs, outputs, [{X: AT}, {X: 2 * AT}])
    (found,) = routine.at({X: 2 * AT})
    np.testing.assert_allclose(found, np.exp(2 * AT))


def test_overflow_in_the_interpreter_and_nan_in_both_are_no_faults():
    outputs = [(pt.log(1 + pt.exp(900 * X)), 0, 3), (pt.sqrt(X), 3, 3)]
    assert Routine.checked({X: 0}, outputs, [{X: AT}]).backend == "fused"


def test_the_setting_holds_for_a_model_read_before_and_in_a_worker(monkeypatch):
    model = simple()
    assert read_model(model).problem.backend == "fused"
    monkeypatch.setenv("PYMC_UNBIASED_BACKEND", "pytensor")
    assert read_model(model).problem.backend == "pytensor"
    sent = cloudpickle.dumps(read_model(model).problem)
    monkeypatch.setenv("PYMC_UNBIASED_BACKEND", "off")
    assert cloudpickle.loads(sent).backend == "pytensor"
    with pytest.raises(pmu.InvalidInputError, match="PYMC_UNBIASED_BACKEND"):
        pmu.estimate(model)


def test_levels_take_the_setting_to_a_worker(monkeypatch):
    monkeypatch.setenv("PYMC_UNBIASED_BACKEND", "pytensor")
    sent = cloudpickle.dumps(Levels(lambda level: simple(), 1, None))
    monkeypatch.delenv("PYMC_UNBIASED_BACKEND")
    assert cloudpickle.loads(sent).problem(1).backend == "pytensor"


def test_models_that_differ_only_in_their_solvers_share_code_but_not_results():
    def compiled(factor):
        def solved(x):
            pm.Potential("p", pmu.Solver("u", lambda x: factor * x, x, shape=()))

        return read_model(simple(solved)).problem

    problems = [compiled(2.0), compiled(3.0)]
    routines = [problem.routines.compiled["density"] for problem in problems]
    assert routines[0]._code.fndesc.llvm_func_name == routines[1]._code.fndesc.llvm_func_name
    for problem, routine, expected in zip(problems, routines, (10, 15), strict=True):
        _, likelihood, *_ = routine.at(dict.fromkeys(problem.inputs.values(), np.array(5.0)))
        assert likelihood == expected


def test_pytensor_may_have_its_cache_off():
    def solved(x):
        pm.Normal("y", pmu.Solver("u", lambda x: 2 * x, x), observed=1.0)

    with pytensor.config.change_flags(numba__cache=False):
        assert read_model(simple()).problem.backend == "fused"
        assert read_model(simple(solved)).problem.backend == "mixed"


def test_threads_leave_pytensors_flags_alone():
    before = pytensor.config.cxx, pytensor.config.mode
    with ThreadPoolExecutor(4) as pool:
        used = pool.map(lambda m: read_model(m).problem.backend, [simple() for _ in range(8)])
        assert set(used) == {"fused"}
    assert (pytensor.config.cxx, pytensor.config.mode) == before
