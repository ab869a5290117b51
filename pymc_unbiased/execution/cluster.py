"""A Dask cluster as a pool. Only this module imports Dask, which is optional."""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor, Future
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import Client, KilledWorker, Worker, WorkerPlugin

from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.execution import worker
from pymc_unbiased.execution.pools import SMALL_PARCEL_BYTES, Parcel, Pool

SECONDS_BETWEEN_COUNTS = 2.0


class Delivery(WorkerPlugin):
    """Has the scheduler hand a parcel to each worker, also to those that join later."""

    def __init__(self, key: str, pickled: bytes) -> None:
        self.key = key
        self.pickled = pickled

    def setup(self, worker: Worker) -> None:
        _deliver(self.key, self.pickled)

    def teardown(self, worker: Worker) -> None:
        _withdraw(self.key)


def _deliver(key: str, pickled: bytes) -> None:
    worker.delivered[key] = pickled


def _withdraw(key: str) -> None:
    worker.delivered.pop(key, None)
    worker.unpacked.pop(key, None)


class QuietExecutor(Executor):
    """In place of Dask's own, which logs a traceback if a task is cancelled as it finishes."""

    def __init__(self, client: Client) -> None:
        self._client: Any = client

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        remote = self._client.submit(function, *args, pure=False, **kwargs)

        async def fetch() -> Any:
            try:
                return await remote
            finally:
                remote.release()

        async def finish() -> Any:
            try:
                await remote.exception()
            except asyncio.CancelledError:
                remote.release()
                raise
            # Dask fetches results together, so cancelling one fetch would cancel them all.
            return await asyncio.shield(fetch())

        return asyncio.run_coroutine_threadsafe(finish(), self._client.loop.asyncio_loop)


class DaskPool(Pool):
    """Dask itself places the batches, and runs those of a lost worker again."""

    lost_worker_errors = (KilledWorker, CancelledError)

    def __init__(self, client: Client) -> None:
        if client.asynchronous or client.status != "running":
            raise InvalidInputError("`executor` must be a Dask client that is open and blocking.")
        super().__init__(QuietExecutor(client), 1)
        self._client = client
        self._last_count = -math.inf

    def size(self) -> int:
        if time.monotonic() - self._last_count > SECONDS_BETWEEN_COUNTS:
            self._size = max(1, len(self._client.nthreads()))
            self._last_count = time.monotonic()
        return self._size

    def backlog(self, batch_seconds: float) -> int:
        """An adaptive cluster wants a worker for each `target-duration` of work: show it double."""
        target = parse_timedelta(dask.config.get("distributed.adaptive.target-duration"))
        return super().backlog(batch_seconds) + int(2 * self.size() * target / batch_seconds)

    def _enclose(self, parcel: Parcel, resend: bool) -> bytes | None:
        if resend or len(parcel.pickled) <= SMALL_PARCEL_BYTES:
            return parcel.pickled
        if not parcel.copies_sent:
            self._client.register_plugin(Delivery(parcel.key, parcel.pickled), name=parcel.key)
            parcel.copies_sent = 1
        return None

    def release(self, parcel: Parcel) -> None:
        super().release(parcel)
        if parcel.copies_sent and self._client.status == "running":
            self._client.unregister_worker_plugin(parcel.key)
