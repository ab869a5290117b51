"""Scalar expressions: one LLVM instruction each, on a single number or on a vector of them.

Equal expressions are one object, so shared work is done once. No instruction carries a
fast-math flag: the functions in `functions.py` depend on IEEE rounding.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

LLVM_TYPES = {"bool": "i1", "float32": "float", "float64": "double"}
LLVM_TYPES |= {f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)}
LLVM_TYPES |= {f"uint{bits}": f"i{bits}" for bits in (8, 16, 32)}

type Shape = tuple[int, ...]
type Operand = Expression | float


class UnsupportedError(Exception):
    """This operation is left to PyTensor. It never reaches the user."""


@dataclass(eq=False, repr=False)
class Expression:
    """A value at each position of `loop`, which is empty for a single number.

    `code` is an instruction with places for its arguments and its type, or a word that the
    emitter knows. `needs` holds the tasks that must have run before it is evaluated.
    """

    code: str
    dtype: str
    arguments: tuple[Expression, ...]
    detail: Any
    loop: Shape
    needs: frozenset[Any]

    def __add__(self, other: Operand) -> Expression:
        return binary("add", "fadd", self, other)

    def __sub__(self, other: Operand) -> Expression:
        return binary("sub", "fsub", self, other)

    def __rsub__(self, other: float) -> Expression:
        return binary("sub", "fsub", other, self)

    def __mul__(self, other: Operand) -> Expression:
        return binary("mul", "fmul", self, other)

    def __truediv__(self, other: Operand) -> Expression:
        return binary(None, "fdiv", self, other)

    def __rtruediv__(self, other: float) -> Expression:
        return binary(None, "fdiv", other, self)

    def __and__(self, other: Operand) -> Expression:
        return binary("and", None, self, other)

    def __or__(self, other: Operand) -> Expression:
        return binary("or", None, self, other)

    def __lshift__(self, bits: int) -> Expression:
        return binary("shl", None, self, bits)

    def __rshift__(self, bits: int) -> Expression:
        return binary("ashr", None, self, bits)

    def __lt__(self, other: Operand) -> Expression:
        return binary("icmp slt", "fcmp olt", self, other, "bool")

    def __le__(self, other: Operand) -> Expression:
        return binary("icmp sle", "fcmp ole", self, other, "bool")

    def __gt__(self, other: Operand) -> Expression:
        return binary("icmp sgt", "fcmp ogt", self, other, "bool")

    def __ge__(self, other: Operand) -> Expression:
        return binary("icmp sge", "fcmp oge", self, other, "bool")

    def __invert__(self) -> Expression:
        return binary("xor", None, self, -1)

    def __neg__(self) -> Expression:
        return expression("fneg {0}", "float64", self) if self.dtype == "float64" else 0 - self

    def __abs__(self) -> Expression:
        if self.dtype != "float64":
            return maximum(self, -self)
        # Dropping a sign lets sigmoid(x) and softplus(-x) share their exponential.
        return intrinsic("fabs", self.arguments[0] if self.code == "fneg {0}" else self)

    __radd__ = __add__
    __rmul__ = __mul__


_EXPRESSIONS: WeakValueDictionary[Hashable, Expression] = WeakValueDictionary()


def expression(
    code: str,
    dtype: str,
    *arguments: Expression,
    detail: Hashable = None,
    loop: Shape = (),
    needs: frozenset[Any] = frozenset(),
) -> Expression:
    loop = max([loop, *(argument.loop for argument in arguments)], key=len)
    new = Expression(
        code, dtype, arguments, detail, loop, needs.union(*(a.needs for a in arguments))
    )
    return _EXPRESSIONS.setdefault((code, dtype, arguments, detail, loop, needs), new)


def number(value: Any, dtype: str) -> Expression:
    if dtype.startswith("float"):
        literal = "0x" + struct.pack(">d", value).hex()
    else:
        literal = str(int(bool(value) if dtype == "bool" else value))
    return expression("number", dtype, detail=literal)


def _alike(*operands: Operand) -> list[Expression]:
    dtype = next((x.dtype for x in operands if isinstance(x, Expression)), "float64")
    return [x if isinstance(x, Expression) else number(x, dtype) for x in operands]


def binary(
    integer: str | None, real: str | None, left: Operand, right: Operand, dtype: str | None = None
) -> Expression:
    """Apply the instruction for integers or the one for reals, as the operands require."""
    a, b = _alike(left, right)
    name = real if a.dtype == "float64" else integer
    if name is None:
        raise UnsupportedError
    return expression(name + " {0}, {1.name}", dtype or a.dtype, a, b)


def intrinsic(name: str, *operands: Operand) -> Expression:
    places = ", ".join(f"{{{i}}}" for i in range(len(operands)))
    return expression(f"call {{type}} @llvm.{name}({places})", "float64", *_alike(*operands))


def library(name: str, *arguments: Expression) -> Expression:
    """Call the C mathematics library, one element at a time."""
    return expression("library", "float64", *arguments, detail=name)


def rarely(condition: Expression, call: Expression, otherwise: Operand) -> Expression:
    """Select a `library` call, which is made only if some element of the vector needs it."""
    usual = _alike(otherwise)[0]
    return expression("rarely", "float64", condition, usual, *call.arguments, detail=call.detail)


def where(condition: Expression, a: Operand, b: Operand) -> Expression:
    a, b = _alike(a, b)
    return expression("select {0}, {1}, {2}", a.dtype, condition, a, b)


def equal(a: Expression, b: Operand) -> Expression:
    return binary("icmp eq", "fcmp oeq", a, b, "bool")


def is_nan(x: Expression) -> Expression:
    return ~equal(x, x)


def maximum(a: Expression, b: Operand) -> Expression:
    return a | b if a.dtype == "bool" else where((a > b) | is_nan(a), a, b)


def minimum(a: Expression, b: Operand) -> Expression:
    return a & b if a.dtype == "bool" else where((a < b) | is_nan(a), a, b)


def reinterpret(x: Expression, dtype: str) -> Expression:
    return expression("bitcast {0} to {type}", dtype, x)


def cast(x: Expression, dtype: str) -> Expression:
    old, new = np.dtype(x.dtype), np.dtype(dtype)
    if old == new:
        return x
    if new.kind == "b":
        return ~equal(cast(x, wide(x.dtype)), 0)
    if old.kind == new.kind == "f":
        name = "fpext" if new.itemsize > old.itemsize else "fptrunc"
    elif old.kind == "f":
        return cast(expression("call {type} @llvm.fptosi.sat({0})", "int64", x), dtype)
    elif new.kind == "f":
        name = "sitofp" if old.kind == "i" else "uitofp"
    elif old == np.int64:
        name = "trunc"
    elif new == np.int64:
        name = "sext" if old.kind == "i" else "zext"
    else:
        return cast(cast(x, "int64"), dtype)
    return expression(name + " {0} to {type}", dtype, x)


def wide(*dtypes: str) -> str:
    """The type in which arithmetic on these types is done, before it is rounded."""
    return "float64" if any(dtype.startswith("float") for dtype in dtypes) else "int64"


def postorder[T](roots: Iterable[T], parents: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """Yield each ancestor once, after its parents. Graphs are too deep for recursion."""
    seen: set[T] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        item, expanded = stack.pop()
        if expanded:
            yield item
        elif item not in seen:
            seen.add(item)
            stack.append((item, True))
            stack.extend((parent, False) for parent in reversed(list(parents(item))))
