"""Places to run batches: any executor, or processes of our own."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import uuid
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ThreadPoolExecutor
from functools import cached_property
from multiprocessing.connection import wait
from typing import Any

import loky

from pymc_unbiased.execution import worker

# A forked worker inherits the compiled model. Other systems' libraries do not survive a fork.
FORKS = sys.platform == "linux"
SMALL_PAYLOAD_BYTES = 2**16


class Payload:
    """An object that many batches need, and that should reach each worker once."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.key = uuid.uuid4().hex
        self.copies_sent = 0

    @cached_property
    def pickled(self) -> bytes:
        return worker.pack(self.value)


class Pool:
    """A `concurrent.futures.Executor` with `size` workers.

    An executor cannot address one worker. So a large payload goes with the first batches, and
    again with any batch that a worker returns for lack of it.
    """

    lost_worker_errors: tuple[type[BaseException], ...] = (BrokenExecutor, CancelledError)

    def __init__(self, executor: Executor, size: int) -> None:
        self.executor = executor
        self._size = size

    def size(self) -> int:
        return self._size

    def backlog(self, batch_seconds: float) -> int:
        """Return how many batches to have in flight, so that each worker has one to go on with."""
        return 2 * self.size() + 2

    def submit(
        self, payloads: list[Payload], tasks: list[Any], seconds: float, resend: bool
    ) -> Future[worker.Outcome]:
        enclosed = [(payload.key, self._bytes_to_send(payload, resend)) for payload in payloads]
        return self.executor.submit(worker.run_batch, enclosed, worker.pack(tasks), seconds)

    def _bytes_to_send(self, payload: Payload, resend: bool) -> bytes | None:
        if isinstance(self.executor, ThreadPoolExecutor):
            worker.resident[payload.key] = payload.value
            return None
        if (
            resend
            or len(payload.pickled) <= SMALL_PAYLOAD_BYTES
            or payload.copies_sent < self.size()
        ):
            payload.copies_sent += 1
            return payload.pickled
        return None

    def release(self, payload: Payload) -> None:
        """Forget a payload that no further batch will need."""
        for store in (worker.resident, worker.unpacked):
            store.pop(payload.key, None)

    def close(self) -> None:
        """Stop the workers, if they are ours."""


class LocalPool(Pool):
    """Processes on this machine, which last as long as the run."""

    def __init__(self, size: int, shared: Payload) -> None:
        context = multiprocessing.get_context("fork") if FORKS else None
        executor = loky.ProcessPoolExecutor(
            size, context=context, initializer=_watch_parent, initargs=(os.getpid(),)
        )
        super().__init__(executor, size)
        self._inherited = shared if FORKS else None
        worker.resident[shared.key] = shared.value

    def _bytes_to_send(self, payload: Payload, resend: bool) -> bytes | None:
        return None if payload is self._inherited else super()._bytes_to_send(payload, resend)

    def close(self) -> None:
        self.executor.shutdown(kill_workers=True)  # type: ignore[call-arg]


def start_up_seconds(size: int) -> float:
    """Roughly what local workers cost: a fork each, or else importing PyMC and compiling."""
    return 0.15 + 0.025 * size if FORKS else 15.0


def _watch_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive a parent that is killed."""

    def watch() -> None:
        # Windows keeps a dead parent's id. There, as after a fork, a sentinel tells of its death.
        sentinel = getattr(multiprocessing.parent_process(), "sentinel", None)
        while os.getppid() == parent and not wait([] if sentinel is None else [sentinel], 0.5):
            pass
        os._exit(1)

    # A collection would walk, and so copy, every object that was inherited.
    gc.freeze()
    # loky would take a worker's meshes and compiled levels for a leak, and restart it.
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
