"""Finds an axis that some operations never mix, and emits the part of them that belongs to one tile of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from plait.ir import maps, primitives, sizes
from plait.ir.builder import Builder, iteration_number
from plait.ir.elementwise import ELEMENTWISE
from plait.ir.graph import INDEX, Block, Op, Type, Value
from plait.ir.maps import AXES, IndexMap
from plait.ir.rewrite import Rewriter
from plait.ir.sizes import Shape, Size

Axis = int | None
"""The axis of an array that is cut, or None if all of it is needed."""


class Mixed(Exception):
    """An element of one tile is needed by another."""


def _replaced(shape: Shape, axis: Axis, extent: Size) -> Shape:
    return shape if axis is None else (*shape[:axis], extent, *shape[axis + 1 :])


class Cut:
    """Which part of each value a tile needs, found by going back from what it must produce."""

    def __init__(self, ops: Sequence[Op], extent: Size) -> None:
        self.ops, self.extent = list(Block(ops=list(ops)).walk()), extent
        self.own = Block(ops=list(ops)).defined()
        self.written = primitives.written_regions(ops)
        self.axes: dict[Value | Op, dict[Axis, None]] = defaultdict(dict)
        """For a value or a write. A pure value may be needed in several ways."""
        self.owners: dict[Value, tuple[int, Size]] = {}
        """For a buffer that is written: the axis that is cut, and where along it the first tile starts."""
        self._loop_of = {x: op for op in self.ops for block in op.blocks for x in block.params}
        self._writes: dict[Value, list[Op]] = defaultdict(list)
        for op in self.ops:
            if op.name == "write":
                self._writes[op.inputs[0]].append(op)

    def need(self, item: Value | Op, axis: Axis) -> None:
        pending = [(item, axis)]
        while pending:
            item, axis = pending.pop()
            shape = item.map.shape if isinstance(item, Op) else item.shape
            axis = axis if shape else None
            if axis is not None and shape[axis] != self.extent:
                raise Mixed
            if axis not in self.axes[item] and (isinstance(item, Op) or item in self.own):
                self.axes[item][axis] = None
                pending += self._sources(item, axis)

    def _sources(self, item: Value | Op, axis: Axis) -> Iterator[tuple[Value | Op, Axis]]:
        op = item if isinstance(item, Op) else item.op or self._loop_of[item]
        if len(self.axes[item]) > 1 and (op.blocks or op.name == "write"):
            raise Mixed
        yield from ((x, None) for x in op.size_uses())
        if op.blocks:
            assert isinstance(item, Value)
            position = (op.outputs if item.op else op.blocks[0].params).index(item)
            passed = [op.outputs, *(block.results for block in op.blocks)]
            passed += [op.inputs, op.blocks[0].params] if op.name == "loop" else []
            yield from ((values[position], axis) for values in passed)
        elif "map" in op.attrs:
            yield from ((x, axis) for x in op.inputs[1:])
            yield from self._base(op, axis) if op.inputs else ()
        else:
            yield from zip(op.inputs, operand_axes(op, axis))

    def base_axis(self, op: Op, axis: Axis) -> tuple[int, Size] | None:
        """The axis of the base that moves with this one of an access, and its offset."""
        indices = op.map.indices
        moving = [
            k for k, index in enumerate(indices) if axis is not None and AXES[axis] in sizes.symbols(index)
        ]
        if axis is None or not moving:
            return None
        offset = indices[moving[0]] - AXES[axis].size
        if len(moving) > 1 or any(x in maps.PLACEHOLDERS or x in self.own for x in sizes.symbols(offset)):
            raise Mixed
        return moving[0], offset

    def _base(self, op: Op, axis: Axis) -> Iterator[tuple[Value | Op, Axis]]:
        base = op.inputs[0]
        if base not in self.own and not (base.is_buffer and base.regions & self.written):
            return
        place = self.base_axis(op, axis)
        if base in self.own and place and place[1] != 0:
            raise Mixed
        if base.is_buffer:
            is_new = base not in self.owners
            if place is None or self.owners.setdefault(base, place) != place:
                raise Mixed
            if any(other is not base and other.regions & base.regions for other in self.owners):
                raise Mixed
            for write in self._writes[base] if is_new else ():
                moving = [
                    k
                    for k, x in enumerate(AXES[: len(write.map.shape)])
                    if x in sizes.symbols(write.map.indices[place[0]])
                ]
                yield write, moving[0] if moving else None
        if base in self.own:
            yield base, place[0] if place else None


def operand_axes(op: Op, axis: Axis) -> list[Axis]:
    """How the operands of a pure operation without a map must be cut, for its output to be cut so."""
    if axis is None or op.name in ELEMENTWISE or op.name in ("cast", "buffer"):
        return [axis] * len(op.inputs)
    if op.name == "reduce":
        return [[k for k in range(len(op.inputs[0].shape)) if k not in op.attrs["axes"]][axis]]
    if op.name == "scan" and axis != op.attrs["axis"]:
        return [axis]
    if op.name == "constant":
        return []
    raise Mixed


class Tile(Rewriter):
    """Emits the part of some operations that starts at `start` along the cut."""

    def __init__(self, outer: Rewriter, cut: Cut, start: Size, length: Size) -> None:
        super().__init__(outer.builder)
        self.values, self.cut, self.start, self.length = dict(outer.values), cut, start, length
        self.parts: dict[tuple[Value, Axis], Value] = {}

    def window(self, shape: Shape, axis: Axis) -> IndexMap:
        shape = self.shape(shape)
        return maps.window(
            _replaced((0,) * len(shape), axis, self.start), _replaced(shape, axis, self.length)
        )

    def part(self, old: Value, axis: Axis) -> Value:
        if axis is None or not old.shape:
            return self.value(old)
        if old in self.cut.own and not old.made_by("constant"):
            return self.parts[old, axis]
        return self.builder.view(self.value(old), map=self.window(old.shape, axis))

    def store(self, old: Value, whole: Value) -> list[Value]:
        """Write this tile's part of a value to its place in a buffer. It can serve as a branch."""
        (axis,) = self.cut.axes[old]
        self.builder.write(whole, self.part(old, axis), map=self.window(old.shape, axis))
        return []

    def _define(self, old: Value, axis: Axis, new: Value) -> None:
        if axis is None or old.is_buffer:
            self.values[old] = new
        self.parts[old, axis] = new

    def rewrite(self, op: Op) -> None:
        if op.blocks:
            self._region(op)
            return
        if op.name == "constant":
            self.copy(op)
            return
        for axis in self.cut.axes.get(op.output if op.outputs else op, ()):
            attrs = self.attrs(op)
            if "map" in attrs:
                inputs, attrs["map"] = self._access(op, axis)
            else:
                inputs = list(map(self.part, op.inputs, operand_axes(op, axis)))
            if "type" in attrs:
                attrs["type"] = Type(op.output.dtype, _replaced(attrs["type"].shape, axis, self.length))
            for new in self.builder.emit(op.name, inputs, attrs):
                self._define(op.output, axis, new)

    def _access(self, op: Op, axis: Axis) -> tuple[list[Value], IndexMap]:
        view, rest = self.map(op.map), [self.part(x, axis) for x in op.inputs[1:]]
        if op.inputs and op.inputs[0] in self.cut.own:
            place = self.cut.base_axis(op, axis)
            view = IndexMap(_replaced(view.shape, axis, self.length), view.indices, view.injective)
            return [self.part(op.inputs[0], place[0] if place else None), *rest], view
        return [*self.all(op.inputs[:1]), *rest], view.then(self.window(op.map.shape, axis))

    def _receive(self, receivers: Sequence[Value], axes: Sequence[Axis]) -> list[Value]:
        for old, axis in zip(receivers, axes):
            type = Type(old.dtype, _replaced(self.shape(old.shape), axis, self.length))
            self._define(old, axis, self.fresh([old])[0] if axis is None else Value(type))
        return list(map(self.part, receivers, axes))

    def _region(self, op: Op) -> None:
        b, blocks = self.builder, []
        axes = [next(iter(self.cut.axes[x])) for x in op.outputs]
        inputs = list(map(self.part, op.inputs, axes)) if op.name == "loop" else self.all(op.inputs)
        for old in op.blocks:
            with b.inside(Block(self._receive(old.params, axes)), op.name == "loop") as block:
                self.run(old.ops)
                block.results = list(map(self.part, old.results, axes))
            blocks.append(block)
        b.location = op.location
        b.append(op.name, inputs, self.attrs(op), self._receive(op.outputs, axes), blocks)


def parallel_loop(b: Builder, count: Size) -> Iterator[Size]:
    """Write `for position in parallel_loop(b, count):` to emit the body."""
    always = b.constant(True)
    with b.inside(Block([iteration_number(count)], results=[always]), repeats=True) as block:
        yield block.params[0].size
    b.append("loop", [always], {"count": count, "parallel": 1}, [Value(INDEX, lower=0)], [block])
