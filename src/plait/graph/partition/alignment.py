"""Where to cut each value, so that a stencil is computed where it is stored and each halo moves once."""

from __future__ import annotations

from plait.graph.partition.accesses import Alignment, stepped
from plait.ir.elementwise import ELEMENTWISE
from plait.ir.graph import Block, Value


def alignments(program: Block) -> dict[Value, list[Alignment]]:
    """Writes and elementwise operations pass a wish back to their operands."""
    wishes: dict[Value, list[Alignment]] = {}
    for op in reversed(list(program.walk())):
        if op.name == "write" and op.inputs[1].shape:
            wish: list[Alignment] = [None] * len(op.map.shape)
            for index, extent in zip(op.map.indices, op.inputs[0].shape):
                if (slicing := stepped(index)) and slicing[2] == 1 and isinstance(extent, int):
                    wish[slicing[0]] = (extent, slicing[1])
            wishes.setdefault(op.inputs[1], wish)
        elif op.name in (*ELEMENTWISE, "cast") and op.output in wishes:
            for operand in op.inputs:
                if operand.shape:
                    wishes.setdefault(operand, wishes[op.output])
    return wishes
