"""Batch means, against an autoregression whose autocorrelation time is known."""

import numpy as np
import pytest
from scipy.signal import lfilter

from pymc_unbiased.tuning.mixing import batch_means, disagreement


@pytest.mark.parametrize("span", [1, 4])
def test_batch_means_give_the_autocorrelation_time(span):
    series = lfilter([1], [1, -0.5], np.random.default_rng(0).normal(size=(4, 100_003, 1)), axis=1)
    time = 200 * batch_means(series, 200 // span, span).var() / series.var()
    assert time == pytest.approx(3, rel=4 * np.sqrt(2 / 2000))


def test_disagreement_is_one_for_stuck_chains_and_zero_for_a_constant():
    stuck = np.arange(4.0)[:, None] + np.zeros(11)
    assert disagreement(np.stack([stuck, 0 * stuck + 0.1], axis=-1)) == pytest.approx([1, 0])
