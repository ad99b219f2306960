"""With `fastmath`: multiplies a chain of matrices in the cheapest order, and scales where that is cheapest.

Before                                 After
    %t = matmul %a * %A, %B                %t = matmul %B, %x
    %y = matmul %t, %x                     %y = %a * matmul %A, %t
"""

from __future__ import annotations

import functools
from collections import Counter

from plait.ir import dtypes, sizes
from plait.ir.graph import Block, Op, Value
from plait.ir.rewrite import Rewriter
from plait.ir.simplify.dead_code import remove_dead_code

_LONGEST_CHAIN = 12


class _Reassociator(Rewriter):
    def __init__(self, program: Block) -> None:
        super().__init__()
        blocks = [program, *(block for op in program.walk() for block in op.blocks)]
        self.uses = Counter(
            x for block in blocks for x in (*block.results, *(y for op in block.ops for y in op.inputs))
        )
        self.home = {op: block for block in blocks for op in block.ops}

    def factors(self, value: Value, user: Op, scalars: list[Value]) -> list[Value]:
        """The matrices whose product it is, if nothing else needs that product."""
        op = value.op
        if op is None or self.uses[value] > 1 or self.home[op] is not self.home[user]:
            return [value]
        if op.name == "multiply" and (found := [x for x in op.inputs if not x.shape]):
            scalars += found
            return self.factors(next(x for x in op.inputs if x.shape), user, scalars)
        return (
            [x for side in op.inputs for x in self.factors(side, user, scalars)]
            if op.name == "matmul"
            else [value]
        )

    def rewrite(self, op: Op) -> None:
        scalars: list[Value] = []
        is_plain = op.name == "matmul" and len(op.output.shape) == 2 and dtypes.is_inexact(op.output.dtype)
        is_plain = is_plain and op.output.dtype.name != "float16"  # whose users scale first, lest it overflow
        chain = (
            self.all([x for side in op.inputs for x in self.factors(side, op, scalars)]) if is_plain else []
        )
        if not chain or len(chain) > _LONGEST_CHAIN:
            self.copy(op)
            return
        b, extents = (
            self.builder,
            [sizes.estimate(n) for n in (chain[0].shape[0], *(x.shape[1] for x in chain))],
        )

        @functools.cache
        def best(start: int, stop: int) -> tuple[int, int]:
            """The fewest multiplications for these matrices, and minus the place of the last product."""
            costs = (
                (best(start, k)[0] + best(k, stop)[0] + extents[start] * extents[k] * extents[stop], -k)
                for k in range(start + 1, stop)
            )
            return min(costs, default=(0, 0))

        def product(start: int, stop: int) -> Value:
            cut = -best(start, stop)[1]
            return b.matmul(product(start, cut), product(cut, stop)) if cut else chain[start]

        whole = product(0, len(chain))
        self.values[op.output] = functools.reduce(
            functools.partial(b.apply, "multiply"), self.all(scalars), whole
        )


def reassociate(program: Block) -> Block:
    if not any(op.name == "matmul" for op in program.walk()):
        return program
    return remove_dead_code(_Reassociator(program).program(program))
