"""Turns the matmuls that gain nothing from register tiles into products and sums, which fuse freely.

Before                                 After
    %c: f32[m, n] = matmul %a, %b          %x = view %a, [i0, 0]
    (with k == 1)                          %y = view %b, [0, i1]
                                           %c = %x * %y + 0

16-bit and complex matmuls are rewritten in terms of real float32 or float64 ones.
"""

from __future__ import annotations

from plait.ir import dtypes, maps, sizes
from plait.ir.graph import Block, Op, Value
from plait.ir.rewrite import Rewriter
from plait.ir.simplify.dead_code import remove_dead_code

_SHORT_CONTRACTION = 3
_SMALL_VOLUME = 512
_STREAMED_ELEMENTS = 2**18


def _suits_tiles(left: Value, right: Value) -> bool:
    (m, k), n = left.shape[-2:], right.shape[-1]
    if not dtypes.is_inexact(left.dtype) or n == 1 or sizes.at_most(k, _SHORT_CONTRACTION):
        return False
    if m == 1:  # the matmul routine streams a big matrix faster, 16-bit ones above all
        return left.dtype.kind != "c" and sizes.estimate(k, n) >= _STREAMED_ELEMENTS
    return not sizes.at_most(m * n * k, _SMALL_VOLUME)


class _Contractions(Rewriter):
    def rewrite(self, op: Op) -> None:
        if op.name == "matmul":
            self.values[op.output] = self.product(*self.all(op.inputs))
        else:
            self.copy(op)

    def product(self, left: Value, right: Value) -> Value:
        b, dtype = self.builder, left.dtype
        if dtype in dtypes.HALVES:
            return b.cast(self.product(b.cast(left, dtypes.FLOAT32), b.cast(right, dtypes.FLOAT32)), dtype)
        if not _suits_tiles(left, right):
            return self.sum_of_products(left, right)
        if dtype.kind != "c":
            return b.matmul(left, right)
        (p, q), (r, s) = ((b.apply("real", x), b.apply("imag", x)) for x in (left, right))
        real = b.apply("subtract", b.matmul(p, r), b.matmul(q, s))
        return b.apply("complex", real, b.apply("add", b.matmul(p, s), b.matmul(q, r)))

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


def expand_contractions(program: Block) -> Block:
    matmuls = (op for op in program.walk() if op.name == "matmul")
    if all(
        op.output.dtype in (dtypes.FLOAT32, dtypes.FLOAT64) and _suits_tiles(*op.inputs) for op in matmuls
    ):
        return program
    return remove_dead_code(_Contractions().program(program))
