"""Chooses which loop of each nest runs in the lanes of a vector, by an estimate of each choice's time.

Before                                 After
    for i: for j: y[i, j] = x[i, j]        vector(8) for k: y[k] = x[k]
    for i: y[i] = x[max(i - 1, 0)]         y[0] = x[0];  vector(8) for 1 <= i: y[i] = x[i - 1]
    for j: for k < 3: B(j, k)              vector(8) for j: B(j, 0); B(j, 1); B(j, 2)
"""

from __future__ import annotations

import contextlib
import functools
import math
from dataclasses import replace

from plait.ir import dtypes, sizes
from plait.ir.dtypes import DType
from plait.ir.graph import Value
from plait.ir.machine import Planning
from plait.loops.analysis import dependence, work
from plait.loops.analysis.lanes import Lanes, lanes_of
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Expr
from plait.loops.schedule.nests import SHORT
from plait.loops.schedule.totals import collapsed
from plait.loops.transforms import Illegal, split
from plait.loops.transforms.distribute import distribute
from plait.loops.transforms.fuse import unroll_and_jam
from plait.loops.transforms.vectorise import vectorise

# Times are in simple operations.
_START, _HORIZONTAL, _WAIT = 6, 10, 3  # of starting a vector loop, of combining lanes, and of a carried value
_CHEAP_BODY, _COSTLY_BODY = 12, 48
_COSTLY_FINISH = 20
_MOST_LANES, _MOST_UNROLLED, _MOST_UNROLLED_COST = 64, 4, 200
_JAMMED = 4


def lane_bytes(dtype: DType) -> int:
    """16-bit floats are computed in 32 bits, and a complex number is two registers."""
    return 4 if dtype in dtypes.HALVES else dtype.itemsize // (2 if dtype.kind == "c" else 1)


def _has_sums(statement: s.Statement) -> bool:
    terms = (x for x in s.flattened([statement]) if isinstance(x, s.Accumulate))
    return s.Accumulate in statement.effects.kinds and any(_is_rounded(x.total, x.op) for x in terms)


def _is_rounded(total: Value, op: str) -> bool:
    return op == "add" and dtypes.is_inexact(total.dtype)


def _state(loop: s.Loop) -> list[Value]:
    """The variables that pass from one iteration to the next."""
    return [*(x for x in loop.carries if isinstance(x, Value)), *s.totals_in(loop.body)]


class _Choice:
    """For one nest. Its sizes count only by their class if the choice can change the rounding of a sum."""

    def __init__(self, planning: Planning, has_sums: bool) -> None:
        self.planning, self.machine, self.has_sums = planning, planning.machine, has_sums
        self.best = functools.cache(self._best)
        self.reasons: dict[s.For, object] = {}

    def count(self, loop: s.Statement) -> int:
        if not isinstance(loop, s.For):
            return work.TYPICAL_STEPS
        if self.has_sums:
            return sizes.TYPICAL_SIZE if self.planning.reaches(SHORT, loop.extent) else SHORT // 2 - 1
        return work.likely(loop.extent)

    def natural_lanes(self, loop: s.For, found: Lanes) -> int:
        """As many as fill a register with the widest value, and with each sum."""
        values = (x for statement in s.flattened(loop.body) for x in statement.roots())
        computed = [x for x in s.expressions(loop.body) if x.op != "size"]
        uses = (y for x in computed for y in x.args if y.op == "size")
        widest = max((lane_bytes(x.dtype) for x in (*computed, *values, *uses) if found.varies(x)), default=8)
        sums = (lane_bytes(x.dtype) for x, op in loop.totals.items() if _is_rounded(x, op))
        return max(self.machine.vector_bytes // min([widest, *sums]), 2)

    def time_in_lanes(self, loop: s.Loop, found: Lanes, lanes: int) -> float:
        """Of one iteration."""
        own = (x for x in work.own_expressions(loop.body) if not loop.effects.writes.isdisjoint(x.reads))
        time: float = 1 + sum(
            self.access_time(x, found, lanes) if x.op == "load" else ex.cost(x) for x in own
        )
        for inner in work.own_loops(loop.body):
            assert isinstance(inner, s.Loop)
            time += (
                self.count(inner)
                * self.time_in_lanes(inner, found, lanes)
                * (1.5 if found.diverges(inner) else 1)
            )
        return time

    def access_time(self, place: Expr, found: Lanes, lanes: int) -> float:
        step = found.stride(place.position)
        if isinstance(step, int):
            return 1 if abs(step) <= 1 else min(2 * abs(step), 1.25 * lanes)
        return 2 if step is not None and sizes.at_most(step, 1) else 1.25 * lanes

    def _best(self, loop: s.Statement) -> tuple[float, int]:
        """The time of a loop, and its lanes."""
        if not isinstance(loop, s.Loop):
            return work.likely_work(loop) / self.machine.vector_bytes, 1
        count, inner = self.count(loop), work.own_loops(loop.body)
        waits = _WAIT * (not inner and bool(_state(loop)))
        scalar = count * (work.step_cost(loop) + waits + sum(self.best(x)[0] for x in inner))
        if not isinstance(loop, s.For) or sizes.at_most(loop.extent, 1):
            return scalar, 1
        try:
            if not loop.is_independent:
                raise Illegal(
                    loop.location and (dependence.obstacle(loop) or "its iterations are not independent")
                )
            vectorise(loop, 2)
        except Illegal as reason:
            self.reasons[loop] = reason
            return scalar, 1
        found = lanes_of(loop)
        lanes = self.natural_lanes(loop, found)
        steps = math.ceil(count / lanes) * self.time_in_lanes(loop, found, min(lanes, count))
        time = _START + steps + _HORIZONTAL * len(loop.totals)
        if time >= scalar:
            self.reasons[loop] = "it would be slower, as it is short or its elements lie far apart"
        return (time, lanes) if time < scalar else (scalar, 1)

    def widened(self, loop: s.For, lanes: int) -> int:
        """Several registers are independent chains, which hides the wait for a carried value."""
        found, most = lanes_of(loop), sizes.interval(loop.extent)[1]
        inner = [x for x in s.flattened(loop.body) if isinstance(x, s.Loop)]
        chains = [x for x in inner if _state(x)]
        exprs = [x for x in s.expressions(loop.body) if found.varies(x)]
        is_dense = all(
            found.stride(x.position) in (0, 1, -1)
            for y in chains or [loop]
            for x in s.expressions(y.body)
            if x.op == "load"
        )
        cost = max(map(work.step_cost, chains), default=sum(map(ex.cost, exprs)))
        if chains and is_dense:
            state = max(
                sum(1 + (y.dtype.kind == "c") for y in _state(x) if y in found.varying) for x in chains
            )
            factor = (
                8
                if cost <= _CHEAP_BODY // 2 and not self.has_sums
                else 4
                if cost <= 2 * _CHEAP_BODY
                else 2
                if cost <= _COSTLY_BODY
                else 1
            )
            factor = min(
                factor,
                2 if any(map(found.diverges, chains)) else 8,
                max(self.machine.vector_registers // 3 // max(state, 1), 1),
            )
            while factor & (factor - 1) or (
                factor > 1 and work.likely(loop.extent) < lanes * factor * 3 // 4
            ):
                factor -= 1
            lanes *= 1 if any(_is_rounded(*x) for x in loop.totals.items()) else factor
        elif loop.totals and is_dense and cost <= _CHEAP_BODY:
            is_long = not self.has_sums and work.likely(loop.extent) >= 16 * lanes
            lanes *= 4 if is_long else 2
        return min(lanes, _MOST_LANES, 1 << max(most - 1, 1).bit_length())


class _Vectors:
    def __init__(self, planning: Planning) -> None:
        self.planning = planning

    def body(self, body: s.Body, choice: _Choice | None = None, is_repeated: bool = False) -> s.Body:
        return tuple(new for old in body for new in self.statement(old, choice, is_repeated))

    def statement(self, statement: s.Statement, choice: _Choice | None, is_repeated: bool) -> s.Body:
        if isinstance(statement, s.Matmul):
            return (statement.with_tiles(self.body),)
        if not statement.effects.has_loops and s.Matmul not in statement.effects.kinds:
            return (statement,)
        if not isinstance(statement, s.For) or not statement.is_independent:
            if isinstance(statement, s.For) and statement.location and not work.own_loops(statement.body):
                self.planning.decline(
                    "vectors", statement.location, dependence.obstacle(statement) or "it is in order"
                )
            inner = s.with_changed_bodies(
                statement, lambda x: self.body(x, choice, is_repeated or isinstance(statement, s.Loop))
            )
            return _unrolled(inner) if isinstance(inner, s.For) and inner.location is None else (inner,)
        choice = choice or _Choice(self.planning, _has_sums(statement))
        lanes = choice.best(statement)[1]
        if lanes > 1:
            vector = vectorise(statement, choice.widened(statement, lanes))
            return (
                vector.with_bodies(
                    s.rewrite(vector.body, lambda x: _unrolled(x) if isinstance(x, s.For) else None)
                ),
            )
        if (parts := self.finished_apart(statement, choice)) is not None:
            return self.body(parts, choice, is_repeated)
        loop = s.with_changed_bodies(statement, lambda x: self.body(x, choice, True))
        assert isinstance(loop, s.For)
        if statement in choice.reasons and not any(
            isinstance(x, s.For) and x.lanes > 1 for x in s.flattened(loop.body)
        ):
            self.planning.decline("vectors", statement.location, choice.reasons[statement])
        return self.jammed(loop) or (_unrolled(loop) if is_repeated else (loop,))

    def finished_apart(self, loop: s.For, choice: _Choice) -> s.Body | None:
        """Costly work on the results of a row's loops would be scalar. In a second loop it is vectorised."""
        position = max((k + 1 for k, x in enumerate(loop.body) if x.effects.has_loops), default=0)
        finish = loop.with_bodies(loop.body[position:])
        if not position or work.step_cost(finish) < _COSTLY_FINISH or choice.count(loop) < 2 * SHORT:
            return None
        with contextlib.suppress(Illegal):
            blocks = split.in_blocks(loop, max(self.planning.machine.level1_bytes // 512, 2))
            if loop.totals or work.likely(loop.extent) >= 16 * self.planning.machine.level1_bytes // 512:
                return (blocks.with_bodies(distribute(blocks.body[0], position)),)  # type: ignore[arg-type]
            return distribute(loop, position)
        return None

    def jammed(self, loop: s.For) -> s.Body | None:
        """Several iterations share the vectors that they all load, while their totals stay in registers."""
        machine = self.planning.machine
        vectors = [x for x in s.flattened(loop.body) if isinstance(x, s.For) and x.lanes > 1]
        if (
            len(vectors) != 1
            or work.likely(loop.extent) < 4 * _JAMMED
            or work.likely_work(loop) < 64 * machine.launch_work
        ):
            return None
        (vector,) = vectors
        leaves = [
            x for x in s.flattened([vector]) if isinstance(x, s.For) and not s.effects_of(x.body).has_loops
        ]
        if len(leaves) != 1 or not _state(leaves[0]) or work.step_cost(leaves[0]) > _CHEAP_BODY:
            return None
        ranges = (y for x in s.flattened(loop.body) if isinstance(x, s.For) for y in (x.start, x.stop))
        loads = (
            x
            for x in s.expressions(leaves[0].body)
            if x.op == "load" and {vector.index, leaves[0].index} <= x.reads
        )
        if loop.index in ex.reads_of(*ranges) or all(loop.index in x.reads for x in loads):
            return None
        registers = sum(
            max(vector.lanes * x.dtype.itemsize // machine.vector_bytes, 1) for x in _state(leaves[0])
        )
        narrower = vector
        while (
            registers * _JAMMED > machine.vector_registers // 2 and not vector.totals and narrower.lanes > 4
        ):
            narrower, registers = replace(narrower, lanes=narrower.lanes // 2), registers // 2
        if registers * _JAMMED > machine.vector_registers // 2:
            return None
        with contextlib.suppress(Illegal):
            return unroll_and_jam(
                loop.with_bodies(s.rewrite(loop.body, lambda x: [narrower] if x is vector else None)), _JAMMED
            )
        return None


def _unrolled(loop: s.For) -> s.Body:
    is_short = isinstance(loop.extent, int) and 0 < loop.extent <= _MOST_UNROLLED and loop.lanes == 1
    if (
        is_short
        and not s.effects_of(loop.body).has_loops
        and work.step_cost(loop) * sizes.estimate(loop.extent) <= _MOST_UNROLLED_COST
    ):
        with contextlib.suppress(Illegal):
            return split.unroll(loop)
    return (loop,)


def _regular(statement: s.Statement, planning: Planning) -> s.Body | None:
    """As one long run, without the tests of its index that matter only at its ends."""
    if not isinstance(statement, s.For):
        return None
    loop = collapsed(statement)
    inner = (x for x in s.flattened(loop.body) if isinstance(x, s.Loop))
    if all(isinstance(x, s.For) and sizes.at_most(x.extent, SHORT + 1) for x in inner) and any(
        ends := split.edges(loop)
    ):
        shortest = 2 * sum(ends) + SHORT
        if (
            planning.reaches(shortest, loop.extent)
            if loop.totals
            else sizes.estimate(loop.extent) >= shortest
        ):
            with contextlib.suppress(Illegal):
                return split.peel(loop, *ends)
    return (loop,)


def choose_vectors(program: s.Program, planning: Planning) -> s.Program:
    body = s.rewrite(program.body, lambda x: _regular(x, planning))
    return replace(program, body=_Vectors(planning).body(body))
