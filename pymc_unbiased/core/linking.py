"""A Numba pipeline for functions that exist only to be linked into others.

Numba optimises each function together with all its callees and makes machine code of the whole,
so a deep callee is compiled once for every level above it. Here only the top level does that.
"""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _LinkOnlyLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> Any:
        """With no machine code, there is nowhere to store the function's environment."""
        return SimpleNamespace(set_env=lambda name, environment: None)


class LinkOnlyCompiler(Compiler):
    def compile_extra(self, func: Any) -> Any:
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), func.__qualname__)
        return super().compile_extra(func)
