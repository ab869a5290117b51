"""Runs inside other people's systems: an adaptive cluster, a notebook, Windows."""

import os
import signal
import threading
import time
import warnings

import numba
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster
from IPython import display
from rich import console

from pymc_unbiased.core.jit.functions import heed_interrupt
from pymc_unbiased.execution import progress
from pymc_unbiased.execution.run import Run
from tests.execution.processes import after, interrupt

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def test_an_adaptive_cluster_is_asked_for_more_workers(tmp_path):
    options = {"n_workers": 1, "threads_per_worker": 1, "processes": False}
    options |= {"protocol": "tcp", "host": "127.0.0.1"}
    options |= {"dashboard_address": None, "local_directory": str(tmp_path)}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(**options) as cluster,
        Client(cluster) as client,
        Run(0, executor=client) as run,
    ):
        finished = run._dispatcher.finish(
            lambda _: time.sleep(0.05), (), dict.fromkeys(range(400), ())
        )
        # An ``any`` stops the run as soon as the cluster wants to grow.
        assert any(client.sync(client.scheduler.adaptive_target) > 1 for _ in finished)
        finished.close()


def test_a_kernel_lets_a_heartbeat_through():
    @numba.njit
    def kernel(flags):
        flags[0] = True
        for _ in range(10**9):
            heed_interrupt()
            if flags[1]:
                return True
        return False

    def heartbeat():
        while not flags[0]:
            time.sleep(0.001)
        flags[1] = True

    flags = np.zeros(2, bool)
    threading.Thread(target=heartbeat, daemon=True).start()
    assert kernel(flags)


def test_workers_end_with_a_parent_whose_id_does_not_change(free_workers, tmp_path):
    def hang(folder):
        (folder / str(os.getpid())).touch()
        time.sleep(60)

    def job():
        parent = os.getpid()
        os.getppid = lambda: parent
        with Run(tmp_path, cores=2) as run:
            run.map("Tuning", hang, [(), ()])

    interrupt(job, signal.SIGKILL, lambda: len(os.listdir(tmp_path)) == 2)

    def running():
        processes = psutil.process_iter(["status"])
        return {str(p.pid) for p in processes if p.info["status"] != psutil.STATUS_ZOMBIE}

    assert len(os.listdir(tmp_path)) == 2
    too_late = after(30)
    while running() & set(os.listdir(tmp_path)):
        assert not too_late()
        time.sleep(0.05)


def test_a_notebook_shows_progress_without_widgets(monkeypatch):
    outputs = []

    class Output:
        def __init__(self, shown, display_id):
            self.update(shown)
            outputs.append(self)

        def update(self, shown):
            self.text = shown._repr_mimebundle_([], [])["text/plain"]

    monkeypatch.setattr(console, "_is_jupyter", lambda: True)
    monkeypatch.setattr(display, "display", Output)
    with warnings.catch_warnings(action="error"):
        with progress.compiling(True):
            assert "Compiling" in outputs[0].text
        with Run(None, progressbar=True) as run:
            for label in ("Tuning", "Sizing"):
                run.map(label, lambda shared: 0, [(), ()])
    notice, bar = (output.text for output in outputs)
    assert not notice.strip()
    assert [row.split()[0] for row in bar.splitlines() if "100%" in row] == ["Tuning", "Sizing"]
