"""The part of a loop's body that can be computed apart from the loop."""

from __future__ import annotations

from plait.ir import primitives
from plait.ir.graph import Block, Op, Value


def recipe(value: Value, loop: Op, own: set[Value]) -> Block | None:
    """How the body computes a value from the iteration's number alone. `own` is all that it defines."""
    (body,), written, needed = loop.blocks, primitives.written_regions([loop]), [value]
    for x in (x for x in needed if x in own and x is not body.params[0]):
        if x.op is None or not (primitives.traits(x.op).is_lazy and x.op.name != "matmul"):
            return None
        if x.op.name == "read" and x.op.inputs[0].regions & written:
            return None
        needed += (y for y in x.op.uses() if y not in needed)
    return Block(body.params[:1], [op for op in body.ops if op.outputs and op.output in needed], [value])
