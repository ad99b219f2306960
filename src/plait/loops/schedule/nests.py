"""Puts each nest of loops in the order in which it walks memory, and finds the user's independent loops.

Before                                 After
    for k < 27: y[k] = x[k // 3]           for i < 9: for j < 3: y[3i + j] = x[i]
    for i: for j: y[j, i] = x[j, i]        for j: for i: y[j, i] = x[j, i]
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace

from plait.ir import sizes
from plait.ir.elementwise import identity
from plait.ir.machine import Planning
from plait.loops.analysis import dependence
from plait.loops.analysis.dependence import accesses
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.transforms import Illegal, split
from plait.loops.transforms.fuse import reducing
from plait.loops.transforms.reorder import interchange

SHORT = 8
"""A loop of fewer iterations does not fill a vector."""


def long_steps(loop: s.For, touched: Iterable[dependence.Access]) -> int:
    """How many accesses it moves by more than an element. A store counts twice."""
    return sum(1 + x.is_write for x in touched if ex.stride(x.place.position, loop.index) not in (0, 1, -1))


def _is_bounded(loop: s.For) -> bool:
    """Whether it does no more than store elements, and so ends as soon as an array operation would."""
    inner = (x for x in s.flattened(loop.body) if isinstance(x, s.Loop))
    return loop.effects.kinds.isdisjoint([s.Accumulate, s.Matmul]) and all(
        isinstance(x, s.For) and x.is_independent and not x.is_interruptible for x in inner
    )


def _proved(statement: s.Statement) -> list[s.Statement] | None:
    if not isinstance(statement, s.For) or statement.location is None or dependence.obstacle(statement):
        return None
    return [replace(statement, is_independent=True, is_interruptible=not _is_bounded(statement))]


def without_divisions(statement: s.Statement, only_whole: bool = True) -> list[s.Statement] | None:
    if not isinstance(statement, s.For) or statement.location is not None:
        return None
    for length in sorted(split.divisors(statement), key=sizes.estimate):
        if not only_whole or sizes.floor_divide(statement.stop, length) * length == statement.stop:
            with contextlib.suppress(Illegal):
                runs = split.at_multiples(statement, length)
                return without_divisions(runs) or [runs]
    return None


def _moved_inwards(loop: s.For, steps: int) -> s.For:
    if not steps:
        return loop
    outer = interchange(loop)
    return outer.with_bodies((_moved_inwards(outer.inner, steps - 1),))


def _ordered(loop: s.For, planning: Planning) -> s.Statement:
    nest = s.perfect_nest(loop)
    if len(nest) < 2 or not all(x.is_independent and not x.is_interruptible for x in nest):
        return loop
    touched = accesses(nest[-1].body)
    if not (worst := long_steps(nest[-1], touched)):
        return loop
    fewer = sorted(
        (k for k, x in enumerate(nest) if long_steps(x, touched) < worst),
        key=lambda k: (long_steps(nest[k], touched), -k),
    )
    for position in fewer:
        extent = nest[position].extent
        if planning.reaches(SHORT, extent) if loop.totals else sizes.estimate(extent) >= SHORT:
            with contextlib.suppress(Illegal):
                moved = _moved_inwards(nest[position], len(nest) - 1 - position)
                return s.nested(nest[:position], [moved])[0]
    return loop


def _without_empty_loops(body: s.Body) -> Iterator[s.Statement]:
    for statement in body:
        if isinstance(statement, s.For) and sizes.at_most(statement.extent, 0):
            continue
        new = s.with_changed_bodies(statement, _without_empty_loops)
        if isinstance(new, s.Reduce) and new is not statement:
            ops, left = s.totals_in(statement.bodies[0]), s.totals_in(new.body)
            yield from (
                s.assign(x, ex.constant(identity(ops[x], x.dtype), x.dtype))
                for x in new.totals
                if x not in left
            )
            yield from reducing((x for x in new.totals if x in left), *new.body)
        else:
            yield new


def order_nests(body: s.Body, planning: Planning) -> s.Body:
    def ordered(statement: s.Statement) -> s.Statement:
        if isinstance(statement, s.For):
            statement = _ordered(statement, planning)
        return s.with_changed_bodies(statement, lambda inner: order_nests(inner, planning))

    return tuple(map(ordered, body))


def tidy_nests(program: s.Program, planning: Planning) -> s.Program:
    def tidy(statement: s.Statement) -> list[s.Statement] | None:
        if isinstance(statement, s.Matmul) and statement.tiles:
            # Rows or columns that join several axes, as a convolution's do, would need divisions.
            return [statement.with_tiles(lambda body: s.rewrite(body, lambda x: without_divisions(x, False)))]
        return _proved(statement) or without_divisions(statement)

    body = tuple(_without_empty_loops(program.body))
    return replace(program, body=order_nests(s.rewrite(body, tidy), planning))
