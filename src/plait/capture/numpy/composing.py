"""Helpers for writing NumPy's functions in terms of one another."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.capture.numpy import operands as ops
from plait.capture.numpy.ufuncs import require_all
from plait.capture.table import NotNative
from plait.capture.trace import as_program, builder
from plait.capture.tracers import Array, Symbolic, Tracer, new_array, numpy_scalar, python_number
from plait.ir import maps, sizes
from plait.ir.dtypes import BOOL, INT64
from plait.ir.graph import Value
from plait.ir.maps import IndexMap
from plait.ir.sizes import Shape, Size

LONGEST_AXIS = 2**60
"""A few lengths up to this one can be added without wrapping around."""


def if_present(*names: str) -> list[Any]:
    """Those of these functions that the installed NumPy has."""
    return [getattr(np, name) for name in names if hasattr(np, name)]


def traced(x: Any, dtype: Any = None) -> Any:
    """`np.asarray(x, dtype)`, typed so that NumPy's functions accept it."""
    array = ops.as_array(x)
    return array if dtype is None else array.astype(dtype, copy=False)


def unboxed(x: Any) -> Any:
    """An array with no axes as a scalar, and anything else as it is."""
    return numpy_scalar(x.value) if isinstance(x, Array) and not x.ndim else x


def python_bool(x: Any) -> Any:
    return python_number(ops.value_of(x, BOOL))


def known(option: Any) -> Any:
    """An option that decides which code is emitted. If it is a run-time value, the library decides."""
    if isinstance(option, Symbolic):
        raise NotNative
    return option


def demand(condition: Any, message: str, kind: type[Exception] = ValueError) -> None:
    """The program raises unless every element of the condition holds."""
    value = condition if isinstance(condition, Value) else ops.value_of(condition, BOOL)
    require_all(value, lambda: kind(message))


def demand_at_most(low: Size, high: Size, message: str, kind: type[Exception] = ValueError) -> None:
    demand(builder().compare("less_equal", low, high), message, kind)


def _sample(x: Any) -> Any:
    if isinstance(x, Tracer):
        return np.ones((1,) * x.ndim, x.dtype) if isinstance(x, Array) else x.python_type(1)
    if isinstance(x, Symbolic):
        raise NotNative
    return type(x)(map(_sample, x)) if type(x) in (tuple, list) else x


def rehearse(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Call NumPy on one-element arrays, so that it rejects bad options, ranks and dtypes in its own words."""
    args, options = _sample(args), {name: _sample(option) for name, option in options.items()}
    with as_program(), warnings.catch_warnings(action="ignore"):
        return function(*args, **options)


def along(axis: int, key: Any) -> tuple[Any, ...]:
    """The subscript that applies `key` to one axis."""
    return (*[slice(None)] * axis, key)


def replaced(shape: Sequence[Size], axis: int, *extents: Size) -> Shape:
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def clamped(size: Size, low: Size, high: Size) -> Size:
    return sizes.minimum(sizes.maximum(size, low), high)


def counting(shape: Shape, axis: int = 0) -> Any:
    """Each element's position along an axis."""
    return new_array(builder().iota(shape, axis))


def integers(x: Any) -> Any:
    """An array of indices or counts, as int64."""
    array = traced(x)
    if not np.can_cast(array.dtype, INT64):
        raise NotNative
    return traced(array, INT64)


def picked(x: Value, positions: Value, axis: int = 0) -> Value:
    """`np.take`, for positions that are known to be in range."""
    b, rank = builder(), len(positions.shape)
    shape = replaced(x.shape, axis, *positions.shape)
    place = maps.positions(shape)
    indices = (*place[:axis], maps.LOOKUPS[0].size, *place[axis + rank :])
    lookup = b.view(positions, map=maps.spread(shape, range(axis, axis + rank)))
    return b.view(x, lookup, map=IndexMap(shape, indices, injective=False))
