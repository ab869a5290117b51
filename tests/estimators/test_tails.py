"""The judge of tails, on independent draws of known shape."""

import numpy as np
import pytest

from pymc_unbiased.estimators.tails import TailJudge, TailTest


def judged(draw, test):
    values = draw(4000)
    judge = TailJudge(values, np.median(values, axis=0), np.arange(values.shape[1]), test)
    for count in (12_000, 48_000):
        judge.add(draw(count)[:, judge.suspects])
        judge.look()
    return judge


@pytest.mark.parametrize("test", [TailTest(), TailTest(3.0, safe_support=30)])
def test_only_infinite_variances_are_heavy(test):
    rng = np.random.default_rng(0)

    def draw(n):
        light = rng.normal(size=n), rng.lognormal(size=n), rng.standard_t(4, n), rng.random(n) < 0.1
        return np.column_stack([*light, rng.pareto(1.4, n), rng.standard_cauchy(n)])

    heavy = judged(draw, test).heavy
    assert not heavy[:4].any()
    # Hill's estimate has a relative error of one over the root of the tail's length.
    np.testing.assert_allclose(heavy[4:], [1 / 1.4, 1], rtol=4 / np.sqrt(1.5 * np.sqrt(16_000)))
