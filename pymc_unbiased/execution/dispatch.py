"""Decides where tasks run, and in what batches. Timings affect this, but never a result."""

import math
import multiprocessing
import queue
import sys
import warnings
from collections import Counter, deque
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import BrokenExecutor, Executor, Future
from functools import cached_property
from typing import Any

import loky
from loky.process_executor import LokyRecursionError

from pymc_unbiased.core.checks import whole_number
from pymc_unbiased.core.errors import InvalidInputError, UnbiasedError
from pymc_unbiased.execution import worker
from pymc_unbiased.execution.pools import LocalPool, Payload, Pool, start_up_seconds

MAX_CORES = 4096
# Sending a batch costs milliseconds; a kill loses the batches in flight.
SHORTEST_BATCH_SECONDS = 0.01
BATCH_SECONDS = 0.4
# This process sends about a thousand batches a second, however many workers wait for them.
SECONDS_TO_SEND = 0.001
MAX_LOSSES_OF_A_TASK = 5
# While it waits, the caller still draws progress and writes its checkpoint this often.
SECONDS_BETWEEN_YIELDS = 0.25

type Tasks = Mapping[int, tuple[Any, ...]]
type Finished = Generator[dict[int, Any]]


class Dispatcher:
    """Runs ``function(shared, *leading, *task)`` here, on local processes or on an executor."""

    def __init__(self, shared: Any, cores: int | None, executor: Any) -> None:
        self._shared = Payload(shared)
        self._given_cores = None if cores is None else whole_number("cores", cores, 1, MAX_CORES)
        self._pool = None if executor is None else self._pool_for(executor)
        self._seconds_worked = 0.0
        self._task_seconds: dict[Callable[..., Any], float] = {}

    @cached_property
    def _cores(self) -> int:
        if multiprocessing.current_process().daemon:  # It may not have children.
            return 1
        return self._given_cores or loky.cpu_count()

    def _pool_for(self, executor: Any) -> Pool:
        if isinstance(executor, Executor):
            size = self._given_cores or getattr(executor, "_max_workers", None)
            return Pool(executor, size or loky.cpu_count())
        if "distributed" in sys.modules and isinstance(executor, sys.modules["distributed"].Client):
            from pymc_unbiased.execution.cluster import DaskPool

            return DaskPool(executor)
        raise InvalidInputError(
            "`executor` must be a `concurrent.futures.Executor` or a `dask.distributed.Client`, "
            f"not {executor!r}."
        )

    def finish(self, function: Callable[..., Any], leading: tuple, tasks: Tasks) -> Finished:
        """Yield results by task number as they come, and an empty dict now and then meanwhile."""
        waiting = deque(tasks)
        spent = 0.0
        while waiting and not self._should_use_pool(function, len(waiting)):
            number = waiting.popleft()
            result, seconds = worker.timed(function, self._shared.value, *leading, *tasks[number])
            spent += seconds
            self._seconds_worked += seconds
            self._task_seconds[function] = spent / (len(tasks) - len(waiting))
            yield {number: result}
        if waiting:
            yield from self._finish_on_pool(Payload((function, *leading)), tasks, waiting)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
            self._pool.release(self._shared)
            self._pool = None

    def _should_use_pool(self, function: Callable[..., Any], count: int) -> bool:
        """Say whether `count` tasks go to a pool, and start ours once the work pays for it."""
        if self._pool is not None and not isinstance(self._pool, LocalPool):
            return True
        ahead = count * self._task_seconds.get(function, math.nan)
        if count < 2 or ahead < SHORTEST_BATCH_SECONDS:
            return False
        if self._pool is None:
            # Untimed tasks may be long, so allow a small share of the time already spent.
            allowance = max(self._seconds_worked / 8, 0.0 if math.isnan(ahead) else ahead / 2)
            # The first test spares small jobs the cost of counting the cores.
            if allowance > start_up_seconds(2) and allowance > start_up_seconds(self._cores):
                self._start_local_pool()
        return self._pool is not None

    def _start_local_pool(self) -> None:
        try:
            self._pool = LocalPool(self._cores, self._shared) if self._cores > 1 else None
        except LokyRecursionError:  # This is already a worker, and the cores are taken.
            self._cores = 1

    def _finish_on_pool(self, job: Payload, tasks: Tasks, waiting: deque[int]) -> Finished:
        function = job.value[0]
        in_flight: dict[Future[worker.Outcome], list[int]] = {}
        done: queue.SimpleQueue[Future[worker.Outcome]] = queue.SimpleQueue()
        losses: Counter[int] = Counter()
        resends = 0
        try:
            while waiting or in_flight:
                assert self._pool is not None
                seconds = self._task_seconds.get(function, math.inf)
                backlog = self._pool.backlog(max(seconds, _longest_batch(self._pool.size())))
                while waiting and len(in_flight) < backlog:
                    size = batch_size(seconds, len(waiting), self._pool.size())
                    numbers = [waiting.popleft() for _ in range(size)]
                    future = self._submit(job, [tasks[number] for number in numbers], resends > 0)
                    resends = max(0, resends - 1)
                    in_flight[future] = numbers
                    future.add_done_callback(done.put)
                try:
                    future = done.get(timeout=SECONDS_BETWEEN_YIELDS)
                except queue.Empty:
                    yield {}
                    continue
                if future not in in_flight:
                    continue
                numbers = in_flight.pop(future)
                try:
                    outcome = future.result()
                except self._pool.lost_worker_errors as error:
                    _count_loss(losses, numbers[0], error)
                    if isinstance(error, BrokenExecutor):
                        numbers += self._abandon(in_flight)
                        self._replace_pool(job)
                    waiting.extendleft(reversed(numbers))
                    continue
                waiting.extendleft(reversed(numbers[len(outcome.results) :]))
                resends += outcome.lacks_payload
                if outcome.results:
                    self._task_seconds[function] = outcome.seconds / len(outcome.results)
                    yield dict(zip(numbers, outcome.results, strict=False))
                if outcome.failure is not None:
                    raise outcome.failure.rebuild()
        finally:
            if self._pool is not None:
                self._pool.release(job)
            if in_flight and isinstance(self._pool, LocalPool):
                self.close()
            else:
                for future in in_flight:
                    future.cancel()

    def _submit(self, job: Payload, batch: list[Any], resend: bool) -> Future[worker.Outcome]:
        assert self._pool is not None
        limit = 2 * _longest_batch(self._pool.size())
        try:
            return self._pool.submit([self._shared, job], batch, limit, resend)
        except BrokenExecutor as error:
            lost: Future[worker.Outcome] = Future()
            lost.set_exception(error)
            return lost

    @staticmethod
    def _abandon(in_flight: dict[Future[worker.Outcome], list[int]]) -> list[int]:
        """Take back the batches of a broken pool, except those that it finished."""
        lost = [f for f in in_flight if not f.done() or f.cancelled() or f.exception() is not None]
        return [number for future in lost for number in in_flight.pop(future)]

    def _replace_pool(self, job: Payload) -> None:
        if not isinstance(self._pool, LocalPool):
            warnings.warn(
                "The executor lost a worker and takes no more work. The run goes on, with the "
                "same result, on this machine's cores.",
                RuntimeWarning,
                stacklevel=2,
            )
        self.close()
        job.copies_sent = self._shared.copies_sent = 0
        self._pool = LocalPool(self._cores, self._shared)


def batch_size(task_seconds: float, waiting: int, workers: int) -> int:
    """Batches shrink towards the end, so that the workers finish together."""
    shortest = max(SHORTEST_BATCH_SECONDS, SECONDS_TO_SEND * workers)
    share = max(waiting / (4 * workers), min(shortest / task_seconds, waiting / workers + 1))
    return max(1, int(min(_longest_batch(workers) / task_seconds, share, waiting)))


def _longest_batch(workers: int) -> float:
    return max(BATCH_SECONDS, 2 * SECONDS_TO_SEND * workers)


def _count_loss(losses: Counter[int], number: int, error: BaseException) -> None:
    losses[number] += 1
    if losses[number] >= MAX_LOSSES_OF_A_TASK:
        raise UnbiasedError(
            f"Workers died {losses[number]} times on the same piece of work, which cannot be left "
            "out without bias. The solver may crash, run out of memory, or not survive a fork. "
            "Try fewer `cores`, or `cores=1` and no `executor` to see the crash."
        ) from error
