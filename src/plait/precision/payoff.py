"""Whether narrowing a matmul is likely to make it faster on this CPU."""

from __future__ import annotations

from collections.abc import Callable

from plait.ir import dtypes, sizes
from plait.ir.graph import Block, Op, Value
from plait.ir.timeline import Timeline
from plait.precision.nodes import Node

SKIPPED = "narrowing was skipped"
_CACHE_BYTES = 2**20
_THIN = 16  # with no more rows than this, a matmul waits for its other operand to arrive from memory


def _stored(value: Value) -> Value:
    while (view := value.made_by("view")) and len(view.inputs) == 1:
        value = view.inputs[0]
    return value


def objection(program: Block, has_instructions: bool) -> Callable[[Node], str | None]:
    timeline = Timeline(program)

    def is_cast_once(operand: Value, matmul: Op) -> bool:
        source = _stored(operand).op
        if source is not None and source.name == "cast" and source.inputs[0].dtype in dtypes.HALVES:
            return True
        return len(timeline.of[source].loops if source else ()) < len(timeline.of[matmul].loops)

    matmuls = [op for op in program.walk() if op.name == "matmul" and op.output.dtype == dtypes.FLOAT32]
    streamed = {
        _stored(operand): op
        for op in matmuls
        for operand, other in zip(op.inputs, op.output.shape[:-3:-1])
        if sizes.estimate(other) <= _THIN and is_cast_once(operand, op)
    }
    is_memory_bound = sum(4 * sizes.estimate(*weights.shape) for weights in streamed) > _CACHE_BYTES

    def why_not(node: Node) -> str | None:
        op = node.op
        if op.name != "matmul" or (is_memory_bound and any(_stored(x) in streamed for x in op.inputs)):
            return None
        if not has_instructions:
            return f"{SKIPPED}: this CPU has no instructions for it, and memory is not the limit (`force=True` overrides)"
        return None

    return why_not
