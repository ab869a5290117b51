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
from pymc_unbiased.execution.pools import SMALL_PAYLOAD_BYTES, Payload, Pool
from pymc_unbiased.execution.worker import delivered, unpacked

SECONDS_BETWEEN_COUNTS = 2.0


class Delivery(WorkerPlugin):
    """Has the scheduler hand a payload to each worker, also to those that join later."""

    def __init__(self, key: str, pickled: bytes) -> None:
        self.key = key
        self.pickled = pickled

    def setup(self, worker: Worker) -> None:
        delivered[self.key] = self.pickled

    def teardown(self, worker: Worker) -> None:
        delivered.pop(self.key, None)
        unpacked.pop(self.key, None)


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
        """Queue two `target-duration`s for each worker, so that an adaptive cluster grows."""
        target = parse_timedelta(dask.config.get("distributed.adaptive.target-duration"))
        return super().backlog(batch_seconds) + int(2 * self.size() * target / batch_seconds)

    def _bytes_to_send(self, payload: Payload, resend: bool) -> bytes | None:
        if resend or len(payload.pickled) <= SMALL_PAYLOAD_BYTES:
            return payload.pickled
        if not payload.copies_sent:
            self._client.register_plugin(Delivery(payload.key, payload.pickled), name=payload.key)
            payload.copies_sent = 1
        return None

    def release(self, payload: Payload) -> None:
        super().release(payload)
        if payload.copies_sent and self._client.status == "running":
            self._client.unregister_worker_plugin(payload.key)
