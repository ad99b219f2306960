"""Moves the reads of arrays that a loop does not change out of it, so that their casts move out too.

Before                                 After
    loop:                                  %w = read %W
      %w = read %W, [i1, i0]               loop:
      %h = matmul %h, %w                     %h = matmul %h, view(%w, [i1, i0])
"""

from __future__ import annotations

from plait.ir import primitives, sizes
from plait.ir.dtypes import FLOAT32
from plait.ir.graph import Block, Op, Value
from plait.ir.rewrite import Rewriter
from plait.ir.sizes import Symbol


class _Hoister(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.loops: list[tuple[Block, frozenset[Symbol], int]] = []
        """For each open loop: the block that it is in, what it writes, and about how often it runs."""

    def rewrite(self, op: Op) -> None:
        if op.name == "loop":
            count = sizes.TYPICAL_SIZE if op.attrs["count"] is None else sizes.estimate(op.attrs["count"])
            self.loops.append((self.builder.block, primitives.written_regions([op]), count))
            self.copy(op)
            self.loops.pop()
        elif op.name == "read" and len(op.inputs) == 1 and (whole := self.hoisted(op)):
            self.values[op.output] = self.builder.view(whole, map=self.map(op.map))
        else:
            self.copy(op)

    def hoisted(self, read: Op) -> Value | None:
        buffer = read.inputs[0]
        steady = [loop for loop in self.loops if not loop[1] & buffer.regions]
        if not steady or buffer.op is not None or buffer.dtype != FLOAT32:
            return None
        visits = sizes.estimate(*read.map.shape, *(count for _, _, count in steady))
        if not read.map.covers(buffer.shape) and visits < 2 * sizes.estimate(*buffer.shape):
            return None  # casting all of it would be more work than casting what is read
        with self.builder.back_in(steady[0][0]):
            return self.builder.read(buffer)


def hoist_reads(program: Block) -> Block:
    return _Hoister().program(program)
