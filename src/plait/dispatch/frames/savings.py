"""Whether entering compiled code from Python repays its cost. Times are in nanoseconds.

It is estimated and never measured, so that the same call always takes the same way, and gives the same bits.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from plait.capture.program import Captured
from plait.ir import sizes
from plait.ir.elementwise import ELEMENTWISE
from plait.ir.graph import Op
from plait.ir.sizes import Size

_ENTRY, _GUARD, _RESULT, _LIBRARY_CALL = 2500, 30, 300, 3000
_STEP, _NUMPY_CALL, _REDUCTION = 40, 400, 1500
_ELEMENTS_IN_A_NANOSECOND = 2
_PLAIN = (bool, int, str, type(None))


def has_work(captured: Captured) -> bool:
    """Whether any sizes could repay it."""
    ops = list(captured.graph.walk()) if captured.graph else []
    return any(
        x.name in ("loop", "write") or (x.name != "call" and any(y.shape for y in x.outputs)) for x in ops
    )


def _count(size: Size | None) -> float:
    return size if isinstance(size, int) else math.inf


def _saving(op: Op) -> float:
    if op.name == "call":
        return 0 if op.attrs["callee"].role else -_LIBRARY_CALL
    if op.blocks:
        inner = max(sum(map(_saving, block.ops)) for block in op.blocks)
        return (max(inner, 0) + _STEP) * max(_count(op.attrs["count"]), 1) if op.name == "loop" else inner
    shapes = [op.map.shape] if op.name == "write" else [x.shape for x in (*op.inputs, *op.outputs) if x.shape]
    if not (op.name in ELEMENTWISE or op.name in ("reduce", "scan", "matmul", "write")):
        return 0
    if not shapes:
        return _STEP
    elements = max(_count(sizes.product(shape)) for shape in shapes)
    return (_REDUCTION if op.name == "reduce" else _NUMPY_CALL) + elements / _ELEMENTS_IN_A_NANOSECOND


def repays(captured: Captured) -> bool:
    """A size that varies counts as a large one."""
    assert captured.graph is not None
    cost = (
        _ENTRY
        + _GUARD * len(captured.outside.guards.steps)
        + _RESULT * (len(captured.graph.results) + len(captured.lines))
    )
    return captured.outside.device is not None or sum(map(_saving, captured.graph.ops)) > cost


def outline_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """What usually decides how much work a call has. It is far quicker than its guards."""
    values = (*args, *kwargs.values()) if kwargs else args
    return tuple([x.shape if type(x) is np.ndarray else x if type(x) in _PLAIN else type(x) for x in values])
