"""Rules for `scipy.interpolate`: the twins that its constructors make, and those of `interp1d` and grids."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from scipy import interpolate

from plait.api.transforms.annotations import stop_gradient
from plait.capture.numpy.composing import traced
from plait.rules import spline_fitting
from plait.rules.modelling import inexact, modelled
from plait.rules.piecewise import Pieces, Spline, extrapolation, interval, order_of, placed, trailing
from plait.rules.twins import State, Twin, Uncovered, maker

_DEGREES = {"zero": 0, "linear": 1, "slinear": 1, "quadratic": 2, "cubic": 3}
_SELECTIONS = ("nearest", "nearest-up", "previous", "next")


def _data(x: Any, y: Any, axis: Any) -> tuple[Any, Any, int]:
    y = inexact(y)
    axis = order_of(axis % y.ndim)
    return traced(x, float), np.moveaxis(traced(y, np.result_type(y.dtype, float)), axis, 0), axis


def _hermite(x: Any, y: Any, slopes: Any, axis: int, extrapolate: Any) -> Pieces:
    return Pieces(extrapolate, axis, x, *spline_fitting.hermite_terms(x, y, slopes))


@maker(of=interpolate.PPoly)
def polynomial_pieces(sample: Any, c: Any, x: Any, extrapolate: Any = None, axis: Any = 0) -> Pieces:
    axis = order_of(axis)
    c = np.moveaxis(inexact(c), (axis, axis + 1), (0, 1))
    if not isinstance(count := c.extents[0], int):
        raise Uncovered
    return Pieces(extrapolation(extrapolate, True), axis, x, *(c[k] for k in reversed(range(count))))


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
    def __init__(self, kind: Any, axis: int, x: Any, y: Any, *fills: Any) -> None:
        """`kind` is a degree, or how a sample is selected. Without fills, it extrapolates."""
        self._kind, self._axis, self._fills = kind, axis, [inexact(fill).copy() for fill in fills]
        x, y, _ = _data(x, y, axis)
        order = np.argsort(stop_gradient(x), stable=True)
        self._x, self._y = x[order], y[order]
        if kind not in _SELECTIONS:
            self._spline = Spline(True, 0, kind, *spline_fitting.interpolating_spline(self._x, self._y, kind))

    @staticmethod
    def _state(real: Any) -> State:
        kind = real._spline.k if hasattr(real, "_spline") else _DEGREES.get(real._kind, real._kind)
        return (kind, real.axis % real.y.ndim), (real.x, real.y, *map(np.asarray, _fills(real.fill_value)))

    def _selected(self, query: Any) -> Any:
        x = self._x
        if self._kind.startswith("nearest"):
            return np.searchsorted(
                x[1:] / 2 + x[:-1] / 2, query, "left" if self._kind == "nearest" else "right"
            )
        return (
            np.searchsorted(x, query, "right") - 1 if self._kind == "previous" else np.searchsorted(x, query)
        )

    def __call__(self, x: Any) -> Any:
        query, extra = traced(x, float), self._y.ndim - 1
        if self._kind in _SELECTIONS:
            index = self._selected(query)
            inside = np.clip(index, 0, self._x.shape[0] - 1)
            y = np.where(trailing(index == inside, extra), self._y[inside], 0)
        else:
            y = self._spline(query)
        for is_outside, fill in zip((query < self._x[0], query > self._x[-1]), self._fills):
            y = np.where(trailing(is_outside, extra), fill if extra else fill.reshape(()), y)
        return placed(y, query.ndim, self._axis)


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
    kind = _DEGREES.get(kind, kind) if isinstance(kind, str) else order_of(kind)
    return Interpolant(kind, _data(x, y, axis)[2], x, y, *_fills(fill_value))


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
            low = np.maximum(interval(points, query, 0, last - 1), 0)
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
