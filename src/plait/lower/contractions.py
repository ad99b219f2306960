"""Turns the matmuls that gain nothing from register tiles into products and sums, which fuse freely.

Before                                 After
    %c: f32[m, n] = matmul %a, %b          %x = view %a, [i0, 0]
    (with k == 1)                          %y = view %b, [0, i1]
                                           %c = %x * %y + 0

16-bit matmuls are rewritten in terms of float32 ones.
"""

from __future__ import annotations

from plait.ir import dtypes, maps
from plait.ir.graph import Block, Op, Value
from plait.ir.machine import Planning
from plait.ir.rewrite import Rewriter
from plait.ir.simplify.dead_code import remove_dead_code

_SHORTEST_SUM, _LEAST_VOLUME = 4, 512


def _suits_tiles(left: Value, right: Value, planning: Planning) -> bool:
    (m, k), n = left.shape[-2:], right.shape[-1]
    reaches = planning.reaches
    if not dtypes.is_inexact(left.dtype) or not reaches(2, n) or not reaches(_SHORTEST_SUM, k):
        return False
    if not reaches(2, m):  # the matmul routine streams a big matrix of 16-bit floats faster
        is_narrow = (cast := right.made_by("cast")) is not None and cast.inputs[0].dtype in dtypes.HALVES
        return is_narrow and reaches(planning.machine.level2_bytes // 4, k, n)
    return reaches(_LEAST_VOLUME, m, n, k)


class _Contractions(Rewriter):
    def __init__(self, planning: Planning) -> None:
        super().__init__()
        self.planning = planning

    def rewrite(self, op: Op) -> None:
        if op.name == "matmul":
            self.values[op.output] = self.product(*self.all(op.inputs))
        else:
            self.copy(op)

    def product(self, left: Value, right: Value) -> Value:
        b, dtype = self.builder, left.dtype
        if dtype in dtypes.HALVES:
            return b.cast(self.product(b.cast(left, dtypes.FLOAT32), b.cast(right, dtypes.FLOAT32)), dtype)
        if not _suits_tiles(left, right, self.planning):
            return self.sum_of_products(left, right)
        return b.matmul(left, right)

    def sum_of_products(self, left: Value, right: Value) -> Value:
        b = self.builder
        shape = (*left.shape[:-1], right.shape[-1], left.shape[-1])
        *batch, row, column, inner = range(len(shape))
        terms = b.apply(
            "multiply",
            b.view(left, map=maps.spread(shape, [*batch, row, inner])),
            b.view(right, map=maps.spread(shape, [*batch, inner, column])),
        )
        if shape[-1] == 1:  # like any sum it starts from zero, which turns -0.0 into 0.0
            return b.apply("add", b.reshape(terms, shape[:-1]), b.constant(0, terms.dtype))
        return b.reduce(terms, "add", [inner])


def expand_contractions(program: Block, planning: Planning) -> Block:
    matmuls = (op for op in program.walk() if op.name == "matmul")
    if all(
        op.output.dtype not in dtypes.HALVES and _suits_tiles(op.inputs[0], op.inputs[1], planning)
        for op in matmuls
    ):
        return program
    return remove_dead_code(_Contractions(planning).program(program))
