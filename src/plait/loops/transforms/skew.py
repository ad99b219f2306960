"""Tiles a time loop: each tile of rows takes many steps while it is in the cache, and tiles are independent.

A step is a series of stages, each a loop over rows. If a stage needs rows near its own, a tile can compute
fewer of them at each step, and a second phase fills the gaps between tiles. No row is computed twice.

    for t: for r: A(t, r)            for band: for phase < 2: independent for tile:
           for r: B(t, r)                for t in band: for r in rows(tile, phase, t, A): A(t, r)
                                                        for r in rows(tile, phase, t, B): B(t, r)

Each tile repeats the loop's scalar code for itself. Work on single rows, such as a boundary condition, is
a stage of one row.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from plait.ir import sizes
from plait.ir.dtypes import INT64
from plait.ir.graph import INDEX, Value
from plait.ir.sizes import Size, Symbol
from plait.loops.analysis import dependence
from plait.loops.analysis.dependence import Distance, accesses
from plait.loops.analysis.work import likely, likely_work
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Expr, Memory, Region
from plait.loops.ir.substitution import Substitution
from plait.loops.transforms import Illegal, split
from plait.loops.transforms.distribute import one_store_each

_MOST_STAGES = 24
_TILED = frozenset([s.For, s.Set, s.Store, s.If, s.Allocate, s.Swap, s.Choose, s.Reduce, s.Accumulate])


def _outside_loops(body: s.Body) -> Iterator[s.Statement]:
    for statement in body:
        yield statement
        if isinstance(statement, s.If):
            yield from _outside_loops(statement.then + statement.otherwise)


def _change_outside_loops(body: s.Body, changes: dict[s.Statement, s.Body]) -> s.Body:
    inner = functools.partial(_change_outside_loops, changes=changes)
    kept = (changes.get(x, (s.with_changed_bodies(x, inner) if isinstance(x, s.If) else x,)) for x in body)
    return tuple(itertools.chain.from_iterable(kept))


class _Pools:
    """Memories that the loop exchanges. A tile has aliases for them, and exchanges those."""

    def __init__(self, loop: s.For) -> None:
        statements = list(_outside_loops(loop.body))
        self.made = {x.memory: x for x in statements if isinstance(x, s.Allocate)}
        if not all(loop.effects.writes.isdisjoint(ex.reads_of(*x.shape)) for x in self.made.values()):
            raise Illegal("an array changes its size from step to step")
        self.pools: dict[Memory, tuple[Memory, ...]] = {}
        for swap in (x for x in statements if isinstance(x, s.Swap)):
            pool = tuple(
                dict.fromkeys(y for x in (swap.target, swap.source) for y in self.pools.get(x, (x,)))
            )
            self.pools.update(dict.fromkeys(pool, pool))
        arrays = {x.place.array for x in accesses(loop.body)}
        for memory, pool in self.pools.items():
            models = [self.made[x] for x in pool if x in self.made]
            shapes = {x.shape for x in models} | {x.shape for x in arrays if x.memory in pool}
            if (
                len(shapes) != 1
                or not models
                or (memory in loop.carries and not any(x.memory is memory for x in arrays))
            ):
                raise Illegal("an array changes its size from step to step")
            if memory not in loop.carries:
                self.made.setdefault(memory, replace(models[0], memory=memory))
        self.aliases = {x: Memory(x.dtype, "alias", choices=pool) for x, pool in self.pools.items()}
        for memory, alias in self.aliases.items():
            alias.apart.update(self.aliases[x] for x in self.pools[memory] if x is not memory)
        self.numbers = {x: ex.new_variable(INT64) for x in self.pools}
        changes: dict[s.Statement, s.Body] = {x: () for x in statements if isinstance(x, s.Allocate)}
        changes |= {x: self._exchange(x) for x in statements if isinstance(x, s.Swap)}
        renaming = Substitution()
        for memory, alias in self.aliases.items():
            renaming.rename_memory(memory, alias)
        body = _change_outside_loops(loop.body, changes)
        uses = {x: renaming.body([x]) for x in _outside_loops(body) if not isinstance(x, s.If | s.Choose)}
        self.body = _change_outside_loops(body, uses)

    def _choose(self, memory: Memory) -> s.Choose:
        return s.Choose(self.aliases[memory], ex.variable(self.numbers[memory]), self.pools[memory])

    def _exchange(self, swap: s.Swap) -> s.Body:
        numbers = self.numbers[swap.target], self.numbers[swap.source]
        return (
            s.Set(numbers, tuple(map(ex.variable, numbers[::-1]))),
            self._choose(swap.target),
            self._choose(swap.source),
        )

    def start(self) -> s.Body:
        numbers = (s.assign(self.numbers[x], ex.size(pool.index(x))) for x, pool in self.pools.items())
        return *numbers, *map(self._choose, self.pools)


class TimeTiles:
    def __init__(self, loop: s.For) -> None:
        if not loop.effects.kinds <= _TILED or loop.totals or loop.is_independent:
            raise Illegal("a step may raise an exception, or has a matmul, a library call or a `while`")
        loops = [x for x in _outside_loops(loop.body) if isinstance(x, s.For)]
        if (
            not loops
            or len(loops) > _MOST_STAGES
            or any(not x.effects.kinds.isdisjoint([s.Swap, s.Choose]) for x in loops)
        ):
            raise Illegal("a step is not a short series of array operations")
        self.loop, self._pools = loop, _Pools(loop)
        self._changing = loop.effects.writes | s.effects_of(self._pools.body).writes
        self._axes: dict[frozenset[Region], int] = {}
        self._rows = self._find_rows()
        self._written = {x for x in self._changing if isinstance(x, Region)}
        self._body = self._staged(self._pools.body)
        self.stages = [x for x in _outside_loops(self._body) if isinstance(x, s.For)]
        if self.rows not in self.stages:
            raise Illegal("the course of a step depends on the arrays")
        self._require_plain_control()
        self._find_slopes()

    def _axis_of(self, place: Expr, loop: s.For) -> int | None:
        return next((k for k, x in enumerate(place.index) if ex.stride(x, loop.index) not in (0, None)), None)

    def _find_rows(self) -> list[s.For]:
        """The loops that go down the same axes as the largest one does."""
        rows = []
        for loop in sorted(
            (x for x in _outside_loops(self._pools.body) if isinstance(x, s.For)),
            key=likely_work,
            reverse=True,
        ):
            places = [
                x.place for x in accesses(loop.body) if not x.place.memory.regions.isdisjoint(self._changing)
            ]
            axes = [(x.memory.regions, self._axis_of(x, loop)) for x in places]
            known = [self._axes[key] == axis for key, axis in axes if key in self._axes]
            if loop.is_independent and (any(known) or not known):
                rows.append(loop)
                self._axes = {key: axis for key, axis in axes if axis is not None} | self._axes
        if not rows:
            raise Illegal("a step has no independent rows")
        return rows

    def _single_row(self, group: list[s.Statement]) -> s.For:
        places = (x.place for x in accesses(group) if x.place.memory.regions in self._axes)
        rows = (x.index[axis] for x in places if (axis := self._axes[x.memory.regions]) < len(x.index))
        row = next((x for x in rows if self._changing.isdisjoint(ex.reads_of(x))), self._rows[0].start)
        return s.over(s.new_index(row + 1, row), *group)

    def _staged(self, body: s.Body) -> s.Body:
        groups: list[s.Statement | list[s.Statement]] = []
        for statement in (y for x in body for y in ((x,) if x in self._rows else one_store_each(x))):
            effects, last = statement.effects, groups[-1] if groups else None
            variables = s.effects_of(last).writes - self._written if isinstance(last, list) else frozenset()
            needed = effects.reads - s.indices_in([statement])
            if isinstance(last, list) and not variables.isdisjoint(needed) and statement not in self._rows:
                last.append(statement)
            elif isinstance(statement, s.If):
                groups.append(s.with_changed_bodies(statement, self._staged))
            elif statement in self._rows or (
                self._written.isdisjoint(effects.reads) and not effects.has_loops
            ):
                groups.append(statement)
            else:
                groups.append([statement])
        return tuple(self._single_row(x) if isinstance(x, list) else x for x in groups)

    def _require_plain_control(self) -> None:
        self._control = _change_outside_loops(self._body, dict.fromkeys(self.stages, ()))
        control = s.effects_of(self._control)
        if not self._written.isdisjoint(control.reads):
            raise Illegal("the course of a step depends on the arrays")
        for stage in self.stages:
            others = s.effects_of(x for x in self.stages if x is not stage)
            outside = control.reads.union(control.writes, self.loop.carries, others.reads - others.writes)
            if not outside.isdisjoint(stage.effects.writes - self._written):
                raise Illegal("a step computes a number from the whole of an array")
            if not self._changing.isdisjoint(ex.reads_of(stage.start, stage.stop)):
                raise Illegal("the rows differ from step to step")

    def _distances(self, in_one_step: bool) -> dict[tuple[int, int], Distance]:
        """Within a step, two aliases that are apart stay so until one is chosen again."""
        found: dict[tuple[int, int], Distance] = {}
        order = list(_outside_loops(self._body))
        aliases = {x.alias for x in order if isinstance(x, s.Choose) and in_one_step}
        for (p, first), (q, second) in itertools.combinations_with_replacement(enumerate(self.stages), 2):
            if p == q and first.extent == 1:
                continue
            steady = aliases - s.effects_of(order[order.index(first) : order.index(second)]).writes
            changing = self._changing.union(x.index for x in self.stages) - steady
            distances = [x.distance for x in dependence.dependences(first, second, changing)]
            if distances:
                least, most = min(x.least for x in distances), max(x.most for x in distances)
                if math.isinf(least) or math.isinf(most):
                    raise Illegal("a step may use rows that are far apart")
                found[p, q], found[q, p] = Distance(least, most), Distance(-most, -least)
        return found

    def _find_slopes(self) -> None:
        """Rows are numbered so that dependences are centred. A tile loses `margins` rows of each stage
        at its first step, on the left and on the right, and `slopes` more at each later step."""
        distances, count = self._distances(in_one_step=False), len(self.stages)
        within = (
            self._distances(in_one_step=True) if s.Choose in s.effects_of(self._body).kinds else distances
        )
        self._shifts: dict[int, int] = {}
        for root in range(count):
            linked = [] if root in self._shifts else [root]
            self._shifts.setdefault(root, 0)
            for p in linked:
                for q in (q for q in range(count) if q not in self._shifts and (p, q) in distances):
                    self._shifts[q] = self._shifts[p] - int(sum(distances[p, q])) // 2
                    linked.append(q)

        def reach(found: dict[tuple[int, int], Distance], sign: int) -> dict[tuple[int, int], int]:
            shifts = self._shifts
            return {(p, q): int(sign * (x[sign > 0] + shifts[q] - shifts[p])) for (p, q), x in found.items()}

        reaches = [reach(distances, sign) for sign in (1, -1)]
        self._margins: list[list[int]] = [[], []]
        for margins, near in zip(self._margins, (reach(within, sign) for sign in (1, -1))):
            for q in range(count):
                margins.append(max([0, *(margins[p] + near[p, q] for p in range(q) if (p, q) in near)]))
        self._slopes = [
            max([0, *(margins[p] + far - margins[q] for (p, q), far in each.items())])
            for margins, each in zip(self._margins, reaches)
        ]
        self.growth = sum(self._slopes)
        """How many rows a tile loses at each step."""
        self.slack = sum(map(max, self._margins)) + max([0, *(x for each in reaches for x in each.values())])
        """How many more it must have."""

    @property
    def rows(self) -> s.For:
        """The largest stage."""
        return self._rows[0]

    def _narrowed(
        self, position: int, edge: Size, length: Size, step: Size, phase: Size, ends: list[Expr]
    ) -> s.Body:
        stage, edge = self.stages[position], edge - self._shifts[position]
        left, right = (
            margins[position] + step * slope for margins, slope in zip(self._margins, self._slopes)
        )
        wanted = edge + left - phase * (left + right), edge + length - right + phase * (left + right - length)
        hints = 0, min(likely(length), likely(stage.extent))
        limits = Value(INDEX, stage.start, None, hints[0]), Value(INDEX, None, stage.stop, hints[1])
        values = (
            ex.apply("where", is_end, ex.size(own), ex.apply(clamp, ex.size(own), ex.size(x)))
            for is_end, own, clamp, x in zip(ends, (stage.start, stage.stop), ("maximum", "minimum"), wanted)
        )
        if stage.extent == 1:
            return (s.If(ex.apply("less", *values), split.iteration(stage, stage.start)),)
        return s.Set(limits, tuple(values)), replace(
            stage, start=limits[0].size, stop=limits[1].size, is_interruptible=False
        )

    def tiled(self, length: Size, steps: Size) -> s.Body:
        """Tiles of at least this many rows, that take at most so many steps at a time."""
        loop, rows, has_gaps = self.loop, self.rows, self.growth + self.slack > 0
        named: list[s.Statement] = []

        def name(size: Size) -> Size:
            if isinstance(size, int):
                return size
            named.append(s.assign(value := Value(INDEX, lower=1, hint=likely(size)), ex.size(size)))
            return value.size

        length = name(sizes.maximum(length, self.slack + self.growth + 1))
        steps = name(sizes.minimum(steps, (length - self.slack - 1) // self.growth) if self.growth else steps)
        count = name(sizes.maximum(sizes.ceil_divide(rows.extent, length), 1))
        bands = split.in_blocks(loop, steps)
        band = bands.inner
        phase, tile = s.new_index(2), s.new_index(count)
        is_gap = phase.size if has_gaps else 0
        ends = [
            ex.apply("equal", ex.size(a), ex.size(b))
            for a, b in ((tile.size, 0), (tile.size - is_gap, count - 1))
        ]
        edge = rows.start + self._shifts[self.stages.index(rows)] + tile.size * length
        step = band.index.size - band.start
        stages: dict[s.Statement, s.Body] = {
            x: self._narrowed(k, edge, length, step, is_gap, ends) for k, x in enumerate(self.stages)
        }
        own, variables = Substitution(), [x for x in loop.carries if isinstance(x, Value)]
        for variable in variables:
            own.rename(variable, Value(variable.type, variable.lower, variable.upper, variable.hint))
        carries: tuple[Symbol, ...] = (
            *map(own.names.__getitem__, variables),
            *self._pools.numbers.values(),
            *self._pools.aliases.values(),
        )
        body = s.uninterrupted(own.body(_change_outside_loops(self._body, stages)))
        start = (*(s.assign(own.names[x], ex.variable(x)) for x in variables), *self._pools.start())
        inner = replace(band, body=body, carries=carries, location=None, is_interruptible=False)
        work: s.Statement = replace(s.over(tile, *start, inner), start=is_gap)
        work = s.over(phase, work, is_independent=False) if has_gaps else work
        carries = tuple(dict.fromkeys((*loop.carries, *self._pools.pools))) if loop.carries else ()
        replay = replace(inner, body=self._replayed(loop.body), carries=carries)
        return (
            *named,
            *self._pools.made.values(),
            replace(bands, body=(work, replay) if carries else (work,), carries=carries),
        )

    def _replayed(self, body: s.Body) -> s.Body:
        """The scalar code and the exchanges alone."""
        kept = s.effects_of(self._control).writes
        dropped = (
            x
            for x in _outside_loops(body)
            if not isinstance(x, s.If | s.Swap) and not (isinstance(x, s.Set) and kept.issuperset(x.targets))
        )
        return _change_outside_loops(body, dict.fromkeys(dropped, ()))
