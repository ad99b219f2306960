"""Rules for NumPy."""

import math
from typing import Any

import numpy as np

from plait.api.transforms.annotations import stop_gradient
from plait.capture.core import operands as ops
from plait.capture.core.registry import composition, derivative
from plait.capture.numpy.composing import along, demand_at_most, traced
from plait.rules import fourier
from plait.rules import math_module as math_module
from plait.rules import numpy_elementwise as numpy_elementwise
from plait.rules import numpy_linalg as numpy_linalg
from plait.rules import numpy_options as numpy_options
from plait.rules import numpy_polynomials as numpy_polynomials
from plait.rules import numpy_rearranging as numpy_rearranging
from plait.rules import ordering as ordering
from plait.rules import polynomial_objects as polynomial_objects
from plait.rules.common import Linearised, call, constant, polynomial
from plait.rules.modelling import counted, inexact, with_slope_of
from plait.rules.signatures import forward

fourier.register_transforms(np.fft)


@composition(of=np.subtract.reduce)
def first_less_the_rest(array: Any, axis: Any = 0, *args: Any, keepdims: Any = False, **options: Any) -> Any:
    x = traced(array)
    if args or options or axis is None or isinstance(axis, tuple) or not x.ndim or x.dtype.kind not in "fc":
        return NotImplemented
    k = ops.to_axis(axis, x.ndim)
    demand_at_most(1, x.extents[k], "zero-size array to reduction operation subtract which has no identity")
    first, rest = x[along(k, slice(1))], x[along(k, slice(1, None))]
    return first.sum(k, keepdims=keepdims) - rest.sum(k, keepdims=keepdims)


def _log_of_sum(ufunc: np.ufunc, exponential: np.ufunc) -> None:
    @derivative(of=ufunc.reduce, wrt=0, mode="forward")
    def shares(array: Any, axis: Any = 0, *args: Any, keepdims: Any = False, **options: Any) -> Any:
        x = traced(array)
        if args or options or not x.ndim:
            return NotImplemented
        peak = stop_gradient(x).max(axis, keepdims=True, initial=-math.inf)
        powers = exponential(np.where(np.isinf(x) & (x == peak), 0, x - peak))
        weights = powers / powers.sum(axis, keepdims=True)
        total = call(ufunc.reduce, x, axis, keepdims=keepdims)
        return total, lambda dx: (weights * dx).sum(axis, keepdims=keepdims)


_log_of_sum(np.logaddexp, np.exp)
_log_of_sum(np.logaddexp2, np.exp2)


def _register_segments(ufunc: np.ufunc) -> None:
    @composition(of=ufunc.reduceat)
    def reduceat(array: Any, indices: Any, axis: Any = 0, *args: Any, **options: Any) -> Any:
        """Each segment starts as its first element, and takes in the others. Segments may overlap."""
        if args or set(options) - {"dtype"}:
            return NotImplemented
        value = call(ufunc.reduceat, constant(array), indices, axis, **options)
        x, starts = inexact(array), traced(indices, np.intp)
        x = np.moveaxis(x, ops.to_axis(axis, x.ndim), 0)
        others = np.maximum(np.append(starts[1:], x.shape[0])[: starts.shape[0]] - starts - 1, 0)
        segment = np.repeat(counted(0, starts.shape[0]), others)
        totals = x[starts]
        position = counted(0, segment.shape[0]) + (starts + 1 + others - np.cumsum(others))[segment]
        call(ufunc.at, totals, segment, x[position])
        return with_slope_of(np.moveaxis(totals, 0, axis), value)


for _name in "add subtract multiply divide maximum minimum fmax fmin logaddexp logaddexp2 hypot".split():  # noqa: SIM905
    _register_segments(getattr(np, _name))

_SINC_SLOPE = [(-1) ** k * 2 * k / math.factorial(2 * k + 1) for k in range(1, 17)]


@forward(of=np.sinc)
def sinc(x: Any) -> Linearised:
    """The quotient cancels near zero, and more so with each derivative."""
    t = math.pi * traced(x)
    is_small = abs(stop_gradient(t)) < 2
    near, far = np.where(is_small, t, 0), np.where(is_small, 1, t)
    slope = np.where(
        is_small, near * polynomial(_SINC_SLOPE, near * near), (np.cos(far) - np.sin(far) / far) / far
    )
    return call(np.sinc, x), lambda dx: math.pi * slope * dx
