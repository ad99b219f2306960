"""Rules for the convolutions of `scipy.signal`. Derivatives use an FFT only where the value may."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.signal

from plait.capture.core import operands as ops
from plait.capture.core.registry import transpose
from plait.capture.numpy.composing import traced
from plait.rules import windows
from plait.rules.common import call
from plait.rules.modelling import at_run_time, inexact, modelled

_BOUNDARIES = {"fill": "constant", "wrap": "wrap", "symm": "reflect"}
_BOUNDARIES |= {"pad": "constant", "circular": "wrap", "symmetric": "reflect"}


def _by_scipy(a: Any, b: Any, mode: str, axes: Any, method: str) -> Any:
    if method == "auto":
        return scipy.signal.convolve(a, b, mode)
    return getattr(scipy.signal, method)(a, b, mode, axes)


def _convolution(a: Any, b: Any, mode: str, axes: Any, method: str) -> Any:
    """It is "full", or "valid" with `a` the larger. The other axes of both are alike."""
    sign = 1 if mode == "full" else -1
    shape = [n + sign * (b.shape[k] - 1) if k in axes else n for k, n in enumerate(a.shape)]
    return at_run_time(_by_scipy, a, b, mode, axes, method, shape=shape)


@transpose(of=_convolution, wrt=0)
def _back_to_first(b: Any, mode: str, axes: Any, method: str, g: Any) -> Any:
    other = "valid" if mode == "full" else "full"
    return call(_convolution, g, np.flip(b, axes).conj(), other, axes, method)


@transpose(of=_convolution, wrt=1)
def _back_to_second(a: Any, mode: str, axes: Any, method: str, g: Any) -> Any:
    pair = (g, np.flip(a, axes).conj())
    return call(_convolution, *(pair if mode == "full" else pair[::-1]), "valid", axes, method)


def _kept_length(n: Any, width: Any, mode: str) -> Any:
    return {"full": n + width - 1, "same": n, "valid": call(abs, n - width) + 1}[mode]


def _model(a: Any, b: Any, mode: str, method: str, axes: Any = None) -> Any:
    a, b = inexact(a), inexact(b)
    if not a.ndim:
        return a * b
    axes = tuple(range(a.ndim)) if axes is None else tuple(ops.to_axes(axes, a.ndim))
    if method == "direct":
        full = windows.convolved(a, b, axes)
    else:
        dtype, sizes = np.result_type(a.dtype, b.dtype), list(enumerate(zip(a.shape, b.shape)))
        shapes = ([pair[side] if k in axes else call(max, *pair) for k, pair in sizes] for side in (0, 1))
        alike = (np.broadcast_to(traced(x, dtype), tuple(shape)) for x, shape in zip((a, b), shapes))
        full = call(_convolution, *alike, "full", axes, method)
    for axis in range(a.ndim) if mode == "same" else axes if mode == "valid" else ():
        length = _kept_length(a.shape[axis], b.shape[axis], mode)
        start = (full.shape[axis] - length) // 2
        full = full[(*[slice(None)] * axis, slice(start, start + length))]
    return full


@modelled(of=scipy.signal.convolve)
def convolve(in1: Any, in2: Any, mode: Any = "full", method: Any = "auto") -> Any:
    if mode not in ("full", "same", "valid"):
        return NotImplemented
    return _model(in1, in2, mode, "fftconvolve" if method == "fft" else method)


@modelled(of=scipy.signal.correlate)
def correlate(in1: Any, in2: Any, mode: Any = "full", method: Any = "auto") -> Any:
    return convolve(in1, np.flip(inexact(in2)).conj(), mode, method)


@modelled(of=scipy.signal.fftconvolve)
def fftconvolve(in1: Any, in2: Any, mode: Any = "full", axes: Any = None) -> Any:
    return _model(in1, in2, mode, "fftconvolve", tuple(axes) if isinstance(axes, list) else axes)


modelled(of=scipy.signal.oaconvolve)(fftconvolve)


def _planar(a: Any, weights: Any, mode: str, boundary: str, fill: Any, centres: list[Any]) -> Any:
    if boundary not in _BOUNDARIES or mode not in ("full", "same", "valid"):
        return NotImplemented
    pairs = list(zip(a.shape, weights.shape))
    before = {
        "full": [width - 1 for width in weights.shape],
        "same": centres,
        "valid": [call(max, width - n, 0) for n, width in pairs],
    }[mode]
    lengths = [_kept_length(n, width, mode) for n, width in pairs]
    extension = "constant" if mode == "valid" else _BOUNDARIES[boundary]
    return windows.correlated(a, weights, (0, 1), before, lengths, extension, 0 if mode == "valid" else fill)


@modelled(of=scipy.signal.convolve2d)
def convolve2d(in1: Any, in2: Any, mode: Any = "full", boundary: Any = "fill", fillvalue: Any = 0) -> Any:
    weights = np.flip(inexact(in2))
    return _planar(inexact(in1), weights, mode, boundary, fillvalue, [n // 2 for n in weights.shape])


@modelled(of=scipy.signal.correlate2d)
def correlate2d(in1: Any, in2: Any, mode: Any = "full", boundary: Any = "fill", fillvalue: Any = 0) -> Any:
    a, weights = inexact(in1), inexact(in2).conj()
    if mode == "valid" and "c" in (a.dtype.kind, weights.dtype.kind):
        return NotImplemented  # SciPy conjugates whichever is the smaller
    return _planar(a, weights, mode, boundary, fillvalue, [(n - 1) // 2 for n in weights.shape])
