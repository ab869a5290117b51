"""Log densities and gradients against PyTensor's own, near the mode and far out of range."""

import numpy as np
import pymc as pm
import pytest
from pytensor.compile.mode import NUMBA, Mode

from pymc_unbiased.model.rewrites import FAST_MODE
from tests.benchmarks.density import density_graph
from tests.benchmarks.models import FURTHER_MODELS

# The same stabilised graph as the Numba mode's, without the wait for Numba.
INTERPRETED = Mode("py", "fast_run").excluding("fusion", "inplace", "BlasOpt")


def constrained():
    """Without transforms, most points fail a parameter check."""
    y = np.random.default_rng(0).normal(size=20)
    with pm.Model() as model:
        scale = pm.HalfNormal("scale", default_transform=None)
        p = pm.Beta("p", 2, 2, default_transform=None)
        pm.StudentT("y", nu=4 * scale, sigma=scale, observed=y)
        pm.Bernoulli("sign", p ** abs(y), observed=y > 0)
    return model


def mixtures():
    y = np.random.default_rng(0).normal(size=20)
    with pm.Model() as model:
        centres = pm.Normal("centres", shape=3)
        pm.NormalMixture("y", pm.Dirichlet("weights", np.ones(3)), centres, sigma=1, observed=y)
        pm.TruncatedNormal("size", centres[0] * y, 1, lower=0, observed=abs(y))
    return model


@pytest.mark.parametrize(
    ("build", "reference"),
    [(constrained, NUMBA), *((build, INTERPRETED) for build in [mixtures, *FURTHER_MODELS])],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_one_kernel_agrees_with_pytensor(build, reference):
    point, outputs, start = density_graph(build())
    ours, theirs = (pm.pytensorf.compile([point], outputs, mode=m) for m in (FAST_MODE, reference))
    assert [str(node.op) for node in ours.maker.fgraph.apply_nodes] == ["Kernel"]
    rng = np.random.default_rng(0)
    values = [start + spread * rng.normal(size=start.size) for spread in [0, 0.1, 0.3] * 2]
    values += [np.full(start.size, far) for far in (-1.5, 800, np.inf, np.nan)]
    for value in values:
        with np.errstate(all="ignore"):
            (logp, gradient), (expected, expected_gradient) = ours(value), theirs(value)
        np.testing.assert_allclose(logp, expected, rtol=1e-11)
        if np.isfinite(expected) or reference is NUMBA:
            np.testing.assert_allclose(gradient, expected_gradient, rtol=1e-9, atol=1e-9)
