"""Fills only the edges of a new array whose interior is written straight away.

Before                                 After
    %b = buffer %x                         %b = buffer
    write %b, %y, [i0 + 1]                 write %b, %x[:1], [:1];  write %b, %x[-1:], [-1:]
                                           write %b, %y, [i0 + 1]
"""

from __future__ import annotations

from collections.abc import Iterator

from plait.ir import maps
from plait.ir.graph import Block, Op, Value
from plait.ir.machine import Planning
from plait.ir.maps import IndexMap
from plait.ir.rewrite import Rewriter
from plait.ir.sizes import Shape


def _edges(interior: IndexMap, shape: Shape) -> Iterator[IndexMap]:
    """Windows that cover the rest, each element once."""
    corner = interior.at([0] * len(shape))
    for axis, (start, length) in enumerate(zip(corner, interior.shape)):
        for first, stop in ((0, start), (start + length, shape[axis])):
            if first != stop:
                later = shape[axis + 1 :]
                starts = *corner[:axis], first, *[0] * len(later)
                yield maps.window(starts, (*interior.shape[:axis], stop - first, *later))


def _is_cheap(value: Value) -> bool:
    """Whether each edge can take its elements from it, with no array in between."""
    return value.op is None or value.op.name in ("read", "view") or bool(value.op.blocks)


def _interiors(block: Block, planning: Planning) -> Iterator[tuple[Op, IndexMap]]:
    untouched: dict[Value, Op] = {}
    for op in block.ops:
        for inner in op.blocks:
            yield from _interiors(inner, planning)
        for buffer in (x for inner in Block(ops=[op]).walk() for x in inner.inputs if x in untouched):
            made, is_plain = untouched.pop(buffer, None), op.name == "write" and not op.attrs["combine"]
            is_interior = is_plain and len(op.inputs) == 2 and maps.is_interior(op.map, buffer.shape)
            if made and is_interior and (op.map.shape == buffer.shape or planning.repays_edges(buffer.shape)):
                yield made, op.map
        if op.name == "buffer" and op.inputs and op.output.shape and _is_cheap(op.inputs[0]):
            untouched[op.output] = op


class _Trimmer(Rewriter):
    def __init__(self, interiors: dict[Op, IndexMap]) -> None:
        super().__init__()
        self.interiors = interiors

    def rewrite(self, op: Op) -> None:
        if op not in self.interiors:
            self.copy(op)
            return
        b, initial = self.builder, self.value(op.inputs[0])
        buffer = self.values[op.output] = b.buffer(type=initial.type)
        for edge in map(self.map, _edges(self.interiors[op], op.output.shape)):
            b.write(buffer, b.view(initial, map=edge), map=edge)


def fill_edges_only(program: Block, planning: Planning) -> Block:
    interiors = dict(_interiors(program, planning))
    return _Trimmer(interiors).program(program) if interiors else program
