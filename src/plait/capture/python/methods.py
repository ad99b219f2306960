"""The methods of arrays, of run-time objects, and of Python's containers and strings."""

from __future__ import annotations

import types
from typing import Any

import numpy as np

from plait.capture import lists, table
from plait.capture.errors import NeedsUnrolling
from plait.capture.forms import Growing
from plait.capture.heap import CONTAINERS
from plait.capture.numpy import operands as ops
from plait.capture.python import iteration, protocols
from plait.capture.trace import as_program, builder, current, refuse, require
from plait.capture.tracers import Array, Opaque, Symbolic, Tracer
from plait.ir import sizes

_IN_PLACE_ON_ARRAYS = ("sort", "partition", "put", "fill")
_UNSUPPORTED_ON_ARRAYS = ("view", "resize", "setflags", "setfield", "getfield", "byteswap", "tofile", "dump")
_READERS = ("copy", "count", "index", "get", "items", "keys", "values")
_PLAIN_VALUES = (
    str,
    bytes,
    int,
    float,
    complex,
    tuple,
    range,
    frozenset,
    types.MappingProxyType,
    np.dtype,
    *CONTAINERS,
)


def is_bound(function: Any) -> bool:
    """Whether it is a method of a built-in value that capture holds."""
    is_method = isinstance(function, types.BuiltinMethodType | types.MethodWrapperType | types.MethodType)
    return is_method and isinstance(function.__self__, _PLAIN_VALUES)


def _at_run_time(
    owner: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], written: list[Array]
) -> Any:
    def method(target: Any, *given: Any, **named: Any) -> Any:
        return getattr(target, name)(*given, **named)

    method.__name__ = name
    label = f"{protocols.type_of(owner).__name__}.{name}"
    return current().call_library(method, [owner, *args], kwargs, name=label, written=written)


def _on_tracer(tracer: Tracer, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    trace, function = current(), getattr(np, name, None)
    if (
        trace.intercept is not None
        and function is not None
        and table.METHODS.get(name) is table.lookup(function)
    ):
        return trace.call(function, (tracer, *args), kwargs)  # a rule for `np.sum` covers `x.sum()`
    if name in table.METHODS:
        try:
            return table.invoke(table.METHODS[name], (tracer, *args), kwargs)
        except table.NotNative:
            pass
    if name in _UNSUPPORTED_ON_ARRAYS:
        refuse(f"the method `{name}` of an array is not supported")
    written = [tracer] if name in _IN_PLACE_ON_ARRAYS and isinstance(tracer, Array) else []
    return _at_run_time(tracer, name, args, kwargs, written)


def _on_growing(items: list[Any], rows: Growing, name: str, args: tuple[Any, ...]) -> Any:
    if name == "copy":
        return iteration.collect(items)
    protocols.changing(items)
    if name == "pop":
        require(builder().compare("less", 0, rows.length), lambda: IndexError("pop from empty list"))
        item, last = protocols.get_item(items, args[0] if args else -1), rows.length - 1
        if args:
            position = protocols.list_position(args[0], rows.length)
            builder().loop(
                last - position,
                [],
                lambda k, _: rows.put(position + k.size, rows.item(position + k.size + 1)) or [],
            )
        items[:] = [Growing(rows.form, sizes.maximum(last, 0))]
        return item
    if name in ("clear", "reverse"):
        kept = iteration.collect(current().call(reversed, (items,), {})) if name == "reverse" else []
        items[:] = [Growing(rows.form, 0)]
        return call_method(items, "extend", kept)
    refuse(f"the method `{name}` is not supported on a list of run-time length", kind=NeedsUnrolling)


def call_method(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    if isinstance(owner, Tracer):
        return _on_tracer(owner, name, args, kwargs)
    if isinstance(protocols.usable(owner), Opaque) or (
        isinstance(owner, str) and protocols.has_symbolic((args, kwargs))
    ):
        args = tuple(iteration.collect(x) if isinstance(x, iteration.OneShot) else x for x in args)
        return _at_run_time(
            owner, name, args, kwargs, [x for x in args[:1] if name == "shuffle" and isinstance(x, Array)]
        )
    if isinstance(owner, Symbolic):
        refuse(f"the method `{name}` is not supported on this object")
    if isinstance(owner, list) and len(args) == 1 and name == "append":
        return lists.append(owner, args[0])
    if isinstance(owner, list) and len(args) == 1 and name == "extend":
        source = iteration.collect(owner) if args[0] is owner else args[0]
        return iteration.for_each(
            iteration.short_unrolled(source), lambda item: lists.append(owner, item) or True
        )
    if (rows := lists.growing(owner)) is not None:
        return _on_growing(owner, rows, name, args)
    if isinstance(owner, CONTAINERS) and name not in _READERS:
        protocols.changing(owner)
    if isinstance(owner, list) and name in ("pop", "insert") and args:
        args = (ops.static_int(args[0], "a position in a Python list"), *args[1:])
    with as_program():
        return getattr(owner, name)(*args, **kwargs)
