"""No index is followed outside its array."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import pymc_unbiased as pmu
from pymc_unbiased.compiler import graphs
from pymc_unbiased.compiler.routine import Routine
from pymc_unbiased.core.target import POINT
from pymc_unbiased.model.reading import read_model

CODES = np.array([1, 2, 3, 3])
TABLE = pt.constant([0.0, 1.0, 3.0], name="table")
RUN = {"cores": 1, "random_seed": 0, "progressbar": False}


def scan(*arguments, **options):
    return pytensor.scan(*arguments, **options, return_updates=False)


USES = {
    "read": lambda b, i: b[i],
    "second axis": lambda b, i: pt.outer(pt.ones(5), b)[:, i],
    "one number": lambda b, i: b[i[-1]],
    "set": lambda b, i: b[i].set(1.0),
    "increment": lambda b, i: pt.zeros(3)[i].inc(b[0]),
    "scan": lambda b, i: scan(lambda j, a, b: a + b[j], i, b[0], b),
    "batched": lambda b, i: pt.vectorize(lambda row, j: row[j], "(n),()->()")(b[None], i),
}


@pytest.fixture
def nothing_compiles(monkeypatch):
    monkeypatch.delattr(Routine, "checked")


@pytest.mark.usefixtures("nothing_compiles")
@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("kind", [pm.Potential, pm.Deterministic])
def test_codes_from_one_are_refused(use, kind):
    with pm.Model(coords={"group": list("abc")}):
        kind("y", USES[use](pm.Normal("b", dims="group"), pm.Data("codes", CODES)).sum())
        for call in (pmu.estimate, lambda: pm.sample(step=pmu.Langevin(), **RUN)):
            with pytest.raises(pmu.ModelError, match=r"'y' has .* 3 of .*'codes'.* 1-based"):
                call()


@pytest.mark.usefixtures("nothing_compiles")
def test_constants_are_refused_in_priors_quantities_and_levels():
    def build(level=0, codes=(0, -4)):
        with pm.Model(coords={"group": list("abc")}) as model:
            pm.Normal("x", pm.Normal("b", dims="group")[list(codes)], 1 + 2.0**-level)
        return model

    with pytest.raises(pmu.ModelError, match=r"'x' has .* -4 .* from 0 to 2"):
        pmu.estimate(build())
    with pytest.raises(pmu.ModelError, match=r"'x' has .* 1-based"):
        pmu.estimate(build(codes=(1, 2, 3)))
    with pytest.raises(pmu.ModelError, match=r"'x' has .* -4 "):
        pmu.estimate_multilevel(build)
    model = build(codes=(0, -3))
    with pytest.raises(pmu.ModelError, match=r"'q' has .*'b'"):
        pmu.estimate(model, quantities={"q": model["b"][CODES]})


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.lists(st.integers(-5, 4), min_size=2, max_size=2))
def test_exactly_the_indices_that_numpy_takes_are_taken(codes):
    x, values = pt.dvector("x"), np.array([1.0, 2.0, 4.0])
    if -3 <= min(codes) <= max(codes) < 3:
        np.testing.assert_array_equal(graphs.evaluate([x[codes]], {x: values})[0], values[codes])
    else:
        with pytest.raises(pmu.ModelError, match="outside the array 'x'"):
            graphs.evaluate([x[codes]], {x: values})


@pytest.mark.parametrize(
    ("use", "backend"),
    [("read", "fused"), ("increment", "pytensor"), ("scan", "fused"), ("batched", "fused")],
)
@pytest.mark.slow
def test_compiled_code_stays_inside(use, backend):
    b, i = pt.dvector("b", shape=(3,)), pt.dvector("i", shape=(2,))
    output = USES[use](b, i.astype("int64")).sum()
    routine, found = Routine({b: 0, i: 3}, [(output, 0, 1)], backend=backend), np.zeros(1)
    routine(np.array([1.0, 2, 4, -3, 2]), found)
    assert found == {"increment": 2, "scan": 8}.get(use, 5)
    for far in (3, -4, 1e15, 1e300):
        with pytest.raises(pmu.ModelError, match=r"'i'.* falls outside"):
            routine(np.array([1.0, 2, 4, 0, far]), found)


def test_values_that_the_model_rules_out_have_no_density():
    with pm.Model():
        k = pm.Poisson("k", 4)
        pm.Potential("cut", pt.switch(k < 3, 0, -np.inf))
        pm.Normal("y", TABLE[k], 2, observed=1.0)
        result = pmu.estimate(**RUN)
    weights = stats.poisson.pmf(range(3), 4) * stats.norm.pdf(1, TABLE.data, 2)
    row = pmu.summary(result).loc["k"]
    assert abs(row["mean"] - np.average(range(3), weights=weights)) < 4 * row["mcse"]


def test_values_that_the_prior_allows_are_refused():
    with pm.Model():
        pm.Normal("y", TABLE[pm.Poisson("k", 1)], 2, observed=1.0)
        with pytest.raises(pmu.ModelError, match=r"prior allows.*'k'.*'table'"):
            pmu.estimate(**RUN)


def test_quantities_far_outside_the_posterior_raise():
    with pm.Model() as model:
        pm.Deterministic("entry", TABLE[pt.floor(pm.Normal("x", 1.5, 0.01)).astype(int)])
    problem = read_model(model).problem
    state = np.zeros(problem.target.state_size)
    state[POINT] = 1e12
    with pytest.raises(pmu.ModelError, match="'table'"):
        problem.routines.compiled["quantities"](state, np.zeros(2))
