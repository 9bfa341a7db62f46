"""Elementary functions of a vector, good to float32's rounding."""

import math
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from few_shot.kernels.compiler import inline
from few_shot.kernels.simd import FLOATS, LANES, Vector, fma, if_greater, splat

_INTEGERS = ir.VectorType(ir.IntType(32), LANES)

# Adding this rounds a float32 to a whole number, and leaves that plus 127 in its lowest bits.
_ROUNDER = 1.5 * 2**23 + 127
_LOG2_E = math.log2(math.e)
_LN2_HIGH = 355 / 512  # So short that its multiples are exact.
_LN2_LOW = math.log(2) - _LN2_HIGH
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(6, -1, -1))
_ROUGH_SERIES = 0.05517, 0.24261, 0.69326, 0.99993
# Smaller results would make subnormal products, which are slow.
_LOWEST_EXPONENT = -60.0

# Abramowitz and Stegun's formula 7.1.26 for erfc, rescaled to the normal distribution's tail.
_TAIL_RATE = 0.3275911 / math.sqrt(2)
_TAIL_SERIES = tuple(
    term / 2 for term in (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0.0)
)
_TANH_RATE = 2 * math.sqrt(2 / math.pi)
# The arguments of `sigmoid_gelu`. Zeros stand for the exact form.
GELUS = {
    "gelu": (0.0, 0.0),
    "tanh_gelu": (_TANH_RATE, _TANH_RATE * 0.044715),
    "quick_gelu": (1.702, 0.0),
}


@intrinsic
def reciprocal(typing: Any, x: Any) -> Any:
    return x(x), lambda context, builder, _, args: builder.fdiv(FLOATS([1.0] * LANES), args[0])


def _called(builder: Any, name: str, args: Any) -> Any:
    kind, name = ir.FunctionType(FLOATS, [FLOATS]), f"llvm.{name}.v{LANES}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


@intrinsic
def sqrt(typing: Any, x: Any) -> Any:
    return x(x), lambda context, builder, _, args: _called(builder, "sqrt", args)


@intrinsic
def magnitude(typing: Any, x: Any) -> Any:
    return x(x), lambda context, builder, _, args: _called(builder, "fabs", args)


@intrinsic
def _lowest_bits_as_exponent(typing: Any, x: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.shl(builder.bitcast(args[0], _INTEGERS), _INTEGERS([23] * LANES))
        return builder.bitcast(bits, FLOATS)

    return x(x), generate


@inline
def larger(a: Vector, b: Vector) -> Vector:
    """NaN in b stays."""
    return if_greater(a, b, a, b)


@inline
def _polynomial(terms: tuple[float, ...], x: Vector) -> Vector:
    total = splat(terms[0])
    for index in range(1, len(terms)):
        total = fma(total, x, splat(terms[index]))
    return total


@inline
def exp(x: Vector) -> Vector:
    """For x ≤ 0."""
    x = larger(splat(_LOWEST_EXPONENT), x)
    rounded = fma(x, splat(_LOG2_E), splat(_ROUNDER))
    whole = rounded - splat(_ROUNDER)
    rest = fma(whole, splat(-_LN2_LOW), fma(whole, splat(-_LN2_HIGH), x))
    return _polynomial(_EXP_SERIES, rest) * _lowest_bits_as_exponent(rounded)


@inline
def rough_exp2(x: Vector) -> Vector:
    """2 to the power of x, from -60 to 60, to four digits."""
    x = larger(splat(_LOWEST_EXPONENT), x)
    rounded = x + splat(_ROUNDER)
    rest = x - (rounded - splat(_ROUNDER))
    return _polynomial(_ROUGH_SERIES, rest) * _lowest_bits_as_exponent(rounded)


@inline
def gelu(x: Vector) -> Vector:
    size = magnitude(x)
    series = _polynomial(_TAIL_SERIES, reciprocal(fma(size, splat(_TAIL_RATE), splat(1))))
    return larger(splat(0), x) - size * series * exp(x * x * splat(-0.5))


@inline
def sigmoid_gelu(x: Vector, rate: float, cube: float) -> Vector:
    """x times the sigmoid of rate·x + cube·x³, which both approximations of GELU are."""
    size = magnitude(x)
    odds = exp(size * fma(x * x, splat(-cube), splat(-rate)))
    return larger(splat(0), x) - size * odds * reciprocal(odds + splat(1))
