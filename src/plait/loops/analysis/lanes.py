"""What differs between the iterations of a loop when they run side by side, one in each lane of a vector."""

from __future__ import annotations

from plait.ir import memos, sizes
from plait.ir.sizes import Size, Symbol
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Expr
from plait.loops.ir.substitution import assigned_once


class Lanes:
    def __init__(self, loop: s.For) -> None:
        self.index = loop.index
        self.varying: set[Symbol] = {loop.index}
        """The variables and local memories that have a value for each lane."""
        self._once = assigned_once(loop.body)
        count = 0
        while count < (count := len(self.varying)):
            self._spread(loop.body, False)

    def varies(self, expr: Expr) -> bool:
        return not self.varying.isdisjoint(expr.reads)

    def diverges(self, statement: s.Statement) -> bool:
        """Whether some lanes may run its body when others do not."""
        if isinstance(statement, s.If):
            return self.varies(statement.condition)
        if not isinstance(statement, s.For | s.While):
            return False
        is_steered = isinstance(statement, s.While) and statement.go in self.varying
        return is_steered or (
            statement.stop is not None and not self.varying.isdisjoint(ex.reads_of(statement.stop))
        )

    def _spread(self, body: s.Body, is_masked: bool) -> None:
        for statement in body:
            match statement:
                case s.Set(targets, values):
                    for target, value in zip(targets, values):
                        if self.varies(value) or (is_masked and target not in self._once):
                            self.varying.add(target)
                case s.Accumulate(total, _, value) if is_masked or self.varies(value):
                    self.varying.add(total)
                case s.Allocate(memory):
                    self.varying.add(memory)
            for inner in statement.bodies:
                self._spread(inner, is_masked or self.diverges(statement))

    def stride(self, position: Size) -> Size | None:
        """How far apart the lanes are, or None if that is not the same for all."""
        for symbol in sizes.symbols(position) - {self.index}:
            if self.varies(symbol) if isinstance(symbol, Expr) else symbol in self.varying:
                return None
        return sizes.coefficient(position, self.index)


@memos.latest(64)
def lanes_of(loop: s.For) -> Lanes:
    return Lanes(loop)
