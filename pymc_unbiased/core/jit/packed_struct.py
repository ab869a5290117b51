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
def _store(typing_context: Any, kind: Any, fields: Any, address: Any) -> Any:
    """Unbox a tuple's items in place. Numba's own code for a long tuple is slow to compile."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        python, contents = context.get_python_api(builder), kind.instance_type
        uncounted = context.subtarget(enable_nrt=False).get_python_api(builder)
        items, memory = (builder.inttoptr(x, cgutils.voidptr_t) for x in arguments[1:])
        for index, field in enumerate(contents):
            item = python.tuple_getitem(items, index)
            place = _field(context, builder, contents, memory, index)
            if isinstance(field, types.Array):
                uncounted.numba_array_adaptor(item, builder.bitcast(place, cgutils.voidptr_t))
                continue
            value = python.to_native_value(field, item).value
            if isinstance(field, types.NumPyRandomGeneratorType):
                # The Python object keeps the memory alive; Numba's own record of it is temporary.
                context.nrt.decref(builder, field, value)
                borrowed = context.make_helper(builder, field, value)
                borrowed.meminfo = borrowed.meminfo.type(None)
                value = borrowed._getvalue()
            builder.store(value, place)
        with cgutils.if_unlikely(builder, python.c_api_error()):
            context.call_conv.return_exc(builder)
        return context.get_dummy_value()

    return types.none(kind, types.int64, types.int64), generate


@functools.partial(entry, _nrt=True)
def _write(kind: Any, fields: int, address: int) -> None:
    _store(kind, fields, address)


_KNOWN_TYPES: dict[tuple[Any, ...], Any] = {}


def _pack(fields: Any, address: int) -> Any:
    """Write the fields to `address` and return their Numba type, which is slow to work out."""
    key = (type(fields), *map(_describe, fields))
    if key not in _KNOWN_TYPES:
        kind = numba.typeof(fields)
        _KNOWN_TYPES[key] = kind, _write.compile((types.TypeRef(kind), types.int64, types.int64))
    kind, write = _KNOWN_TYPES[key]
    write(kind, id(fields), address)
    return kind


def _describe(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.c_contiguous, value.flags.writeable
    return type(value)
