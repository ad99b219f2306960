"""How the reverse pass gets the values of the forward pass.

A value from outside every loop and branch is simply still there. Inside one, cheap values are computed again,
and the rest are taped. A read of a buffer that changes is taped too, unless it takes less room to tape what
each write overwrites, and wind the buffer back.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from plait.graph.autodiff.activity import own_ops
from plait.ir import maps, primitives, sizes
from plait.ir.builder import UNBOUNDED, Builder
from plait.ir.elementwise import ELEMENTWISE
from plait.ir.graph import INDEX, Block, Buffer, Op, Type, Value, values_in
from plait.ir.primitives import is_counted
from plait.ir.rewrite import Rewriter
from plait.ir.sizes import Shape, Size, Symbol
from plait.ir.timeline import Timeline

_RECOMPUTED = frozenset({*ELEMENTWISE, "constant", "index", "cast", "view", "relayout"})


@dataclass
class Tape:
    """A stack if `cursor` is set, and otherwise an array with an element for each iteration of `loops`."""

    buffer: Value
    loops: list[Op]
    outermost: Op
    cursor: Value | None


class Layout:
    """Where everything in a block is, and how often it runs."""

    def __init__(self, block: Block) -> None:
        self.top, self.timeline = block, Timeline(block)
        self.home: dict[Value | Op, Block] = {}
        self.nest: dict[Block, list[Op]] = {block: []}
        """The loops and branches around each block, outermost first."""
        self._visit(block)

    def _visit(self, block: Block) -> None:
        self.home.update(dict.fromkeys(block.params, block))
        for op in block.ops:
            self.home.update(dict.fromkeys([op, *op.outputs], block))
            for inner in op.blocks if op.name in ("loop", "if") else ():
                self.nest[inner] = [*self.nest[block], op]
                self._visit(inner)

    def block_of(self, item: Value | Op) -> Block:
        return self.home.get(item, self.top)

    def loops(self, item: Value | Op) -> list[Op]:
        return [op for op in self.nest[self.block_of(item)] if op.name == "loop"]

    def start(self, op: Op) -> int:
        """When the outermost operation around it starts."""
        return self.timeline.of[[*self.nest[self.home[op]], op][0]].time

    def end(self, op: Op) -> float:
        return self.timeline.of[op.blocks[-1]].time + 0.5 if op.blocks else self.timeline.of[op].time

    def bytes(self, item: Value | Op, type: Type) -> int:
        """The likely room that a value takes over all iterations."""
        counts = (loop.attrs["count"] for loop in self.loops(item))
        extents = (*type.shape, *(sizes.TYPICAL_SIZE if n is None else n for n in counts))
        return sizes.estimate(*extents) * type.dtype.itemsize


class Primals(Rewriter):
    """`value` gives, in the reverse pass, the forward pass's value."""

    def __init__(self, layout: Layout, unwound: dict[Symbol, int]) -> None:
        """`unwound` has the regions to wind back, each with the time before which it no longer matters."""
        super().__init__(Builder())
        self.layout, self.unwound = layout, unwound
        self.mirrors: dict[Block, Block] = {layout.top: self.builder.program}
        self.times: dict[Block, float] = {}
        self.tapes: dict[Value, Tape] = {}
        self.extra_reads: dict[Op | Block, list[Op]] = {}
        """What the forward pass must also read, before an operation or at the end of a block."""
        self._last_write = {
            region: layout.timeline.of[op].time
            for op in own_ops(layout.top)
            for buffer in primitives.written_buffers(op)
            for region in buffer.regions
        }
        self._final: dict[Value, Value] = {}

    @contextmanager
    def at_home_of(self, item: Value) -> Iterator[None]:
        with self.builder.back_in(self.mirrors[self.layout.block_of(item)]):
            yield

    def value(self, old: Value) -> Value:
        if old not in self.values and (old.is_buffer or self.layout.block_of(old) is not self.layout.top):
            location = self.builder.location
            self.builder.location = old.op.location if old.op else location
            with self.at_home_of(old):
                self.values[old] = self._working_copy(old) if old.is_buffer else self._recovered(old)
            self.builder.location = location
        return self.values.get(old, old)

    def _recovered(self, old: Value) -> Value:
        op, b = old.op, self.builder
        if op is None or op not in self.layout.home:
            return self._taped(old)
        if op.name == "attach":
            return self.value(op.inputs[op.outputs.index(old)])
        if op.name == "read" and self._is_settled(op):
            return b.view(self._final_contents(op.inputs[0]), *self.all(op.inputs[1:]), map=self.map(op.map))
        if op.name in _RECOMPUTED or (op.name == "read" and self._is_wound_back_to(op)):
            return b.emit(op.name, self.all(op.inputs), self.attrs(op))[0]
        return self._taped(old)

    def _is_settled(self, read: Op) -> bool:
        """Whether the buffer still holds, after the forward pass, what this read saw."""
        buffer = read.inputs[0]
        is_whole_time = self.layout.block_of(buffer) is self.layout.top and not buffer.buffer_type.growable
        return is_whole_time and all(
            self._last_write.get(x, -1) < self.layout.start(read) for x in buffer.regions
        )

    def _is_wound_back_to(self, read: Op) -> bool:
        is_unwound = all(
            self.unwound.get(x, UNBOUNDED) <= self.layout.start(read) for x in read.inputs[0].regions
        )
        return is_unwound and self.times[self.layout.home[read]] <= self.layout.timeline.deadline(read)

    def _extra_read(self, place: Op | Block, block: Block, inputs: list[Value], view: maps.IndexMap) -> Value:
        read = Op(
            "read", inputs, {"map": view}, [Value(Type(inputs[0].dtype, view.shape))], self.builder.location
        )
        self.extra_reads.setdefault(place, []).append(read)
        self.layout.home[read.output] = block
        return self.value(read.output)

    def _final_contents(self, buffer: Value) -> Value:
        if buffer not in self._final:
            block = self.layout.block_of(buffer)
            self._final[buffer] = self._extra_read(block, block, [buffer], maps.identity(buffer.shape))
        return self._final[buffer]

    def final_capacity(self, buffer: Value) -> Size:
        block = self.layout.block_of(buffer)
        query = Op("capacity", [buffer], {}, [Value(INDEX, lower=0)], self.builder.location)
        self.extra_reads.setdefault(block, []).append(query)
        self.layout.home[query.output] = block
        return self.size(query.output.size)

    def _working_copy(self, buffer: Value) -> Value:
        if choice := buffer.made_by("choose"):
            return self.builder.choose(*self.all(choice.inputs))
        return self.builder.buffer(self._final_contents(buffer))

    def must_unwind(self, op: Op) -> bool:
        written = primitives.written_regions([op])
        return any(self.unwound.get(region, UNBOUNDED) <= self.layout.start(op) for region in written)

    def unwind(self, write: Op) -> None:
        buffer, lookups = write.inputs[0], primitives.lookups(write)
        old = self._extra_read(write, self.layout.home[write], [buffer, *lookups], write.map)
        self.builder.write(self.value(buffer), old, *self.all(lookups), map=self.map(write.map))

    def _taped(self, old: Value) -> Value:
        b, layout = self.builder, self.layout
        loops, outermost = layout.loops(old), layout.nest[layout.block_of(old)][0]
        extents: Shape = (*(loop.attrs["count"] for loop in loops), *old.shape)
        # The run-time sizes of a branch that is not taken could be anything.
        is_certain = len(loops) == len(layout.nest[layout.block_of(old)])
        is_dense = all(map(is_counted, loops)) and all(
            is_certain and layout.block_of(x) is layout.top and x.op is not outermost
            for x in values_in(sizes.all_symbols(extents))
        )
        shape = tuple(sizes.maximum(extent, 0) for extent in extents) if is_dense else (UNBOUNDED,)
        buffer = Value(Buffer(old.dtype, shape, maps.c_strides(shape), frozenset([Symbol()]), not is_dense))
        counter = None if is_dense else Value(Buffer(INDEX.dtype, (), (), frozenset([Symbol()])))
        tape = self.tapes[old] = Tape(buffer, loops, outermost, counter)
        if tape.cursor is None:
            return b.read(buffer, map=self.map(slot(tape, old)))
        cursor, count = self.value(tape.cursor), sizes.product(self.shape(old.shape))
        top: Size = b.read(cursor).size - count
        b.write(cursor, b.size(top))
        return b.read(buffer, map=maps.packed(top, self.shape(old.shape)))

    def worth_unwinding(self) -> dict[Symbol, int]:
        """The regions whose taped reads take more room than their overwritten contents would."""
        layout, saving = self.layout, Counter[frozenset[Symbol]]()
        ops = list(own_ops(layout.top))
        groups: dict[Symbol, frozenset[Symbol]] = {}
        buffers = {op.inputs[0]: None for op in ops if op.name in ("read", "write")}
        for buffer in buffers:
            group = buffer.regions.union(*(groups.get(region, ()) for region in buffer.regions))
            groups.update(dict.fromkeys(group, group))
        first: dict[frozenset[Symbol], int] = {}
        for value in self.tapes:
            if (read := value.made_by("read")) and read in layout.home:
                group = groups[min(read.inputs[0].regions, key=sizes.age)]
                saving[group] += layout.bytes(value, value.type)
                first[group] = min(first.get(group, UNBOUNDED), layout.start(read))
        for buffer in buffers:
            group = groups[min(buffer.regions, key=sizes.age)]
            is_plain = not buffer.buffer_type.growable and (
                len(buffer.regions) == 1 or buffer.made_by("choose")
            )
            is_local = layout.block_of(buffer) is not layout.top and not buffer.made_by("choose")
            saving[group] -= layout.bytes(buffer, buffer.type) * is_local
            if not is_plain:
                first.pop(group, None)
        for op in (op for op in ops if op.name == "write" and op in layout.home):
            group = groups[min(op.inputs[0].regions, key=sizes.age)]
            if layout.start(op) >= first.get(group, UNBOUNDED):
                saving[group] -= layout.bytes(op, Type(op.inputs[0].dtype, op.map.shape))
        hidden = [
            op for op in ops if op.attrs.get("is_passive") or op not in layout.home
        ]  # as in a checkpoint
        unseen = primitives.written_regions(hidden)
        gainful = (group for group in first if saving[group] > 0 and not group & unseen)
        return {region: first[group] for group in gainful for region in group}


def slot(tape: Tape, value: Value) -> maps.IndexMap:
    """Where a dense tape keeps this iteration's value."""
    iterations = (loop.blocks[0].params[0].size for loop in tape.loops)
    return maps.IndexMap(value.shape, (*iterations, *maps.positions(value.shape)))


class Recorder(Rewriter):
    """Emits the forward pass, with the pushes and reads that the reverse pass has asked for."""

    def __init__(self, builder: Builder, primals: Primals) -> None:
        super().__init__(builder)
        self.tapes, self.extra_reads = primals.tapes, primals.extra_reads
        self.started_by: dict[Op, list[Tape]] = {}
        for tape in self.tapes.values():
            self.started_by.setdefault(tape.outermost, []).append(tape)

    def push(self, values: list[Value]) -> None:
        b = self.builder
        for old in (value for value in values if value in self.tapes):
            tape, new = self.tapes[old], self.value(old)
            if tape.cursor is None:
                b.write(self.value(tape.buffer), new, map=self.map(slot(tape, old)))
                continue
            top = b.read(self.value(tape.cursor)).size
            b.reserve(self.value(tape.buffer), top + sizes.product(new.shape))
            b.write(self.value(tape.buffer), new, map=maps.packed(top, new.shape))
            b.write(self.value(tape.cursor), b.size(top + sizes.product(new.shape)))

    def rewrite(self, op: Op) -> None:
        b = self.builder
        for tape in self.started_by.get(op, ()):
            if tape.cursor is None:
                self.values[tape.buffer] = b.buffer(
                    type=Type(tape.buffer.dtype, self.shape(tape.buffer.shape))
                )
            else:
                self.values[tape.buffer] = b.growable(tape.buffer.dtype)
                self.values[tape.cursor] = b.buffer(b.size(0))
        for read in self.extra_reads.get(op, ()):
            self.rewrite(read)
        if op.name == "attach":
            self.bind(op.outputs, self.all(op.inputs[: len(op.outputs)]))
        else:
            self.copy(op)
        self.push(op.outputs)

    def record(self, block: Block) -> list[Value]:
        self.push(block.params)
        self.run([*block.ops, *self.extra_reads.get(block, ())])
        return self.all(block.results)

    def copy_block(self, old: Block, repeats: bool) -> Block:
        with self.builder.inside(Block(self.fresh(old.params)), repeats) as block:
            block.results = self.record(old)
        return block
