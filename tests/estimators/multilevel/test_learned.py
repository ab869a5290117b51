"""Levels of a small solver problem: a surrogate from the coarse ones, and few fine solves."""

import functools

import numpy as np
import pytest

import pymc_unbiased as pmu
from pymc_unbiased.estimators.multilevel import learned_estimator
from tests.surrogate_problems import heads, smooth

QUIET = {"cores": 1, "random_seed": 1, "progressbar": False}


def skewed(level, x):
    """Add a second-order error that is large, and that no linear correction removes."""
    return heads(x) + (0.1 * x[..., :1] + 0.3 * x[..., 1:2] ** 2) / 4**level


def cost(level):
    return 8**level


class Levels:
    def __init__(self):
        self.problem, self.built = smooth(3), {}

    def at(self, level):
        return self.problem._replace(forward=functools.partial(skewed, level))

    def __call__(self, level):
        if level not in self.built:
            self.built[level] = self.at(level).model(shape=12)
        return self.built[level][0]

    def work(self):
        """Return the cost of the solves since the last call."""
        total = sum(cost(level) * solver.calls for level, (_, solver) in self.built.items())
        for _, solver in self.built.values():
            solver.calls = 0
        return total


@pytest.fixture(scope="module")
def levels():
    return Levels()


def errors(fit, problem):
    return abs(fit.estimate["x"].values - problem.moments()[0]) / fit.mcse["x"].values


@pytest.mark.slow
def test_the_finest_level_for_a_fifth_of_the_work(levels):
    fit = pmu.estimate_multilevel(levels, finest_level=3, cost=cost, **QUIET)
    work = levels.work()
    alone = pmu.estimate(levels(3), **QUIET)
    assert fit.attrs["evaluations"] == pytest.approx(work, abs=2)
    assert work < levels.work() / 5
    assert min(fit.attrs["ess"], alone.attrs["ess"]) > 2000
    assert errors(fit, levels.at(3)).max() < 4
    assert errors(fit, levels.at(fit.attrs["base_level"])).max() > 10
    assert fit.posterior["x"].shape == (4, 1000, 3)
    assert list(pmu.level_summary(fit).index)[-1] == 3


@pytest.mark.parametrize("drops_gaps", [False, True])
@pytest.mark.slow
def test_the_limit_needs_the_gaps(levels, monkeypatch, drops_gaps):
    if drops_gaps:
        draw = learned_estimator.draw_increments

        def without_gaps(hierarchy, learned, index, *rest):
            found = draw(hierarchy, learned, index, *rest)
            return found | {"value": found["value"] * (1e-6 if index else 1)}

        monkeypatch.setattr(learned_estimator, "draw_increments", without_gaps)
    fit = pmu.estimate_multilevel(levels, target_ess=30_000, draws=0, **QUIET)
    assert "surrogate_terms" in fit.attrs
    assert (errors(fit, levels.problem).max() > 4) == drops_gaps


def test_a_checkpoint_resumes_and_extends(levels, tmp_path):
    options = {"finest_level": 3, "cost": cost, "draws": 50, "checkpoint": tmp_path / "run"} | QUIET
    first = pmu.estimate_multilevel(levels, **options)
    assert pmu.estimate_multilevel(levels, **options).estimate.equals(first.estimate)
    longer, saved = (
        pmu.estimate_multilevel(levels, replicates=600, **options),
        first.replicates["x"],
    )
    np.testing.assert_array_equal(longer.replicates["x"][: len(saved)], saved)
