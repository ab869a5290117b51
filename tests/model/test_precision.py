"""Densities that are only rounding error far out in a tail."""

import numpy as np
import pymc as pm
import pytest

import pymc_unbiased as pmu
from pymc_unbiased.core.target import log_densities
from pymc_unbiased.execution.run import Run
from pymc_unbiased.model.reading import read_model
from pymc_unbiased.tuning.pilots import Pilots

QUIET = {"random_seed": 0, "cores": 1, "progressbar": False}


def log_densities_at(model, points):
    with Run(read_model(model).problem) as run:
        return log_densities(Pilots(run).evaluate(np.array(points, float)))


def test_a_vast_shape_never_gives_a_spurious_peak():
    with pm.Model() as model:
        variance = pm.Exponential("variance", 1)
        pm.Gamma("frailty", 1 / variance, 1 / variance)
    logs = -np.arange(1.0, 400)
    found = log_densities_at(model, np.column_stack([logs, 0 * logs]))
    assert found[10:25] == pytest.approx((logs[10:25] - np.log(2 * np.pi)) / 2, abs=0.01)
    assert (found[40:] == -np.inf).all()


def test_a_density_that_switches_to_its_limit_keeps_its_tail():
    with pm.Model() as model:
        pm.NegativeBinomial("y", mu=3, alpha=pm.LogNormal("alpha", 0, 30), observed=[2, 4])
    assert np.isfinite(log_densities_at(model, [[40.0], [90.0]])).all()


def test_mass_at_such_shapes_is_refused():
    with pm.Model():
        pm.StudentT("y", nu=pm.LogNormal("nu", 20, 10), observed=[0.3, -0.5, 1.1])
        with pytest.raises(pmu.UnreliableEstimateError, match="shape parameter of 'y'"):
            pmu.estimate(**QUIET)
