import pytest

from pymc_unbiased.execution import dispatch


@pytest.fixture
def free_workers(monkeypatch):
    """Make any work worth starting processes for."""
    monkeypatch.setattr(dispatch, "start_up_seconds", lambda size: -1.0)
    monkeypatch.setattr(dispatch, "SHORTEST_BATCH_SECONDS", 0.0)
