"""The twins of SciPy's piecewise polynomials and B-splines. Their coefficients have the pieces first."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import interpolate

from plait.api.transforms.annotations import stop_gradient
from plait.capture.core import operands as ops
from plait.capture.numpy.composing import traced
from plait.rules import windows
from plait.rules.common import inverse_unless, polynomial
from plait.rules.modelling import counted, inexact
from plait.rules.twins import State, Twin, Uncovered


def order_of(nu: Any) -> int:
    if (order := ops.static_int(nu, "the order of a spline or of its derivative")) < 0:
        raise Uncovered
    return order


def trailing(x: Any, count: int) -> Any:
    return traced(x)[(..., *[None] * count)]


def placed(y: Any, rank: int, axis: int) -> Any:
    """With the leading axes, which are those of the query, where the axis of interpolation was."""
    return np.moveaxis(y, tuple(range(rank)), tuple(range(axis, axis + rank)))


def interval(
    points: Any, query: Any, first: Any, last: Any, may_fall: bool = False, is_smooth: bool = False
) -> Any:
    """Unless the pieces join smoothly, a solver must see the choice move."""
    points, query = stop_gradient((points, query)) if is_smooth else (points, query)
    if may_fall:
        points, query = (np.sign(stop_gradient(points[-1] - points[0])) * x for x in (points, query))
    return np.clip(np.searchsorted(points, query, "right") - 1, first, last)


def points_of(query: Any) -> Any:
    if traced(query).dtype.kind not in "biuf":
        raise Uncovered
    return traced(query, float)


def _within(query: Any, start: Any, stop: Any, extrapolate: Any) -> tuple[Any, Any]:
    """Where each query is evaluated, and whether it has a value."""
    query = points_of(query)
    if isinstance(extrapolate, str):
        query = start + (query - start) % (stop - start)
    has_value = ~np.isnan(query)
    if not extrapolate:
        has_value = (query >= np.minimum(start, stop)) & (query <= np.maximum(start, stop))
    return np.where(has_value, query, start), has_value


def extrapolation(given: Any, default: Any = None) -> Any:
    return default if given is None else given if isinstance(given, str) else bool(given)


_POLYNOMIALS = ("PPoly", "CubicSpline", "CubicHermiteSpline", "PchipInterpolator", "Akima1DInterpolator")


class Pieces(Twin, of=tuple(getattr(interpolate, name) for name in _POLYNOMIALS)):
    _exact = ("__call__",)

    def __init__(self, extrapolate: Any, axis: int, may_fall: bool, x: Any, *terms: Any) -> None:
        """The constant term comes first."""
        self._may_fall = may_fall
        self._extrapolate, self._axis, self._x = extrapolate, axis, traced(x, float).copy()
        self._terms = [inexact(term).copy() for term in terms]

    @staticmethod
    def _state(real: Any) -> State:
        return (extrapolation(real.extrapolate), real.axis, bool(real.x[0] > real.x[-1])), (
            real.x,
            *real.c[::-1],
        )

    def __call__(self, x: Any, nu: Any = 0, extrapolate: Any = None) -> Any:
        query, has_value = _within(x, self._x[0], self._x[-1], extrapolation(extrapolate, self._extrapolate))
        order, extra = order_of(nu), self._terms[0].ndim - 1
        piece = interval(
            self._x, query, 0, self._x.shape[0] - 2, self._may_fall, len(self._terms) - order > 2
        )
        offset = trailing(query - self._x[piece], extra)
        y, power = np.zeros_like(self._terms[0][piece]), 1.0
        for k, term in enumerate(self._terms[order:], order):  # in SciPy's order, so that infinities agree
            y, power = y + term[piece] * power * math.perm(k, order), power * offset
        return placed(np.where(trailing(has_value, extra), y, np.nan), traced(x).ndim, self._axis)

    def _with(self, terms: list[Any]) -> Pieces:
        return Pieces(self._extrapolate, self._axis, self._may_fall, self._x, *terms)

    def derivative(self, nu: Any = 1) -> Pieces:
        order = order_of(nu)
        terms = [math.perm(k, order) * term for k, term in enumerate(self._terms) if k >= order]
        return self._with(terms or [np.zeros_like(self._terms[0])])

    def antiderivative(self, nu: Any = 1) -> Pieces:
        if isinstance(self._extrapolate, str):
            raise Uncovered
        terms, widths = self._terms, trailing(np.diff(self._x), self._terms[0].ndim - 1)
        for _ in range(order_of(nu)):
            terms = [term / (k + 1) for k, term in enumerate(terms)]
            terms = [windows.extended(np.cumsum(widths * polynomial(terms, widths), 0), 1, -1, 0), *terms]
        return self._with(terms)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        if isinstance(extrapolate, str):
            raise Uncovered
        primitive = self.antiderivative()
        return primitive(b, 0, extrapolate) - primitive(a, 0, extrapolate)


def basis(t: Any, degree: int, query: Any, nu: int = 0) -> tuple[Any, Any]:
    """The B-splines that are not zero at each query, along a last axis, and their values or derivatives."""
    piece = interval(t, query, degree, t.shape[0] - degree - 2, is_smooth=degree - nu > 1)
    knots = {k: t[piece + k] for k in range(1 - degree, degree + 1)}
    values: list[Any] = [np.ones_like(query) * (nu <= degree)]
    for order in range(1, degree + 1):
        raised: list[Any] = [0] * (order + 1)
        for k, value in enumerate(values):
            left, right = knots[k + 1 - order], knots[k + 1]
            share = value * inverse_unless(right == left, right - left)
            falls, rises = (-order, order) if order > degree - nu else (right - query, query - left)
            raised[k], raised[k + 1] = raised[k] + falls * share, rises * share
        values = raised
    return traced(piece)[..., None] + counted(-degree, 1), np.stack(values, -1)


class Spline(Twin, of=(interpolate.BSpline,)):
    _exact = ("__call__",)

    def __init__(self, extrapolate: Any, axis: int, degree: int, t: Any, c: Any, nu: int = 0) -> None:
        """It stands for the derivative of order `nu` of the spline with these knots and coefficients."""
        self._extrapolate, self._axis, self._degree, self._nu = extrapolate, axis, degree, nu
        self._t, self._c = traced(t, float).copy(), inexact(c).copy()

    @staticmethod
    def _state(real: Any) -> State:
        return (extrapolation(real.extrapolate), real.axis, int(real.k)), (real.t, real.c)

    def __call__(self, x: Any, nu: Any = 0, extrapolate: Any = None) -> Any:
        ends = self._t[self._degree], self._t[-self._degree - 1]
        query, has_value = _within(x, *ends, extrapolation(extrapolate, self._extrapolate))
        index, weights = basis(self._t, self._degree, query, self._nu + order_of(nu))
        rank, extra = traced(x).ndim, self._c.ndim - 1
        y = (self._c[index] * trailing(weights, extra)).sum(rank)
        return placed(np.where(trailing(has_value, extra), y, np.nan), rank, self._axis)

    def derivative(self, nu: Any = 1) -> Spline:
        return Spline(self._extrapolate, self._axis, self._degree, self._t, self._c, self._nu + order_of(nu))

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        if self._nu or extrapolation(extrapolate, self._extrapolate) is not True:
            raise Uncovered
        order = self._degree + 1
        spans = (self._t[order:] - self._t[:-order]) / order
        areas = trailing(spans, self._c.ndim - 1) * self._c[counted(0, spans.shape[0])]
        totals = windows.extended(np.cumsum(areas, 0), 1, 0, 0)
        primitive = Spline(True, 0, order, windows.extended(self._t, 1, 1, 0, "nearest"), totals)
        return primitive(b) - primitive(a)
