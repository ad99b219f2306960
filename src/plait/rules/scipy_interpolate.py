"""Rules for `scipy.interpolate`: the twins that its constructors make, and those of `interp1d` and grids."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from scipy import interpolate

from plait.api.transforms.annotations import stop_gradient
from plait.capture.numpy.composing import demand, traced
from plait.rules import fitpack as fitpack
from plait.rules import spline_fitting
from plait.rules.modelling import inexact, modelled
from plait.rules.piecewise import (
    Pieces,
    Spline,
    extrapolation,
    interval,
    order_of,
    placed,
    points_of,
    trailing,
)
from plait.rules.twins import State, Twin, Uncovered, maker

_SELECTIONS = ("nearest", "nearest-up", "previous", "next")
_BY_CHORDS, _BY_NUMPY = "_call_linear", "_call_linear_np"
"""At a point that is repeated, these methods of `interp1d` take its first value and its last."""


def _data(x: Any, y: Any, axis: Any) -> tuple[Any, Any, int]:
    y = inexact(y)
    axis = order_of(axis % y.ndim)
    return traced(x, float), np.moveaxis(traced(y, np.result_type(y.dtype, float)), axis, 0), axis


def _hermite(x: Any, y: Any, slopes: Any, axis: int, extrapolate: Any) -> Pieces:
    return Pieces(extrapolate, axis, False, x, *spline_fitting.hermite_terms(x, y, slopes))


@maker(of=interpolate.PPoly)
def polynomial_pieces(sample: Any, c: Any, x: Any, extrapolate: Any = None, axis: Any = 0) -> Pieces:
    axis = order_of(axis)
    c = np.moveaxis(inexact(c), (axis, axis + 1), (0, 1))
    if not isinstance(count := c.extents[0], int):
        raise Uncovered
    return Pieces(extrapolation(extrapolate, True), axis, True, x, *(c[k] for k in reversed(range(count))))


@maker(of=interpolate.CubicHermiteSpline)
def hermite_spline(sample: Any, x: Any, y: Any, dydx: Any, axis: Any = 0, extrapolate: Any = None) -> Pieces:
    x, y, axis = _data(x, y, axis)
    return _hermite(x, y, np.moveaxis(inexact(dydx), axis, 0), axis, extrapolation(extrapolate, True))


@maker(of=interpolate.CubicSpline)
def cubic_spline(
    sample: Any, x: Any, y: Any, axis: Any = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> Pieces:
    x, y, axis = _data(x, y, axis)
    if not isinstance(bc_type, str) and any(isinstance(end, str) and end == "periodic" for end in bc_type):
        bc_type = "periodic"
    usual = "periodic" if isinstance(bc_type, str) and bc_type == "periodic" else True
    return _hermite(x, y, spline_fitting.cubic_slopes(x, y, bc_type), axis, extrapolation(extrapolate, usual))


@maker(of=interpolate.PchipInterpolator)
def monotone_spline(sample: Any, x: Any, y: Any, axis: Any = 0, extrapolate: Any = None) -> Pieces:
    x, y, axis = _data(x, y, axis)
    if y.dtype.kind == "c":
        raise Uncovered
    return _hermite(x, y, spline_fitting.monotone_slopes(x, y), axis, extrapolation(extrapolate, True))


@maker(of=interpolate.BSpline)
def b_spline(sample: Any, t: Any, c: Any, k: Any, extrapolate: Any = True, axis: Any = 0) -> Spline:
    t, c, axis = _data(t, c, axis)
    return Spline(extrapolation(extrapolate, False), axis, order_of(k), t, c)


@maker(of=interpolate.make_interp_spline)
def interpolating_spline(
    sample: Any,
    x: Any,
    y: Any,
    k: Any = 3,
    t: Any = None,
    bc_type: Any = None,
    axis: Any = 0,
    check_finite: Any = True,
) -> Spline:
    x, y, axis = _data(x, y, axis)
    return Spline(
        True, axis, order_of(k), *spline_fitting.interpolating_spline(x, y, order_of(k), t, bc_type)
    )


class Interpolant(Twin, of=(interpolate.interp1d,)):
    _exact = ("__call__",)

    def __init__(self, kind: Any, axis: int, is_bounded: bool, x: Any, y: Any, *fills: Any) -> None:
        """`kind` is how samples are joined or selected, or the degree of a spline with these knots and
        coefficients. The first axis of `y` is interpolated. Without fills, it extrapolates."""
        self._kind, self._axis, self._is_bounded = kind, axis, is_bounded
        self._x, self._y, *self._fills = (inexact(array).copy() for array in (x, y, *fills))
        are_doubles = all(array.dtype == np.float64 for array in (self._x, self._y, *self._fills))
        self._is_exact = are_doubles and kind not in _SELECTIONS

    @staticmethod
    def _state(real: Any) -> State:
        """From what the object's own method reads."""
        method, axis = real._call.__name__, real.axis % real.y.ndim
        kind, x, y = real._kind if real._kind in _SELECTIONS else method, real.x, real._y
        if method == "_call_spline":
            kind, x, y = real._spline.k, real._spline.t, real._spline.c
        y = real.y if method == _BY_NUMPY else y.reshape(len(y), *np.delete(real.y.shape, axis))
        return (kind, axis, bool(real.bounds_error)), (x, y, *map(np.asarray, _fills(real.fill_value)))

    def _selected(self, query: Any) -> Any:
        x = self._x
        if self._kind.startswith("nearest"):
            return np.searchsorted(
                x[1:] / 2 + x[:-1] / 2, query, "left" if self._kind == "nearest" else "right"
            )
        return (
            np.searchsorted(x, query, "right") - 1 if self._kind == "previous" else np.searchsorted(x, query)
        )

    def _between(self, query: Any) -> Any:
        x, y, extra = self._x, self._y, self._y.ndim - 1
        if self._kind in _SELECTIONS:
            index = self._selected(query)
            inside = np.clip(index, 0, x.shape[0] - 1)
            return np.where(trailing(index == inside, extra), y[inside], 0)
        if self._kind == _BY_NUMPY:
            return np.interp(query, x, y)
        if self._kind == _BY_CHORDS:
            high = np.minimum(np.maximum(np.searchsorted(*stop_gradient((x, query))), 1), x.shape[0] - 1)
            slope = (y[high] - y[high - 1]) / trailing(x[high] - x[high - 1], extra)
            return slope * trailing(query - x[high - 1], extra) + y[high - 1]
        if isinstance(self._kind, str):
            raise Uncovered
        return Spline(True, 0, self._kind, x, y)(query)

    def __call__(self, x: Any) -> Any:
        query, extra = points_of(x), self._y.ndim - 1
        y = self._between(query)
        for is_outside, fill in zip((query < self._x[0], query > self._x[-1]), self._fills):
            if self._is_bounded:
                demand(~is_outside, "A value in x_new is outside the interpolation range.")
            y = np.where(trailing(is_outside, extra), fill if extra else fill.reshape(()), y)
        return placed(traced(y), query.ndim, self._axis)


def _fills(given: Any) -> tuple[Any, ...]:
    if isinstance(given, str):
        return ()
    return given if isinstance(given, tuple) and len(given) == 2 else (given, given)


@maker(of=interpolate.interp1d)
def interpolant(
    sample: Any,
    x: Any,
    y: Any,
    kind: Any = "linear",
    axis: Any = -1,
    copy: Any = True,
    bounds_error: Any = None,
    fill_value: Any = math.nan,
    assume_sorted: Any = False,
) -> Interpolant:
    kind = Interpolant._state(sample)[0][0] if isinstance(kind, str) else order_of(kind)
    x, y, axis = _data(x, y, axis)
    order = np.argsort(stop_gradient(x), stable=True)
    x, y = x[order], y[order]
    if not isinstance(kind, str):
        x, y = spline_fitting.interpolating_spline(x, y, kind)
    return Interpolant(kind, axis, False, x, y, *_fills(fill_value))


class Grid(Twin, of=(interpolate.RegularGridInterpolator,)):
    def __init__(self, method: Any, extrapolates: bool, fill: Any, values: Any, *points: Any) -> None:
        self._method, self._fill = method, None if extrapolates else inexact(fill).copy()
        self._values, self._points = inexact(values).copy(), [traced(x, float).copy() for x in points]

    @staticmethod
    def _state(real: Any) -> State:
        fill = np.asarray(0.0 if real.fill_value is None else real.fill_value)
        return (real.method, real.fill_value is None), (fill, real.values, *real.grid)

    def _coordinates(self, xi: Any) -> list[Any]:
        count = len(self._points)
        if isinstance(xi, tuple) and len(xi) > 1:
            return list(np.broadcast_arrays(*(traced(x, float) for x in xi)))
        xi = traced(xi[0] if isinstance(xi, tuple) else xi, float)
        xi = xi.reshape(-1, count) if xi.ndim < 2 else xi
        return [xi[..., k] for k in range(count)]

    def __call__(self, xi: Any, method: Any = None) -> Any:
        method, extra = method or self._method, self._values.ndim - len(self._points)
        if method not in ("linear", "nearest"):
            raise Uncovered
        sides, is_outside = [], False
        for points, query in zip(self._points, self._coordinates(xi)):
            is_outside = is_outside | (query < points.min()) | (query > points.max())
            last = points.shape[0] - 1
            low = np.maximum(interval(points, query, 0, last - 1, may_fall=True), 0)
            high = np.minimum(low + 1, last)
            low, high = (np.where(points[0] > points[-1], *pair) for pair in ((high, low), (low, high)))
            width = np.where(low == high, math.inf, points[high] - points[low])
            share = np.where(np.isnan(query), 0, query - points[low]) / width
            nearest = [(np.where(share <= 0.5, low, high), np.ones_like(share))]
            sides.append(nearest if method == "nearest" else [(low, 1 - share), (high, share)])
        corners = (zip(*corner) for corner in itertools.product(*sides))
        y = sum(self._values[index] * trailing(math.prod(shares), extra) for index, shares in corners)
        return y if self._fill is None else np.where(trailing(is_outside, extra), self._fill, y)


def _grid(points: Any, values: Any, method: Any, fill: Any) -> Grid:
    if not isinstance(points, tuple | list):
        raise Uncovered
    return Grid(method, fill is None, fill, values, *points)


@maker(of=interpolate.RegularGridInterpolator)
def regular_grid(
    sample: Any,
    points: Any,
    values: Any,
    method: Any = "linear",
    bounds_error: Any = True,
    fill_value: Any = math.nan,
) -> Grid:
    return _grid(points, values, method, fill_value)


@modelled(of=interpolate.interpn)
def interpn(
    points: Any,
    values: Any,
    xi: Any,
    method: Any = "linear",
    bounds_error: Any = True,
    fill_value: Any = np.nan,
) -> Any:
    try:
        return _grid(points, values, method, fill_value)(xi)
    except Uncovered:
        return NotImplemented
