"""Marks the outermost loops whose iterations threads may share.

Before                                 After
    loop count=n:                          loop count=n, parallel=1:
      write %y, f(%x[%i]), [%i]              write %y, f(%x[%i]), [%i]

`parallel` is a size, since two arrays that a loop swaps may be known to differ only at run time.
"""

from __future__ import annotations

import math

from plait.ir import sizes
from plait.ir.builder import Builder
from plait.ir.dtypes import INT64
from plait.ir.elementwise import ELEMENTWISE
from plait.ir.graph import Block, Op, size_of
from plait.loops.expressions import PARALLEL_WORK, STEP_WORK
from plait.nests.independence import Rivals, independence

_FEWEST_ITERATIONS = 4


def _most_work(op: Op) -> float:
    """An upper bound. Threads cost compile time, which a loop that is always small would not repay."""
    if op.blocks:
        count = op.attrs.get("count", 1)
        inner = sum(_most_work(x) for block in op.blocks for x in block.ops)
        return inner * (math.inf if count is None else max(sizes.interval(count)[1], 1))
    shapes = [x.shape for x in (*op.outputs, *op.inputs[op.name in ("view", "read", "write") :])]
    elements = max((sizes.interval(sizes.product(shape))[1] for shape in shapes), default=0)
    depth = sizes.interval(op.inputs[0].shape[-1])[1] if op.name == "matmul" else 1
    return (STEP_WORK + elements * depth) * (ELEMENTWISE[op.name].cost if op.name in ELEMENTWISE else 1)


def _differ(b: Builder, rivals: Rivals) -> sizes.Size:
    holds = b.constant(True)
    for pair in rivals:
        for buffer in pair[0].inputs[1:]:
            others = (b.apply("not_equal", x.inputs[0], b.size(x.inputs[1:].index(buffer))) for x in pair)
            holds = b.apply("bitwise_and", holds, b.apply("bitwise_or", *others))
    return size_of(b.cast(holds, INT64))


def share_loops(block: Block) -> Block:
    """Changes the program in place."""
    ops, block.ops = block.ops, []
    for op in ops:
        count = op.attrs.get("count") if op.name == "loop" else None
        is_long = count is not None and sizes.estimate(count) >= _FEWEST_ITERATIONS
        may_pay = is_long and "parallel" not in op.attrs and _most_work(op) >= PARALLEL_WORK
        if may_pay and (rivals := independence(op)) is not None:
            b = Builder()
            op.attrs = {**op.attrs, "parallel": _differ(b, rivals)}
            block.ops += b.program.ops
        for inner in () if "parallel" in op.attrs else op.blocks:
            share_loops(inner)
        block.ops.append(op)
    return block
