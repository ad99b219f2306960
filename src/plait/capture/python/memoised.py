"""Functions under `functools.cache` or `lru_cache`.

The guards make the call, so the program gets the very object that the cache holds. That is early, and also
on paths that never run. So the function is first followed, to see that nothing could tell.
"""

from __future__ import annotations

import collections
import functools
import inspect
from collections.abc import Callable
from typing import Any, NoReturn

from plait.capture.core import operands as ops
from plait.capture.core.budget import OverBudget
from plait.capture.core.errors import CompileError, PathEnded, Raised
from plait.capture.core.heap import CONTAINERS, now
from plait.capture.core.objects import Foreign, Instance
from plait.capture.core.outside import surroundings
from plait.capture.core.storage import Storage
from plait.capture.core.trace import builder, current, refuse
from plait.capture.core.tracers import Int, Scalar, Symbolic
from plait.capture.python.exceptions import catching
from plait.capture.python.running_ahead import has_effect
from plait.ir.graph import Block

WRAPPER = type(functools.cache(len))
_MOST_CALLS = 64  # the guards repeat each of them
_HAS_A_CACHE = "has a cache"


class _Calls(collections.Counter[int]):
    """How many different calls each cache has had."""


def _refuse(name: str, problem: str) -> NoReturn:
    refuse(f"`{name}` {_HAS_A_CACHE}, and {problem}", f"call `{name}.__wrapped__`, or pass its result in")


def _argument(value: Any, name: str) -> tuple[Any, str]:
    """What it is in this call, and an expression for it in the guards."""
    outside = surroundings()
    if isinstance(value, Int):
        value = ops.static_int(value, f"an argument of `{name}`, which has a cache,")
    if type(value) is tuple:
        items = [_argument(x, name) for x in value]
        return tuple(x for x, _ in items), f"({''.join(text + ', ' for _, text in items)})"
    is_given = isinstance(value, Scalar) and builder().block is builder().program
    is_given |= isinstance(value, Instance) and value._class.__hash__ is object.__hash__
    if is_given and (source := outside.variable_of(value)):
        return outside.originals[source], source
    if isinstance(value, (Symbolic, tuple, *CONTAINERS)):
        _refuse(name, "is given a value that is computed at run time")
    return value, repr(value) if type(value) in (int, str) else outside.guards.constant(value)


def _require_no_trace(run: Callable[[], Any], name: str) -> None:
    b, heap = builder(), current().heap
    location, started, block = b.location, now(), Block()
    try:
        with b.inside(block), heap.recording() as read, heap.undone() as changes, catching(None):
            run()
    except OverBudget:
        raise
    except (CompileError, Raised, PathEnded) as error:
        b.location = location
        if isinstance(error, CompileError) and _HAS_A_CACHE in error.cause:
            refuse(error.cause, error.fix)
        _refuse(name, f"cannot be followed: {error.cause}" if isinstance(error, CompileError) else "raises")
    if has_effect(block, changes, read, started):
        _refuse(name, "has an effect")
    arrays = [y for x in read if isinstance(x, Storage) and x.source for y in (x, *x.overlapping)]
    if not read.isdisjoint(heap.changed_externals) or any(x.written_in for x in arrays):
        _refuse(name, "reads what the program has changed")


def _has_parameters(function: Any) -> bool:
    return not inspect.isfunction(function) or any(inspect.getargs(function.__code__))


def call(function: Foreign, original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    outside, name = surroundings(), getattr(original, "__name__", "a function")
    outside.guards.require(f"{function.source} is {outside.guards.constant(original)}", f"{name} changed")
    given, text = _argument(args, name)
    named = {key: _argument(x, name) for key, x in kwargs.items()}
    keywords = "".join(f"{key!r}: {own}, " for key, (_, own) in named.items())
    expression = f"{outside.guards.constant(original)}(*{text}, **{{{keywords}}})"
    if known := outside.guards.bound(expression):
        return outside.take(outside.originals[known], expression, f"{name}{given}")
    calls, room = current().part(_Calls), original.cache_parameters()["maxsize"]
    calls[id(original)] += 1
    if calls[id(original)] > (_MOST_CALLS if room is None else min(room, _MOST_CALLS)):
        _refuse(name, "is called with too many different arguments")
    if not _has_parameters(original.__wrapped__) and original.cache_info().currsize:  # it will not run again
        outside.guards.require(f"{function.source}.cache_info().currsize", f"the cache of {name} was cleared")
    else:
        body = outside.take(original.__wrapped__, f"{function.source}.__wrapped__", name)
        _require_no_trace(lambda: current().language.call(body, args, kwargs), name)
    try:
        result = original(*given, **{key: x for key, (x, _) in named.items()})
    except Exception:
        _refuse(name, "raises")
    return outside.take(result, expression, f"{name}{given}")
