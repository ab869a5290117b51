"""A trajectory that is halved in every burn-in lets pairs meet, and leaves no bias."""

import numpy as np
import pymc as pm
import pytest

from pymc_unbiased.core.kernel_spec import RANDOM_WALK, TRAJECTORY, Gaussian, KernelSpec, move
from pymc_unbiased.core.plan import Plan
from pymc_unbiased.estimators.lagged import run_block
from pymc_unbiased.execution.run import Run
from pymc_unbiased.model.reading import read_model
from pymc_unbiased.tuning.control_variates import no_controls
from pymc_unbiased.tuning.pilots import Pilots

SIZE = 10


@pytest.fixture(scope="module")
def problem():
    with pm.Model() as model:
        pm.Deterministic("square", (pm.Normal("x", shape=SIZE) ** 2).mean())
    return read_model(model, "square").problem


def replicates(problem, angle, walks, shortens, burn_in, length, limit=10_000, count=200):
    """Half a turn sends x to -x, which draws no pair together. A quarter forgets x."""
    table = [
        move(RANDOM_WALK, walks, step=0.1),
        move(TRAJECTORY, step=angle / 4, angle=angle, shortens=shortens),
    ]
    spec = KernelSpec.build(table, problem.sites, [Gaussian.standard(SIZE)])
    starts = Pilots(Run(problem)).evaluate(3 + np.eye(SIZE))
    plan = Plan(spec, no_controls(1), starts, burn_in, burn_in + length, length, limit, count)
    return plan, run_block(problem, plan, 0, "Replicates", 0)


def test_pairs_meet_sooner(problem):
    short, long = (replicates(problem, np.pi, 0.3, x, 10, 20)[1]["meeting_time"] for x in (1, 0))
    assert 5 * np.median(short) < np.median(long)


def test_no_bias_remains_from_a_far_start(problem):
    plan, block = replicates(problem, 0.5, 0.3, True, 2, 3, count=4000)
    values = block["values"][:, 0]
    assert np.median(block["meeting_time"]) > 3 * plan.lag
    assert abs(values.mean() - 1) < 4 * values.std() / len(values) ** 0.5 < 0.2


def test_the_limit_counts_only_the_short_trajectories(problem):
    plan, block = replicates(problem, np.pi, 0.01, True, 1, 40, limit=60)
    assert plan.waits(block["meeting_time"]).max() <= plan.limit < block["meeting_time"].max()
