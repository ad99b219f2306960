"""How SciPy's interpolating splines follow from their data. The data's first axis is interpolated."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from plait.capture.numpy.composing import traced
from plait.rules import scipy_linalg as scipy_linalg
from plait.rules import windows
from plait.rules.common import call, inverse_unless
from plait.rules.modelling import counted, inexact
from plait.rules.piecewise import basis, order_of, trailing
from plait.rules.twins import Uncovered

_NAMED_ENDS = {"clamped": (1, 0.0), "natural": (2, 0.0)}


def _solved(bands: Any, right: Any) -> Any:
    width, columns = (int(bands.shape[0]) - 1) // 2, right.reshape(right.shape[0], call(int, right[0].size))
    return call(scipy.linalg.solve_banded, (width, width), bands, columns, check_finite=False).reshape(
        right.shape
    )


def _chords(x: Any, y: Any) -> tuple[Any, Any]:
    """Their widths, shaped to broadcast, and their slopes."""
    widths = trailing(np.diff(x), y.ndim - 1)
    return widths, np.diff(y, axis=0) / widths


def _at(x: Any, position: Any) -> Any:
    """Or at the end, if that comes first."""
    return x[call(min, position, x.shape[0] - 1)]


def hermite_terms(x: Any, y: Any, slopes: Any) -> list[Any]:
    widths, chords = _chords(x, y)
    early, late = slopes[:-1] - chords, slopes[1:] - chords
    return [y[:-1], slopes[:-1], -(2 * early + late) / widths, (early + late) / widths**2]


def _end_equation(end: Any, other: Any, h: Any, chords: Any, sign: int) -> tuple[Any, Any, Any]:
    """The factors of the slopes at an end and next to it, and the right side. The data start at that end."""
    end = _NAMED_ENDS.get(end, end) if isinstance(end, str) else end
    if not isinstance(end, str):
        if order_of(end[0]) == 1:
            return 1, 0, inexact(end[1])
        return 2, 1, 3 * chords[0] - sign * inexact(end[1]) * h[0] / 2
    near, far, count = h[0], _at(h, 1), traced(h.shape[0])
    usual = (
        far,
        near + far,
        ((3 * near + 2 * far) * far * chords[0] + near**2 * _at(chords, 1)) / (near + far),
    )
    is_parabola = (count == 2) & (isinstance(other, str) and other == end)
    cases = zip((1, 0, chords[0]), (1, 1, 2 * chords[0]), usual)
    own, beside, right = (np.where(count == 1, a, np.where(is_parabola, b, c)) for a, b, c in cases)
    return own, beside, right


def cubic_slopes(x: Any, y: Any, ends: Any) -> Any:
    """Those that make the second derivative continuous."""
    if isinstance(ends, str) and ends == "periodic":
        return _periodic_slopes(x, y)
    first, last = (ends, ends) if isinstance(ends, str) else ends
    (widths, chords), h = _chords(x, y), np.diff(x)
    bands, right = call(np.zeros, (3, x.shape[0])), call(np.zeros, y.shape, chords.dtype)
    bands[0, 2:], bands[1, 1:-1], bands[2, :-2] = h[:-1], 2 * (h[:-1] + h[1:]), h[1:]
    right[1:-1] = 3 * (widths[1:] * chords[:-1] + widths[:-1] * chords[1:])
    bands[1, 0], bands[0, 1], start = _end_equation(first, last, h, chords, 1)
    bands[1, -1], bands[2, -2], stop = _end_equation(last, first, h[::-1], chords[::-1], -1)
    if y.dtype.kind != "c" and "c" in (start.dtype.kind, stop.dtype.kind):
        raise Uncovered
    right[0], right[-1] = start, stop
    return _solved(bands, right)


def _periodic_slopes(x: Any, y: Any) -> Any:
    """A clamped spline, with the one slope at both ends that makes the curvatures meet."""

    def jump(slopes: Any, chords: Any) -> Any:
        at_start = (3 * chords[0] - 2 * slopes[0] - slopes[1]) / (x[1] - x[0])
        return at_start + (3 * chords[-1] - 2 * slopes[-1] - slopes[-2]) / (x[-1] - x[-2])

    flat, tilt = cubic_slopes(x, y, "clamped"), cubic_slopes(x, np.zeros_like(x), [(1, 1.0)] * 2)
    return flat - trailing(tilt, y.ndim - 1) * jump(flat, _chords(x, y)[1]) / jump(tilt, [0])


def monotone_slopes(x: Any, y: Any) -> Any:
    """Weighted harmonic means of the chords' slopes, and zero at extremes."""

    def at_end(h: Any, m: Any) -> Any:
        slope = m[0] + h[0] * (m[0] - _at(m, 1)) / (h[0] + _at(h, 1))
        overshoots = (np.sign(m[0]) != np.sign(_at(m, 1))) & (abs(slope) > 3 * abs(m[0]))
        slope = np.where(np.sign(slope) != np.sign(m[0]), 0, np.where(overshoots, 3 * m[0], slope))
        return slope[None]

    h, m = _chords(x, y)
    early, late, is_flat = 2 * h[1:] + h[:-1], h[1:] + 2 * h[:-1], np.sign(m[1:]) * np.sign(m[:-1]) <= 0
    inner = (early + late) * m[1:] * m[:-1] * inverse_unless(is_flat, early * m[1:] + late * m[:-1])
    return np.concatenate([at_end(h, m), inner, at_end(h[::-1], m[::-1])])


def _conditions(end: Any) -> list[Any]:
    if isinstance(end, str) and end not in _NAMED_ENDS:
        raise Uncovered
    return [] if end is None else [_NAMED_ENDS[end]] if isinstance(end, str) else list(end)


def interpolating_spline(x: Any, y: Any, degree: int, t: Any = None, ends: Any = None) -> tuple[Any, Any]:
    """Its knots and coefficients."""
    if degree == 0:
        return windows.extended(x, 0, 1, 0, "nearest"), y
    if degree == 1 and t is None:
        return windows.extended(x, 1, 1, 0, "nearest"), y
    ends = None if isinstance(ends, str) and ends == "not-a-knot" else ends
    first, last = map(_conditions, (ends, ends) if ends is None or isinstance(ends, str) else ends)
    if t is None:
        sites, skipped = (x, (degree + 1) // 2) if degree % 2 else ((x[1:] + x[:-1]) / 2, degree // 2)
        inner = x[1:-1] if first or last else sites[skipped:-skipped]
        t = windows.extended(np.concatenate([x[:1], inner, x[-1:]]), degree, degree, 0, "nearest")
    t = traced(t, float)

    def equations(conditions: list[Any], point: Any) -> list[tuple[Any, ...]]:
        shape = (1, *y.shape[1:])
        return [
            (*basis(t, degree, point, order_of(nu)), np.broadcast_to(inexact(v), shape))
            for nu, v in conditions
        ]

    rows = [*equations(first, x[:1]), (*basis(t, degree, x), y), *equations(last, x[-1:])]
    columns, factors, right = (np.concatenate(parts) for parts in zip(*rows))
    bands = call(np.zeros, (2 * degree + 1, right.shape[0]))
    # Whatever lies outside the bands is zero.
    band = np.clip(degree + counted(0, right.shape[0])[:, None] - columns, 0, 2 * degree)
    call(np.add.at, bands, (band, columns), factors)
    return t, _solved(bands, right)
