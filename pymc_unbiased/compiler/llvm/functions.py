"""Elementary and special functions without branches, so that they run on whole vectors."""

from collections.abc import Callable, Sequence
from functools import cache, wraps
from math import factorial, inf, nan, pi, sqrt

import numpy as np
from numpy.polynomial.chebyshev import cheb2poly
from scipy import fft, special

from pymc_unbiased.compiler.llvm.expressions import (
    Expression,
    Operand,
    equal,
    intrinsic,
    library,
    maximum,
    number,
    rarely,
    reinterpret,
    where,
)

# log 2 in two parts. The first has 32 bits, so its product with any exponent is exact.
_LOG2_HIGH, _LOG2_LOW = float.fromhex("0x1.62e42feep-1"), 1.9082149292705877e-10
# Adding this rounds to an integer, which then sits in the low bits of the sum.
_ROUNDER = 1.5 * 2.0**52
_SMALLEST_NORMAL = 2.0**-1022
# log Γ(2 + t) = t (c₁ + c₂ t + ...), to rounding error for |t| ≤ 1/2.
_LOG_GAMMA = [1 - np.euler_gamma, *((-1) ** k * special.zetac(k) / k for k in range(2, 29))]
# Stirling's series reaches rounding error from here on with eight Bernoulli numbers.
_STIRLING_FROM = 10
_BERNOULLI = list(enumerate(special.bernoulli(16)))[2::2]


def _bits(x: float) -> int:
    return int(np.float64(x).view(np.int64))


def _multiply_add(a: Operand, b: Operand, c: Operand) -> Expression:
    return intrinsic("fmuladd", a, b, c)


def _polynomial(x: Expression, coefficients: Sequence[float]) -> Expression:
    """Lowest degree first. Even and odd terms are two chains that the processor overlaps."""
    if len(coefficients) > 6:
        even, odd = (_polynomial(x * x, coefficients[start::2]) for start in (0, 1))
        return _multiply_add(odd, x, even)
    total = number(coefficients[-1], "float64")
    for coefficient in coefficients[-2::-1]:
        total = _multiply_add(total, x, coefficient)
    return total


def _clip(x: Expression, lower: float, upper: float) -> Expression:
    """NaN stays NaN."""
    x = where(x < lower, lower, x)
    return where(x > upper, upper, x)


def _power_of_two(exponent: Expression) -> Expression:
    return reinterpret((exponent + 1023) << 52, "float64")


def _library_on_scalars(function: Callable[..., Expression]) -> Callable[..., Expression]:
    """For one number the C function of the same name is as fast, and quicker to compile."""

    @wraps(function)
    def choose(*arguments: Expression) -> Expression:
        if any(argument.loop for argument in arguments):
            return function(*arguments)
        return library(function.__name__, *arguments)

    return choose


def _split_exp(x: Expression, tail: Expression | None) -> tuple[Expression, Expression]:
    """Return the integer k and the small p for which exp(x + tail) = 2^k (1 + p)."""
    shifted = _multiply_add(x, 1 / np.log(2), _ROUNDER)
    k = shifted - _ROUNDER
    r = _multiply_add(k, -_LOG2_LOW, _multiply_add(k, -_LOG2_HIGH, x))
    if tail is not None:
        r = r + tail
    series = _polynomial(r, [1 / factorial(n) for n in range(2, 14)])
    return reinterpret(shifted, "int64") - _bits(_ROUNDER), _multiply_add(r * r, series, r)


def _exp_of_sum(x: Expression, tail: Expression | None = None) -> Expression:
    k, p = _split_exp(_clip(x, -746, 710), tail)
    # Scaling in two steps overflows and underflows just where the true value does.
    return (1 + p) * _power_of_two(k >> 1) * _power_of_two(k - (k >> 1))


@_library_on_scalars
def exp(x: Expression) -> Expression:
    return _exp_of_sum(x)


@_library_on_scalars
def expm1(x: Expression) -> Expression:
    k, p = _split_exp(_clip(x, -40, 710), None)
    half = _power_of_two(k - 1)
    return where(equal(k, 0), p, 2 * _multiply_add(half, p, half - 0.5))


def _split_log(x: Expression) -> tuple[Expression, Expression]:
    """Return the integer k and the small f for which a normal, positive x = 2^k (1 + f)."""
    bits = reinterpret(x, "int64")
    k = (bits - _bits(sqrt(0.5))) >> 52
    return k, reinterpret(bits - (k << 52), "float64") - 1


def _log_terms(k: Expression, f: Expression) -> tuple[Expression, Expression]:
    """Return an exact `high` and a small `low` for which log(2^k (1 + f)) = high + f + low."""
    real = reinterpret(k + _bits(_ROUNDER), "float64") - _ROUNDER
    # log(1 + f) = 2 atanh(s), and 2 s = f - s f.
    s = f / (2 + f)
    rest = _multiply_add(s * s, _polynomial(s * s, [2 / n for n in range(3, 23, 2)]), -f)
    return real * _LOG2_HIGH, _multiply_add(s, rest, real * _LOG2_LOW)


def _finish_log(x: Expression, k: Expression, f: Expression) -> Expression:
    high, low = _log_terms(k, f)
    limit = where(equal(x, 0), -inf, where(x < 0, nan, x))
    return where((x > 0) & (x < inf), high + (f + low), limit)


@_library_on_scalars
def log(x: Expression) -> Expression:
    subnormal = x < _SMALLEST_NORMAL
    k, f = _split_log(where(subnormal, x * 2.0**54, x))
    return _finish_log(x, where(subnormal, k - 54, k), f)


@_library_on_scalars
def log1p(x: Expression) -> Expression:
    rounded = 1 + x
    k, f = _split_log(rounded)
    lost = (x - (rounded - 1)) * _power_of_two(-k)
    return _finish_log(rounded, k, where(x < 2.0**53, f + lost, f))


@_library_on_scalars
def pow(x: Expression, y: Expression) -> Expression:
    """exp(y log x), carrying the rounding errors that the exponential would magnify."""
    k, f = _split_log(x)
    high, low = _log_terms(k, f)
    partial = high + f
    low = low + (f - (partial - high))
    logarithm = partial + low
    product = y * logarithm
    tail = _multiply_add(y, low - (logarithm - partial), intrinsic("fma", y, logarithm, -product))
    ordinary = (x >= _SMALLEST_NORMAL) & (x < inf) & (abs(y) <= 16)
    return rarely(~ordinary, library("pow", x, y), _exp_of_sum(product, tail))


@_library_on_scalars
def tanh(x: Expression) -> Expression:
    decay = expm1(-2 * abs(x))
    return intrinsic("copysign", decay / (decay + 2), x)


def sigmoid(x: Expression) -> Expression:
    decay = exp(-abs(x))
    return where(x >= 0, 1, decay) * (1 / (1 + decay))


def softplus(x: Expression) -> Expression:
    return maximum(x, 0) + log1p(exp(-abs(x)))


def log1mexp(x: Expression) -> Expression:
    return where(x < np.log(0.5), log1p(-exp(x)), log(-expm1(x)))


@cache
def _erfcx_coefficients() -> list[float]:
    """Fit (x + 1/2) erfcx(x) in t = (x - 4) / (x + 4). Many nodes average SciPy's rounding."""
    angles = pi * (np.arange(4096) + 0.5) / 4096
    x = 4 / np.tan(angles / 2) ** 2
    chebyshev = fft.dct((x + 0.5) * special.erfcx(x))[:24] / 4096
    chebyshev[0] /= 2
    return list(cheb2poly(chebyshev))


def _erfcx_of_size(x: Expression) -> Expression:
    size = _clip(abs(x), 0, 1e300)
    t = _multiply_add(2, size / (size + 4), -1)
    return _polynomial(t, _erfcx_coefficients()) / (abs(x) + 0.5)


def _exp_of_square(x: Expression, sign: int) -> Expression:
    size = _clip(abs(x), 0, 28)
    return _exp_of_sum(sign * (size * size), sign * intrinsic("fma", size, size, -(size * size)))


def erfcx(x: Expression) -> Expression:
    return where(x < 0, 2 * _exp_of_square(x, 1) - _erfcx_of_size(x), _erfcx_of_size(x))


@_library_on_scalars
def erfc(x: Expression) -> Expression:
    tail = _exp_of_square(x, -1) * _erfcx_of_size(x)
    return where(x < 0, 2 - tail, tail)


@_library_on_scalars
def erf(x: Expression) -> Expression:
    series = [(-1) ** n * 2 / (sqrt(pi) * factorial(n) * (2 * n + 1)) for n in range(18)]
    far = intrinsic("copysign", 1 - _exp_of_square(x, -1) * _erfcx_of_size(x), x)
    return where(abs(x) < 1, x * _polynomial(x * x, series), far)


def _split_gamma(x: Expression) -> tuple[Expression, Expression, Expression, Expression]:
    """Return t, s = ±1, p and dp/dx for which Γ(x) = Γ(2 + t) p^s, with 0 < x < 10."""
    nearest = intrinsic("floor", x + 0.5)
    product = where(nearest < 1, x * (x + 1), where(nearest < 2, x, 1))
    slope = where(nearest < 1, 2 * x + 1, where(nearest < 2, 1, 0))
    for j in range(1, _STIRLING_FROM - 1):
        slope = where(nearest >= j + 2, _multiply_add(slope, x - j, product), slope)
        product = where(nearest >= j + 2, product * (x - j), product)
    return x - nearest, where(nearest < 2, -1, 1), product, slope


def gammaln(x: Expression) -> Expression:
    t, sign, product, _ = _split_gamma(x)
    logarithm, inverse = log(where(x < _STIRLING_FROM, product, x)), 1 / x
    near = _multiply_add(t, _polynomial(t, _LOG_GAMMA), sign * logarithm)
    series = _polynomial(inverse * inverse, [b / (n * (n - 1)) for n, b in _BERNOULLI])
    far = _multiply_add(x - 0.5, logarithm - 1, inverse * series + (np.log(2 * pi) - 1) / 2)
    return rarely(x <= 0, library("lgamma", x), where(x < _STIRLING_FROM, near, far))


def digamma(x: Expression) -> Expression:
    positive = where(x < 0, 1 - x, x)
    t, sign, product, slope = _split_gamma(positive)
    near = _polynomial(t, [n * c for n, c in enumerate(_LOG_GAMMA, 1)]) + sign * slope / product
    inverse = 1 / positive
    series = _polynomial(inverse * inverse, [b / n for n, b in _BERNOULLI])
    far = log(positive) - inverse * _multiply_add(inverse, series, 0.5)
    # The reflection formula, whose poles have no sign.
    fraction = x - intrinsic("rint", x)
    tangent = rarely(x < 0, library("tan", where(equal(fraction, 0), nan, pi * fraction)), inf)
    return where(positive < _STIRLING_FROM, near, far) - pi / tangent
