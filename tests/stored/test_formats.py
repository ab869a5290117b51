"""Files that were saved in every format version still open whole."""

import shutil

import numpy as np
import pytest
import xarray as xr

import pymc_unbiased as pmu
from pymc_unbiased.execution.checkpoint import FORMAT_VERSION
from tests.stored.calls import CALLS, FOLDER, REPLICATES


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def folder(request):
    return FOLDER / f"format_{request.param}"


@pytest.mark.parametrize("name", CALLS)
def test_a_stored_result_is_summarised(folder, name):
    fit = xr.load_datatree(folder / f"{name}.nc")
    means = np.concatenate([np.ravel(x.mean("replicate")) for x in fit.replicates.values()])
    np.testing.assert_allclose(pmu.summary(fit)["mean"], means)


@pytest.mark.parametrize("name", CALLS)
def test_a_stored_checkpoint_keeps_its_replicates_and_is_extended(folder, name, tmp_path):
    stored = xr.load_datatree(folder / f"{name}.nc")
    path = shutil.copy(folder / f"{name}.checkpoint", tmp_path)
    fit = CALLS[name](replicates=10 * REPLICATES, checkpoint=path)
    for variable, old in stored.replicates.items():
        np.testing.assert_allclose(fit.replicates[variable][:REPLICATES], old, rtol=1e-12)
        change = abs(fit.estimate[variable] - stored.estimate[variable])
        assert (change < 4.5 * stored.mcse[variable]).all()
