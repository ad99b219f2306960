"""`zip(*rows)` for a list of run-time length, and the tuples that it gives as NumPy's arguments."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from plait.capture.core import containers, libraries, lists
from plait.capture.core.array_forms import ArrayForm
from plait.capture.core.forms import Composite, Growing
from plait.capture.core.long_tuples import LongTuple, as_list
from plait.capture.core.objects import Either
from plait.capture.core.trace import assume, builder, current
from plait.capture.core.tracers import Tracer
from plait.capture.python import iteration
from plait.capture.python.iteration import Indexed

_DATA = "a b x y v m w z xp fp x1 x2 ar arr array arrays tup object prototype weights sample data".split()  # noqa: SIM905
"""NumPy's and SciPy's names for data. Others may be axes or shapes, for which a list is not the same."""


def may_be_given(function: Any, args: tuple[Any, ...]) -> bool:
    """Whether NumPy is given such a tuple on some paths."""
    options = (y for x in args if isinstance(x, Either) for y in x.options)
    return (
        any(isinstance(x, LongTuple) for x in options) and libraries.package_of(function) in libraries.NUMERIC
    )


def for_call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """With lists in place of such tuples, where a function takes them for the same."""
    found = next((x for x in (*args, *kwargs.values()) if isinstance(x, LongTuple)), None)
    if found is None:
        return args, kwargs
    is_method = function is current().language.call_method and isinstance(args[0], Tracer)
    if not is_method and libraries.package_of(function) not in libraries.NUMERIC:
        return args, kwargs
    if is_method or not (isinstance(function, np.ufunc) or _reads_only_data(function, args, kwargs)):
        found._refuse()
    return tuple(map(as_list, args)), {name: as_list(x) for name, x in kwargs.items()}


def _reads_only_data(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    try:
        given = inspect.signature(function).bind(*args, **kwargs).arguments
    except (TypeError, ValueError):  # before NumPy 2.4, one in C has no signature
        takes_data = function in (np.array, np.asarray, np.concatenate, np.dot)
        given = {"": args[takes_data * (1 + (function is np.dot)) :], **kwargs}
    return all(
        name in _DATA
        for name, x in given.items()
        if any(isinstance(y, LongTuple) for y in containers.walk(x))
    )


def _width(rows: Growing) -> int | None:
    form = rows.form.item
    if isinstance(form, Composite) and issubclass(form.kind[0], tuple | list):
        return len(form.forms)
    return (
        form.shape[0] if isinstance(form, ArrayForm) and form.shape and type(form.shape[0]) is int else None
    )


def columns_of(items: Any) -> Indexed | None:
    """None unless it is such a list, whose rows have one known length."""
    rows = lists.growing(as_list(items))
    if rows is None or isinstance(rows.length, int) or (width := _width(rows)) is None:
        return None
    cause = "the number of columns depends on whether the list is empty"
    assume(builder().compare("less", 0, rows.length), cause, "test for an empty list first")

    def column(k: int) -> LongTuple:
        source = iteration.indexed(as_list(items))
        return LongTuple(iteration.collect(Indexed(source.length, lambda j: source.item(j)[k])))

    return Indexed(width, [column(k) for k in range(width)].__getitem__, unrolled=True)
