"""Gives a matmul room to keep its right operand packed, for as long as a loop does not change that.

Before                                 After
    for t: matmul h, w                     allocate kept;  kept[0] = 0;  for t: matmul h, w or kept

The matmul fills the room only if it finds itself packing the operand, and its sums have the same bits either
way. So estimates are enough here, and nothing is computed for a loop that never reaches it.
"""

from __future__ import annotations

from dataclasses import replace

from plait.ir import sizes
from plait.ir.dtypes import INT64
from plait.ir.machine import Machine, Planning
from plait.ir.sizes import Symbol
from plait.loops.analysis import work
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Memory

_LEAST_RUNS = 4  # the first two still pack it
_CACHES = 32  # all that a nest keeps fits in this many L2 caches
_PADDING, _SLACK = 64, 4  # the sizes of later calls may be above the estimates


def _ingredients(matmul: s.Matmul) -> frozenset[Symbol]:
    """All that the right operand's shape and elements depend on."""
    right = matmul.operands[1]
    if isinstance(right, s.Direct):
        reads = right.place.reads.difference(right.axes)
    else:
        inner = s.effects_of(right.body)
        reads = inner.reads.difference(inner.writes, right.bounds, [right.block])
    return reads | ex.reads_of(matmul.n, matmul.k)


def _is_shared(statement: s.Statement) -> bool:
    return isinstance(statement, s.For) and (statement.is_threaded or statement.lanes > 1)


def _steps(statement: s.Statement) -> int:
    if isinstance(statement, s.For):
        return work.likely(statement.extent)
    return work.TYPICAL_STEPS if isinstance(statement, s.While) else 1


class _Keeper:
    def __init__(self, machine: Machine) -> None:
        self.machine, self.spare_bytes = machine, _CACHES * machine.level2_bytes
        self.made: dict[s.Loop, list[s.Statement]] = {}

    def matmul(self, matmul: s.Matmul, loops: tuple[s.Loop, ...]) -> s.Matmul:
        ingredients = _ingredients(matmul)
        steady = [x for x in loops if ingredients.isdisjoint(x.effects.writes)]
        rows, k, n = map(work.likely, (matmul.m, matmul.k, matmul.n))
        size = k * n * matmul.workspace.dtype.itemsize
        is_worthwhile = 1 < rows <= 2 * self.machine.matmul_rows and 0 < size <= self.spare_bytes
        runs = sizes.estimate(*map(_steps, steady))
        if not (is_worthwhile and runs >= _LEAST_RUNS) or sizes.product(matmul.batch) != 1:
            return matmul
        self.spare_bytes -= size
        words = _SLACK * (k + _PADDING) * (n + _PADDING) * matmul.workspace.dtype.itemsize // INT64.itemsize
        room = s.Allocate(Memory(INT64, "work"), (words,))
        self.made.setdefault(steady[0], []).extend([room, s.Store(room.array.at(0), ex.size(0))])
        return replace(matmul, kept=room.array)

    def statement(self, statement: s.Statement, loops: tuple[s.Loop, ...]) -> s.Body:
        if isinstance(statement, s.Matmul):
            return (self.matmul(statement, loops) if loops else statement,)
        if s.Matmul not in statement.effects.kinds or _is_shared(statement):
            return (statement,)
        inside = (*loops, statement) if isinstance(statement, s.Loop) else loops
        spare_bytes = self.spare_bytes
        changed = s.with_changed_bodies(statement, lambda body: self.body(body, inside))
        if not loops:
            self.spare_bytes = spare_bytes
        return (*(self.made.pop(statement, ()) if isinstance(statement, s.Loop) else ()), changed)

    def body(self, body: s.Body, loops: tuple[s.Loop, ...]) -> s.Body:
        return tuple(new for old in body for new in self.statement(old, loops))


def keep_weights_packed(program: s.Program, planning: Planning) -> s.Program:
    return replace(program, body=_Keeper(planning.machine).body(program.body, ()))
