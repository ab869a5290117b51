"""Compilation goes on where Numba's internals have changed, or where it cannot write."""

import os
import runpy

import numba
import pytest
from numba.core import caching, codegen

import pymc_unbiased.core.jit.caching
from pymc_unbiased.core.jit import functions as jit
from pymc_unbiased.core.jit import linking
from pymc_unbiased.core.jit.lazy import lazy


def test_linking_works_with_this_numba():
    assert linking.works()


def test_linking_steps_aside(monkeypatch, request):
    request.addfinalizer(linking.works.cache_clear)
    linking.works.cache_clear()
    linking._libraries.cache_clear()
    monkeypatch.delattr(codegen, "JITCodeLibrary")
    callee = jit.inner(lambda x: 2 * x)

    @lazy
    def halve(x) -> float:
        return callee(x) / 4

    assert numba.njit(lambda x: callee(x) + halve(x))(4) == 10
    assert not linking.works()


def test_a_cache_is_found_where_nothing_is_writable(monkeypatch, request):
    def refuse(self):
        raise PermissionError

    for locator in (caching.InTreeCacheLocator, caching.UserWideCacheLocator):
        monkeypatch.setattr(locator, "ensure_cache_path", refuse)
    monkeypatch.setenv("NUMBA_CACHE_DIR", "")
    numba.config.reload_config()
    request.addfinalizer(lambda: (monkeypatch.undo(), numba.config.reload_config()))
    with pytest.raises(RuntimeError, match="cannot cache"):
        jit.entry(lambda: 1)
    with runpy.run_path(pymc_unbiased.core.jit.caching.__file__)["_FOLDER"] as folder:
        assert jit.entry(lambda: 1)() == 1
        assert os.listdir(folder)
