"""Makes a sequential loop use its data again while that is still in registers, or else in the cache.

Before                                 After
    for k: for j: y[j] += a[k] * b[k, j]   for band: for j: v = y[j]
                                               for k in band: v += a[k] * b[k, j]
                                               y[j] = v
    for t: (loops over all the rows)       for band: for tile: for t in band: (loops over the tile's rows)
"""

from __future__ import annotations

import contextlib
import functools
from dataclasses import replace

from plait.ir import sizes
from plait.ir.machine import Planning
from plait.ir.sizes import Size
from plait.loops.analysis import work
from plait.loops.analysis.dependence import accesses
from plait.loops.analysis.work import likely, likely_work
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Expr
from plait.loops.schedule.siblings import fuse_neighbours, lies_across
from plait.loops.transforms import Illegal, split, stopping, storage
from plait.loops.transforms.reorder import interchange, sink
from plait.loops.transforms.skew import TimeTiles

_FEWEST_STEPS = 3
_LONGEST_STEP = 24  # a longer chain of operations would leave the CPU waiting
_SHORTEST_BAND = 16
_FEWEST_IN_A_TILE = 512  # elements; fewer would not repay the start of a loop
_FEWEST_STRIDED = 32


def _promoted(loop: s.For) -> s.Body:
    """With each element that it keeps storing to in a variable, where that is legal."""
    for place in storage.steady_places(loop):
        with contextlib.suppress(Illegal):
            body = storage.promote(loop, place)
            return s.rewrite(
                body, lambda x: _promoted(x) if isinstance(x, s.For) and x.index is loop.index else None
            )
    return (loop,)


def _usual_stride(place: Expr, loop: s.For) -> Size | None:
    """An index that is clamped or wrapped moves along its axis, except at the ends."""
    if (step := ex.stride(place.position, loop.index)) is not None or any(
        x.op == "load" for x in ex.walk(place.inputs)
    ):
        return step
    return sizes.total(x for x, k in zip(place.array.strides, place.index) if loop.index in ex.reads_of(k))


class _Reuse:
    def __init__(self, planning: Planning) -> None:
        self.planning, self.machine = planning, planning.machine
        self.has_reordered = False

    def band(self, loop: s.For) -> Size:
        """As many steps as are not too long to wait for."""
        each = sizes.maximum(sizes.total(map(work.work, work.own_loops(loop.body))), 1)
        if not loop.effects.writes.isdisjoint(ex.reads_of(each)):
            each = sizes.estimate(each)
        return sizes.maximum(self.machine.uninterrupted_work // each, _SHORTEST_BAND)

    def steps_in_registers(self, loop: s.For, nest: list[s.For]) -> Size | None:
        """None for all. Each step may stream other rows, and the prefetcher follows only so many."""
        loads = (x.place for x in accesses(nest[-1].body) if nest[-1].index in x.place.reads)
        rows = [x for x in loads if ex.stride(x.position, loop.index) not in (0, 1, -1)]
        row_bytes = sizes.estimate(*(x.extent for x in nest)) * sum(x.dtype.itemsize for x in rows)
        if not rows:
            return self.band(loop) if loop.effects.writes_seen else None
        level2 = self.machine.level2_bytes
        # A thread's part may fit the cache, and yet be met only once.
        is_cached = row_bytes * likely(loop.extent) <= level2 and all(
            work.likely_bytes(x.array) <= 2 * level2 for x in rows
        )
        if is_cached or row_bytes <= 8 * self.machine.line_bytes:
            return 8 * self.machine.streams
        return max(self.machine.streams // (2 * len(rows)), 2)

    def in_registers(self, loop: s.For) -> s.Body:
        if not loop.effects.kinds <= {s.For, s.Set, s.Store, s.If} or loop.carries:
            raise Illegal("a step does more than update elements")
        nest = s.perfect_nest(sunk := sink(loop))[1:]
        stores = {x.place for x in s.flattened(nest[-1].body) if isinstance(x, s.Store)}
        is_plain = all(x.is_independent for x in nest) and nest[-1].is_leaf
        if not is_plain or not stores <= set(storage.steady_places(sunk.with_bodies(nest[-1].body))):
            raise Illegal("its steps store to different places")
        if any(ex.stride(x.position, nest[-1].index) not in (1, -1) for x in stores):
            raise Illegal("its elements do not lie side by side")
        length = self.steps_in_registers(loop, nest)
        bands = (
            [] if length is None or sizes.at_most(loop.extent, length) else [split.in_blocks(sunk, length)]
        )
        steps, outer = bands[0].inner if bands else sunk, list[s.For]()
        for _ in nest:
            outer.append(interchange(steps))
            steps = outer[-1].inner
        body = _promoted(steps)
        (kept,) = (x for x in s.counted_loops(body))
        if s.Store in kept.effects.kinds or not all(x.is_independent for x in outer):
            raise Illegal("a step uses elements that other steps store")
        try:
            settling = stopping.stop_when_settled(kept)
            body = s.rewrite(body, lambda x: settling if x is kept else None)
        except Illegal:
            if work.step_cost(kept) > _LONGEST_STEP:
                raise Illegal("a step is too long") from None
        body = s.nested([*bands, *outer], body)
        if length is not None or work.most_work(loop) <= self.machine.uninterrupted_work:
            return body
        return s.rewrite(
            body, lambda x: [replace(x, is_interruptible=True)] if isinstance(x, s.Loop) else None
        )

    def row_bytes(self, tiles: TimeTiles) -> tuple[int, bool]:
        """What a step touches for each row, and whether that is mostly in long steps."""
        line = self.machine.line_bytes
        largest: dict[object, tuple[int, bool]] = {}
        for stage in (x for x in tiles.stages if x.extent != 1):
            loops = s.counted_loops([stage])
            for place in (x.place for x in accesses(stage.body) if stage.index in x.place.reads):
                moving = [x for x in loops if x.index in place.reads]
                steps = (_usual_stride(place, x) for x in moving)
                step = min((abs(x) for x in steps if isinstance(x, int)), default=line) * place.dtype.itemsize
                is_strided, each = step >= line, min(step, line) * len(place.memory.choices)
                found = each * sizes.estimate(*(x.extent for x in moving if x is not stage)), is_strided
                largest[place.memory.regions] = max(largest.get(place.memory.regions, found), found)
        strided = sum(nbytes for nbytes, is_strided in largest.values() if is_strided)
        total = max(sum(nbytes for nbytes, _ in largest.values()), 1)
        return total, 2 * strided > total

    def in_tiles(self, loop: s.For, may_use_threads: bool) -> s.Body:
        machine, total = self.machine, likely_work(loop)
        if total < 4 * machine.launch_work:
            raise Illegal("")
        tiles = TimeTiles(loop)
        rows, (row_bytes, is_strided) = likely(tiles.rows.extent), self.row_bytes(tiles)
        elements = max(
            likely_work(tiles.rows) // rows // work.step_cost(s.counted_loops([tiles.rows])[-1]), 1
        )
        fewest = min(_FEWEST_STRIDED if is_strided else _FEWEST_IN_A_TILE, machine.level1_bytes // 8)
        fewest = max(-(-fewest // elements), machine.vector_bytes // 2 if lies_across(tiles.rows) else 1)
        is_cached = rows * row_bytes <= (machine.level1_bytes if is_strided else machine.level2_bytes // 2)
        if is_cached and not may_use_threads:
            raise Illegal("")
        shortest = max(tiles.slack + tiles.growth * 2 * _FEWEST_STEPS + 1, fewest // 2)
        fitting = 0 if is_strided else machine.level1_bytes * 3 // 4 // row_bytes
        if tiles.growth and fitting < _SHORTEST_BAND * tiles.growth + fewest:
            fitting = machine.level2_bytes // 2 // row_bytes
        count = max(-(-rows // max(fitting, fewest, shortest)), 2)
        length = max(-(-rows // (count + count % 2)), shortest)
        if 2 * shortest > rows + 1 or (tiles.growth and length * row_bytes > 8 * machine.level2_bytes):
            raise Illegal("a tile of rows would be too thin, or too large for the cache")
        steps = likely(loop.extent)
        if tiles.growth:
            steps = min(steps, (length - tiles.slack - 1) // tiles.growth)
        if is_cached and total // likely(loop.extent) * steps < 4 * machine.launch_work:
            raise Illegal("")
        shared = sizes.ceil_divide(tiles.rows.extent, ex.THREADS.size) if may_use_threads else length
        return tiles.tiled(sizes.maximum(sizes.minimum(length, shared), shortest), self.band(loop))

    def loop(self, loop: s.For, may_use_threads: bool) -> s.Body | None:
        if loop.is_independent or likely(loop.extent) < _FEWEST_STEPS:
            return None
        if loop.is_leaf:
            return None
        with contextlib.suppress(Illegal):
            body, self.has_reordered = self.in_registers(loop), True
            return body
        try:
            return self.in_tiles(loop, may_use_threads)
        except Illegal as reason:
            if str(reason) and any(
                isinstance(x, s.For) and x.location is None for x in work.own_loops(loop.body)
            ):
                self.planning.decline("tiling in time", loop.location, reason)
        return None

    def body(self, body: s.Body, may_use_threads: bool = True) -> s.Body:
        done: list[s.Statement] = []
        for statement in body:
            if not statement.effects.has_loops:
                done.append(statement)
                continue
            if isinstance(statement, s.For) and (better := self.loop(statement, may_use_threads)):
                done += better
                continue
            is_shared = (
                isinstance(statement, s.For) and statement.is_independent and likely(statement.extent) > 1
            )
            inside = functools.partial(self.body, may_use_threads=may_use_threads and not is_shared)
            statement = s.with_changed_bodies(statement, inside)
            if isinstance(statement, s.For) and statement.is_leaf and not statement.is_independent:
                done += _promoted(_brief(statement))
            else:
                done.append(statement)
        return tuple(done)


def _brief(loop: s.For) -> s.For:
    """A loop of scalars that walks along an array soon ends."""
    places = (x.place for x in accesses(x for x in loop.body if not x.bodies))
    walks = any(isinstance(step := ex.stride(y, loop.index), int) and step for x in places for y in x.index)
    return replace(loop, is_interruptible=False) if walks and s.Call not in loop.effects.kinds else loop


def reuse_data(program: s.Program, planning: Planning) -> s.Program:
    """The loops that this leaves may fuse with those that fill and empty their arrays."""
    reuse = _Reuse(planning)
    body = reuse.body(program.body)
    return replace(program, body=fuse_neighbours(body, planning) if reuse.has_reordered else body)
