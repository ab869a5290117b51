"""Compiled routines write what their graphs say."""

import numpy as np
import pytensor.tensor as pt
import pytest

from pymc_unbiased import ModelError
from pymc_unbiased.compiler import translation
from pymc_unbiased.compiler.routine import Routine

X = pt.dvector("x", shape=(3,))
AT = np.array([0.5, -1.0, 2.0])


def run(routine, size):
    destination = np.full(size, np.nan)
    routine(AT, destination)
    return destination


@pytest.mark.parametrize("backend", ["fused", "pytensor"])
def test_outputs_of_every_layout_are_stored(backend):
    data = np.arange(300.0).reshape(3, 100).T
    outputs = [(((X - 1) ** 2).sum(), 0, 1), (pt.outer(X, X[:2]).T, 1, 6), ((data @ X)[::50], 7, 2)]
    expected = [((AT - 1) ** 2).sum(), *np.outer(AT, AT[:2]).T.ravel(), *(data @ AT)[::50]]
    np.testing.assert_allclose(run(Routine({X: 0}, outputs, backend=backend), 9), expected)


@pytest.mark.parametrize("backend", ["fused", "pytensor"])
def test_outputs_of_every_type_leave_their_neighbours_alone(backend):
    weights = np.linspace(0, 1, 300)
    outputs = [X > 0, X, (3 * X).astype("int8"), pt.constant([7, 8]), X[0].astype("float32")]
    outputs += [pt.exp(weights * X[2]).cumsum()[-1]] * 2
    starts, sizes = (1, 4, 7, 11, 13, 14, 15), (3, 3, 3, 2, 1, 1, 1)
    routine = Routine({X: 0}, list(zip(outputs, starts, sizes, strict=True)), backend=backend)
    total = np.exp(2 * weights).sum()
    expected = [np.nan, 1, 0, 1, *AT, 1, -3, 6, np.nan, 7, 8, 0.5, total, total, np.nan]
    np.testing.assert_allclose(run(routine, 17), expected)


def test_a_graph_that_is_fused_whole_needs_no_code_from_pytensor(monkeypatch):
    monkeypatch.delattr(translation, "numba_funcify_ensure_cache")
    inputs = {pt.dscalar(): index for index in range(3)}
    outputs = [(pt.exp(x), 2 - index, 1) for x, index in inputs.items()]
    np.testing.assert_allclose(run(Routine(inputs, outputs), 3), np.exp(AT[::-1]))


def test_an_output_of_the_wrong_size_is_refused():
    with pytest.raises(ModelError, match="changes its shape"):
        run(Routine({X: 0}, [(X[X > 0], 0, 3)]), 3)
