"""PyTensor's scalar operations, as functions of expressions."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from math import inf
from typing import Any

import pytensor.scalar as ps

from pymc_unbiased.compiler.llvm import functions
from pymc_unbiased.compiler.llvm.expressions import (
    Expression,
    UnsupportedError,
    binary,
    cast,
    equal,
    intrinsic,
    is_nan,
    library,
    maximum,
    minimum,
    number,
    where,
    wide,
)

# Folded over two or more arguments, and the operations of reductions.
ASSOCIATIVE: dict[type, Callable[..., Expression]] = {
    ps.Add: operator.add,
    ps.Mul: operator.mul,
    ps.AND: operator.and_,
    ps.OR: operator.or_,
    ps.Maximum: maximum,
    ps.Minimum: minimum,
}
_OF_ANY_TYPE: dict[type, Callable[..., Expression]] = {
    ps.Sub: operator.sub,
    ps.Neg: operator.neg,
    ps.Abs: abs,
    ps.Sqr: lambda x: x * x,
    ps.Sign: lambda x: where(x > 0, 1, where(x < 0, -1, x)),
    ps.Clip: lambda x, lower, upper: where(x < lower, lower, where(x > upper, upper, x)),
    ps.Invert: operator.invert,
    ps.XOR: partial(binary, "xor", None),
    ps.Second: lambda _, y: y,
    ps.Identity: lambda x: x,
}
_COMPARISONS: dict[type, Callable[..., Expression]] = {
    ps.LT: operator.lt,
    ps.LE: operator.le,
    ps.GT: operator.gt,
    ps.GE: operator.ge,
    ps.EQ: equal,
    ps.NEQ: lambda a, b: ~equal(a, b),
    ps.IsNan: is_nan,
    ps.IsInf: lambda x: equal(abs(cast(x, "float64")), inf),
}
_OF_REALS: dict[type, Callable[..., Expression]] = {
    ps.TrueDiv: operator.truediv,
    ps.Reciprocal: lambda x: 1 / x,
    ps.Sqrt: partial(intrinsic, "sqrt"),
    ps.Floor: partial(intrinsic, "floor"),
    ps.Ceil: partial(intrinsic, "ceil"),
    ps.Exp: functions.exp,
    ps.Expm1: functions.expm1,
    ps.Log: functions.log,
    ps.Log1p: functions.log1p,
    ps.Log2: partial(library, "log2"),
    ps.Log10: partial(library, "log10"),
    ps.Pow: functions.pow,
    ps.Tanh: functions.tanh,
    ps.Sigmoid: functions.sigmoid,
    ps.Softplus: functions.softplus,
    ps.Log1mexp: functions.log1mexp,
    ps.GammaLn: functions.gammaln,
    ps.Psi: functions.digamma,
    ps.Erf: functions.erf,
    ps.Erfc: functions.erfc,
    ps.Erfcx: functions.erfcx,
    ps.Sin: partial(library, "sin"),
    ps.Cos: partial(library, "cos"),
    ps.Tan: partial(library, "tan"),
    ps.Sinh: partial(library, "sinh"),
    ps.Cosh: partial(library, "cosh"),
    ps.ArcSin: partial(library, "asin"),
    ps.ArcCos: partial(library, "acos"),
    ps.ArcTan: partial(library, "atan"),
    ps.ArcTan2: partial(library, "atan2"),
    ps.ArcSinh: partial(library, "asinh"),
    ps.ArcTanh: partial(library, "atanh"),
}


def translate(op: Any, dtype: str, *arguments: Expression) -> Expression:
    """Apply a scalar operation whose result has type `dtype`."""
    kind = type(op)
    if kind is ps.Composite and op.nout == 1:  # How PyTensor writes integer powers.
        known = dict(zip(op.fgraph.inputs, arguments, strict=True))
        for node in op.fgraph.toposort():
            inputs = [known[x] if x in known else number(x.data, x.dtype) for x in node.inputs]
            known[node.out] = cast(translate(node.op, node.out.dtype, *inputs), node.out.dtype)
        return known[op.fgraph.outputs[0]]
    if kind is ps.Cast:
        return cast(arguments[0], dtype)
    if kind is ps.Switch:
        return where(cast(arguments[0], "bool"), *(cast(x, dtype) for x in arguments[1:]))
    if kind in _COMPARISONS:
        common = wide(*(x.dtype for x in arguments))
        return _COMPARISONS[kind](*(cast(x, common) for x in arguments))
    logical = dtype == "bool" and kind in (ps.AND, ps.OR, ps.Invert)
    widened = [x if logical else cast(x, wide(dtype)) for x in arguments]
    if kind in ASSOCIATIVE:
        return reduce(ASSOCIATIVE[kind], widened)
    if kind in _OF_ANY_TYPE:
        return _OF_ANY_TYPE[kind](*widened)
    if kind in _OF_REALS and wide(dtype) == "float64":
        return _OF_REALS[kind](*widened)
    raise UnsupportedError
