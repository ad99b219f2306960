"""Adds up the first values that a block computes, for a search of the first with a wrong derivative.

Before                                 After
    %y = sin %x        (line 3)            %y = sin %x
    %z = exp %y        (line 4)            if %count < %limit: %total += sum(weights * arcsinh(%y)); %line = 3
                                           %count += 1
                                           ...
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from plait.graph.autodiff.activity import Activity, own_ops
from plait.ir import dtypes
from plait.ir.builder import Builder
from plait.ir.graph import Block, Location, Op, Value
from plait.ir.rewrite import Rewriter


def _ends_of_lines(block: Block) -> dict[Op, list[Value]]:
    """The values on the differentiated path that leave the line that makes them."""
    active, ops = Activity(block, block.results[:1]), list(own_ops(block))
    leaving = {x for op in ops for x in op.inputs if x.op and x.op.location[:2] != op.location[:2]}
    leaving.update(x for op in ops for inner in op.blocks for x in inner.results)
    leaving.update(op.inputs[1] for op in ops if op.name == "write")
    useful = {x for x in leaving if x in active and dtypes.is_inexact(x.dtype) and not x.is_buffer}
    return {op: own for op in ops if (own := [x for x in op.outputs if x in useful])}


class Probes(Rewriter):
    """`count`, `line` and `total` are buffers of one float. A line is known by its place in `lines`."""

    def __init__(
        self,
        builder: Builder,
        block: Block,
        limit: Value,
        digest: Callable[[Value], Value],
        lines: list[Location],
    ) -> None:
        super().__init__(builder)
        self._probed, self._limit, self._digest, self._lines = _ends_of_lines(block), limit, digest, lines
        self.count, self.line, self.total = (builder.buffer(builder.constant(0.0)) for _ in range(3))

    def rewrite(self, op: Op) -> None:
        self.copy(op)
        if op in self._probed:
            self._probe(op.location, self.all(self._probed[op]))

    def _probe(self, location: Location, values: Sequence[Value]) -> None:
        b, count = self.builder, self.builder.read(self.count)
        is_wanted = b.apply("less", count, self._limit)
        self._lines += [] if location in self._lines else [location]
        number = b.constant(float(self._lines.index(location)))
        b.write(self.line, b.apply("where", is_wanted, number, b.read(self.line)))
        b.write(self.count, b.apply("add", count, b.constant(1.0)))
        for value in values:
            term = b.apply("where", is_wanted, self._digest(value), b.constant(0.0))
            b.write(self.total, b.apply("add", b.read(self.total), term))
