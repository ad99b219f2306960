"""Rules for `scipy.ndimage`: its linear filters here, the others in `rank_filters`, and `resampling`."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.ndimage

from plait.api.transforms.annotations import stop_gradient
from plait.capture.core import operands as ops
from plait.capture.core.errors import CompileError
from plait.capture.numpy.composing import demand, traced
from plait.rules import rank_filters as rank_filters
from plait.rules import resampling as resampling
from plait.rules import windows
from plait.rules.common import call
from plait.rules.modelling import counted, inexact, modelled
from plait.rules.resampling import each

_LEAST_SIGMA = 1e-15  # `gaussian_filter` leaves an axis with no more than this alone


def _axes(x: Any, axes: Any) -> list[int]:
    if axes is None:
        return list(range(x.ndim))
    return [ops.to_axis(k, x.ndim) for k in ([axes] if ops.is_scalar(axes) else axes)]


def _before(weights: Any, origin: Any, is_convolution: bool) -> list[Any]:
    """How far the window reaches back along each axis."""
    pairs = zip(weights.shape, each(origin, weights.ndim))
    return [(width - 1) // 2 - k if is_convolution else width // 2 + k for width, k in pairs]


def _slid(
    x: Any, weights: Any, axes: list[int], mode: Any, cval: Any, origin: Any, is_convolution: bool
) -> Any:
    before = _before(weights, origin, is_convolution)
    weights = np.flip(weights) if is_convolution else weights.conj()
    return windows.correlated(x, weights, axes, before, [x.shape[k] for k in axes], mode, cval)


def _many_axes(function: Any, is_convolution: bool) -> None:
    @modelled(of=function)
    def weighted_window(
        input: Any, weights: Any, mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, axes: Any = None
    ) -> Any:
        x, weights = inexact(input), inexact(weights)
        axes = _axes(x, axes)
        if axes != sorted(axes):
            return NotImplemented
        if mode in ("reflect", "grid-mirror"):  # from so far away, SciPy reads outside the array
            for axis, reach in zip(axes, _before(weights, origin, is_convolution)):
                is_near = (traced(reach) < 4 * x.shape[axis]) | (traced(x.shape[axis]) < 2)
                demand(is_near, "a filter that reflects its input four times has no derivative", CompileError)
        return _slid(x, weights, axes, mode, cval, origin, is_convolution)


_many_axes(scipy.ndimage.correlate, is_convolution=False)
_many_axes(scipy.ndimage.convolve, is_convolution=True)


@modelled(of=scipy.ndimage.correlate1d)
def correlate1d(
    input: Any, weights: Any, axis: Any = -1, mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0
) -> Any:
    x = inexact(input)
    return _slid(x, inexact(weights), _axes(x, axis), mode, cval, origin, is_convolution=False)


@modelled(of=scipy.ndimage.convolve1d)
def convolve1d(
    input: Any, weights: Any, axis: Any = -1, mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0
) -> Any:
    x = inexact(input)
    return _slid(x, inexact(weights), _axes(x, axis), mode, cval, origin, is_convolution=True)


@modelled(of=scipy.ndimage.uniform_filter1d)
def uniform_filter1d(
    input: Any, size: Any, axis: Any = -1, mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0
) -> Any:
    return correlate1d(input, traced(call(np.ones, size)) / size, axis, mode, cval, origin)


@modelled(of=scipy.ndimage.uniform_filter)
def uniform_filter(
    input: Any, size: Any = 3, mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, axes: Any = None
) -> Any:
    axes = _axes(x := inexact(input), axes)
    for axis, width, own_mode, shift in zip(axes, *(each(y, len(axes)) for y in (size, mode, origin))):
        shift = call(int, shift * (width > 1))
        x = uniform_filter1d(x, call(max, call(int, width), 1), axis, own_mode, cval, shift)
    return x


def _bell(sigma: Any, order: Any, truncate: Any, radius: Any) -> tuple[Any, Any]:
    """The weights of a derivative of the Gaussian, and their offsets."""
    radius = call(int, stop_gradient(truncate * sigma + 0.5) if radius is None else radius)
    offsets = counted(-radius, radius + 1)
    scaled = offsets / sigma
    bell, hermite, previous = np.exp(-0.5 * scaled**2), 1.0, 0.0
    for k in range(degree := ops.static_int(order, "the order of a Gaussian filter")):
        hermite, previous = scaled * hermite - k * previous, hermite
    return hermite * bell / (bell.sum() * sigma**degree), offsets


@modelled(of=scipy.ndimage.gaussian_filter1d)
def gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: Any = -1,
    order: Any = 0,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    radius: Any = None,
) -> Any:
    return correlate1d(input, _bell(traced(sigma, float), order, truncate, radius)[0], axis, mode, cval)


@modelled(of=scipy.ndimage.gaussian_filter)
def gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    radius: Any = None,
    axes: Any = None,
) -> Any:
    axes = _axes(x := inexact(input), axes)
    options = (each(option, len(axes)) for option in (sigma, order, mode, radius))
    for axis, width, degree, own_mode, reach in zip(axes, *options):
        is_used = traced(width, float) > _LEAST_SIGMA
        weights, offsets = _bell(np.where(is_used, width, 0.01), degree, truncate, reach)
        x = correlate1d(x, np.where(is_used, weights, offsets == 0), axis, own_mode, cval)
    return x


def _gaussian_slopes(x: Any, sigma: Any, order: int, mode: Any, axes: Any, **options: Any) -> list[Any]:
    """One along each axis. The mode of that axis serves for all of them."""
    axes = _axes(x, axes)
    if axes != list(range(x.ndim)):
        return []
    return [
        gaussian_filter(x, sigma, [order * (k == axis) for k in axes], own_mode, **options)
        for axis, own_mode in zip(axes, each(mode, x.ndim))
    ]


@modelled(of=scipy.ndimage.gaussian_laplace)
def gaussian_laplace(
    input: Any, sigma: Any, mode: Any = "reflect", cval: Any = 0.0, axes: Any = None, truncate: Any = 4.0
) -> Any:
    terms = _gaussian_slopes(inexact(input), sigma, 2, mode, axes, cval=cval, truncate=truncate)
    return sum(terms) if terms else NotImplemented


@modelled(of=scipy.ndimage.gaussian_gradient_magnitude)
def gaussian_gradient_magnitude(
    input: Any, sigma: Any, mode: Any = "reflect", cval: Any = 0.0, axes: Any = None, truncate: Any = 4.0
) -> Any:
    terms = _gaussian_slopes(inexact(input), sigma, 1, mode, axes, cval=cval, truncate=truncate)
    is_real = terms and terms[0].dtype.kind == "f"
    return np.linalg.norm(np.stack(terms, -1), axis=-1) if is_real else NotImplemented


@modelled(of=scipy.ndimage.laplace)
def laplace(input: Any, mode: Any = "reflect", cval: Any = 0.0, axes: Any = None) -> Any:
    axes = _axes(x := inexact(input), axes)
    terms = [correlate1d(x, [1, -2, 1], k, own, cval) for k, own in zip(axes, each(mode, len(axes)))]
    return sum(terms) if terms else x


def _edge_detector(function: Any, smoothing: list[int]) -> None:
    @modelled(of=function)
    def edges(input: Any, axis: Any = -1, mode: Any = "reflect", cval: Any = 0.0) -> Any:
        x = inexact(input)
        axis, modes = ops.to_axis(axis, x.ndim), each(mode, x.ndim)
        x = correlate1d(x, [-1, 0, 1], axis, modes[axis], cval)
        for other in (k for k in range(x.ndim) if k != axis):
            x = correlate1d(x, smoothing, other, modes[other], cval)
        return x


_edge_detector(scipy.ndimage.sobel, [1, 2, 1])
_edge_detector(scipy.ndimage.prewitt, [1, 1, 1])
