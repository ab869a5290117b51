import signal

import pytest

from pymc_unbiased.execution import dispatch


@pytest.fixture
def free_workers(monkeypatch):
    """Make any work worth starting processes for."""
    monkeypatch.setattr(dispatch, "start_up_seconds", lambda size: -1.0)
    monkeypatch.setattr(dispatch, "SHORTEST_BATCH_SECONDS", 0.0)


@pytest.fixture(autouse=True)
def ctrl_c_works():
    """A shell starts background jobs with Ctrl-C ignored, and they would inherit that."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)
