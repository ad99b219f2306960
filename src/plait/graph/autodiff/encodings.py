"""Integers that spell out a float are no steps: the float can be put together again from them."""

from __future__ import annotations

from collections.abc import Sequence

from plait.graph.autodiff.activity import Activity, own_ops
from plait.ir.graph import Block, Op, Value


def encoder_on_path(block: Block, results: Sequence[Value], active: Activity) -> Op | None:
    """A call that encodes a float which varies, if that code reaches the results."""
    for op in own_ops(block):
        if op.name == "call" and op.attrs["callee"].encodes and not active.varied.isdisjoint(op.inputs):
            from_code = Activity(
                Block(op.outputs[op.attrs["callee"].size_count :], block.ops), results, "integers"
            )
            if any(x in from_code for x in results):
                return op
    return None
