"""An elementwise primitive of any dtype, on one element or on the lanes of a vector."""

from __future__ import annotations

from plait.backends.scalar import arithmetic, complexes, numbers
from plait.backends.scalar.numbers import Complex, Number
from plait.ir import dtypes
from plait.ir.dtypes import DType
from plait.ir.elementwise import ELEMENTWISE
from plait.llvm.builder import Val
from plait.llvm.target import Target


def operate(name: str, args: list[Number], dtype: DType, target: Target, in_array: bool = True) -> Number:
    """An elementwise primitive whose operands have this dtype."""
    lanes = max(numbers.parts(arg)[0].type.lanes for arg in args)
    if name == "where":  # a condition that all the lanes share costs less as a scalar
        return numbers.each(numbers.parts(args[0])[0].select, *args[1:])
    args = [numbers.each(lambda part: part.splat(lanes), arg) for arg in args]
    reals = [arg for arg in args if isinstance(arg, Val)]
    if name == "complex":
        return Complex(*reals)
    if dtype.kind == "c":
        return complexes.on_complex(name, [arg for arg in args if isinstance(arg, Complex)], target, in_array)
    if not dtypes.is_inexact(dtype):
        return arithmetic.on_integers(name, reals, dtype.kind == "i")
    if name == "nextafter" and dtype in dtypes.HALVES:
        return numbers.next_half(reals[0], reals[1], dtype, target)
    return numbers.rounded(arithmetic.on_floats(name, reals, target), ELEMENTWISE[name].result(dtype), target)
