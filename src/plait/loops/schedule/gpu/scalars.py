"""Moves work on scalars to the GPU where their values are, so that the host need not wait for them.

Before                                 After
    launch: t = (a sum)                    launch: t = (a sum);  a = 1 / t;  y[0] = 0
    a = 1 / t;  y[0] = 0                   launch: for i: z[i] = a * y[i]
    launch: for i: z[i] = a * y[i]
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from plait.ir.machine import Planning
from plait.ir.sizes import Symbol
from plait.loops.analysis import work
from plait.loops.analysis.residence import host_statements, needed_by_host, related, uses
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Memory
from plait.loops.schedule.gpu.groups import obstacle

_LONGEST_KERNEL = 32


def _one_at_a_time(body: s.Body) -> Iterator[s.Statement]:
    """A counter need not go where the values that are set with it do."""
    for statement in body:
        if isinstance(statement, s.Launch):
            yield statement
        elif not isinstance(statement, s.Set) or len(statement.targets) == 1:
            is_mixed = s.Launch in statement.effects.kinds
            yield s.with_changed_bodies(statement, _one_at_a_time) if is_mixed else statement
        else:
            last = []
            for position, (target, value) in enumerate(zip(statement.targets, statement.values)):
                if any(target in x.reads for x in statement.values[position + 1 :]):
                    last.append(s.assign(target, ex.variable(held := ex.new_variable(target.dtype))))
                    target = held
                yield s.assign(target, value, statement.lines)
            yield from last


def _suits_a_thread(statement: s.Statement, thread_work: int) -> bool:
    inner = list(s.flattened([statement]))
    is_plain = not any(getattr(x, "is_threaded", False) or getattr(x, "lanes", 1) > 1 for x in inner)
    has_arrays = any(isinstance(x, s.Allocate | s.Choose) for x in inner)
    return (
        is_plain and not has_arrays and not obstacle(statement) and work.most_work(statement) <= thread_work
    )


def _to_move(program: s.Program, thread_work: int, is_resident: bool) -> set[s.Statement]:
    statements = list(host_statements(program.body, lambda x: _suits_a_thread(x, thread_work)))
    fetched, written = needed_by_host(program.body), s.effects_of(program.body).writes
    there: set[Symbol] = {x.memory for _, x in program.params if x and is_resident}
    moved: set[s.Statement] = set()
    pending: list[s.Statement] = [x for x in statements if isinstance(x, s.Launch)]
    others = {x: uses(x) for x in statements if _suits_a_thread(x, thread_work)}
    while True:
        for used in map(uses, pending):
            there.update(x for x, is_set in used.items() if is_set and x not in fetched)
            # The host can read at no cost what never changes.
            there.update(x for x in used if isinstance(x, Memory) and not written.isdisjoint(x.regions))
        there = related(there, program.body)
        pending = [x for x, used in others.items() if x not in moved and not there.isdisjoint(used)]
        if not pending:
            return moved
        moved.update(pending)


def _is_one_group(statement: s.Statement) -> bool:
    if not isinstance(statement, s.Launch) or statement.groups != 1 or not statement.is_kernel:
        return False
    return not any(getattr(x, "is_threaded", False) for x in statement.body)


def _launched(body: s.Body, moved: set[s.Statement]) -> s.Body:
    done: list[s.Statement] = []
    for statement in body:
        if statement in moved:
            statement = s.Launch(s.uninterrupted((statement,)), 1, 1)
        elif not isinstance(statement, s.Launch):
            statement = s.with_changed_bodies(statement, lambda x: _launched(x, moved))
        if (
            done
            and isinstance(last := done[-1], s.Launch)
            and _is_one_group(last)
            and _is_one_group(statement)
        ):
            assert isinstance(statement, s.Launch)
            both = s.Launch(last.body + statement.body, 1, max(last.width, statement.width))
            if {last.width, statement.width} <= {1, both.width} and len(both.body) <= _LONGEST_KERNEL:
                done[-1] = both
                continue
        done.append(statement)
    return tuple(done)


def place_scalars(program: s.Program, planning: Planning, is_resident: bool) -> s.Program:
    """`is_resident` says whether the arguments may be on the GPU already."""
    assert planning.machine.gpu is not None
    program = replace(program, body=tuple(_one_at_a_time(program.body)))
    moved = _to_move(program, planning.machine.gpu.thread_work, is_resident)
    return replace(program, body=_launched(program.body, moved))
