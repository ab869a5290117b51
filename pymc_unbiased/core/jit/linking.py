"""A Numba pipeline for functions that exist only to be linked into others.

Numba optimises each function together with all its callees and makes machine code of the whole,
so a deep callee is compiled once for every level above it. Here only the top level does that.
This leans on Numba's internals, so it is tried before its first use, which a warm cache never
reaches. If the trial fails, functions compile as usual: the same code, after a longer wait.
"""

import functools
from types import SimpleNamespace
from typing import Any

import numba
from numba.core import codegen
from numba.core.compiler import Compiler

from pymc_unbiased.core.jit.collector import collector_paused


class EntryCompiler(Compiler):
    @collector_paused()
    def compile_extra(self, func: Any) -> Any:
        return super().compile_extra(func)


class LinkOnlyCompiler(Compiler):
    def compile_extra(self, func: Any) -> Any:
        if func is _callee or works():
            self.state.library = _library()(self.state.targetctx.codegen(), func.__qualname__)
        return super().compile_extra(func)


@functools.cache
def works() -> bool:
    """Return whether a function that is compiled this way gives its caller the right answer."""
    try:
        callee = numba.njit(
            _callee, pipeline_class=LinkOnlyCompiler, no_cpython_wrapper=True, no_cfunc_wrapper=True
        )
        return bool(numba.njit(lambda x: callee(x) + 1)(3) == 10)
    except Exception:  # A change in Numba may show as any error.
        return False


def _callee(x: int) -> int:
    return x * x


def _library() -> type:
    base = codegen.JITCodeLibrary
    overrides = {
        "_optimize_final_module": lambda self: None,
        "_finalize_final_module": lambda self: setattr(self, "_finalized", True),
        # With no machine code, there is nowhere to store the function's environment.
        "codegen": SimpleNamespace(set_env=lambda name, environment: None),
    }
    if missing := overrides.keys() - dir(base):
        raise AttributeError(*missing)
    return type("LinkOnlyLibrary", (base,), overrides)
