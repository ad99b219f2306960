"""Tiles a time loop: each tile of rows takes many steps while it is in the cache, and tiles are independent.

A step is a series of stages, each a loop over rows. If a stage needs rows near its own, a tile can compute
fewer of them at each step, and a second phase fills the gaps between tiles. No row is computed twice.

    for t: for r: A(t, r)            for band: for phase < 2: independent for tile:
           for r: B(t, r)                for t in band: for r in rows(tile, phase, t, A): A(t, r)
                                                        for r in rows(tile, phase, t, B): B(t, r)

Each tile repeats the loop's scalar code for itself. Work on single rows, such as a boundary condition, is
a stage of one row. If the edges are periodic, the rows form a ring, and its seam is one more gap.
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
from plait.loops.analysis.dependence import Dependence, Distance, accesses
from plait.loops.analysis.offsets import FARTHEST, Offsets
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
        self._offsets: dict[s.For, Offsets] = {}
        self.is_ring = False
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

    @functools.cached_property
    def _period(self) -> Size | None:
        """The length of the axis of rows, if every stage fits in it."""
        places = (x.place for x in accesses(self.rows.body) if x.is_write)
        lengths = (x.array.shape[k] for x in places if (k := self._axis_of(x, self.rows)) is not None)
        if (period := next(lengths, 0)) == 0 or not self._changing.isdisjoint(ex.reads_of(period)):
            return None
        return period if all(sizes.at_most(x.extent, period) for x in self.stages) else None

    def _nearest(
        self, link: Dependence, stages: tuple[s.For, s.For], changing: frozenset[Symbol]
    ) -> Distance:
        """Rows that seem far apart may be neighbours around the ring."""
        places, axis = (link.first.place, link.second.place), self._axes.get(link.first.place.memory.regions)
        if max(map(abs, link.distance)) <= FARTHEST or axis is None or self._period is None:
            return link.distance
        if not dependence.are_aligned(*places, changing) or axis >= len(places[0].index):
            return link.distance
        self._offsets |= {x: Offsets(x, self._period) for x in stages if x not in self._offsets}
        first, second = (self._offsets[x].of(place, axis) for x, place in zip(stages, places))
        if first is None or second is None:
            return link.distance
        self.is_ring |= first.wraps or second.wraps
        return Distance(first.least - second.most, first.most - second.least)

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
            links = dependence.dependences(first, second, changing)
            changing |= first.effects.writes | second.effects.writes
            distances = [self._nearest(x, (first, second), changing) for x in links]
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

    def _wanted(
        self, position: int, edge: Size, length: Size, step: Size, phase: Size, is_cut: Size = 1
    ) -> tuple[Size, Size]:
        """A stage's rows in the tile that starts at this edge, or in the gap around the edge."""
        edge -= self._shifts[position]
        left, right = (
            (margins[position] + step * slope) * is_cut for margins, slope in zip(self._margins, self._slopes)
        )
        return edge + left - phase * (left + right), edge + length - right + phase * (left + right - length)

    @staticmethod
    def _narrowed(stage: s.For, wanted: tuple[Size, Size], length: Size, ends: list[Expr] | None) -> s.Body:
        """`ends` says whether the stage's own ends belong to this tile."""
        hints = 0, min(likely(length), likely(stage.extent))
        limits = Value(INDEX, stage.start, None, hints[0]), Value(INDEX, None, stage.stop, hints[1])
        own = [ex.size(stage.start), ex.size(stage.stop)]
        values = [ex.apply(clamp, x, ex.size(y)) for clamp, x, y in zip(("maximum", "minimum"), own, wanted)]
        values = [ex.apply("where", *choice) for choice in zip(ends, own, values)] if ends else values
        if stage.extent == 1:
            return (s.If(ex.apply("less", *values), split.iteration(stage, stage.start)),)
        return s.Set(limits, tuple(values)), replace(
            stage, start=limits[0].size, stop=limits[1].size, is_interruptible=False
        )

    def _around_the_ring(self, stage: s.For, wanted: tuple[Size, Size], length: Size, period: Size) -> s.Body:
        """The rows up to the seam, and then those beyond it."""
        first, count, lap = Value(INDEX, hint=0), Value(INDEX, hint=likely(length)), s.new_index(2)
        values = stage.start + (wanted[0] - stage.start) % period, wanted[1] - wanted[0]
        start = first.size - lap.size * period
        piece = self._narrowed(stage, (start, start + count.size), length, None)
        return s.Set((first, count), tuple(map(ex.size, values))), s.over(lap, *piece, is_independent=False)

    def tiled(self, length: Size, steps: Size) -> s.Body:
        """Tiles of at least this many rows, that take at most so many steps at a time."""
        loop, rows, has_gaps = self.loop, self.rows, self.growth + self.slack > 0
        period = self._period if self.is_ring else None
        named: list[s.Statement] = []

        def name(size: Size) -> Size:
            if isinstance(size, int):
                return size
            named.append(s.assign(value := Value(INDEX, lower=1, hint=likely(size)), ex.size(size)))
            return value.size

        thinnest = self.slack + self.growth + 1
        length = name(sizes.maximum(length, thinnest))
        if period is None:
            count = name(sizes.maximum(sizes.ceil_divide(rows.extent, length), 1))
        else:  # the last tile has both slopes, so it cannot be a remnant
            count = name(
                sizes.maximum(sizes.minimum(sizes.ceil_divide(period, length), period // thinnest), 1)
            )
            length = name(sizes.maximum(period // count, 1))
        most_steps = sizes.maximum((length - self.slack - 1) // self.growth, 1) if self.growth else steps
        steps = name(sizes.minimum(steps, most_steps))
        bands = split.in_blocks(loop, steps)
        band = bands.inner
        phase, tile = s.new_index(2), s.new_index(count)
        is_gap = phase.size if has_gaps else 0
        ends = [
            ex.apply("equal", ex.size(a), ex.size(b))
            for a, b in ((tile.size, 0), (tile.size - is_gap, count - 1))
        ]
        first = rows.start + self._shifts[self.stages.index(rows)]
        step = band.index.size - band.start
        stages: dict[s.Statement, s.Body] = {}
        for k, stage in enumerate(self.stages):
            if period is None:
                stages[stage] = self._narrowed(
                    stage, self._wanted(k, first + tile.size * length, length, step, is_gap), length, ends
                )
            else:
                edge, following = (first + x * period // count for x in (tile.size, tile.size + 1))
                is_cut = sizes.minimum(period // thinnest, 1)  # or else one tile is the whole ring
                wanted = self._wanted(k, edge, following - edge, step, is_gap, is_cut)
                stages[stage] = self._around_the_ring(stage, wanted, length, period)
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
        work: s.Statement = replace(s.over(tile, *start, inner), start=is_gap if period is None else 0)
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
