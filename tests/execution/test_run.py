import os
import signal
import threading
import time
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import pymc_unbiased as pmu
from pymc_unbiased.execution import dispatch, pools
from pymc_unbiased.execution.run import Run
from pymc_unbiased.execution.seeds import stream

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def draw(shared, plan, seed, phase, index):
    return {"x": shared(stream(seed, phase, index).normal(size=plan)), "pid": os.getpid()}


def blocks(shared=np.exp, count=40, **options):
    with Run(shared, random_seed=1, **options) as run:
        results = run.blocks("replicates", draw, 3, count)
    return np.array([r["x"] for r in results]), {int(r["pid"]) for r in results}


def forking_executor():
    return ProcessPoolExecutor(2, get_context("fork"))


class Backwards(Executor):
    """Finishes the latest batch first."""

    def __init__(self):
        self.delay = 0.05

    def submit(self, function, *arguments):
        future = Future()
        self.delay *= 0.7
        threading.Timer(self.delay, lambda: future.set_result(function(*arguments))).start()
        return future


@pytest.mark.parametrize("make", [Backwards, forking_executor, lambda: ThreadPoolExecutor(3)])
def test_executors_give_the_serial_result(make):
    with make() as executor:
        np.testing.assert_array_equal(blocks(executor=executor)[0], blocks()[0])


def test_cores_give_the_serial_result_even_for_a_solver_that_cannot_be_pickled(free_workers):
    lock = threading.Lock()
    values, pids = blocks(lambda x: lock and np.exp(x), cores=2)
    np.testing.assert_array_equal(values, blocks()[0])
    assert pids - {os.getpid()}
    for pid in pids - {os.getpid()}:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


@pytest.mark.slow
def test_workers_that_are_not_forked_give_the_serial_result(free_workers, monkeypatch):
    monkeypatch.setattr(pools, "FORKS", False)
    with Run(3, cores=2) as run:
        assert run.map("Tuning", lambda a, b: a * b, [(1,), (2,), (3,)]) == [3, 6, 9]


@pytest.mark.parametrize(("task_seconds", "shared"), [(1e-4, False), (1.0, True)])
def test_processes_start_only_when_the_work_pays(monkeypatch, task_seconds, shared):
    monkeypatch.setattr(dispatch.worker, "timed", lambda f, *a: (f(*a), task_seconds))
    assert (blocks(cores=2)[1] != {os.getpid()}) == shared


def test_a_solver_that_cannot_travel_is_shown_the_way_out():
    lock = threading.Lock()
    with forking_executor() as executor, pytest.raises(pmu.ModelError, match="cached builder"):
        blocks(lambda x: lock and x, executor=executor)


def test_threads_never_enter_a_solver_together():
    inside = []

    def solver(x):
        inside.append(x)
        time.sleep(0.002)
        assert len(inside) == 1
        return inside.pop()

    with ThreadPoolExecutor(4) as executor:
        blocks(solver, executor=executor)


def test_blas_has_one_thread_in_tasks_and_is_restored():
    def threads(shared=None):
        return {library["num_threads"] for library in threadpool_info()}

    with threadpool_limits(2), forking_executor() as executor:
        before = executor.submit(threadpool_info).result()
        for options in ({}, {"executor": executor}):
            with Run(None, **options) as run:
                assert run.map("Tuning", threads, [()]) == [{1}]
        assert threadpool_info() == before


def test_a_large_plan_is_not_sent_with_every_batch(monkeypatch):
    monkeypatch.setattr(dispatch, "batch_size", lambda *_: 1)
    sizes = []

    class Counting(ProcessPoolExecutor):
        def submit(self, function, payloads, *rest):
            sizes.append(sum(len(pickled or b"") for _, pickled in payloads))
            return super().submit(function, payloads, *rest)

    plan = np.arange(1e5)
    with Counting(2, get_context("fork")) as executor, Run(None, executor=executor) as run:
        results = run.blocks("main", lambda _, plan, *key: {"x": plan[key[-1]]}, plan, 300)
    assert [block["x"] for block in results] == list(range(300))
    assert len(sizes) >= 300
    assert sum(sizes) < 40 * plan.nbytes


def test_one_slow_task_does_not_hold_up_the_rest(free_workers, tmp_path):
    def task(folder, number):
        (folder / str(number)).touch()
        deadline = time.monotonic() + 30
        while number == 0 and len(os.listdir(folder)) < 50 and time.monotonic() < deadline:
            time.sleep(0.01)
        return len(os.listdir(folder))

    with Run(tmp_path, cores=2) as run:
        assert run.map("Tuning", task, [(number,) for number in range(50)])[0] == 50


def dying_once(marker):
    parent = os.getpid()

    def solver(x):
        if os.getpid() != parent and x[0] > 1 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return np.exp(x)

    return solver


def test_a_lost_process_is_replaced(free_workers, tmp_path):
    values, _ = blocks(dying_once(tmp_path / "died"), cores=2)
    assert (tmp_path / "died").exists()
    np.testing.assert_array_equal(values, blocks()[0])


def test_a_broken_executor_is_replaced(tmp_path):
    with forking_executor() as executor, pytest.warns(RuntimeWarning, match="lost a worker"):
        values, _ = blocks(dying_once(tmp_path / "died"), executor=executor)
    np.testing.assert_array_equal(values, blocks()[0])


def test_work_that_always_kills_its_worker_is_an_error(free_workers):
    parent = os.getpid()
    with pytest.raises(pmu.UnbiasedError, match="Workers died"):
        blocks(lambda x: x if os.getpid() == parent else os._exit(1), cores=2)


def test_exceptions_keep_their_type_and_message(free_workers):
    class Plain(Exception):
        pass

    class Awkward(ValueError):
        def __init__(self, mesh, reason):
            super().__init__(f"mesh {mesh}: {reason}")
            self.handle = threading.Lock()

    def fail(errors, number):
        raise errors[number]

    errors = [Plain("no"), Awkward(8, "singular"), KeyError("k"), OSError(2, "gone")]
    errors += [pmu.UnreliableEstimateError("bad", result=3)]
    for number, error in enumerate(errors):
        with Run(errors, cores=2) as run, pytest.raises(type(error)) as caught:
            run.map("Tuning", fail, [(number,)] * 2)
        assert str(caught.value) == str(error)
        assert "in fail" in str(caught.value.__cause__)
    assert caught.value.result == 3


@pytest.mark.parametrize(
    "options", [{"cores": 0}, {"cores": 1.5}, {"executor": 4}, {"checkpoint": 1}]
)
def test_senseless_options_are_refused(options):
    with pytest.raises(pmu.InvalidInputError, match=next(iter(options))):
        Run(None, **options)


def test_the_progress_bar_keeps_one_row_for_a_label(capsys):
    with Run(np.exp, progressbar=True) as run:
        for _ in range(3):
            run.map("Tuning", lambda shared: 0, [(), ()])
        run.blocks("replicates", draw, 1, 4)
    rows = capsys.readouterr().err.splitlines()
    assert [row.split()[0] for row in rows] == ["Tuning", "Replicates"]
    assert all("100%" in row for row in rows)
    blocks()
    assert capsys.readouterr() == ("", "")
