"""Shorter Numba pipelines for kernels, which are plain loops and allocate nothing.

Numba optimises each function together with all its callees and makes machine code of the whole,
so a deep callee is compiled once for every level above it. Here only the top level does that.
This leans on Numba's internals, so it is tried before its first use, which a warm cache never
reaches. If the trial fails, functions compile as usual: the same code, after a longer wait.
"""

import functools
from types import SimpleNamespace
from typing import Any

import numba
from llvmlite.binding import Linkage
from numba.core import codegen
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import AnalysisPass, register_pass

from pymc_unbiased.core.jit.collector import collector_paused

# These inline closures, fuse array expressions, and free variables after their last use.
_NEEDLESS_PASSES = {"inline_closure_likes", "nopython_rewrites", "ir_legalization"}


class EntryCompiler(Compiler):
    """For a function that becomes machine code."""

    links_only = False

    @collector_paused()
    def compile_extra(self, func: Any) -> Any:
        if func.__module__ == __name__ or works():
            kind = _libraries()[self.links_only]
            self.state.library = kind(self.state.targetctx.codegen(), func.__qualname__)
            self.state.library.enable_object_caching()
        return super().compile_extra(func)

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        if self.state.library is not None:
            pipeline.passes = [x for x in pipeline.passes if x[0].name() not in _NEEDLESS_PASSES]
            if self.links_only:
                lowering = [x.name() for x, _ in pipeline.passes].index("native_lowering")
                pipeline.passes.insert(lowering, (_StopCounting, _StopCounting.name()))
        return [pipeline]


class LinkOnlyCompiler(EntryCompiler):
    """For a function that exists only to be linked into others."""

    links_only = True


@register_pass(mutates_CFG=False, analysis_only=True)
class _StopCounting(AnalysisPass):
    """A function that returns a view needs reference counts only to pass Numba's typing."""

    _name = "pymc_unbiased_stop_counting"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        state.targetctx = state.targetctx.subtarget(enable_nrt=False)
        return False


@functools.cache
def works() -> bool:
    """Return whether functions that are compiled this way give the right answer."""
    jit = functools.partial(numba.njit, no_cfunc_wrapper=True)
    try:
        callee = jit(lambda x: x * x, pipeline_class=LinkOnlyCompiler, no_cpython_wrapper=True)
        return bool(jit(lambda x: callee(x) + 1, pipeline_class=EntryCompiler)(3) == 10)
    except Exception:  # A change in Numba may show as any error.
        return False


@functools.cache
def _libraries() -> tuple[type, type]:
    base: Any = codegen.JITCodeLibrary

    class Whole(base):
        def _optimize_functions(self, module: Any) -> None:
            module.data_layout = self._codegen._data_layout

        def _optimize_final_module(self) -> None:
            """Run LLVM once. Numba's other runs prepare for it, or prune reference counts."""
            _change_linkage(self._final_module, Linkage.linkonce_odr, Linkage.internal)
            passes, builder = self._codegen._module_pass_manager()
            passes.run(self._final_module, builder)

    class Part(Whole):
        # With no machine code, there is nowhere to store the function's environment.
        codegen = SimpleNamespace(set_env=lambda name, environment: None)

        def finalize(self) -> None:
            self._finalized = True

        def _get_module_for_linking(self) -> Any:
            """Gather each callee once, however deep it lies."""
            module, parts, others = self._final_module.clone(), [self], list[Any]()
            for part in parts:
                for callee in part._linking_libraries:
                    if callee not in (found := parts if isinstance(callee, Part) else others):
                        found.append(callee)
            for part in parts[1:]:
                module.link_in(part._final_module, preserve=True)
            for other in others:
                module.link_in(other._get_module_for_linking(), preserve=True)
            _change_linkage(module, Linkage.external, Linkage.linkonce_odr)
            return module

    if missing := {*vars(Whole), *vars(Part)} - {*dir(base)}:
        raise AttributeError(*missing)
    return Whole, Part


def _change_linkage(module: Any, old: Linkage, new: Linkage) -> None:
    for function in module.functions:
        if function.linkage == old and not function.is_declaration:
            function.linkage = new
