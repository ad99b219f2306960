"""Roots, exponentials, logarithms, trigonometry and window functions. All give floats."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src.backend.config import floatx

from keras_plait.src.ops.numpy.operands import as_dtype, common, inexact, operation, widened
from keras_plait.src.tensors import Tensor, convert_to_tensor


def _unary(function: Callable[..., Any]) -> Callable[..., Tensor]:
    @operation
    def unary(x: Any) -> Tensor:
        x = inexact(x)
        return as_dtype(function(widened(x)), x.dtype)

    return unary


def _binary(ufunc: np.ufunc) -> Callable[..., Tensor]:
    @operation
    def binary(x1: Any, x2: Any) -> Tensor:
        x1, x2 = common(x1, x2, as_floats=True)
        return as_dtype(ufunc(widened(x1), widened(x2)), x1.dtype)

    return binary


# I0(x) is the mean of cosh(x cos t) over a quarter turn. The midpoint rule on these nodes is exact to
# float32 until the result overflows and, unlike `np.i0`, it fuses and has derivatives.
_BESSEL_NODES = np.cos((np.arange(16) + 0.5) * np.pi / 32)


def _bessel(x: Tensor) -> Tensor:
    return np.cosh(x.astype("float64")[..., None] * _BESSEL_NODES).mean(-1)


sqrt = _unary(np.sqrt)
cbrt = _unary(np.cbrt)
exp = _unary(np.exp)
exp2 = _unary(np.exp2)
expm1 = _unary(np.expm1)
log = _unary(np.log)
log2 = _unary(np.log2)
log10 = _unary(np.log10)
log1p = _unary(np.log1p)
sin = _unary(np.sin)
cos = _unary(np.cos)
tan = _unary(np.tan)
sinh = _unary(np.sinh)
cosh = _unary(np.cosh)
tanh = _unary(np.tanh)
arcsin = _unary(np.arcsin)
arccos = _unary(np.arccos)
arctan = _unary(np.arctan)
arcsinh = _unary(np.arcsinh)
arccosh = _unary(np.arccosh)
arctanh = _unary(np.arctanh)
deg2rad = _unary(np.deg2rad)
rad2deg = _unary(np.rad2deg)
sinc = _unary(np.sinc)
i0 = _unary(_bessel)
arctan2 = _binary(np.arctan2)
hypot = _binary(np.hypot)
logaddexp = _binary(np.logaddexp)
logaddexp2 = _binary(np.logaddexp2)
float_power = _binary(np.power)


@operation
def angle(x: Any) -> Tensor:
    x = inexact(x)
    return np.angle(x) if x.dtype.kind == "c" else np.arctan2(x.dtype.type(0), x)


def _window(function: Callable[[int], Any]) -> Callable[..., Tensor]:
    return lambda x: function(int(convert_to_tensor(x))).astype(floatx())


bartlett = _window(np.bartlett)
blackman = _window(np.blackman)
hamming = _window(np.hamming)
hanning = _window(np.hanning)


@operation
def kaiser(x: Any, beta: Any) -> Tensor:
    length, beta = max(int(convert_to_tensor(x)), 0), convert_to_tensor(beta, "float64")
    if length <= 1:
        return np.ones(length, floatx())
    heights = np.sqrt(1 - np.linspace(-1, 1, length) ** 2)
    return (_bessel(beta * heights) / _bessel(beta)).astype(floatx())
