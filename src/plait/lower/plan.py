"""Decides, for each array, whether to recompute it where it is needed, keep a row of it, or store it.

Whatever must end up in memory is a root: a loop nest with a demand for one element of an array. Going from
the last operation to the first, each array meets all the demands on it. It passes them on to its operands,
or it becomes a root itself.

Before                                 After (one root; `e` is kept a row at a time)
    %m = reduce %x, maximum, [1]           for i:  m = max(x[i, j] for j)
    %e = exp(%x - %m)                              e[j] = exp(x[i, j] - m) for j
    %s = reduce %e, add, [1]                       s = sum(e[j] for j)
    yield %e / %s                                  result[i, j] = e[j] / s for j
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from plait.ir import dtypes, maps, primitives, sizes
from plait.ir.elementwise import ELEMENTWISE
from plait.ir.graph import Block, Op, Value
from plait.ir.machine import Machine
from plait.ir.sizes import Shape, Symbol
from plait.ir.timeline import Moment, Timeline, touches
from plait.loops.ir.statements import new_index
from plait.lower.choices import Choices

# Costs are in simple operations for each element.
_FREE_COST = 3  # hidden behind the loads and stores of the consumer
_STORE_COST_IN_CACHE, _STORE_COST_IN_MEMORY = 4, 30
_KERNEL_COST = 200

_MATMUL_BLOCK = 256  # a fused operand is recomputed about once for each such block of the other one
_PIECE_OF_A_ROW = 512, 64  # of the left operand, and of the right one
_COSTLY_OPERAND = 12  # a matmul waits while its operand is computed, so more than this is not hidden
_WIDE = 768
_MOST_COPIES = 8
_MOST_DEPTH, _ROOM_AFTER_BROADCAST = 48, 12
_TOO_LONG = "the expression is too long for one kernel"


def loops_over(shape: Shape) -> tuple[tuple[Value, ...], Shape]:
    """Loops for the axes that need one, and the position that they are at."""
    loops = [None if extent == 1 else new_index(extent) for extent in shape]
    return tuple(filter(None, loops)), tuple(loop.size if loop else 0 for loop in loops)


class Root:
    def __init__(self, shape: Shape, moment: Moment, write: Op | None = None, owner: Root | None = None):
        self.shape, self.moment, self.write = shape, moment, write
        self.loops, self.index = loops_over(shape)
        self.owner = owner
        """For an operand of a matmul, the root that the matmul is part of."""
        self.matmul: Value | None = None
        self.keeps_rows = False
        self.is_packed_often = False
        """For a left operand. It would be computed for each block of columns, but can be read in place."""
        self.pieces = 1
        """For an operand, in how many parts each row is asked for. What a row shares is computed for each."""
        self.overlap = False
        """Whether it reads what it writes, so that its values must pass through a temporary."""
        self.in_order: list[Value] = []
        """The loops whose iterations are not independent."""

    def run_in_order(self, axes: list[int]) -> None:
        self.in_order = [loop for loop in self.loops if any(self.index[axis] == loop.size for axis in axes)]


class _Demand(NamedTuple):
    root: Root
    at: Shape
    loops: tuple[Value, ...]

    def executions(self) -> int:
        used = sizes.all_symbols(self.at)
        depth = max((k + 1 for k, loop in enumerate(self.loops) if loop in used), default=0)
        count = sizes.estimate(*(loop.upper + 1 for loop in self.loops[:depth] if loop.upper is not None))
        return count * (self.root.pieces if used.isdisjoint(self.root.loops[-1:]) else 1)


class _Summary(NamedTuple):
    """What it takes to compute one element of an array from stored ones."""

    cost: float = 1
    depth: int = 0
    regions: frozenset[Symbol] = frozenset()
    deadline: float = math.inf
    endangered: int = 0
    """The size of the read that has that deadline."""
    steps: Mapping[Value, float] = {}
    """The cost of each array that is needed at the same position. One that is used twice is computed once."""


@dataclass
class Plan:
    timeline: Timeline
    choices: Choices
    roots: dict[object, Root] = field(default_factory=dict)
    """By the stored value or the write, or by (operation or block, position) for an array handed on."""
    stored: dict[Value, str] = field(default_factory=dict)
    """Each stored array, and why."""
    rows: dict[Value, int] = field(default_factory=dict)
    """Each array that is kept a row at a time, and how many leading axes select the row."""

    def unchanged_buffer(self, value: Value, user: Op) -> Value | None:
        """The buffer that an array was read from whole, if it lies in C order and is the same when used."""
        read = value.made_by("read")
        if read is None or not read.map.is_identity((buffer := read.inputs[0]).shape):
            return None
        is_dense = buffer.buffer_type.strides == maps.c_strides(buffer.shape)
        is_same = self.timeline.last_time(self.timeline.of[user], read) < self.timeline.deadline(read)
        return buffer if is_dense and is_same and not user.attrs["callee"].has_effect else None

    def is_last_contents(self, read: Op) -> bool:
        """Whether it reads, in order, all of a buffer of the program's own that is not written again."""
        buffer = read.inputs[0]
        made, in_order = (
            buffer.made_by("buffer"),
            maps.flatten(maps.positions(read.map.shape), read.map.shape),
        )
        is_whole = read.map.covers(buffer.shape) and maps.flatten(read.map.indices, buffer.shape) == in_order
        return (
            made is not None
            and not made.attrs["growable"]
            and is_whole
            and self.timeline.deadline(read) == math.inf
        )


def is_array(value: Value) -> bool:
    return bool(value.shape) and not value.is_buffer


def _widens(op: Op) -> bool:
    return op.name == "cast" and op.inputs[0].dtype in dtypes.HALVES and op.output.dtype == dtypes.FLOAT32


def _rounds_matmul(op: Op) -> bool:
    return op.name == "cast" and op.output.dtype in dtypes.HALVES and bool(op.inputs[0].made_by("matmul"))


class _Planner:
    def __init__(self, program: Block, machine: Machine) -> None:
        self.timeline, self.machine = Timeline(program), machine
        self.plan = Plan(self.timeline, Choices(program))
        self.summaries: dict[Value, _Summary] = defaultdict(_Summary)
        self.demands: dict[Value, dict[tuple[Root, Shape], _Demand]] = defaultdict(dict)
        self.forced = {value: "it is a result" for value in program.results if is_array(value)}
        for op in program.walk():
            if primitives.traits(op).is_lazy and op.output.shape:
                self.summarise(op)

    def summarise(self, op: Op) -> None:
        is_broadcast = op.name == "view" and op.map.unused_axes() and is_array(op.inputs[0])
        if is_broadcast and self.summaries[op.inputs[0]].depth > _MOST_DEPTH - _ROOM_AFTER_BROADCAST:
            self.forced.setdefault(op.inputs[0], _TOO_LONG)  # better here than once it has grown
        inputs = [self.summaries[x] for x in dict.fromkeys(op.inputs) if is_array(x) and x not in self.forced]
        steps = {value: cost for x in inputs for value, cost in x.steps.items()}
        steps |= {x: 1 for x in op.inputs if is_array(x) and x not in self.forced and x not in steps}
        steps[op.output] = primitives.traits(op).cost
        cost = sum(steps.values())
        if op.name == "read":
            size = sizes.estimate(*op.output.shape) // self.repeats(op)
            inputs.append(_Summary(1, 0, op.inputs[0].regions, self.timeline.deadline(op), size))
        elif op.name == "view":
            cost = 1 if op.map.unused_axes() and len(op.inputs) == 1 else max(cost - 1, 1)
        elif op.name == "reduce":
            cost *= sizes.estimate(*(op.inputs[0].shape[axis] for axis in op.attrs["axes"]))
        elif op.name == "matmul":
            cost = 1  # it is never recomputed, so to its consumers it is a load
        urgent = min(inputs, key=lambda x: x.deadline, default=_Summary())
        # A kernel has at most one matmul, so the count can start again there.
        depth = 0 if op.name == "matmul" else 1 + max((x.depth for x in inputs), default=0)
        regions = frozenset().union(*(x.regions for x in inputs))
        cost = min(cost, 1e9)
        steps = steps if op.name in ELEMENTWISE or op.name == "cast" else {op.output: cost}
        self.summaries[op.output] = _Summary(cost, depth, regions, urgent.deadline, urgent.endangered, steps)
        if depth > _MOST_DEPTH:
            self.forced[op.output] = _TOO_LONG

    @staticmethod
    def repeats(read: Op) -> int:
        return (
            1
            if len(read.inputs) > 1
            else sizes.estimate(*(read.map.shape[k] for k in read.map.unused_axes()))
        )

    def demand(self, value: Value, demand: _Demand) -> None:
        if is_array(value):
            self.demands[value].setdefault((demand.root, demand.at), demand)

    def root(self, key: object, shape: Shape, moment: Moment, write: Op | None = None) -> _Demand:
        root = self.plan.roots[key] = Root(shape, moment, write)
        return _Demand(root, root.index, root.loops)

    def hand_on(self, user: Op | Block, values: list[Value]) -> None:
        for position, value in enumerate(values):
            if is_array(value):
                self.demand(value, self.root((user, position), value.shape, self.timeline.of[user]))

    def block(self, block: Block) -> None:
        self.hand_on(block, block.results)
        for op in reversed(block.ops):
            moment = self.timeline.of[op]
            for inner in reversed(op.blocks):
                self.block(inner)
            if op.name == "write":
                demand = self.root(op, op.map.shape, moment, op)
                demand.root.run_in_order([k for k in range(len(op.map.shape)) if not op.map.separates(k)])
                for value in op.inputs[1:]:
                    self.demand(value, demand)
            elif op.name == "scan":
                self.plan.stored[op.output] = "each running result needs the one before"
                demand = self.root(op.output, op.output.shape, moment)
                demand.root.run_in_order([op.attrs["axis"]])
                self.demand(op.inputs[0], demand)
            elif not primitives.traits(op).is_lazy:
                self.hand_on(op, op.inputs)
            elif _widens(op) and op.output not in self.forced:  # its operand takes half the room to store
                for demand in self.demands.pop(op.output, {}).values():
                    self.pass_on(op, demand)
            elif op.output.shape:
                self.decide(op, list(self.demands.pop(op.output, {}).values()))
            elif op.name in ("view", "reduce"):
                self.pass_on(op, self.root(op.output, (), moment))

    def decide(self, op: Op, demands: list[_Demand]) -> None:
        value = op.output
        reason = self.forced.get(value) or self.hazard(op, demands)
        if not reason and op.name in ELEMENTWISE and any(x.root.is_packed_often for x in demands):
            reason = "a wide matmul reads it many times"
        is_operand = len(demands) > 1 and all(x.root.owner for x in demands)
        if (
            not reason
            and op.name in ELEMENTWISE
            and is_operand
            and self.summaries[value].cost > _COSTLY_OPERAND
        ):
            reason = "several matmuls read it"
        if not reason and (op.name == "matmul" or _rounds_matmul(op)):  # the rounded form takes less room
            reason = self.unfit_epilogue(value, demands)
        elif not reason:
            in_cache = sizes.estimate(*value.shape) * value.dtype.itemsize <= self.machine.level2_bytes
            store_cost = _STORE_COST_IN_CACHE if in_cache else _STORE_COST_IN_MEMORY
            # A kept row would cut a stencil's one pass in two, and memory is idle during one of those.
            is_stencil = not in_cache and all(x.loops == x.root.loops for x in demands)
            if self.waste(value, demands, store_cost * is_stencil) and (
                axes := self.shared_row(value, demands)
            ):
                root = demands[0].root
                self.plan.rows[value], root.keeps_rows = axes, True
                outer = tuple(loop for loop in root.loops if loop.size in demands[0].at[:axes])
                loops, index = loops_over(value.shape[axes:])
                demands = [_Demand(root, demands[0].at[:axes] + index, outer + loops)]
            else:
                reason = self.waste(value, demands, store_cost)
        if reason:
            self.plan.stored[value] = reason
            demands = [self.root(value, value.shape, self.timeline.of[op])]
        for demand in demands:
            self.pass_on(op, demand)

    def hazard(self, op: Op, demands: list[_Demand]) -> str | None:
        """Why computing this array later, where it is needed, would be wrong or would repeat in a loop."""
        summary, moment = self.summaries[op.output], self.timeline.of[op]
        if any(len(demand.root.moment.loops) > len(moment.loops) for demand in demands) and (
            summary.cost > 1 or op.name == "matmul"
        ):
            return "it is computed once and used in a loop"
        is_late = any(
            self.timeline.last_time(demand.root.moment, op) > summary.deadline for demand in demands
        )
        is_compact = sizes.estimate(*op.output.shape) <= summary.endangered
        if is_late and (op.name == "read" or (moment.time < summary.deadline and is_compact)):
            return "what it reads is overwritten before it is used"
        overlapping = [demand for demand in demands if self.overlaps(op, demand)]
        for demand in overlapping:
            root = demand.root.owner or demand.root
            is_small = sizes.estimate(*op.output.shape) * 2 < sizes.estimate(*root.shape)
            # Setting the values aside would not protect the index arrays of a scatter.
            if op.name == "reduce" or is_small or (root.write and primitives.lookups(root.write)):
                return "it is read from the array that is being written"
        for demand in overlapping:
            (demand.root.owner or demand.root).overlap = True
        return None

    def overlaps(self, op: Op, demand: _Demand) -> bool:
        """Whether the root might overwrite an element before this operation has read it."""
        root = demand.root.owner or demand.root
        write = root.write
        if write is None or not self.summaries[op.output].regions & write.inputs[0].regions:
            return False
        if op.name != "read":
            return op.name == "reduce"
        if not op.inputs[0].regions & write.inputs[0].regions or not touches(op, write):
            return False
        if self.plan.choices.are_apart(op.inputs[0], write.inputs[0]):
            return False
        if demand.root.owner or op.inputs[0] is not write.inputs[0] or len(op.inputs) + len(write.inputs) > 3:
            return True
        return not write.map.injective or op.map.at(demand.at) != write.map.at(root.index)

    def waste(self, value: Value, demands: list[_Demand], store_cost: int) -> str | None:
        """Why recomputing this array for each demand would cost more than storing it."""
        cost = self.summaries[value].cost
        if len(demands) > _MOST_COPIES and cost > 1:
            return f"it is used in {len(demands)} places"
        executions, count = sum(demand.executions() for demand in demands), sizes.estimate(*value.shape)
        if (
            executions <= count * 1.1
            or executions * (cost - _FREE_COST) <= count * (cost + store_cost) + _KERNEL_COST
        ):
            return None
        return f"each element would be computed {executions / count:.0f} times"

    def shared_row(self, value: Value, demands: list[_Demand]) -> int:
        """How many leading axes all the demands take from the outer loops of one root; 0 if none."""
        root = demands[0].root
        if root.owner or root.matmul or any(demand.root is not root for demand in demands):
            return 0
        axes = matched = 0
        for extent in value.shape[:-1]:
            wanted = 0 if extent == 1 else root.loops[matched].size if matched < len(root.loops) else None
            if any(demand.at[axes] != wanted for demand in demands):
                break
            axes, matched = axes + 1, matched + (extent != 1)
        row = value.shape[axes:]
        fits = sizes.estimate(*row) * value.dtype.itemsize <= 4 * self.machine.level1_bytes
        return axes if matched and fits and sizes.product(row) != 1 else 0

    def unfit_epilogue(self, value: Value, demands: list[_Demand]) -> str | None:
        """Why the consumer cannot run on each block of this matmul as the block is finished."""
        if len(demands) != 1:
            return "this matmul has several consumers"
        root, index, _ = demands[0]
        if root.owner or root.matmul or root.keeps_rows:
            return "its consumer is already fused with other work"
        in_order = maps.flatten(index, value.shape) == maps.flatten(root.index, root.shape)
        same_size = root.shape[-1:] == value.shape[-1:] and sizes.product(root.shape) == sizes.product(
            value.shape
        )
        if not in_order or not same_size or root.in_order:
            return "its consumer does not visit this matmul in order"
        return None

    def pass_on(self, op: Op, demand: _Demand) -> None:
        root, index, loops = demand
        if op.name == "reduce":
            source, axes = op.inputs[0], op.attrs["axes"]
            inner, position = loops_over(tuple(source.shape[axis] for axis in axes))
            used = sizes.all_symbols(index)
            depth = max((k + 1 for k, loop in enumerate(loops) if loop in used), default=0)
            self.demand(source, _Demand(root, interleave(index, position, axes), loops[:depth] + inner))
        elif op.name == "matmul":
            root.matmul = op.output
            for side, (operand, other) in enumerate(zip(op.inputs, op.output.shape[:-3:-1])):
                part = self.plan.roots[op, side] = Root(operand.shape, root.moment, owner=root)
                passes = new_index(max(1, sizes.estimate(other) // _MATMUL_BLOCK))
                part.pieces = -(-sizes.estimate(operand.shape[-1]) // _PIECE_OF_A_ROW[side])
                part.is_packed_often = not side and min(map(sizes.estimate, (other, *operand.shape))) >= _WIDE
                self.demand(operand, _Demand(part, part.index, (passes, *part.loops)))
        elif op.name in ("view", "read"):
            lookups = primitives.lookups(op)
            for lookup in lookups:
                self.demand(lookup, demand)
            # A lookup could be anything, so it stands for a new symbol that changes with its position.
            place = op.map.at(index, [Symbol().size + sizes.total(index) for _ in lookups])
            self.demand(op.inputs[0], _Demand(root, place, loops))
        else:
            for operand in op.inputs:
                self.demand(operand, demand)


def interleave(kept: Shape, reduced: Shape, axes: tuple[int, ...]) -> Shape:
    """The position in the operand of a reduction."""
    outer, inner = iter(kept), iter(reduced)
    return tuple(next(inner if axis in axes else outer) for axis in range(len(kept) + len(reduced)))


def plan_fusion(program: Block, machine: Machine) -> Plan:
    planner = _Planner(program, machine)
    planner.block(program)
    return planner.plan
