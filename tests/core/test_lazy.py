"""A lazy function is compiled when compiled code first reaches it, and then acts as any other."""

import subprocess
import sys

import numba
import numpy as np
import pytest

from pymc_unbiased.core.jit.lazy import lazy, lazy_seconds

CACHED_CALLER = """
from pymc_unbiased.core.jit.functions import entry
from pymc_unbiased.core.jit.lazy import lazy

@lazy
def halve(x) -> float:
    return x / 2

@entry
def caller(x):
    return halve(x) if x else -1.0
"""


@lazy
def fill(vector, index, value) -> None:
    if index >= len(vector):
        raise IndexError("beyond the end")
    vector[index] = value


@lazy
def broken(x) -> float:
    return x.no_such_field


def test_it_writes_to_its_arguments_and_passes_on_exceptions():
    run, vector = numba.njit(lambda x, index: fill(x, index, 3)), np.zeros(2)
    before = lazy_seconds()
    run(vector, 0)
    after = lazy_seconds()
    run(vector, 1)
    assert vector.tolist() == [3, 3]
    assert before < after == lazy_seconds()
    with pytest.raises(IndexError, match="beyond the end"):
        run(vector, 2)


def test_it_is_compiled_only_when_reached_and_a_failure_is_raised_each_time():
    run = numba.njit(lambda x: broken(x) if x else 1.0)
    assert run(0) == 1
    for _ in range(2):
        with pytest.raises(numba.TypingError, match="no_such_field"):
            run(1)


@pytest.mark.slow
def test_a_cached_caller_finds_it_in_another_process(tmp_path):
    (tmp_path / "cached.py").write_text(CACHED_CALLER)
    for argument, expected in ((0, "-1.0 0"), (3, "1.5 1"), (5, "2.5 1")):
        script = f"import sys; sys.path.append({str(tmp_path)!r}); from cached import caller; "
        script += f"print(caller({argument}), len(caller.stats.cache_hits))"
        assert subprocess.check_output([sys.executable, "-c", script], text=True) == expected + "\n"
