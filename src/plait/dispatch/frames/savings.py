"""Whether entering compiled code from Python repays its cost. Times are in nanoseconds.

The figures are those of the `handing_` rows of the benchmarks, and of NumPy's calls on small arrays. A saving
is estimated and never measured, so that the same call always takes the same way, and gives the same bits.
"""

from __future__ import annotations

import itertools
import math
import operator
from typing import Any

import numpy as np

from plait.capture.program import Captured
from plait.ir import sizes
from plait.ir.elementwise import ELEMENTWISE
from plait.ir.graph import Location, Op
from plait.ir.sizes import Shape, Size

_ENTRY, _GUARD, _RESULT, _LIBRARY_CALL = 800, 20, 120, 3000
_STEP, _SUBSCRIPT, _NUMPY_CALL, _REDUCTION = 40, 150, 400, 800
_ELEMENTS_IN_A_NANOSECOND = 2
_PLAIN = (bool, int, str, type(None))


def has_work(captured: Captured) -> bool:
    """Whether any sizes could repay it."""
    ops = list(captured.graph.walk()) if captured.graph else []
    return any(
        x.name in ("loop", "write") or (x.name != "call" and any(y.shape for y in x.outputs)) for x in ops
    )


def grows_with_sizes(captured: Captured) -> bool:
    """Not if it only takes numbers out of its arrays."""
    assert captured.graph is not None
    return any(x.name == "loop" or (_is_arithmetic(x) and _shapes(x)) for x in captured.graph.walk())


def _is_arithmetic(op: Op) -> bool:
    return op.name in ELEMENTWISE or op.name in ("reduce", "scan", "matmul", "write")


def _shapes(op: Op) -> list[Shape]:
    """Of the arrays that it works on."""
    shapes = [op.map.shape] if op.name == "write" else [x.shape for x in (*op.inputs, *op.outputs)]
    return list(filter(None, shapes))


def _count(size: Size | None) -> float:
    return size if isinstance(size, int) else math.inf


def _of_region(op: Op) -> float:
    if op.name == "call":
        return 0 if op.attrs["callee"].role else -_LIBRARY_CALL
    inner = max(_saving(block.ops) for block in op.blocks)
    return (max(inner, 0) + _STEP) * max(_count(op.attrs["count"]), 1) if op.name == "loop" else inner


def _of_one_call(location: Location, ops: list[Op]) -> float:
    """One function or subscript may have become many operations."""
    if not (shapes := [shape for op in ops for shape in _shapes(op)]):
        return _STEP * len(ops)
    call = _REDUCTION if any(op.name == "reduce" for op in ops) else _NUMPY_CALL
    elements = max(_count(sizes.product(shape)) for shape in shapes)
    return (call if location.operation else _SUBSCRIPT) + elements / _ELEMENTS_IN_A_NANOSECOND


def _saving(ops: list[Op]) -> float:
    calls = itertools.groupby(filter(_is_arithmetic, ops), operator.attrgetter("location"))
    regions = (x for x in ops if x.blocks or x.name == "call")
    return sum(_of_one_call(location, list(own)) for location, own in calls) + sum(map(_of_region, regions))


def repays(captured: Captured) -> bool:
    """A size that varies counts as a large one."""
    assert captured.graph is not None
    cost = (
        _ENTRY
        + _GUARD * len(captured.outside.guards.steps)
        + _RESULT * (len(captured.graph.results) + len(captured.lines))
    )
    return captured.outside.device is not None or _saving(captured.graph.ops) > cost


def outline_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """What usually decides how much work a call has. It is far quicker than its guards."""
    values = (*args, *kwargs.values()) if kwargs else args
    return tuple([x.shape if type(x) is np.ndarray else x if type(x) in _PLAIN else type(x) for x in values])
