"""Gives each step of a loop a new array, where it would otherwise copy the old one to keep it.

Before                                 After
    loop:                                  %last = loop read(%u):
      %old = read %u                         body(%old):
      write %u, f(%old), [interior]            %new = buffer %old
                                               write %new, f(%old), [interior]
                                               yield read(%new)
                                           write %u, %last

Only the edges of the new array are then copied, and it is moved to the next step. The caller's arrays are
brought up to date after each band of steps, which is where Ctrl-C is noticed.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

from plait.ir import maps, primitives, sizes
from plait.ir.builder import iteration_number
from plait.ir.graph import INDEX, Block, Op, Value
from plait.ir.machine import Planning
from plait.ir.maps import IndexMap
from plait.ir.rewrite import Rewriter
from plait.ir.simplify import simplify
from plait.ir.sizes import Size

_FEWEST_STEPS = 8  # which repay a copy before the loop and one after it
_SHORTEST_BAND, _WORK_OF_AN_ELEMENT = 16, 16


def _mentions(op: Op, buffer: Value) -> bool:
    return any(buffer in x.inputs for x in Block(ops=[op]).walk())


def _is_plain_read(op: Op) -> bool:
    return op.name == "read" and len(op.inputs) == 1


class _Use(NamedTuple):
    """What a loop's body does with a buffer from outside it."""

    buffer: Value
    early_reads: set[Op]
    first_write: Op
    is_scratch: bool
    """Whether each step writes the same places before it reads any, and so owes nothing to the last."""


def _use(body: Block, buffer: Value) -> _Use | None:
    users = [op for op in body.ops if _mentions(op, buffer)]
    start = next((k for k, op in enumerate(users) if not _is_plain_read(op)), None)
    if (
        start is None
        or not _is_window(first := users[start])
        or not maps.is_interior(first.map, buffer.shape)
    ):
        return None
    end = next((k for k, op in enumerate(users) if op.name == "read"), len(users))
    is_scratch = all(op.name == "read" for op in users[end:]) and all(
        _is_window(op) and not op.attrs["combine"] and op.map.symbols() <= sizes.all_symbols(buffer.shape)
        for op in users[:end]
    )
    return _Use(buffer, set(users[:start]), first, is_scratch)


def _is_window(op: Op) -> bool:
    return op.name == "write" and len(op.inputs) == 2 and op.map.injective


def _keeps_old_contents(body: Block, use: _Use) -> bool:
    """Whether an array as large as the write needs elements that the write will have replaced."""

    @functools.cache
    def windows(value: Value) -> frozenset[IndexMap]:
        op = value.op
        if op is None or not value.shape or not primitives.traits(op).is_lazy:
            return frozenset()
        if op in use.early_reads:
            return frozenset([op.map])
        if op.name == "view" and len(op.inputs) == 1:
            return frozenset(x.then(op.map) for x in windows(op.inputs[0]) if x.shape == op.inputs[0].shape)
        return frozenset().union(*map(windows, op.inputs if op.name not in ("reduce", "matmul") else ()))

    write, later = use.first_write, body.ops[body.ops.index(use.first_write) + 1 :]
    for op in body.ops:  # in order, so that the recursion stays shallow
        for value in op.outputs:
            windows(value)
    needed = windows(write.inputs[1]) - {write.map}
    needed = needed.union(*(windows(x) for op in later for x in op.inputs), *map(windows, body.results))
    return any(maps.is_interior(x, use.buffer.shape) or x.shape == write.map.shape for x in needed)


def _whole_source(value: Value) -> Value | None:
    read = value.made_by("read")
    return read.inputs[0] if read and read.map.is_identity(read.inputs[0].shape) else None


def _outer_buffers(body: Block, own: set[Value]) -> Iterator[Value]:
    """Those that have no other name in the loop."""
    buffers = dict.fromkeys(x for op in body.walk() for x in op.inputs if x.is_buffer)
    for buffer in buffers:
        is_plain = buffer not in own and not buffer.buffer_type.growable and not buffer.made_by("choose")
        if is_plain and all(x is buffer or x.regions.isdisjoint(buffer.regions) for x in buffers):
            yield buffer


def _renewed(loop: Op, planning: Planning) -> list[_Use]:
    (body,), count = loop.blocks, loop.attrs["count"]
    if not any(op.name == "write" and op.map.shape for op in body.ops):
        return []
    if [x.type for x in loop.inputs[1:]] != [x.type for x in body.params[1:]]:
        return []
    own, is_quiet = body.defined(), not any(op.name in ("loop", "check", "call") for op in body.walk())
    buffers = (x for x in _outer_buffers(body, own) if is_quiet or not primitives.is_callers(x))
    uses = [x for buffer in buffers if (x := _use(body, buffer))]
    copies = [x for x in uses if x.first_write.map.covers(x.buffer.shape)]
    copies = [x for x in copies if _whole_source(x.first_write.inputs[1])]
    handed_on = {_whole_source(x) for x in (*body.results, *(x.first_write.inputs[1] for x in copies))}
    uses = [
        x
        for x in uses
        if x in copies or (x.is_scratch and x.buffer in handed_on) or _keeps_old_contents(body, x)
    ]
    uses = [x for x in uses if planning.repays_edges(x.buffer.shape)]
    return uses if uses and (count is None or planning.reaches(_FEWEST_STEPS, count)) else []


class _Renewer(Rewriter):
    def __init__(self, program: Block, loops: dict[Op, list[_Use]], planning: Planning) -> None:
        super().__init__()
        self.readers = [
            op for op in program.walk() if op.name != "write" and any(x.is_buffer for x in op.inputs)
        ]
        self.loops, self.machine = loops, planning.machine
        self.before: dict[Op, Value] = {}
        """For the early reads and the first write of a buffer, its contents at the start of the step."""

    def rewrite(self, op: Op) -> None:
        b = self.builder
        if op in self.loops:
            self.bind(op.outputs, self.loop(op))
        elif op not in self.before:
            self.copy(op)
        elif op.name == "read":
            self.values[op.output] = b.view(self.before[op], map=self.map(op.map))
        else:
            old, place, value = self.before[op], self.map(op.map), self.value(op.inputs[1])
            if combine := op.attrs["combine"]:
                value = b.apply(combine, b.view(old, map=place), value)
            if place.is_identity(old.shape):
                self.values[op.inputs[0]] = b.buffer(b.broadcast(value, old.shape))
            else:
                b.write(self.values.setdefault(op.inputs[0], b.buffer(old)), value, map=place)

    def loop(self, op: Op) -> list[Value]:
        b, count, (go, *carries) = self.builder, self.attrs(op)["count"], self.all(op.inputs)
        seen = [x.buffer for x in self.loops[op] if primitives.is_callers(x.buffer)]
        work = sizes.total(sizes.product(x.shape) for x in seen) * _WORK_OF_AN_ELEMENT
        band = sizes.maximum(self.machine.uninterrupted_work // sizes.maximum(work, 1), _SHORTEST_BAND)
        if not seen or (count is not None and sizes.at_most(count, band)):
            done, _, *carries = self.steps(op, 0, count, go, carries, is_brief=bool(seen))
            return [done, *carries]

        def run_band(number: Value, given: list[Value]) -> list[Value]:
            start, length = (
                (number.size * band, band) if count is None else sizes.span(count, band, number.size)
            )
            done, again, *rest = self.steps(op, start, length, b.constant(True), given[1:], is_brief=True)
            return [
                b.constant(True) if primitives.is_counted(op) else again,
                b.size(start + done.size),
                *rest,
            ]

        bands = None if count is None else sizes.ceil_divide(sizes.maximum(count, 0), band)
        return b.loop(bands, [b.size(0), *carries], run_band, go)

    def steps(
        self, op: Op, start: Size, count: Size | None, go: Value, carries: list[Value], is_brief: bool
    ) -> list[Value]:
        """How many were taken, whether the loop would go on, and its carries."""
        b, (body,), uses = self.builder, op.blocks, self.loops[op]
        buffers = self.all([x.buffer for x in uses])
        firsts = [b.read(x) for x in buffers]
        given = [go, *carries, *firsts]
        iteration, _, *params = block_params = [iteration_number(count), *(Value(x.type) for x in given)]
        with b.inside(Block(block_params), repeats=True) as block:
            for use, first, latest in zip(uses, firsts, params[len(carries) :]):
                contents = first if use.is_scratch else latest
                self.before.update(dict.fromkeys([*use.early_reads, use.first_write], contents))
                self.values.pop(use.buffer, None)
            again, *results = self.inline(body, [b.size(start + iteration.size), *params[: len(carries)]])
            block.results = [again, again, *results, *(b.read(self.value(x.buffer)) for x in uses)]
        b.location, outputs = op.location, [Value(INDEX, lower=0), *(Value(x.type) for x in given)]
        b.append("loop", [go, *given], {"count": count, "is_brief": is_brief}, outputs, [block])
        for use, buffer, last in zip(uses, buffers, outputs[-len(uses) :]):
            self.values[use.buffer] = buffer
            if not use.is_scratch or self.is_read_outside(body, use.buffer):
                b.write(buffer, last)
        return outputs[: -len(uses)]

    def is_read_outside(self, body: Block, buffer: Value) -> bool:
        inside = set(body.walk())
        return primitives.is_callers(buffer) or any(
            buffer in x.inputs for x in self.readers if x not in inside
        )


def renew_arrays(program: Block, planning: Planning) -> Block:
    loops = {op: uses for op in program.walk() if op.name == "loop" and (uses := _renewed(op, planning))}
    return simplify(_Renewer(program, loops, planning).program(program)) if loops else program
