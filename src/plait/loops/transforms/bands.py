"""Takes a series of statements through one band of rows after another, while those rows are in the cache.

An array that only these statements use shrinks to a band. If a statement reads rows near its own, those that
make such arrays compute a few more rows on each side, so that the bands are independent.

    for i: t[i] = f(x[i])                  for band: allocate t[B + 1]
    for k: for i: y[i, k] = t[i + 1]           for i in band and one more: t[i - first] = f(x[i])
                                               for k: for i in band: y[i, k] = t[i + 1 - first]
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from plait.ir import maps, sizes
from plait.ir.graph import INDEX, Value
from plait.ir.sizes import Size, Symbol
from plait.loops.analysis.dependence import accesses
from plait.loops.analysis.work import likely
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Array, Expr, Memory, Region
from plait.loops.transforms import Illegal
from plait.loops.transforms.storage import redirected

_KINDS = frozenset([s.For, s.Set, s.Store, s.If, s.Allocate, s.Reduce, s.Accumulate])
_WIDEST_HALO = 16


class _Touch(NamedTuple):
    """An access to a row at a fixed distance from its loop's index."""

    loop: s.For
    memory: Memory
    shift: int
    is_write: bool


class _Span(NamedTuple):
    """Rows from a band's first plus `low` to its last plus `high`."""

    low: int
    high: int

    def moved(self, shift: int) -> _Span:
        return _Span(self.low + shift, self.high + shift)

    def joined(self, other: _Span | None) -> _Span:
        return self if other is None else _Span(min(self.low, other.low), max(self.high, other.high))


def only_fills_arrays(statement: s.Statement) -> bool:
    is_plain = isinstance(statement, s.For | s.Allocate) and not s.carried_by(statement)
    return is_plain and statement.effects.kinds <= _KINDS and not s.totals_in((statement,))


class Bands:
    def __init__(self, body: s.Body, rows: s.For, dead: Collection[Memory]) -> None:
        """`rows` is a loop in the last statement. `dead` is the memory that only these statements use."""
        if not all(map(only_fills_arrays, body)):
            raise Illegal("the statements do more than fill arrays")
        self.body, self.rows, self._changing = body, rows, s.effects_of(body).writes
        self.arrays: dict[Memory, tuple[Array, int]] = {}
        """Each that is written, with its axis of rows."""
        self._touches: list[_Touch] = []
        self.loops: list[s.For] = []
        if not self._take(rows):
            raise Illegal("its iterations do not keep to their rows")
        self._find_loops(body)
        inner = [x.memory for x in self._allocations(body) if x not in body]
        self.own = {x for x in (*dead, *inner) if x in self.arrays and self.arrays[x][0].order_of_axes()}
        if not self.own.issuperset(inner):
            raise Illegal("an array is made again and again")
        self._find_spans()

    def _allocations(self, body: s.Body) -> Iterator[s.Allocate]:
        """Those outside the loops over rows."""
        for statement in (x for x in body if x not in self.loops):
            yield from [statement] if isinstance(statement, s.Allocate) else ()
            yield from (x for inner in statement.bodies for x in self._allocations(inner))

    def _take(self, loop: s.For) -> bool:
        """Notes it as a loop over rows, if it is one."""
        if (
            not loop.is_independent
            or loop.totals
            or not self._changing.isdisjoint(ex.reads_of(loop.start, loop.stop))
        ):
            return False
        arrays, touches = dict(self.arrays), []
        for place, is_write, _ in accesses(loop.body):
            memory = place.memory
            if memory in loop.effects.writes or memory.regions.isdisjoint(self._changing):
                continue
            shifts = {k: x for k, i in enumerate(place.index) if isinstance(x := i - loop.index.size, int)}
            array, axis = arrays.setdefault(memory, (place.array, min(shifts, default=-1)))
            if array != place.array or axis not in shifts:
                return False
            touches.append(_Touch(loop, memory, shifts[axis], is_write))
        regions = [x for memory in arrays for x in memory.regions]
        if len(set(regions)) < len(regions):
            return False
        self.arrays, self._touches, self.loops = arrays, self._touches + touches, [*self.loops, loop]
        return True

    def _find_loops(self, body: s.Body) -> None:
        for statement in reversed(body):
            is_around = self.rows.index in statement.effects.writes and self.rows in s.flattened([statement])
            if statement is self.rows or (
                isinstance(statement, s.For) and not is_around and self._take(statement)
            ):
                continue
            own = statement.with_bodies((), ()).effects
            is_plain = not any(isinstance(x, Region) for x in own.reads & self._changing)
            if not is_plain or isinstance(statement, s.Store | s.Reduce | s.Accumulate):
                raise Illegal("a statement is not a loop over rows")
            for inner in statement.bodies:
                self._find_loops(inner)

    def _find_spans(self) -> None:
        """An array must hold every row that is read, and a loop that writes it must write them all."""
        self._spans: dict[s.For | Memory, _Span] = {self.rows: _Span(0, 0)}
        before = None
        while before != (before := dict(self._spans)):
            for loop, memory, shift, is_write in self._touches:
                if loop in self._spans:
                    self._spans[memory] = self._spans[loop].moved(shift).joined(self._spans.get(memory))
                if memory in self._spans and (is_write or memory not in self.own):
                    self._spans[loop] = self._spans[memory].moved(-shift).joined(self._spans.get(loop))
            widths = {x: span.high - span.low for x, span in self._spans.items()}
            self.halo = max(widths.values())
            if self.halo > _WIDEST_HALO or any(widths.get(x) for x in self.arrays if x not in self.own):
                raise Illegal("rows depend on rows that are far away")
        if not all(x in self._spans for x in self.loops):
            raise Illegal("the statements have nothing in common")

    def _shrunk(self, memory: Memory, length: Size) -> Array:
        array, axis = self.arrays[memory]
        span, order = self._spans[memory], array.order_of_axes() or []
        shape = (*array.shape[:axis], length + span.high - span.low, *array.shape[axis + 1 :])
        strides = dict(zip(order, maps.c_strides(tuple(shape[k] for k in order))))
        return Array(Memory(memory.dtype, "work"), shape, tuple(strides[k] for k in range(len(shape))))

    def _narrowed(self, loop: s.For, edge: Size, length: int) -> tuple[s.Set, s.For]:
        low, high = self._spans[loop]
        limits = (
            Value(INDEX, loop.start, None, 0),
            Value(INDEX, None, loop.stop, min(length, likely(loop.extent))),
        )
        ends = sizes.maximum(edge + low, loop.start), sizes.minimum(edge + length + high, loop.stop)
        narrow = replace(loop, start=limits[0].size, stop=limits[1].size, is_interruptible=False)
        return s.Set(limits, tuple(map(ex.size, ends))), narrow

    def banded(self, length: int) -> s.Body:
        """The allocations that must last, and then the loop over the bands."""
        lasting = [x.loop for x in self._touches if x.is_write and x.memory not in self.own] or [self.rows]
        start = functools.reduce(sizes.minimum, (x.start - self._spans[x].low for x in lasting))
        stop = functools.reduce(sizes.maximum, (x.stop - self._spans[x].high for x in lasting))
        band = s.new_index(sizes.ceil_divide(stop - start, length))
        edge, outside = start + band.size * length, [x for x in self.body if isinstance(x, s.Allocate)]
        outside = [x for x in outside if x.memory not in self.own]
        small: dict[Symbol, Array] = {x: self._shrunk(x, length) for x in self.arrays if x in self.own}
        narrowed = {x: self._narrowed(x, edge, length) for x in self.loops}

        def change(body: s.Body) -> Iterator[s.Statement]:
            for statement in (x for x in body if x not in outside):
                if isinstance(statement, s.For) and statement in self.loops:
                    yield narrowed[statement][1]
                elif isinstance(statement, s.Allocate):
                    yield s.Allocate(small[statement.memory].memory, small[statement.memory].shape)
                else:
                    yield s.with_changed_bodies(statement, change)

        def moved(place: Expr) -> Expr:
            index, axis = list(place.index), self.arrays[place.memory][1]
            index[axis] -= edge + self._spans[place.memory].low
            return small[place.memory].at(*index)

        body = (*(limits for limits, _ in narrowed.values()), *change(self.body))
        for memory in filter(self.own.__contains__, self.arrays):
            body = redirected(body, memory, moved)
        return *outside, s.over(band, *body)
