"""Rules for the Fourier transforms that `numpy.fft` and `scipy.fft` both have."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture.core import operands as ops
from plait.capture.core.tracers import Tracer
from plait.capture.numpy.composing import traced
from plait.rules.common import Linearised, call, positions_along, resized
from plait.rules.signatures import composition, forward, named_by, reverse

OPPOSITE_NORM = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}
"""A transform's adjoint is its inverse with the scale moved to the other direction."""
_INVERSES = {"fft": "ifft", "ifft": "fft", "rfft": "irfft", "irfft": "rfft"}


def linear(function: Any, pull: Callable[..., Any]) -> None:
    """`pull` takes the cotangent and then the arguments. Unlike a transpose, it sees the input's shape."""

    @forward(of=function, like=pull)
    def transform(x: Any, **options: Any) -> Linearised:
        return call(function, x, **options), lambda dx: call(function, dx, **options)

    @reverse(of=function, like=pull)
    def adjoint_transform(x: Any, **options: Any) -> Linearised:
        def pullback(g: Any) -> Any:
            back = pull(g, traced(x), **named_by(pull, options))
            return back if traced(x).dtype.kind == "c" else back.real

        return call(function, x, **options), pullback


def _multiplicity(half: Any, length: Any, axis: int) -> Any:
    """How many frequencies of the whole spectrum each one in its first half stands for."""
    position = positions_along(half, axis)
    return np.where((position == 0) | (2 * position == length), 1, 2).astype(half.real.dtype)


def _one_axis(module: Any, name: str) -> None:
    inverse = getattr(module, _INVERSES[name])

    def pull(g: Any, x: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
        axis, length = ops.to_axis(axis, x.ndim), g.shape[axis]
        if name == "rfft":
            length = x.shape[axis] if n is None else n
            g = g / _multiplicity(g, length, axis)
        back = call(inverse, g, length, axis, OPPOSITE_NORM[norm])
        if name == "irfft":
            back = back * _multiplicity(back, length, axis)
        return resized(back, x.shape[axis], axis)

    linear(getattr(module, name), pull)


def _listed(option: Any) -> Any:
    return None if option is None else [option] if ops.is_scalar(option) else call(list, option)


def lengths_and_axes(x: Any, s: Any, axes: Any) -> list[tuple[Any, Any]]:
    s, axes = _listed(s), _listed(axes)
    if axes is None:
        axes = range(-(x.ndim if s is None else len(s)), 0)
    lengths = [None] * len(axes) if s is None else s
    pairs = ((n, ops.to_axis(k, x.ndim)) for n, k in zip(lengths, axes))
    return [(n if n is None else n + (n == -1) * (x.shape[k] + 1), k) for n, k in pairs]


def _many_axes(module: Any, name: str, suffix: str) -> None:
    on_last, on_others = getattr(module, name), module.ifft if name.startswith("i") else module.fft
    usual_axes = (-2, -1) if suffix == "2" else None

    @composition(of=getattr(module, name + suffix))
    def axis_by_axis(x: Any, s: Any = None, axes: Any = usual_axes, norm: Any = None, **options: Any) -> Any:
        pairs = lengths_and_axes(traced(x), s, axes)
        if not pairs:
            return x
        steps = [(on_last, *pairs[-1]), *((on_others, *other) for other in reversed(pairs[:-1]))]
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
