"""Whether a program gives the very bits that plain Python gives, so that either may run a call."""

from __future__ import annotations

from plait.ir.elementwise import ELEMENTWISE
from plait.ir.graph import Block, Op

_ROUNDED_ONCE = frozenset(["add", "subtract", "multiply", "divide", "sqrt"])
_NEVER_ROUNDED = frozenset(
    "negative absolute floor ceil trunc rint copysign signbit where copy write isnan isinf isfinite "  # noqa: SIM905
    "equal not_equal less less_equal".split()
)


def is_arithmetic(op: Op) -> bool:
    return op.name in ELEMENTWISE or op.name in ("reduce", "scan", "matmul", "write")


def _keeps_bits(op: Op) -> bool:
    if not is_arithmetic(op) or all(x.dtype.kind in "biu" for x in op.inputs + op.outputs):
        return True
    # Inside a larger function, such as `det`, the steps are Plait's own.
    is_the_users = op.name in _ROUNDED_ONCE and op.location.operation in ("", op.name, "diff", "square")
    return all(x.dtype.kind in "biuf" for x in op.inputs) and (is_the_users or op.name in _NEVER_ROUNDED)


def is_exact(graph: Block) -> bool:
    return all(map(_keeps_bits, graph.walk()))
