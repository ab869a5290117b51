"""Functions that compiled code calls by address, and that are compiled when it first does.

A model then waits only for the moves that it makes, and callers share one copy of a large callee.
"""

import functools
import time
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pymc_unbiased.core.jit.functions import entry

_RESULTS = {None: types.none, float: types.float64}
_FUNCTIONS: dict[str, Any] = {}
_seconds = 0.0


def lazy(function: Callable[..., Any]) -> Any:
    """Like `inner`, but never inlined. It must be annotated as returning None or a float."""
    name = f"{function.__module__}.{function.__qualname__}"
    result = _RESULTS[function.__annotations__["return"]]
    _FUNCTIONS[name] = entry(function, no_cpython_wrapper=True)

    @intrinsic
    def stub(typing_context: Any, *kinds: Any) -> Any:
        kinds = tuple(map(types.unliteral, kinds))
        generate = functools.partial(_call, name, result, kinds)
        return result(types.StarArgTuple.from_types(kinds)), generate

    return stub


def lazy_seconds() -> float:
    """Return the CPU time that this process has spent compiling or loading such functions."""
    return _seconds


def _address(name: str, result: Any, kinds: tuple[Any, ...]) -> int:
    global _seconds
    started, function = time.process_time(), _FUNCTIONS[name]
    function.compile(result(*kinds))
    code = function.overloads[kinds]
    _seconds += time.process_time() - started
    return code.library.get_pointer_to_function(code.fndesc.llvm_func_name)


def _call(
    name: str, result: Any, kinds: Any, context: Any, builder: Any, signature: Any, packed: Any
) -> Any:
    """Kernels hold the GIL, so the first call from each place can ask Python for the address."""
    convention, python = context.call_conv, context.get_python_api(builder)
    slot = cgutils.add_global_variable(builder.module, cgutils.voidptr_t, "lazy")
    slot.linkage, slot.initializer = "private", ir.Constant(cgutils.voidptr_t, None)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(slot))):
        find = python.serialize_object(functools.partial(_address, name, result, kinds))
        address = python.call_function_objargs(python.unserialize(find), [])
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, address)):
            convention.return_exc(builder)
        builder.store(python.long_as_voidptr(address), slot)
    kind = convention.get_function_type(result, kinds).as_pointer()
    code, arguments = (
        builder.bitcast(builder.load(slot), kind),
        cgutils.unpack_tuple(builder, *packed),
    )
    status, value = convention.call_function(builder, code, result, kinds, arguments)
    with cgutils.if_unlikely(builder, status.is_error):
        convention.return_status_propagate(builder, status)
    return value
