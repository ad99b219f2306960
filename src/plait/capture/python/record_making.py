"""New structured arrays. Each field is made as an ordinary array."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture.core import operands as ops
from plait.capture.core.guises import Guise, dressed, held_as, undressed
from plait.capture.core.holders import Records, Table
from plait.capture.core.table import NotNative, invoke
from plait.capture.core.trace import as_program, builder, current, refuse
from plait.capture.core.tracers import Array, new_array
from plait.capture.python import iteration, protocols, records
from plait.ir import dtypes
from plait.ir.dtypes import BOOL, DType
from plait.ir.sizes import Shape

_FILLS = {np.zeros: 0, np.empty: 0, np.ones: 1}
_LIKE = {np.zeros_like: np.zeros, np.empty_like: np.empty, np.ones_like: np.ones}


def _call(function: Any, *args: Any, **kwargs: Any) -> Any:
    return current().language.call(function, args, kwargs)


def _structure(value: Any) -> DType | None:
    if isinstance(value, list | dict | str) and not protocols.has_symbolic(value):
        is_named = not isinstance(value, str) or "," in value
        with as_program():
            value = np.dtype(value) if is_named else None  # type: ignore[arg-type]
    return value if isinstance(value, np.dtype) and value.names is not None else None


def _from_fields(shape: Shape, dtype: DType, field: Callable[[str, DType], Any]) -> Records:
    """`field` gives the numbers of one, in an array of this shape followed by the field's own."""

    def made(name: str) -> Array:
        kind = dtype[name].base
        if kind.names is not None or held_as(kind) is None or not kind.isnative:
            refuse(
                f"making a structured array with a field of {kind} is not supported", "use numbers or times"
            )
        value = undressed(field(name, kind)).value
        is_alone = dtype[name].itemsize == dtype.itemsize
        plain = new_array(value) if is_alone else records.spaced(value, len(shape))
        return dressed(plain, Guise(np.ndarray, kind))

    spans = sorted((dtype.fields[name][1], dtype[name].itemsize) for name in dtype.names or ())  # type: ignore[index]
    if any(start + size > later for (start, size), (later, _) in itertools.pairwise(spans)):
        refuse("making a structured array whose fields overlap is not supported", "use `view`")
    fields = {name: made(name) for name in dtype.names or ()}
    places = new_array(builder().full(shape, False, BOOL))
    return Records(places, Guise(np.ndarray, dtype), Table(fields.__getitem__))


def _filled(fill: int, shape: Any, dtype: Any) -> Records:
    if (structure := _structure(dtype)) is None:
        raise NotNative
    places = ops.as_array(_call(np.zeros, shape, bool))

    def field(name: str, kind: DType) -> Any:
        return ops.as_array(_call(np.full, places.shape + structure[name].shape, fill, held_as(kind)))

    return _from_fields(places.extents, structure, field)


def _from_rows(rows: Any, /, dtype: Any) -> Records:
    if (structure := _structure(dtype)) is None or type(rows) is not list:
        raise NotNative
    names, count = structure.names or (), iteration.indexed(rows).length

    def field(name: str, kind: DType) -> Any:
        items = iteration.indexed(rows)

        def item(position: Any) -> Any:
            row = items.item(position)
            if not isinstance(row, tuple) or len(row) != len(names):
                refuse("a structured array is made of something other than a list of whole rows")
            return row[names.index(name)]

        column = ops.as_array(
            _call(np.array, iteration.collect(iteration.Indexed(count, item, items.unrolled)), kind)
        )
        if column.extents[1:] != structure[name].shape or kind not in dtypes.SUPPORTED:
            refuse(
                f"the items for the field {name!r} are not numbers of its shape", "assign the field instead"
            )
        return column

    return _from_fields((count,), structure, field)


def _like(maker: Any, model: Any, /) -> Records:
    if not isinstance(model, Records) or model.guise.cls is not np.ndarray or model.ndim > 1:
        raise NotNative
    return _filled(_FILLS[maker], model.shape, model.dtype)


def _joined(parts: Any, /) -> Records:
    are_alike = type(parts) in (tuple, list) and all(
        isinstance(x, Records) and (x.ndim, x.guise) == (1, Guise(np.ndarray, parts[0].dtype)) for x in parts
    )
    # NumPy packs the fields of the result.
    if not (are_alike and parts) or np.result_type(parts[0].dtype, parts[0].dtype) != parts[0].dtype:
        raise NotNative
    count = sum(x.extents[0] for x in parts)
    return _from_fields(
        (count,), parts[0].dtype, lambda name, _: _call(np.concatenate, [undressed(x[name]) for x in parts])
    )


def _sorted(a: Any, *, order: Any = (), kind: Any = None) -> Any:
    """Fields that are not named break ties, so every kind of sort gives the same."""
    if not isinstance(a, Records) or a.ndim != 1 or kind not in (None, "stable", "mergesort", "quicksort"):
        raise NotNative
    names, first = a.dtype.names or (), [order] if isinstance(order, str) else [*(order or ())]
    is_plain = all(a.dtype[name].kind in "biuf" for name in names)
    if not is_plain or len({*first}) < len(first) or not {*first} <= {*names}:
        raise NotNative
    keys = [a.column(name) for name in dict.fromkeys([*first, *names])]
    return a[_call(np.lexsort, tuple(keys[::-1]))]


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """NotImplemented unless it makes a structured array."""
    try:
        if function is np.zeros or function is np.empty or function is np.ones:
            return (
                invoke(_filled, (_FILLS[function], *args), kwargs) if args[1:] or kwargs else NotImplemented
            )
        if (function is np.array or function is np.asarray) and (args[1:] or kwargs):
            return invoke(_from_rows, args, kwargs)
        if not current().has_guises:
            return NotImplemented
        if any(function is known for known in _LIKE):
            return invoke(_like, (_LIKE[function], *args), kwargs)
        if function is np.concatenate or function is np.sort:
            return invoke(_sorted if function is np.sort else _joined, args, kwargs)
    except NotNative:
        pass
    return NotImplemented
