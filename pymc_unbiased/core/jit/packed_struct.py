"""A named tuple that compiled code receives as a single pointer.

Numba passes a tuple field by field, and unpacks it on every call from Python. This struct is
packed once, so calls from Python and between compiled functions are both nearly free.
"""

import functools
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    NativeValue,
    intrinsic,
    lower_getattr_generic,
    models,
    register_model,
    unbox,
)

from pymc_unbiased.core.jit.functions import entry

_WORDS_PER_FIELD = 16


class PackedStruct:
    """Fields that Python and Numba both read as attributes. Arrays are shared, not copied."""

    def __init__(self, fields: Any) -> None:
        self.__dict__.update(fields._asdict())
        self._fields = fields
        self._memory = np.empty(_WORDS_PER_FIELD * len(fields), np.int64)
        self._address = self._memory.ctypes.data
        self._numba_type_ = _struct_type(_pack(fields, self._address))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)


class _PackedStructType(types.Type):
    def __init__(self, contents: Any) -> None:
        self.contents = contents
        super().__init__(f"PackedStruct({contents})")

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return "PackedStruct", ()


_struct_type = functools.cache(_PackedStructType)
register_model(_PackedStructType)(models.OpaqueModel)


def _field(context: Any, builder: Any, contents: Any, memory: Any, index: int) -> Any:
    struct = builder.bitcast(memory, context.get_value_type(contents).as_pointer())
    return cgutils.gep_inbounds(builder, struct, 0, index)


@infer_getattr
class _Attributes(AttributeTemplate):
    key = _PackedStructType

    def generic_resolve(self, struct: Any, name: str) -> Any:
        return struct.contents[struct.contents.fields.index(name)]


@lower_getattr_generic(_PackedStructType)
def _load(context: Any, builder: Any, struct: Any, memory: Any, name: str) -> Any:
    index = struct.contents.fields.index(name)
    return builder.load(_field(context, builder, struct.contents, memory, index))


@unbox(_PackedStructType)
def _unbox(struct: Any, instance: Any, unboxer: Any) -> Any:
    address = unboxer.pyapi.object_getattr_string(instance, "_address")
    memory = unboxer.pyapi.long_as_voidptr(address)
    unboxer.pyapi.decref(address)
    return NativeValue(memory)


@intrinsic
def _store(typing_context: Any, fields: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        memory = builder.inttoptr(arguments[1], cgutils.voidptr_t)
        for index, kind in enumerate(fields):
            value = builder.extract_value(arguments[0], index)
            if isinstance(kind, types.Array | types.NumPyRandomGeneratorType):
                # The Python object keeps the memory alive; Numba's own record of it is temporary.
                borrowed = context.make_helper(builder, kind, value)
                borrowed.meminfo = borrowed.meminfo.type(None)
                value = borrowed._getvalue()
            builder.store(value, _field(context, builder, fields, memory, index))
        return context.get_dummy_value()

    return types.none(fields, types.int64), generate


@functools.partial(entry, _nrt=True)
def _write(fields: Any, address: int) -> None:
    _store(fields, address)


_KNOWN_TYPES: dict[tuple[Any, ...], Any] = {}


def _pack(fields: Any, address: int) -> Any:
    """Write the fields to `address` and return their Numba type, which is slow to work out."""
    key = (type(fields), *map(_describe, fields))
    if key not in _KNOWN_TYPES:
        kind = numba.typeof(fields)
        _KNOWN_TYPES[key] = kind, _write.compile((kind, types.int64))
    kind, write = _KNOWN_TYPES[key]
    write(fields, address)
    return kind


def _describe(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.c_contiguous, value.flags.writeable
    return type(value)
