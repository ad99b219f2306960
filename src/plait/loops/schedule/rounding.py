"""Changes to rounding that are made only when the user has allowed them.

With mixed precision, 16-bit arithmetic stays in float32 until it is stored:

    y[i] = bf16(bf16(a[i] * b[i]) + c[i])        y[i] = bf16(a[i] * b[i] + c[i])

With `fastmath`, a product and a sum become one step, and a loop's fixed divisor is inverted once:

    y[i] = a[i] * b[i] + c[i] / s                y[i] = fma(a[i], b[i], c[i] * (1 / s))
"""

from __future__ import annotations

from dataclasses import replace

from plait.ir import dtypes
from plait.ir.dtypes import FLOAT32, FLOAT64
from plait.ir.elementwise import ELEMENTWISE
from plait.ir.graph import Value
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Expr
from plait.loops.ir.substitution import Substitution


class _Relaxer(Substitution):
    def __init__(self, program: s.Program, keeps_precision: bool, fastmath: bool) -> None:
        super().__init__()
        self.keeps_precision, self.fastmath = keeps_precision, fastmath
        self.touched.update(s.effects_of(program.body).reads)
        self.indices = {
            x.index for x in s.flattened(program.body, True) if isinstance(x, s.For) and not x.location
        }
        self.unrounded: dict[Expr, Expr] = {}

    def changed(self, old: Expr) -> Expr:
        new = super().changed(old)
        new = self.widened(new) if self.keeps_precision else new
        return self.contracted(new) if self.fastmath and new.dtype in (FLOAT32, FLOAT64) else new

    def wide(self, x: Expr) -> Expr:
        return self.unrounded.get(x) or (ex.cast(x, FLOAT32) if x.dtype in dtypes.HALVES else x)

    def widened(self, x: Expr) -> Expr:
        if x.op == "cast" and x.dtype == FLOAT32 and x.args[0] in self.unrounded:
            return self.unrounded[x.args[0]]
        if x.op not in ELEMENTWISE or x.dtype not in dtypes.HALVES:
            return x  # a comparison sees rounded values, as it would if they had been stored
        exact = ex.apply(x.op, *map(self.wide, x.args))
        rounded = ex.cast(exact, x.dtype)
        self.unrounded[rounded] = exact
        return rounded

    def loops_of(self, x: Expr) -> set[Value]:
        return self.indices.intersection(x.reads)

    def contracted(self, x: Expr) -> Expr:
        if x.op == "divide" and self.loops_of(x.args[1]) < self.loops_of(x):
            return ex.apply("multiply", x.args[0], ex.apply("divide", ex.constant(1, x.dtype), x.args[1]))
        for product, other in (x.args, x.args[::-1]) if x.op == "add" else ():
            if product.op == "multiply" and self.loops_of(product) == self.loops_of(x):
                return ex.apply("fma", *product.args, other)
        return x


def relax(program: s.Program, keeps_precision: bool, fastmath: bool) -> s.Program:
    return replace(program, body=_Relaxer(program, keeps_precision, fastmath).body(program.body))
