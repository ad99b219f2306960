"""Cuts into bands the statements that would otherwise pass more data to each other than the cache holds.

Before                                 After
    for i: t[i] = f(x[i])                  for band: (t for the band and one more row);  (y for the band)
    for i: y[i] = t[i + 1] - t[i]

Sums that may be reordered are left alone, so that their rounding does not rest on these estimates.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from plait.ir import memos
from plait.ir.machine import Machine, Planning
from plait.ir.sizes import Shape, Symbol
from plait.loops.analysis import work
from plait.loops.analysis.dependence import accesses
from plait.loops.analysis.work import likely, likely_bytes
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Region
from plait.loops.schedule.lane_choice import has_rounded_sums
from plait.loops.schedule.siblings import fuse_neighbours
from plait.loops.transforms import Illegal, split
from plait.loops.transforms.bands import Bands, only_fills_arrays
from plait.loops.transforms.distribute import one_store_each

_MOST_STATEMENTS = 16
_FEWEST_BANDS = 8  # so that threads can share them evenly
_ROWS_FOR_EACH_OF_THE_HALO = 4


def _candidates(statement: s.Statement) -> list[s.For]:
    """The outermost independent loops of its largest nest."""
    if isinstance(statement, s.For) and statement.is_independent:
        return s.perfect_nest(statement)[:2]
    inner = [x for body in statement.bodies for x in work.own_loops(body)]
    return _candidates(max(inner, key=work.likely_work)) if inner else []


def can_be_banded(statement: s.Statement) -> bool:
    return only_fills_arrays(statement) and not has_rounded_sums(statement)


@memos.latest(4 * _MOST_STATEMENTS)
def _pointwise_shape(statement: s.Statement) -> Shape | None:
    """That of a nest in which each iteration keeps to its own elements."""
    if not isinstance(statement, s.For) or not (nest := s.perfect_nest(statement))[-1].is_leaf:
        return None
    own, changing = {x.index.size for x in nest}, statement.effects.writes
    places = (
        x.place for x in accesses(nest[-1].body) if not changing.isdisjoint(ex.reads_of(*x.place.index))
    )
    return tuple(x.extent for x in nest) if all({*x.index} - {0} == own for x in places) else None


def _connected_counts(run: s.Body) -> Iterator[int]:
    """How many of the last statements may be taken, so that what they write ties them all together.

    Pointwise nests of one shape are left to plain fusion.
    """
    written, shapes = set[Symbol](), set[object]()
    touched: list[frozenset[Symbol]] = []
    for count, statement in enumerate(reversed(run), 1):
        if isinstance(statement, s.Allocate):
            continue
        written.update(x for x in statement.effects.writes if isinstance(x, Region))
        touched.append(statement.effects.reads | statement.effects.writes)
        shapes.add(_pointwise_shape(statement))
        if len(shapes) == 1 and None not in shapes:
            continue
        reached, rest = written & touched[0], touched[1:]
        while tied := [x for x in rest if not reached.isdisjoint(x)]:
            reached, rest = reached.union(*(written & x for x in tied)), [x for x in rest if x not in tied]
        if count > 1 and not rest:
            yield count


class _Banding:
    def __init__(self, planning: Planning) -> None:
        self.planning, self.machine = planning, planning.machine
        self.has_changed = False

    def length(self, bands: Bands) -> int:
        """As many rows as fit the cache, but enough to fill vectors and to repay the halo."""
        places = {
            x.place.memory: x.place
            for loop in bands.loops
            for x in accesses(loop.body)
            if loop.index in x.place.reads
        }
        rows, vector = likely(bands.rows.extent), self.machine.vector_bytes
        row_bytes = max(sum(likely_bytes(x.array) for x in places.values()) // rows, 1)
        is_contiguous = any(array.strides[axis] == 1 for array, axis in bands.arrays.values())
        has_lanes = [x for x in bands.loops if x.is_leaf]
        if any(any(split.edges(x)) for x in has_lanes):
            raise Illegal("the ends of a band are not those of its loop")
        grain = vector if is_contiguous else vector // 4 if has_lanes else 1
        fitting = min(self.machine.level2_bytes // 2 // row_bytes, -(-rows // _FEWEST_BANDS))
        length = -(-max(fitting, _ROWS_FOR_EACH_OF_THE_HALO * bands.halo, 1) // grain) * grain
        if 2 * length > rows or length * row_bytes > 4 * self.machine.level2_bytes:
            raise Illegal("a band would be too large")
        return length

    def gain(self, bands: Bands) -> int:
        """The bytes that no longer go through memory, if plain fusion could not spare them."""
        loops = [x for x in bands.body if not isinstance(x, s.Allocate)]
        users = Counter(y for x in loops for y in s.memories(x) if y in bands.arrays)
        is_plain = (
            not bands.halo
            and all(x in bands.loops for x in loops)
            and len({x.extent for x in bands.loops}) == 1
        )
        passed = (
            likely_bytes(bands.arrays[x][0]) * (count - 1 + (x in bands.own)) for x, count in users.items()
        )
        return 0 if is_plain or len(loops) < 2 else sum(passed)

    def best(self, run: s.Body, needed: frozenset[Symbol]) -> tuple[int, s.Body] | None:
        """How many of the last statements are better in bands, and what they become."""
        found: list[tuple[int, int, Bands, int]] = []
        least, counts = 4 * self.machine.level2_bytes, list(_connected_counts(run))
        for rows in _candidates(run[-1]):
            for count in counts:
                group, earlier = run[-count:], s.effects_of(run[:-count])
                made = [
                    x for x in run[:-count] if isinstance(x, s.Allocate) and x.memory not in earlier.reads
                ]
                made = [x for x in made if x.memory in s.effects_of(group).reads]
                dead = {x.memory for x in (*made, *group) if isinstance(x, s.Allocate)} - needed
                with contextlib.suppress(Illegal):
                    bands = Bands((*made, *group), rows, dead)
                    if (gain := self.gain(bands)) >= least and can_be_reordered(group, self.machine):
                        found.append((gain, count, bands, self.length(bands)))
        if not found:
            return None
        _, count, bands, length = max(found, key=lambda x: x[0])
        body = bands.banded(length)
        kept = [x for x in run[:-count] if x not in bands.body]
        return len(kept), (*kept, *(s.uninterrupted(body) if s.effects_of(body).writes_seen else body))

    def run(self, run: s.Body, is_read_later: Callable[[Symbol], bool]) -> s.Body:
        """For statements that can all be part of bands. It is the same tuple if none is."""
        made = [x for x in run if isinstance(x, s.Allocate)]
        if sum(likely_bytes(x.array) for x in made) < self.machine.level2_bytes:
            return run
        needed = frozenset[Symbol](x.memory for x in made if is_read_later(x.memory))
        pending = tuple(y for x in run for y in one_store_each(x))
        done, is_changed = list[s.Statement](), False
        while pending:
            head, tail = pending[:-_MOST_STATEMENTS], pending[-_MOST_STATEMENTS:]
            others = [x.effects.reads for x in (*done, *head) if not isinstance(x, s.Allocate)]
            own = (x.memory for x in tail if isinstance(x, s.Allocate))
            if found := self.best(tail, needed.union(x for x in own if any(x in y for y in others))):
                count, body = found
                pending, done, is_changed = (*head, *body[:count]), [*body[count:], *done], True
            else:
                pending, done = pending[:-1], [pending[-1], *done]
        self.has_changed |= is_changed
        return tuple(done) if is_changed else run

    def body(self, body: s.Body) -> s.Body:
        done: list[s.Statement] = []
        run: list[s.Statement] = []
        last_reads = {x: position for position, statement in enumerate(body) for x in statement.effects.reads}
        for position, statement in enumerate(body):
            if can_be_banded(statement):
                run.append(statement)
            elif isinstance(statement, s.Set) and _can_go_first(statement, run):
                done.append(statement)
            else:
                done += self.finished(tuple(run), last_reads, position)
                done.append(self.inside(statement))
                run = []
        return *done, *self.finished(tuple(run), last_reads, len(body))

    def finished(self, run: s.Body, last_reads: dict[Symbol, int], end: int) -> s.Body:
        if len(run) > 2 and (new := self.run(run, lambda x: last_reads.get(x, -1) >= end)) is not run:
            return new
        return tuple(map(self.inside, run))

    def inside(self, statement: s.Statement) -> s.Statement:
        if not statement.effects.has_loops or (isinstance(statement, s.For) and statement.is_independent):
            return statement
        return s.with_changed_bodies(statement, self.body)


def can_be_reordered(body: s.Body, machine: Machine) -> bool:
    """Ctrl-C must not find the caller's arrays written out of order, so it will have to wait for the end."""
    loops = s.counted_loops(body)
    if not s.effects_of(body).writes_seen or not any(x.is_interruptible for x in loops):
        return True
    return sum(map(work.most_work, body)) <= 4 * machine.uninterrupted_work


def _can_go_first(statement: s.Statement, run: list[s.Statement]) -> bool:
    mine, theirs = statement.effects, s.effects_of(run)
    return theirs.writes.isdisjoint(mine.reads) and mine.writes.isdisjoint(theirs.reads | theirs.writes)


def cut_into_bands(program: s.Program, planning: Planning) -> s.Program:
    banding = _Banding(planning)
    body = banding.body(program.body)
    return replace(program, body=fuse_neighbours(body, planning) if banding.has_changed else body)
