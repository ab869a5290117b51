"""Models that differ in any way have different digests, and a model built twice has one."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
import scipy.sparse

from pymc_unbiased.model.digest import Digester


def potential(expression):
    return lambda x, n: pm.Potential("p", expression(x, n))


def custom(n):
    return {"logp": lambda value, mu: -((value - mu) ** 2) * pt.switch(value > 50, 1 + n, 1)}


def recurrence(x, step, taps):
    start = {"initial": x, "taps": taps}
    return pytensor.scan(step, outputs_info=start, n_steps=5, return_updates=False).sum()


def long_loop(x, n):
    x = x + n
    for _ in range(1500):
        x = pt.sin(x)
    return x


def sparse(x, n):
    matrix = pytensor.sparse.as_sparse_variable(scipy.sparse.eye(3, k=n, format="csr"))
    return pytensor.sparse.structured_dot(matrix, x[:, None])


# Each adds to a model with a vector x, in one way for n = 0 and another for n = 1.
EDITS = {
    "reduction": potential(lambda x, n: (pt.all, pt.any)[n](x > 9)),
    "comparison": potential(lambda x, n: (pt.gt, pt.ge)[n](x, 9)),
    "axis": potential(lambda x, n: pt.outer(x, x**2).sum(axis=(0, None)[n])),
    "slice": potential(lambda x, n: (x[:1], x[1:])[n]),
    "mask or index": potential(lambda x, n: x[np.array([0, 1, 1], (int, bool)[n])]),
    "cast": potential(lambda x, n: x.astype(("int64", "float32")[n])),
    "set or add": potential(lambda x, n: (x[0].set, x[0].inc)[n](1)),
    "triangle": potential(lambda x, n: pt.linalg.solve_triangular(pt.outer(x, x), x, lower=n > 0)),
    "one of many numbers": potential(lambda x, n: x[0] * (np.arange(5000) == 2000 + n)),
    "step of a scan": potential(
        lambda x, n: recurrence(x, lambda a, b: (a, b)[n] - a * b, [-3, -1])
    ),
    "taps of a scan": potential(lambda x, n: recurrence(x, lambda a, b: a * b, [-3, -1 - n])),
    "long loop": potential(long_loop),
    "sparse": potential(sparse),
    "which variable": potential(lambda x, n: (x, pm.Normal("z", shape=3))[n]),
    "data": potential(lambda x, n: x * pm.Data("d", [1, 2, n])),
    "observed": lambda x, n: pm.Normal("y", x, observed=[1, 2, n]),
    "missing": lambda x, n: pm.Normal("y", x, observed=np.roll([1, 1, np.nan], n)),
    "family": lambda x, n: (pm.Laplace, pm.Logistic)[n]("y", x, 1),
    "transform": lambda x, n: pm.Normal("y", transform=pm.distributions.transforms.Interval(n, 9)),
    "truncated": lambda x, n: pm.Truncated("y", (pm.Gumbel, pm.Logistic)[n].dist(x, 1), lower=0),
    "custom density": lambda x, n: pm.CustomDist("y", x, **custom(n), observed=[1, 2, 3]),
    "custom component": lambda x, n: pm.Mixture(
        "y", [0.5, 0.5], [pm.Normal.dist(), pm.CustomDist.dist(x[0], **custom(n))], observed=1.0
    ),
    "drift": lambda x, n: pm.EulerMaruyama(
        "y", 0.1, lambda y, a: (a * y + n, 1.0), [x[0]], init_dist=pm.Normal.dist(), shape=4
    ),
    "dims": lambda x, n: (pmd.Normal, pmd.Cauchy)[n]("y", 0, pmd.HalfNormal("s"), dims="a"),
}


def digest(edit, n):
    with pm.Model(coords={"a": range(3)}) as model:
        edit(pm.Normal("x", shape=3), n)
    return Digester(model).of_model()


@pytest.mark.filterwarnings("ignore:.*(missing values|experimental)")
@pytest.mark.parametrize("name", EDITS)
def test_an_edit_changes_the_digest(name):
    assert digest(EDITS[name], 0) == digest(EDITS[name], 0) != digest(EDITS[name], 1)
