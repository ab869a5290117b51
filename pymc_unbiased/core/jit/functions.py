"""How Markov kernels are compiled, and the few machine-level operations that they need."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pymc_unbiased.core.jit.linking import EntryCompiler, LinkOnlyCompiler

# Numba notices a change to a cached function's own file but not to its callees' files, so the
# cached name carries a digest of all the code that a kernel can reach.
_PACKAGE = Path(__file__).parents[2]
_SOURCES = sorted([*_PACKAGE.glob("core/**/*.py"), *_PACKAGE.glob("kernels/*.py")])
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:10]

# Kernels allocate nothing, so they go without reference counts, which cost more than a small
# model's density. Sums may be reordered, but infinities and NaN keep their meaning.
_OPTIONS = {
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
    "no_cfunc_wrapper": True,
}
_INNER = {"no_cpython_wrapper": True, "pipeline_class": LinkOnlyCompiler}

ROUTINE_SIGNATURE = types.none(types.int64, types.int64, types.int64)


def inner(function: Callable[..., Any]) -> Any:
    """Compile a function that only compiled code calls."""
    return numba.njit(function, **(_OPTIONS | _INNER))


def view(function: Callable[..., Any]) -> Any:
    """Compile an inner function that returns an array, which Numba allows only with counts."""
    return numba.njit(function, **(_OPTIONS | _INNER | {"_nrt": True}))


def entry(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function that Python calls, once per installation."""
    function.__qualname__ += f"_{_DIGEST}"
    return numba.njit(function, cache=True, pipeline_class=EntryCompiler, **(_OPTIONS | options))


@intrinsic
def pointer(typing_context: Any, address: Any) -> Any:
    """Turn an integer address into a pointer for `numba.carray`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], cgutils.voidptr_t)

    return types.voidptr(types.int64), generate


@intrinsic
def call(typing_context: Any, routine: Any, source: Any, destination: Any) -> Any:
    """Run a model's routine from one array into another, passing on any exception.

    `routine` is the address of a table: the code's address, then those of its data.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(64)
        table, *arrays = arguments
        addresses = [
            builder.ptrtoint(context.make_array(kind)(context, builder, array).data, word)
            for kind, array in zip(signature.args[1:], arrays, strict=True)
        ]
        convention, result, inputs = context.call_conv, types.none, ROUTINE_SIGNATURE.args
        code = builder.inttoptr(
            builder.load(builder.inttoptr(table, word.as_pointer())),
            convention.get_function_type(result, inputs).as_pointer(),
        )
        status, _ = convention.call_function(builder, code, result, inputs, [*addresses, table])
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.none(types.int64, source, destination), generate


@entry
def run_rows(routine: int, sources: Any, destinations: Any) -> None:
    """Run a model's routine from each row of one array into that of another."""
    for row in range(len(sources)):
        call(routine, sources[row], destinations[row])


def _pause() -> None:
    """On entering any Python function, the interpreter handles signals and shares the GIL."""


binding.add_symbol("pymc_unbiased_pause", id(_pause))


@intrinsic
def heed_interrupt(typing_context: Any) -> Any:
    """Let in Ctrl-C, and waiting threads such as the heartbeat of a Dask worker."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pause = context.get_c_value(builder, ir.IntType(8), "pymc_unbiased_pause")
        kind = ir.FunctionType(pause.type, [pause.type])
        run = cgutils.get_or_insert_function(builder.module, kind, "PyObject_CallNoArgs")
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.call(run, [pause]))):
            context.call_conv.return_exc(builder)
        return context.get_dummy_value()

    return types.none(), generate
