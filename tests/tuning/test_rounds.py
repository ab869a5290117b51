"""What tuning keeps between its rounds, and how it shares them out."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_unbiased as pmu
from pymc_unbiased.core.transport import WARP, one_layer
from pymc_unbiased.execution.run import Run
from pymc_unbiased.kernels.sampler import EVALUATIONS
from pymc_unbiased.tuning import tuner
from pymc_unbiased.tuning.modes.funnels import _are_drawn_back
from pymc_unbiased.tuning.transport import reparameterise
from tests.gallery import CASES


def test_a_chain_far_down_a_tail_is_told_from_one_in_a_mode():
    rng = np.random.default_rng(0)
    bulk, runs = rng.normal(size=(200, 3)), rng.normal([0, -9, 0], 1, (2, 32, 3))
    grads = [0, -9, 0] - runs
    grads[1, :, 1] = rng.normal(0.5, 0.4, 32)
    assert list(_are_drawn_back(bulk, runs, grads)) == [False, True]


def test_a_mode_stuck_deep_in_a_neck_does_not_hide_the_true_one():
    case = CASES["outlying_group"]()
    fit = case.estimate(seed=0, cores=1)
    assert fit.attrs["modes"] >= 2
    assert abs(case.errors(fit)).max() < 4.5


def test_a_long_tail_that_thins_out_is_seldom_declined():
    case = CASES["neals_funnel"]()
    declined = [np.isnan(case.errors(case.estimate(seed, cores=1))).any() for seed in range(6)]
    assert sum(declined) <= 1


@pytest.mark.parametrize(("growth", "warps"), [(reparameterise.MOST_MISFIT_GROWTH, 0), (np.inf, 1)])
def test_a_warp_that_would_bend_a_ridge_is_refused(growth, warps, monkeypatch):
    kernels, settle = [], tuner.survey_kernel
    bend = one_layer(WARP, [0], width=1.0, right=1.5)
    monkeypatch.setattr(reparameterise, "find_warps", lambda *_: bend)
    monkeypatch.setattr(reparameterise, "MOST_WARPS", 1)
    monkeypatch.setattr(reparameterise, "MOST_MISFIT_GROWTH", growth)
    monkeypatch.setattr(tuner, "survey_kernel", lambda *x: kernels.append(x[1]) or settle(*x))
    with pm.Model():
        pm.Normal("y", pm.Normal("x"), 0.3)
        pmu.estimate(replicates=20, draws=0, random_seed=0, cores=1, progressbar=False)
    assert kernels[0].transport.has(WARP) == warps


def test_a_large_run_has_a_shorter_sequence_and_stays_right(monkeypatch):
    longest, run_map = [], Run.map

    def recording(self, *arguments, **options):
        results = run_map(self, *arguments, **options)
        tallies = [x["tally"][0] if isinstance(x, dict) else x.tally for x in results]
        longest.append(max(tally[EVALUATIONS] for tally in tallies))
        return results

    monkeypatch.setattr(Run, "map", recording)
    sequences = []
    with pm.Model():
        pm.Gamma("x", [3, 5, 8], 1)
        for target in (50_000, 2_000_000):
            fit = pmu.estimate(target_ess=target, random_seed=0, cores=1, progressbar=False)
            assert abs((fit.estimate["x"] - [3, 5, 8]) / fit.mcse["x"]).max() < 4
            assert fit.posterior["x"].shape == (4, 1000, 3)
            sequences.append(sum(longest))
            longest.clear()
    assert stats.kstest(fit.posterior["x"][..., 0].values.ravel()[::4], "gamma", (3,)).pvalue > 1e-3
    assert sequences[1] < sequences[0] / 2
