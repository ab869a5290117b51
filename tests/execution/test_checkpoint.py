import resource
import signal
import sqlite3
from contextlib import closing
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import pymc_unbiased as pmu
from pymc_unbiased.execution import checkpoint
from pymc_unbiased.execution.run import Run
from pymc_unbiased.execution.seeds import stream


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run?.checkpoint"


def block(calls, plan, seed, phase, index):
    calls.append(index)
    return {"x": stream(seed, phase, index).normal(size=plan)}


def work(path, count=5, model="a", random_seed=1, function=block):
    calls = []
    with Run(
        calls, identity=lambda: {"model": model}, random_seed=random_seed, checkpoint=path
    ) as run:
        size = run.remember("plan", lambda: calls.append("plan") or {"size": np.array(2000)})
        values = [b["x"] for b in run.blocks("replicates", function, int(size["size"]), count)]
    return np.array(values), calls


def edit(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(statement)


def test_a_run_resumes_and_extends_with_the_stored_seed(path):
    work(path, 5)
    assert work(path, 3)[1] == []
    values, calls = work(path, 8, random_seed=None)
    assert calls == [5, 6, 7]
    np.testing.assert_array_equal(values, work(None, 8)[0])
    assert list(path.parent.iterdir()) == [path]


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.dictionaries(
        st.text(st.characters(codec="utf-8")),
        arrays.arrays(
            st.sampled_from([bool, "i4", ">i8", "f8", "c16", "U3"]),
            arrays.array_shapes(min_dims=0, min_side=0),
        ),
    )
)
def test_any_arrays_come_back_exactly(tmp_path_factory, saved):
    path = tmp_path_factory.mktemp("arrays") / "run"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoint, "PART_BYTES", 64)
        for compute in (lambda: saved, pytest.fail):
            with Run(None, checkpoint=path) as run:
                loaded = run.remember("plan", compute)
    assert list(loaded) == list(saved)
    for name, array in saved.items():
        np.testing.assert_array_equal(loaded[name], array, strict=True)


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda path: None, {"model": "b"}, r"model \(saved: a, now: b"),
        (lambda path: None, {"random_seed": 2}, "random_seed"),
        (lambda path: path.write_text("notes " * 100), {}, "not a checkpoint"),
        (lambda path: path.write_text("x"), {}, "not a checkpoint"),
        (lambda path: edit(path, "PRAGMA application_id = 0"), {}, "not a checkpoint"),
        (lambda path: edit(path, "CREATE VIEW v AS SELECT 1"), {}, "not a checkpoint"),
        (lambda path: edit(path, "PRAGMA user_version = 3"), {}, "format version 3"),
        (lambda path: edit(path, "UPDATE records SET data = zeroblob(8)"), {}, "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:30000]), {}, "damaged"),
    ],
)
def test_a_file_that_does_not_match_is_refused_untouched(path, spoil, options, message):
    work(path)
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(pmu.CheckpointError, match=message):
        work(path, 9, **options)
    assert path.read_bytes() == before


def test_impossible_paths_are_refused_before_any_work(tmp_path):
    with pytest.raises(pmu.CheckpointError, match="folder exists"):
        work(tmp_path / "missing" / "run")
    with pytest.raises(pmu.CheckpointError, match="not a checkpoint"):
        work(tmp_path)


@pytest.mark.parametrize("is_new", [True, False])
def test_a_checkpoint_in_use_is_refused(path, is_new):
    if not is_new:
        work(path)
    holder = Run(None, identity=lambda: {"model": "a"}, checkpoint=path, random_seed=1)
    with holder, pytest.raises(pmu.CheckpointError, match="in use"):
        work(path)
    work(path)


def test_a_run_that_saved_nothing_does_not_bar_another(path):
    with Run(None, identity=lambda: {"model": "mistyped"}, checkpoint=path):
        pass
    np.testing.assert_array_equal(work(path)[0], work(None)[0])


def test_ctrl_c_keeps_what_is_done(path):
    def interrupted(calls, *key):
        if key[-1] == 3:
            signal.raise_signal(signal.SIGINT)
        return block(calls, *key)

    with pytest.raises(KeyboardInterrupt, match="same call will resume"):
        work(path, function=interrupted)
    assert work(path)[1] == [3, 4]


def test_a_full_disk_loses_neither_the_checkpoint_nor_the_result(path):
    work(path, 5)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 20_000, limits[1]))
    try:
        with pytest.warns(RuntimeWarning, match="could not be written"):
            values, _ = work(path, 20)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    resumed, calls = work(path, 20)
    assert calls == list(range(5, 20))
    np.testing.assert_array_equal(values, resumed)


class Step(NamedTuple):
    x: np.ndarray


@pytest.mark.parametrize(("start", "repeated"), [(0.0, [2, 3]), (5.0, [0, 1, 2, 3])])
def test_an_unfinished_tuning_resumes_only_from_the_same_inputs(path, start, repeated):
    def step(calls, number, x, rng):
        calls.append(number)
        return Step(x + rng.normal())

    def tuned(path, start, fail_at=None):
        def tune():
            x = np.full(2, start)
            for number in range(4):
                if number == fail_at:
                    raise KeyboardInterrupt
                [(x,)] = run.map("Tuning", step, [(number, x, stream(1, "", number))], record=Step)
            return {"x": x}

        with Run([], checkpoint=path) as run:
            return run.remember("tuning", tune)["x"].tolist(), run.shared

    with pytest.raises(KeyboardInterrupt):
        tuned(path, 0.0, fail_at=2)
    assert tuned(path, start) == (tuned(None, start)[0], repeated)
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT name FROM records").fetchall() == [("tuning",)]
