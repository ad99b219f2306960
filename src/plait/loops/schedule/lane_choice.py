"""Estimates the time of each way to run a nest of loops in vectors, and how wide those should be."""

from __future__ import annotations

import functools
import math
from collections.abc import Container

from plait.ir import dtypes, sizes
from plait.ir.dtypes import DType
from plait.ir.graph import Value
from plait.ir.machine import Planning
from plait.loops.analysis import dependence, work
from plait.loops.analysis.lanes import Lanes, lanes_of
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Expr, Memory
from plait.loops.schedule.nests import SHORT
from plait.loops.transforms import Illegal
from plait.loops.transforms.vectorise import vectorise

# Times are in simple operations.
_START, _HORIZONTAL, _WAIT = 6, 10, 3  # of starting a vector loop, of combining lanes, and of a carried value
_CHASING = 4  # measured on a sparse product: each gather under a mask waits for the one before
CHEAP_BODY = 12
# A number of chains, the costliest step that gains from it, and the fewest steps of such vectors.
_CHAINS = (8, CHEAP_BODY // 2, 4), (4, 2 * CHEAP_BODY, 0.75), (2, 4 * CHEAP_BODY, 0.75)
_MOST_LANES = 64


def lane_bytes(dtype: DType) -> int:
    """16-bit floats are computed in 32 bits, and a complex number is two registers."""
    return 4 if dtype in dtypes.HALVES else dtype.itemsize // (2 if dtype.kind == "c" else 1)


def has_rounded_sums(statement: s.Statement) -> bool:
    terms = (x for x in s.flattened([statement]) if isinstance(x, s.Accumulate))
    return s.Accumulate in statement.effects.kinds and any(_is_rounded(x.total, x.op) for x in terms)


def _is_rounded(total: Value, op: str) -> bool:
    return op == "add" and dtypes.is_inexact(total.dtype)


def _follows_indices(loop: s.Loop) -> bool:
    """Whether it loads from places that it has itself loaded, as along a row of a sparse matrix."""
    loaded: set[Value] = set()
    for x in s.flattened(loop.body) if isinstance(loop, s.For) else ():
        for target, value in zip(x.targets, x.values) if isinstance(x, s.Set) else ():
            if target.dtype.kind in "iu" and (value.op == "load" or not loaded.isdisjoint(value.reads)):
                loaded.add(target)
    return any(x.op == "load" and not loaded.isdisjoint(x.reads) for x in s.expressions(loop.body))


def state_of(loop: s.Loop) -> list[Value]:
    """The variables that pass from one iteration to the next."""
    return [*(x for x in loop.carries if isinstance(x, Value)), *s.totals_in(loop.body)]


class LaneChoice:
    """For one nest. Its sizes count only by their class if the choice can change the rounding of a sum."""

    def __init__(self, planning: Planning, has_sums: bool, fixed: Container[Memory] | None = None) -> None:
        """With `fixed`, all other memory is taken to be laid out as would suit each choice."""
        self.fixed = fixed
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
        """As many as fill a register with the widest value but totals in memory, and with each sum."""
        values = (x for statement in s.flattened(loop.body) for x in statement.roots())
        computed = [x for x in s.expressions(loop.body) if x.op != "size"]
        uses = (y for x in computed for y in x.args if y.op == "size")
        stores = (x for x in s.flattened(loop.body) if isinstance(x, s.Store) and x.combine)
        widened = {y for x in stores if x.value.op == "cast" for y in (x.place, x.value, x.stored)}
        counted = (x for x in (*computed, *values, *uses) if found.varies(x) and x not in widened)
        widest = max((lane_bytes(x.dtype) for x in counted), default=8)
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
            steps = self.count(inner) * (1.5 if found.diverges(inner) else 1)
            steps *= _CHASING if found.diverges(inner) and _follows_indices(inner) else 1
            time += steps * self.time_in_lanes(inner, found, lanes)
        return time

    def access_time(self, place: Expr, found: Lanes, lanes: int) -> float:
        step = found.stride(place.position)
        if self.fixed is not None and place.memory not in self.fixed and step is not None:
            moved = (k for k, x in enumerate(reversed(place.index)) if found.index in ex.reads_of(x))
            return 1 + next(moved, 0) / 4  # the nearer to its own order, the better
        if isinstance(step, int):
            return 1 if abs(step) <= 1 else min(2 * abs(step), 1.25 * lanes)
        return 2 if step is not None and sizes.at_most(step, 1) else 1.25 * lanes

    def _best(self, loop: s.Statement) -> tuple[float, int]:
        """The time of a loop, and its lanes."""
        if not isinstance(loop, s.Loop) or getattr(loop, "lanes", 1) > 1:
            return work.likely_work(loop) / self.machine.vector_bytes, 1
        count, inner = self.count(loop), work.own_loops(loop.body)
        waits = _WAIT * (not inner and bool(state_of(loop)))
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

    def chains_at_once(self, loop: s.For, lanes: int, chains: list[s.Loop]) -> int:
        """How many registers of lanes hide the wait of these inner loops for the values that they carry."""
        found, cost = lanes_of(loop), max(map(work.step_cost, chains))
        held = max(sum(1 + (y.dtype.kind == "c") for y in state_of(x) if y in found.varying) for x in chains)
        held += sum(sizes.estimate(*x.shape) for x in s.flattened(loop.body) if isinstance(x, s.Allocate))
        most = 2 if any(map(found.diverges, chains)) else 4 if self.has_sums else 8
        most = min(most, self.machine.vector_registers // 3 // max(held, 1))
        for count, costliest, fewest_steps in _CHAINS:
            if (
                count <= most
                and cost <= costliest
                and work.likely(loop.extent) >= lanes * count * fewest_steps
            ):
                return count
        return 1

    def widened(self, loop: s.For, lanes: int) -> int:
        """Several registers are independent chains."""
        found, most = lanes_of(loop), sizes.interval(loop.extent)[1]
        inner = [x for x in s.flattened(loop.body) if isinstance(x, s.Loop)]
        chains = [x for x in inner if state_of(x) or not getattr(x, "is_independent", False)]
        exprs = s.expressions(y for x in chains or [loop] for y in x.body)
        is_dense = all(found.stride(x.position) in (0, 1, -1) for x in exprs if x.op == "load")
        if chains and is_dense and not any(_is_rounded(*x) for x in loop.totals.items()):
            lanes *= self.chains_at_once(loop, lanes, chains)
        elif (
            loop.totals
            and is_dense
            and not chains
            and sum(map(ex.cost, filter(found.varies, exprs))) <= CHEAP_BODY
        ):
            is_long = not self.has_sums and work.likely(loop.extent) >= 16 * lanes
            lanes *= 4 if is_long else 2
        return min(lanes, _MOST_LANES, 1 << max(most - 1, 1).bit_length())
