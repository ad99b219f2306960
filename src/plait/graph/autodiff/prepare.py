"""Rewrites a block until every operation on the differentiated path has a derivative of its own.

Before                                 After
    %y = ruled %x, site=f                  %v = (the rule's value);  %y = attach %v, %x  (and its pullback)
    %p = scan %x, multiply                 a loop of multiplications
    write %b, read(%b) + %x                write %b, %x, add
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Literal, Protocol

from plait.graph.autodiff import checkpoints, encodings, kinks
from plait.graph.autodiff.activity import Activity, own_ops
from plait.graph.autodiff.reach import Reach
from plait.graph.autodiff.reverse import linearize
from plait.graph.autodiff.sides import Sides
from plait.ir import dtypes, maps, primitives, sizes
from plait.ir.builder import Builder
from plait.ir.graph import OBJECT, Block, Location, Op, Value
from plait.ir.maps import IndexMap
from plait.ir.rewrite import Rewriter
from plait.ir.simplify import simplify
from plait.ir.sizes import Shape
from plait.ir.timeline import Timeline

Mode = Literal["forward", "reverse"]


class NotDifferentiable(Exception):
    def __init__(self, cause: str, fix: str, location: Location) -> None:
        super().__init__(cause, fix, location)


class Site(Protocol):
    """What capture leaves on a `ruled` operation."""

    name: str

    def apply_rule(
        self, mode: Mode, arguments: Sequence[Value], active: Sequence[bool], like: Sequence[Value]
    ) -> list[Value] | None:
        """Emit the rule and its `attach`, and give the results; None to differentiate the body instead."""

    def before_inlining(self) -> None: ...


class Inliner(Rewriter):
    """Removes the operations that only differentiation understands."""

    def rewrite(self, op: Op) -> None:
        if op.name == "ruled":
            op.attrs["site"].before_inlining()
        if op.name in ("ruled", "checkpoint"):
            self.bind(op.outputs, self.inline(op.blocks[0], self.all(op.inputs)))
        else:
            self.copy(op)


class Silent(Rewriter):
    """Leaves out the checks and the printing of code that has already run once."""

    def rewrite(self, op: Op) -> None:
        is_check = op.name == "check" or op.attrs.get("is_passive")
        if not is_check and (checkpoints.is_draw(op) or not checkpoints.has_effect(op)):
            self.copy(op)


class _Publishing(Rewriter):
    """Runs a checkpoint on copies, and gives their contents to the caller's arrays before any exception."""

    def __init__(self, builder: Builder, originals: dict[Value, Value]) -> None:
        super().__init__(builder)
        self.originals = originals

    def rewrite(self, op: Op) -> None:
        b = self.builder
        if self.originals and primitives.is_observable(op):
            with b.inside(Block()) as publishing:
                for old, original in self.originals.items():
                    _refill(b, original, contents_of(b, self.value(old)))
            is_safe = self.value(op.inputs[0]) if op.name == "check" else b.constant(False)
            b.append("if", [is_safe], {"is_passive": True}, [], [Block(), publishing])
        self.copy(op)


def attach(
    builder: Builder, values: Sequence[Value], inputs: Sequence[Value], derivative: Block
) -> list[Value]:
    """The derivative runs later, so it gets copies of the buffers that it uses."""
    rewriter = Rewriter(builder)
    snapshots = {
        buffer: builder.read(buffer)
        for buffer in checkpoints.outer_buffers(derivative)
        if not buffer.buffer_type.growable
    }
    with builder.inside(Block(derivative.params)) as closed:
        rewriter.values.update({buffer: builder.buffer(contents) for buffer, contents in snapshots.items()})
        closed.results = rewriter.inline(derivative, derivative.params)
    return builder.append("attach", [*values, *inputs], {}, [Value(x.type) for x in values], [closed]).outputs


def contents_of(builder: Builder, buffer: Value, shape: Shape | None = None) -> Value:
    """A growable buffer is read as far as `shape`, or else as far as it goes."""
    if not buffer.buffer_type.growable:
        return builder.read(buffer)
    if shape is not None:
        builder.reserve(buffer, shape[0])
    return builder.read(buffer, map=maps.identity(shape or (builder.capacity(buffer).size,)))


def _refill(builder: Builder, buffer: Value, contents: Value) -> None:
    if buffer.buffer_type.growable:
        builder.reserve(buffer, contents.shape[0])
        builder.write(buffer, contents, map=maps.identity(contents.shape))
    else:
        builder.write(buffer, contents)


def buffer_like(builder: Builder, model: Value, contents: Value) -> Value:
    if not model.buffer_type.growable:
        return builder.buffer(contents)
    buffer = builder.growable(model.dtype)
    _refill(builder, buffer, contents)
    return buffer


def _needs_expanding(op: Op) -> bool:
    if op.name == "write":
        return op.attrs["combine"] not in (None, "add", "subtract")
    return (op.name == "scan" and op.attrs["op"] != "add") or (
        op.name == "reduce" and op.attrs["op"] == "multiply"
    )


def _is_unresolved(op: Op, active: Activity) -> bool:
    return (op.name in ("ruled", "checkpoint") or _needs_expanding(op)) and active.touches(op)


def _used_from_outside(body: Block) -> set[Value]:
    """Not counting what it only gives to the caller's objects, in case it raises."""
    ops = list(body.walk())
    used = {x for block in (body, *(x for op in ops for x in op.blocks)) for x in block.results}
    for op in reversed(ops):
        if op.name == "call" and op.attrs["callee"].role == "write back":
            continue
        if op.blocks or op.name == "call" or not op.outputs or not used.isdisjoint(op.outputs):
            used.update(op.uses())
    return used.intersection(body.free_values())


def _refuse_calls(block: Block, active: Activity) -> None:
    """The error names the call by which the derivative enters a library, if it can tell."""
    calls = [op for op in own_ops(block) if op.name == "call" and active.touches(op)]
    if not calls:
        return
    calls = [op for op in calls if not op.attrs["callee"].has_model] or calls
    entries = (op for op in calls if any(x in active and x.type != OBJECT for x in op.inputs))
    op = next(entries, calls[0])
    name = op.attrs["callee"].name.removeprefix("try ")
    subject, rule = f"`{name}`", f"register one with `@plait.derivative(of={name})`"
    if any(x.type == OBJECT for x in (*op.inputs, *op.outputs)):
        rule = "put the lines that use the object in a function, and give that a `@plait.derivative`"
        uses = (x.attrs["callee"].name for x in calls if x is not op and set(x.inputs) & set(op.outputs))
        if use := next(uses, None):  # other uses of such an object may have rules
            subject = f"`{use.removeprefix('try ')}`, with an object from `{name}`,"
    raise NotDifferentiable(
        f"{subject} is on the differentiated path, but has no derivative rule for such a call",
        f"{rule}, or pass its arguments through `plait.stop_gradient`",
        op.location,
    )


def _refuse_encodings(block: Block, count: int, active: Activity) -> None:
    if op := encodings.encoder_on_path(block, block.results[:count], active):
        raise NotDifferentiable(
            f"`{op.attrs['callee'].name}` turns a differentiated value into bytes, text or integers, "
            "and the result is computed from those",
            "stay in floating point, or pass its arguments through `plait.stop_gradient`",
            op.location,
        )


class _Resolver(Rewriter):
    def __init__(
        self, builder: Builder, block: Block, count: int, active: Activity, mode: Mode, has_curvature: bool
    ) -> None:
        super().__init__(builder)
        self.active, self.mode, self.has_curvature = active, mode, has_curvature
        self.reach = Reach(self, block, count, active)

    def run(self, ops: Sequence[Op]) -> None:
        super().run(ops)
        self.reach.settle(ops)

    def rewrite(self, op: Op) -> None:
        if not _is_unresolved(op, self.active):
            self.copy(op)
        else:
            self.bind(op.outputs, getattr(self, op.name)(op))

    def ruled(self, op: Op) -> list[Value]:
        site: Site = op.attrs["site"]
        inputs, like = self.all(op.inputs), self.fresh(op.outputs)
        with self.reach.of(op):
            results = site.apply_rule(self.mode, inputs, [x in self.active for x in op.inputs], like)
        if results is None:
            site.before_inlining()
            return _Copier(self).inline(op.blocks[0], inputs)
        if any(x in self.active for x in _used_from_outside(op.blocks[0])):
            cause = (
                f"`{site.name}` has a derivative rule, "
                "but also uses a differentiated value that is not one of its arguments"
            )
            raise NotDifferentiable(cause, "pass that value as an argument", op.location)
        return results

    def checkpoint(self, op: Op) -> list[Value]:
        b, (body,) = self.builder, op.blocks
        if self.mode == "forward" or not checkpoints.can_run_again(body):
            return _Copier(self).inline(body)
        free = [
            x
            for x in body.free_values()
            if x.is_buffer or (dtypes.is_inexact(x.dtype) and not x.made_by("constant"))
        ]
        written = [x for x in free if x.is_buffer and x.regions & primitives.written_regions(body.ops)]
        unread = [x for x in written if checkpoints.is_only_written(x, body)]
        varying = [x for x in free if x in self.active]
        given = {x: contents_of(b, self.value(x)) if x.is_buffer else self.value(x) for x in free}
        final_shapes: dict[Value, Shape] = {}

        def run(copier: Rewriter, inputs: dict[Value, Value]) -> list[Value]:
            copier.values = self.values | inputs
            for buffer in (x for x in inputs if x.is_buffer):
                copier.values[buffer] = buffer_like(b, buffer, inputs[buffer])
            outputs = copier.inline(body)
            contents = [contents_of(b, copier.value(x), final_shapes.get(x)) for x in written]
            final_shapes.update((x, value.shape) for x, value in zip(written, contents))
            return outputs + contents

        generators = checkpoints.saved_generators(b, body, self.value)
        results = run(_Publishing(b, {x: self.value(x) for x in written if primitives.is_callers(x)}), given)
        moving = [k for k, x in enumerate([*op.outputs, *written]) if x in self.active]
        with b.inside(Block([Value(results[k].type) for k in moving])) as pullback:
            again = {
                x: b.full(value.shape, 0, x.dtype) if x in unread else b.apply("copy", value)
                for x, value in given.items()
            } | generators()
            with b.inside(Block([Value(given[x].type) for x in varying])) as replay:
                replayed = run(Silent(b), again | dict(zip(varying, replay.params)))
                replay.results = [replayed[k] for k in moving]
            prepared = prepare(b, replay, len(moving), "reverse", self.has_curvature)
            outputs, back = linearize(b, prepared, len(moving), [again[x] for x in varying])
            cotangents = [b.view(g, map=maps.identity(x.shape)) for g, x in zip(pullback.params, outputs)]
            pullback.results = back.emit(Rewriter(b), cotangents)
        attached = attach(b, [results[k] for k in moving], [given[x] for x in varying], pullback)
        for k, value in zip(moving, attached):
            results[k] = value
        for buffer, contents in zip(written, results[len(op.outputs) :]):
            _refill(b, self.value(buffer), contents)
        return results[: len(op.outputs)]

    def _fold(
        self,
        x: Value,
        axis: int,
        name: str,
        start: Value,
        first: int,
        each: Callable[[IndexMap, Value], None],
    ) -> Value:
        b, rest = self.builder, x.shape[:axis] + x.shape[axis + 1 :]

        def step(k: Value, carries: list[Value]) -> list[Value]:
            place = maps.positions(rest)
            layer = IndexMap(rest, (*place[:axis], k.size + first, *place[axis:]))
            so_far = b.apply(name, carries[0], b.view(x, map=layer))
            each(layer, so_far)
            return [so_far]

        return b.loop(x.shape[axis] - first, [start], step)[0]

    def reduce(self, op: Op) -> list[Value]:
        b, x = self.builder, self.value(op.inputs[0])
        axes, kept = op.attrs["axes"], self.shape(op.output.shape)
        moved = b.transpose(x, [*axes, *(k for k in range(len(x.shape)) if k not in axes)])
        rows = b.reshape(moved, (sizes.product(x.shape[k] for k in axes), *kept))
        return [self._fold(rows, 0, "multiply", b.full(kept, 1, x.dtype), 0, lambda *_: None)]

    def scan(self, op: Op) -> list[Value]:
        b, x, axis = self.builder, self.value(op.inputs[0]), op.attrs["axis"]
        running, rest = b.buffer(x), x.shape[:axis] + x.shape[axis + 1 :]

        def fill() -> list[Value]:
            place = maps.positions(rest)
            start = b.view(x, map=IndexMap(rest, (*place[:axis], 0, *place[axis:])))
            self._fold(
                x, axis, op.attrs["op"], start, 1, lambda layer, so_far: b.write(running, so_far, map=layer)
            )
            return []

        b.branch(b.compare("less", 0, x.shape[axis]), fill, list)
        return [b.read(running)]

    def write(self, op: Op) -> list[Value]:
        b, (buffer, stored, *lookups), view = self.builder, self.all(op.inputs), self.map(op.map)

        def step(k: Value, _: list[Value]) -> list[Value]:
            position = IndexMap((), maps.unflatten(k.size, view.shape))
            element = IndexMap((), view.at(position.indices, [b.view(x, map=position).size for x in lookups]))
            combined = b.apply(op.attrs["combine"], b.read(buffer, map=element), b.view(stored, map=position))
            b.write(buffer, combined, map=element)
            return []

        return b.loop(sizes.product(view.shape), [], step)


class _Copier(Rewriter):
    """Copies under another rewriter's renaming, leaving what it copies for the next round."""

    def __init__(self, other: Rewriter) -> None:
        super().__init__(other.builder)
        self.values = other.values


def _is_current_contents(value: Value, write: Op, timeline: Timeline) -> bool:
    """Whether a value is what this write is about to replace."""
    read = value.made_by("read")
    if read is None or read not in timeline.of:
        return False
    is_same_place = read.inputs == [write.inputs[0], *primitives.lookups(write)] and read.map == write.map
    return is_same_place and timeline.last_time(timeline.of[write], read) == timeline.deadline(read)


def _mark_accumulations(block: Block) -> None:
    """Reversing `b[k] += x` then leaves the adjoint of `b` alone, and does not clear and restore it."""
    timeline = Timeline(block)
    for op in own_ops(block):
        if op.name != "write" or op.attrs["combine"] or not op.map.injective:
            continue
        total = op.inputs[1].made_by("add") or op.inputs[1].made_by("subtract")
        if total is None:
            continue
        for side in (0, 1) if total.name == "add" else (0,):
            if _is_current_contents(total.inputs[side], op, timeline):
                op.inputs[1], op.attrs = total.inputs[1 - side], {**op.attrs, "combine": total.name}
                break


def rewritten(rewriter: Rewriter, block: Block) -> Block:
    with rewriter.builder.inside(Block(block.params)) as new:
        new.results = rewriter.inline(block, block.params)
    return new


def _simplified(block: Block) -> Block:
    """Buffers from outside count as parameters, so that writes to them are kept."""
    simpler = simplify(Block([*block.params, *checkpoints.outer_buffers(block)], block.ops, block.results))
    return Block(block.params, simpler.ops, simpler.results)


def _refuse_overlaps(block: Block, active: Activity) -> None:
    """Each buffer gets a derivative of its own, so two names for one piece of memory would lose some."""
    buffers = [x for x in checkpoints.outer_buffers(block) if x in active]
    for first, second in itertools.combinations(buffers, 2):
        if first.regions & second.regions:
            place = next(op.location for op in block.walk() if second in op.inputs)
            cause = "a differentiated value is stored in an array that shares memory with another array"
            raise NotDifferentiable(cause, "pass a copy of one of them", place)


def with_sides(builder: Builder, block: Block) -> Block:
    block = _simplified(block)
    return rewritten(sides, block) if (sides := Sides(builder, block)).kinks else block


def resolve(builder: Builder, block: Block, count: int, mode: Mode, has_curvature: bool = False) -> Block:
    """The first part of `prepare`: rules and checkpoints."""
    block = with_sides(builder, block)
    while True:
        active = Activity(block, block.results[:count])
        if not any(_is_unresolved(op, active) for op in own_ops(block)):
            _refuse_calls(block, active)
            _refuse_encodings(block, count, active)
            _refuse_overlaps(block, active)
            return block
        block = rewritten(_Resolver(builder, block, count, active, mode, has_curvature), block)


def prepare(builder: Builder, block: Block, count: int, mode: Mode, has_curvature: bool = False) -> Block:
    """Its parameters are the inputs, and its first `count` results the outputs. Nothing is emitted.

    `has_curvature` says that the derivative will be differentiated in turn.
    """
    block = resolve(builder, block, count, mode, has_curvature)
    if any(map(kinks.is_length if has_curvature else kinks.is_root, own_ops(block))):
        active = Activity(block, block.results[:count])
        block = rewritten(kinks.Lengths(builder, block, active, has_curvature), block)
    _mark_accumulations(block)
    if mode == "reverse" and (loops := checkpoints.long_loops(block, count)):
        cut = rewritten(checkpoints.Cutter(builder, loops), block)
        block = resolve(builder, cut, count, mode, has_curvature)
        _mark_accumulations(block)
    return block
