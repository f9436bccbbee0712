"""Sixteen float32 values that Numba code treats as one number.

LLVM maps them to whatever vector registers the processor has. Its own vectoriser takes only innermost loops,
and attention needs an outer one. Arrays are addressed as flat, and without checks.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
_FUSABLE = ("contract",)

inlined = njit(forceinline=True, error_model="numpy")


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _define(operation: Any, instruction: str) -> None:
    type_callable(operation)(lambda _: lambda a, b: _lanes if a == b == _lanes else None)
    lower_builtin(operation, _lanes, _lanes)(
        lambda _, builder, __, pair: getattr(builder, instruction)(*pair, flags=_FUSABLE)
    )


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


def _address(context: Any, builder: Any, signature: Any, arguments: Any, of: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), of.as_pointer())


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, _FLOATS), align=4)

    return _lanes(array, types.intp), generate


@intrinsic
def load_pair(_: Any, array: Any, at: Any) -> Any:
    """Two neighbouring values, eight times over."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, ir.VectorType(ir.FloatType(), 2))
        pair = builder.load(address, align=4)
        return builder.shuffle_vector(pair, pair, _INTEGERS([0, 1] * (LANES // 2)))

    return _lanes(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, at: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments, _FLOATS), align=4)

    return types.none(array, types.intp, _lanes), generate


@intrinsic
def spread(_: Any, value: Any) -> Any:
    """One value in every lane."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        first = builder.insert_element(_FLOATS(None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, _INTEGERS(None))

    return _lanes(types.float32), generate


@intrinsic
def larger(_: Any, a: Any, b: Any) -> Any:
    """The larger of the two, or `b` if either is NaN."""
    return _lanes(a, b), lambda _, builder, __, pair: builder.select(builder.fcmp_ordered(">", *pair), *pair)


@intrinsic
def _as_exponent(_: Any, value: Any) -> Any:
    """Move the lowest bits of each float into its exponent."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], _INTEGERS)
        return builder.bitcast(builder.shl(bits, _INTEGERS([23] * LANES)), _FLOATS)

    return _lanes(value), generate


# Adding this rounds a float32 to a whole number, and leaves that number's biased exponent in the lowest bits.
_ROUNDER = 1.5 * 2**23 + 127
# 2**t for |t| ≤ 1/2, lowest power first
_SERIES = tuple(
    np.polynomial.Chebyshev.interpolate(np.exp2, 5, (-0.5, 0.5)).convert(kind=np.polynomial.Polynomial).coef
)


@inlined
def exp2(x: Any) -> Any:
    """2**x for x up to 127, good to float32's precision. It stops at 2**-50: denormals would be very slow."""
    x = larger(spread(-50), x)
    rounded = x + spread(_ROUNDER)
    t = x - (rounded - spread(_ROUNDER))
    series = spread(_SERIES[3]) + t * (spread(_SERIES[4]) + t * spread(_SERIES[5]))
    series = spread(_SERIES[0]) + t * (spread(_SERIES[1]) + t * (spread(_SERIES[2]) + t * series))
    return series * _as_exponent(rounded)


@inlined
def zeros(shape: Any) -> Any:
    """An array that starts on a cache line, so that no vector straddles two."""
    count = 1
    for side in shape:
        count *= side
    spare = np.zeros(count + LANES, np.float32)
    start = -np.int64(spare.ctypes.data // 4) % LANES
    return spare[start : start + count].reshape(shape)
