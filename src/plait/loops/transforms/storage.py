"""Keeps less in memory: an element in a variable, or one row of an array in place of all of it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace

from plait.ir import sizes
from plait.ir.graph import Value
from plait.loops.analysis import dependence
from plait.loops.analysis.dependence import accesses
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Expr, Memory
from plait.loops.ir.substitution import Substitution
from plait.loops.transforms import Illegal

_MOVING_MEMORY = frozenset([s.Swap, s.Choose, s.Matmul, s.Call, s.Reserve, s.Capacity])
_MOST_VARIABLES = 4


class _Redirection(Substitution):
    def __init__(self, memory: Memory, moved: Callable[[Expr], Expr]) -> None:
        super().__init__()
        self._memory, self._moved = memory, moved
        self.touched.add(memory)

    def changed(self, old: Expr) -> Expr:
        new = super().changed(old)
        return self._moved(new) if old.op == "load" and old.memory is self._memory else new


def redirected(body: s.Body, memory: Memory, moved: Callable[[Expr], Expr]) -> s.Body:
    """With each access to the memory made at another place."""
    return _Redirection(memory, moved).body(body)


def held_in(variable: Value, place: Expr, body: s.Body) -> s.Body:
    """With the variable in place of an element."""

    def set_instead(x: s.Statement) -> list[s.Statement] | None:
        if isinstance(x, s.Loop) and variable in x.effects.writes:
            in_order = replace(x, is_independent=False) if isinstance(x, s.For) else x
            return [replace(in_order, carries=(*x.carries, variable))]
        return (
            [s.assign(variable, x.stored, x.lines)] if isinstance(x, s.Store) and x.place is place else None
        )

    return Substitution(exprs={place: ex.variable(variable)}).body(s.rewrite(body, set_instead))


def steady_places(loop: s.For) -> list[Expr]:
    """Those that every iteration would store to alike."""
    changing = loop.effects.writes
    stored = dict.fromkeys(x.place for x in s.flattened(loop.body) if isinstance(x, s.Store))
    return [
        x
        for x in stored
        if x.memory not in changing and changing.isdisjoint(ex.reads_of(x.position, *x.index))
    ]


def _is_in_range(place: Expr) -> bool:
    return all(
        sizes.at_most(0, x) and sizes.at_most(x + 1, n) for x, n in zip(place.index, place.array.shape)
    )


def promote(loop: s.For, place: Expr) -> s.Body:
    """for k: y[j] = y[j] + a[k]            v = y[j];  for k: v = v + a[k];  y[j] = v"""
    effects, is_seen = loop.effects, any(x.is_seen for x in place.memory.regions)
    if place not in steady_places(loop) or not _MOVING_MEMORY.isdisjoint(effects.kinds):
        raise Illegal("the place changes")
    if is_seen and (effects.may_fail or loop.is_interruptible):
        raise Illegal("the caller may look at it before the loop ends")
    if any(
        x.place is not place and dependence.may_meet(place, x.place, effects.writes)
        for x in accesses(loop.body)
    ):
        raise Illegal("the element has another name")
    is_sure = not effects.may_fail and any(isinstance(x, s.Store) and x.place is place for x in loop.body)
    if not is_sure and not _is_in_range(place):
        raise Illegal("the element may not exist")
    variable = ex.new_variable(place.dtype)
    body = (s.assign(variable, place), *held_in(variable, place, (replace(loop, is_independent=False),)))
    body = (*body, s.Store(place, ex.variable(variable), lines=s.lines_in(loop.body)))
    if sizes.at_most(1, loop.extent) or _is_in_range(place):
        return body
    # Without iterations, the indices may be anything.
    return (s.If(ex.apply("less", ex.size(loop.start), ex.size(loop.stop)), body),)


def contract(made: s.Allocate, loop: s.For, local_bytes: int = 0) -> s.For:
    """For memory that only this loop uses. If what is left is small, it becomes local.

    allocate t[n, m];  for i: ... t[i, j] ...            for i: allocate t[m]; ... t[j] ...
    """
    memory, own = made.memory, loop.effects.writes - {loop.index}
    movers = (x for x in s.flattened(loop.body) if type(x) in _MOVING_MEMORY)
    places = [x.place for x in accesses(loop.body) if x.place.memory is memory]
    if (
        not places
        or any(memory in s.memories(x) for x in movers)
        or any(x.array != made.array for x in places)
    ):
        raise Illegal("the memory is used as a whole")
    for axis, index in enumerate(places[0].index):
        is_own = ex.stride(index, loop.index) in (1, -1) and own.isdisjoint(ex.reads_of(index))
        if is_own and all(x.index[axis] == index for x in places):
            break
    else:
        raise Illegal("an iteration uses what another one has stored")
    shape = made.shape[:axis] + made.shape[axis + 1 :]
    is_small = all(isinstance(n, int) for n in shape) and sizes.at_most(
        sizes.product(shape) * memory.dtype.itemsize, local_bytes
    )
    row = replace(made, memory=Memory(memory.dtype, "local" if is_small else "work"), shape=shape, reason="")
    body = redirected(loop.body, memory, lambda x: row.array.at(*x.index[:axis], *x.index[axis + 1 :]))
    with contextlib.suppress(Illegal):
        return loop.with_bodies(_in_variables(row.memory, body))
    return loop.with_bodies((row, *body))


def _in_variables(memory: Memory, body: s.Body) -> s.Body:
    """For memory that is used at a few fixed places, each of which is stored to first."""
    places = dict.fromkeys(x.place for x in accesses(body) if x.place.memory is memory)
    if len(places) > _MOST_VARIABLES or not all(isinstance(x.position, int) for x in places):
        raise Illegal("its places are not fixed")
    for place in places:
        first = next(x for x in body if place in s.expressions([x]))
        if not isinstance(first, s.Store) or first.place is not place or place in ex.walk([first.stored]):
            raise Illegal("an element may be used before it is set")
        body = held_in(ex.new_variable(memory.dtype), place, body)
    return body


def hoist_allocations(loop: s.For, line_bytes: int) -> s.Body:
    """Each thread of a threaded loop gets a part of the memory, in cache lines of its own.

    threaded for i: allocate t[m]; B            allocate t[threads, m];  threaded for i: B
    """
    if not _MOVING_MEMORY.isdisjoint(loop.effects.kinds - {s.Choose}):
        raise Illegal("it moves memory")
    if any(x.is_threaded for x in s.counted_loops(loop.body)):
        raise Illegal("it has threads of its own")
    made = [x for x in s.flattened(loop.body) if isinstance(x, s.Allocate) and x.memory.space != "local"]
    chosen = {y for x in s.flattened(loop.body) if isinstance(x, s.Choose) for y in x.choices}
    if not all(
        loop.effects.writes.isdisjoint(ex.reads_of(*x.shape)) and x.memory not in chosen for x in made
    ):
        raise Illegal("the size of its memory changes")
    body = s.rewrite(loop.body, lambda x: () if x in made else None)
    made = list({x.memory: x for x in made}.values())
    for position, allocation in enumerate(made if loop.is_threaded else ()):
        line = max(line_bytes // allocation.memory.dtype.itemsize, 1)
        pitch = (sizes.ceil_divide(sizes.product(allocation.shape), line) + 1) * line
        made[position] = replace(allocation, shape=(ex.THREADS.size, pitch))

        def moved(place: Expr, offset: sizes.Size = ex.THREAD.size * pitch) -> Expr:
            return place.array._replace(offset=place.array.offset + offset).at(*place.index)

        body = redirected(body, allocation.memory, moved)
    return *made, loop.with_bodies(body)
