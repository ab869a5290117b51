"""What a worker does: keep the objects it was sent, and run batches of tasks on them."""

import atexit
import functools
import gc
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable, MutableMapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import cloudpickle
from cachetools import LRUCache
from numba.core.event import install_timer
from threadpoolctl import ThreadpoolController

from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.execution.failures import Failure

# Objects of runs that this process started, or inherited by forking.
resident: dict[str, Any] = {}
# Pickles that a cluster has handed to this process, and the objects made from pickles.
delivered: dict[str, bytes] = {}
unpacked: MutableMapping[str, Any] = LRUCache(8)
# Solvers are not assumed to be thread-safe, so a process runs one batch at a time.
_batch_lock = threading.RLock()


def _renew_lock() -> None:
    global _batch_lock
    _batch_lock = threading.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew_lock)


class Outcome(NamedTuple):
    """The results of a batch's first tasks. Tasks without a result have yet to be run."""

    results: list[Any]
    seconds: float = 0.0
    failure: Failure | None = None
    lacks_payload: bool = False


def one_thread() -> AbstractContextManager[Any]:
    """Limit BLAS and OpenMP to one thread, since their sums round by the number of threads."""
    return _thread_pools(len(sys.modules)).limit(limits=1)


@functools.lru_cache(maxsize=1)
def _thread_pools(modules_loaded: int) -> ThreadpoolController:
    """Finding the libraries takes milliseconds, so look again only after an import."""
    return ThreadpoolController()


def timed[T](function: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    """Return a call's result and its seconds, less compilation, which will not recur."""
    compiling: list[float] = []
    start = time.perf_counter()
    with install_timer("numba:compiler_lock", compiling.append):
        result = function(*arguments)
    return result, max(time.perf_counter() - start - sum(compiling), 1e-7)


def pack(value: Any) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise ModelError(
            f"The model cannot be sent to workers, because it cannot be pickled ({error}). If a "
            "solver holds such an object, write it as a module-level function, in a module that "
            "the workers can import, which gets the object from a cached builder "
            "(`@functools.cache`): each worker then builds its own. Or use `cores=1` and no "
            "`executor`."
        ) from error


def unpack(pickled: bytes) -> Any:
    try:
        return cloudpickle.loads(pickled)
    except Exception as error:
        raise ModelError(
            f"A worker could not load the model ({error!r}). Workers need the same packages as "
            "this process, and must be able to import the modules that define its functions."
        ) from error


def run_batch(
    payloads: Sequence[tuple[str, bytes | None]], tasks: bytes, seconds: float
) -> Outcome:
    """Run tasks until they or `seconds` run out, so that few wait behind a slow one.

    The payloads are the shared object and ``(function, *leading arguments)``.
    """
    results, spent = [], 0.0
    with _batch_lock:
        try:
            if any(pickled is None and not _is_here(key) for key, pickled in payloads):
                return Outcome([], lacks_payload=True)
            shared, (function, *leading) = (_open(*payload) for payload in payloads)
            with one_thread():
                for task in unpack(tasks):
                    result, duration = timed(function, shared, *leading, *task)
                    results.append(result)
                    spent += duration
                    if spent > seconds:
                        break
        except BaseException as error:
            return Outcome(results, spent, Failure.of(error))
    return Outcome(results, spent)


def _is_here(key: str) -> bool:
    return key in resident or key in unpacked or key in delivered


def _open(key: str, pickled: bytes | None) -> Any:
    if key in resident:
        return resident[key]
    if key not in unpacked:
        _skip_collection_at_exit()
        unpacked[key] = unpack(pickled or delivered[key])
    return unpacked[key]


@functools.cache
def _skip_collection_at_exit() -> None:
    """Collecting the compilers' objects at exit takes so long that Dask kills the worker."""
    if multiprocessing.parent_process() is not None:
        atexit.register(gc.freeze)
