"""Fuses loops that visit the same positions, and drops the arrays that only passed values between them.

Before                                 After
    for i: t[i] = f(a[i], b[i])            reduction of s: for i:
    for i: a[i] = a[i] - t[i]                  t = f(a[i], b[i]);  a[i] = a[i] - t
    reduction of s: for i: s += t[i]           s += t

On a CPU, a reduction down the columns of a large array is first turned to go along its rows, like the others.
"""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from plait.ir import sizes
from plait.ir.machine import Planning
from plait.ir.sizes import Symbol
from plait.loops.analysis import dependence
from plait.loops.analysis.dependence import accesses, accesses_of
from plait.loops.analysis.work import likely, own_loops
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Expr, Memory
from plait.loops.schedule.nests import SHORT
from plait.loops.transforms import Illegal, reductions, split, stopping, storage
from plait.loops.transforms.fuse import fuse, loop_of, reducing, totals_of

_MOST_EXPRESSIONS, _MOST_OUTPUTS = 200, 10
_FURTHEST = 12  # how many statements back a partner is looked for
_LONG_ROW = 32
_LOCAL_VECTORS = _MOST_COORDINATES = 4


def _axis(place: Expr, loop: s.For) -> int | None:
    return next((k for k, x in enumerate(place.index) if loop.index in ex.reads_of(x)), None)


def _column_axis(reduction: s.Statement, nest: list[s.For], planning: Planning) -> int | None:
    """The loop across the columns of a large array, if it walks down those. No prefetcher follows that."""
    if not totals_of(reduction) or (inner := loop_of(reduction)) is None:
        return None
    rows = s.perfect_nest(inner)
    for place, _, _ in accesses(rows[-1].body):
        down, across = [_axis(place, x) for x in rows], _axis(place, nest[0])
        if across is None or not all(x is not None and x < across for x in down) or place.inputs:
            continue
        columns = {k: x.extent for k, x in enumerate(nest) if _axis(place, x) is not None}
        elements = planning.machine.level2_bytes // 2 // place.dtype.itemsize
        if (
            planning.reaches(elements, *columns.values(), *(x.extent for x in rows))
            and planning.reaches(SHORT, *columns.values())
            and planning.reaches(2 * SHORT, *(x.extent for x in rows))
        ):
            return max(columns)
    return None


def _swept(statement: s.Statement, planning: Planning) -> s.Body | None:
    """Its other reductions get nests of their own, which can then join the sweep."""
    if not isinstance(statement, s.For) or statement.totals:
        return None
    nest = s.perfect_nest(statement)
    axes = {x: _column_axis(x, nest, planning) for x in nest[-1].body if isinstance(x, s.Reduce)}
    if all(x is None for x in axes.values()):
        return None
    with contextlib.suppress(Illegal):
        (first, axis), *others = axes.items()
        if others or first is not nest[-1].body[0]:
            return tuple(_sweep_columns(reductions.lift(nest, first), planning))
        return reductions.sweep(nest, axis or 0)
    return None


def _sweep_columns(body: s.Body, planning: Planning) -> Iterator[s.Statement]:
    for statement in body:
        if s.Reduce not in statement.effects.kinds:
            yield statement
        else:
            inside = functools.partial(_sweep_columns, planning=planning)
            yield from _swept(statement, planning) or [s.with_changed_bodies(statement, inside)]


def _is_one_run(nest: list[s.For]) -> bool:
    return split.can_collapse(nest[-2], nest[-1], split.positions(nest[-1].body))


def lies_across(loop: s.For) -> bool:
    """Whether it, and not a loop inside it, takes the short steps through its largest arrays."""
    inner = s.indices_in(loop.body)
    places = (x.place for x in accesses_of(loop) if not inner.isdisjoint(x.place.reads))
    return any(ex.stride(x.position, loop.index) in (1, -1) for x in places)


def _have_memory_in_common(first: s.For, second: s.For) -> bool:
    return any(isinstance(x, Memory) for x in first.effects.reads & second.effects.reads)


def _shares_data(first: s.For, second: s.For) -> bool:
    if not _have_memory_in_common(first, second):
        return False
    a, b = (
        {x.place.memory for x in accesses_of(loop) if loop.index in x.place.reads} for loop in (first, second)
    )
    return not a.isdisjoint(b)


def _can_stop_early(statement: s.Statement) -> bool:
    with contextlib.suppress(Illegal):
        return likely(stopping.searched(statement)[0].extent) > sizes.TYPICAL_SIZE
    return False


def _longest(nest: s.For) -> int:
    return max(likely(x.extent) for x in s.counted_loops([nest]))


def _pays(first: s.For, second: s.For) -> bool:
    """Neither may lose the way in which it would have been vectorised."""
    if first.is_independent != second.is_independent and any(
        dependence.obstacle(x, True) for x in (first, second)
    ):
        return False
    nests = s.perfect_nest(first), s.perfect_nest(second)
    are_flat = [nest[-1].is_leaf for nest in nests]
    if all(are_flat) and [x.extent for x in nests[0]] == [x.extent for x in nests[1]]:
        return (
            len(nests[0]) < 2
            or likely(nests[0][-1].extent) >= _LONG_ROW
            or _is_one_run(nests[0]) == _is_one_run(nests[1])
        )
    inner = [own_loops(x.body) for x in (first, second)]
    if not all(inner) or not _shares_data(first, second) or lies_across(first) != lies_across(second):
        return False
    lengths = [[_longest(x) for x in loops if isinstance(x, s.For)] for loops in inner]
    return all(lengths) and (all(max(x) >= 2 * SHORT for x in lengths) or lengths[0][-1] == lengths[1][0])


def _without_short_loops(statement: s.Statement) -> s.Statement:
    """With the loop over a few coordinates unrolled, if that is all its loop has."""
    loop = loop_of(statement)
    if loop and len(nest := s.perfect_nest(loop)) == 2 and nest[1].extent in range(_MOST_COORDINATES + 1):
        with contextlib.suppress(Illegal):
            return reducing(totals_of(statement), loop.with_bodies(split.unroll(nest[1])))[0]
    return statement


def _outputs(loop: s.For) -> int:
    return sum(not isinstance(x, s.Set) for x in loop.body)


def _is_small_enough(loop: s.For) -> bool:
    leaves = (x for x in s.counted_loops([loop]) if x.is_leaf)
    return all(
        _outputs(x) <= _MOST_OUTPUTS and len(s.expressions(x.body)) <= _MOST_EXPRESSIONS for x in leaves
    )


def _must_follow(later: s.Effects, earlier: s.Effects) -> bool:
    if earlier.may_fail or s.Call in later.kinds or (later.may_fail and earlier.writes_seen):
        return True
    return not (
        earlier.writes.isdisjoint(later.reads)
        and later.writes.isdisjoint(earlier.reads)
        and later.writes.isdisjoint(earlier.writes)
    )


class _Fuser:
    def __init__(self, planning: Planning) -> None:
        self.planning, self._unrolled = planning, functools.cache(_without_short_loops)
        self._apart: set[tuple[s.Statement, s.Statement]] = set()
        """Pairs that have been tried. They meet again each time that the loop around them grows."""

    def fused(self, body: s.Body) -> s.Body:
        done: list[s.Statement] = []
        for statement in body:
            done.append(statement)
            position = len(done) - 1
            while (position := self.join_earlier(done, position)) >= 0:
                pass
        return self.contracted(tuple(done))

    def join_earlier(self, done: list[s.Statement], position: int) -> int:
        """Gives the position of the fused loop, or -1. What lies between goes before it, or else after it."""
        if (late := loop_of(second := done[position])) is None or s.Matmul in second.effects.kinds:
            return -1
        for start in reversed(range(max(position - _FURTHEST, 0), position)):
            early = loop_of(first := done[start])
            if early is None or early.stop != late.stop or early.start != late.start:
                continue
            if (pair := (first, second)) in self._apart:
                continue
            before, after = list[s.Statement](), list[s.Statement]()
            for other in done[start + 1 : position]:
                (
                    after if any(_must_follow(other.effects, x.effects) for x in (first, *after)) else before
                ).append(other)
            if any(_must_follow(second.effects, x.effects) for x in after):
                continue
            self._apart.add(pair)
            if not _pays(early, late):
                if not _have_memory_in_common(early, late):
                    continue
                first, second = self._unrolled(first), self._unrolled(second)
                early, late = loop_of(first) or early, loop_of(second) or late
                if not _shares_data(early, late) or not _pays(early, late):
                    second, late = done[position], loop_of(done[position]) or late
                    continue
            if _can_stop_early(first) and _can_stop_early(second):
                continue
            if (both := self.joined(first, second, early, late)) is not None:
                self._apart.discard(pair)
                done[start : position + 1] = [*before, both, *after]
                return start + len(before)
        return -1

    def joined(
        self, first: s.Statement, second: s.Statement, early: s.For, late: s.For
    ) -> s.Statement | None:
        if early.is_leaf and late.is_leaf and _outputs(early) + _outputs(late) > _MOST_OUTPUTS:
            return None
        try:
            both = fuse(first, second)
        except Illegal as reason:
            self.planning.decline("fusion with the loop before", late.location, reason)
            return None
        loop = loop_of(both)
        assert loop is not None
        was_free = not any(dependence.obstacle(x, True) for x in (early, late))
        if was_free and dependence.obstacle(loop, True):
            return None
        loop = loop.with_bodies(self.fused(loop.body))
        return reducing(totals_of(both), loop)[0] if _is_small_enough(loop) else None

    def contracted(self, body: s.Body) -> s.Body:
        made = {x.memory: x for x in body if isinstance(x, s.Allocate)}
        users: dict[Symbol, list[int]] = defaultdict(list)
        for position, statement in enumerate(body if made else ()):
            for memory in filter(made.__contains__, statement.effects.reads):
                users[memory].append(position)
        statements = list(body)
        for memory, allocation in made.items():
            if (
                len(users[memory]) == 1
                and (loop := loop_of(user := statements[users[memory][0]])) is not None
            ):
                with contextlib.suppress(Illegal):
                    loop = storage.contract(
                        allocation, loop, _LOCAL_VECTORS * self.planning.machine.vector_bytes
                    )
                    statements[users[memory][0]] = reducing(
                        totals_of(user), loop.with_bodies(self.contracted(loop.body))
                    )[0]
                    del users[memory]
        return tuple(x for x in statements if not isinstance(x, s.Allocate) or x.memory in users)


def fuse_neighbours(body: s.Body, planning: Planning) -> s.Body:
    return s.rewrite_bodies(body, _Fuser(planning).fused)


def fuse_siblings(program: s.Program, planning: Planning) -> s.Program:
    body = program.body if planning.machine.gpu else tuple(_sweep_columns(program.body, planning))
    return replace(program, body=fuse_neighbours(body, planning))
