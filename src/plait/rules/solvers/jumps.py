"""A jump that moves adds a term to the derivative of an integral, which the slopes beside it do not show.

The derivative of a kink is such a jump.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from plait.api.transforms.closures import Closed
from plait.capture.core.errors import CompileError
from plait.capture.core.trace import builder
from plait.graph.autodiff.activity import Activity, own_ops
from plait.graph.autodiff.partials import is_flat
from plait.graph.autodiff.prepare import rewritten
from plait.ir import dtypes, primitives
from plait.ir.graph import Block, Op, Value, constant_of
from plait.ir.rewrite import Rewriter

_AT_SINGLE_POINTS = ("equal", "not_equal", "isnan", "isinf", "isfinite", "stop_gradient")
_SAWTEETH = ("remainder", "fmod", "copysign")
_EXTREMES = ("maximum", "minimum", "fmax", "fmin")
_SORTS = ("argsort", "argpartition")
_ORDERS = ("less", "less_equal", "greater", "greater_equal")
_CONTINUOUS = ("builtins.max", "builtins.min", "cdf", "sf", "logcdf", "logsf")
"""Their comparisons choose between pieces that meet. A discrete distribution also takes a floor."""
_SMOOTH_RULES = ("scipy.special.", "scipy.linalg.", "numpy.linalg.", "plait.")


def _is_extreme(op: Op | None) -> bool:
    return op is not None and (op.name in _EXTREMES or op.attrs.get("op") in _EXTREMES)


def _finds_the_winner(op: Op) -> bool:
    """As the derivative of a maximum does."""

    def source(x: Value) -> Op | None:
        return source(view.inputs[0]) if (view := x.made_by("view")) else x.op

    return op.name == "equal" and op.location.is_derivative and any(_is_extreme(source(x)) for x in op.inputs)


def _hides_an_order(op: Op, used: Sequence[Op]) -> bool:
    """As the derivative of a sort or a median does."""
    sorts = (x for x in used if x.name == "call" and x.attrs["callee"].name.endswith(_SORTS))
    return op.name == "stop_gradient" and any(op.output in x.inputs for x in sorts)


def _is_a_mended_step(op: Op) -> bool:
    return op.name in _ORDERS and op.location.operation in _CONTINUOUS and _may_jump(op)


def _may_jump(op: Op) -> bool:
    if op.blocks or not any(dtypes.is_inexact(x.dtype) for x in op.inputs):
        return False
    if op.name in _AT_SINGLE_POINTS:
        return _finds_the_winner(op)
    return op.name in _SAWTEETH or is_flat(op) or all(dtypes.kind(x.dtype) in "iub" for x in op.outputs)


def _may_bend(op: Op) -> bool:
    if op.name == "ruled":
        site = op.attrs["site"]
        return not (site.name.startswith(_SMOOTH_RULES) and all(rule.is_builtin for rule in site.rules))
    return op.name in ("absolute", "attach") or _is_extreme(op) or _is_a_mended_step(op)


def _always_raises(block: Block) -> bool:
    checks = (constant_of(op.inputs[0]) for op in block.ops if op.name == "check")
    return any(known is not None and not known for known in checks)


class _Unguarded(Rewriter):
    """Takes the one side of a branch whose other side raises."""

    def rewrite(self, op: Op) -> None:
        sides = [x for x in op.blocks if not _always_raises(x)] if op.name == "if" else []
        if len(sides) == 1:
            self.bind(op.outputs, self.inline(sides[0]))
        else:
            self.copy(op)


def _steering(block: Block) -> Iterator[Value]:
    """What decides whether or where something is written, other than the choice of a pivot."""
    for op in own_ops(block):
        if op.name == "write":
            found = [x for x in op.uses() if not dtypes.is_inexact(x.dtype) and x not in op.inputs[:2]]
        elif op.name in ("if", "loop") and not op.attrs.get("is_passive"):
            found = op.inputs[:1] if primitives.written_regions([op]) else []
        else:
            continue
        yield from (x for x in found if not (x.op and hasattr(np.linalg, x.op.location.operation)))


def _is_moved(op: Op, block: Block, moving: Sequence[Value]) -> bool:
    moved = Activity(Block(list(moving), block.ops), op.inputs)
    return any(x in moved for x in op.inputs)


def refuse_moving_jumps(function: Closed, moving: Sequence[Value], solver: str, was_smooth: bool) -> bool:
    """The solver sweeps the function's parameters, and the derivative is taken by `moving`.

    Gives whether no kink moves either. If it is the derivative of one that `was_smooth` so, the choices
    in that derivative only keep numbers in range.
    """
    block, has_slopes = rewritten(_Unguarded(builder()), function.block), function.has_slopes
    swept = Activity(block, [*block.results, *_steering(block)], "anything")
    used = [op for op in own_ops(block) if any(x in swept for x in op.outputs)]
    used = [op for op in used if not (was_smooth and op.location.is_derivative)]
    for op in used:
        is_of_a_kink = _is_a_mended_step(op) or _hides_an_order(op, used)
        if (has_slopes if is_of_a_kink else _may_jump(op)) and _is_moved(op, block, moving):
            cause = (
                f"the function that `{solver}` is given may jump here, at a place that the derivative moves"
            )
            fix = "solve each side of the jump by itself, or write a kink with `np.maximum` or `np.abs`"
            if op.location.is_derivative or is_of_a_kink:
                cause = cause.replace("the function", "the slope of the function", 1)
                fix = "solve each side of the kink by itself, or smooth it"
            raise CompileError(cause, fix, op.location)
    return not any(_may_bend(op) and _is_moved(op, block, moving) for op in used)
