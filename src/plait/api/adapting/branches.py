"""Python's `if`, `and`, `or` and `not` on tracers, as native branches."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import CellType
from typing import Any

import numpy as np

from plait.api.adapting.lessons import Lessons, give_up
from plait.capture.core import direct
from plait.capture.core import operands as ops
from plait.capture.core.trace import current
from plait.capture.core.tracers import PYTHON_DTYPES, Tracer, python_number

_UNBOUND = object()


class _Mismatch(Exception):
    pass


def truth(x: Any) -> Any:
    x = x.__plait_value__() if hasattr(type(x), "__plait_value__") else x
    if isinstance(x, Tracer) and all(type(n) is int and n == 1 for n in x.shape):
        return ops.as_array(x).reshape(()).astype(bool)
    return bool(x)


def negation(holds: Any) -> Any:
    return np.logical_not(holds) if isinstance(holds, Tracer) else not holds


def known(lessons: Lessons, site: Any, holds: Any) -> Any:
    """For an `if` that has been left as it was."""
    return lessons.learn(site) if isinstance(holds, Tracer) else holds


def _flattened(value: Any, leaves: list[Any]) -> Any:
    """Gives a form, which is equal for the values that can be merged."""
    kind = value.python_type if isinstance(value, Tracer) else type(value)
    if kind in PYTHON_DTYPES:
        leaves.append(ops.as_array(value).astype(PYTHON_DTYPES[kind]))
        return "number", kind
    if isinstance(value, Tracer | np.ndarray | np.generic):
        leaves.append(value)
        return "tensor", value.dtype, value.shape
    if kind in (tuple, list, dict):
        keys, items = (tuple(value), value.values()) if kind is dict else (None, value)
        return kind, keys, [_flattened(item, leaves) for item in items]
    return "object", id(value), [value]


def _rebuilt(form: Any, leaves: Any) -> Any:
    match form:
        case "number", _:
            return python_number(ops.as_array(next(leaves)).value)
        case "tensor", *_:
            return next(leaves)
        case "object", _, [value]:
            return value
    kind, keys, parts = form
    items = [_rebuilt(part, leaves) for part in parts]
    return dict(zip(keys, items)) if kind is dict else kind(items)


def _merged(lessons: Lessons, holds: Tracer, paths: Sequence[Callable[[], list[Any]]], *roots: Any) -> Any:
    """The values that both paths give. Those that differ in kind, shape or dtype are unbound."""
    watch, dropped = direct.new_watch(), set[int]()
    watch.add(*roots)
    found: list[list[Any]] = []

    def traced(path: Callable[[], list[Any]]) -> list[Any]:
        values, leaves = [_UNBOUND if k in dropped else x for k, x in enumerate(path())], list[Any]()
        if watch.has_changes():
            give_up("a Python object is changed in a branch that a tensor decides")
        found.append(forms := [_flattened(x, leaves) for x in values])
        if differing := {k for k, form in enumerate(found[0]) if form != forms[k]}:
            dropped.update(differing)
            raise _Mismatch
        return leaves

    lessons.depth += 1
    try:
        while True:
            found.clear()
            try:
                leaves = iter(lessons.cond(holds, *(functools.partial(traced, path) for path in paths)))
            except _Mismatch:
                continue
            return [_rebuilt(form, leaves) for form in found[0]]
    finally:
        lessons.depth -= 1


def choice(lessons: Lessons, holds: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    return statement(lessons, (), True, holds, then, otherwise)


def short_circuit(lessons: Lessons, is_and: bool, first: Any, second: Callable[[], Any]) -> Any:
    holds = truth(first)

    def rest() -> Any:
        """In a test, a Python bool may meet a traced one."""
        value = second()
        return np.bool_(value) if isinstance(holds, Tracer) and type(value) is bool else value

    return choice(lessons, holds, *((rest, lambda: first) if is_and else (lambda: first, rest)))


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNBOUND


def _fill(cells: Sequence[CellType], values: Sequence[Any]) -> None:
    for cell, value in zip(cells, values):
        cell.cell_contents = value
        if value is _UNBOUND:
            del cell.cell_contents


def statement(lessons: Lessons, names: Sequence[str], returns: bool, holds: Any, *paths: Any) -> Any:
    """`names` are the variables that the two paths assign, which each has in its closure."""
    if not isinstance(holds, Tracer):
        return paths[not holds]()
    current().note_line()
    closure = dict(zip(paths[0].__code__.co_freevars, paths[0].__closure__ or ()))
    cells = [closure[name] for name in names]
    before = [*map(_contents, cells)]

    def outcome(path: Callable[[], Any]) -> list[Any]:
        try:
            result = path()
            return [result] if returns else [*map(_contents, cells)]
        finally:
            _fill(cells, before)

    merged = _merged(lessons, holds, [functools.partial(outcome, path) for path in paths], *paths)
    if not returns:
        return _fill(cells, merged)
    if merged[0] is _UNBOUND:
        give_up("a tensor decides between results of different kinds, shapes or dtypes")
    return merged[0]
