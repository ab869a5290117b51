"""Compiled routines write what their graphs say, or are not used."""

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import NUMBA

from pymc_unbiased import ModelError
from pymc_unbiased.model import compiler

X = pt.dvector("x", shape=(3,))
AT = np.array([0.5, -1.0, 2.0])


def run(routine, size):
    destination = np.full(size, np.nan)
    routine(AT, destination)
    return destination


@pytest.mark.parametrize("mode", [compiler.FAST_MODE, NUMBA], ids=["fast", "stock"])
def test_outputs_of_every_layout_are_stored(mode):
    data = np.arange(300.0).reshape(3, 100).T
    outputs = [(((X - 1) ** 2).sum(), 0, 1), (pt.outer(X, X[:2]).T, 1, 6), ((data @ X)[::50], 7, 2)]
    expected = [((AT - 1) ** 2).sum(), *np.outer(AT, AT[:2]).T.ravel(), *(data @ AT)[::50]]
    np.testing.assert_allclose(run(compiler.Routine({X: 0}, outputs, mode), 9), expected)


def test_an_output_of_the_wrong_size_is_refused():
    with pytest.raises(ModelError, match="changes its shape"):
        run(compiler.Routine({X: 0}, [(X[X > 0], 0, 3)]), 3)


def test_a_wrong_rewrite_is_caught(monkeypatch):
    optimise = compiler._optimise

    def faulty(inputs, outputs, mode):
        return optimise(inputs, outputs if mode is NUMBA else [1.001 * x for x in outputs], mode)

    monkeypatch.setattr(compiler, "_optimise", faulty)
    routine = compiler.checked_routine({X: 0}, [(pt.exp(X), 0, 3)], {X: AT})
    np.testing.assert_allclose(run(routine, 3), np.exp(AT))
