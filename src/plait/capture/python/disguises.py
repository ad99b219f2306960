"""Operations on arrays in a guise: each is done on the plain arrays, and its results are dressed again."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture.core import libraries, subclasses, table
from plait.capture.core.guises import Disguised, held_as, is_time, undressed
from plait.capture.core.heap import UNBOUND
from plait.capture.core.holders import Record, Records
from plait.capture.core.objects import Descriptor, Either, Invocable, Partial
from plait.capture.core.outside import surroundings
from plait.capture.core.trace import current, fail, refuse
from plait.capture.core.tracers import BINARY, Array, Tracer
from plait.capture.library import purity
from plait.capture.python import dressing, protocols, records, reinterpreting, times
from plait.capture.python.dressing import Operation, leaves, mapped

_ABOUT_TYPES: tuple[Any, ...] = (
    *(np.result_type, np.can_cast, np.promote_types, np.issubdtype, np.isdtype, np.dtype, np.iinfo, np.finfo),
    *(np.iscomplexobj, np.isrealobj, np.common_type),
)
_DTYPE_PREFIXES = (">", "M8", "m8", "<M8", "<m8", "datetime64", "timedelta64")
_OF_THE_SHAPE = ("shape", "ndim", "size", "itemsize", "nbytes")


def _special_dtype(value: Any) -> Any:
    """The dtype that an argument names, if it is one of times or has another byte order."""
    is_named = isinstance(value, str) and value.startswith(_DTYPE_PREFIXES)
    if not (is_named or isinstance(value, np.dtype) or value is np.datetime64 or value is np.timedelta64):
        return None
    try:
        dtype = np.dtype(value)
    except (TypeError, ValueError, SyntaxError):  # it is other text
        return None
    held = held_as(dtype)
    return None if held is None or held == dtype else dtype


def _is_method(function: Any, args: tuple[Any, ...]) -> bool:
    return function is current().language.call_method and isinstance(args[0], Tracer)


def _is_unbound_method(function: Any, args: tuple[Any, ...]) -> bool:
    is_of_arrays = isinstance(function, types.MethodDescriptorType) and function.__objclass__ is np.ndarray
    return is_of_arrays and bool(args) and isinstance(args[0], Array)


def concern(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether it is a call of NumPy's or SciPy's that takes a guise or makes one."""
    if function is np.datetime64 or function is np.timedelta64 or _is_unbound_method(function, args):
        return True
    given = (*args, *kwargs.values())
    has_guise = current().has_guises and any(isinstance(x, Disguised | Record) for x in leaves(given))
    if not has_guise and all(_special_dtype(x) is None for x in given):
        return False
    if _is_method(function, args):
        return True
    if any(isinstance(x, Either) for x in given):  # each option comes here by itself
        return False
    is_numeric = libraries.package_of(function) in libraries.NUMERIC and function not in _ABOUT_TYPES
    if not is_numeric or function in (np.isscalar, np.iterable):
        return is_numeric and has_guise and isinstance(given[0], Disguised | Record) and bool(args)
    return may_try(function)


def may_try(function: Any) -> bool:
    return table.lookup(function) is not None or purity.conduct_of(function) is purity.Conduct.PURE


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    language = current().language
    if _is_unbound_method(function, args):
        return language.call(language.call_method, (args[0], function.__name__, *args[1:]), kwargs)
    if function in (np.isscalar, np.iterable) and isinstance(value := args[0], Disguised | Record):
        is_scalar = isinstance(value, Record) or issubclass(value.guise.cls, np.generic)
        return is_scalar if function is np.isscalar else isinstance(value, Record) or value.ndim > 0
    if not _is_method(function, args):
        name = getattr(function, "__name__", "")
        return _perform(
            Operation(name, function, lambda *a, **k: language.call(function, a, k)), args, kwargs
        )
    owner, name, *rest = args
    if name == "view":
        return reinterpreting.view(owner, *rest, **kwargs)
    if any(isinstance(x, Either) for x in (*rest, *kwargs.values())):
        refuse(f"the kind of an argument of `{name}` depends on run-time control flow", "give it one type")

    def real(array: Any, *given: Any, **named: Any) -> Any:
        return getattr(array, name)(*given, **named)

    def plain(array: Any, *given: Any, **named: Any) -> Any:
        return language.call_method(array, name, *given, **named)

    return _perform(Operation(name, real, plain), (owner, *rest), kwargs)


@functools.cache
def _operator(name: str) -> Callable[..., Any]:
    word = name.strip("_")
    if word.startswith("r") and word[1:] in BINARY:
        return lambda right, left: _operator(f"__{word[1:]}__")(left, right)
    return divmod if word == "divmod" else getattr(operator, name)


@table.implements(method="guised")
def _special_method(name: str, args: tuple[Any, ...]) -> Any:
    if not any(isinstance(x, Disguised | Record) for x in leaves(args)):
        return table.METHODS[name](*args)
    return _perform(Operation(name, _operator(name), table.METHODS[name]), args, {})


def _perform(operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    given = leaves((args, kwargs))
    if any(isinstance(x, Records | Record) for x in given):
        return records.perform(operation, args, kwargs)
    if any(isinstance(x, Invocable) for x in given):
        refuse(
            f"`{operation.name}` is given both a function and an array that is not plain", "use `np.asarray`"
        )
    named = [x for x in map(_special_dtype, (*args, *kwargs.values())) if x is not None]
    makes_time = operation.real in (np.datetime64, np.timedelta64) or any(x.kind in "mM" for x in named)
    if makes_time or any(map(is_time, given)):
        return times.perform(operation, args, kwargs)

    def plain(value: Any) -> Any:
        dtype = _special_dtype(value)
        return mapped(undressed, value) if dtype is None else held_as(dtype)

    result = operation.plain(*map(plain, args), **{key: plain(x) for key, x in kwargs.items()})
    return dressing.dress(result, operation, args, kwargs, has_special_dtype=bool(named))


def attribute(array: Disguised, name: str) -> Any:
    guise, language = array.guise, current().language
    if name in _OF_THE_SHAPE:
        return getattr(array, name)
    if name == "dtype":
        if not guise.dtype.isnative:
            guise.require_sure()
        return guise.dtype
    if name == "__class__":
        return array.python_type
    if records.is_field_attribute(array, name):
        return array[name]
    base = guise.cls if issubclass(guise.cls, np.generic | np.recarray) else np.ndarray
    if not protocols.defines(base, name):
        return _of_subclass(array, name)
    if name.startswith("_") or (name == "flat" and guise.cls is not np.ndarray):
        refuse(f"the attribute `{name}` of a {guise.cls.__name__} is not supported")
    if callable(getattr(base, name)):
        return Partial(language.call_method, (array, name))
    reading = Operation(name, operator.attrgetter(name), lambda x: language.call(getattr, (x, name), {}))
    return _perform(reading, (array,), {})


def _of_subclass(array: Disguised, name: str) -> Any:
    outside, guise, cls = surroundings(), array.guise, array.python_type
    missing = AttributeError(f"'{cls.__name__}' object has no attribute '{name}'")
    if cls is np.ndarray or issubclass(cls, np.generic | np.recarray):
        fail(missing)
    if name.startswith("__"):
        refuse(f"the attribute `{name}` of a {cls.__name__} is not supported")
    if name == "flush" and getattr(cls, name, None) is np.memmap.flush:
        return Partial(_flush, (array,))
    member = outside.class_member(cls, name)
    if isinstance(member, Descriptor) and member.kind is property:
        return protocols.bound(member, array)
    is_inherited = name in (subclasses.inherited(cls) or ())
    if guise.origin is not None and (guise.is_origin or is_inherited):
        holder, attributes = f"{guise.origin}.__dict__", vars(outside.originals[guise.origin])
        if name in attributes:
            return outside.take(attributes[name], f"{holder}[{name!r}]", f"{cls.__name__}.{name}")
        outside.guards.require(f"{name!r} not in {holder}", f"{cls.__name__}.{name} was set")
    is_unread = array.source is not None and guise.origin is None and member is UNBOUND
    if (
        is_inherited
        or is_unread
        or (isinstance(member, Descriptor) and member.kind is functools.cached_property)
    ):
        refuse(f"the attribute `{name}` of this {cls.__name__} is not known while compiling")
    return fail(missing) if member is UNBOUND else protocols.bound(member, array)


def _flush(array: Disguised) -> None:
    """It is put off until the call ends, when every write has arrived."""
    if array.guise.origin is not None:
        surroundings().flushes[f"{array.guise.origin}.flush()"] = None
