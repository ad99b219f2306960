"""Lets each rank take several steps of a stencil between exchanges, while the halos travel.

Global                                 This rank, if k steps reach d rows
    for t < n: step(u)                     for band < n / k:
                                             send the d rows at each end of u, and copy 2d into a strip
                                             for t < k: step(u)       (d rows at each end go wrong)
                                             put the neighbour's d rows beside the strip's own
                                             for t < k: step(strip)   (its middle d rows stay right)
                                             copy those to u

The loop over `u` has no call in it and needs no copy, so it is tiled in time as it would be on one rank.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

from plait.graph.partition.accesses import axes_in, stepped
from plait.graph.partition.shares import Mover, Range, Share, Split, nbytes, with_axis
from plait.ir import maps, primitives, sizes
from plait.ir.builder import Builder
from plait.ir.elementwise import ELEMENTWISE
from plait.ir.graph import Op, Type, Value
from plait.ir.maps import IndexMap
from plait.ir.rewrite import Rewriter
from plait.ir.sizes import Size

_ROWS_FOR_EACH_OF_A_HALO = 64  # the two strips then add a tenth at most
_ELEMENTS_PER_EXCHANGE = 2**15  # what could be updated in the time that an exchange takes
_DEEPEST = 32


class _NotAStencil(Exception):
    pass


class _Span(NamedTuple):
    """Of a value that comes from cut arrays. Without an axis, it is one row, at position 0."""

    axis: int | None
    start: int
    stop: int
    """The positions along that axis that can be computed from the rows at hand."""
    below: int
    above: int
    """Position `i` depends on rows `i + below` to `i + above`, as they were when the step began."""


def _common(spans: Sequence[_Span]) -> _Span:
    axes, starts, stops, belows, aboves = zip(*spans)
    if len(set(axes)) > 1:
        raise _NotAStencil
    return _Span(axes[0], max(starts), min(stops), min(belows), max(aboves))


def _window(shape: sizes.Shape, axis: int, start: int, stop: int) -> IndexMap:
    return maps.window(with_axis((0,) * len(shape), axis, start), with_axis(shape, axis, stop - start))


class _Step(Rewriter):
    """A loop's body on a range of rows. It leaves out whatever needs other rows."""

    def __init__(
        self, builder: Builder, values: Mapping[Value, Value], axes: Mapping[Value, int], rows: Range
    ) -> None:
        super().__init__(builder)
        self.values.update(values)
        self.rows, self.axes = rows, {old.shape: axis for old, axis in axes.items()}
        self.spans = {old: _Span(axis, *rows, 0, 0) for old, axis in axes.items()}

    def seen_through(self, base: _Span, view: IndexMap) -> _Span:
        if base.axis is None:
            return base
        index, axis, extent = view.indices[base.axis], None, 1
        if (slicing := stepped(index)) and slicing[2] == 1 and isinstance(n := view.shape[slicing[0]], int):
            axis, index, extent = slicing[0], slicing[1], n
        if not isinstance(index, int) or sum(axis in axes_in(x) for x in view.indices) > 1:
            raise _NotAStencil
        start, stop = max(base.start - index, 0), min(base.stop - index, extent)
        return _Span(axis, start, stop, base.below + index, base.above + index)

    def local_map(self, op: Op, span: _Span) -> IndexMap:
        view, base = self.map(op.map), self.spans[op.inputs[0]]
        if base.axis is None:
            return view
        shape = view.shape if span.axis is None else with_axis(view.shape, span.axis, span.stop - span.start)
        index = view.indices[base.axis] + span.start - base.start
        return IndexMap(shape, with_axis(view.indices, base.axis, index), view.injective)

    def part(self, old: Value, span: _Span) -> Value:
        value, first = self.value(old), self.spans[old].start if old in self.spans else 0
        if span.axis is None or not old.shape:
            return value
        window = _window(value.shape, span.axis, span.start - first, span.stop - first)
        return self.builder.view(value, map=window)

    def rewrite(self, op: Op) -> None:
        spans = [self.spans[x] for x in op.inputs if x in self.spans]
        if any(x in self.spans for x in op.size_uses()) or op.name == "relayout":
            raise _NotAStencil
        if not spans and (primitives.traits(op).is_pure or op.name == "read"):
            self.copy(op)
        elif op.name in ELEMENTWISE or op.name == "cast":
            span = self.spans[op.output] = _common(spans)
            if span.start < span.stop:
                operands = [self.part(x, span) for x in op.inputs]
                self.bind(op.outputs, self.builder.emit(op.name, operands, op.attrs))
        elif op.name == "buffer" and op.output.shape in self.axes and not op.attrs["growable"]:
            self.new_buffer(op, spans[0] if spans else _Span(self.axes[op.output.shape], *self.rows, 0, 0))
        elif op.name == "choose" and op.inputs[0] not in self.spans and len(spans) == len(op.inputs) - 1:
            self.spans[op.output] = _common(spans)
            self.copy(op)
        elif op.name not in ("view", "read", "write") or primitives.lookups(op):
            raise _NotAStencil
        elif op.name == "write":
            self.write(op)
        else:
            span = self.spans[op.output] = self.seen_through(spans[0], op.map)
            if span.start < span.stop:
                attrs = {"map": self.local_map(op, span)}
                self.bind(op.outputs, self.builder.emit(op.name, self.all(op.inputs), attrs))

    def is_complete(self, span: _Span, shape: sizes.Shape) -> bool:
        return span[:3] == (self.axes.get(shape), *self.rows)

    def new_buffer(self, op: Op, span: _Span) -> None:
        if span.axis is None or not self.is_complete(span, op.output.shape):
            raise _NotAStencil
        type = Type(op.output.dtype, with_axis(op.output.shape, span.axis, span.stop - span.start))
        self.spans[op.output] = span
        self.values[op.output] = self.builder.buffer(
            self.part(op.inputs[0], span) if op.inputs else None, type
        )

    def write(self, op: Op) -> None:
        buffer, stored = op.inputs
        if buffer not in self.spans:
            raise _NotAStencil
        place = self.seen_through(self.spans[buffer], op.map)
        span = _common([place, self.spans.get(stored, place)])
        if span.start < span.stop:
            value, view = self.part(stored, span), self.local_map(op, span)
            self.builder.write(self.value(buffer), value, map=view, combine=op.attrs["combine"])
        shift = place.below - self.spans[buffer].below
        for other, x in self.spans.items():
            if other.is_buffer and other.regions & buffer.regions:
                below, above = min(x.below, span.below - shift), max(x.above, span.above - shift)
                self.spans[other] = x._replace(below=below, above=above)


def _reach(loop: Op, axes: Mapping[Value, int], extent: int) -> int:
    """How many rows away an iteration can be felt; 0 if the loop is not a stencil."""
    # Without the outer rows, a value that needs other rows than its own is seen to be incomplete.
    step, (body,) = _Step(Builder(), {}, axes, (1, extent - 1)), loop.blocks
    try:
        step.run(body.ops)
    except _NotAStencil:
        return 0
    spans = [step.spans[x] for x in axes]
    for param, result in zip(body.params, body.results):
        span = step.spans.get(result)
        if span and span.axis == axes.get(param, -1) and step.is_complete(span, param.shape):
            spans.append(span)
        elif span or param.shape:
            return 0
    return max(max(-x.below, x.above) for x in spans)


def _band_length(count: Size, reach: int, rows: int, row_elements: int) -> int:
    """How many iterations to take between exchanges; 0 if the strips would cost more than they save."""
    strips = 6 * max(row_elements, 1)  # their elements, for each row of depth
    # Narrow rows afford the depth at which a step of the strips costs as much as its share of an exchange.
    cheap = math.isqrt(_ELEMENTS_PER_EXCHANGE // strips)
    least = reach if strips <= 2 * _ELEMENTS_PER_EXCHANGE else 0
    length = min(max(rows // _ROWS_FOR_EACH_OF_A_HALO, cheap, least), _DEEPEST, rows // 2) // reach
    return -(-count // -(-count // length)) if length and isinstance(count, int) and count > 0 else length


class _Bands:
    def __init__(
        self, mover: Mover, loop: Op, outer: Mapping[Value, Share], axes: Mapping[Value, int], split: Split
    ) -> None:
        self.mover, self.loop, self.axes, self.split = mover, loop, axes, split
        self.values = {old: share.value for old, share in outer.items()}

    def steps(
        self, arrays: Mapping[Value, Value], rows: Range, first: Size, count: Size, carries: Sequence[Value]
    ) -> list[Value]:
        b = self.mover.builder

        def step(number: Value, given: list[Value]) -> list[Value]:
            body = _Step(b, {**self.values, **arrays}, self.axes, rows)
            results = body.inline(self.loop.blocks[0], [b.size(first + number.size), *given])
            b.location = self.loop.location
            return results[1:]

        return b.loop(count, carries, step)

    def rows(self, old: Value, start: int, stop: int) -> Value:
        low = self.mover.own(self.split)[0]
        return self.mover.rows(self.values[old], self.axes[old], start - low, stop - low)

    def put(self, old: Value, buffer: Value, start: int, value: Value) -> None:
        corner = with_axis((0,) * len(value.shape), self.axes[old], start)
        self.mover.builder.write(buffer, value, map=maps.window(corner, value.shape))

    def band(self, length: int, depth: int, first: Size, count: Size, carries: list[Value]) -> list[Value]:
        b, mover, (low, high) = self.mover.builder, self.mover, self.mover.own(self.split)
        params = self.loop.blocks[0].params[1:]
        self.values.update(zip(params, carries))
        me, ranks = mover.mesh.coordinate(self.split.name, mover.rank), len(self.split.cuts) - 1
        # For each neighbour, the first of the rows that it is sent, which are the middle of a strip.
        edges = {other: row for other, row in ((me - 1, low), (me + 1, high - depth)) if 0 <= other < ranks}
        pairs = [(other, old) for other in edges for old in self.axes]
        sent = [(other, self.rows(old, edges[other], edges[other] + depth)) for other, old in pairs]
        most = sum(nbytes(x.type) for _, x in sent) // len(edges) * min(ranks - 1, 2)
        halos = mover.exchange(self.split.name, sent, [(k, x.type) for k, x in sent], most, iterations=length)
        strips = {}
        for other, old in pairs:
            shape = with_axis(self.values[old].shape, self.axes[old], 3 * depth)
            strips[other, old] = b.buffer(type=Type(old.dtype, shape))
            start, place = (low, depth) if other < me else (high - 2 * depth, 0)
            self.put(old, strips[other, old], place, self.rows(old, start, start + 2 * depth))
        results = self.steps({}, (low, high), first, count, carries)
        for (other, old), halo in zip(pairs, halos):
            self.put(old, strips[other, old], 0 if other < me else 2 * depth, halo)
        written = primitives.written_regions([self.loop])
        targets = {x: self.values[x] for x in self.axes if x.is_buffer and x.regions & written}
        targets |= {x: b.buffer(result) for x, result in zip(params, results) if x.shape}
        for other, row in edges.items():
            arrays = {x: strips[other, x] if x.is_buffer else b.read(strips[other, x]) for x in self.axes}
            starts = [arrays.get(x, carry) for x, carry in zip(params, carries)]
            arrays.update(
                zip(params, self.steps(arrays, (row - depth, row + 2 * depth), first, count, starts))
            )
            for old, target in targets.items():
                self.put(old, target, row - low, mover.rows(arrays[old], self.axes[old], depth, 2 * depth))
        return [b.read(targets[x]) if x.shape else result for x, result in zip(params, results)]


def take_steps(mover: Mover, loop: Op, count: Size, outer: Mapping[Value, Share]) -> list[Value] | None:
    """The outputs of a counted loop, or None if it is not a stencil. `outer` has its first carries too."""
    cuts = [(old, axis, split) for old, x in outer.items() for axis, split in mover.cut_axes(x).items()]
    axes, buffers = {old: axis for old, axis, _ in cuts}, (x for x in outer if x.is_buffer)
    if len({split for _, _, split in cuts}) != 1 or not all(
        isinstance(n, int) for x in axes for n in x.shape
    ):
        return None
    b, split = mover.builder, cuts[0][2]
    rows = min(stop - start for start, stop in pairwise(split.cuts))
    reach = _reach(loop, axes, split.cuts[-1]) if rows > 1 else 0
    if not reach or any(x.regions & y.regions for x, y in combinations(buffers, 2)):
        return None
    length = _band_length(count, reach, rows, max(sizes.estimate(*x.shape) for x in axes) // split.cuts[-1])
    if not length:
        return None
    bands, total = _Bands(mover, loop, outer, axes, split), sizes.maximum(count, 0)
    carries = [outer[x].value for x in loop.blocks[0].params[1:]]
    if sizes.at_most(count, length):
        return [b.size(total), *bands.band(length, length * reach, 0, count, carries)]

    def band(number: Value, given: list[Value]) -> list[Value]:
        return bands.band(length, length * reach, *sizes.span(count, length, number.size), given)

    return [b.size(total), *b.loop(sizes.ceil_divide(total, length), carries, band)]
