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
from plait.dispatch.exactness import is_arithmetic, is_exact
from plait.ir import sizes
from plait.ir.graph import Location, Op
from plait.ir.sizes import Shape, Size
from plait.loops.analysis.work import TYPICAL_STEPS

_ENTRY, _GUARD, _RESULT, _LIBRARY_CALL = 800, 20, 120, 3000
_FRAME, _WRITING_BACK, _EXPRESSION, _MANY_GUARDS = 8000, 600, 10, 100
_STEP, _SUBSCRIPT, _NUMPY_CALL, _REDUCTION = 40, 150, 400, 800
_ELEMENTS_IN_A_NANOSECOND, _LEAST_LOSS_ON_A_CALL = 2, 2000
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
    return any(x.name == "loop" or (is_arithmetic(x) and _shapes(x)) for x in captured.graph.walk())


def _shapes(op: Op) -> list[Shape]:
    """Of the arrays that it works on."""
    shapes = [op.map.shape] if op.name == "write" else [x.shape for x in (*op.inputs, *op.outputs)]
    return list(filter(None, shapes))


def _count(size: Size | None) -> float:
    return size if isinstance(size, int) else math.inf


def _of_region(op: Op, library_call: int) -> float:
    if op.name == "call":
        return 0 if op.attrs["callee"].role else -library_call
    inner = max(_saving(block.ops, library_call) for block in op.blocks)
    if op.name != "loop" or op.attrs.get("is_brief"):  # Python does such a loop's work in C
        return inner
    lap, count = inner + _STEP, max(_count(op.attrs["count"]), 1)
    return lap * (TYPICAL_STEPS if lap <= 0 and count == math.inf else count)


def _of_one_call(location: Location, ops: list[Op]) -> float:
    """One function or subscript may have become many operations."""
    if not (shapes := [shape for op in ops for shape in _shapes(op)]):
        return _STEP * len(ops)
    call = _REDUCTION if any(op.name == "reduce" for op in ops) else _NUMPY_CALL
    elements = max(_count(sizes.product(shape)) for shape in shapes)
    return (call if location.operation else _SUBSCRIPT) + elements / _ELEMENTS_IN_A_NANOSECOND


def _saving(ops: list[Op], library_call: int = _LIBRARY_CALL) -> float:
    calls = itertools.groupby(filter(is_arithmetic, ops), operator.attrgetter("location"))
    regions = (_of_region(x, library_call) for x in ops if x.blocks or x.name == "call")
    return sum(_of_one_call(location, list(own)) for location, own in calls) + sum(regions)


def repays(captured: Captured, runs_once: bool = False) -> bool:
    """A size that varies counts as a large one. A piece that `runs_once` must also pay for its frame."""
    assert captured.graph is not None
    cost = (
        _ENTRY
        + _FRAME * runs_once
        + _WRITING_BACK * captured.written_back
        + _GUARD * len(captured.outside.guards.steps)
        + _RESULT * (len(captured.graph.results) + len(captured.lines))
    )
    return captured.outside.device is not None or _saving(captured.graph.ops) > cost


def _loss(ops: list[Op]) -> float:
    """On the library calls that are surely made."""
    loops = (x for x in ops if x.name == "loop")
    runs = ((x, TYPICAL_STEPS if (n := _count(x.attrs["count"])) == math.inf else n) for x in loops)
    own = sum(x.name == "call" and not x.attrs["callee"].role for x in ops) * _LEAST_LOSS_ON_A_CALL
    return own + sum(_loss(x.blocks[0].ops) * count for x, count in runs)


def is_better_left_to_python(captured: Captured) -> bool:
    """For a whole function that does little but call a library, and has the same bits either way."""
    assert captured.graph is not None
    outside, ops = captured.outside, captured.graph.ops
    if outside.device or outside.sharding or captured.has_stubs or not (loss := _loss(ops)):
        return False
    # A guard stands for Python's work that has been done while compiling.
    gain = _saving(ops, 0) + _STEP * len(outside.guards.steps)
    return gain < loss and is_exact(captured.graph)


def is_mostly_guards(captured: Captured) -> bool:
    """For a little arithmetic on Python's floats amid many objects, whose checks take longer than Python."""
    assert captured.graph is not None
    outside, guards = captured.outside, len(captured.outside.guards.steps)
    if guards < _MANY_GUARDS or outside.integers or outside.device or outside.sharding:
        return False
    is_numpys = any(isinstance(x, np.ndarray | np.generic) for x in outside.originals.values())
    is_light = all(
        op.name != "loop" and not _shapes(op) and not hasattr(np, op.location.operation or "?")
        for op in captured.graph.walk()
    )
    return is_light and not is_numpys and _EXPRESSION * captured.expressions < _ENTRY + _GUARD * guards


def may_lose(captured: Captured) -> bool:
    """Whether a whole function spends time outside native code, and has the same bits either way."""
    assert captured.graph is not None
    outside = captured.outside
    if outside.device or outside.sharding or captured.has_stubs:
        return False
    has_calls = any(x.name == "call" and not x.attrs["callee"].role for x in captured.graph.walk())
    leaves_native_code = has_calls or captured.written_back or len(outside.guards.steps) >= _MANY_GUARDS
    return bool(leaves_native_code) and is_exact(captured.graph)


def outline_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """What usually decides how much work a call has. It is far quicker than its guards."""
    values = (*args, *kwargs.values()) if kwargs else args
    return tuple([x.shape if type(x) is np.ndarray else x if type(x) in _PLAIN else type(x) for x in values])
