"""`tuple(items)` and `zip(*rows)`, for a list of run-time length."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.capture.core import libraries, lists
from plait.capture.core.array_forms import ArrayForm
from plait.capture.core.forms import Composite, Growing
from plait.capture.core.long_tuples import LongTuple, as_list
from plait.capture.core.table import implements
from plait.capture.core.trace import assume, builder, current
from plait.capture.core.tracers import Tracer
from plait.capture.python import iteration
from plait.capture.python.iteration import Indexed

_READING: tuple[Any, ...] = (
    *(np.array, np.asarray, np.stack, np.vstack, np.concatenate, np.column_stack, np.sum, np.prod, np.cumsum),
    *(np.mean, np.median, np.std, np.var, np.min, np.max, np.argmin, np.argmax, np.argsort, np.sort, np.diff),
    *(np.unique, np.average),
)
"""Their first argument is data. A later one may be axes, for which a list is not the same."""
_READING_ALL: tuple[Any, ...] = (np.dot, np.interp, np.polyfit, np.corrcoef, np.trapezoid)


def for_call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    found = next((x for x in (*args, *kwargs.values()) if isinstance(x, LongTuple)), None)
    if found is None:
        return args
    if isinstance(function, np.ufunc) or any(function is x for x in _READING_ALL):
        return tuple(map(as_list, args))
    if any(function is x for x in _READING) and not any(isinstance(x, LongTuple) for x in args[1:]):
        is_axes = isinstance(kwargs.get("axis"), LongTuple)
        return found._refuse() if is_axes else tuple(map(as_list, args))
    is_method = function is current().language.call_method and isinstance(args[0], Tracer)
    return found._refuse() if is_method or libraries.package_of(function) in libraries.NUMERIC else args


@implements(tuple)
def _tuple(iterable: Any = (), /) -> Any:
    if isinstance(iterable, LongTuple):
        return iterable
    if isinstance(iterable, iteration.Producer):
        iterable = iteration.collect(iterable)
    is_long = lists.growing(iterable) is not None and not isinstance(iterable[0].length, int)
    return LongTuple(iteration.collect(iterable)) if is_long else tuple(iteration.items_of(iterable))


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
