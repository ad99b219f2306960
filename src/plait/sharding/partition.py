"""Turns a graph over global arrays into the graph that this rank runs.

Global (%x is cut along its rows)      This rank
    %y: f32[8, 4] = matmul %x, %w          %y: f32[4, 4] = matmul %x, %w
    %s = reduce %y, add, [0]               %p = reduce %y, add, [0]        (a pending sum)
    yield tanh(%s * 2)                     yield tanh(all-reduce(%p * 2))

Layouts go forwards. A buffer or a carry that starts uncut takes the layout of the first cut value that reaches
it, and the pass is then run again.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from plait.ir import dtypes, maps, sizes
from plait.ir.elementwise import ELEMENTWISE
from plait.ir.graph import Block, Buffer, Op, Type, Value
from plait.ir.rewrite import Rewriter
from plait.ir.timeline import Timeline
from plait.sharding import accesses
from plait.sharding.alignment import alignments
from plait.sharding.layouts import Layout, Mesh
from plait.sharding.shares import Mover, Share, Split, Splits, whole
from plait.simplify import simplify

_LARGEST_MERGED_BYTES = 2**18
Names = tuple[str | None, ...]


@dataclass
class Sharding:
    """The mesh of a program, and the layouts of its parameters; after partitioning, of its results too."""

    mesh: Mesh
    params: dict[Value, Layout] = field(default_factory=dict)
    results: list[tuple[Layout, sizes.Shape] | None] = field(default_factory=list)


def _names(splits: Splits) -> Names:
    return tuple(split and split.name for split in splits)


def _size(share: Share) -> int:
    """Of the global value, since every rank must come to the same decision."""
    return sizes.estimate(
        *(split.cuts[-1] if split else n for n, split in zip(share.value.shape, share.splits))
    )


def _combined(shares: Sequence[Share], axes: Sequence[Sequence[int | None]], rank: int) -> Splits:
    """Cuts for a result, whose axis `axes[i][k]` is axis `k` of operand `i`. Larger operands have their way."""
    splits: list[Split | None] = [None] * rank
    for share, places in sorted(zip(shares, axes), key=lambda pair: -_size(pair[0])):
        for split, place in zip(share.splits, places):
            if split and place is not None and not splits[place] and split.name not in _names(tuple(splits)):
                splits[place] = split
    return tuple(splits)


class _Partitioner(Rewriter):
    def __init__(self, program: Block, sharding: Sharding, assumed: dict[object, Names]) -> None:
        super().__init__()
        self.mover, self.assumed, self.is_settled = Mover(self.builder, sharding.mesh), assumed, True
        self.shares: ChainMap[Value, Share] = ChainMap()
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

    def value(self, old: Value) -> Value:
        """What every rank has whole."""
        return self.arranged(
            old, (None,) * len(old.shape), "this operation has no rule for sharded arrays"
        ).value

    def settled(self, old: Value) -> Share:
        """With no sum pending. Other small sums that will be needed travel in the same message."""
        share = self.shares[old]
        if not share.pending:
            return share

        def can_join(other: Value, x: Share) -> bool:
            is_alike = (
                x.pending == share.pending
                and other.dtype == old.dtype
                and self.last_use.get(other, 0) >= self.time
            )
            return is_alike and max(map(_size, (x, share))) * old.dtype.itemsize <= _LARGEST_MERGED_BYTES

        batch = {old: share} | {
            other: x for other, x in self.shares.maps[0].items() if x.pending and can_join(other, x)
        }
        totals = self.mover.all_reduce([x.value for x in batch.values()], share.pending, "add")
        for (other, x), total in zip(batch.items(), totals):
            self.define(other, Share(total, x.splits))
        return self.shares[old]

    def arranged(self, old: Value, splits: Splits, fallback: str) -> Share:
        share = self.settled(old)
        if share.splits == splits or not old.shape:
            return share
        moved = self.mover.arranged(share, splits, fallback)
        if share.names and not moved.names and not old.is_buffer and fallback:
            self.define(old, moved)  # later uses can cut it again for nothing
        return moved

    def adopt(self, key: object, have: Splits, offered: Names) -> None:
        if not any(have) and any(offered) and key not in self.assumed:
            self.assumed[key], self.is_settled = offered, False

    def rewrite(self, op: Op) -> None:
        self.time = self.timeline.of[op].time
        rule = self.elementwise if op.name in ELEMENTWISE else getattr(self, "on_" + op.name, self.replicated)
        share = rule(op)
        if share is not None:
            self.define(op.output, share)

    def replicated(self, op: Op) -> None:
        self.copy(op)
        self.shares.update({output: whole(self.values[output]) for output in op.outputs})

    def fresh(self, old: Sequence[Value]) -> list[Value]:
        for value in old:
            splits, (low, high) = self.evenly(self.assumed.get(value), value), (value.lower, value.upper)
            type = Type(value.dtype, self.mover.local_shape(self.shape(value.shape), splits))
            self.values[value] = Value(
                type, *(x if x is None else self.size(x) for x in (low, high)), value.hint
            )
            self.define(value, Share(self.values[value], splits))
        return [self.values[value] for value in old]

    def elementwise(self, op: Op) -> Share:
        pendings = [self.shares[x].pending for x in op.inputs]
        is_inexact = dtypes.is_inexact(op.output.dtype)
        is_sum = op.name in ("add", "subtract", "negative", "copy") and len(set(pendings)) == 1
        is_scaling = (
            op.name in ("multiply", "scale", "divide")
            and is_inexact
            and not pendings[1 if op.name == "divide" or pendings[0] else 0]
        )
        pending = max(pendings, key=len) if is_sum or is_scaling else frozenset()
        if any(self.shares[x].names & pending for x in op.inputs) or self.is_used_again(op, pending):
            pending = frozenset()
        shares = [self.shares[x] if pending else self.settled(x) for x in op.inputs]
        splits = _combined(shares, [range(len(x.splits)) for x in shares], len(op.output.shape))
        why = "the operands are cut in different ways"
        operands = (self.mover.arranged(x, splits, why).value if x.splits else x.value for x in shares)
        return Share(self.builder.apply(op.name, *operands), splits, pending)

    def is_used_again(self, op: Op, pending: frozenset[str]) -> bool:
        """Whether putting off a sum would mean making it twice, or making it of more elements."""
        count = sizes.estimate(*op.output.shape)
        waiting = [x for x in op.inputs if self.shares[x].pending]
        return bool(pending) and any(
            self.last_use[x] > self.time or sizes.estimate(*x.shape) < count for x in waiting
        )

    def on_cast(self, op: Op) -> Share:
        share = self.settled(op.inputs[0])
        return replace(share, value=self.builder.cast(share.value, op.output.dtype))

    def on_relayout(self, op: Op) -> Share:
        names = ((None,) * len(op.output.shape) + op.attrs["names"])[len(op.attrs["names"]) :]
        return self.arranged(op.inputs[0], self.evenly(names, op.output), "")

    def on_view(self, op: Op) -> Share:
        base = self.shares[op.inputs[0]]
        if len(op.inputs) > 1 or self.is_used_again(op, base.pending):
            base = self.settled(op.inputs[0])
        wishes = self.wishes.get(op.output) or [None] * len(op.output.shape)
        return accesses.select(
            self.mover, base, self.map(op.map), [self.settled(x) for x in op.inputs[1:]], wishes
        )

    on_read = on_view

    def on_reduce(self, op: Op) -> Share:
        name, axes, share = op.attrs["op"], op.attrs["axes"], self.shares[op.inputs[0]]
        share = (
            share
            if name == "add" and not self.is_used_again(op, share.pending)
            else self.settled(op.inputs[0])
        )
        among = frozenset(split.name for k, split in enumerate(share.splits) if split and k in axes)
        value, kept = (
            self.builder.reduce(share.value, name, axes),
            tuple(x for k, x in enumerate(share.splits) if k not in axes),
        )
        if name == "add":
            return Share(value, kept, share.pending | among)
        return Share(self.mover.all_reduce([value], among, name)[0], kept)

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
        inner = next(
            (x for x in (shares[0].splits[-1], shares[1].splits[-2]) if x and x.name not in _names(splits)),
            None,
        )
        wanted = ((*splits[:-1], inner), (*splits[:-2], inner, splits[-1]))
        left, right = (
            self.mover.arranged(x, cut, "the operands' layouts do not fit a matmul")
            for x, cut in zip(shares, wanted)
        )
        return Share(
            self.builder.matmul(left.value, right.value), splits, frozenset([inner.name] if inner else [])
        )

    def on_buffer(self, op: Op) -> Share:
        b, names = self.builder, self.assumed.get(op.output)
        if op.inputs:
            splits = self.evenly(names or _names(self.shares[op.inputs[0]].splits), op.output)
            return Share(b.buffer(self.arranged(op.inputs[0], splits, "it starts a buffer").value), splits)
        splits = self.evenly(names, op.output)
        type = Type(op.output.dtype, self.mover.local_shape(self.shape(op.output.shape), splits))
        return Share(b.buffer(type=type, growable=op.attrs["growable"]), splits)

    def on_choose(self, op: Op) -> Share:
        choices = [self.shares[x] for x in op.inputs[1:]]
        splits = next((x.splits for x in choices if x.names), choices[0].splits)
        for old, share in zip(op.inputs[1:], choices):
            if old.made_by("buffer"):
                self.adopt(old, share.splits, _names(splits))
        if self.is_settled and any(x.splits != splits for x in choices):
            raise Unpartitionable(
                "arrays that are swapped have different layouts", "give them one layout", op.location
            )
        return Share(self.builder.choose(self.value(op.inputs[0]), *(x.value for x in choices)), splits)

    def on_write(self, op: Op) -> None:
        old, view = op.inputs[0], self.map(op.map)
        buffer, (stored, *lookups) = self.shares[old], map(self.settled, op.inputs[1:])
        slicings = [accesses.stepped(index) for index in view.indices]
        offered = tuple(_names(stored.splits)[x[0]] if x and stored.splits else None for x in slicings)
        for origin in old.op.inputs[1:] if old.op and old.made_by("choose") else [old]:
            if (
                origin.made_by("buffer")
                and not origin.buffer_type.growable
                and len(set(offered) - {None}) == len(list(filter(None, offered)))
            ):
                self.adopt(origin, buffer.splits, offered)
        accesses.write(self.mover, buffer, stored, view, lookups, op.attrs["combine"])

    def passed(self, given: Sequence[Value], op: Op) -> list[Value]:
        values = []
        for position, (value, output) in enumerate(zip(given, op.outputs)):
            splits = self.evenly(self.assumed.get(output), value)
            if all(isinstance(n, int) for n in output.shape):
                for receiver in (output, *op.blocks[0].params[position : position + 1]):
                    self.adopt(receiver, splits, _names(self.shares[value].splits))
            values.append(self.arranged(value, splits, "a loop or a branch gives it different layouts").value)
        return values

    def on_loop(self, op: Op) -> None:
        b, is_loop = self.builder, op.name == "loop"
        # A sum from outside is made once, and not in each iteration or in only one branch.
        for outer in (x for block in op.blocks for x in block.free_values()):
            self.settled(outer)
        inputs, attrs, blocks = (
            self.passed(op.inputs, op) if is_loop else self.all(op.inputs),
            self.attrs(op),
            [],
        )
        for old in op.blocks:
            self.shares = self.shares.new_child()
            with b.inside(Block(self.fresh(old.params)), is_loop) as block:
                self.run(old.ops)
                self.time = self.timeline.of[old].time
                block.results = self.passed(old.results, op)
            self.shares = self.shares.parents
            blocks.append(block)
        b.location = op.location
        b.append(op.name, inputs, attrs, self.fresh(op.outputs), blocks)

    on_if = on_loop

    def result(self, old: Value) -> tuple[Value, tuple[Layout, sizes.Shape] | None]:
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
    while True:
        partitioner = _Partitioner(program, sharding, assumed)
        partitioner.run(program.ops)
        if partitioner.is_settled:
            break
    partitioner.time = partitioner.timeline.of[program].time
    results = [partitioner.result(old) for old in program.results]
    local = partitioner.builder.program
    local.results, sharding.results = [value for value, _ in results], [layout for _, layout in results]
    return simplify(local)
