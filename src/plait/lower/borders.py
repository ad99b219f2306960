"""Reads an array that was put together from an interior and narrow borders straight from those pieces.

Before                                 After
    %b = buffer                            %y = where(i0 < 1, %x[n - 1], %x[max(i0 - 1, 0)]) + %x
    write %b, %x[i0], [i0 + 1]
    write %b, %x[n - 1], [0]
    %y = read(%b) + %x

That is how arrays are rolled, padded and extended. Indices are clamped, so every load is in range. The
schedule peels off the edges, where alone the clamps matter, so this is done only if it can find them.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from plait.ir import dtypes, maps, sizes
from plait.ir.builder import uniform
from plait.ir.elementwise import ELEMENTWISE
from plait.ir.graph import Block, Op, Value
from plait.ir.machine import Planning
from plait.ir.maps import WIDEST_EDGE, IndexMap
from plait.ir.rewrite import Rewriter
from plait.ir.simplify.dead_code import remove_dead_code
from plait.ir.sizes import Shape, Size

_MOST_PIECES, _MOST_COPIES = 7, 64


class _Span(NamedTuple):
    """What a map covers of one axis of its base, and along which axis of its own."""

    start: Size
    stop: Size
    axis: int | None


def _spans(map: IndexMap) -> list[_Span] | None:
    """None unless it selects a box."""
    if not all(sizes.is_linear(index, maps.PLACEHOLDERS) for index in map.indices):
        return None
    spans = []
    for index, start in zip(map.indices, map.at([0] * len(map.shape))):
        axis = next((k for k in range(len(map.shape)) if index == start + maps.AXES[k].size), None)
        if sizes.symbols(start) & maps.PLACEHOLDERS or (axis is None and index != start):
            return None
        spans.append(_Span(start, start + (1 if axis is None else map.shape[axis]), axis))
    axes = [x.axis for x in spans if x.axis is not None]
    return spans if len(set(axes)) == len(axes) else None


def _is_narrow(width: Size) -> bool:
    return isinstance(width, int) and 0 <= width <= WIDEST_EDGE


def _ends_near_edges(map: IndexMap, base: Shape) -> bool:
    spans = _spans(map)
    ends = ((end, n) for span, n in zip(spans or (), base) for end in (span.start, span.stop))
    return spans is not None and all(_is_narrow(end) or _is_narrow(n - end) for end, n in ends)


def _is_interior(map: IndexMap, base: Shape) -> bool:
    return all(_is_narrow(x.start) and _is_narrow(n - x.stop) for x, n in zip(_spans(map) or (), base))


class _Finder:
    """Goes through a block backwards, so that it knows how an array is used when it meets its last write."""

    def __init__(self, program: Block, planning: Planning) -> None:
        self.planning, self.dissolved = planning, set[Value]()
        self.users: dict[Value, list[Op]] = defaultdict(list)
        self.handed_on = set(program.results)
        for op in program.walk():
            for value in op.inputs:
                self.users[value].append(op)
            self.handed_on.update(x for block in op.blocks for x in block.results)
            self.handed_on.update(op.inputs if op.blocks or op.name == "call" else ())

    def block(self, block: Block) -> None:
        own, regular, judged = set(block.ops), set[Value](), set[Value]()
        for op in reversed(block.ops):
            for inner in op.blocks:
                self.block(inner)
            if op.name == "write" and op.inputs[0] not in judged:
                judged.add(buffer := op.inputs[0])
                made, users = buffer.made_by("buffer"), self.users[buffer]
                if made and own.issuperset([made, *users]) and self.suits(made, users, regular):
                    self.dissolved.add(buffer)
            for value in op.outputs:
                if all(x in own and self.keeps_edges(x, value, regular) for x in self.users[value]):
                    regular.add(value)

    def keeps_edges(self, op: Op, value: Value, regular: set[Value]) -> bool:
        """Whether the edges of an operand are at the ends of the loops that will compute this operation."""
        if op.name == "write":
            is_plain = len(op.inputs) == 2 and not op.attrs["combine"]
            return is_plain and op.inputs[0] not in self.dissolved
        if op.name == "view":
            is_box = len(op.inputs) == 1 and _ends_near_edges(op.map, value.shape)
            return is_box and (not op.output.shape or op.output in regular)
        if op.name == "reduce":  # one axis may be cut into parts, and edges would change the order of a sum
            is_exact = op.attrs["op"] != "add" or not dtypes.is_inexact(value.dtype)
            return is_exact and len(value.shape) > 1 and (not op.output.shape or op.output in regular)
        if op.name in ELEMENTWISE or op.name == "cast":
            return op.output in regular
        return op.name in ("buffer", "loop", "call")

    def suits(self, buffer: Op, users: list[Op], regular: set[Value]) -> bool:
        shape, count = buffer.output.shape, sum(x.name == "write" for x in users)
        writes, reads = users[:count], users[count:]
        if not shape or not reads or not 0 < count <= _MOST_PIECES or count * len(reads) > _MOST_COPIES:
            return False
        if buffer.output in self.handed_on or not all(map(uniform, buffer.inputs)):
            return False
        is_plain = all(
            x.name == "write"
            and len(x.inputs) == 2
            and not x.attrs["combine"]
            and not x.map.unused_axes()
            and all(sizes.at_most(1, n) for n in x.map.shape)
            for x in writes
        ) and all(
            x.name == "read"
            and len(x.inputs) == 1
            and (not x.output.shape or (x.output in regular and x.output not in self.handed_on))
            for x in reads
        )
        if not is_plain or not all(_ends_near_edges(x.map, shape) for x in users):
            return False
        interiors = [x for x in writes if _is_interior(x.map, shape)]
        if len(interiors) != 1 or interiors[0].map.covers(shape):
            return False
        cut = (n for x, n in zip(_spans(interiors[0].map) or (), shape) if x.stop - x.start != n)
        return self.planning.repays_edges(shape, *cut)


class _Dissolver(Rewriter):
    def __init__(self, dissolved: set[Value]) -> None:
        super().__init__()
        self.pieces: dict[Value, list[tuple[IndexMap, Value]]] = {x: [] for x in dissolved}

    def rewrite(self, op: Op) -> None:
        if op.name == "buffer" and op.output in self.pieces:
            self.pieces[op.output] += ((maps.identity(x.shape), x) for x in self.all(op.inputs))
        elif op.name == "write" and op.inputs[0] in self.pieces:
            self.pieces[op.inputs[0]].append((self.map(op.map), self.value(op.inputs[1])))
        elif op.name == "read" and op.inputs[0] in self.pieces:
            self.values[op.output] = self.read(self.map(op.map), op.inputs[0])
        else:
            self.copy(op)

    def read(self, wanted: IndexMap, buffer: Value) -> Value:
        b, total = self.builder, None
        for place, value in self.pieces[buffer]:
            if (found := self.overlap(wanted, place)) is not None:
                piece = b.view(value, map=found[0])
                total = piece if total is None else b.apply("where", found[1], piece, total)
        return total or b.full(wanted.shape, 0, buffer.dtype)

    def overlap(self, wanted: IndexMap, place: IndexMap) -> tuple[IndexMap, Value] | None:
        """The nearest element of a piece to each wanted one, and where that is the very element."""
        b, indices = self.builder, list[Size]([0] * len(place.shape))
        inside = b.constant(True)
        for index, span, piece in zip(wanted.indices, _spans(wanted) or (), _spans(place) or (), strict=True):
            if sizes.at_most(span.stop, piece.start) or sizes.at_most(piece.stop, span.start):
                return None
            position, nearest = b.index(IndexMap(wanted.shape, (index,))), index
            if not sizes.at_most(piece.start, span.start):
                inside = b.apply("bitwise_and", inside, b.apply("less_equal", b.size(piece.start), position))
                nearest = sizes.maximum(nearest, piece.start)
            if not sizes.at_most(span.stop, piece.stop):
                inside = b.apply("bitwise_and", inside, b.apply("less", position, b.size(piece.stop)))
                nearest = sizes.minimum(nearest, piece.stop - 1)
            if piece.axis is not None:
                indices[piece.axis] = nearest - piece.start
        return IndexMap(wanted.shape, tuple(indices), injective=False), inside


def dissolve_borders(program: Block, planning: Planning) -> Block:
    if not any(op.name == "write" and op.map.shape and op.inputs[0].op for op in program.walk()):
        return program
    finder = _Finder(program, planning)
    finder.block(program)
    return remove_dead_code(_Dissolver(finder.dissolved).program(program)) if finder.dissolved else program
