"""The same result from `estimate` and `debias`, wherever they run and however they are stopped."""

import os
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import numpy as np
import psutil
import pymc as pm
import pytest
import xarray as xr

import pymc_unbiased as pmu
from pymc_unbiased.execution import checkpoint, dispatch, worker
from pymc_unbiased.execution.cluster import QuietExecutor
from pymc_unbiased.execution.run import Run
from tests.estimators.multilevel import hierarchies
from tests.execution.processes import after, interrupt, local_client

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
QUIET = {"random_seed": 1, "progressbar": False}


def sequence(side_effect=lambda: None, shift=1.0):
    def increment(level, rng):
        side_effect()
        return rng.normal(shift, 1) / 4**level

    return partial(pmu.debias, increment, replicates=2000, **QUIET)


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        counts = pm.Data("counts", [2, 0, 5])
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=counts)
    return model


@pytest.fixture(scope="module", params=["debias", "estimate"])
def job(request, model):
    """A call, and its result on one core."""
    call = partial(pmu.estimate, model, replicates=6000, **QUIET)
    call = call if request.param == "estimate" else sequence()
    return call, call(cores=1)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with local_client(tmp_path_factory.mktemp("dask")) as client:
        yield client


def test_cores_and_threads(job, free_workers):
    call, expected = job
    xr.testing.assert_equal(call(cores=2), expected)
    with ThreadPoolExecutor(2) as executor:
        xr.testing.assert_equal(call(executor=executor), expected)


@pytest.mark.slow
def test_dask_with_a_worker_killed_in_mid_run(job, client, monkeypatch):
    call, expected = job
    client.wait_for_workers(2)
    pids = list(client.run(os.getpid).values())
    submit, batches = dispatch.Dispatcher._submit, []

    def submit_and_kill(self, payload, *rest):
        if str(payload.value[-1]).lower() == "replicates":
            batches.append(payload)
            if len(batches) == 8:
                os.kill(pids[0], signal.SIGKILL)
        return submit(self, payload, *rest)

    monkeypatch.setattr(dispatch, "BATCH_SECONDS", 0.002)
    monkeypatch.setattr(dispatch.Dispatcher, "_submit", submit_and_kill)
    xr.testing.assert_equal(call(executor=client), expected)
    assert len(batches) > 8


def test_levels_on_dask(client):
    options = {"finest_level": 1, "law": 0.5, "replicates": 100, "draws": 10, **QUIET}
    call = partial(pmu.estimate_multilevel, hierarchies.growth, **options)
    xr.testing.assert_equal(call(executor=client), call(cores=1))


def test_a_large_object_reaches_each_dask_worker_once(client, tmp_path):
    def arrive(folder, ballast):
        with open(folder / "arrivals", "a") as log:
            log.write(f"{os.getpid()}\n")
        return len(ballast)

    class Large:
        def __reduce__(self):
            return arrive, (tmp_path, bytes(2**21))

    with Run(Large(), executor=client) as run:
        for _ in range(3):
            assert run.map("Tuning", lambda size: size, [()] * 8) == [2**21] * 8
        with pytest.raises(ZeroDivisionError, match="division by zero"):
            run.map("Tuning", lambda size: size / 0, [()])
    arrivals = (tmp_path / "arrivals").read_text().split()
    assert len(arrivals) == len(set(arrivals))
    assert set(client.run(lambda: len(worker.delivered)).values()) == {0}


def test_runs_killed_at_random_moments_resume(job, tmp_path, monkeypatch):
    call, expected = job
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_WRITES", 0)
    for number, delay in enumerate(np.random.default_rng(0).uniform(0, 0.15, 3)):
        path = tmp_path / str(number)
        resume = partial(call, cores=1, checkpoint=path)
        timers = {}

        def ready(path=path, timers=timers, delay=delay):
            return path.exists() and timers.setdefault(0, after(delay))()

        interrupt(resume, signal.SIGKILL, ready)
        xr.testing.assert_equal(resume(), expected)


def test_a_larger_run_extends_a_checkpoint(job, tmp_path):
    call, expected = job
    call(replicates=1500, checkpoint=tmp_path / "run")
    extended = call(random_seed=None, checkpoint=tmp_path / "run")
    xr.testing.assert_equal(extended["replicates"], expected["replicates"])


def test_other_data_and_other_functions_are_refused(model, tmp_path):
    estimate = partial(pmu.estimate, model, replicates=50, checkpoint=tmp_path / "a", **QUIET)
    estimate()
    pm.set_data({"counts": [2, 1, 5]}, model)
    try:
        with pytest.raises(pmu.CheckpointError, match="data"):
            estimate()
    finally:
        pm.set_data({"counts": [2, 0, 5]}, model)
    sequence()(checkpoint=tmp_path / "b")
    for call in (sequence(shift=1.001), partial(sequence(), scheme="single_term"), estimate):
        with pytest.raises(pmu.CheckpointError, match="another model"):
            call(checkpoint=tmp_path / "b")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_a_stopped_run_keeps_its_work_and_leaves_no_workers(tmp_path, free_workers, stop):
    path, stuck = tmp_path / "run", tmp_path / "stuck"
    stuck.mkdir()
    calls = []

    def hang_at_last():
        calls.append(None)
        if len(calls) > 1500:
            time.sleep(2 * checkpoint.SECONDS_BETWEEN_WRITES)
            (stuck / str(os.getpid())).touch()
            time.sleep(600)

    def both_hang():
        # The checkpoint is in use meanwhile, as seen from another process too.
        if len(os.listdir(stuck)) == 2:
            with pytest.raises(pmu.CheckpointError, match="in use"):
                sequence()(checkpoint=path)
            return True

    job = partial(sequence(hang_at_last), replicates=20_000, cores=2, checkpoint=path)
    assert interrupt(job, stop, both_hang) is not None
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT 1 FROM records WHERE name LIKE 'replicates%'").fetchone()
    xr.testing.assert_equal(sequence()(checkpoint=path), sequence()())

    def running():
        processes = psutil.process_iter(["status"])
        return {str(p.pid) for p in processes if p.info["status"] != psutil.STATUS_ZOMBIE}

    too_late = after(30)
    while running() & set(os.listdir(stuck)):
        assert not too_late()
        time.sleep(0.05)


def test_cancelling_a_dask_task_spares_one_that_is_fetched_with_it(client):
    executor = QuietExecutor(client)
    # Dask fetches waiting results together, so hold them up until one has been cancelled.
    permits = client._gather_semaphore._value
    for _ in range(permits):
        client.sync(client._gather_semaphore.acquire)
    cancelled, kept = executor.submit(abs, -1), executor.submit(abs, -2)
    too_late = after(30)
    while len(client._gather_keys or ()) < 2 and not too_late():
        time.sleep(0.01)
    cancelled.cancel()
    for _ in range(permits):
        client.loop.add_callback(client._gather_semaphore.release)
    assert kept.result() == 2
    assert client.submit(abs, -3).result() == 3


def test_dask_tasks_cancelled_as_they_finish_log_no_error(client, caplog):
    executor = QuietExecutor(client)
    for number in range(60):
        future = executor.submit(abs, -number)
        time.sleep(number / 3000)
        future.cancel()
    assert executor.submit(abs, -1).result() == 1
    with pytest.raises(ValueError, match="invalid literal"):
        executor.submit(int, "x").result()
    assert not [record for record in caplog.records if record.levelname == "ERROR"]
