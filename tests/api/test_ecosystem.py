"""What CI also runs at the lowest versions allowed, where pymc-extras is installed too."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_unbiased as pmu

DATA = np.array([-0.4, 0.2, 2.6, 3.4, 0.9, 2.2])


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean"), 1, observed=DATA)
    return model


def test_a_step_in_pm_sample(model):
    with model:
        draws = pm.sample(1000, step=pmu.RandomizedHMC(), chains=2, cores=1, random_seed=1)
    error = draws.posterior["mean"].mean() - DATA.sum() / 7
    assert abs(error) < 4 * az.mcse(draws)["mean"]


def test_a_marginalised_mixture_of_pymc_extras(tmp_path):
    extras = pytest.importorskip("pymc_extras")
    with pm.Model() as model:
        weight, gap = pm.Beta("weight", 2, 2), pm.Normal("gap", 2, 1)
        label = pm.Bernoulli("label", weight, shape=len(DATA))
        pm.Normal("y", gap * label, 1, observed=DATA)
    fit = pmu.estimate(extras.marginalize(model, ["label"]), random_seed=1, cores=1)
    fit.to_netcdf(tmp_path / "fit.nc")
    table = pmu.summary(xr.load_datatree(tmp_path / "fit.nc"))

    weight, gap = np.meshgrid(np.linspace(0, 1, 801), np.linspace(-6, 10, 801))
    density = stats.beta.pdf(weight, 2, 2) * stats.norm.pdf(gap, 2)
    for y in DATA:
        density *= weight * stats.norm.pdf(y, gap) + (1 - weight) * stats.norm.pdf(y)
    for name, grid in {"weight": weight, "gap": gap}.items():
        estimate, mcse = table.loc[name, ["mean", "mcse"]]
        assert abs(estimate - np.average(grid, weights=density)) < 4 * mcse < 0.1
