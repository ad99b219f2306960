"""Convolution as a matmul whose operand is a view of the windows, which is packed one block at a time.

The convolution and its two gradients are each linear in both arguments, and are each other's transposes.
"""

from __future__ import annotations

import itertools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from plait.api.tracing import call
from plait.capture.core.registry import transpose
from plait.nn.windows import (
    Axis,
    Padding,
    Sizes,
    floating,
    lay_out,
    padding_pairs,
    per_axis,
    widened,
    windows,
)

# A small gradient of the kernel cannot be divided between threads, so it is summed over parts of the batch.
_BATCH_PARTS, _SMALL_KERNEL = 8, 2**16
_LONG_ROW, _WIDE_ROWS = 20, 64


class _Plan(NamedTuple):
    axes: tuple[Axis, ...]
    groups: int


def _by_group(x: Any, groups: int, rows: int = -1) -> Any:
    """(..., channels) as (groups, rows, the rest), where `rows` says how many leading axes make a row."""
    split = np.moveaxis(x.reshape(*x.shape[:-1], groups, x.shape[-1] // groups), -2, 0)
    return split.reshape(groups, math.prod(x.shape[:rows]), math.prod(split.shape[1:][rows:]))


def _correlate(x: Any, kernel: Any, plan: _Plan) -> Any:
    if type(x) is np.ndarray and x.dtype.itemsize == 2:  # NumPy has no BLAS for 16 bits
        return _correlate(widened(x), widened(kernel), plan).astype(x.dtype)
    patches, rank, groups = windows(x, plan.axes), len(plan.axes), plan.groups
    shape = (*patches.shape[: rank + 1], kernel.shape[-1])
    if groups > 1 and kernel.shape[-2] == 1:  # the channels do not mix, so they lie along the vectors
        weights = kernel.reshape(*kernel.shape[:-2], groups, kernel.shape[-1] // groups)
        result = (widened(patches)[..., None] * widened(weights)).sum(tuple(range(rank + 1, 2 * rank + 1)))
    else:
        result = np.moveaxis(_by_group(patches, groups, rank + 1) @ _by_group(kernel, groups), 0, -2)
    return result.reshape(shape).astype(x.dtype, copy=False)


def _summed_by_rows(terms: Any, rank: int) -> Any:
    """Over the batch and the positions. Each tap's sum is taken while a part of the image is in the cache."""
    row = math.prod(terms.shape[2 : rank + 1])
    parts = terms.sum(tuple(range(1 + (row >= _LONG_ROW), rank + 1)))
    stored = np.empty_like(parts)
    stored[...] = parts
    return stored.reshape(-1, *terms.shape[rank + 1 :]).sum(0)


def _kernel_gradient(x: Any, cotangent: Any, plan: _Plan) -> Any:
    patches, rank, groups = windows(x, plan.axes), len(plan.axes), plan.groups
    shape = (*patches.shape[rank + 1 : -1], x.shape[-1] // groups, cotangent.shape[-1])
    if groups > 1 and shape[-2] == 1:
        spread = cotangent.reshape(*cotangent.shape[:-1], *[1] * rank, groups, shape[-1] // groups)
        result = _summed_by_rows(widened(patches)[..., None] * widened(spread), rank)
        return result.reshape(shape).astype(x.dtype, copy=False)
    is_divided = type(x.shape[0]) is int and math.prod(shape) <= _SMALL_KERNEL
    parts = math.gcd(x.shape[0], _BATCH_PARTS) if is_divided else 1
    left, right = (
        matrix.reshape(groups, parts, matrix.shape[1] // parts, matrix.shape[2])
        for matrix in (_by_group(cotangent, groups), _by_group(patches, groups, rank + 1))
    )
    if x.dtype.itemsize == 2 or shape[-1] // groups < _WIDE_ROWS:  # then the product is quicker transposed
        result = np.swapaxes(np.swapaxes(left, -1, -2) @ right, -1, -2)
    else:
        result = np.swapaxes(right, -1, -2) @ left
    result = widened(result).sum(1) if parts > 1 else result[:, 0]
    return np.moveaxis(result, 0, 1).reshape(shape).astype(x.dtype, copy=False)


def _phases(axis: Axis) -> list[tuple[slice, slice, Axis]]:
    """Inputs a stride apart meet the same taps. For each such set: itself, those taps, and their windows."""
    found, common = [], math.gcd(axis.stride, axis.dilation)
    for first in range(min(axis.stride, axis.length)):
        position = first + axis.before
        taps = [k for k in range(axis.taps) if (position - k * axis.dilation) % axis.stride == 0]
        if taps:
            before = (taps[-1] * axis.dilation - position) // axis.stride
            own = Axis(axis.count, len(taps), 1, axis.dilation // common, before, 0)
            own = own._replace(after=len(range(first, axis.length, axis.stride)) - own.count)
            found.append(
                (slice(first, None, axis.stride), slice(taps[-1], None, -axis.stride // common), own)
            )
    return found


def _input_gradient(cotangent: Any, kernel: Any, plan: _Plan) -> Any:
    """A convolution of the cotangent with the reversed kernel, for each phase of the strides."""
    *taps, inputs, outputs = kernel.shape
    groups, swapped = plan.groups, kernel.reshape(*taps, inputs, plan.groups, outputs // plan.groups)
    swapped = np.swapaxes(swapped, -1, -3).reshape(*taps, outputs // groups, groups * inputs)
    shape = (cotangent.shape[0], *(axis.length for axis in plan.axes), groups * inputs)
    result = np.zeros_like(cotangent, shape=shape, order="C")
    for phase in itertools.product(*map(_phases, plan.axes)):
        places, chosen, axes = zip(*phase)
        result[:, *places] = call(_correlate, cotangent, swapped[chosen].copy(), _Plan(axes, groups))
    return result


@transpose(of=_correlate, wrt=0)
def _correlation_for_input(kernel: Any, plan: _Plan, cotangent: Any) -> Any:
    return call(_input_gradient, cotangent, kernel, plan)


@transpose(of=_correlate, wrt=1)
def _correlation_for_kernel(x: Any, plan: _Plan, cotangent: Any) -> Any:
    return _kernel_gradient(x, cotangent, plan)


@transpose(of=_input_gradient, wrt=0)
def _transposed_for_input(kernel: Any, plan: _Plan, cotangent: Any) -> Any:
    return call(_correlate, cotangent, kernel, plan)


@transpose(of=_input_gradient, wrt=1)
def _transposed_for_kernel(x: Any, plan: _Plan, cotangent: Any) -> Any:
    return _kernel_gradient(cotangent, x, plan)


def _checked(x: Any, kernel: Any, groups: int, is_transposed: bool) -> tuple[Any, Any, int]:
    (x, kernel), groups = floating(x, kernel), operator.index(groups)
    if x.ndim < 3 or kernel.ndim != x.ndim:
        shapes = "(batch, *spatial, channels) and (*window, channels, channels)"
        raise ValueError(f"`x` and `kernel` must have the shapes {shapes}, not {x.shape} and {kernel.shape}")
    wanted = kernel.shape[-1] if is_transposed else kernel.shape[-2] * groups
    if groups < 1 or operator.index(kernel.shape[-1]) % groups or operator.index(x.shape[-1]) != wanted:
        raise ValueError(f"a kernel of {kernel.shape} in {groups} groups does not fit {x.shape[-1]} channels")
    return x, kernel, groups


def conv(
    x: Any,
    kernel: Any,
    *,
    strides: Sizes = 1,
    padding: Padding = "valid",
    dilation: Sizes = 1,
    groups: int = 1,
) -> Any:
    """Slide a kernel, unflipped, over `x` of shape (batch, *spatial, channels).

    kernel: of shape (*window, channels // groups, filters). It is depthwise if `groups` equals `channels`.
    padding: "valid", "same", or zeros before and after: one number, or a number or a pair for each axis.
    """
    x, kernel, groups = _checked(x, kernel, groups, is_transposed=False)
    axes = lay_out(x.shape[1:-1], kernel.shape[:-2], strides, dilation, padding)
    return call(_correlate, x, kernel, _Plan(axes, groups))


def conv_transpose(
    x: Any,
    kernel: Any,
    *,
    strides: Sizes = 1,
    padding: Padding = "valid",
    dilation: Sizes = 1,
    groups: int = 1,
) -> Any:
    """The transpose of `conv` with the same kernel and options, which takes filters back to channels.

    An extent n becomes `n * stride` under "same", and otherwise `(n - 1) * stride + window - padding`.
    """
    x, kernel, groups = _checked(x, kernel, groups, is_transposed=True)
    counts, rank = [*map(operator.index, x.shape[1:-1])], x.ndim - 2
    steps = per_axis(strides, rank, "strides")
    if padding == "same":
        lengths = [n * step for n, step in zip(counts, steps)]
    else:
        pairs = padding_pairs(0 if padding == "valid" else padding, rank)
        spans = ((k - 1) * d + 1 for k, d in zip(kernel.shape, per_axis(dilation, rank, "dilation")))
        lengths = [
            (n - 1) * step + span - sum(pair) for n, step, span, pair in zip(counts, steps, spans, pairs)
        ]
    if min(lengths) < 1:
        raise ValueError(f"a padding of {padding} leaves no result: make it smaller")
    return call(
        _input_gradient,
        x,
        kernel,
        _Plan(lay_out(lengths, kernel.shape[:-2], steps, dilation, padding), groups),
    )
