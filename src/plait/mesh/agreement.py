"""Makes sure that the ranks run one program on one set of plain values.

Partitioning takes every uncut value to be the same on all ranks. That follows if it holds for what enters the
program: its plain parameters, and the results of library calls. So those are compared, by their digests:

    %y = matmul %x, %w            call compare(%w)
                                  %y = matmul %x, %w

Only what is read must agree: the rest of an array may be scratch space, or far larger than the step.
"""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.ir import primitives, sizes
from plait.ir.graph import FLAG, NOWHERE, OBJECT, Block, Location, Op, Value
from plait.ir.primitives import Callee
from plait.ir.rewrite import Rewriter
from plait.ir.timeline import Timeline
from plait.mesh import world
from plait.mesh.digests import digest
from plait.mesh.layouts import Layout, Mesh
from plait.mesh.routing import FLATNONZERO, is_sort

_LARGE_BYTES = 2**20
_SMALL_FRACTION = 1 / 8


def same_program(
    program: Block, mesh: Mesh, layouts: Mapping[Value, Layout], identity: object
) -> Callable[[], None]:
    """What each rank calls first. `identity` describes the global graph, which has no Python functions."""
    arrays = [f"{param.dtype}{list(param.shape)} {layout.axes}" for param, layout in layouts.items()]
    callees = [op.attrs["callee"].name for op in program.walk() if op.name == "call"]
    place = next((op.location.chain()[0] for op in program.walk() if op.location.line), NOWHERE)
    token = world.token(repr((identity, callees, arrays, mesh)))
    doing = f"running {place.function} ({place}) on {', '.join(arrays) or 'whole arrays'}"
    agree = world.world().agree
    return lambda: agree(token, doing)


def _describe(value: Any, location: Location) -> str:
    what = f"{value.dtype} array of shape {value.shape}" if value.shape else "number"
    return f"the {what} at {location} (`{location.text}`)"


def require_same(values: Sequence[Any], describe: Callable[[int], str]) -> None:
    if world.world().is_unanimous(world.token(digest(values))):
        return
    everyone = world.world().everyone.allgather([digest([value]) for value in values])
    position, rank = next(
        (position, rank)
        for position, first in enumerate(everyone[0])
        for rank, theirs in enumerate(everyone)
        if theirs[position] != first
    )
    raise world.RanksDisagree(
        f"ranks 0 and {rank} have different values for {describe(position)}. What is not sharded must be the "
        "same on every rank: use one seed, or join the ranks' own data with `plait.from_local`"
    )


@dataclass(frozen=True)
class _Comparison:
    """Its first operands, one for each location, must agree. It says whether the others differ."""

    locations: Sequence[Location]

    def __call__(self, *operands: Any) -> list[Any]:
        count = len(self.locations)
        if len(operands) > count and world.world().is_unanimous(world.token(digest(operands))):
            return [np.False_]
        require_same(operands[:count], lambda k: _describe(operands[k], self.locations[k]))
        return [np.True_]


def _closure(start: Iterable[Value], edges: Mapping[Value, Sequence[Value]]) -> set[Value]:
    found = set(start)
    waiting = list(found)
    while waiting:
        new = set(edges.get(waiting.pop(), ())) - found
        found |= new
        waiting += new
    return found


def _influences(program: Block, sharded: Iterable[Value]) -> tuple[set[Value], set[Value]]:
    """The values that may be cut; and those that reach one of them or decide which collectives run."""
    later, earlier = defaultdict[Value, list[Value]](list), defaultdict[Value, list[Value]](list)
    cut, deciding = list(sharded), []
    for op in program.walk():
        flows = [(op.uses(), op.outputs + primitives.written_buffers(op))]
        if op.name == "choose":
            flows.append((op.outputs, op.inputs[1:]))
        elif op.name == "relayout":
            cut.append(op.output)
        elif op.name == "if":
            deciding.append(op.inputs[0])
            flows = [([x], [y]) for block in op.blocks for x, y in zip(block.results, op.outputs)]
        elif op.name == "loop":
            body = op.blocks[0]
            deciding += [op.inputs[0], body.results[0], *op.size_uses()]
            flows = [([a, b], [c, d]) for a, b, c, d in zip(op.inputs, body.results, body.params, op.outputs)]
        for sources, targets in flows:
            for source in sources:
                later[source] += targets
            for target in targets:
                earlier[target] += sources
    may_be_cut = _closure(cut, later)
    return may_be_cut, _closure([*may_be_cut, *deciding], earlier)


class _Way(enum.Enum):
    """How a plain array is compared."""

    WHOLE = enum.auto()
    READS = enum.auto()
    """Each read is compared where it happens."""
    READS_IF_UNEQUAL = enum.auto()
    """The same, but only in a call where the whole arrays differ."""


def _covers(op: Op) -> bool:
    return (
        op.map.injective
        and not primitives.lookups(op)
        and sizes.product(op.map.shape) == sizes.product(op.inputs[0].shape)
    )


def _is_store(op: Op) -> bool:
    return op.name == "write" and op.attrs["combine"] is None


class _Comparer(Rewriter):
    def __init__(self, program: Block, sharded: Iterable[Value]) -> None:
        super().__init__()
        self.timeline, self.outermost = Timeline(program), set(program.ops)
        self.cut, self.needed = _influences(program, sharded)
        self.checked: dict[Op, _Way] = {}
        self.users = defaultdict[Value, list[Op]](list)
        for op in program.walk():
            for used in op.uses():
                chosen = used.made_by("choose")
                for value in chosen.inputs[1:] if chosen else [used]:
                    self.users[value] += [op] * (op.name != "choose" or not value.is_buffer)

    def way(self, param: Value) -> _Way | None:
        users = self.users[param]
        if not users or param.type == OBJECT:
            return None
        first = users[0]
        if not param.is_buffer or any(op.name == "call" for op in users):
            return _Way.WHOLE
        if first.inputs[0] is param and _covers(first) and (not _is_store(first) or first in self.outermost):
            return None if _is_store(first) else _Way.WHOLE
        if not (reads := [op for op in users if op.name == "read"]):
            return None
        repeats = any(self.timeline.of[op].loops for op in reads)
        size, read = sizes.estimate(*param.shape), sum(sizes.estimate(*op.map.shape) for op in reads)
        if not repeats and size * param.dtype.itemsize >= _LARGE_BYTES and read <= size * _SMALL_FRACTION:
            return _Way.READS
        # A comparison would keep a loop from being optimised, and needs the indices of every rank.
        is_costly = repeats and not any(map(_is_store, users))
        has_cut_indices = any(x in self.cut for op in reads for x in primitives.lookups(op))
        return _Way.WHOLE if is_costly or has_cut_indices else _Way.READS_IF_UNEQUAL

    def compare(self, required: Mapping[Value, Location], doubtful: Sequence[Value] = ()) -> Value:
        callee = Callee("", _Comparison(list(required.values())), has_effect=True)
        return self.builder.append("call", [*required, *doubtful], {"callee": callee}, [Value(FLAG)]).output

    def compare_parameters(self, params: Sequence[Value]) -> None:
        ways = {param: way for param in params if (way := self.way(param))}
        required = {x: self.users[x][0].location for x, way in ways.items() if way is _Way.WHOLE}
        doubtful = [x for x, way in ways.items() if way is _Way.READS_IF_UNEQUAL]
        for param, way in ways.items():
            if way is not _Way.WHOLE:
                self.checked.update((op, way) for op in self.users[param] if op.name == "read")
        if required or doubtful:
            self.builder.location = self.users[next(iter(ways))][0].location
            self.differ = self.compare(required, doubtful)

    def of_every_rank(self, lookup: Value) -> Value:
        """Indices are gathered before they are broadcast."""
        if lookup not in self.cut:
            return self.value(lookup)
        if (view := lookup.made_by("view")) and len(view.inputs) == 1:
            return self.builder.view(self.of_every_rank(view.inputs[0]), map=self.map(view.map))
        return self.builder.relayout(self.value(lookup), (), is_gather=True)

    def compare_read(self, op: Op) -> list[Value]:
        lookups = map(self.of_every_rank, primitives.lookups(op))
        self.compare(
            {self.builder.read(self.value(op.inputs[0]), *lookups, map=self.map(op.map)): op.location}
        )
        return []

    def stays_cut(self, call: Op) -> bool:
        """A comparison would gather the result, which depends only on values that agree."""
        callee = call.attrs["callee"]
        return callee is FLATNONZERO or (is_sort(callee) and call.inputs[0] in self.cut)

    def rewrite(self, op: Op) -> None:
        if self.checked.get(op) is _Way.READS:
            self.compare_read(op)
        elif op in self.checked:
            self.builder.branch(self.differ, lambda: self.compare_read(op), list)
        self.copy(op)
        if op.name == "call" and op.attrs["callee"].role != "address" and not self.stays_cut(op):
            made = [*op.outputs, *primitives.written_buffers(op)]
            if results := [self.value(x) for x in made if x in self.needed and x.type != OBJECT]:
                self.compare(dict.fromkeys(results, op.location))


def compare_inputs(program: Block, layouts: Mapping[Value, Layout]) -> Block:
    comparer = _Comparer(program, layouts)
    comparer.compare_parameters([param for param in program.params if param not in layouts])
    return comparer.program(program)
