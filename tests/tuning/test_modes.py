"""Which integers count as parting two modes."""

import numpy as np
import pymc as pm
import pytest

from pymc_unbiased.core.kernel_spec import Gaussian
from pymc_unbiased.execution.run import Run
from pymc_unbiased.model.reading import read_model
from pymc_unbiased.tuning.modes.geometry import switches
from pymc_unbiased.tuning.modes.optimise import LocalFit
from pymc_unbiased.tuning.pilots import Pilots


@pytest.mark.parametrize("narrow_first", [True, False])
def test_an_integer_that_chains_can_change_alone_is_no_switch(narrow_first):
    with pm.Model() as model:
        x, on = pm.Normal("x"), pm.Bernoulli("on", 0.5, shape=2)
        pm.Potential("block", -on[0] * (x / 0.01) ** 2 / 2)
    with Run(read_model(model).problem) as run:
        pilots = Pilots(run)
        states = pilots.evaluate(np.array([[0.01, 1, 1], [1.0, 0, 0]]))
        fits = [
            LocalFit(state[None], Gaussian.diagonal(np.zeros(1), np.array([scale])))
            for state, scale in zip(states, (0.01, 1.0), strict=True)
        ]
        assert switches(pilots, *fits[:: 1 if narrow_first else -1]).tolist() == [True, False]
