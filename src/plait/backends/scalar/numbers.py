"""How each dtype is held in registers and in memory, and the conversions between dtypes.

In registers a bool is one bit, a complex number is two values, and a 16-bit float is the float32 of the same
value.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from plait.ir import dtypes
from plait.ir.dtypes import BOOL, HALVES, DType
from plait.llvm.builder import F16, F32, F64, I1, I8, I16, I32, I64, Function, Type, Val
from plait.llvm.target import Target, host


class Complex(NamedTuple):
    real: Val
    imag: Val


Number: TypeAlias = Val | Complex


def parts(number: Number) -> Sequence[Val]:
    return number if isinstance(number, Complex) else (number,)


def joined(values: Sequence[Val]) -> Number:
    return Complex(*values) if len(values) == 2 else values[0]


def each(function: Callable[..., Val], *numbers: Number) -> Number:
    """Apply a function to the real parts, and to the imaginary parts if there are any."""
    return joined([function(*values) for values in zip(*map(parts, numbers))])


def part_count(dtype: DType) -> int:
    return 2 if dtype.kind == "c" else 1


def register_type(dtype: DType) -> Type:
    """An object is an int64 handle."""
    if dtypes.is_inexact(dtype):
        return F64 if dtypes.real_part(dtype).itemsize == 8 else F32
    return I1 if dtype == BOOL else Type(f"i{dtype.itemsize * 8}")


def memory_type(dtype: DType) -> Type:
    return I8 if dtype == BOOL else I16 if dtype in HALVES else register_type(dtype)


def constant(fn: Function, value: Any, dtype: DType) -> Number:
    type = register_type(dtype)
    if dtype.kind == "c":
        return Complex(fn.const(type, float(value.real)), fn.const(type, float(value.imag)))
    return fn.const(type, float(value) if type.is_float else int(value))


def _widen_half_by_bits(bits: Val) -> Val:
    wide = bits.convert("zext", I32)
    magnitude = (wide & 0x7FFF) << 13
    finite = (magnitude.convert("bitcast", F32) * 2.0**112).convert("bitcast", I32)
    return ((magnitude >= 0x0F800000).select(magnitude | 0x7F800000, finite) | (wide >> 15 << 31)).convert(
        "bitcast", F32
    )


def _narrow_half_by_bits(x: Val) -> Val:
    bits = x.convert("bitcast", I32)
    magnitude = bits & 0x7FFFFFFF
    normal = (magnitude + (((magnitude >> 13) & 1) + (0xFFF - (112 << 23)))) >> 13
    # Adding one half leaves a tiny number rounded to a multiple of 2**-24 in the low bits.
    tiny = (magnitude.convert("bitcast", F32) + 0.5).convert("bitcast", I32) - 0x3F000000
    finite = (magnitude < (113 << 23)).select(tiny, normal.intrinsic("smin", 0x7C00))
    return ((magnitude > 0x7F800000).select(0x7E00, finite) | ((bits >> 16) & 0x8000)).convert("trunc", I16)


def _rounded_to_bfloat16(x: Val) -> Val:
    bits = x.convert("bitcast", I32)
    nearest = bits + (((bits >> 16) & 1) + 0x7FFF)
    return (x.compare("uno", x).select(bits | 0x400000, nearest) & -0x10000).convert("bitcast", F32)


def from_memory(raw: Val, dtype: DType, target: Target) -> Val:
    if dtype == BOOL:
        return raw.ne(0)
    if dtypes.is_bfloat16(dtype):
        return (raw.convert("zext", I32) << 16).convert("bitcast", F32)
    if dtype in HALVES:
        return (
            raw.convert("bitcast", F16).convert("fpext", F32)
            if target.has_half_conversions
            else _widen_half_by_bits(raw)
        )
    return raw


def to_memory(x: Val, dtype: DType, target: Target) -> Val:
    if dtype == BOOL:
        return x.convert("zext", I8)
    if dtypes.is_bfloat16(dtype):
        return (x.convert("bitcast", I32) >> 16).convert("trunc", I16)
    if dtype in HALVES:
        return (
            x.convert("fptrunc", F16).convert("bitcast", I16)
            if target.has_half_conversions
            else _narrow_half_by_bits(x)
        )
    return x


def rounded(x: Val, dtype: DType, target: Target) -> Val:
    """A float32 rounded to a 16-bit dtype. Other dtypes have their own registers, and need nothing."""
    if dtypes.is_bfloat16(dtype):
        return _rounded_to_bfloat16(x)
    return from_memory(to_memory(x, dtype, target), dtype, target) if dtype in HALVES else x


def next_half(x: Val, towards: Val, dtype: DType, target: Target) -> Val:
    """`nextafter` among 16-bit floats, to which a step between float32s would round back."""
    bits = to_memory(x, dtype, target)
    from_zero = (towards < 0).select(bits.like(-0x7FFF), 1)
    stepped = x.eq(0).select(from_zero, ((x < towards) ^ (x < 0)).select(bits + 1, bits - 1))
    moved = x.eq(towards).select(towards, from_memory(stepped, dtype, target))
    return x.compare("uno", towards).select(x + towards, moved)


def _narrowed_to_odd(x: Val) -> Val:
    """A float32 that rounds to 16 bits as this float64 does."""
    near = x.convert("fptrunc", F32)
    back = near.convert("fpext", F64)
    overshot = (back.intrinsic("fabs") > x.intrinsic("fabs")).convert("sext", I32)
    inexact = back.compare("one", x).convert("zext", I32)
    return ((near.convert("bitcast", I32) + overshot) | inexact).convert("bitcast", F32)


def _truncated(x: Val, dtype: DType, target: Target) -> Val:
    """A float as an integer. Out of range, C leaves the result to the CPU, and NumPy gives the CPU's."""
    type = register_type(dtype)
    wide = I64 if dtype.itemsize == 8 or dtype == "uint32" else I32
    if not (host() if target.is_gpu else target).is_x86:
        wide = (I64 if dtype.itemsize == 8 else I32).times(x.type.lanes)
        name = f"llvm.fpto{'s' if dtype.kind == 'i' else 'u'}i.sat.{wide.suffix}.{x.type.suffix}"
        return x.fn.call(name, wide, x).convert("trunc", type)
    limit = 2 ** (wide.bits - 1)

    def signed(value: Val) -> Val:
        return (value.intrinsic("fabs") < limit).select(value.convert("fptosi", wide), -limit)

    if dtype == dtypes.UINT64:
        return (x >= limit).select(signed(x - limit) ^ limit, signed(x))
    return signed(x).convert("trunc", type)


def _within(x: Val, dtype: DType) -> Val:
    """`ml_dtypes` gives zero for what an integer dtype cannot hold."""
    limits, whole = np.iinfo(dtype), x.intrinsic("trunc")
    return ((whole >= limits.min) & (whole < limits.max + 1)).select(x, 0)


def cast(x: Number, source: DType, dtype: DType, target: Target) -> Number:
    if source == dtype:
        return x
    if dtype == BOOL:
        return x.real.ne(0) | x.imag.ne(0) if isinstance(x, Complex) else x.ne(0)
    if dtype.kind == "c":
        real = each(
            lambda part: parts(cast(part, dtypes.real_part(source), dtypes.real_part(dtype), target))[0], x
        )
        return real if isinstance(real, Complex) else Complex(real, real.like(0))
    value, type, signed = parts(x)[0], register_type(dtype), source.kind == "i"
    if not type.is_float:
        if value.type.is_float:
            return _truncated(_within(value, dtype) if dtypes.is_bfloat16(source) else value, dtype, target)
        return value.convert("trunc" if type.bits < value.type.bits else "sext" if signed else "zext", type)
    if not value.type.is_float:
        rounds_twice = dtypes.is_bfloat16(dtype) and value.type.bits > 16
        value = value.convert("sitofp" if signed else "uitofp", F64 if rounds_twice else type)
    if dtype in HALVES and value.type.bits == 64:
        value = _narrowed_to_odd(value)
    return rounded(value.convert("fptrunc" if type.bits < value.type.bits else "fpext", type), dtype, target)


class Cell:
    """A mutable number."""

    def __init__(self, initial: Number) -> None:
        self._variables = [part.fn.variable(part) for part in parts(initial)]

    def get(self) -> Number:
        return joined([variable.get() for variable in self._variables])

    def set(self, value: Number) -> None:
        for variable, part in zip(self._variables, parts(value)):
            variable.set(part)
