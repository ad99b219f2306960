"""Changes to rounding that are made only when the user has allowed them.

With mixed precision, 16-bit arithmetic inside a kernel stays in float32, and is rounded where it is stored:

    y[i] = bf16(bf16(a[i] * b[i]) + c[i])        y[i] = bf16(a[i] * b[i] + c[i])

With `fastmath`, a product and a sum become one step, and a loop's fixed divisor is inverted once:

    y[i] = a[i] * b[i] + c[i] / s                y[i] = fma(a[i], b[i], c[i] * (1 / s))
"""

from __future__ import annotations

from plait.ir import dtypes
from plait.ir.dtypes import FLOAT32, FLOAT64
from plait.ir.elementwise import ELEMENTWISE
from plait.loops import expressions as ex
from plait.loops import statements as s
from plait.loops.expressions import Expr, Kernel, Substitution


class _Relaxer(Substitution):
    def __init__(self, keeps_precision: bool, fastmath: bool) -> None:
        super().__init__({}, {})
        self.keeps_precision, self.fastmath = keeps_precision, fastmath
        self.unrounded: dict[Expr, Expr] = {}

    def expr(self, old: Expr) -> Expr:
        if old not in self.exprs:
            new = super().expr(old)
            new = self.widened(new) if self.keeps_precision else new
            self.exprs[old] = (
                self.contracted(new) if self.fastmath and new.dtype in (FLOAT32, FLOAT64) else new
            )
        return self.exprs[old]

    def wide(self, x: Expr) -> Expr:
        return self.unrounded.get(x) or (Expr("cast", FLOAT32, [x]) if x.dtype in dtypes.HALVES else x)

    def widened(self, x: Expr) -> Expr:
        if x.op == "cast" and x.dtype == FLOAT32 and x.args[0] in self.unrounded:
            return self.unrounded[x.args[0]]
        if x.op not in ELEMENTWISE or x.dtype not in dtypes.HALVES:
            return x  # a comparison sees rounded values, as it would if they had been stored
        exact = ex.apply(x.op, *map(self.wide, x.args))
        rounded = Expr("cast", x.dtype, [exact])
        self.unrounded[rounded] = exact
        return rounded

    def contracted(self, x: Expr) -> Expr:
        if x.op == "divide" and x.args[1].indices < x.indices:
            one = ex.constant(x.dtype.type(1), x.dtype)
            return ex.apply("multiply", x.args[0], ex.apply("divide", one, x.args[1]))
        for product, other in (x.args, x.args[::-1]) if x.op == "add" else ():
            if product.op == "multiply" and product.indices == x.indices:
                return ex.apply("fma", *product.args, other)
        return x


def relax(program: s.Program, keeps_precision: bool, fastmath: bool) -> s.Program:
    """Changes the program in place."""
    for statement in s.flattened(program.body):
        tiles = statement.operands if isinstance(statement, s.Matmul) else ()
        for kernel in (
            [statement]
            if isinstance(statement, Kernel)
            else [x.kernel for x in tiles if isinstance(x, s.Tile)]
        ):
            new = _Relaxer(keeps_precision, fastmath).kernel(kernel)
            kernel.stores, kernel.value = new.stores, new.value
    return program
