"""Activations. Where one has a kink, its comparisons put the kink on the side that gives JAX's gradient."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import plait
from keras_plait.src.kernels import elementwise, widened
from keras_plait.src.tensors import Tensor, applied, as_float, convert_to_tensor, is_traced, promoted
from plait.nn.logistic import logistic

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def at_least_float32(x: Any) -> Tensor:
    return widened(as_float(x))


def _rounded_once(activation: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The activation sees a float tensor of 32 bits or more, and may overflow in silence."""

    @functools.wraps(activation)
    def function(x: Any, *args: Any, **kwargs: Any) -> Tensor:
        x = as_float(x)
        with np.errstate(all="ignore"):
            return convert_to_tensor(activation(widened(x), *args, **kwargs), x.dtype)

    return function


def relu(x: Any) -> Tensor:
    x, zero = promoted(x, 0)
    # `maximum` has a slope of a half at 0, but in NumPy it is several times as fast as `where`.
    return (
        np.where(x <= zero, zero, x) if is_traced(x) else convert_to_tensor(elementwise(np.maximum, x, zero))
    )


def _ramp(x: Tensor, top: int) -> Tensor:
    return np.where(x <= 0, 0, np.where(x >= top, top, x)) if is_traced(x) else np.clip(x, 0, top)


@_rounded_once
def relu6(x: Tensor) -> Tensor:
    return _ramp(x, 6)


@_rounded_once
def leaky_relu(x: Tensor, negative_slope: Any = 0.2) -> Tensor:
    return np.where(x >= 0, x, x * convert_to_tensor(negative_slope, x.dtype))


@_rounded_once
def hard_sigmoid(x: Tensor) -> Tensor:
    return _ramp(x + 3, 6) / 6


@_rounded_once
def hard_silu(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x)


def hard_tanh(x: Any) -> Tensor:
    x, one = promoted(x, 1)
    capped = np.where(x > one, one, x)
    return capped if x.dtype.kind == "u" else np.where(x < -one, -one, capped)


@_rounded_once
def sparse_sigmoid(x: Tensor) -> Tensor:
    return 0.5 * np.minimum(np.maximum(x + 1, 0), 2)


@_rounded_once
def sparse_plus(x: Tensor) -> Tensor:
    return np.where(x <= -1, 0, np.where(x >= 1, x, np.square(x + 1) / 4))


@_rounded_once
def soft_shrink(x: Tensor, threshold: Any = 0.5) -> Tensor:
    threshold = convert_to_tensor(threshold, x.dtype)
    return np.where(x > threshold, x - threshold, np.where(x < -threshold, x + threshold, 0))


@_rounded_once
def hard_shrink(x: Tensor, threshold: Any = 0.5) -> Tensor:
    return np.where(np.abs(x) > convert_to_tensor(threshold, x.dtype), x, 0)


def threshold(x: Any, threshold: Any, default_value: Any) -> Tensor:
    return np.where(np.greater(*promoted(x, threshold)), *promoted(x, default_value))


@_rounded_once
def tanh(x: Tensor) -> Tensor:
    return np.tanh(x)


@_rounded_once
def tanh_shrink(x: Tensor) -> Tensor:
    return x - np.tanh(x)


@_rounded_once
def softplus(x: Tensor) -> Tensor:
    return np.logaddexp(x, 0)


@_rounded_once
def log_sigmoid(x: Tensor) -> Tensor:
    return -np.logaddexp(-x, 0)


@_rounded_once
def softsign(x: Tensor) -> Tensor:
    return x / (np.abs(x) + 1)


@_rounded_once
def squareplus(x: Tensor, b: Any = 4) -> Tensor:
    return 0.5 * (x + np.sqrt(x * x + convert_to_tensor(b, x.dtype)))


@_rounded_once
def silu(x: Tensor) -> Tensor:
    return x * logistic(x)


@_rounded_once
def glu(x: Tensor, axis: int = -1) -> Tensor:
    if x.shape[np.lib.array_utils.normalize_axis_index(axis, x.ndim)] % 2:
        raise ValueError(f"axis size must be divisible by 2. Received: x.shape={x.shape} with axis={axis}")
    value, gate = np.split(x, 2, axis)
    return value * logistic(gate)


@_rounded_once
def elu(x: Tensor, alpha: Any = 1.0) -> Tensor:
    return np.where(x > 0, x, convert_to_tensor(alpha, x.dtype) * np.expm1(x))


@_rounded_once
def selu(x: Tensor) -> Tensor:
    return _SELU_SCALE * elu(x, _SELU_ALPHA)


@_rounded_once
def celu(x: Tensor, alpha: Any = 1.0) -> Tensor:
    alpha = convert_to_tensor(alpha, x.dtype)
    return np.where(x > 0, x, alpha * np.expm1(x / alpha))


@_rounded_once
def gelu(x: Tensor, approximate: bool = True) -> Tensor:
    if approximate:
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * (x * x))))
    import scipy.special

    return 0.5 * x * (1 + applied(scipy.special.erf, x * math.sqrt(0.5)))


def _below_peak(x: Tensor, axis: int | None) -> Tensor:
    return x - np.max(plait.stop_gradient(x), axis, keepdims=True, initial=-np.inf)


@_rounded_once
def log_softmax(x: Tensor, axis: int | None = -1) -> Tensor:
    x = _below_peak(x, axis)
    return x - np.log(np.sum(np.exp(x), axis, keepdims=True))


@_rounded_once
def sparsemax(x: Tensor, axis: int = -1) -> Tensor:
    x = _below_peak(np.moveaxis(x, axis, -1), -1)
    # Lowering the k largest until they sum to 1 takes a cut. The deepest of those cuts is the right one.
    totals = np.cumsum(np.sort(plait.stop_gradient(x), -1)[..., ::-1], -1)
    is_kept = x > np.max((totals - 1) / np.arange(1, x.shape[-1] + 1, dtype=x.dtype), -1, keepdims=True)
    # The same cut again, in a form whose derivative needs no sort.
    excess = np.sum(np.where(is_kept, x, 0), -1, keepdims=True) - 1
    cut = excess / np.sum(is_kept.astype(x.dtype), -1, keepdims=True)
    return np.moveaxis(relu(x - cut), -1, axis)
