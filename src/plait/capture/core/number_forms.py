"""The form of a number, whose type may depend on the path."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from plait.capture.core import operands as ops
from plait.capture.core.heap import DEAD
from plait.capture.core.objects import Either
from plait.capture.core.regions import Form, New, Region
from plait.capture.core.trace import builder
from plait.capture.core.tracers import (
    Origins,
    Scalar,
    python_number,
)
from plait.ir import dtypes, sizes
from plait.ir.builder import convert
from plait.ir.dtypes import INT64, DType
from plait.ir.graph import INDEX, Type, Value


@dataclass
class Number(Form):
    types: tuple[type, ...]
    dtype: DType
    weak: bool
    nonnegative: bool
    keeps_exact: bool = False
    """Whether its integers travel apart, since its dtype might round them."""
    span: tuple[int, int] = field(default=(0, 0), compare=False)
    """The range of the Python ints among its values."""
    floats: tuple[float | complex | None, ...] = field(default=(), compare=False)
    """The Python floats and complex numbers among its values; None for those that are not constants."""

    def _would_round(self, dtype: DType) -> bool:
        if not self.weak or np.can_cast(self.dtype, dtype):
            return False
        return any(x is None or (x == x and convert(x, dtype).item() != x) for x in self.floats)

    def merge(self, other: Form) -> Form | None:
        if not isinstance(other, Number):
            return None
        types = tuple(dict.fromkeys(self.types + other.types))
        span = min(self.span[0], other.span[0]), max(self.span[1], other.span[1])
        weak = self.weak and other.weak
        if weak or self.dtype == other.dtype:
            dtype = np.promote_types(self.dtype, other.dtype)
        else:
            dtype = np.result_type(
                *(form.dtype.type(0).item() if form.weak else form.dtype for form in (self, other))
            )
        if (
            not (self.weak or other.weak)
            and self.dtype != other.dtype
            and dtypes.BOOL not in (self.dtype, other.dtype)
        ):
            return None  # promoting would change how later arithmetic rounds or wraps
        if self._would_round(dtype) or other._would_round(dtype):
            return None
        if dtype.kind in "iu" and not np.iinfo(dtype).min <= span[0] <= span[1] <= np.iinfo(dtype).max:
            if dtype == dtypes.UINT64:
                return None
            dtype, weak = INT64, True
        nonnegative = self.nonnegative and other.nonnegative and dtype == INT64
        keeps_exact = self._needs_exact(dtype) or other._needs_exact(dtype)
        return Number(types, dtype, weak, nonnegative, keeps_exact, span, self.floats + other.floats)

    def _needs_exact(self, dtype: DType) -> bool:
        if self.keeps_exact or self.dtype.kind not in "iu" or not dtypes.is_inexact(dtype):
            return self.keeps_exact
        limits = np.iinfo(self.dtype)
        largest = max(map(abs, self.span)) if self.types == (int,) else limits.max
        return convert(largest | 1, dtype).real.item() != largest | 1 or largest >= 2**53

    def pack(self, value: Any, region: Region) -> list[Value]:
        b = builder()
        packed = [b.constant(0, self.dtype) if value is DEAD else b.cast(ops.value_of(value), self.dtype)]
        if len(self.types) == 1:
            return packed
        number, types, exact = (b.size(0), self.types[:1], None) if value is DEAD else _origins(value)
        renumbered = b.size(self.types.index(types[0]))
        for position, kind in enumerate(types[1:], start=1):
            renumbered = b.apply(
                "where",
                b.apply("equal", number, b.size(position)),
                b.size(self.types.index(kind)),
                renumbered,
            )
        if not self.keeps_exact:
            return [*packed, renumbered]
        has_integer = value is not DEAD and any(np.dtype(kind).kind in "iu" for kind in types)
        return [
            *packed,
            renumbered,
            exact or (b.cast(ops.value_of(value), INT64) if has_integer else b.size(0)),
        ]

    def unpack(self, new: New) -> Any:
        value = new(Type(self.dtype), 0 if self.nonnegative else None)
        number = python_number(value) if self.weak else Scalar(value)
        if len(self.types) > 1:
            number.origins = Origins(new(INDEX), self.types, new(INDEX) if self.keeps_exact else None)
        return number


def _origins(number: Any) -> Origins:
    own = getattr(number, "python_type", type(number))
    return getattr(number, "origins", None) or Origins(builder().size(0), (own,), None)


def number_form(number: Any) -> Number:
    dtype, span, nonnegative = ops.dtype_of(number), (0, 0), False
    if dtype == INT64:
        size = ops.to_size(number)
        span, nonnegative = sizes.interval(size) if ops.is_weak(number) else span, sizes.at_most(0, size)
        span = max(span[0], sizes.INT64_MIN), min(span[1], sizes.INT64_MAX)
    is_float = ops.is_weak(number) and dtypes.is_inexact(dtype)
    floats = (None if isinstance(number, Scalar) else number,) if is_float else ()
    _, types, exact = _origins(number)
    return Number(types, dtype, ops.is_weak(number), nonnegative, exact is not None, span, floats)


def is_mixed(value: Any) -> bool:
    return isinstance(value, Scalar) and value.origins is not None


def as_each_type(number: Any) -> Any:
    """An `Either`, if it is such a number."""
    if not is_mixed(number):
        return number
    which, kinds, exact = number.origins

    def as_type(kind: type) -> Any:
        dtype = np.dtype(kind)
        value = builder().cast(exact if exact and dtype.kind in "iu" else number.value, dtype)
        return Scalar(value) if issubclass(kind, np.generic) else python_number(value)

    return Either(which, [as_type(kind) for kind in kinds])
