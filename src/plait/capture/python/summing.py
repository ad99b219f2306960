"""The builtin `sum`, which since Python 3.12 carries the rounding errors of Python floats along."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from plait.capture.core import control
from plait.capture.core import operands as ops
from plait.capture.core.tracers import python_number
from plait.capture.numpy.ufuncs import apply
from plait.capture.python.operations import binary
from plait.ir.dtypes import COMPLEX128, FLOAT64
from plait.ir.graph import Value

Fold = Callable[[Any, Callable[[Any, Any], Any], Any], Any]
_COMPENSATED = {
    (total, item)
    for total, item in ((float, float), (float, int), (complex, complex), (complex, float), (complex, int))
    if sum([item(1), item(-(2**60))], total(2**60))
}
"""The types of a total and of an item for which this Python keeps the error of their sum."""


def _kind(x: Any) -> type | None:
    if not ops.is_weak(x):
        return None
    key = ops.promotion_key(x)
    return key if isinstance(key, type) else int


def _by_parts(function: Callable[..., Value], kind: Any, *numbers: Any) -> Any:
    if kind is float:
        return python_number(function(*(ops.value_of(x, FLOAT64) for x in numbers)))
    values = [ops.value_of(x, COMPLEX128) for x in numbers]
    parts = (function(*(apply(part, x) for x in values)) for part in ("real", "imag"))
    return python_number(apply("complex", *parts))


def _with_error(error: Value, total: Value, item: Value) -> Value:
    """Neumaier's step. The error of a sum has no derivative."""
    total, item = apply("stop_gradient", total), apply("stop_gradient", item)
    is_larger = apply("less_equal", apply("absolute", item), apply("absolute", total))
    larger, smaller = apply("where", is_larger, total, item), apply("where", is_larger, item, total)
    return apply("add", error, apply("add", apply("subtract", larger, apply("add", total, item)), smaller))


def _corrected(total: Value, error: Value) -> Value:
    counts = apply("bitwise_and", apply("isfinite", error), apply("not_equal", error, 0))
    return apply("add", total, apply("where", counts, error, -0.0))


def _finish(total: Any, error: Any) -> Any:
    if _kind(total) not in (float, complex) or (type(error) is float and not error):
        return total
    return _by_parts(_corrected, _kind(total), total, error)


def _step(total: Any, error: Any, item: Any) -> tuple[Any, Any]:
    kinds = _kind(total), _kind(item)
    if kinds in _COMPENSATED:
        return binary("add", total, item), _by_parts(_with_error, kinds[0], error, total, item)
    if kinds == (float, int):
        return binary("add", total, item), error
    return binary("add", _finish(total, error), item), 0.0


def add_up(fold: Fold, iterable: Any, start: Any) -> Any:
    """`fold` is `functools.reduce`, with the iterable first."""
    if not _COMPENSATED:
        return fold(iterable, lambda total, item: binary("add", total, item), start)
    state = fold(iterable, lambda state, item: control.on_each_option(_step, *state, item), (start, 0.0))
    return control.on_each_option(_finish, *state)
