"""Stores an array with its axes in another order if vectors keep being gathered from down its columns.

Before                                 After
    for k: for j: ... a[j, k] ...          allocate t, by columns;  for j, k: t[j, k] = a[j, k]
                                           for k: for j: ... t[j, k] ...

An array that a loop does not write is copied. One of the program's own is laid out that way from the start.
One that is walked both ways, and seldom written, is kept in both orders.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from plait.ir import maps, sizes
from plait.ir.machine import Planning
from plait.ir.sizes import Size
from plait.loops.analysis import dependence, work
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Array, Expr, Memory
from plait.loops.schedule.lane_choice import LaneChoice
from plait.loops.schedule.nests import order_nests
from plait.loops.transforms import layout
from plait.loops.transforms.fuse import loop_of

_REPAYING_VISITS = 3  # of each element: a transposed copy costs a strided pass and fresh memory
_OWN_VISITS = 1  # the same for an array that needs no copy
_WORTH_A_COPY = 1.2  # times as fast
_REASON = "loops walk down its columns"
Votes = dict[Array, dict[int, Size]]
"""For each array, how many of its elements are visited by vectors that lie along each axis."""


def _has_columns(statement: s.Statement) -> bool:
    """Whether an independent loop may take long steps."""
    loops = [x for x in s.counted_loops([statement]) if x.is_independent]
    leaves = [x for x in loops if not any(y is not x and y in loops for y in s.flattened([x]))]
    return any(
        len(place.index) > 1 and ex.stride(place.position, loop.index) not in (0, 1, -1, None)
        for loop in leaves
        for place, _, _ in dependence.accesses(loop.body)
    )


def _repeats_elements(array: Array) -> bool:
    """Whether it may be a broadcast or overlapping windows, of which a copy could be of any size."""
    steps = [sizes.maximum(x, -x) for x in array.strides]
    spans = [*(step * extent for step, extent in zip(steps[1:], array.shape[1:])), 1]
    return array.strides != maps.c_strides(array.shape) and not all(map(sizes.at_most, spans, steps))


class _Layouts:
    def __init__(self, program: s.Program, planning: Planning) -> None:
        written = s.effects_of(program.body).writes
        given = (x for x in (*written, *(x.memory for _, x in program.params if x)) if isinstance(x, Memory))
        fixed = {x for x in given if x.space in ("argument", "alias") and not written.isdisjoint(x.regions)}
        self.planning, self.choice = planning, LaneChoice(planning, has_sums=False, fixed=fixed)
        self.as_laid_out = LaneChoice(planning, has_sums=False)

    def has_lanes(self, loop: s.For) -> bool:
        """A long dot product is about as quick along its terms, and then needs no copy."""
        if (best := self.choice.best(loop))[1] == 1:
            return False
        time, lanes = self.as_laid_out.best(loop)
        return lanes > 1 or time > _WORTH_A_COPY * best[0]

    def visits(
        self, body: s.Body, runs: Size, vector: s.For | None
    ) -> Iterator[tuple[Expr, int | None, Size]]:
        for place in (x for x in work.own_expressions(body) if x.op == "load" and len(x.index) > 1):
            moving = [k for k, x in enumerate(place.index) if vector and vector.index in ex.reads_of(x)]
            yield place, moving[-1] if moving and not place.inputs else None, runs
        for loop in (x for x in work.own_loops(body) if isinstance(x, s.Loop)):
            count = self.planning.likely(loop.extent) if isinstance(loop, s.For) else work.TYPICAL_STEPS
            chosen = loop if isinstance(loop, s.For) and not vector and self.has_lanes(loop) else vector
            yield from self.visits(loop.body, runs * count, chosen)

    def votes(self, body: s.Body) -> Votes:
        votes: Votes = defaultdict(lambda: defaultdict(int))
        for place, axis, count in self.visits(body, 1, None):
            if axis is not None:
                votes[place.array][axis] += count
        return votes

    def better_axis(self, array: Array, counts: dict[int, Size], visits: int) -> int | None:
        """The accesses that like it as it is must use the new order too."""
        last = min(range(len(array.shape)), key=lambda k: (array.strides[k] not in (1, -1), -k))
        axis = max(counts, key=lambda k: work.likely(counts[k]))
        if axis == last or array.shape[last] == 1 or array.memory.space in ("local", "alias"):
            return None
        gain = (
            counts[axis]
            - counts.get(last, 0)
            - visits * sizes.product(map(self.planning.likely, array.shape))
        )
        return axis if self.planning.reaches(0, gain) else None

    def copied(self, array: Array, axis: int, statement: s.Statement) -> tuple[Array, s.Body]:
        """A twin with that axis last, and the statements that make it."""
        line = max(self.planning.machine.line_bytes // array.memory.dtype.itemsize, 1)
        is_long = work.likely(array.shape[axis]) >= 4 * line
        twin = layout.with_axis_last(
            array, axis, Memory(array.memory.dtype, "scratch"), line if is_long else 1
        )
        pitch = min((x for k, x in enumerate(twin.strides) if k != axis), key=work.likely)
        shape, lines = (*array.shape[:axis], pitch, *array.shape[axis + 1 :]), s.lines_in([statement])[:1]
        return twin, (
            s.Allocate(twin.memory, shape, _REASON, lines=lines),
            *layout.copy(twin, array, axis, lines),
        )

    def column_loads(self, array: Array, statement: s.Statement) -> tuple[int, list[Expr]] | None:
        """The axis and the loads that would repay a second copy of every store."""
        stores = [
            x for x in s.flattened([statement]) if isinstance(x, s.Store) and x.place.memory is array.memory
        ]
        others = (
            x.place.memory for x in dependence.accesses([statement]) if x.place.memory is not array.memory
        )
        if (
            len(array.shape) != 2
            or any(x.combine for x in stores)
            or any(x.regions & array.memory.regions for x in others)
        ):
            return None
        stored, axis = {x.place for x in stores}, int(array.strides[0] in (1, -1))
        visits = [x for x in self.visits((statement,), 1, None) if x[0].memory is array.memory]
        loads = [(place, count) for place, along, count in visits if along == axis and place not in stored]
        cost = sizes.total(count for place, _, count in visits if place in stored)
        cost += sizes.product(map(self.planning.likely, array.shape))
        is_repaid = loads and self.planning.reaches(
            0, sizes.total(x for _, x in loads) - _REPAYING_VISITS * cost
        )
        return (axis, [place for place, _ in loads]) if is_repaid else None

    def with_twins(self, statement: s.Statement) -> s.Body:
        made: s.Body = ()
        movable = _only_indexed((statement,))
        for array, counts in self.votes((statement,)).items():
            own, writes = {array.memory, *ex.reads_of(*array.shape)}, statement.effects.writes
            if not writes.isdisjoint(own) or array not in movable or _repeats_elements(array):
                continue
            if writes.isdisjoint(array.memory.regions):
                if (axis := self.better_axis(array, counts, _REPAYING_VISITS)) is not None:
                    twin, copying = self.copied(array, axis, statement)
                    made, (statement,) = made + copying, layout.moved((statement,), array, twin)
            elif array.memory.space not in ("local", "alias") and (
                found := self.column_loads(array, statement)
            ):
                twin, copying = self.copied(array, found[0], statement)
                made, (statement,) = made + copying, layout.mirrored((statement,), array, twin, found[1])
        return *made, statement

    def with_copies(self, body: s.Body) -> s.Body:
        done: list[s.Statement] = []
        for statement in body:
            if statement.effects.has_loops and _has_columns(statement):
                *made, statement = [statement] if isinstance(statement, s.If) else self.with_twins(statement)
                if (loop := loop_of(statement)) is None or not loop.is_independent:
                    statement = s.with_changed_bodies(statement, self.with_copies)
                done += made
            done.append(statement)
        return tuple(done)

    def relaid(self, body: s.Body) -> s.Body:
        movable = _only_indexed(body)
        for array, counts in self.votes(body).items():
            space = array.memory.space
            is_given = space == "result" and array.memory not in s.effects_of(body).writes
            if not (space == "scratch" or is_given) or array not in movable:
                continue
            if (axis := self.better_axis(array, counts, _OWN_VISITS * (1 + (space == "result")))) is None:
                continue
            twin = layout.with_axis_last(
                array, axis, array.memory if space == "scratch" else Memory(array.memory.dtype, "scratch")
            )
            body = layout.moved(body, array, twin)
            if space == "result":
                made = s.Allocate(twin.memory, array.shape, _REASON, lines=s.lines_in(body)[-1:])
                body = made, *body, *layout.copy(array, twin, len(array.shape) - 1, made.lines)
        return body


def _only_indexed(body: s.Body) -> set[Array]:
    """Those whose memory the statements know as that array alone, and only element by element."""
    whole = (x for x in s.flattened(body) if isinstance(x, s.Swap | s.Choose | s.Call | s.Matmul | s.Reserve))
    arrays, fixed = (
        {x.place.array for x in dependence.accesses(body)},
        {y for x in whole for y in s.memories(x)},
    )
    names = Counter(x.memory for x in arrays)
    return {x for x in arrays if names[x.memory] == 1 and x.memory not in fixed}


def choose_layouts(program: s.Program, planning: Planning) -> s.Program:
    users = (x for x in s.flattened(program.body) if isinstance(x, s.Loop) and x.location is not None)
    if not any(map(_has_columns, users)):
        return program
    layouts = _Layouts(program, planning)
    return replace(program, body=order_nests(layouts.with_copies(layouts.relaid(program.body)), planning))
