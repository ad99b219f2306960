"""Rules for the recursive filters of `scipy.signal`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.signal

from plait.capture.core import operands as ops
from plait.capture.core.registry import derivative, transpose
from plait.capture.core.trace import repeat
from plait.capture.core.tracers import integer
from plait.capture.numpy.composing import traced
from plait.rules import windows
from plait.rules.common import Linearised, call, resized
from plait.rules.modelling import at_run_time, counted, inexact, modelled


def _all_poles(a: Any, u: Any) -> Any:
    return scipy.signal.lfilter(np.ones(1, a.dtype), a, u) if u.size else u.copy()


def _deconvolved(a: Any, u: Any) -> Any:
    """The `y` whose convolution with `a` starts as `u` does, along the last axis. The dtypes are alike."""
    return at_run_time(_all_poles, a, u, shape=u.shape)


@transpose(of=_deconvolved, wrt=1)
def _backwards_in_time(a: Any, g: Any) -> Any:
    return call(_deconvolved, a.conj(), g[..., ::-1])[..., ::-1]


@derivative(of=_deconvolved, wrt=(0, 1), mode="forward")
def _by_poles(a: Any, u: Any) -> Linearised:
    y = call(_deconvolved, a, u)
    return y, lambda da, du: call(_deconvolved, a, du - _delayed_sum(da, y, 0, y.shape[-1]))


def _delayed_sum(taps: Any, x: Any, start: Any, length: Any) -> Any:
    """A stretch of the full convolution along the last axis."""
    return windows.correlated(x, taps[::-1], [x.ndim - 1], [taps.shape[0] - 1 - start], [length])


def _filtered(b: Any, a: Any, x: Any, state: Any = None) -> tuple[Any, Any]:
    """Along the last axis. Also gives the final state, if there is an initial one."""
    length = x.shape[-1]
    drive = _delayed_sum(b, x, 0, length)
    if state is not None:
        drive = drive + a[0] * windows.elements(state, counted(0, length), -1, "constant")
    dtype = np.result_type(a.dtype, drive.dtype)
    y = call(_deconvolved, traced(a, dtype), traced(drive, dtype))
    if state is None:
        return y, None
    order = call(max, a.shape[0], b.shape[0]) - 1
    unused = windows.elements(state, counted(length, length + order), -1, "constant")
    return y, unused + (_delayed_sum(b, x, length, order) - _delayed_sum(a, y, length, order)) / a[0]


def _coefficients(x: Any) -> Any:
    return np.atleast_1d(inexact(x))


@modelled(of=scipy.signal.lfilter)
def lfilter(b: Any, a: Any, x: Any, axis: Any = -1, zi: Any = None) -> Any:
    b, a, x = _coefficients(b), _coefficients(a), np.moveaxis(inexact(x), axis, -1)
    if zi is None:
        return np.moveaxis(_filtered(b, a, x)[0], -1, axis)
    state = np.moveaxis(inexact(zi), axis, -1)
    state = np.broadcast_to(state, (*state.shape[:-1], call(max, a.shape[0], b.shape[0]) - 1))
    return tuple(np.moveaxis(part, -1, axis) for part in _filtered(b, a, x, state))


def _steady_state(b: Any, a: Any) -> tuple[Any, Any]:
    """For an input of one, with the output. The coefficients lie along the last axis."""
    gain = b.sum(-1, keepdims=True) / a.sum(-1, keepdims=True)
    return np.cumsum(((b - gain * a) / a[..., :1])[..., :0:-1], -1)[..., ::-1], gain


@modelled(of=scipy.signal.lfilter_zi)
def lfilter_zi(b: Any, a: Any) -> Any:
    b, a = _coefficients(b), _coefficients(a)
    length = call(max, a.shape[0], b.shape[0])
    return _steady_state(resized(b, length, 0), resized(a, length, 0))[0]


@modelled(of=scipy.signal.sosfilt_zi)
def sosfilt_zi(sos: Any) -> Any:
    states, gains = _steady_state(inexact(sos)[:, :3], inexact(sos)[:, 3:])
    return states * np.cumprod(windows.extended(gains, 1, -1, 0, fill=1), 0)


def _cascade(sos: Any, x: Any, states: Any) -> tuple[Any, Any]:
    dtype = np.result_type(*(part.dtype for part in (sos, x, states) if part is not None))
    y = x.astype(dtype)
    final = None if states is None else call(np.zeros, (sos.shape[0], *x.shape[:-1], 2), dtype)

    def section(position: Any) -> None:
        k = integer(position)
        b, a = (np.stack([sos[k, j] for j in range(first, first + 3)]) for first in (0, 3))
        y[...], state = _filtered(b, a, y, None if states is None else states[k])
        if final is not None:
            final[k] = state

    repeat(sos.extents[0], section)
    return y, final


@modelled(of=scipy.signal.sosfilt)
def sosfilt(sos: Any, x: Any, axis: Any = -1, zi: Any = None) -> Any:
    axis = ops.to_axis(axis, traced(x).ndim)
    states = None if zi is None else np.moveaxis(inexact(zi), axis + 1, -1)
    y, final = _cascade(np.atleast_2d(inexact(sos)), np.moveaxis(inexact(x), axis, -1), states)
    y = np.moveaxis(y, -1, axis)
    return y if zi is None else (y, np.moveaxis(final, -1, axis + 1))


def _there_and_back(settled: Callable[[Any], Any], x: Any, axis: Any, padtype: Any, edge: Any) -> Any:
    """`settled` filters the last axis, from the steady state for its first element."""
    x, edge = np.moveaxis(inexact(x), axis, -1), 0 if padtype is None else call(max, call(int, edge), 0)
    padded = windows.extended(x, edge, edge, -1, "nearest" if padtype == "constant" else "mirror")
    if padtype == "odd":
        padded = 2 * windows.extended(x, edge, edge, -1, "nearest") - padded
    y = settled(settled(padded)[..., ::-1])[..., ::-1]
    return np.moveaxis(y[..., edge : edge + x.shape[-1]], -1, axis)


@modelled(of=scipy.signal.filtfilt)
def filtfilt(b: Any, a: Any, x: Any, axis: Any = -1, padtype: Any = "odd", padlen: Any = None) -> Any:
    b, a = _coefficients(b), _coefficients(a)

    def settled(u: Any) -> Any:
        return _filtered(b, a, u - u[..., :1])[0] + u[..., :1] * (b.sum() / a.sum())

    usual = 3 * call(max, a.shape[0], b.shape[0])
    return _there_and_back(settled, x, axis, padtype, usual if padlen is None else padlen)


@modelled(of=scipy.signal.sosfiltfilt)
def sosfiltfilt(sos: Any, x: Any, axis: Any = -1, padtype: Any = "odd", padlen: Any = None) -> Any:
    sos = np.atleast_2d(inexact(sos))
    gain = (sos[:, :3].sum(1) / sos[:, 3:].sum(1)).prod()

    def settled(u: Any) -> Any:
        return _cascade(sos, u - u[..., :1], None)[0] + u[..., :1] * gain

    usual = 3 * (2 * sos.shape[0] + 1 - np.minimum((sos[:, 2] == 0).sum(), (sos[:, 5] == 0).sum()))
    return _there_and_back(settled, x, axis, padtype, usual if padlen is None else padlen)
