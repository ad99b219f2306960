"""Rules for the options with which a native function of NumPy is a library call."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.capture.numpy.composing import along, traced
from plait.capture.numpy.extending import pairs
from plait.rules import windows
from plait.rules.common import constant, positions_along
from plait.rules.modelling import counted, inexact, value_with_slope_of
from plait.rules.signatures import composition

_STATISTICS: dict[str, Any] = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}


def _oddly_reflected(x: Any, before: Any, after: Any, axis: int, mode: str) -> Any:
    """Each period adds twice the rise from one end to the other."""
    n, first, last = x.shape[axis], x[along(axis, slice(1))], x[along(axis, slice(-1, None))]
    period = np.maximum(2 * n - 2 * (mode == "reflect"), 1)
    position = counted(-before, n + after)
    mirrored = windows.elements(x, position, axis, "mirror" if mode == "reflect" else "reflect")
    turns, phase = (windows.spread(k, axis, x.ndim) for k in (position // period, position % period))
    return np.where(phase < n, mirrored, 2 * last - mirrored) + 2 * turns * (last - first)


def _border(x: Any, axis: int, is_after: bool, width: Any, mode: str, setting: Any) -> Any:
    """`setting` is the end of a ramp, or how many elements a statistic is taken of."""
    inward = np.flip(x, axis) if is_after else x
    shape = tuple(width if k == axis else n for k, n in enumerate(x.shape))
    if mode in _STATISTICS:
        return np.broadcast_to(
            _STATISTICS[mode](inward[along(axis, slice(setting))], axis, keepdims=True), shape
        )
    edge = np.broadcast_to(inward[along(axis, slice(1))], shape)
    ramp = setting + (edge - setting) * positions_along(edge, axis) / width
    return np.flip(ramp, axis) if is_after else ramp


@composition(of=np.pad)
def pad(
    array: Any,
    pad_width: Any,
    mode: Any = "constant",
    stat_length: Any = None,
    end_values: Any = 0,
    reflect_type: Any = "even",
    constant_values: Any = 0,
) -> Any:
    is_odd = reflect_type == "odd"
    if isinstance(pad_width, dict) or not (is_odd or mode in ("linear_ramp", *_STATISTICS)):
        return NotImplemented
    x, setting = inexact(array), end_values if mode == "linear_ramp" else stat_length
    settings = [(None, None)] * x.ndim if setting is None else pairs(setting, x.ndim)
    for axis, widths in enumerate(pairs(pad_width, x.ndim)):
        if is_odd:
            x = _oddly_reflected(x, widths[0], widths[1], axis, mode)
        else:
            before, after = (_border(x, axis, bool(k), widths[k], mode, settings[axis][k]) for k in (0, 1))
            x = np.concatenate([before, x, after], axis)
    name = "reflect_type" if is_odd else "end_values" if mode == "linear_ramp" else "stat_length"
    return value_with_slope_of(x, np.pad, array, pad_width, mode, **{name: "odd" if is_odd else setting})


@composition(of=np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    points, knots, heights = traced(x, float), traced(xp, float), inexact(fp)
    if period is None and heights.dtype.kind != "c":
        return NotImplemented
    ends = left, right
    if period is not None:
        length, position, ends = abs(traced(period, float)), counted(-1, knots.shape[0] + 1), (None, None)
        index = np.argsort(constant(knots % length))[position % knots.shape[0]]
        knots, heights = (knots % length)[index] + position // knots.shape[0] * length, heights[index]
        points = points % length

    def part(of: Any) -> Any:
        return np.interp(points, knots, of(heights), *(y if y is None else of(traced(y)) for y in ends))

    model = part(np.real) + 1j * part(np.imag) if heights.dtype.kind == "c" else part(np.real)
    return value_with_slope_of(model, np.interp, x, xp, fp, left, right, period)


@composition(of=np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    dtype: Any = None,
) -> Any:
    if fweights is None and aweights is None:
        return NotImplemented
    tables = (inexact(x) for x in (m, y) if x is not None)
    rows = np.concatenate([np.atleast_2d(x if rowvar else x.T) for x in tables])
    counts, trust = (1.0 if w is None else traced(w, float) for w in (fweights, aweights))
    weights = traced(counts * trust)
    centred = rows - (rows * weights).sum(1, keepdims=True) / weights.sum()
    freedom = (
        weights.sum() - (int(not bias) if ddof is None else ddof) * (weights * trust).sum() / weights.sum()
    )
    model = (centred * weights) @ centred.T.conj() / freedom
    return value_with_slope_of(model, np.cov, m, y, rowvar, bias, ddof, fweights, aweights, dtype=dtype)
