"""Turns a graph over global arrays into the graph that this rank runs.

Global (%x is cut along its rows)      This rank
    %y: f32[8, 4] = matmul %x, %w          %y: f32[4, 4] = matmul %x, %w
    %s = reduce %y, add, [0]               %p = reduce %y, add, [0]        (a pending sum)
    yield tanh(%s * 2)                     yield tanh(all-reduce(%p * 2))

Layouts go forwards. A buffer or a carry that starts uncut takes the layout of the first cut value that
reaches it, and the pass is then run again.

All ranks must issue the same collectives. So decisions are made from the global graph and from the cuts,
never from a local value, which may be empty or folded to a constant on some ranks only.
"""

from __future__ import annotations

import math
from collections import ChainMap, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from plait.graph.partition import accesses, merging, routines
from plait.graph.partition.accumulations import accumulations
from plait.graph.partition.alignment import alignments
from plait.graph.partition.deep_halos import take_steps
from plait.graph.partition.lookups import gather, keeps_order, route, scatter
from plait.graph.partition.overlap import overlap
from plait.graph.partition.shares import Mover, Share, Split, Splits, global_size, is_small, nbytes, whole
from plait.ir import dtypes, maps, primitives, sizes
from plait.ir.builder import uniform
from plait.ir.elementwise import ELEMENTWISE
from plait.ir.graph import Block, Buffer, Op, Type, Value, constant_of
from plait.ir.rewrite import Rewriter
from plait.ir.simplify import simplify
from plait.ir.timeline import Timeline
from plait.mesh.agreement import compare_inputs
from plait.mesh.layouts import Layout, Mesh

_BYTES_PER_LATENCY = 2**12  # what could be moved in the time that an empty message takes
_NO_RULE = "this operation has no rule for sharded arrays"
_CONFLICT = "the operands are cut in different ways"
Names = tuple[str | None, ...]
_Placement = tuple[Layout, sizes.Shape] | None


@dataclass
class Sharding:
    """The mesh of a program, and the layouts of its parameters; after partitioning, of its results too."""

    mesh: Mesh
    array_type: type
    """What holds a sharded result."""
    params: dict[Value, Layout] = field(default_factory=dict)
    results: list[_Placement] = field(default_factory=list)


def _names(splits: Splits) -> Names:
    return tuple(split and split.name for split in splits)


def _combined(shares: Sequence[Share], axes: Sequence[Sequence[int | None]], rank: int) -> Splits:
    """Cuts for a result whose axis `axes[i][k]` is axis `k` of operand `i`. Larger operands prevail."""
    splits: list[Split | None] = [None] * rank
    for share, places in sorted(zip(shares, axes), key=lambda pair: -global_size(pair[0])):
        for split, place in zip(share.splits, places):
            if split and place is not None and not splits[place] and split.name not in _names(tuple(splits)):
                splits[place] = split
    return tuple(splits)


def _is_power_of_two(number: complex) -> bool:
    return complex(number).imag == 0 and math.frexp(complex(number).real)[0] == 0.5


def _is_scaling(op: Op, factor: Value) -> bool:
    """Whether it may be applied to each term of a sum. A quotient must be exact, and so finite."""
    if op.name not in ("multiply", "scale", "divide") or not dtypes.is_inexact(op.output.dtype):
        return False
    known = constant_of(uniform(factor) or factor)
    if op.name == "divide":
        return factor is op.inputs[1] and known is not None and _is_power_of_two(known)
    return known is None or bool(np.isfinite(known))


class _Partitioner(Rewriter):
    def __init__(
        self, program: Block, sharding: Sharding, assumed: dict[object, Names], urgent: set[Value]
    ) -> None:
        super().__init__()
        self.urgent, self.sums = urgent, merging.Sums()
        self.mover, self.assumed, self.is_settled = Mover(self.builder, sharding.mesh), assumed, True
        self.shares: ChainMap[Value, Share] = ChainMap()
        self.gathered: ChainMap[Value, Share] = ChainMap()
        self.accumulations = accumulations(program)
        self.picks: dict[Op, Share] = {}
        """For a view in a loop, what has been gathered for it before the loop."""
        self.mirrors: dict[Op, list[Share]] = defaultdict(list)
        """For a write in a loop, the gathered copies of its buffer, which it must keep up to date."""
        self.around: dict[Op, Block] = {}
        """For each loop, the local block that it is built in."""
        self.subtotals: dict[Op, dict[tuple[Value, Splits, frozenset[str]], Value]] = defaultdict(dict)
        """For each loop, the buffers in which this rank adds up its own terms of the totals."""
        self.wishes, self.timeline, self.time = alignments(program), Timeline(program), 0
        self.last_use = {x: self.timeline.of[op].time for op in program.walk() for x in op.uses()}
        for block in (program, *(inner for op in program.walk() for inner in op.blocks)):
            self.last_use.update(dict.fromkeys(block.results, self.timeline.of[block].time))
        for param in program.params:
            layout = sharding.params.get(param)
            splits = self.evenly(layout.names, param) if layout else ()
            shape = self.mover.local_shape(param.shape, splits)
            local = (
                Value(Buffer(param.dtype, shape, maps.c_strides(shape), param.regions)) if layout else param
            )
            self.builder.program.params.append(local)
            self.define(param, Share(local, splits) if layout else whole(local))

    def evenly(self, names: Names | None, old: Value) -> Splits:
        return tuple(map(self.mover.even, names or (None,) * len(old.shape), self.shape(old.shape)))

    def define(self, old: Value, share: Share) -> None:
        self.shares[old] = share
        if share.pending:
            self.sums.pending.add(old)

    def value(self, old: Value) -> Value:
        """What every rank has whole."""
        return self.arranged(old, (None,) * len(old.shape), _NO_RULE).value

    def settled(self, old: Value) -> Share:
        """With no sum pending. Other small sums that will be needed travel in the same message."""
        share = self.shares[old]
        if not share.pending:
            return share

        waiting = {
            other: x
            for other, x in self.shares.maps[0].items()
            if x.pending == share.pending and self.last_use.get(other, 0) >= self.time
        }
        batch = merging.message(old, {old: share} | waiting)
        (self.sums.small if is_small(share) else self.sums.large).update(batch)
        totals = self.mover.all_reduce([*batch.values()])
        for (other, x), total in zip(batch.items(), totals):
            quotient = self.builder.apply("divide", total, x.divisor) if x.divisor else total
            self.define(other, Share(quotient, x.splits))
        return self.shares[old]

    def arranged(self, old: Value, splits: Splits, fallback: str) -> Share:
        share = self.settled(old)
        if share.splits == splits or not old.shape:
            return share
        moved = self.mover.arranged(self.gathered.get(old, share), splits, fallback)
        if not moved.names:
            self.gathered[old] = moved  # later uses can cut it again for nothing
        return moved

    def summand(self, old: Value, op: Op) -> Share:
        """An operand of a linear operation. Its sum is put off, unless it would be made twice or grow."""
        share = self.shares[old]
        grows = sizes.estimate(*old.shape) < sizes.estimate(*op.output.shape)
        return self.settled(old) if not share.is_term or grows or self.last_use[old] > self.time else share

    def adopt(self, key: object, have: Splits, offered: Names) -> None:
        if not any(have) and any(offered) and key not in self.assumed:
            self.assumed[key], self.is_settled = offered, False

    def rewrite(self, op: Op) -> None:
        self.time = self.timeline.of[op].time
        if self.defers(op):
            return
        rule = self.elementwise if op.name in ELEMENTWISE else getattr(self, "on_" + op.name, self.replicated)
        share = rule(op)
        if share is not None:
            self.define(op.output, self.with_known_shape(share, op.output))
            if op.output in self.urgent:
                self.settled(op.output)

    def with_known_shape(self, share: Share, old: Value) -> Share:
        """Extents that are equal only at run time have several spellings; folding may pick any of them."""
        shape = self.mover.local_shape(self.shape(old.shape), share.splits)
        if old.is_buffer or share.value.shape == shape:
            return share
        return replace(share, value=self.mover.select(share.value, maps.identity(shape)))

    def replicated(self, op: Op) -> None:
        self.copy(op)
        self.shares.update({output: whole(self.values[output]) for output in op.outputs})

    def on_call(self, op: Op) -> None:
        """Python code sees whole buffers, and each rank keeps its own part of what it writes."""
        if routines.has_rule(op):
            operand, result = self.settled(op.inputs[0]), self.type(op.output.type)
            if share := routines.distributed(self.mover, op, operand, result):
                self.define(op.output, share)
                return
        buffers = {x: self.shares[x] for x in op.inputs if x.is_buffer and self.shares[x].names}
        copies = {old: accesses.whole_copy(self.mover, share, _NO_RULE) for old, share in buffers.items()}
        self.shares.update(copies)
        self.replicated(op)
        self.shares.update(buffers)
        for old in primitives.written_buffers(op):
            if old in buffers:
                accesses.write_back(self.mover, buffers[old], copies[old])

    def fresh(self, old: Sequence[Value]) -> list[Value]:
        for value in old:
            splits = self.evenly(self.assumed.get(value), value)
            type = Type(value.dtype, self.mover.local_shape(self.shape(value.shape), splits))
            lower, upper = (None if x is None else self.size(x) for x in (value.lower, value.upper))
            self.values[value] = Value(type, lower, upper, value.hint)
            self.define(value, Share(self.values[value], splits))
        return [self.values[value] for value in old]

    def passing_sum(self, op: Op) -> frozenset[str]:
        """The pending sum that an elementwise operation is linear in, if there is one."""
        waiting = [x for x in op.inputs if self.shares[x].pending]
        others = [x for x in op.inputs if not self.shares[x].pending]
        if others:  # so a replicated bias is added after the sum, and counts once
            is_linear = len(waiting) == 1 and _is_scaling(op, others[0])
        else:
            is_linear = op.name in ("add", "subtract", "negative", "copy")
        if not is_linear:
            return frozenset()
        for old in waiting:
            self.summand(old, op)
        pending, *rest = {self.shares[x].pending for x in waiting}
        is_cut_along_it = any(self.shares[x].names & pending for x in op.inputs)
        return frozenset() if rest or is_cut_along_it else pending

    def elementwise(self, op: Op) -> Share:
        pending = self.passing_sum(op)
        if op.name == "divide" and not pending and not op.inputs[1].shape:
            divisor, share = self.value(op.inputs[1]), self.summand(op.inputs[0], op)
            if share.pending:
                return replace(share, divisor=divisor)
        shares = [self.shares[x] if pending else self.settled(x) for x in op.inputs]
        splits = _combined(shares, [range(len(x.splits)) for x in shares], len(op.output.shape))
        operands = []
        for old, share in zip(op.inputs, shares):
            if old.shape and pending:
                share = self.mover.arranged(share, splits, _CONFLICT)
            elif old.shape:
                share = self.arranged(old, splits, _CONFLICT)
            operands.append(share.value)
        return Share(self.builder.apply(op.name, *operands), splits, pending)

    def on_cast(self, op: Op) -> Share:
        share = self.settled(op.inputs[0])
        return replace(share, value=self.builder.cast(share.value, op.output.dtype))

    def on_relayout(self, op: Op) -> Share:
        names = ((None,) * len(op.output.shape) + op.attrs["names"])[len(op.attrs["names"]) :]
        return self.arranged(op.inputs[0], self.evenly(names, op.output), "")

    def on_view(self, op: Op) -> Share:
        view, lookups = self.map(op.map), [self.settled(x) for x in op.inputs[1:]]
        base = self.picks.get(op) or (
            self.settled(op.inputs[0]) if lookups else self.summand(op.inputs[0], op)
        )
        if way := route(self.mover, base, view, lookups, accesses.varying_axes(op.inputs[1:])):
            return gather(self.mover, base, view, lookups, way)
        wishes = self.wishes.get(op.output) or [None] * len(op.output.shape)
        return accesses.select(self.mover, base, view, lookups, wishes)

    on_read = on_view

    def on_reduce(self, op: Op) -> Share:
        name, axes = op.attrs["op"], op.attrs["axes"]
        share = self.summand(op.inputs[0], op) if name == "add" else self.settled(op.inputs[0])
        among = frozenset(split.name for k, split in enumerate(share.splits) if split and k in axes)
        kept = tuple(split for k, split in enumerate(share.splits) if k not in axes)
        value = self.builder.reduce(share.value, name, axes)
        return Share(value, kept, share.pending | among, combine=name if among else "add")

    def on_scan(self, op: Op) -> Share:
        splits = tuple(
            None if k == op.attrs["axis"] else x for k, x in enumerate(self.shares[op.inputs[0]].splits)
        )
        share = self.arranged(op.inputs[0], splits, "a running result along a sharded axis has no rule")
        return replace(share, value=self.builder.scan(share.value, **op.attrs))

    def on_matmul(self, op: Op) -> Share:
        shares, rank = [self.settled(x) for x in op.inputs], len(op.output.shape)
        batch = list(range(rank - 2))
        splits = _combined(shares, [[*batch, rank - 2, None], [*batch, None, rank - 1]], rank)
        contracted = (shares[0].splits[-1], shares[1].splits[-2])
        inner = next((x for x in contracted if x and x.name not in _names(splits)), None)
        why = "the operands' layouts do not fit a matmul"
        left = self.arranged(op.inputs[0], (*splits[:-1], inner), why)
        right = self.arranged(op.inputs[1], (*splits[:-2], inner, splits[-1]), why)
        pending = frozenset([inner.name] if inner else [])
        return Share(self.builder.matmul(left.value, right.value), splits, pending)

    def on_buffer(self, op: Op) -> Share:
        b, names = self.builder, self.assumed.get(op.output)
        if op.inputs:
            splits = self.evenly(names or _names(self.shares[op.inputs[0]].splits), op.output)
            return Share(b.buffer(self.arranged(op.inputs[0], splits, "it starts a buffer").value), splits)
        splits = self.evenly(names, op.output)
        type = Type(op.output.dtype, self.mover.local_shape(self.shape(op.output.shape), splits))
        return Share(b.buffer(type=type, growable=op.attrs["growable"]), splits)

    def on_choose(self, op: Op) -> Share:
        choices = {old: self.shares[old] for old in op.inputs[1:]}
        # The caller's arrays cannot change their layouts, so the program's own buffers follow them.
        leader = max(choices, key=lambda old: (old.op is None, len(choices[old].names)))
        splits = choices[leader].splits
        for old, share in choices.items():
            if self.is_settled and share.splits != splits:
                if not old.made_by("buffer") or (op, old) in self.assumed:
                    cause = "arrays that are swapped have different layouts"
                    raise Unpartitionable(cause, "give them one layout", op.location)
                self.assumed[old] = self.assumed[op, old] = _names(splits)
                self.is_settled = False
        # Until the layouts agree, this pass is only a rehearsal.
        buffers = [choices[old if self.is_settled else leader].value for old in op.inputs[1:]]
        return Share(self.builder.choose(self.value(op.inputs[0]), *buffers), splits)

    def on_write(self, op: Op) -> None:
        old, view = op.inputs[0], self.map(op.map)
        buffer, (stored, *lookups) = self.shares[old], map(self.settled, op.inputs[1:])
        slicings = [accesses.stepped(index) for index in view.indices]
        offered = tuple(_names(stored.splits)[x[0]] if x and stored.splits else None for x in slicings)
        names = [name for name in offered if name]
        for origin in old.op.inputs[1:] if old.op and old.made_by("choose") else [old]:
            if origin.made_by("buffer") and not origin.buffer_type.growable and len(set(names)) == len(names):
                self.adopt(origin, buffer.splits, offered)
        for target in (buffer, *self.mirrors[op]):
            way = route(self.mover, target, view, lookups, accesses.varying_axes(op.inputs[2:]))
            if way and keeps_order(way):
                scatter(self.mover, target, stored, view, lookups, op.attrs["combine"], way)
            else:
                accesses.write(self.mover, target, stored, view, lookups, op.attrs["combine"])

    def defers(self, op: Op) -> bool:
        """Adds a pending term to this rank's subtotal, if the loop never looks at the total."""
        if op not in self.accumulations:
            return False
        b, (loop, total, term) = self.builder, self.accumulations[op]
        share = self.shares[term]
        if not share.pending or not share.is_term or self.last_use[term] > self.time:
            return False
        key, subtotals = (total, share.splits, share.pending), self.subtotals[loop]
        if key not in subtotals:
            with b.back_in(self.around[loop]):
                zero = accesses.neutral(self.mover, "add", total.dtype)
                subtotals[key] = b.buffer(b.broadcast(zero, share.value.shape))
        b.write(subtotals[key], share.value, combine="add")
        if op.outputs:
            self.define(op.output, self.shares[next(x for x in op.inputs if x is not term)])
        return True

    def add_subtotals(self, loop: Op) -> None:
        b, messages = self.builder, defaultdict(list)
        for (total, splits, pending), buffer in self.subtotals[loop].items():
            share = Share(b.read(buffer), splits, pending)
            messages[pending, total.dtype, None if is_small(share) else buffer].append((total, share))
        for batch in messages.values():
            sums = self.mover.all_reduce([share for _, share in batch])
            for (total, share), value in zip(batch, sums):
                self.add_to(total, Share(value, share.splits))

    def add_to(self, total: Value, term: Share) -> None:
        if total.is_buffer:
            self.adopt(total, self.shares[total].splits, _names(term.splits))
            accesses.write(self.mover, self.shares[total], term, maps.identity(total.shape), [], "add")
        else:
            start = self.mover.arranged(self.shares[total], term.splits, _CONFLICT)
            self.define(total, replace(term, value=self.builder.apply("add", start.value, term.value)))

    def passed(self, given: Sequence[Value], op: Op) -> list[Value]:
        values = []
        for position, (value, output) in enumerate(zip(given, op.outputs)):
            splits: Splits = (None,) * len(value.shape)
            if all(isinstance(n, int) for n in output.shape):
                splits = self.evenly(self.assumed.get(output), output)
                for receiver in (output, *op.blocks[0].params[position : position + 1]):
                    self.adopt(receiver, splits, _names(self.shares[value].splits))
            values.append(self.arranged(value, splits, "a loop or a branch gives it different layouts").value)
        return values

    def gather_for_picks(self, loop: Op) -> None:
        """One gather is cheaper than a small message from an element's owner in every iteration.

        A write goes to the gathered copy and to its owner's block, which an exception thus leaves right.
        """
        outer, gathered = set(loop.blocks[0].free_values()), {}
        writes = [(op, x.regions) for op in loop.blocks[0].walk() for x in primitives.written_buffers(op)]
        for op in loop.blocks[0].walk():
            if op.name not in ("view", "read") or (old := op.inputs[0]) not in outer or op in self.picks:
                continue
            share, axes = self.shares[old], accesses.picked_axes(self.shares[old], op.map)
            counts = [
                x.attrs["count"] for x in self.timeline.of[op].loops[len(self.timeline.of[loop].loops) :]
            ]
            messages = sizes.estimate(*(count for count in counts if count is not None))
            per_message = max(nbytes(op.output.type), nbytes(old.type) // max(messages, 1))
            if not axes or per_message > _BYTES_PER_LATENCY:
                continue
            own = [x for x, regions in writes if old.is_buffer and regions & old.regions]
            if any(x.name != "write" or x.inputs[0] is not old or x.map.is_identity(old.shape) for x in own):
                continue
            if any(not set(axes) <= set(accesses.picked_axes(share, x.map)) for x in own):
                continue
            if (old, axes) not in gathered:
                share = replace(share, value=self.builder.read(share.value)) if old.is_buffer else share
                for axis in axes:
                    share = self.mover.gather(share, axis, "a loop reads it an element at a time")
                gathered[old, axes] = replace(share, value=self.builder.buffer(share.value)) if own else share
                for write in own:
                    self.mirrors[write].append(gathered[old, axes])
            self.picks[op] = gathered[old, axes]

    def takes_steps(self, loop: Op) -> bool:
        """Runs a stencil's loop with deep halos, if it is one."""
        if not primitives.is_counted(loop):
            return False
        if any(op in self.picks or self.mirrors[op] for op in loop.blocks[0].walk()):
            return False
        outer = {x: self.settled(x) for x in loop.blocks[0].free_values()}
        carries = dict(zip(loop.blocks[0].params[1:], map(self.settled, loop.inputs[1:])))
        outputs = take_steps(self.mover, loop, self.size(loop.attrs["count"]), outer | carries)
        splits = [(), *(x.splits for x in carries.values())]
        self.shares.update(zip(loop.outputs, map(Share, outputs or (), splits)))
        return outputs is not None

    def on_loop(self, op: Op) -> None:
        b, is_loop = self.builder, op.name == "loop"
        # A sum from outside is made once, and not in each iteration or in only one branch.
        for outer in (x for block in op.blocks for x in block.free_values()):
            self.settled(outer)
        if is_loop and self.takes_steps(op):
            return
        if is_loop:
            self.gather_for_picks(op)
        inputs = self.passed(op.inputs, op) if is_loop else self.all(op.inputs)
        attrs, blocks = self.attrs(op), []
        self.around[op] = b.block
        for old in op.blocks:
            self.shares, self.gathered = self.shares.new_child(), self.gathered.new_child()
            with b.inside(Block(self.fresh(old.params)), is_loop) as block:
                self.run(old.ops)
                self.time = self.timeline.of[old].time
                block.results = self.passed(old.results, op)
            self.shares, self.gathered = self.shares.parents, self.gathered.parents
            blocks.append(block)
        b.location = op.location
        b.append(op.name, inputs, attrs, self.fresh(op.outputs), blocks)
        self.add_subtotals(op)

    on_if = on_loop

    def result(self, old: Value) -> tuple[Value, _Placement]:
        self.builder.location = old.op.location if old.op else self.builder.location
        is_fixed = all(isinstance(n, int) for n in old.shape)
        names = _names(self.shares[old].splits) if is_fixed else (None,) * len(old.shape)
        share = self.arranged(old, self.evenly(names, old), "its shape is known only at run time")
        relayout = old.made_by("relayout")
        is_sharded = any(names) or (is_fixed and relayout is not None and not relayout.attrs["is_gather"])
        return share.value, (Layout(names, self.mover.mesh), old.shape) if is_sharded and old.shape else None


class Unpartitionable(Exception):
    """Its arguments are the cause, the fix and the location."""


def partition(program: Block, sharding: Sharding) -> Block:
    """It also fills in the layouts of the results."""
    assumed: dict[object, Names] = {}

    def attempt(urgent: set[Value]) -> tuple[_Partitioner, list[tuple[Value, _Placement]]]:
        while True:
            partitioner = _Partitioner(program, sharding, assumed, urgent)
            partitioner.run(program.ops)
            if partitioner.is_settled:
                partitioner.time = partitioner.timeline.of[program].time
                return partitioner, [partitioner.result(old) for old in program.results]

    if sharding.mesh.size > 1:
        program = compare_inputs(program, sharding.params)
    partitioner, results = attempt(set())
    if sharding.mesh.size > 1:  # only now is it known which sums are made
        has_moved = merging.put_off_uses(program, partitioner.sums)
        if (urgent := merging.urgent(partitioner.sums)) or has_moved:
            partitioner, results = attempt(urgent)
    local = partitioner.builder.program
    local.results, sharding.results = [value for value, _ in results], [layout for _, layout in results]
    return overlap(simplify(local))
