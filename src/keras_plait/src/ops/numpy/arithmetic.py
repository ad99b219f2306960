"""Elementwise arithmetic, rounding and the parts of complex numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from keras_plait.src.kernels import elementwise
from keras_plait.src.ops.numpy.operands import (
    as_dtype,
    common,
    inexact,
    is_integral,
    numeric,
    operation,
    tensor,
    widened,
)
from keras_plait.src.tensors import Tensor, convert_to_tensor, is_traced


def _binary(ufunc: np.ufunc, as_floats: bool = False) -> Callable[..., Tensor]:
    return operation(lambda x1, x2: elementwise(ufunc, *common(x1, x2, as_floats=as_floats)))


def _of_numbers(ufunc: np.ufunc) -> Callable[..., Tensor]:
    return operation(lambda x1, x2: ufunc(*map(numeric, common(x1, x2))))


add = _binary(np.add)
subtract = _binary(np.subtract)
multiply = _binary(np.multiply)
divide = true_divide = _binary(np.divide, as_floats=True)
maximum = _binary(np.maximum)
minimum = _binary(np.minimum)
fmax = _binary(np.fmax)
fmin = _binary(np.fmin)
copysign = _binary(np.copysign, as_floats=True)
nextafter = _binary(np.nextafter, as_floats=True)
floor_divide = _of_numbers(np.floor_divide)
mod = _of_numbers(np.mod)
fmod = _of_numbers(np.fmod)
gcd = _of_numbers(np.gcd)
lcm = _of_numbers(np.lcm)
power = _of_numbers(np.power)


@operation
def divide_no_nan(x1: Any, x2: Any) -> Tensor:
    x1, x2 = common(x1, x2, as_floats=True)
    is_zero, number = x2 == 0, x2.dtype.type
    return np.where(is_zero, number(0), x1 / np.where(is_zero, number(1), x2))


@operation
def heaviside(x1: Any, x2: Any) -> Tensor:
    x1, x2 = common(x1, x2, as_floats=True)
    return as_dtype(np.heaviside(widened(x1), widened(x2)), x1.dtype)


@operation
def ldexp(x1: Any, x2: Any) -> Tensor:
    x1, x2 = inexact(x1), tensor(x2)
    if not is_integral(x2):
        raise TypeError(f"ldexp exponent must be an integer type. Received: x2 dtype={x2.dtype}")
    # Past this exponent every float32 overflows or vanishes; within it, float64 is exact.
    scale = np.exp2(np.clip(x2.astype("float64"), -300, 300))
    return (x1.astype("float64") * scale).astype(x1.dtype)


@operation
def negative(x: Any) -> Tensor:
    return elementwise(np.negative, tensor(x))


@operation
def absolute(x: Any) -> Tensor:
    x = tensor(x)
    if is_traced(x) and x.dtype.kind in "fV":
        # The slope at zero is 1, as on JAX. Adding zero clears the sign of -0.0.
        return np.where(x < 0, -x, x + x.dtype.type(0))
    return np.absolute(x)


abs = absolute


def fabs(x: Any) -> Tensor:
    x = inexact(x)
    if x.dtype.kind == "c":
        raise TypeError(f"fabs does not support complex inputs. Use `absolute`. Received: dtype={x.dtype}")
    return absolute(x)


@operation
def sign(x: Any) -> Tensor:
    x = tensor(x)
    return x if x.dtype.kind == "b" else np.sign(x)


@operation
def square(x: Any) -> Tensor:
    return elementwise(np.square, numeric(x))


@operation
def reciprocal(x: Any) -> Tensor:
    return np.reciprocal(inexact(x))


@operation
def clip(x: Any, x_min: Any, x_max: Any) -> Tensor:
    x = numeric(x)
    for bound, ufunc in ((x_min, np.maximum), (x_max, np.minimum)):
        if type(bound) is int and is_integral(x):
            limits = np.iinfo(x.dtype)
            bound = min(max(bound, limits.min), limits.max)
        if bound is not None:
            x = ufunc(*common(x, bound))
    return x


@operation
def ceil(x: Any) -> Tensor:
    return np.ceil(inexact(x))


@operation
def floor(x: Any) -> Tensor:
    return np.floor(inexact(x))


@operation
def trunc(x: Any) -> Tensor:
    x = tensor(x)
    return x if is_integral(x) else np.trunc(x)


@operation
def round(x: Any, decimals: int = 0) -> Tensor:
    x = tensor(x)
    if is_integral(x) and decimals >= 0:
        return x
    return as_dtype(np.round(widened(x), int(decimals)), x.dtype)


@operation
def nan_to_num(x: Any, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    x = tensor(x)
    if is_integral(x):
        return x
    if x.dtype.kind == "c":
        return np.nan_to_num(x, nan=nan, posinf=posinf, neginf=neginf)
    limits = ml_dtypes.finfo(x.dtype)
    result = x
    for found, replacement in (
        (np.isnan(x), nan),
        (x == np.inf, limits.max if posinf is None else posinf),
        (x == -np.inf, limits.min if neginf is None else neginf),
    ):
        result = np.where(found, convert_to_tensor(replacement, x.dtype), result)
    return result


@operation
def real(x: Any) -> Tensor:
    return tensor(x).real


@operation
def imag(x: Any) -> Tensor:
    x = tensor(x)
    return x.imag if x.dtype.kind == "c" else np.zeros_like(x)


@operation
def conjugate(x: Any) -> Tensor:
    x = tensor(x)
    return np.conjugate(x) if x.dtype.kind == "c" else x


conj = conjugate
