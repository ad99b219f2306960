"""Rules for sorting and for order statistics. Equal elements keep their order."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.api.transforms.annotations import stop_gradient
from plait.capture.core import operands as ops
from plait.capture.numpy.composing import demand, traced
from plait.rules.bases import demand_derivative
from plait.rules.common import as_complex, call, constant
from plait.rules.signatures import composition, named_by


def _order(a: Any, axis: Any, **direction: Any) -> Any:
    return np.argsort(stop_gradient(a), axis, stable=True, **direction)


def _direction(descending: Any) -> dict[str, Any]:
    """Only the releases that have this option can be given it."""
    return {} if descending is None else {"descending": descending}


@composition(of=np.sort)
def sort(a: Any, axis: Any = -1, descending: Any = None) -> Any:
    array, axis = (traced(a).ravel(), -1) if axis is None else (traced(a), axis)
    return np.take_along_axis(array, _order(array, axis, **_direction(descending)), axis)


@composition(of=np.partition)
def partition(a: Any, kth: Any, axis: Any = -1, descending: Any = None) -> Any:
    array, axis = (traced(a).ravel(), -1) if axis is None else (traced(a), axis)
    # `argpartition` may arrange each side differently, so the elements are matched by their ranks.
    arranged = np.partition(stop_gradient(array), kth, axis, **_direction(descending))
    return np.take_along_axis(sort(array, axis), np.argsort(_order(arranged, axis), axis), axis)


class _Ranked:
    """The elements along some axes, in order along the first axis."""

    def __init__(self, a: Any, axis: Any) -> None:
        array = traced(a)
        self.axes = ops.to_axes(axis, array.ndim)
        moved = np.moveaxis(array, self.axes, tuple(range(len(self.axes))))
        self.count = math.prod(moved.shape[: len(self.axes)])
        self.rows = sort(moved.reshape(self.count, *moved.shape[len(self.axes) :]), 0)

    def unless_nan(self, statistic: Any) -> Any:
        return np.where(np.isnan(self.rows[-1]), np.nan, statistic)

    def finished(self, result: Any, keepdims: Any) -> Any:
        leading = result.ndim - (self.rows.ndim - 1)
        return np.expand_dims(result, tuple(leading + axis for axis in self.axes)) if keepdims else result


@composition(of=np.median)
def median(a: Any, axis: Any = None, keepdims: Any = False) -> Any:
    ranked = _Ranked(a, axis)
    low, high = ranked.rows[(ranked.count - 1) // 2], ranked.rows[ranked.count // 2]
    return ranked.finished(ranked.unless_nan(low / 2 + high / 2), keepdims)


def _plotted(alpha: float, beta: float) -> Callable[[Any, Any], Any]:
    return lambda q, last: q * (last + 2 - alpha - beta) + (alpha - 1)


_PLACES: dict[str, Callable[[Any, Any], Any]] = {
    "linear": lambda q, last: q * last,
    "lower": lambda q, last: np.floor(q * last),
    "higher": lambda q, last: np.ceil(q * last),
    "nearest": lambda q, last: np.rint(q * last),
    "midpoint": lambda q, last: (np.floor(q * last) + np.ceil(q * last)) / 2,
    "inverted_cdf": lambda q, last: np.ceil(q * (last + 1) - 1),
    "interpolated_inverted_cdf": _plotted(0, 1),
    "hazen": _plotted(0.5, 0.5),
    "weibull": _plotted(0, 0),
    "median_unbiased": _plotted(1 / 3, 1 / 3),
    "normal_unbiased": _plotted(3 / 8, 3 / 8),
}
"""From a fraction and the last position, where the quantile lies among the sorted elements."""


def _quantiles(ranked: _Ranked, q: Any, method: str, last: Any) -> Any:
    fraction = traced(q, np.float64)
    demand((fraction >= 0) & (fraction <= 1), "Quantiles must be in the range [0, 1]")
    place = traced(_PLACES[method](fraction.reshape(-1, *[1] * (ranked.rows.ndim - 1)), last))
    place = np.where(place < 0, 0, np.where(place > last, last, place))
    index = traced(np.floor(place), np.intp)
    low, high = (np.take_along_axis(ranked.rows, k, 0) for k in (index, np.minimum(index + 1, last)))
    share = place - index
    # An infinite neighbour that has no share must not make the result NaN.
    result = low + share * np.where((share == 0) & np.isinf(high), 0, high - low)
    return result.reshape((*fraction.shape, *ranked.rows.shape[1:]))


@composition(of=np.quantile)
def quantile(a: Any, q: Any, axis: Any = None, method: Any = "linear", keepdims: Any = False) -> Any:
    if method not in _PLACES:
        return NotImplemented
    ranked = _Ranked(a, axis)
    return ranked.finished(ranked.unless_nan(_quantiles(ranked, q, method, ranked.count - 1)), keepdims)


@composition(of=np.percentile, like=quantile)
def percentile(a: Any, q: Any, **options: Any) -> Any:
    return quantile(a, traced(q) / 100, **named_by(quantile, options))


@composition(of=np.nanquantile)
def nanquantile(a: Any, q: Any, axis: Any = None, method: Any = "linear", keepdims: Any = False) -> Any:
    if method not in _PLACES:
        return NotImplemented
    ranked = _Ranked(a, axis)
    last = np.maximum((~np.isnan(ranked.rows)).sum(0) - 1, 0)
    return ranked.finished(_quantiles(ranked, q, method, last), keepdims)


@composition(of=np.nanpercentile, like=nanquantile)
def nanpercentile(a: Any, q: Any, **options: Any) -> Any:
    return nanquantile(a, traced(q) / 100, **named_by(nanquantile, options))


@composition(of=np.nanmedian)
def nanmedian(a: Any, axis: Any = None, keepdims: Any = False) -> Any:
    return nanquantile(a, 0.5, axis, keepdims=keepdims)


@composition(of=np.sort_complex)
def sort_complex(a: Any) -> Any:
    return as_complex(sort(a))


def _distinct(function: Any, a: Any, **options: Any) -> Any:
    """Equal elements would part, and the result grow, so they have no derivative."""
    flat, result = traced(a).ravel(), call(function, constant(a), **options)
    values = result[0] if isinstance(result, tuple) else result
    cause = "some of these elements are equal, so their unique values have no derivative"
    demand_derivative(traced(values.size == flat.size), cause, "use `np.sort`, or `plait.stop_gradient`")
    # Some releases leave the values unsorted.
    moving = sort(flat)[np.argsort(_order(values, 0))]
    return (moving, *result[1:]) if isinstance(result, tuple) else moving


@composition(of=np.unique)
def unique(
    ar: Any, return_index: Any = False, return_inverse: Any = False, return_counts: Any = False
) -> Any:
    extras = {"return_index": return_index, "return_inverse": return_inverse, "return_counts": return_counts}
    return _distinct(np.unique, ar, **extras)


@composition(of=np.union1d)
def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(np.concatenate([traced(ar1).ravel(), traced(ar2).ravel()]))


def _register_unique(function: Any) -> None:
    @composition(of=function)
    def distinct(x: Any) -> Any:
        return _distinct(function, x)


for _function in (np.unique_all, np.unique_counts, np.unique_inverse, np.unique_values):
    _register_unique(_function)
