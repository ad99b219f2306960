"""Chooses which loop of a nest runs across the lanes of a vector, and how many lanes it has."""

from __future__ import annotations

import math
from collections.abc import Sequence

from plait.backends.scalar import numbers
from plait.ir import sizes
from plait.ir.sizes import Size
from plait.llvm.target import Target
from plait.loops import expressions as ex
from plait.loops.expressions import Expr, Index

_HORIZONTAL_COST = 12  # of combining the lanes of one vector
_CHEAP_BODY = 12
_MOST_LANES = 64


def _access_cost(position: Size, loop: Index, lanes: int) -> int:
    step = ex.stride(position, loop)
    if isinstance(step, int):
        return 1 if abs(step) <= 1 else min(2 * abs(step), 2 * lanes)
    is_flag = step is not None and sizes.at_most(step, 1)
    return 2 if is_flag else 2 * lanes


def _time(exprs: Sequence[Expr], loop: Index, lanes: int) -> int:
    """The cost of one run of `loop` across the lanes."""
    step = sum(_access_cost(x.position, loop, lanes) if x.op == "load" else ex.cost(x) for x in exprs)
    return math.ceil(sizes.estimate(loop.extent) / lanes) * step


def _suits_outer(loop: Index, reductions: list[Expr], varying: list[Expr], lanes: int) -> bool:
    """Whether each lane running its own reductions beats running each reduction across the lanes."""
    inner_loops = {inner for reduction in reductions for inner in reduction.loops}
    direct = [x for x in varying if not x.indices & inner_loops]
    count = sizes.estimate(loop.extent)
    outer, inner = _time(direct, loop, lanes), count * sum(map(ex.cost, direct))
    for reduction in reductions:
        *rest, last = reduction.loops
        body = [x for x in ex.walk(reduction.args) if last in x.indices]
        repeats = sizes.estimate(*(other.extent for other in rest))
        outer += repeats * sizes.estimate(last.extent) * _time(body, loop, lanes)
        inner += count * (repeats * _time(body, last, lanes) + _HORIZONTAL_COST)
    return outer < inner


def lanes_for(loop: Index, roots: Sequence[Expr], target: Target, reducing: bool = False) -> int:
    """1 if this innermost loop should stay scalar."""
    varying = [expr for expr in ex.walk(roots) if loop in expr.indices]
    inner = [expr for expr in varying if expr.loops]
    widest = max(numbers.register_type(expr.dtype).bits for expr in (*varying, *roots))
    lanes = target.vector_bytes * 8 // max(widest, 8)
    if not loop.parallel or any(expr.op == "stage" for expr in inner):
        return 1
    if any(loop in sizes.symbols(other.extent) for expr in inner for other in expr.loops):
        return 1  # the lanes would need different trip counts
    is_fold = any(expr.op == "fold" for expr in inner)
    if inner and not is_fold and not _suits_outer(loop, inner, varying, lanes):
        return 1
    # Wider than a register means several independent chains, which hides the latency of an accumulator.
    count, is_cheap = sizes.estimate(loop.extent), sum(map(ex.cost, varying)) <= _CHEAP_BODY
    if (reducing or inner) and not any(x.op == "load" and ex.stride(x.position, loop) != 1 for x in varying):
        count *= 4 if is_fold else 1  # it has no lanes to combine at the end
        lanes *= 4 if is_cheap and count >= 16 * lanes else 2 if count >= 4 * lanes else 1
    most = sizes.interval(loop.extent)[1]
    return min(lanes, _MOST_LANES, 1 << max(most - 1, 0).bit_length())


def masks_throughout(loop: Index, roots: Sequence[Expr], target: Target) -> bool:
    """Whether to mask every iteration rather than compile the body again for the last, partial one."""
    varying = [expr for expr in ex.walk(roots) if loop in expr.indices]
    is_dense = all(ex.stride(x.position, loop) in (1, None) for x in varying if x.op == "load")
    return is_dense and target.has_mask_registers and sum(map(ex.cost, varying)) > _CHEAP_BODY
