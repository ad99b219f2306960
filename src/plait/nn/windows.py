"""Where a sliding window lies along each spatial axis of an array of shape (batch, *spatial, channels)."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from plait.api.tracing import as_traced

Sizes = int | Sequence[int]
Padding = str | int | Sequence[int | Sequence[int]]


class Axis(NamedTuple):
    length: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    """Negative padding crops."""

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def count(self) -> int:  # type: ignore[override]
        """How many windows there are."""
        return (self.before + self.length + self.after - self.span) // self.stride + 1


def per_axis(value: Any, rank: int, name: str, least: int = 1) -> list[int]:
    values = [*map(operator.index, value if isinstance(value, Sequence) else [value] * rank)]
    if len(values) != rank or any(x < least for x in values):
        raise ValueError(f"`{name}` must be an integer of at least {least}, or {rank} of them, not {value!r}")
    return values


def padding_pairs(padding: Any, rank: int) -> list[list[int]]:
    sides = padding if isinstance(padding, Sequence) else [padding] * rank
    if isinstance(padding, str) or len(sides) != rank:
        kinds = "'valid', 'same', an integer, or an integer or a pair for each spatial axis"
        raise ValueError(f"`padding` must be {kinds}, not {padding!r}")
    return [per_axis(pair, 2, "padding", -(2**31)) for pair in sides]


def lay_out(lengths: Any, taps: Sizes, strides: Sizes, dilation: Sizes, padding: Padding) -> tuple[Axis, ...]:
    rank, named = len(lengths), {"window": taps, "strides": strides, "dilation": dilation}
    columns = (per_axis(value, rank, name) for name, value in named.items())
    axes = [Axis(operator.index(n), k, s, d, 0, 0) for n, k, s, d in zip(lengths, *columns)]
    if padding == "same":
        totals = (max((-(-x.length // x.stride) - 1) * x.stride + x.span - x.length, 0) for x in axes)
        padding = [(total // 2, total - total // 2) for total in totals]
    pairs = padding_pairs(0 if padding == "valid" else padding, rank)
    axes = [axis._replace(before=before, after=after) for axis, (before, after) in zip(axes, pairs)]
    if any(axis.count < 1 for axis in axes):
        spans = tuple(axis.span for axis in axes)
        raise ValueError(
            f"a window of {spans} does not fit in {tuple(lengths)}: pad it, or shrink the window"
        )
    return tuple(axes)


def floating(*arrays: Any) -> list[Any]:
    """In their common dtype, which is float64 for integers."""
    given = [as_traced(x) for x in arrays]
    dtype = np.result_type(*(x.dtype for x in given))
    return [x.astype(np.float64 if dtype.kind in "biu" else dtype, copy=False) for x in given]


def widened(x: Any) -> Any:
    """16-bit floats are summed in float32."""
    return x.astype(np.float32) if x.dtype.itemsize == 2 else x


def _reached(x: Any, axes: Sequence[Axis], fill: Any) -> Any:
    """Padded or cropped to exactly what the windows cover."""
    ends = [(axis.count - 1) * axis.stride + axis.span - axis.before for axis in axes]
    x = x[:, *(slice(max(-axis.before, 0), max(end, 0)) for axis, end in zip(axes, ends))]
    before = [min(max(axis.before, 0), axis.before + end) for axis, end in zip(axes, ends)]
    widths = [(m, axis.before + end - m - n) for axis, end, m, n in zip(axes, ends, before, x.shape[1:])]
    return np.pad(x, [(0, 0), *widths, (0, 0)], constant_values=fill) if any(map(any, widths)) else x


def windows(x: Any, axes: Sequence[Axis], fill: Any = 0) -> Any:
    """A view of shape (batch, *counts, *taps, channels)."""
    x, rank = _reached(x, axes, fill), len(axes)
    spatial = range(1, rank + 1)
    if all(axis.stride == axis.taps and axis.dilation == 1 for axis in axes):
        # A reshape has an inverse, so its gradient needs no scatter.
        tiles = x.reshape(x.shape[0], *(n for axis in axes for n in (axis.count, axis.taps)), x.shape[-1])
        return tiles.transpose(0, *(2 * k - 1 for k in spatial), *(2 * k for k in spatial), -1)
    every = np.moveaxis(sliding_window_view(x, [axis.span for axis in axes], tuple(spatial)), rank + 1, -1)
    steps = [*(axis.stride for axis in axes), *(axis.dilation for axis in axes)]
    return every[:, *(slice(None, None, step) for step in steps)]
