"""Python's `if`, `while`, `and`, `or` and `not` on tracers, as native control flow."""

from __future__ import annotations

import contextlib
import functools
import io
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from types import CellType
from typing import Any

import numpy as np

from plait.api.adapting.lessons import FIX, Lessons, give_up
from plait.api.adapting.stand_ins import tensor
from plait.capture.core import direct
from plait.capture.core import operands as ops
from plait.capture.core.errors import CompileError
from plait.capture.core.heap import now
from plait.capture.core.trace import is_capturing
from plait.capture.core.tracers import PYTHON_DTYPES, Array, Tracer, python_number
from plait.capture.core.watching import Watch
from plait.ir.graph import Location

_UNBOUND = object()


class _Mismatch(Exception):
    pass


def truth(x: Any) -> Any:
    x = tensor(x) if is_capturing() else x
    if isinstance(x, Tracer) and all(type(n) is int and n == 1 for n in x.shape):
        return ops.as_array(x).reshape(()).astype(bool)
    return bool(x)


def negation(holds: Any) -> Any:
    return python_number(ops.as_array(~holds).value) if isinstance(holds, Tracer) else not holds


def is_same(lessons: Lessons, first: Any, second: Any) -> Any:
    """`first is second`."""
    if all((x.python_type if isinstance(x, Tracer) else type(x)) is bool for x in (first, second)):
        return first == second
    if first is not second and all(any(x is y for y in lessons.copied) for x in (first, second)):
        give_up("a tensor decides whether these are one object")
    return first is second


def known(lessons: Lessons, site: Any, holds: Any) -> Any:
    """For a statement that has been left as it was."""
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


def _copied_in(value: Any) -> list[Any]:
    """The lists, dicts and arrays that a merge copies."""
    if type(value) not in (tuple, list, dict):
        return [value] if isinstance(value, Array | np.ndarray) else []
    items = value.values() if type(value) is dict else value
    return [*([] if type(value) is tuple else [value]), *(x for item in items for x in _copied_in(item))]


def _refuse_writing() -> None:
    give_up("an array is written, and another variable or a record may hold it too")


def freeze_kept(lessons: Lessons, values: tuple[Any, ...]) -> None:
    """A record gets copies of them, which would miss a later change."""
    _freeze(lessons, _copied_in(values), None)


def _freeze(lessons: Lessons, originals: list[Any], copy: Any) -> None:
    """The copy may stand for an original, so a change to either would have to show in the other."""
    both = [*originals, *_copied_in(copy)] if originals else []
    lessons.copied += both
    lessons.frozen.append(direct.watch_of().beyond(*both))
    for array in (x for x in both if isinstance(x, Array)):
        array.storage.watchers.append(_refuse_writing)


@contextlib.contextmanager
def _region(lessons: Lessons, cells: Sequence[CellType], body: Any) -> Iterator[Watch]:
    """Its code is traced whether or not it will run, so it must leave Python's objects as they are."""
    watch, before = direct.new_watch(), [*map(_contents, cells)]
    watch.add(body)
    reached = [*map(_contents, body.__closure__ or ())]
    if any(isinstance(x, Iterator) and not isinstance(x, io.IOBase) for x in reached):
        give_up("an iterator is used in a branch or a loop that a tensor decides")
    lessons.depth += 1
    try:
        yield watch
    finally:
        lessons.depth -= 1
        _fill(cells, before)
    if watch.has_changes():
        cause, code = "a Python object is changed in a branch or a loop that a tensor decides", body.__code__
        raise CompileError(cause, FIX, Location(code.co_filename, code.co_firstlineno, code.co_qualname))


def _merged(lessons: Lessons, holds: Tracer, paths: Sequence[Callable[[], list[Any]]]) -> list[Any]:
    """The values that both paths give. Those that differ in kind, shape or dtype are unbound."""
    found, dropped = list[list[Any]](), set[int]()

    def traced(path: Callable[[], list[Any]]) -> list[Any]:
        values, leaves = [_UNBOUND if k in dropped else x for k, x in enumerate(path())], list[Any]()
        found.append(forms := [_flattened(x, leaves) for x in values])
        if differing := {k for k, form in enumerate(found[0]) if form != forms[k]}:
            dropped.update(differing)
            raise _Mismatch
        return leaves

    while True:
        found.clear()
        with contextlib.suppress(_Mismatch):
            leaves = iter(lessons.native.cond(holds, *(functools.partial(traced, path) for path in paths)))
            return [_rebuilt(form, leaves) for form in found[0]]


def _require_no_handler(lessons: Lessons, values: Sequence[Any]) -> None:
    """Reading a variable that is left unbound raises, and ends this trace, unless the user catches that."""
    if lessons.has_handlers and any(x is _UNBOUND for x in values):
        give_up("a tensor decides what kind of value a variable has, in code that may catch exceptions")


def choice(lessons: Lessons, holds: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    return statement(lessons, (), True, holds, then, otherwise)


def short_circuit(lessons: Lessons, is_and: bool, first: Any, second: Callable[[], Any]) -> Any:
    holds = truth(first)

    def alike(value: Any) -> Any:
        """In a test, a Python bool may meet a tensor."""
        kind = value.python_type if isinstance(value, Tracer) else type(value)
        return ops.as_array(value) if isinstance(holds, Tracer) and kind is bool else value

    paths = (lambda: alike(second())), (lambda: alike(first))
    return choice(lessons, holds, *(paths if is_and else paths[::-1]))


def _cells(function: Any, names: Sequence[str]) -> list[CellType]:
    closure = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
    return [closure[name] for name in names]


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
    cells, older, start = _cells(paths[0], names), defaultdict[int, list[Any]](list), now()

    def outcome(path: Callable[[], Any]) -> list[Any]:
        with _region(lessons, cells, path) as watch:
            watch.add(*map(_contents, cells))
            result = path()
            values = [result] if returns else [*map(_contents, cells)]
            for k, x in ((k, x) for k, value in enumerate(values) for x in _copied_in(value)):
                if x.storage.born < start if isinstance(x, Array) else watch.may_read(x, None):
                    older[k].append(x)
            return values

    merged = _merged(lessons, holds, [functools.partial(outcome, path) for path in paths])
    for k, originals in older.items():
        _freeze(lessons, originals if merged[k] is not _UNBOUND else [], merged[k])
    if not returns:
        _require_no_handler(lessons, merged)
        return _fill(cells, merged)
    if merged[0] is _UNBOUND:
        give_up("a tensor decides between results of different kinds, shapes or dtypes")
    return merged[0]


def loop(lessons: Lessons, names: Sequence[str], test: Callable[[], Any], body: Callable[[], None]) -> None:
    """The variables that are bound when a tracer first decides are carried. The others end up unbound."""
    while not isinstance(holds := test(), Tracer):
        if not holds:
            return
        body()
    cells, first = _cells(body, names), list[Any]()
    before = tuple(map(_contents, cells))
    forms = [_flattened(x, first) for x in before]

    def restore(leaves: list[Any]) -> None:
        supply = iter(leaves)
        _fill(cells, [_rebuilt(form, supply) for form in forms])

    def step(leaves: list[Any]) -> list[Any]:
        """The last leaf says whether to go on, since a test that draws must run once for each iteration."""
        with _region(lessons, cells, body):
            restore(leaves)
            body()
            with _region(lessons, cells, test):
                goes_on = ops.as_array(test())
            new = list[Any]()
            for name, cell, form in zip(names, cells, forms):
                if form[1] != id(_UNBOUND) and _flattened(_contents(cell), new) != form:
                    give_up(f"a loop that a tensor ends gives `{name}` another kind, shape or dtype")
            return [*new, goes_on]

    restore(lessons.native.while_loop(lambda leaves: leaves[-1], step, [*first, holds]))
    _require_no_handler(lessons, [*map(_contents, cells)])
    _freeze(lessons, _copied_in(before), tuple(map(_contents, cells)))
