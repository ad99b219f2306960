"""The methods of arrays, of run-time objects, and of Python's containers and strings."""

from __future__ import annotations

import contextlib
import enum
import functools
import logging
import random
import re
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.capture.core import containers, control, lists, table
from plait.capture.core import operands as ops
from plait.capture.core.arena import Container, arena
from plait.capture.core.defaulting import Counting, Defaulting
from plait.capture.core.errors import NeedsUnrolling
from plait.capture.core.forms import Growing, ask_to_store, site_of
from plait.capture.core.heap import CONTAINERS, Cell
from plait.capture.core.merged_orders import merged_orders
from plait.capture.core.number_forms import Number
from plait.capture.core.objects import Either, Log, Namespace
from plait.capture.core.texts import Text
from plait.capture.core.trace import as_program, briefly, builder, current, refuse, require
from plait.capture.core.tracers import Array, Opaque, Symbolic, Tracer
from plait.capture.library import float_errors, library_calls, purity
from plait.capture.python import (
    container_objects,
    doubtful_arrays,
    draws,
    iteration,
    messages,
    namespaces,
    neighbours,
    operations,
    pathwise,
    protocols,
    strings,
    subscripts,
    type_questions,
)
from plait.capture.python.stored import prelude, prelude_draws
from plait.capture.python.stored.following import follow
from plait.capture.python.stored.making import add_default, plain_arguments
from plait.ir import sizes

_IN_PLACE_ON_ARRAYS = ("sort", "partition", "put", "fill")
_UNSUPPORTED_ON_ARRAYS = ("resize", "setflags", "setfield", "getfield", "byteswap", "tofile", "dump")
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
    *type_questions.NAMESPACE_INFO,
    *CONTAINERS,
)


def is_bound(function: Any) -> bool:
    """Whether it is a method of a built-in value that capture holds."""
    is_method = isinstance(function, types.BuiltinMethodType | types.MethodWrapperType | types.MethodType)
    return is_method and isinstance(function.__self__, _PLAIN_VALUES)


@functools.cache
def _method(name: str) -> Any:
    def method(target: Any, *given: Any, **named: Any) -> Any:
        return getattr(target, name)(*given, **named)

    method.__name__ = name
    return method


def _at_run_time(
    owner: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], written: list[Array]
) -> Any:
    method = _method(name)
    label = f"{owner.name if isinstance(owner, Opaque) else protocols.type_of(owner).__name__}.{name}"
    if not isinstance(owner, Opaque):
        return current().language.call_library(method, [owner, *args], kwargs, name=label, written=written)
    with contextlib.suppress(table.NotNative):
        is_logger = isinstance(owner.sample, logging.Logger)
        return (messages.on_logger if is_logger else draws.draw)(owner, name, args, kwargs)
    conduct = purity.conduct_of_method(owner.sample, name) or refuse(f"`{label}` is not supported")
    library_calls.refuse_effects(getattr(owner.sample, name, method), args, kwargs)
    plainly = functools.partial(
        current().language.call_library,
        method,
        [owner, *args],
        kwargs,
        name=label,
        written=written,
        conduct=conduct,
    )
    with contextlib.suppress(table.NotNative):
        return neighbours.search(owner, name, args, kwargs, plainly)
    return plainly()


def _on_tracer(tracer: Tracer, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    trace, function = current(), getattr(np, name, None)
    if trace.differentiating and name in table.METHODS and table.METHODS.get(name) is table.lookup(function):
        return trace.language.call(function, (tracer, *args), kwargs)  # a rule for `np.sum` covers `x.sum()`
    if trace.differentiating and name in ("sort", "partition") and isinstance(tracer, Array):
        tracer[...] = trace.language.call(
            function, (tracer, *args), kwargs
        )  # the function has a derivative rule
        return None
    if name in table.METHODS:
        try:
            run = functools.partial(table.invoke, table.METHODS[name], (tracer, *args), kwargs, name)
            result = float_errors.watched(_method(name), (tracer, *args), kwargs, run)
            merged_orders().note_use(name, (tracer, *args, *kwargs.values()), result)
            return result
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
        item, last = subscripts.get_item(items, args[0] if args else -1), rows.length - 1
        if args:
            position = subscripts.list_position(args[0], rows.length)
            rows.close_gap(position)
        items[:] = [Growing(rows.form, sizes.maximum(last, 0))]
        return item
    if name == "insert":
        tail = subscripts.get_item(items, slice(args[0], None))
        items[:] = [Growing(rows.form, rows.length - ops.to_size(protocols.length(tail)))]
        lists.append(items, args[1])
        return iteration.extend(items, tail)
    if name in ("clear", "reverse"):
        kept = iteration.collect(current().language.call(reversed, (items,), {})) if name == "reverse" else []
        items[:] = [Growing(rows.form, 0)]
        return call_method(items, "extend", kept)
    ask_to_store(items)
    refuse(f"the method `{name}` is not supported on a list of run-time length", kind=NeedsUnrolling)


def _search(items: Any, name: str, wanted: Any) -> Any:
    """`index`, `count` or `remove`."""
    heap, found = current().heap, Cell("what was found", 0 if name == "count" else -1)

    def look(numbered: Any) -> Any:
        position, item = numbered
        is_wanted = operations.is_same_item(item, wanted)
        if name == "count":
            heap.set(found, found.value + is_wanted)
            return True
        control.branch(is_wanted, lambda: heap.set(found, position), lambda: None)
        return control.negate(is_wanted)

    iteration.for_each(current().language.call(enumerate, (items,), {}), look, [found])
    require(builder().compare("less_equal", 0, ops.to_size(found.value)), lambda: ValueError("x not in list"))
    if name != "remove":
        return found.value
    call_method(items, "pop", found.value)
    return None


def _draws_objects(owner: Any, args: tuple[Any, ...]) -> bool:
    """Then a position is drawn, so that the item is itself and no copy."""
    if not (isinstance(owner, Opaque) and type(owner.sample) is random.Random and args):
        return False
    if (rows := lists.growing(items := args[0])) is not None:
        return not isinstance(rows.form.item, Number)
    return (isinstance(items, Container) and issubclass(items.python_type, Sequence)) or (
        type(items) in (list, tuple) and not all(map(ops.is_scalar, items)) and not lists.are_alike(items)
    )


def _looks_for_a_character(owner: Any, args: tuple[Any, ...]) -> bool:
    are_texts = len(args) == 1 and all(type(x) is str or isinstance(x, Text) for x in (owner, *args))
    is_native = are_texts and current().grows_lists and protocols.has_symbolic((owner, args))
    return is_native and strings.length_of(args[0]) == 1


def _only_shows(owner: Any, name: str) -> bool:
    return name == "format" or (isinstance(owner, Opaque) and isinstance(owner.sample, logging.Logger))


def _formats_a_namespace(template: Any, arguments: Any) -> bool:
    """Those are held as they are, so no guard would see the read."""
    if not isinstance(template, str) or not re.search(r"\{[^:{}]*\.", template):
        return False
    parts = containers.walk(arguments, containers.is_callers)
    return any(isinstance(x, type | types.ModuleType | enum.Enum) for x in parts)


def _may_be_written(argument: Any) -> bool:
    """For one that a branch has chosen, of which a library would get a copy."""
    return isinstance(argument, Either) and any(
        isinstance(x, list | Array | Container) for x in argument.options
    )


def call_method(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    if isinstance(owner, Namespace):
        return namespaces.call_method(owner, name, *args, **kwargs)
    owner = container_objects.contents(owner)
    if any(map(neighbours.are_pairs, args)) and name != "extend":
        neighbours.refuse_use()
    if isinstance(owner, Counting) and name in Counting.METHODS:
        return follow(getattr(prelude.Counter, name), owner, *args, **kwargs)
    if isinstance(owner, Defaulting) and name == "__missing__":
        return add_default(owner, *args)
    if name == "update" and args:
        args = (container_objects.contents(args[0]), *args[1:])
    if isinstance(owner, Container):
        return (
            owner._method(name)
            or refuse(
                f"`{name}` is not supported on a container that is built at run time", kind=NeedsUnrolling
            )
        )(*args, **kwargs)
    if (
        isinstance(owner, Opaque)
        and not _only_shows(owner, name)
        and any(map(_may_be_written, (*args, *kwargs.values())))
    ):
        return control.on_each_option(
            lambda *x: call_method(owner, name, *x[: len(args)], **dict(zip(kwargs, x[len(args) :]))),
            *args,
            *kwargs.values(),
        )
    if (
        name == "shuffle"
        and isinstance(owner, Opaque)
        and len(args) == 1
        and isinstance(args[0], list | Container)
    ):
        return follow(prelude_draws.shuffle, owner, *args, **kwargs)
    if name in ("choice", "choices", "sample") and _draws_objects(owner, args):
        return follow(getattr(prelude_draws, name), owner, *args, **kwargs)
    if isinstance(owner, Tracer | Opaque | str) and not _only_shows(owner, name):
        args, kwargs = plain_arguments(name, args, kwargs)
    if isinstance(owner, dict | set) and args and name != "get":
        is_many = name in ("update", "union") and protocols.has_symbolic(args)
        ask_to_store(owner) if is_many and not isinstance(args[0], dict) else protocols.note_key(
            owner, args[0]
        )
    if type(owner) is dict and name in ("keys", "values", "items") and site_of(owner) in arena().large:
        iteration.indexed(owner)
    if isinstance(owner, Tracer):
        return _on_tracer(doubtful_arrays.for_method(name, owner, bool(args or kwargs)), name, args, kwargs)
    if isinstance(owner, Log) and name in ("append", "extend"):
        return call_method(owner.added, name, *args, **kwargs)
    if isinstance(owner, Either):
        return control.on_each_option(lambda option: call_method(option, name, *args, **kwargs), owner)
    if isinstance(owner, str):
        args = tuple(iteration.collect(x) if isinstance(x, iteration.OneShot) else x for x in args)
    if name in ("format", "format_map") and _formats_a_namespace(owner, (args, kwargs)):
        refuse("a format string reads an attribute of a class, a module or an enum", "use an f-string")
    if name in ("index", "find", "count") and _looks_for_a_character(owner, args):
        return briefly()(follow)(getattr(prelude.String, name), owner, *args, **kwargs)
    if isinstance(protocols.usable(owner), Opaque | Text) or (
        isinstance(owner, str) and protocols.has_symbolic((args, kwargs))
    ):
        args = tuple(iteration.collect(x) if isinstance(x, iteration.OneShot) else x for x in args)
        if isinstance(owner, Opaque) and current().differentiating:
            with contextlib.suppress(table.NotNative):
                return pathwise.draw(owner, name, args, kwargs, functools.partial(_at_run_time, owner))
        return _at_run_time(
            owner, name, args, kwargs, [x for x in args[:1] if name == "shuffle" and isinstance(x, Array)]
        )
    if isinstance(owner, Symbolic):
        refuse(f"the method `{name}` is not supported on this object")
    if isinstance(owner, list) and len(args) == 1 and name == "append":
        return lists.append(owner, args[0])
    if isinstance(owner, list) and len(args) == 1 and name == "extend":
        source = iteration.collect(owner) if args[0] is owner else args[0]
        return iteration.extend(owner, source)
    if isinstance(owner, list) and name == "sort" and not args:
        ordered = current().language.call(sorted, (owner,), kwargs)
        call_method(owner, "clear")
        return iteration.extend(owner, ordered)
    if isinstance(owner, list | tuple) and name in ("index", "count", "remove") and len(args) == 1:
        return _search(owner, name, args[0])
    if isinstance(owner, dict) and name == "get" and isinstance(args[0], Either):
        return control.on_each_option(lambda key: call_method(owner, name, key, *args[1:]), args[0])
    if isinstance(owner, dict) and name == "get" and isinstance(args[0], Tracer | Text):
        return subscripts.look_up(owner, args[0], lambda: args[1] if args[1:] else None)
    if name == "get" and args:
        protocols.note_key(owner, args[0])
    if (rows := lists.growing(owner)) is not None:
        return _on_growing(owner, rows, name, args)
    if isinstance(owner, CONTAINERS) and name not in _READERS:
        protocols.changing(owner)
    if isinstance(owner, list) and name in ("pop", "insert") and args:
        if isinstance(args[0], Tracer) and owner and current().grows_lists:
            return _on_growing(owner, lists.make_growing(owner), name, args)
        args = (ops.static_int(args[0], "a position in a Python list"), *args[1:])
    with as_program():
        return getattr(owner, name)(*args, **kwargs)
