"""Calling Python from a compiled graph, cheaply and without spoiling Numba's disk cache.

Machine code names a callback by its slot, a number given out in order of first use. A script that
runs again gets the same slots, and so finds its code in the cache. Code that takes its slot from
`Settings` is also shared by models that differ only in their Python functions.
"""

import contextlib
import contextvars
import functools
import hashlib
import itertools
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_funcify_and_cache_key

_SOURCES = [Path(__file__), *sorted(Path(__file__).parents[1].glob("model/terms/*.py"))]
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()
_WRITABLE = 0x200

_callbacks: weakref.WeakValueDictionary[int, "Callback"] = weakref.WeakValueDictionary()
_slots = itertools.count()
_use_placeholders = contextvars.ContextVar("use_placeholders", default=False)


class Callback:
    """Python code that reads and writes a float64 buffer, which it must not keep."""

    def __call__(self, buffer: np.ndarray) -> None:
        raise NotImplementedError

    def results_in(self, buffer: np.ndarray) -> np.ndarray:
        """Return the part of the buffer that a call writes."""
        raise NotImplementedError

    @functools.cached_property
    def slot(self) -> Any:
        """A NumPy integer: for each Python one, Numba would compile its callees anew."""
        slot = next(_slots)
        _callbacks[slot] = self
        return np.int64(slot)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "slot"}


@contextlib.contextmanager
def placeholder_results() -> Iterator[None]:
    """Give callbacks made-up results, so that the graph around them can run without a solve."""
    token = _use_placeholders.set(True)
    try:
        yield
    finally:
        _use_placeholders.reset(token)


def _dispatch(slot: int, memory: memoryview) -> None:
    if _use_placeholders.get():
        results = _callbacks[slot].results_in(np.frombuffer(memory))
        # Rising fractions can pass for scales, probabilities and pairs of bounds.
        results[:] = np.linspace(0.3, 0.7, len(results))
    else:
        _callbacks[slot](np.frombuffer(memory))


@intrinsic
def call_python(typing_context: Any, slot: Any, buffer: Any) -> Any:
    """Run the callback in `slot` on a contiguous vector, passing on any exception."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        python = context.get_python_api(builder)
        array = context.make_array(signature.args[1])(context, builder, arguments[1])
        kind = ir.FunctionType(python.pyobj, [cgutils.voidptr_t, python.py_ssize_t, ir.IntType(32)])
        expose = cgutils.get_or_insert_function(builder.module, kind, "PyMemoryView_FromMemory")
        lock = python.gil_ensure()
        start = builder.bitcast(array.data, cgutils.voidptr_t)
        length = builder.mul(array.nitems, array.itemsize)
        objects = [
            python.unserialize(python.serialize_object(_dispatch)),
            python.long_from_longlong(arguments[0]),
            builder.call(expose, [start, length, ir.IntType(32)(_WRITABLE)]),
        ]
        result = python.call_function_objargs(objects[0], objects[1:])
        for each in (*objects, result):
            python.decref(each)
        python.gil_release(lock)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
            context.call_conv.return_exc(builder)
        return context.get_dummy_value()

    return types.none(types.int64, buffer), generate


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a function that calls Python. NaN and infinities keep their meaning in it."""
    function.__qualname__ += f"_{_DIGEST[:10]}"
    return numba.njit(function, cache=True, error_model="numpy")


class Settings(Op):
    """A callback's `settings` in this process: integers that a `Routine` reads at run time."""

    def __init__(self, callback: Any) -> None:
        self.callback = callback

    def make_node(self) -> Apply:
        return Apply(self, [], [pt.lvector()])

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = self.callback.settings

    def do_constant_folding(self, fgraph: Any, node: Any) -> bool:
        return False


class CallingOp(Op):
    """An Op that runs a compiled function on its first inputs, which calls back to Python.

    It is equal only to itself, and pickles with its callbacks.
    """

    def implementation(self) -> tuple[Callable[..., np.ndarray], str]:
        """Return a function of the node's inputs, and a name for what it closes over."""
        raise NotImplementedError

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = self.implementation()[0](*inputs)

    def do_constant_folding(self, fgraph: Any, node: Any) -> bool:
        # Folding would turn a solver's exception into a log message.
        return False


@numba_funcify_and_cache_key.register(CallingOp)
def _to_numba(op: CallingOp, node: Any = None, **options: Any) -> tuple[Any, str]:
    function, closure = op.implementation()
    key = hashlib.sha256(f"{_DIGEST}{type(op).__name__}{closure}".encode()).hexdigest()
    return numba.njit(function, no_cfunc_wrapper=True), key
