"""Special functions, and reductions that give floats."""

from __future__ import annotations

from typing import Any

import numpy as np

import plait
from keras_plait.src.ops.math.incomplete_gamma import slope_by_shape
from keras_plait.src.ops.math.widths import narrowed, widened
from keras_plait.src.tensors import Tensor, applied, as_float, is_traced, promoted, together
from plait.api import tracing


def _special(name: str, *xs: Tensor) -> Tensor:
    import scipy.special

    return narrowed(applied(getattr(scipy.special, name), *map(widened, xs)), xs[0])


def erf(x: Any) -> Tensor:
    return _special("erf", as_float(x))


def erfc(x: Any) -> Tensor:
    return _special("erfc", as_float(x))


def erfinv(x: Any) -> Tensor:
    return _special("erfinv", as_float(x))


def lgamma(x: Any) -> Tensor:
    x = as_float(x)
    return _special("gammaln", np.where(np.isinf(x), np.abs(x), x))  # SciPy gives -inf at -inf


def _gammainc_and_pullback(a: Tensor, x: Tensor) -> tuple[Tensor, Any]:
    def pullback(upstream: Tensor) -> tuple[Tensor, Tensor]:
        shape, limit = a.astype(np.float64), x.astype(np.float64)
        density = np.exp(_special("xlogy", shape - 1, limit) - limit - _special("gammaln", shape))
        return upstream * slope_by_shape(shape, limit).astype(a.dtype), upstream * density.astype(x.dtype)

    return _special("gammainc", a, x), pullback


def gammainc(x1: Any, x2: Any) -> Tensor:
    a, x = together(*promoted(x1, x2, inexact=True))
    if not is_traced(a):
        return _special("gammainc", a, x)
    return tracing.with_pullback(_gammainc_and_pullback, np.broadcast_arrays(a, x), {})


@np.errstate(all="ignore")
def rsqrt(x: Any) -> Tensor:
    x = as_float(x)
    return narrowed(1 / np.sqrt(widened(x)), x)


@np.errstate(all="ignore")
def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    x = as_float(x)
    wide, axis = widened(x), tuple(axis) if isinstance(axis, list) else axis
    peak = np.max(plait.stop_gradient(wide).real, axis, keepdims=True, initial=-np.inf)
    peak = np.where(np.isfinite(peak), peak, 0)
    result = np.log(np.sum(np.exp(wide - peak), axis, keepdims=True)) + peak
    return narrowed(result if keepdims else np.squeeze(result, axis), x)


def cdist(x: Any, y: Any) -> Tensor:
    x, y = promoted(x, y, inexact=True)
    received = f"Received shapes: x.shape={x.shape}, y.shape={y.shape}"
    if x.ndim < 2 or y.ndim < 2:
        raise ValueError(f"Inputs to `cdist` must have rank >= 2. {received}")
    if x.shape[-1] != y.shape[-1]:
        raise ValueError(f"The last dimension of inputs to `cdist` must match. {received}")
    differences = widened(x)[..., :, None, :] - widened(y)[..., None, :, :]
    return narrowed(np.sqrt(np.sum(np.square(differences), -1)), x)


def logdet(x: Any) -> Tensor:
    x = as_float(x)
    return narrowed(np.linalg.slogdet(widened(x))[1], x)
