"""Marks the outermost loops whose iterations threads may share, and gives each thread memory of its own.

Before                                 After
    for i: allocate t[m];  B(i, t)         allocate t[threads, m];  threaded for i: B(i, t[thread])

Whether the threads are worth waking is decided at run time, from the sizes.
"""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import TypeVar

from plait.ir import sizes
from plait.ir.machine import Planning
from plait.loops.analysis import dependence, work
from plait.loops.ir import statements as s
from plait.loops.schedule.nests import SHORT
from plait.loops.transforms import Illegal, storage

_MANY_RUNS = 256
_FEW_ITERATIONS = 32
_Statement = TypeVar("_Statement", bound=s.Statement)


class _Threads:
    def __init__(self, planning: Planning) -> None:
        self.planning, self.machine = planning, planning.machine

    def may_pay(self, loop: s.For, runs: int) -> bool:
        """Threads cost compile time, and a short loop that is run often is better inline."""
        if sizes.at_most(loop.extent, 1) or work.most_work(loop) < self.machine.launch_work:
            return False
        return runs < _MANY_RUNS or work.likely_work(loop) >= self.machine.launch_work // 16

    def obstacle(self, loop: s.For) -> str | None:
        if not loop.is_independent:
            return (loop.location and dependence.obstacle(loop)) or "its iterations are not independent"
        if loop.effects.may_fail and loop.effects.writes_seen and not loop.fails_last:
            return "an iteration may raise an exception after later ones have written the caller's arrays"
        return "it adds to a total" if loop.totals else None

    def body(self, body: s.Body, runs: int) -> s.Body:
        return tuple(
            new for old in body for new in (self.statement(old, runs) if old.effects.has_loops else (old,))
        )

    def statement(self, statement: s.Statement, runs: int) -> s.Body:
        count = work.likely(statement.extent) if isinstance(statement, s.For) else work.TYPICAL_STEPS
        runs_inside = runs * count if isinstance(statement, s.Loop) else runs

        def inside(outer: _Statement) -> _Statement:
            return (
                outer
                if getattr(outer, "lanes", 1) > 1
                else s.with_changed_bodies(outer, lambda x: self.body(x, runs_inside))
            )

        if not isinstance(statement, s.For):
            return (inside(statement),)
        is_candidate = (statement.is_independent or statement.location) and self.may_pay(statement, runs)
        if not is_candidate or (reason := self.obstacle(statement)):
            loop = inside(statement)
            if is_candidate and not _has_threads(loop):
                self.planning.decline("threads", statement.location, reason)
            return self.with_own_memory(loop)
        # A few large iterations are better left to share their own loops.
        if count < _FEW_ITERATIONS and _has_threads(loop := inside(statement)):
            if statement.is_interruptible:
                return (replace(loop, is_threaded=True),)
            if count < SHORT and count % 2:
                return self.with_own_memory(loop)
        return self.with_own_memory(replace(statement, is_threaded=True))

    def with_own_memory(self, loop: s.Statement) -> s.Body:
        if isinstance(loop, s.For) and s.Allocate in loop.effects.kinds and not loop.is_interruptible:
            with contextlib.suppress(Illegal):
                return storage.hoist_allocations(loop, self.machine.line_bytes)
        return (loop,)


def _has_threads(statement: s.Statement) -> bool:
    return any(x.is_threaded for x in s.counted_loops([statement]))


def choose_threads(program: s.Program, planning: Planning) -> s.Program:
    return replace(program, body=_Threads(planning).body(program.body, 1))
