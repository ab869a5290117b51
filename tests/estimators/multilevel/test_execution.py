import collections
import pickle
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import loky
import pytest
import xarray as xr

import pymc_unbiased as pmu
from pymc_unbiased.model.levels import Levels
from tests.estimators.multilevel import hierarchies as cases
from tests.estimators.multilevel.checks import QUIET

SMALL = QUIET | {"draws": 20, "replicates": 200}


def multilevel(**options):
    return pmu.estimate_multilevel(cases.series, finest_level=2, law=0.5, **SMALL | options)


def growing(**options):
    return multilevel(method="truncation", **options)


def single(**options):
    return pmu.estimate(cases.series(1), method="truncation", **SMALL | options)


@pytest.fixture(scope="module")
def workers():
    with loky.ProcessPoolExecutor(1) as executor:
        yield executor


@pytest.mark.parametrize("run", [multilevel, growing, single])
@pytest.mark.slow
def test_a_seed_gives_one_result_wherever_it_runs(run, workers):
    here = run()
    xr.testing.assert_equal(run(executor=workers), here)
    with ThreadPoolExecutor(2) as threads:
        xr.testing.assert_equal(run(executor=threads), here)
    assert not here.equals(run(random_seed=1))


@pytest.mark.parametrize("run", [multilevel, growing, single])
def test_a_checkpoint_extends_to_the_uninterrupted_result(run, tmp_path):
    run(checkpoint=tmp_path / "run", replicates=100)
    xr.testing.assert_equal(run(checkpoint=tmp_path / "run"), run())


def test_a_checkpoint_belongs_to_its_levels(tmp_path):
    multilevel(checkpoint=tmp_path / "run")
    options = SMALL | {"checkpoint": tmp_path / "run", "law": 0.5}
    with pytest.raises(pmu.CheckpointError):
        pmu.estimate_multilevel(cases.series, finest_level=3, **options)
    with pytest.raises(pmu.CheckpointError):
        pmu.estimate_multilevel(lambda n: cases.series(n + (n > 1)), finest_level=2, **options)


def test_each_level_is_built_once_and_only_if_needed():
    calls = collections.Counter()

    def counted(level):
        calls[level] += 1
        return cases.growth(level)

    fit = pmu.estimate_multilevel(counted, finest_level=30, **QUIET)
    assert calls == dict.fromkeys(range(pmu.level_summary(fit).index[-1] + 1), 1)
    assert len(calls) < 15


def test_workers_receive_the_function_and_not_its_models():
    levels = Levels(cases.series, None, None)
    levels.problem(3)
    sent = cloudpickle.dumps(levels)
    assert len(sent) < 1000
    assert pickle.loads(sent).problem(2).estimated_names == ("first", "energy")
