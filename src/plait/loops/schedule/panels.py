"""Where every iteration of a loop goes through one large array, has them all take a panel of it in turn.

Before                                 After
    for i: for j: for k: B(b[k, j])        for panel: for i: for j in panel: for k: B(b[k, j])
"""

from __future__ import annotations

import contextlib
from dataclasses import replace

from plait.ir.machine import Machine, Planning
from plait.loops.analysis.dependence import accesses
from plait.loops.analysis.work import likely, likely_bytes
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.schedule.bands import can_be_banded, can_be_reordered
from plait.loops.schedule.nests import SHORT
from plait.loops.transforms import Illegal, split
from plait.loops.transforms.bands import Bands


def _in_panels(loop: s.For, machine: Machine) -> s.Body:
    loops = s.counted_loops(loop.body)
    changing = loop.effects.writes - s.indices_in(loop.body)
    inner = {x.index for x in loops if changing.isdisjoint(ex.reads_of(x.start))}
    places = (x.place for x in accesses(loop.body)) if len(inner) > 1 else ()
    moving = {loop.index, *s.indices_in(loop.body)} - inner
    shared = (x for x in places if moving.isdisjoint(x.reads) and len(inner & x.reads) > 1 and not x.inputs)
    largest = max(shared, key=lambda x: likely_bytes(x.array), default=None)
    if largest is None or likely_bytes(largest.array) <= machine.level2_bytes * 3 // 4:
        raise Illegal("what its iterations share stays in the cache")
    columns = next((x for x in loops if x.is_independent and ex.stride(largest.position, x.index) == 1), None)
    if columns is None or any(split.edges(columns)) or likely(loop.extent) < SHORT or not can_be_banded(loop):
        raise Illegal("it has no columns to cut")
    grain = machine.vector_bytes // 2
    fitting = machine.level2_bytes // 2 * likely(columns.extent) // likely_bytes(largest.array)
    if not can_be_reordered((loop,), machine) or fitting < grain // 2:
        raise Illegal("a panel would be too long")
    (panels,) = Bands((loop,), columns, ()).banded(max(fitting // grain, 1) * grain)
    assert isinstance(panels, s.For)
    body = (replace(panels, is_independent=False),)  # threads share the rows, which are many
    return s.uninterrupted(body) if loop.effects.writes_seen else body


def _changed(body: s.Body, machine: Machine) -> s.Body:
    done: list[s.Statement] = []
    for statement in body:
        if isinstance(statement, s.For) and statement.is_independent:
            with contextlib.suppress(Illegal):
                (statement,) = _in_panels(statement, machine)
        elif statement.effects.has_loops:
            statement = s.with_changed_bodies(statement, lambda inner: _changed(inner, machine))
        done.append(statement)
    return tuple(done)


def cut_into_panels(program: s.Program, planning: Planning) -> s.Program:
    return replace(program, body=_changed(program.body, planning.machine))
