"""A Dask cluster on this machine, and runs that are stopped at chosen moments."""

import multiprocessing
import os
import time
from contextlib import contextmanager

from distributed import Client, LocalCluster


@contextmanager
def local_client(folder):
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    options |= {"dashboard_address": None, "local_directory": str(folder)}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


def interrupt(job, signal_number, ready):
    """Fork `job`, signal it once ``ready()``, and return its exit code."""
    process = multiprocessing.get_context("fork").Process(target=job)
    process.start()
    try:
        while process.is_alive() and not ready():
            time.sleep(0.002)
        if process.is_alive():
            os.kill(process.pid, signal_number)
        # Polled, because the job's own workers hold open the pipe on which `join` waits.
        deadline = time.monotonic() + 60
        while process.is_alive() and time.monotonic() < deadline:
            time.sleep(0.002)
        return process.exitcode
    finally:
        process.kill()


def after(seconds):
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() > deadline
