"""The dtype of an array that is made of numbers whose types depend on the path taken.

It is that of all the types that they might have. A call whose items do not bear that out is left to Python.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from plait.capture.core import containers, lists
from plait.capture.core import operands as ops
from plait.capture.core.number_forms import is_mixed
from plait.capture.core.trace import assume, builder, current
from plait.capture.core.tracers import Tracer
from plait.ir.dtypes import FLOAT64, INT64, DType
from plait.ir.graph import Value, constant_of


class Doubt(NamedTuple):
    dtype: DType
    holds: Value
    is_mild: bool
    """Whether the items could otherwise only be int64, which many functions make float64 anyway."""


def _any(flags: Iterable[Value]) -> Value:
    return functools.reduce(
        functools.partial(builder().apply, "bitwise_or"), flags, builder().constant(False)
    )


def parts_of(items: Any) -> Iterator[Any]:
    return containers.walk(items, lambda x: not isinstance(x, list | tuple))


def _may_vary(part: Any) -> bool:
    if isinstance(part, lists.Growing):
        return any(len(types) > 1 for types, _ in lists.types_in(part))
    return is_mixed(part)


def _kinds(part: Any) -> Iterator[tuple[DType, Value]]:
    """Each that it may have, and whether it does."""
    b = builder()
    if isinstance(part, lists.Growing):
        for types, buffer in lists.types_in(part):
            for k, kind in enumerate(types):
                marks = buffer and b.apply("equal", lists.column(part, buffer, ()), b.size(k))
                yield np.dtype(kind), b.reduce(marks, "bitwise_or", [0]) if marks else b.constant(True)
    elif is_mixed(part):
        for k, kind in enumerate(part.origins.types):
            yield np.dtype(kind), b.apply("equal", part.origins.which, b.size(k))
    elif isinstance(part, Tracer | np.ndarray) or ops.is_scalar(part):
        yield ops.dtype_of(ops.operand(part)), b.constant(True)
    elif ops.is_range(part):
        yield INT64, b.constant(True)


def doubt_of(items: Any) -> Doubt | None:
    """None if no item is of that sort."""
    if not isinstance(items, list | tuple) or not any(map(_may_vary, parts := list(parts_of(items)))):
        return None
    b, found = builder(), [x for part in parts for x in _kinds(part)]
    present = {kind: _any(x for own, x in found if own == kind) for kind, _ in found}
    if len(present) == 1:
        return None
    dtype, pairs = np.result_type(*present), itertools.combinations_with_replacement(present, 2)
    ways = [
        b.apply("bitwise_and", *map(present.__getitem__, x)) for x in pairs if np.result_type(*x) == dtype
    ]
    if dtype == FLOAT64 and (rows := lists.growing(items)):
        ways.append(b.compare("equal", rows.length, 0))
    return Doubt(ops.supported(dtype), _any(ways), present.keys() == {INT64, FLOAT64})


def require_that(holds: Value) -> None:
    if not constant_of(holds):
        current().will_outgrow |= current().budget.has_frames  # it is common enough to save the arguments for
        assume(
            holds, "the dtype of an array depends on the path by which its items came", "give it a `dtype=`"
        )


def dtype_for(items: Any) -> DType | None:
    """None if no item is of that sort. Integers have no derivative, so there a mild doubt is none."""
    if (doubt := doubt_of(items)) is None:
        return None
    if not (doubt.is_mild and current().differentiating):
        require_that(doubt.holds)
    return doubt.dtype
