"""Runs a block for every element of a batch: on arrays with a leading axis if it can, or else in a loop.

Before                                 After (%x is batched, %w is not)
    %y: f32[m, 1] = matmul %w, %x          %y: f32[batch, m, 1] = one matmul of %x's rows by %w transposed
"""

from __future__ import annotations

from collections.abc import Sequence

from plait.ir import maps, primitives, sizes
from plait.ir.builder import Builder
from plait.ir.elementwise import ELEMENTWISE
from plait.ir.graph import Block, Op, Type, Value, values_in
from plait.ir.maps import IndexMap
from plait.ir.rewrite import Rewriter
from plait.ir.sizes import Size, Symbol


class RaggedBatch(Exception):
    """The shape of a result differs between the elements of the batch."""


def varying_in(block: Block, shared: frozenset[Symbol] = frozenset()) -> set[Symbol]:
    """The values and regions that differ between elements. The elements write their own parts of `shared`."""
    found: set[Symbol] = set(block.params)

    def differs(value: Value) -> bool:
        return not found.isdisjoint(value.regions if value.is_buffer else (value,))

    while True:
        before = len(found)
        for op in block.walk():
            if op.name in ("loop", "if"):
                given = (
                    [op.inputs, op.blocks[0].results] if op.name == "loop" else [x.results for x in op.blocks]
                )
                for position in (k for values in given for k, value in enumerate(values) if differs(value)):
                    found.update([op.outputs[position], *op.blocks[0].params[position : position + 1]])
            elif op.name != "capacity" and any(map(differs, op.uses())):
                for value in (
                    *op.outputs,
                    *primitives.written_buffers(op),
                    *(op.inputs[1:] if op.name == "choose" else ()),
                ):
                    found.update(value.regions if value.is_buffer else (value,))
        found -= shared
        if len(found) == before:
            return found


class Batcher(Rewriter):
    """A growable buffer keeps its one axis, with the batch innermost."""

    def __init__(
        self,
        builder: Builder | None,
        block: Block,
        count: Size,
        iteration: Value | None = None,
        first: Size = 0,
    ) -> None:
        """With `iteration`, the batch is the independent iterations of a loop, from `first` on."""
        super().__init__(builder)
        self.block, self.count, self.iteration, self.first = block, count, iteration, first
        outer = (x.regions for x in block.free_values() if x.is_buffer and iteration is not None)
        self.shared = frozenset[Symbol]().union(*outer)
        self.varying = varying_in(block, self.shared)

    def is_batched(self, old: Value) -> bool:
        return not self.varying.isdisjoint(old.regions if old.is_buffer else (old,))

    def is_possible(self) -> bool:
        """Control flow, shapes and effects must be the same for every element."""
        written = primitives.written_regions(self.block.ops) - self.shared
        if any(x.is_buffer and x.regions & written for x in self.block.free_values()):
            return False
        for op in self.block.walk():
            extents = [n for x in op.outputs for n in x.shape] + list(
                op.map.shape if "map" in op.attrs else ()
            )
            steering = values_in(sizes.all_symbols([op.attrs.get("count", 0), *extents]))
            steering += op.inputs[:1] if op.name in ("loop", "if", "choose") else []
            steering += op.blocks[0].results[:1] if op.name == "loop" else []
            if op.name in ("call", "ruled", "checkpoint"):
                steering += op.inputs + [x for inner in op.blocks for x in inner.free_values()]
            if any(map(self.is_batched, steering)) or (op.name == "call" and primitives.is_observable(op)):
                return False
        return True

    def batched(self, old: Value, shape: sizes.Shape | None = None) -> Value:
        """The value with a batch axis; a scalar is also spread over `shape`."""
        new, shape = self.value(old), self.shape(old.shape) if shape is None else shape
        axes = [*([0] if self.is_batched(old) else []), *range(1, len(old.shape) + 1)]
        return self.builder.view(new, map=maps.spread((self.count, *shape), axes))

    def fresh(self, old: Sequence[Value]) -> list[Value]:
        for value in old:
            if self.is_batched(value):
                self.values[value] = Value(Type(value.dtype, (self.count, *self.shape(value.shape))))
            else:
                super().fresh([value])
        return self.all(old)

    def rewrite(self, op: Op) -> None:
        b = self.builder
        if op.name in ("loop", "if"):
            self.region(op)
        elif op.name == "capacity" and self.is_batched(op.inputs[0]):
            self.values[op.output] = b.size(
                b.capacity(self.value(op.inputs[0])).size // sizes.maximum(self.count, 1)
            )
        elif not any(map(self.is_batched, (*op.uses(), *op.outputs))):
            self.copy(op)
        elif op.name == "check":
            self.check(op)
        elif op.name == "reserve":
            b.reserve(self.value(op.inputs[0]), self.size(op.attrs["count"]) * self.count)
        elif "map" in op.attrs:
            self.access(op)
        else:
            self.values[op.output] = self.compute(op)

    def compute(self, op: Op) -> Value:
        b, attrs = self.builder, self.attrs(op)
        if op.name in ELEMENTWISE:
            return b.apply(op.name, *(self.batched(x, self.shape(op.output.shape)) for x in op.inputs))
        if op.name == "choose" or attrs.get("growable"):
            return b.emit(op.name, self.all(op.inputs), attrs)[0]
        if op.name == "matmul" and len(op.output.shape) == 2 and not all(map(self.is_batched, op.inputs)):
            left, right = self.all(op.inputs)
            rows, matrix = (
                (left, right) if self.is_batched(op.inputs[0]) else (b.swap_last(right), b.swap_last(left))
            )
            flat = b.matmul(b.reshape(rows, (self.count * rows.shape[1], rows.shape[2])), matrix)
            product = b.reshape(flat, (*rows.shape[:2], matrix.shape[1]))
            return product if self.is_batched(op.inputs[0]) else b.swap_last(product)
        if op.name == "buffer":
            attrs["type"] = Type(op.output.dtype, (self.count, *attrs["type"].shape))
        attrs.update({"axes": [axis + 1 for axis in attrs["axes"]]} if "axes" in attrs else {})
        attrs.update({"axis": attrs["axis"] + 1} if "axis" in attrs else {})
        return b.emit(op.name, [self.batched(x) for x in op.inputs], attrs)[0]

    def access(self, op: Op) -> None:
        """A position that differs between elements becomes a lookup."""
        b, shape = self.builder, self.shape(op.map.shape)
        lookups = [self.batched(x, shape) for x in (primitives.lookups(op) if op.inputs else ())]
        renaming: dict[Symbol, Size] = {
            axis: following.size for axis, following in zip(maps.AXES[: len(shape)], maps.AXES[1:])
        }
        for symbol in values_in(op.map.symbols()):
            if symbol is self.iteration:
                renaming[symbol] = self.first + maps.AXES[0].size
            elif self.is_batched(symbol):
                renaming[symbol] = maps.LOOKUPS[len(lookups)].size
                lookups.append(self.batched(symbol, shape))
        indices = self.shape(sizes.substitute_all(op.map.indices, renaming))
        if op.name == "index":
            self.values[op.output] = self.positions(IndexMap((self.count, *shape), indices), lookups)
            return
        base, element = op.inputs[0], maps.AXES[0].size
        if self.is_batched(base):
            is_growable = base.is_buffer and base.buffer_type.growable
            indices = (indices[0] * self.count + element,) if is_growable else (element, *indices)
        is_separate = self.is_batched(base) or op.name == "write"
        attrs = {**op.attrs, "map": IndexMap((self.count, *shape), indices, op.map.injective and is_separate)}
        stored = [self.batched(op.inputs[1], shape)] if op.name == "write" else []
        self.bind(op.outputs, b.emit(op.name, [self.value(base), *stored, *lookups], attrs))

    def positions(self, view: IndexMap, lookups: list[Value]) -> Value:
        """A size that has lookups in it, by elementwise arithmetic."""
        b, arrays = self.builder, dict(zip(maps.LOOKUPS, lookups))
        if not lookups:
            return b.index(view)
        arrays.update({maps.AXES[k]: b.iota(view.shape, k) for k in range(len(view.shape))})
        return b.broadcast(b.arithmetic(view.indices[0], arrays), view.shape)

    def check(self, op: Op) -> None:
        b, holds = self.builder, self.batched(op.inputs[0])

        def fail() -> list[Value]:
            first = b.reduce(
                b.apply("where", holds, b.size(self.count - 1), b.iota((self.count,))), "minimum", [0]
            )
            details = (
                b.view(self.batched(x), map=maps.row((self.count,), first.size)) for x in op.inputs[1:]
            )
            b.check(b.constant(False), *details, failure=op.attrs["failure"])
            return []

        b.branch(b.reduce(holds, "bitwise_and", [0]), list, fail)

    def region(self, op: Op) -> None:
        b, is_loop = self.builder, op.name == "loop"

        def passed(values: Sequence[Value]) -> list[Value]:
            return [
                self.batched(x) if self.is_batched(output) else self.value(x)
                for x, output in zip(values, op.outputs)
            ]

        inputs, blocks = passed(op.inputs) if is_loop else self.all(op.inputs), []
        for old in op.blocks:
            with b.inside(Block(self.fresh(old.params)), is_loop) as block:
                self.run(old.ops)
                block.results = passed(old.results)
            blocks.append(block)
        b.location = op.location
        b.append(op.name, inputs, self.attrs(op), self.fresh(op.outputs), blocks)


def _in_a_loop(builder: Builder, block: Block, count: Size, arguments: Sequence[Value]) -> list[Value]:
    stacks = [builder.buffer(type=Type(result.dtype, (count, *result.shape))) for result in block.results]

    def step(element: Value, _: list[Value]) -> list[Value]:
        given = [builder.view(x, map=maps.row(x.shape, element.size)) for x in arguments]
        for stack, result in zip(stacks, Rewriter(builder).inline(block, given)):
            builder.write(stack, result, map=maps.row(stack.shape, element.size))
        return []

    builder.loop(count, [], step)
    return [builder.read(stack) for stack in stacks]


def batch(builder: Builder, block: Block, count: Size, arguments: Sequence[Value]) -> list[Value]:
    """Emit the block for each of `count` rows of the arguments, and give its results, stacked."""
    if not block.defined().isdisjoint(sizes.all_symbols(n for result in block.results for n in result.shape)):
        raise RaggedBatch
    batcher = Batcher(builder, block, count)
    if not batcher.is_possible():
        return _in_a_loop(builder, block, count, arguments)
    batcher.inline(block, arguments)
    return [batcher.batched(result) for result in block.results]
