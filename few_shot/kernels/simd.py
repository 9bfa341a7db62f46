"""A vector of LANES float32 values for Numba, which LLVM keeps in two of the CPU's registers.

Arrays are addressed by element offset, whatever their shape, and without bounds checks.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_model

FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
LANES = 32 if "+avx512f" in FEATURES else 16 if "+avx" in FEATURES else 8

FLOATS = ir.VectorType(ir.FloatType(), LANES)
_BYTES = ir.VectorType(ir.IntType(8), LANES)

Vector = Any  # For annotations.


class _VectorType(types.Type):
    pass


VECTOR = _VectorType("Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _VectorType) -> None:
        super().__init__(manager, numba_type, FLOATS)


def address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    """LLVM code for a pointer to the vector that starts at `offset`."""
    data = context.make_array(array_type)(context, builder, array).data
    lanes = _BYTES if array_type.dtype == types.uint8 else FLOATS
    return builder.bitcast(builder.gep(data, [offset]), lanes.as_pointer())


def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """LLVM code for a·b + c, fused where the CPU can."""
    signature = ir.FunctionType(FLOATS, [FLOATS] * 3)
    name = f"llvm.fmuladd.v{LANES}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), [a, b, c])


def repeat(builder: Any, value: Any, lanes: int = LANES) -> Any:
    """LLVM code for `value` in every lane."""
    index = ir.IntType(32)
    first = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, lanes)(None))


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """`value` in every lane."""
    return VECTOR(types.float32), lambda context, builder, _, args: repeat(builder, args[0])


@intrinsic
def load_one(typing: Any, array: Any, offset: Any) -> Any:
    """One element in every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        return repeat(builder, builder.load(builder.gep(data, [args[1]])))

    return VECTOR(array, types.intp), generate


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    """LANES elements of a float32 or uint8 array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = builder.load(address(context, builder, array, *args), align=1)
        return builder.uitofp(lanes, FLOATS) if array.dtype == types.uint8 else lanes

    return VECTOR(array, types.intp), generate


@intrinsic
def store(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        lanes = builder.fptoui(args[2], _BYTES) if array.dtype == types.uint8 else args[2]
        builder.store(lanes, address(context, builder, array, *args[:2]), align=1)

    return types.void(array, types.intp, VECTOR), generate


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c"""
    return VECTOR(a, b, c), lambda context, builder, _, args: multiply_add(builder, *args)


def _selection(comparison: str) -> Any:
    @intrinsic
    def select(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.select(builder.fcmp_ordered(comparison, *args[:2]), *args[2:])

        return VECTOR(a, b, then, otherwise), generate

    return select


# In each lane, the third argument if the first two compare so, else (also on NaN) the fourth.
if_greater, if_at_most, if_equal = _selection(">"), _selection("<="), _selection("==")


def _define(python_operator: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        return VECTOR(a, b), lambda context, builder, _, args: getattr(builder, instruction)(*args)

    overload(python_operator)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == VECTOR else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
