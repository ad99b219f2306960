"""Chooses which loop of each nest runs in the lanes of a vector, by an estimate of each choice's time.

Before                                 After
    for i: for j: y[i, j] += x[j]          for i: vector(8) for j: y[i, j] += x[j]
    for j: for k < 3: B(j, k)              vector(8) for j: B(j, 0); B(j, 1); B(j, 2)
"""

from __future__ import annotations

import contextlib
from dataclasses import replace

from plait.ir import sizes
from plait.ir.machine import Planning
from plait.loops.analysis import dependence, work
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.schedule.lane_choice import CHEAP_BODY, LaneChoice, has_rounded_sums, state_of
from plait.loops.schedule.nests import SHORT
from plait.loops.transforms import Illegal, split
from plait.loops.transforms.distribute import distribute
from plait.loops.transforms.fuse import unroll_and_jam
from plait.loops.transforms.vectorise import vectorise

_COSTLY_FINISH = 20
_MOST_UNROLLED, _MOST_UNROLLED_COST = 4, 200
_JAMMED = 4


class _Vectors:
    def __init__(self, planning: Planning) -> None:
        self.planning = planning

    def body(self, body: s.Body, choice: LaneChoice | None = None, is_repeated: bool = False) -> s.Body:
        return tuple(new for old in body for new in self.statement(old, choice, is_repeated))

    def statement(self, statement: s.Statement, choice: LaneChoice | None, is_repeated: bool) -> s.Body:
        if isinstance(statement, s.Matmul):
            return (statement.with_tiles(self.body),)
        if isinstance(statement, s.For) and any(
            getattr(x, "lanes", 1) > 1 for x in s.perfect_nest(statement)[:2]
        ):
            return (statement,)
        if not statement.effects.has_loops and s.Matmul not in statement.effects.kinds:
            return (statement,)
        if not isinstance(statement, s.For) or not statement.is_independent:
            if isinstance(statement, s.For) and statement.location and not work.own_loops(statement.body):
                self.planning.decline(
                    "vectors", statement.location, dependence.obstacle(statement) or "it is in order"
                )
            inner = s.with_changed_bodies(
                statement, lambda x: self.body(x, choice, is_repeated or isinstance(statement, s.Loop))
            )
            return _unrolled(inner) if isinstance(inner, s.For) and inner.location is None else (inner,)
        choice = choice or LaneChoice(self.planning, has_rounded_sums(statement))
        lanes = choice.best(statement)[1]
        if lanes > 1:
            vector = vectorise(statement, choice.widened(statement, lanes))
            body = s.rewrite(vector.body, lambda x: _unrolled(x) if isinstance(x, s.For) else None)
            return (vector.with_bodies(body),)
        if (parts := self.finished_apart(statement, choice)) is not None:
            return self.body(parts, choice, is_repeated)
        loop = s.with_changed_bodies(statement, lambda x: self.body(x, choice, True))
        assert isinstance(loop, s.For)
        if statement in choice.reasons and not any(x.lanes > 1 for x in s.counted_loops(loop.body)):
            self.planning.decline("vectors", statement.location, choice.reasons[statement])
        return self.jammed(loop) or _side_by_side(loop) or (_unrolled(loop) if is_repeated else (loop,))

    def finished_apart(self, loop: s.For, choice: LaneChoice) -> s.Body | None:
        """Costly work on the results of a row's loops would be scalar. In a second loop it is vectorised."""
        position = max((k + 1 for k, x in enumerate(loop.body) if x.effects.has_loops), default=0)
        finish = loop.with_bodies(loop.body[position:])
        if not position or work.step_cost(finish) < _COSTLY_FINISH or choice.count(loop) < 2 * SHORT:
            return None
        with contextlib.suppress(Illegal):
            blocks = split.in_blocks(loop, max(self.planning.machine.level1_bytes // 512, 2))
            if loop.totals or work.likely(loop.extent) >= 16 * self.planning.machine.level1_bytes // 512:
                return (blocks.with_bodies(distribute(blocks.inner, position)),)
            return distribute(loop, position)
        return None

    def jammed(self, loop: s.For) -> s.Body | None:
        """Several iterations share the vectors that they all load, while their totals stay in registers."""
        machine = self.planning.machine
        vectors = [x for x in s.counted_loops(loop.body) if x.lanes > 1]
        has_state = any(state_of(x) for x in s.counted_loops(vectors) if x.is_leaf)
        if not has_state or work.likely(loop.extent) < 4 * _JAMMED:
            return None
        if work.likely_work(loop) < 64 * machine.launch_work:
            return None
        vector = max(vectors, key=work.likely_work)
        leaves = [x for x in s.counted_loops([vector]) if x.is_leaf]
        if (
            len(leaves) != 1
            or vector.totals
            or not state_of(leaves[0])
            or work.step_cost(leaves[0]) > CHEAP_BODY
        ):
            return None
        ranges = (y for x in s.counted_loops(loop.body) for y in (x.start, x.stop))
        loads = (
            x
            for x in s.expressions(leaves[0].body)
            if x.op == "load" and {vector.index, leaves[0].index} <= x.reads
        )
        if loop.index in ex.reads_of(*ranges) or all(loop.index in x.reads for x in loads):
            return None
        registers = sum(
            max(vector.lanes * x.dtype.itemsize // machine.vector_bytes, 1) for x in state_of(leaves[0])
        )
        narrower = vector
        while registers * _JAMMED > machine.vector_registers // 2 and narrower.lanes > 4:
            narrower, registers = replace(narrower, lanes=narrower.lanes // 2), registers // 2
        if registers * _JAMMED > machine.vector_registers // 2:
            return None
        with contextlib.suppress(Illegal):
            return unroll_and_jam(
                loop.with_bodies(s.rewrite(loop.body, lambda x: [narrower] if x is vector else None)), _JAMMED
            )
        return None


def _side_by_side(loop: s.For) -> s.Body | None:
    """A few iterations that each take a long sum, as for the coordinates of a force, do so in one pass."""
    inner = work.own_loops(loop.body)
    if loop.extent not in range(2, _MOST_UNROLLED + 1) or len(inner) != 1 or not isinstance(inner[0], s.For):
        return None
    if (
        inner[0].lanes == 1
        or not inner[0].totals
        or work.step_cost(inner[0]) > _MOST_UNROLLED_COST // _MOST_UNROLLED
    ):
        return None
    with contextlib.suppress(Illegal):
        (once,) = unroll_and_jam(loop, sizes.estimate(loop.extent))
        return split.unroll(once)
    return None


def _unrolled(loop: s.For) -> s.Body:
    is_short = isinstance(loop.extent, int) and 0 < loop.extent <= _MOST_UNROLLED and loop.lanes == 1
    if (
        is_short
        and loop.is_leaf
        and work.step_cost(loop) * sizes.estimate(loop.extent) <= _MOST_UNROLLED_COST
    ):
        with contextlib.suppress(Illegal):
            return split.unroll(loop)
    return (loop,)


def choose_vectors(program: s.Program, planning: Planning) -> s.Program:
    return replace(program, body=_Vectors(planning).body(program.body))
