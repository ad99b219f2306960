"""Helpers for writing NumPy's functions in terms of one another."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.capture.core import containers, layouts
from plait.capture.core import operands as ops
from plait.capture.core.outside import surroundings
from plait.capture.core.table import Implementation, NotNative, implements
from plait.capture.core.trace import as_program, builder
from plait.capture.core.tracers import Array, Symbolic, Tracer, new_array, numpy_scalar, python_number
from plait.capture.numpy import indexing, releases
from plait.capture.numpy.ufuncs import require_all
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


def is_sharded() -> bool:
    """If so, whole-array operations can be cut between devices, and loops over their elements cannot."""
    return surroundings().sharding is not None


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


def _sample(x: Any, of_array: Callable[[Array], Any]) -> Any:
    if isinstance(x, Tracer):
        return of_array(x) if isinstance(x, Array) else x.python_type(1)
    if isinstance(x, Symbolic):
        raise NotNative
    if type(x) is dict:
        return {key: _sample(item, of_array) for key, item in x.items()}
    return type(x)(_sample(item, of_array) for item in x) if type(x) in (tuple, list) else x


def single(value: Any) -> Any:
    """It with a one in place of each traced number, and one element in place of each traced array."""
    return _sample(value, lambda array: np.ones((1,) * array.ndim, array.dtype))


def rehearse(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Call NumPy on one-element arrays, so that it rejects bad options, ranks and dtypes in its own words."""
    args, options = single((args, options))
    with as_program(), warnings.catch_warnings(action="ignore"):
        return function(*args, **options)


def laid_out(made: Any, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """A new array, laid out as the result of NumPy's own function is for miniatures of the operands."""
    if not isinstance(made, Array) or made.ndim < 2:
        return made
    try:
        args, options = _sample((args, options), functools.partial(layouts.miniature, is_exact=True))
    except NotNative:
        return made
    model = releases.answer(function, *args, **options)
    is_alike = isinstance(model, np.ndarray) and model.ndim == made.ndim
    return new_array(made.value, layouts.order_of(model)) if is_alike else made


def composition(*originals: Any, method: str = "") -> Callable[[Implementation], Implementation]:
    """`implements`, for a function that takes other steps than NumPy's, which decide the result's layout."""

    def register(implementation: Implementation) -> Implementation:
        @functools.wraps(implementation)
        def with_layout(*args: Any, **options: Any) -> Any:
            made, arrays = implementation(*args, **options), containers.arrays_in((args, options))
            if all(map(layouts.is_plain, arrays)):
                return made
            if isinstance(made, Array) and any(made.storage is x.storage for x in arrays):
                return made
            if isinstance(made, tuple):
                return tuple(
                    laid_out(item, lambda *a, k=k, **o: originals[0](*a, **o)[k], *args, **options)
                    for k, item in enumerate(made)
                )
            return laid_out(made, originals[0], *args, **options)

        implements(*originals, method=method)(with_layout)
        return implementation

    return register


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
    array = traced(indexing.index_operand(x))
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
