"""Runs that are killed at chosen moments, in a forked process so that nothing is compiled again."""

import multiprocessing
import os
import time


def interrupt(job, signal_number, ready):
    """Start `job`, signal it once ``ready()``, and return its exit code."""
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
