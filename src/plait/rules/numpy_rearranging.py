"""Rules for the functions of NumPy that move, choose or count elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.capture.core import operands as ops
from plait.capture.numpy.composing import if_present, traced
from plait.rules.common import Linearised, call
from plait.rules.rearranging import rearranged
from plait.rules.signatures import composition, forward


@composition(of=np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    return rearranged(lambda labels: call(np.delete, labels, obj, axis), arr)


@composition(of=np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    added = traced(values, traced(arr).dtype)
    return rearranged(lambda old, new: call(np.insert, old, obj, new, axis), arr, added)


@composition(of=np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    return rearranged(lambda labels: call(np.resize, labels, new_shape), a)


@composition(of=np.choose)
def choose(a: Any, choices: Any, mode: Any = "raise") -> Any:
    if isinstance(choices, list | tuple):
        return rearranged(lambda *labels: call(np.choose, a, labels, mode=mode), *choices)
    return rearranged(lambda labels: call(np.choose, a, labels, mode=mode), choices)


@composition(of=np.block)
def block(arrays: Any) -> Any:
    def depth(item: Any) -> int:
        return 1 + depth(item[0]) if isinstance(item, list) else 0

    def rank(item: Any) -> int:
        return max(map(rank, item)) if isinstance(item, list) else traced(item).ndim

    def joined(item: Any) -> Any:
        if isinstance(item, list):
            return np.concatenate([joined(x) for x in item], -depth(item))
        return traced(item)[(None,) * (max(depth(arrays), rank(arrays)) - traced(item).ndim)]

    return joined(arrays)


@composition(of=np.put)
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    def move(old: Any, new: Any) -> Any:
        labels = old.copy()
        call(np.put, labels, ind, new, mode)
        return labels

    a[...] = rearranged(move, a, traced(v, a.dtype))


for _function in if_present("row_stack"):

    @composition(of=_function)
    def row_stack(tup: Any) -> Any:
        return call(np.vstack, tup)


@composition(of=np.apply_over_axes)
def apply_over_axes(func: Any, a: Any, axes: Any) -> Any:
    result = traced(a)
    for axis in axes if ops.is_sequence(axes) else [axes]:
        position = ops.to_axis(axis, result.ndim)
        reduced = traced(call(func, result, position))
        result = reduced if reduced.ndim == result.ndim else np.expand_dims(reduced, position)
    return result


@composition(of=np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None) -> Any:
    if isinstance(bins, str):
        return NotImplemented
    return call(np.histogram, a, bins, range)[1]


def _binned(columns: Any, edges: Any, weights: Any, like: Any) -> Any:
    cell, is_inside = 0, True
    for x, own in zip(map(traced, columns), edges):
        place = np.clip(np.searchsorted(own, x, "right") - 1, 0, own.size - 2)
        cell, is_inside = cell * (own.size - 1) + place, is_inside & (x >= own[0]) & (x <= own[-1])
    return np.bincount(cell, np.where(is_inside, traced(weights), 0), like.size).reshape(like.shape)


@forward(of=np.histogram2d, wrt=5)
def histogram2d(x: Any, y: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Linearised:
    counts, *edges = result = call(np.histogram2d, x, y, bins, range, weights=weights)
    return result, lambda d_weights: (_binned((x, y), edges, d_weights, counts), None, None)


@forward(of=np.histogramdd, wrt=4)
def histogramdd(sample: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    counts, edges = result = call(np.histogramdd, sample, bins, range, weights=weights)
    if isinstance(sample, list | tuple) or not isinstance(edges, list):
        return NotImplemented
    columns = [traced(sample).reshape(-1, len(edges))[:, k] for k, _ in enumerate(edges)]
    return result, lambda d_weights: (_binned(columns, edges, d_weights, counts), None)
