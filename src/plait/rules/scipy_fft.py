"""Rules for `scipy.fft`: its Fourier transforms, and those by cosines and sines."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.fft

from plait.capture.core import operands as ops
from plait.capture.core.trace import refuse
from plait.capture.numpy.composing import traced
from plait.rules import fourier
from plait.rules.common import call, positions_along, resized
from plait.rules.signatures import composition

_TRANSPOSED_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}
_HALVED_INPUTS = {("dct", 1): (0, -1), ("dct", 3): (0,), ("dst", 3): (-1,)}
"""Unless they are orthogonalised, these count one end or both at half the weight of the rest."""


def _weights(x: Any, family: str, type: int, axis: int) -> Any:
    position, weights = positions_along(x, axis), 1
    for end in _HALVED_INPUTS.get((family, type), ()):
        weights = np.where(position == end % x.shape[axis], 0.5, 1).astype(x.real.dtype) * weights
    return weights


def _register_real_transform(family: str, is_inverse: bool) -> None:
    name = "i" * is_inverse + family
    function, forward = getattr(scipy.fft, name), getattr(scipy.fft, family)

    def pull(
        g: Any,
        x: Any,
        type: Any = 2,
        n: Any = None,
        axis: Any = -1,
        norm: Any = None,
        orthogonalize: Any = None,
    ) -> Any:
        if orthogonalize not in (None, norm == "ortho"):
            refuse(f"`{name}` cannot be differentiated with this `orthogonalize`", "leave it out")
        axis, type = ops.to_axis(axis, x.ndim), int(type)
        if is_inverse:
            type, norm = _TRANSPOSED_TYPE[type], fourier.OPPOSITE_NORM[norm]
        other = _TRANSPOSED_TYPE[type]
        if norm == "ortho":
            back = call(forward, g, other, None, axis, norm)
        else:
            back = call(forward, g / _weights(g, family, other, axis), other, None, axis, norm)
            back = back * _weights(g, family, type, axis)
        return resized(back, x.shape[axis], axis)

    fourier.linear(function, pull)

    @composition(of=getattr(scipy.fft, name + "n"))
    def axis_by_axis(
        x: Any,
        type: Any = 2,
        s: Any = None,
        axes: Any = None,
        norm: Any = None,
        orthogonalize: Any = None,
        **options: Any,
    ) -> Any:
        for length, axis in fourier.lengths_and_axes(traced(x), s, axes):
            x = call(function, x, type, length, axis, norm, orthogonalize=orthogonalize, **options)
        return x


fourier.register_transforms(scipy.fft)
for _family in ("dct", "dst"):
    _register_real_transform(_family, is_inverse=False)
    _register_real_transform(_family, is_inverse=True)
