"""Rules for `scipy.fftpack`, by way of the functions of `scipy.fft` that have replaced it."""

from __future__ import annotations

from typing import Any

import scipy.fft
import scipy.fftpack

from plait.rules import scipy_fft as scipy_fft
from plait.rules.common import call
from plait.rules.signatures import composition


def _register_complex(name: str) -> None:
    @composition(of=getattr(scipy.fftpack, name))
    def one_axis(x: Any, n: Any = None, axis: Any = -1) -> Any:
        return call(getattr(scipy.fft, name), x, n, axis)

    @composition(of=getattr(scipy.fftpack, name + "2"))
    def two_axes(x: Any, shape: Any = None, axes: Any = (-2, -1)) -> Any:
        return call(getattr(scipy.fft, name + "n"), x, shape, axes)

    @composition(of=getattr(scipy.fftpack, name + "n"))
    def many_axes(x: Any, shape: Any = None, axes: Any = None) -> Any:
        return call(getattr(scipy.fft, name + "n"), x, shape, axes)


def _register_real(name: str) -> None:
    unscaled = "forward" if name.startswith("i") else None  # by default, not even the inverse is scaled

    @composition(of=getattr(scipy.fftpack, name))
    def one_axis(x: Any, type: Any = 2, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
        return call(getattr(scipy.fft, name), x, type, n, axis, norm or unscaled)

    @composition(of=getattr(scipy.fftpack, name + "n"))
    def many_axes(x: Any, type: Any = 2, shape: Any = None, axes: Any = None, norm: Any = None) -> Any:
        return call(getattr(scipy.fft, name + "n"), x, type, shape, axes, norm or unscaled)


for _name in ("fft", "ifft"):
    _register_complex(_name)
for _name in ("dct", "idct", "dst", "idst"):
    _register_real(_name)
