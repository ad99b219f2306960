"""Stores an array that is computed and then multiplied by its own transpose.

The matmul routine does half the work, and gives an exactly symmetric result, when it finds both operands in
the same memory. Fused into it, each would be computed, and it could not tell that they are alike.

Before                                 After
    %c = %x - %mean                        %c = read buffer(%x - %mean)
    %p = matmul %c, view %c, [i1, i0]      %p = matmul %c, view %c, [i1, i0]
"""

from __future__ import annotations

from plait.ir import maps
from plait.ir.graph import Block, Op, Value
from plait.ir.maps import IndexMap
from plait.ir.rewrite import Rewriter


def _as_view(value: Value) -> tuple[Value, IndexMap]:
    op = value.made_by("view")
    return (op.inputs[0], op.map) if op and len(op.inputs) == 1 else (value, maps.identity(value.shape))


def _computed_source(matmul: Op) -> Value | None:
    """The array that both operands are all of, if one is the other's transpose and it is not in memory."""
    (source, left), (other, right) = map(_as_view, matmul.inputs)
    rank = len(left.shape)
    swapped = left.then(maps.transpose(left.shape, [*range(rank - 2), rank - 1, rank - 2]))
    is_transpose = source is other and (swapped.shape, swapped.indices) == (right.shape, right.indices)
    op = source.op
    if not is_transpose or op is None or op.blocks or not left.covers(source.shape):
        return None
    return None if op.name in ("call", "constant") or (op.name == "read" and len(op.inputs) == 1) else source


class _Storer(Rewriter):
    def __init__(self, sources: set[Value]) -> None:
        super().__init__()
        self.sources = sources

    def rewrite(self, op: Op) -> None:
        self.copy(op)
        for output in self.sources.intersection(op.outputs):
            self.values[output] = self.builder.read(self.builder.buffer(self.value(output)))


def store_shared_operands(program: Block) -> Block:
    sources = {source for op in program.walk() if op.name == "matmul" and (source := _computed_source(op))}
    return _Storer(sources).program(program) if sources else program
