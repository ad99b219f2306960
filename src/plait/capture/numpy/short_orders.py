"""Sorts, medians and quantiles of short vectors, where a library call would cost far more.

Inside loops, each element's rank is the count of those that come before it, which takes no branches.
"""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from plait.capture.core import degenerate
from plait.capture.core import operands as ops
from plait.capture.core.outside import surroundings
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import builder, current
from plait.capture.core.tracers import Array
from plait.capture.numpy.composing import counting, demand, known, traced
from plait.capture.numpy.creation import uninitialised
from plait.ir import dtypes, sizes

_LONGEST = 32
_LONGEST_SORTED = 2048
"""Up to here, NumPy's sort takes less than the Python around its partition."""
_STABLE = ("stable", "mergesort")


def _short(a: Any, axis: Any) -> Any:
    if not builder().loops_since(builder().program):
        raise NotNative
    return _vector(a, axis, _LONGEST)


def _vector(a: Any, axis: Any, longest: int) -> Any:
    """Its elements, as a vector that is not empty."""
    outside = surroundings()
    if type(a) is not Array or outside.sharding or outside.device:
        raise NotNative
    is_vector = known(axis) is None or (a.ndim == 1 and type(axis) is int and axis in (0, -1))
    count = sizes.product(a.extents)
    if not is_vector or not (a.dtype.kind in "iu" or a.dtype in (dtypes.FLOAT32, dtypes.FLOAT64)):
        raise NotNative
    if not (degenerate.is_at_most(count, longest) and degenerate.is_at_most(-count, -1)):
        raise NotNative
    return traced(a).ravel()


def _in_order(keys: Any, values: Any) -> Any:
    """NaNs go last, and ties stay as they were."""
    own, other, place = keys[None, :], keys[:, None], counting(keys.extents)
    is_less, is_at_most = other < own, other <= own
    if keys.dtype.kind == "f":
        is_less, is_at_most = is_less | (np.isnan(own) & ~np.isnan(other)), is_at_most | np.isnan(own)
    ordered = uninitialised(values.extents, values.dtype)
    ordered[np.where(place[:, None] < place, is_at_most, is_less).sum(0)] = values
    return ordered


@implements(np.sort)
def _sort(a: Any, axis: Any = -1, kind: Any = None) -> Any:
    if known(kind) not in (None, *_STABLE):
        raise NotNative
    return _in_order(keys := _short(a, axis), keys)


@implements(np.argsort, method="argsort")
def _argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    """Otherwise the order of ties is NumPy's secret."""
    if (known(kind), known(stable)) not in ((None, True), *((x, None) for x in _STABLE)):
        raise NotNative
    return _in_order(keys := _short(a, axis), counting(keys.extents))


def _ordered(a: Any, axis: Any) -> Any:
    with contextlib.suppress(NotNative):
        return _in_order(keys := _short(a, axis), keys)
    if current().differentiating:
        raise NotNative
    return current().language.call_library(np.sort, [_vector(a, axis, _LONGEST_SORTED)], {})


def _unless_nan(ordered: Any, found: Any) -> Any:
    return np.where(np.isnan(ordered[-1]), ordered[-1], found)[()]


@implements(np.median)
def _median(a: Any, axis: Any = None) -> Any:
    keys = _ordered(a, axis)
    ordered, count = traced(keys, None if keys.dtype.kind == "f" else float), keys.size
    low, high = ordered[(count - 1) // 2], ordered[count // 2]
    return _unless_nan(ordered, np.where(count % 2 == 1, low, (low + high) / 2) + 0)


def _quantile(whole: int, a: Any, q: Any, axis: Any = None) -> Any:
    parts = q if type(q) in (list, tuple) and q else [q]
    is_plain = all(ops.is_scalar(x) and not getattr(x, "origins", None) for x in parts)
    if not is_plain or getattr(a, "dtype", None) != np.dtype(float):
        raise NotNative
    # For a quantile that is an int, NumPy takes an element and does not interpolate.
    if traced(q).dtype not in (dtypes.FLOAT64, dtypes.INT64 if whole > 1 else dtypes.FLOAT64):
        raise NotNative
    ordered, fraction = _ordered(a, axis), traced(q) / whole
    demand((fraction >= 0) & (fraction <= 1), f"Quantiles must be in the range [0, {whole}]")
    place = (ordered.size - 1) * fraction
    below = np.floor(place)
    low, high = (ordered[np.minimum(below + k, ordered.size - 1).astype(np.int64)] for k in (0, 1))
    weight, gap = place - below, high - low
    return _unless_nan(ordered, np.where(weight >= 0.5, high - gap * (1 - weight), low + gap * weight))


implements(np.quantile)(lambda a, q, axis=None: _quantile(1, a, q, axis))
implements(np.percentile)(lambda a, q, axis=None: _quantile(100, a, q, axis))
