"""The caller's functions under `functools.cache` or `lru_cache`, which are called at run time.

Only the cache knows whether the body runs. So the body is followed just to learn the types of its result.
"""

from __future__ import annotations

import enum
import functools
import types
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from plait.capture.core import containers
from plait.capture.core import operands as ops
from plait.capture.core.budget import OverBudget
from plait.capture.core.errors import CompileError, PathEnded, Raised
from plait.capture.core.heap import now
from plait.capture.core.objects import Foreign
from plait.capture.core.outside import surroundings
from plait.capture.core.regions import Region
from plait.capture.core.storage import Storage
from plait.capture.core.table import NotNative
from plait.capture.core.trace import assume, builder, current, refuse
from plait.capture.core.tracers import Array, Opaque
from plait.capture.library.purity import Conduct
from plait.capture.python.exceptions import catching
from plait.capture.python.protocols import has_symbolic
from plait.capture.python.running_ahead import has_effect
from plait.ir import sizes
from plait.ir.graph import Block

WRAPPER = type(functools.cache(len))
_HAS_A_CACHE = "has a cache"


class _Followed(set[Any]):
    pass


def _refuse(name: str, problem: str) -> NoReturn:
    refuse(f"`{name}` {_HAS_A_CACHE}, and {problem}", f"call `{name}.__wrapped__`, or pass its result in")


def _result_of(run: Callable[[], Any], name: str) -> Any:
    """Python may run the body in the middle of the program, so it must have no dealings with that."""
    b, heap = builder(), current().heap
    location, started, block = b.location, now(), Block()
    try:
        with b.inside(block), heap.recording() as read, heap.undone() as changes, catching(None):
            result = run()
    except OverBudget:
        raise
    except (CompileError, Raised, PathEnded) as error:
        b.location = location
        if isinstance(error, CompileError) and _HAS_A_CACHE in error.cause:
            refuse(error.cause, error.fix)
        _refuse(name, f"cannot be followed: {error.cause}" if isinstance(error, CompileError) else "raises")
    b.location = location
    if has_effect(block, changes, read, started):
        _refuse(name, "has an effect")
    arrays = [y for x in read if isinstance(x, Storage) and x.source for y in (x, *x.overlapping)]
    if not read.isdisjoint(heap.changed_externals) or any(x.written_in for x in arrays):
        _refuse(name, "reads what the program has changed")
    if any(x.storage.source for x in containers.arrays_in(result)):
        _refuse(name, "returns one of the caller's arrays")
    return result


def _sample(value: Any, name: str) -> Any:
    if isinstance(value, tuple) and (split := containers.decompose(value)):
        return containers.compose(split[0], [_sample(x, name) for x in split[1]])
    if type(value) in (Array, np.ndarray):
        return np.ones((2,) * value.ndim, value.dtype)
    if not ops.is_scalar(value) or getattr(value, "origins", None):
        _refuse(name, "returns something other than arrays, numbers and tuples of them")
    return getattr(value, "python_type", type(value))(1)


def _as_argument(value: Any) -> Any:
    """A method's owner is only a key."""
    is_owner = containers.is_callers(value) and value._class.__hash__ is object.__hash__
    return Opaque(surroundings().object(value._source), None) if is_owner else value


def _is_a_choice(value: Any) -> bool:
    """Whether it is a constant of the kind that selects what the program does next."""
    if type(value) is tuple or type(value).__module__ == "importlib.metadata":
        return all(map(_is_a_choice, value))
    return value is None or isinstance(value, bool | str | type | np.dtype | types.ModuleType | enum.Enum)


def _confirmed(original: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], choice: Any) -> Any:
    """The choice is compiled in, and the cache must agree with it."""
    is_many = isinstance(choice, tuple | list)

    def agrees(*args: Any, **kwargs: Any) -> bool:
        found = original(*args, **kwargs)
        return type(found) is type(choice) and (list(found) == list(choice) if is_many else found == choice)

    is_constant = not has_symbolic((args, kwargs))  # if so, following the body has shown that it cannot raise
    with catching(None if is_constant else builder().catcher):
        is_same = current().language.call_library(
            agrees, [*map(_as_argument, args)], kwargs, name=name, stand_in=lambda *_, **__: True
        )
    cause = f"`{name}` {_HAS_A_CACHE}, which holds another result than the function now gives"
    assume(is_same.value, cause, f"call `{name}.cache_clear()`", is_remote=True)
    return choice


def entry_points(original: Any, /, **selection: Any) -> Any:
    """Packages look for plug-ins once, under a cache. If there are none, that is a choice like any other."""
    if not current().part(_Followed) or not selection or has_symbolic(selection):
        raise NotNative
    if found := original(**selection):
        raise NotNative
    return found


def call(function: Foreign, original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    outside, name, region = surroundings(), getattr(original, "__name__", "a function"), Region()
    outside.guards.require(f"{function.source} is {outside.guards.constant(original)}", f"{name} changed")
    if original in (followed := current().part(_Followed)):
        _refuse(name, "calls itself")
    body = outside.take(original.__wrapped__, f"{function.source}.__wrapped__", name)
    followed.add(original)
    try:
        model = _result_of(lambda: current().language.call(body, args, kwargs), name)
    finally:
        followed.remove(original)
    if _is_a_choice(model):  # inside another cached function, the outer result is what gets confirmed
        return model if followed else _confirmed(original, name, args, kwargs, model)
    sample, leaves = _sample(model, name), (x for x in containers.walk(model) if not isinstance(x, tuple))
    shapes = [tuple(n if region.sees(sizes.symbols(n)) else None for n in ops.extents_of(x)) for x in leaves]
    result = current().language.call_library(
        original,
        [*map(_as_argument, args)],
        kwargs,
        name=name,
        conduct=Conduct.READS,
        stand_in=lambda *_, **__: sample,
        shapes=shapes,
    )
    for array in containers.arrays_in(result):  # they are copies of those in the cache
        array.storage.is_listed = array.storage.is_untraced = True
    return result
