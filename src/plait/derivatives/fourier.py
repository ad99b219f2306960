"""Rules for the Fourier transforms that `numpy.fft` and `scipy.fft` both have."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture.numpy import operands as ops
from plait.capture.numpy.composing import along, traced
from plait.capture.rules.registry import composition, derivative
from plait.capture.tracers import Tracer
from plait.derivatives.common import Linearised, call

OPPOSITE_NORM = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}
"""A transform's adjoint is its inverse with the scale moved to the other direction."""
_INVERSES = {"fft": "ifft", "ifft": "fft", "rfft": "irfft", "irfft": "rfft"}


def linear(function: Any, pull: Callable[..., Any]) -> None:
    """`pull` takes the cotangent and then the arguments. Unlike a transpose, it sees the input's shape."""

    @derivative(of=function, wrt=0, mode="forward")
    def transform(x: Any, *args: Any, **options: Any) -> Linearised:
        return call(function, x, *args, **options), lambda dx: call(function, dx, *args, **options)

    @derivative(of=function, wrt=0)
    def adjoint_transform(x: Any, *args: Any, **options: Any) -> Linearised:
        return call(function, x, *args, **options), lambda g: pull(g, traced(x), *args, **options)


def resized(x: Any, length: Any, axis: int) -> Any:
    """Cut, or padded with zeros."""
    if x.extents[axis] == ops.to_size(length):
        return x
    shape = list(x.shape)
    shape[axis] = length
    whole = call(np.zeros, tuple(shape), x.dtype)
    common = along(axis % x.ndim, slice(call(min, length, x.shape[axis])))
    whole[common] = x[common]
    return whole


def positions_along(x: Any, axis: int) -> Any:
    return traced(call(np.arange, x.shape[axis])).reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


def _multiplicity(half: Any, length: Any, axis: int) -> Any:
    """How many frequencies of the whole spectrum each one in its first half stands for."""
    position = positions_along(half, axis)
    return np.where((position == 0) | (2 * position == length), 1, 2).astype(half.real.dtype)


def _one_axis(module: Any, name: str) -> None:
    inverse = getattr(module, _INVERSES[name])

    def pull(g: Any, x: Any, n: Any = None, axis: Any = -1, norm: Any = None, *_: Any, **__: Any) -> Any:
        axis, length = ops.to_axis(axis, x.ndim), g.shape[axis]
        if name == "rfft":
            length = x.shape[axis] if n is None else n
            g = g / _multiplicity(g, length, axis)
        back = call(inverse, g, length, axis, OPPOSITE_NORM[norm])
        if name == "irfft":
            back = back * _multiplicity(back, length, axis)
        return resized(back, x.shape[axis], axis)

    linear(getattr(module, name), pull)


def lengths_and_axes(x: Any, s: Any, axes: Any) -> list[tuple[Any, Any]]:
    s, axes = (item if item is None or isinstance(item, tuple | list) else (item,) for item in (s, axes))
    if axes is None:
        axes = range(-(x.ndim if s is None else len(s)), 0)
    lengths = [None] * len(axes) if s is None else s
    return [(x.shape[k] if isinstance(n, int) and n == -1 else n, k) for n, k in zip(lengths, axes)]


def _many_axes(module: Any, name: str, suffix: str) -> None:
    on_last, on_others = getattr(module, name), module.ifft if name.startswith("i") else module.fft
    usual_axes = (-2, -1) if suffix == "2" else None

    @composition(of=getattr(module, name + suffix))
    def axis_by_axis(x: Any, s: Any = None, axes: Any = usual_axes, norm: Any = None, **options: Any) -> Any:
        if options.get("out") is not None:
            return NotImplemented
        *others, last = lengths_and_axes(traced(x), s, axes)
        steps = [(on_last, *last), *((on_others, *other) for other in reversed(others))]
        for function, length, axis in reversed(steps) if name == "irfft" else steps:
            x = call(function, x, length, axis, norm, **options)
        return x


def _frequencies(function: Any) -> None:
    @composition(of=function)
    def per_spacing(n: Any, d: Any = 1.0, **options: Any) -> Any:
        if not isinstance(d, Tracer):
            return NotImplemented
        return np.rint(traced(call(function, n, **options)) * n) * (1.0 / (n * d))


def register_transforms(module: Any) -> None:
    for name in _INVERSES:
        _one_axis(module, name)
        _many_axes(module, name, "2")
        _many_axes(module, name, "n")

    @composition(of=module.hfft)
    def hfft(x: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
        return call(module.irfft, traced(x).conj(), n, axis, OPPOSITE_NORM[norm])

    @composition(of=module.ihfft)
    def ihfft(x: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
        return call(module.rfft, x, n, axis, OPPOSITE_NORM[norm]).conj()

    _frequencies(module.fftfreq)
    _frequencies(module.rfftfreq)
    linear(module.fftshift, lambda g, x, axes=None: call(module.ifftshift, g, axes))
    linear(module.ifftshift, lambda g, x, axes=None: call(module.fftshift, g, axes))
