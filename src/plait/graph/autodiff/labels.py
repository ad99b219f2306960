"""Which inputs reach each result of a linear block. Each element carries the largest label that reaches it.

Before                                 After
    %u = scale %v, cos(%x)                 %lu = %lv
    %w = subtract %u[1:], %u[:-1]          %lw = maximum %lu[1:], %lu[:-1]
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from plait.graph.autodiff.activity import Activity, own_ops
from plait.graph.autodiff.forward import Forward, push_forward
from plait.ir import dtypes, maps
from plait.ir.builder import Builder
from plait.ir.dtypes import DType
from plait.ir.elementwise import ELEMENTWISE
from plait.ir.graph import Block, Op, Type, Value
from plait.ir.origins import deciding_floats
from plait.ir.simplify.dead_code import remove_dead_code

LABEL = np.dtype(np.int32)
"""Labels are positive. Anything else stands for none."""


def _tests_of_vector(linear: Block) -> Callable[[Value], bool]:
    """A rule may look at the numbers that it multiplies, for instance to stop an iteration."""
    varied = Activity(linear, ()).varied
    return lambda condition: any(x in varied for x in deciding_floats(condition))


def _is_steered_by_vector(linear: Block) -> bool:
    steered = [op for op in own_ops(linear) if op.name in ("if", "loop") and not op.attrs.get("is_passive")]
    conditions = [op.inputs[0] for op in steered]
    conditions += [op.blocks[0].results[0] for op in steered if op.name == "loop"]
    return any(map(_tests_of_vector(linear), conditions))


class _Labels(Forward):
    def __init__(self, builder: Builder, active: Activity, block: Block) -> None:
        super().__init__(builder, active)
        floats = [x for x in block.free_values() if dtypes.is_inexact(x.dtype) and not x.made_by("constant")]
        self._of_floats = Activity(Block(floats, block.ops), (), "anything").varied
        self._tests_vector = _tests_of_vector(block)

    def tangent_dtype(self, old: Value) -> DType:
        return LABEL

    def _largest(self, labels: Sequence[Value], like: Value) -> Value:
        b = self.builder
        return b.broadcast(
            functools.reduce(functools.partial(b.apply, "maximum"), labels), self.shape(like.shape)
        )

    def differentiate(self, op: Op) -> list[Value]:
        b, attrs = self.builder, self.attrs(op)
        labels = [self.tangent(x) for x in op.inputs if x in self.active]
        # A choice that floats make counts as both ways, so that the pattern need not be found again.
        if op.name == "where" and not (op.inputs[0] in self._of_floats or self._tests_vector(op.inputs[0])):
            chosen = b.apply("where", self.value(op.inputs[0]), *map(self.tangent, op.inputs[1:]))
            return [self._largest([chosen], op.output)]
        if op.name in ELEMENTWISE or op.name in ("cast", "relayout"):
            return [self._largest(labels, op.output)]
        if op.name == "reduce":
            return [b.reduce(labels[0], "maximum", attrs["axes"])]
        if op.name == "scan":
            return [b.scan(labels[0], "maximum", attrs["axis"])]
        if op.name == "matmul":
            return [
                self._largest(
                    [self._through(op, k) for k in (0, 1) if op.inputs[k] in self.active], op.output
                )
            ]
        if op.name == "call":  # any element may reach any other
            whole = [b.reduce(x, "maximum", range(len(x.shape))) for x in labels]
            return [self._largest(whole, x) for x in op.outputs]
        if op.name == "buffer":
            return [
                b.growable(LABEL)
                if attrs["growable"]
                else b.buffer(self.tangent((op.inputs or op.outputs)[0]))
            ]
        if attrs.get("combine"):
            attrs["combine"] = "maximum"
        inputs = [self.tangent(x) if dtypes.is_inexact(x.dtype) else self.value(x) for x in op.inputs]
        return b.emit(op.name, inputs, attrs)

    def _through(self, op: Op, side: int) -> Value:
        """From one operand of a matmul, wherever the other is not zero."""
        b, other = self.builder, self.value(op.inputs[1 - side])
        shape = (*self.shape(op.inputs[0].shape), *self.shape(op.output.shape[-1:]))
        *batch, rows, inner, columns = range(len(shape))
        axes = (*batch, rows, inner), (*batch, inner, columns)
        is_used = b.view(
            b.apply("not_equal", other, b.constant(0, other.dtype)), map=maps.spread(shape, axes[1 - side])
        )
        labels = b.view(self.tangent(op.inputs[side]), map=maps.spread(shape, axes[side]))
        return b.reduce(b.apply("where", is_used, labels, b.constant(0, LABEL)), "maximum", [inner])


def labelled(builder: Builder, linear: Block) -> Block:
    """`linear` has one parameter and one result. The new block computes no number that it does not need."""
    (vector,) = linear.params
    with builder.inside(Block([Value(Type(LABEL, vector.shape))])) as block:
        zeros = builder.full(vector.shape, 0, vector.dtype)
        kind = functools.partial(_Labels, block=linear)
        block.results = push_forward(builder, linear, 1, [zeros], block.params, kind)[1]
        if _is_steered_by_vector(linear):  # the way that zeros take says nothing of the others
            largest = builder.reduce(block.params[0], "maximum", range(len(vector.shape)))
            block.results = [builder.broadcast(largest, block.results[0].shape)]
    return remove_dead_code(block)
