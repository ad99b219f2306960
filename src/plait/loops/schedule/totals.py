"""Gives a loop that adds to totals independent iterations, or at least an independent part.

Before                                 After
    reduction: for i: t += x[i]            for part: (its own total);  then the total of those
    for i: t = t + f(i)                    for block: for i in block: terms[i] = f(i)
                                                      for i in block: t = t + terms[i]

The parts depend on the sizes alone, and not on the number of threads. The user's own sums keep their order.
"""

from __future__ import annotations

import contextlib
import functools
from dataclasses import replace

from plait.ir import sizes
from plait.ir.machine import Planning
from plait.ir.sizes import Size, Symbol
from plait.loops.analysis import work
from plait.loops.ir import statements as s
from plait.loops.schedule.nests import SHORT
from plait.loops.transforms import Illegal, reductions, split, stopping
from plait.loops.transforms.distribute import distribute, separate
from plait.loops.transforms.fuse import loop_of, reducing, totals_of

_MOST_PARTS, _MOST_PARTS_WITH_ARRAYS = 64, 32
_TERMS_FOR_EACH_ELEMENT = 64  # of a part's own array
_WORTH_LANES = 12  # the work of an iteration that repays storing its terms


def collapsed(loop: s.For) -> s.For:
    while True:
        try:
            loop = split.collapse(loop)
        except Illegal:
            return loop


def _unordered_stores(statement: s.Statement, changing: frozenset[Symbol]) -> Size:
    """How often the busiest one is made. A loop whose length changes counts as one iteration."""
    if not statement.bodies:
        return int(isinstance(statement, s.Store) and bool(statement.combine))
    counts = (_unordered_stores(x, changing) for body in statement.bodies for x in body)
    most = functools.reduce(sizes.maximum, [0, *counts])  # it decides the rounding, so no estimate will do
    if isinstance(statement, s.For) and changing.isdisjoint(sizes.symbols(statement.extent)):
        return most * statement.extent
    return most


class _Totals:
    def __init__(self, planning: Planning) -> None:
        self.planning, self.machine = planning, planning.machine

    def is_large(self, statement: s.Statement) -> bool:
        amount = work.work(statement, self.planning.likely)
        return self.planning.reaches(self.machine.launch_work, amount)

    def reduction(self, statement: s.Statement, loop: s.For, may_use_threads: bool) -> s.Body:
        flat = collapsed(loop)
        whole, is_leaf = reducing(totals_of(statement), flat)[0], flat.is_leaf
        if is_leaf and work.likely(flat.extent) > 2 * (shortest := 2 * self.machine.vector_bytes):
            with contextlib.suppress(Illegal):
                return stopping.stop_when_decided(whole, shortest, self.machine.level1_bytes)
        if not may_use_threads or not self.is_large(statement):
            raise Illegal("it is small")
        grain = 1024 if is_leaf and self.machine.launch_work > 1024 else 1
        return reductions.in_parts(
            whole, sizes.maximum(sizes.ceil_divide(flat.extent, _MOST_PARTS * grain), 1) * grain
        )

    def unordered(self, statement: s.Statement, loop: s.For) -> s.Body:
        arrays = reductions.combined_arrays(loop)
        if not arrays or not self.is_large(loop):
            raise Illegal("it is small")
        terms = _unordered_stores(loop, loop.effects.writes)
        table: Size = sizes.maximum(sizes.total(sizes.product(x.shape) for x in arrays), 1)
        if not self.planning.reaches(2 * _TERMS_FOR_EACH_ELEMENT, terms // table):
            raise Illegal("its arrays are too large")
        pairs = sizes.minimum(terms // (_TERMS_FOR_EACH_ELEMENT * table), _MOST_PARTS_WITH_ARRAYS) // 2
        parts = 2 * sizes.maximum(pairs, 1)
        body = reductions.in_parts(statement, sizes.maximum(sizes.ceil_divide(loop.extent, parts), 1))
        return s.rewrite(
            body, lambda x: self.in_a_part(x) if isinstance(x, s.For) and x.index is loop.index else None
        )

    def in_a_part(self, loop: s.For) -> s.Body | None:
        with contextlib.suppress(Illegal):
            return self.running(loop, may_use_threads=False)
        return None

    def running(self, loop: s.For, may_use_threads: bool) -> s.Body:
        """For iterations that are independent but for some cheap work."""
        if sizes.estimate(loop.extent) < SHORT or not loop.effects.kinds.isdisjoint([s.Call, s.Swap]):
            raise Illegal("it is short")
        if work.step_cost(loop) < _WORTH_LANES and loop.is_leaf:
            raise Illegal("it is cheap")
        ordered, position = separate(loop)
        free, rest = (ordered.with_bodies(x) for x in (ordered.body[:position], ordered.body[position:]))
        has_loops = not free.is_leaf
        if work.likely_work(free) < work.likely_work(rest) or not (
            has_loops or work.step_cost(free) >= _WORTH_LANES
        ):
            raise Illegal("little of it is independent")
        each = work.likely_work(free) // sizes.estimate(loop.extent)
        is_shared = may_use_threads and work.likely_work(free) >= 16 * self.machine.launch_work
        length = max(self.machine.level1_bytes // 128, 2)
        if is_shared or (has_loops and may_use_threads):
            length = max(
                min(self.machine.level2_bytes // 32, self.machine.uninterrupted_work // max(each, 1)), length
            )
        blocks = split.in_blocks(ordered, length)
        return (blocks.with_bodies(distribute(blocks.inner, position)),)

    def statement(self, statement: s.Statement, may_use_threads: bool) -> tuple[s.Body, bool]:
        loop = loop_of(statement)
        if loop is not None and totals_of(statement):
            with contextlib.suppress(Illegal):
                if loop.is_independent:
                    return self.reduction(statement, loop, may_use_threads), True
                if may_use_threads:
                    return self.unordered(statement, loop), True
        elif isinstance(statement, s.For) and not statement.is_independent:
            with contextlib.suppress(Illegal):
                if may_use_threads and not statement.totals:
                    return self.unordered(statement, statement), True
            with contextlib.suppress(Illegal):
                return self.running(statement, may_use_threads), False
        return (statement,), False

    def body(self, body: s.Body, may_use_threads: bool) -> s.Body:
        done: list[s.Statement] = []
        for old in body:
            new, is_finished = (
                self.statement(old, may_use_threads) if old.effects.has_loops else ((old,), True)
            )
            done += (
                new if is_finished else (self.inside(x, may_use_threads, is_new=x is not old) for x in new)
            )
        return tuple(done)

    def inside(self, statement: s.Statement, may_use_threads: bool, is_new: bool) -> s.Statement:
        if is_new:  # its blocks have been dealt with
            return s.with_changed_bodies(
                statement, lambda body: (self.inside(x, may_use_threads, False) for x in body)
            )
        if not any(s.effects_of(x).has_loops for x in statement.bodies):
            return statement
        if isinstance(statement, s.For) and statement.is_independent and may_use_threads:
            has_sums = any(
                isinstance(x, s.Accumulate) or getattr(x, "combine", None)
                for x in s.flattened(statement.body)
            )
            may_use_threads = (
                has_sums and not statement.totals and not self.planning.reaches(SHORT, statement.extent)
            )
        return s.with_changed_bodies(statement, lambda body: self.body(body, may_use_threads))


def split_totals(program: s.Program, planning: Planning) -> s.Program:
    return replace(program, body=_Totals(planning).body(program.body, True))
