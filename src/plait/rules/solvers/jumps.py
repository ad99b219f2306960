"""A jump that moves adds a term to the derivative of an integral, which the slopes beside it do not show."""

from __future__ import annotations

from collections.abc import Sequence

from plait.capture.core.errors import CompileError
from plait.graph.autodiff.activity import Activity, own_ops
from plait.graph.autodiff.partials import is_flat
from plait.ir import dtypes
from plait.ir.graph import Block, Op, Value

_AT_SINGLE_POINTS = ("equal", "not_equal", "isnan", "isinf", "isfinite", "stop_gradient")
_SAWTEETH = ("remainder", "fmod", "copysign")


def _may_jump(op: Op) -> bool:
    if op.blocks or op.name in _AT_SINGLE_POINTS or not any(dtypes.is_inexact(x.dtype) for x in op.inputs):
        return False
    return op.name in _SAWTEETH or is_flat(op) or all(dtypes.kind(x.dtype) in "iub" for x in op.outputs)


def _from(inputs: Sequence[Value], block: Block) -> Block:
    view = Block(list(inputs))
    view.ops = block.ops
    return view


def refuse_moving_jumps(block: Block, moving: Sequence[Value], solver: str) -> None:
    """The solver sweeps the block's parameters, and the derivative is taken by `moving`."""
    swept = Activity(block, block.results, "anything")
    steps = [op for op in own_ops(block) if _may_jump(op) and any(x in swept for x in op.outputs)]
    for op in steps:
        moved = Activity(_from(moving, block), op.inputs)
        if any(x in moved for x in op.inputs):
            cause = (
                f"the function that `{solver}` is given may jump here, at a place that the derivative moves"
            )
            fix = "solve each side of the jump by itself, or write a kink with `np.maximum` or `np.abs`"
            raise CompileError(cause, fix, op.location)
