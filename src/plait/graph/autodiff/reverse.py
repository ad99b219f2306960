"""Reverse mode. Each active buffer has an adjoint: a read adds to it; a write takes from it and zeroes it.

Forward                                Backward
    loop %i < n:                           loop %i from n - 1 down:
      %x = read %b, [%i]                     %g = read %db, [%i + 1];  write %db, 0, [%i + 1]
      write %b, sin(%x), [%i + 1]            write %db, scale(%g, cos(tape[%i])), [%i], add
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from plait.graph.autodiff import partials
from plait.graph.autodiff.activity import Activity
from plait.graph.autodiff.primals import Layout, Primals, Recorder
from plait.graph.autodiff.saturation import Saturation
from plait.ir import maps, primitives, sizes
from plait.ir.builder import Builder, iteration_number
from plait.ir.dtypes import INT64
from plait.ir.elementwise import ELEMENTWISE
from plait.ir.graph import INDEX, Block, Op, Type, Value, values_in
from plait.ir.maps import IndexMap
from plait.ir.primitives import is_counted
from plait.ir.rewrite import Rewriter
from plait.ir.simplify.dead_code import remove_dead_code
from plait.ir.sizes import Symbol


class _Inliner(Rewriter):
    """Copies a pullback, which may use values of the forward pass."""

    def __init__(self, primals: Primals) -> None:
        super().__init__(primals.builder)
        self.primals = primals

    def value(self, old: Value) -> Value:
        return self.values.get(old) or self.primals.value(old)


class _Backward:
    def __init__(self, block: Block, count: int, unwound: dict[Symbol, int]) -> None:
        self.active, self.layout = Activity(block, block.results[:count]), Layout(block)
        self.primals = Primals(self.layout, unwound)
        self.builder, self.primal = self.primals.builder, self.primals.value
        self.sums: dict[Value, Value] = {}
        self.adjoints: dict[Value, Value] = {}
        """The adjoint of a buffer, or the buffer that collects a value's cotangents in loops and slices."""
        self.graph = self.builder.program
        self.graph.params = [Value(result.type) for result in block.results[:count]]
        self.graph.results = self.block(block, dict(enumerate(self.graph.params)), block.params)

    def zeros(self, like: Value) -> Value:
        return self.builder.full(self.primals.shape(like.shape), 0, like.dtype)

    def fitted(self, cotangent: Value, like: Value) -> Value:
        """The cotangent under the name that its shape has here."""
        shape = self.primals.shape(like.shape)
        if not cotangent.shape:
            return self.builder.broadcast(cotangent, shape)
        return self.builder.view(cotangent, map=maps.identity(shape))

    def adjoint(self, value: Value) -> Value:
        if value not in self.adjoints:
            b = self.builder
            with self.primals.at_home_of(value):
                if choice := value.made_by("choose"):
                    self.adjoints[value] = b.choose(
                        self.primal(choice.inputs[0]), *map(self.adjoint, choice.inputs[1:])
                    )
                elif value.is_buffer and value.buffer_type.growable:
                    self.adjoints[value] = b.buffer(
                        b.full((self.primals.final_capacity(value),), 0, value.dtype)
                    )
                else:
                    self.adjoints[value] = b.buffer(self.sums.pop(value, None) or self.zeros(value))
        return self.adjoints[value]

    def add(self, value: Value, cotangent: Value | None) -> None:
        if cotangent is None or value not in self.active:
            return
        b = self.builder
        if value.shape:
            cotangent = self.fitted(cotangent, value)
        else:
            cotangent = b.reduce(cotangent, "add", range(len(cotangent.shape)))
        if value.is_buffer or self.primals.mirrors[self.layout.block_of(value)] is not b.block:
            b.write(self.adjoint(value), cotangent, combine="add")
        else:
            self.sums[value] = (
                b.apply("add", self.sums[value], cotangent) if value in self.sums else cotangent
            )

    def take(self, value: Value) -> Value | None:
        """The whole cotangent of a value, once all of its uses have been reversed."""
        total = self.sums.pop(value, None)
        if value not in self.adjoints:
            return total
        collected = self.builder.read(self.adjoints[value])
        return collected if total is None else self.builder.apply("add", collected, total)

    def block(self, block: Block, cotangents: dict[int, Value], wanted: Sequence[Value]) -> list[Value]:
        self.primals.times[block] = self.layout.timeline.of[block].time
        for position, cotangent in cotangents.items():
            self.add(block.results[position], cotangent)
        for op in reversed(block.ops):
            self.builder.location = op.location._replace(operation="", is_derivative=True)
            self.primals.times[block] = self.layout.end(op)
            must_unwind = self.primals.must_unwind(op)
            if op.name == "write" and must_unwind:
                self.primals.times[block] += 0.5
                self.primals.unwind(op)
                self.primals.times[block] -= 0.5
            if op.name in ("loop", "if"):
                if must_unwind or self.active.touches(op):
                    (self.loop if op.name == "loop" else self.branch)(op)
            elif self.active.touches(op):
                self.step(op)
        return [self.take(value) or self.zeros(value) for value in wanted]

    def step(self, op: Op) -> None:
        if op.name == "write":
            self.write(op)
        elif op.name == "attach":
            given = [self.take(output) for output in op.outputs]
            if any(given):
                cotangents = [g or self.zeros(output) for g, output in zip(given, op.outputs)]
                pulled = _Inliner(self.primals).inline(op.blocks[0], cotangents)
                for value, share in zip(op.inputs[len(op.outputs) :], pulled):
                    self.add(value, share)
        elif op.name != "choose" and op.inputs and (cotangent := self.take(op.output)) is not None:
            self.pull_back(op, cotangent)

    def pull_back(self, op: Op, g: Value) -> None:
        b, first = self.builder, op.inputs[0]
        if op.name in ELEMENTWISE:
            for position, operand in enumerate(op.inputs):
                if operand in self.active:
                    self.add(operand, Saturation(self.primals, self.active).pulled(op, position, g))
        elif op.name in ("cast", "buffer", "relayout"):
            self.add(first, b.cast(g, first.dtype))
        elif op.name in ("view", "read"):
            self.scatter(op, g)
        elif op.name == "reduce":
            axes, shape = op.attrs["axes"], self.primals.shape(first.shape)
            spread = maps.spread(shape, [k for k in range(len(shape)) if k not in axes])
            if op.attrs["op"] == "add":
                self.add(first, b.view(g, map=spread))
            else:
                extreme = b.view(self.primal(op.output), map=spread)
                reached, count = partials.extreme_weights(b, self.primal(first), extreme, axes)
                share = b.view(b.apply("divide", g, count), map=spread)
                self.add(first, b.apply("where", reached, share, b.constant(0, g.dtype)))
        elif op.name == "scan":
            axis, place = op.attrs["axis"], list(maps.positions(g.shape))
            place[axis] = g.shape[axis] - 1 - place[axis]
            flip = IndexMap(g.shape, tuple(place))
            self.add(first, b.view(b.scan(b.view(g, map=flip), "add", axis), map=flip))
        else:
            assert op.name == "matmul", op.name
            for side, operand in enumerate(op.inputs):
                if operand in self.active:
                    other = b.swap_last(self.primal(op.inputs[1 - side]))
                    other = b.apply("conjugate", other) if g.dtype.kind == "c" else other
                    self.add(operand, b.matmul(other, g) if side else b.matmul(g, other))

    def scatter(self, op: Op, g: Value) -> None:
        """Add the cotangent of a view or a read to the elements that it came from."""
        b, base = self.builder, op.inputs[0]
        view, lookups = self.primals.map(op.map), self.primals.all(op.inputs[1:])
        if not lookups and (repeated := view.unused_axes()):
            kept = [k for k in range(len(view.shape)) if k not in repeated]
            narrowed = IndexMap(
                tuple(view.shape[k] for k in kept),
                tuple(maps.AXES[kept.index(k)].size if k in kept else 0 for k in range(len(view.shape))),
            )
            g, view = b.reduce(g, "add", repeated), view.then(narrowed)
            view = IndexMap(view.shape, view.indices, all(map(view.separates, range(len(view.shape)))))
        back = None if lookups or base.is_buffer else view.inverse(self.primals.shape(base.shape))
        if back is not None:
            self.add(base, b.view(g, map=back))
        elif base in self.active:
            b.write(self.adjoint(base), g, *lookups, map=view, combine="add")

    def write(self, op: Op) -> None:
        b, adjoint = self.builder, self.adjoint(op.inputs[0])
        stored, combine = op.inputs[1], op.attrs["combine"]
        view, lookups = self.primals.map(op.map), self.primals.all(primitives.lookups(op))
        g = b.read(adjoint, *lookups, map=view)
        if combine is None:
            b.write(adjoint, b.constant(0, adjoint.dtype), *lookups, map=view)
            if not view.injective and stored in self.active:  # only the last write to an element counts
                turn = b.index(IndexMap(view.shape, (maps.flatten(maps.positions(view.shape), view.shape),)))
                last = b.buffer(type=Type(INT64, adjoint.shape))
                b.write(last, turn, *lookups, map=view)
                is_last = b.apply("equal", b.read(last, *lookups, map=view), turn)
                g = b.apply("where", is_last, g, b.constant(0, g.dtype))
        self.add(stored, b.apply("negative", g) if combine == "subtract" else g)

    def branch(self, op: Op) -> None:
        b = self.builder
        given = {k: g for k, output in enumerate(op.outputs) if (g := self.take(output)) is not None}
        condition, blocks = self.primal(op.inputs[0]), [Block(), Block()]
        for original, mirror in zip(op.blocks, blocks):
            with b.inside(mirror):
                self.primals.mirrors[original] = mirror
                self.block(original, given, ())
        b.append("if", [condition], {}, [], blocks)

    def loop(self, op: Op) -> None:
        b, (body,) = self.builder, op.blocks
        carried = [
            k
            for k in range(1, len(op.outputs))
            if body.params[k] in self.active or op.outputs[k] in self.active
        ]
        count = self.primals.size(op.attrs["count"] if is_counted(op) else op.output.size)
        varying = {
            k: [bool(sizes.symbols(n) & set(body.params)) for n in body.params[k].shape] for k in carried
        }
        initial = [self.take(op.outputs[k]) or self.zeros(op.outputs[k]) for k in carried]

        def packed(values: list[Value]) -> list[Value]:
            extents = (
                b.size(n) for k, x in zip(carried, values) for n, varies in zip(x.shape, varying[k]) if varies
            )
            return [b.constant(True), *extents, *values]

        def receivers(first: Value) -> tuple[list[Value], list[Value]]:
            extents = {
                (k, axis): Value(INDEX, 0)
                for k in carried
                for axis, varies in enumerate(varying[k])
                if varies
            }
            shapes = (
                tuple(extents[k, axis].size if (k, axis) in extents else n for axis, n in enumerate(x.shape))
                for k, x in zip(carried, initial)
            )
            values = [Value(Type(x.dtype, shape)) for x, shape in zip(initial, shapes)]
            return [first, *extents.values(), *values], values

        params, cotangents = receivers(iteration_number(count))
        with b.inside(Block(params), repeats=True) as mirror:
            self.primals.mirrors[body] = mirror
            self.primals.values[body.params[0]] = b.size(count - 1 - params[0].size)
            mirror.results = packed(
                self.block(body, dict(zip(carried, cotangents)), [body.params[k] for k in carried])
            )
        b.location = op.location
        outputs, cotangents = receivers(Value(INDEX, 0))
        b.append("loop", packed(initial), {"count": count}, outputs, [mirror])
        for k, cotangent in zip(carried, cotangents):
            self.add(op.inputs[k], cotangent)


@dataclass
class Pullback:
    """A reverse pass. Its graph takes the cotangents, and uses the keys of `residuals` for their values."""

    graph: Block
    residuals: dict[Value, Value]

    def emit(self, rewriter: Rewriter, cotangents: Sequence[Value]) -> list[Value]:
        rewriter.values.update(self.residuals)
        return rewriter.inline(self.graph, cotangents)


def plan_reverse(block: Block, count: int) -> _Backward:
    backward = _Backward(block, count, {})
    unwound = backward.primals.worth_unwinding()
    return _Backward(block, count, unwound) if unwound else backward


def linearize(
    builder: Builder, block: Block, count: int, primals: Sequence[Value]
) -> tuple[list[Value], Pullback]:
    """Emit a prepared block, and give its results and the pullback of the first `count` of them."""
    backward = plan_reverse(block, count)
    recorder = Recorder(builder, backward.primals)
    recorder.bind(block.params, primals)
    results, graph = recorder.record(block), remove_dead_code(backward.graph)
    free = graph.free_values()
    extents = values_in(sizes.all_symbols(n for x in (*graph.params, *free) for n in x.shape))
    needed = sorted({*free, *extents} - graph.defined(), key=sizes.age)
    return results, Pullback(graph, {old: recorder.value(old) for old in needed})
