"""A checkpoint is resumed by another engine, but never for another model or function."""

import shutil
import sqlite3
from contextlib import closing
from functools import partial

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import pymc_unbiased as pmu
from pymc_unbiased.estimators import lagged, single_level
from pymc_unbiased.estimators.truncation import forecast
from pymc_unbiased.execution import checkpoint, run
from tests.stored import calls
from tests.stored.calls import CALLS, FOLDER, QUIET


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run"


@pytest.fixture(scope="module")
def estimate():
    with pm.Model() as model:
        pm.Gamma("rate", 2, 1)
    return partial(pmu.estimate, model, **QUIET)


@pytest.fixture
def upgrade(monkeypatch):
    def upgrade(name="later"):
        for module in (checkpoint, run):
            monkeypatch.setattr(module, "engine", lambda: name)

    return upgrade


def refused_untouched(call, path, message):
    before = path.read_bytes()
    with pytest.raises(pmu.CheckpointError, match=message):
        call(checkpoint=path)
    assert path.read_bytes() == before


def test_another_engine_keeps_every_replicate_of_the_same_call(
    estimate, path, upgrade, monkeypatch
):
    first = estimate(checkpoint=path)["replicates"]["rate"]
    make_plan = single_level.make_plan

    def longer_plan(pilots, found, request, starts):
        plan, sizing = make_plan(pilots, found, request._replace(length=400), starts)
        return plan._replace(block_size=7), sizing._replace(fewest=20)

    upgrade()
    monkeypatch.setattr(single_level, "make_plan", longer_plan)
    assert estimate()["replicates"].sizes["replicate"] < len(first)
    resumed = estimate(checkpoint=path)
    xr.testing.assert_equal(resumed["replicates"]["rate"][: len(first)], first)
    xr.testing.assert_equal(estimate(checkpoint=path), resumed)
    longer = estimate(checkpoint=path, replicates=4 * len(first))
    assert len(np.unique(longer["replicates"]["rate"])) == 4 * len(first)
    assert abs(longer["estimate"]["rate"] - 2) < 4 * longer["mcse"]["rate"]
    assert estimate(checkpoint=path, target_ess=100_000).attrs["ess"] > 100_000


def test_replicates_of_a_wrong_engine_are_not_pooled(estimate, path, upgrade, monkeypatch):
    run_block = lagged.run_block

    def wrong_block(*arguments):
        block = run_block(*arguments)
        return block | {"values": block["values"] + 0.5}

    with monkeypatch.context() as patch:
        patch.setattr(lagged, "run_block", wrong_block)
        estimate(checkpoint=path)
    for name in ("later", "later", "still later"):
        upgrade(name)
        with pytest.raises(pmu.CheckpointError, match="cannot be pooled"):
            estimate(checkpoint=path, replicates=50)


def test_truncated_replicates_keep_their_law(path, upgrade, monkeypatch):
    call = partial(CALLS["debias"], checkpoint=path)
    first = call(target_mcse=0.05)["replicates"]["value"]
    upgrade()
    monkeypatch.setattr(forecast, "best_law", lambda *terms: 0.45 ** np.arange(60))
    longer = call(replicates=5 * len(first))
    xr.testing.assert_equal(longer["replicates"]["value"][: len(first)], first)
    assert abs(longer["estimate"]["value"] - 4 / 3) < 4 * longer["mcse"]["value"]


@pytest.mark.parametrize("version", [1, checkpoint.FORMAT_VERSION])
def test_stored_files_refuse_other_models(version, path):
    def stored(name):
        shutil.copy(FOLDER / f"format_{version}" / f"{name}.checkpoint", path)
        return path

    refused_untouched(partial(calls.events, "any"), stored("events"), "quantities")
    edited = partial(calls.solved_interest, power=1.01)
    levels = partial(pmu.estimate_multilevel, edited, draws=20, **QUIET)
    refused_untouched(levels, stored("solver_levels"), "another model")
    refused_untouched(partial(CALLS["debias"], replicates=50), stored("estimate"), "another model")
    refused_untouched(CALLS["estimate"], stored("debias"), "another model")


def test_a_solver_that_changed_only_in_the_posterior_is_refused(path):
    def estimate(slope, **options):
        with pm.Model() as model:
            x = pm.Normal("x", 0, 10)
            y = pmu.Solver("f", lambda x: x + slope * max(x - 5, 0), x)
            pm.Normal("y", y, 0.5, observed=10)
        return pmu.estimate(model, replicates=20, draws=0, **QUIET, **options)

    xr.testing.assert_equal(estimate(0, checkpoint=path), estimate(0, checkpoint=path))
    refused_untouched(partial(estimate, 0.1), path, "log density at the saved draws")


def test_a_bracketed_model_resumes_until_its_function_changes(path):
    def estimate(shift, **options):
        def forward(x, level):
            return np.array([x + shift]), np.array([2.0**-level])

        with pm.Model() as model:
            pmu.BracketedNormal("y", forward, pm.Normal("x"), sigma=1, observed=[0.3])
        return pmu.estimate(model, replicates=20, draws=0, **QUIET, **options)

    xr.testing.assert_equal(estimate(0, checkpoint=path), estimate(0, checkpoint=path))
    refused_untouched(partial(estimate, 0.01), path, "Python functions")


@pytest.mark.parametrize(
    ("noise", "edit"), [(0, {"prize": 2}), (0, {"chance": 0.0015}), (0.01, {"prize": 2})]
)
def test_a_changed_rare_branch_is_refused(path, noise, edit):
    def debias(prize=1, chance=0.001, **options):
        def increment(level, rng):
            return (noise * rng.normal() + prize * (rng.random() < chance)) / 4**level

        return pmu.debias(increment, replicates=30_000, finest_level=1, **QUIET, **options)

    xr.testing.assert_equal(debias(checkpoint=path), debias(checkpoint=path))
    refused_untouched(partial(debias, **edit), path, "increment")


@pytest.fixture(scope="module", params=[1, checkpoint.FORMAT_VERSION])
def whole(request):
    folder = FOLDER / f"format_{request.param}"
    return (folder / "debias.checkpoint").read_bytes(), xr.load_datatree(folder / "debias.nc")


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.floats(0, 1, exclude_max=True), st.integers(0, 8))
def test_a_flipped_bit_or_a_cut_is_refused_or_harmless(tmp_path_factory, whole, place, bit):
    content, path = bytearray(whole[0]), tmp_path_factory.mktemp("damaged") / "run"
    used = np.flatnonzero(content)
    place = used[int(place * len(used))]
    content[place:] = b"" if bit == 8 else bytes([content[place] ^ 2**bit]) + content[place + 1 :]
    path.write_bytes(content)
    try:
        fit = CALLS["debias"](replicates=calls.REPLICATES, checkpoint=path)
    except pmu.CheckpointError:
        assert path.read_bytes() == content
    else:
        xr.testing.assert_allclose(fit["replicates"]["value"], whole[1]["replicates"]["value"])


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM records WHERE name = 'weights'",
        "DELETE FROM records WHERE position = 3",
        "UPDATE records SET position = 999 WHERE position = 3",
        "UPDATE records SET header = '[]'",
        "DELETE FROM facts",
        "UPDATE facts SET value = NULL WHERE name = 'random_seed'",
        "UPDATE facts SET value = 'other' WHERE name = 'engine'",
        "PRAGMA user_version = 1",
    ],
)
def test_missing_or_altered_rows_are_damage(path, statement):
    call = partial(CALLS["debias"], replicates=100)
    call(checkpoint=path)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(statement)
    refused_untouched(call, path, "damaged")
