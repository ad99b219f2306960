"""Makes inner loops long runs through memory, without the tests and strides that would slow their vectors.

Before                                 After
    for i: for j: y[i, j] = x[i, j]        for k: y[k] = x[k]
    for i: y[i] = x[max(i - 1, 0)]         y[0] = x[0];  for 1 <= i: y[i] = x[i - 1]
    for i: for j: y[i, j] = x[j, i]        for p: vector(8) for j: (rows 8p to 8p + 7)
"""

from __future__ import annotations

import contextlib
from dataclasses import replace

from plait.ir import sizes
from plait.ir.machine import Planning
from plait.loops.analysis import dependence, work
from plait.loops.analysis.lanes import lanes_of
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Expr
from plait.loops.ir.substitution import Substitution
from plait.loops.schedule.lane_choice import CHEAP_BODY, LaneChoice
from plait.loops.schedule.nests import SHORT
from plait.loops.schedule.totals import collapsed
from plait.loops.transforms import Illegal, split
from plait.loops.transforms.fuse import unroll_and_jam
from plait.loops.transforms.reorder import interchange
from plait.loops.transforms.vectorise import vectorise


def _transposing(statement: s.Statement, planning: Planning) -> s.Body | None:
    """Where the inner loop walks down a column, several of the outer one's iterations share what it loads.

    They go along a block of rows, whose lines are then still in the cache for the next few.
    """
    nest, machine = s.perfect_nest(statement) if isinstance(statement, s.For) else [], planning.machine
    if len(nest) != 2 or not all(x.is_independent for x in nest) or nest[0].effects.kinds != {s.For, s.Store}:
        return None
    outer, inner = nest
    touched = dependence.accesses(inner.body)
    if any(x.is_write and ex.stride(x.place.position, inner.index) != 1 for x in touched):
        outer, inner = inner, outer
    across = [x for x in touched if ex.stride(x.place.position, inner.index) not in (0, 1, -1)]
    side = min(LaneChoice(planning, False).natural_lanes(inner, lanes_of(inner)), SHORT)
    is_square = all(not x.is_write and ex.stride(x.place.position, outer.index) == 1 for x in across)
    if not across or not is_square or min(work.likely(x.extent) for x in nest) < 2 * side:
        return None
    with contextlib.suppress(Illegal):
        rows = nest[0] if outer is nest[0] else interchange(nest[0])
        length = max(machine.level1_bytes // machine.line_bytes // 3 // side, 1) * side
        blocks = []
        if work.likely(inner.extent) >= 4 * length:
            blocks = [interchange(rows.with_bodies((split.in_blocks(rows.inner, length),)))]
            rows = blocks[0].inner
        if work.step_cost(inner) > CHEAP_BODY or work.likely_work(statement) < machine.launch_work // 4:
            return s.nested(blocks, [rows])
        groups, *rest = unroll_and_jam(rows, side)
        square = groups.with_bodies((vectorise(groups.inner, side),))
        return s.nested(blocks, [square, *rest])
    return None


def _chosen_row(choice: Expr, loop: s.For) -> Expr | None:
    """where(c, a[p, j], a[q, j])            a[where(c, p, q), j]"""
    if choice.op != "where" or not loop.effects.writes.isdisjoint(choice.args[0].reads):
        return None
    condition, first, second = choice.args
    if first.op != "load" or second.op != "load" or first.array != second.array:
        return None
    pairs = list(zip(first.index, second.index))
    if not all(a == b or loop.effects.writes.isdisjoint(ex.reads_of(a, b)) for a, b in pairs):
        return None
    index = (a if a == b else ex.apply("where", condition, ex.size(a), ex.size(b)).size for a, b in pairs)
    return first.array.at(*index)


def _with_chosen_rows(statement: s.Statement) -> s.Body | None:
    if not isinstance(statement, s.For) or statement.effects.kinds != {s.For, s.Store}:
        return None
    chosen = {x: row for x in s.expressions(statement.body) if (row := _chosen_row(x, statement))}
    return Substitution(exprs=chosen).body([statement]) if chosen else None


def _regular(statement: s.Statement, planning: Planning) -> s.Body | None:
    """As one long run, without the tests of its index that matter only at its ends."""
    if not isinstance(statement, s.For):
        return None
    loop = collapsed(statement)
    if (blocks := _transposing(loop, planning)) is not None:
        return blocks
    inner = (x for x in s.flattened(loop.body) if isinstance(x, s.Loop))
    if all(isinstance(x, s.For) and sizes.at_most(x.extent, SHORT + 1) for x in inner) and any(
        ends := split.edges(loop)
    ):
        shortest = 2 * sum(ends) + SHORT
        is_long = (
            planning.reaches(shortest, loop.extent)
            if loop.totals
            else sizes.estimate(loop.extent) >= shortest
        )
        if is_long:
            with contextlib.suppress(Illegal):
                return split.peel(loop, *ends)
    return (loop,)


def straighten_loops(program: s.Program, planning: Planning) -> s.Program:
    body = s.rewrite(program.body, lambda x: _regular(x, planning))
    return replace(program, body=s.rewrite(body, _with_chosen_rows))
