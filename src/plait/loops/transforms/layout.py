"""Keeps an array with its axes in another order. Only its strides change: every access keeps its indices."""

from __future__ import annotations

from plait.ir import maps
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Array, Memory
from plait.loops.transforms.storage import redirected


def with_axis_last(array: Array, axis: int, memory: Memory) -> Array:
    order = [*(k for k in range(len(array.shape)) if k != axis), axis]
    strides = dict(zip(order, maps.c_strides(tuple(array.shape[k] for k in order))))
    return Array(memory, array.shape, tuple(strides[k] for k in range(len(order))))


def moved(body: s.Body, old: Array, new: Array) -> s.Body:
    return redirected(body, old.memory, lambda place: new.at(*place.index))


def copy(target: Array, source: Array, last: int, lines: s.Lines) -> s.Body:
    """With the axis `last` innermost."""
    indices = [s.new_index(n) for n in source.shape]
    index, loops = [x.size for x in indices], [s.over(x) for x in indices]
    loops.append(loops.pop(last))
    return s.nested(loops, [s.Store(target.at(*index), source.at(*index), lines=lines)])
