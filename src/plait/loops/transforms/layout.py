"""Keeps an array with its axes in another order. Only its strides change: every access keeps its indices."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from plait.ir import maps, sizes
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Array, Expr, Memory
from plait.loops.ir.substitution import Substitution
from plait.loops.transforms.storage import redirected


def with_axis_last(array: Array, axis: int, memory: Memory, line: int = 1) -> Array:
    """Its rows start at multiples of `line` elements."""
    order = [*(k for k in range(len(array.shape)) if k != axis), axis]
    extents = (*(array.shape[k] for k in order[:-1]), sizes.ceil_divide(array.shape[axis], line) * line)
    strides = dict(zip(order, maps.c_strides(extents)))
    return Array(memory, array.shape, tuple(strides[k] for k in range(len(order))))


def mirrored(body: s.Body, old: Array, twin: Array, loads: Iterable[Expr]) -> s.Body:
    """Every store to the array is repeated in its twin, and these loads are made from there."""

    def twice(x: s.Statement) -> s.Body | None:
        if not isinstance(x, s.Store) or x.place.memory is not old.memory:
            return None
        return x, s.Store(twin.at(*x.place.index), x.place, lines=x.lines)

    def from_twin(x: s.Statement) -> s.Body | None:
        if isinstance(x, s.Store):
            return (replace(x, value=substitution.expr(x.value)),)
        return None if x.bodies else substitution.body([x])

    substitution = Substitution(exprs={x: twin.at(*x.index) for x in loads})
    return s.rewrite(s.rewrite(body, from_twin), twice)


def moved(body: s.Body, old: Array, new: Array) -> s.Body:
    return redirected(body, old.memory, lambda place: new.at(*place.index))


def copy(target: Array, source: Array, last: int, lines: s.Lines) -> s.Body:
    """With the axis `last` innermost."""
    indices = [s.new_index(n) for n in source.shape]
    index, loops = [x.size for x in indices], [s.over(x) for x in indices]
    loops.append(loops.pop(last))
    return s.nested(loops, [s.Store(target.at(*index), source.at(*index), lines=lines)])
