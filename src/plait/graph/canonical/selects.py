"""Computes both sides of a short branch on scalars, since a wrong guess costs the CPU more than that.

Before                                 After
    %r = if %c: yield %x ^ 5               %r = where(%c, %x ^ 5, %x)
         else: yield %x
"""

from __future__ import annotations

from plait.ir.graph import OBJECT, Block, Op
from plait.ir.primitives import traits
from plait.ir.rewrite import Rewriter
from plait.ir.simplify.dead_code import remove_dead_code

_MOST_STEPS = 10


def _steps(op: Op) -> int:
    if op.name == "if" and not any(x.shape or x.type == OBJECT for x in op.outputs):
        return len(op.outputs) + sum(_steps(x) for block in op.blocks for x in block.ops)
    is_scalar = traits(op).is_pure and not any(x.shape for x in (*op.inputs, op.output))
    return traits(op).cost if is_scalar else _MOST_STEPS + 1


def _is_short_branch(op: Op) -> bool:
    return op.name == "if" and _steps(op) <= _MOST_STEPS


class _Selector(Rewriter):
    depth = 0
    """Of branches that are being removed. The bounds of an inner one may rest on the test of an outer one."""

    def rewrite(self, op: Op) -> None:
        if not _is_short_branch(op):
            self.copy(op)
            return
        self.depth += 1
        b, sides = self.builder, [self.inline(block) for block in op.blocks]
        self.depth -= 1
        b.location = op.location
        self.bind(op.outputs, [b.apply("where", self.value(op.inputs[0]), *pair) for pair in zip(*sides)])
        for old, new in zip(op.outputs, self.all(op.outputs)):
            if new.made_by("where") and old.lower == 0 and not self.depth:
                b.bound(new, 0)


def select_instead(program: Block) -> Block:
    loops = (op for op in program.walk() if op.name == "loop")
    if not any(any(map(_is_short_branch, x.blocks[0].walk())) for x in loops):
        return program
    return remove_dead_code(_Selector().program(program))
