"""Rules for NumPy."""

from typing import Any

import numpy as np

from plait.capture.numpy import operands as ops
from plait.capture.numpy.composing import along, demand_at_most, traced
from plait.capture.rules.registry import composition
from plait.derivatives import fourier
from plait.derivatives import numpy_linalg as numpy_linalg
from plait.derivatives import ordering as ordering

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
