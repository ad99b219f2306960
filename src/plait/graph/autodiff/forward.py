"""Forward mode: each active value gets a tangent beside it, and each active buffer a tangent buffer.

Before                                 After
    %y = sin %x                            %y = sin %x;  %dy = scale %dx, cos(%x)
    write %b, %y, [%i]                     write %b, %y, [%i];  write %db, %dy, [%i]
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from plait.graph.autodiff import partials
from plait.graph.autodiff.activity import Activity
from plait.graph.autodiff.saturation import Saturation
from plait.ir import maps
from plait.ir.builder import Builder
from plait.ir.dtypes import DType
from plait.ir.elementwise import ELEMENTWISE
from plait.ir.graph import Block, Op, Value
from plait.ir.rewrite import Rewriter


class Forward(Rewriter):
    def __init__(self, builder: Builder, active: Activity) -> None:
        super().__init__(builder)
        self.active = active
        self.tangents: dict[Value, Value] = {}

    def tangent_dtype(self, old: Value) -> DType:
        return old.dtype

    def tangent(self, old: Value) -> Value:
        return self.tangents.get(old) or self.builder.full(self.shape(old.shape), 0, self.tangent_dtype(old))

    def total(self, terms: Sequence[Value | None], like: Value) -> Value:
        present = [term for term in terms if term is not None] or [self.builder.constant(0, like.dtype)]
        return self.builder.broadcast(
            functools.reduce(functools.partial(self.builder.apply, "add"), present), self.shape(like.shape)
        )

    def start_buffer(self, outer: Value) -> None:
        b = self.builder
        if outer.buffer_type.growable:
            length, self.tangents[outer] = b.capacity(outer).size, b.growable(outer.dtype)
            b.reserve(self.tangents[outer], length)
            b.write(self.tangents[outer], b.constant(0, outer.dtype), map=maps.identity((length,)))
        else:
            self.tangents[outer] = b.buffer(self.tangent(outer))

    def rewrite(self, op: Op) -> None:
        b, is_active = self.builder, self.active.touches(op)
        if op.name == "attach":
            self.attach(op)
        elif op.name in ("loop", "if") and (
            is_active or any(x.name in ("attach", "reserve") for k in op.blocks for x in k.walk())
        ):
            self.region(op)
        elif op.name == "reserve" and op.inputs[0] in self.active:
            self.copy(op)
            b.reserve(self.tangents[op.inputs[0]], self.size(op.attrs["count"]))
        else:
            self.copy(op)
            if is_active:
                b.location = op.location._replace(is_derivative=True)
                self.tangents.update(zip(op.outputs, self.differentiate(op)))

    def differentiate(self, op: Op) -> list[Value]:
        b, attrs = self.builder, self.attrs(op)
        varying = [position for position, x in enumerate(op.inputs) if x in self.active]
        if op.name == "attach":
            differential = Rewriter(b)
            differential.values = self.values | {x: self.value(x) for x in op.blocks[0].free_values()}
            return differential.inline(op.blocks[0], [self.tangent(x) for x in op.inputs[len(op.outputs) :]])
        if op.name in ELEMENTWISE:
            terms = [Saturation(self, self.active).pushed(op, k, self.tangent) for k in varying]
            return [self.total(terms, op.output)]
        if op.name == "matmul":
            factors = (
                [self.tangent(x) if j == k else self.value(x) for j, x in enumerate(op.inputs)]
                for k in varying
            )
            return [self.total([b.matmul(*pair) for pair in factors], op.output)]
        if op.name == "reduce" and attrs["op"] != "add":
            x, axes = self.value(op.inputs[0]), attrs["axes"]
            spread = b.view(
                self.value(op.output),
                map=maps.spread(x.shape, [k for k in range(len(x.shape)) if k not in axes]),
            )
            reached, count = partials.extreme_weights(b, x, spread, axes)
            chosen = b.apply("where", reached, self.tangent(op.inputs[0]), b.constant(0, x.dtype))
            return [b.apply("divide", b.reduce(chosen, "add", axes), count)]
        if op.name == "buffer" and not op.inputs and not attrs["growable"]:
            return [b.buffer(self.tangent(op.output))]
        # The rest are linear in their inexact operands.
        inputs = [
            self.tangent(x) if x.dtype == (op.inputs[op.name == "choose"]).dtype else self.value(x)
            for x in op.inputs
        ]
        return b.emit(op.name, inputs, attrs)

    def attach(self, op: Op) -> None:
        self.bind(op.outputs, self.all(op.inputs[: len(op.outputs)]))
        if any(output in self.active for output in op.outputs):
            self.tangents.update(zip(op.outputs, self.differentiate(op)))

    def region(self, op: Op) -> None:
        is_loop, receivers = op.name == "loop", op.blocks[0].params or op.outputs
        carried = [k for k, x in enumerate(op.outputs) if x in self.active or receivers[k] in self.active]

        def with_tangents(old: Sequence[Value]) -> list[Value]:
            new = self.fresh(old)
            self.tangents.update(
                {old[k]: Value(replace(new[k].type, dtype=self.tangent_dtype(old[k]))) for k in carried}
            )
            return new + [self.tangents[old[k]] for k in carried]

        inputs = self.all(op.inputs) + [self.tangent(op.inputs[k]) for k in carried if is_loop]
        blocks = []
        for old in op.blocks:
            with self.builder.inside(Block(with_tangents(old.params) if is_loop else []), is_loop) as block:
                self.run(old.ops)
                block.results = self.all(old.results) + [self.tangent(old.results[k]) for k in carried]
            blocks.append(block)
        self.builder.location = op.location
        self.builder.append(op.name, inputs, self.attrs(op), with_tangents(op.outputs), blocks)


def push_forward(
    builder: Builder,
    block: Block,
    count: int,
    primals: Sequence[Value],
    tangents: Sequence[Value],
    kind: Callable[[Builder, Activity], Forward] = Forward,
) -> tuple[list[Value], list[Value]]:
    """Emit a prepared block, and give its results and the tangents of the first `count` of them."""
    forward = kind(builder, Activity(block, block.results[:count]))
    forward.tangents.update(zip(block.params, tangents))
    for outer in block.free_values():
        if outer.is_buffer and outer in forward.active:
            forward.start_buffer(outer)
    return forward.inline(block, primals), [forward.tangent(result) for result in block.results[:count]]
