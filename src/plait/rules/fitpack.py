"""FITPACK's splines of one variable. All have derivatives by queries, and those that interpolate by data."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import interpolate

from plait.capture.core import object_rules
from plait.capture.numpy.composing import traced
from plait.capture.python import library_functions
from plait.rules import spline_fitting
from plait.rules.common import resized
from plait.rules.modelling import inexact
from plait.rules.piecewise import Spline, order_of, points_of
from plait.rules.twins import State, Twin, Uncovered, beside, joined, maker

_OUTSIDE = {"extrapolate": 0, "zeros": 1, "raise": 2, "const": 3}
_CLASSES = ("UnivariateSpline", "InterpolatedUnivariateSpline", "LSQUnivariateSpline")


def _outside(ext: Any) -> int:
    return order_of(_OUTSIDE.get(ext) if type(ext) is str else ext)


def _evaluated(t: Any, c: Any, degree: int, x: Any, nu: Any, ext: Any) -> Any:
    t, query, outside = traced(t, float), points_of(x), _outside(ext)
    if isinstance(c, list | tuple) or traced(c).ndim != 1:
        raise Uncovered
    start, stop = t[degree], t[-degree - 1]
    is_outside = (query < start) | (query > stop)
    if outside == _OUTSIDE["const"] and order_of(nu) == 0:  # FITPACK extrapolates a derivative regardless
        query = np.where(query < start, start, np.where(query > stop, stop, query))
    y = Spline(True, 0, degree, t, c)(query, nu)
    return np.where(is_outside, 0, y) if outside == _OUTSIDE["zeros"] else y


def _through(x: Any, y: Any, degree: int) -> tuple[Any, Any]:
    """FITPACK chooses the knots as `make_interp_spline` does, and has as many coefficients as knots."""
    t, c = spline_fitting.interpolating_spline(traced(x, float), traced(y, float), degree)
    return t, resized(c, t.shape[0], 0)


def _is_zero(smoothing: Any) -> bool:
    return type(smoothing) in (int, float) and smoothing == 0


@beside(of=interpolate.splev)
def splev(x: Any, tck: Any, der: Any = 0, ext: Any = 0) -> Any:
    if not isinstance(tck, tuple | list):
        raise Uncovered
    return _evaluated(tck[0], tck[1], order_of(tck[2]), x, der, ext)


def _splrep(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The degree stays a constant, which `splev` needs."""
    value = library_functions.call(function, args, kwargs)
    options = (
        dict(zip(("x", "y", "w", "xb", "xe", "k", "task", "s", "t", "full_output", "per"), args)) | kwargs
    )
    if len(value) != 3 or type(degree := options.pop("k", 3)) is not int:
        return value

    def model() -> Any:
        if not _is_zero(options.pop("s", 0)) or set(options) != {"x", "y"}:
            raise Uncovered
        return _through(options["x"], options["y"], degree)

    return type(value)((*joined(tuple(value[:2]), model, ()), degree))


object_rules.MAKERS[interpolate.splrep] = _splrep


class Univariate(Twin, of=tuple(getattr(interpolate, name) for name in _CLASSES)):
    def __init__(self, degree: int, ext: Any, t: Any, c: Any, nu: int = 0) -> None:
        """It stands for the derivative of order `nu` of the spline with these knots and coefficients."""
        self._nu = nu
        self._degree, self._ext, self._t, self._c = degree, ext, traced(t, float).copy(), inexact(c).copy()

    @staticmethod
    def _state(real: Any) -> State:
        t, c, degree = real._eval_args
        return (int(degree), int(real.ext)), (t, c)

    def __call__(self, x: Any, nu: Any = 0, ext: Any = None) -> Any:
        if self._nu and ext is not None:
            raise Uncovered
        order = self._nu + order_of(nu)
        return _evaluated(self._t, self._c, self._degree, x, order, self._ext if ext is None else ext)

    def derivative(self, n: Any = 1) -> Univariate:
        ext = "zeros" if _outside(self._ext) == _OUTSIDE["const"] else self._ext
        return Univariate(self._degree, ext, self._t, self._c, self._nu + order_of(n))

    def integral(self, a: Any, b: Any) -> Any:
        """It counts as zero outside its data."""
        if self._nu or traced(a).ndim or traced(b).ndim:
            raise Uncovered
        ends = self._t[self._degree], self._t[-self._degree - 1]
        limits = (
            np.where(x < ends[0], ends[0], np.where(x > ends[1], ends[1], x)) for x in map(points_of, (a, b))
        )
        return Spline(True, 0, self._degree, self._t, self._c).integrate(*limits)


@maker(of=interpolate.InterpolatedUnivariateSpline)
def interpolating(
    sample: Any, x: Any, y: Any, *, k: Any = 3, ext: Any = 0, check_finite: Any = False
) -> Univariate:
    return Univariate(order_of(k), ext, *_through(x, y, order_of(k)))


@maker(of=interpolate.UnivariateSpline)
def smoothing(sample: Any, x: Any, y: Any, *, s: Any = None, **options: Any) -> Univariate:
    if not _is_zero(s) or not set(options) <= {"k", "ext", "check_finite"}:
        raise Uncovered
    return interpolating(sample, x, y, **options)
