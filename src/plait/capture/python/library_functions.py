"""Library functions that are not in the table: evaluated now, called at run time, or refused."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib
import itertools
import logging
import operator
import random
import re
import sys
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from plait.capture.core import containers, forms, libraries, table
from plait.capture.core import operands as ops
from plait.capture.core.arena import Stored
from plait.capture.core.errors import Raised, Unsupported
from plait.capture.core.heap import CONTAINERS, VIEWS, viewed_by
from plait.capture.core.lists import slot_for
from plait.capture.core.objects import Instance, Partial
from plait.capture.core.outside import surroundings
from plait.capture.core.regions import is_same
from plait.capture.core.trace import UNROLL_LIMIT, as_program, current, refuse, spend_unrolling
from plait.capture.core.tracers import Array, Opaque, Symbolic, Tracer
from plait.capture.library import direct_calls, float_errors, library_calls, purity
from plait.capture.library.purity import Conduct
from plait.capture.numpy import creation
from plait.capture.python import (
    dates,
    event_marks,
    iteration,
    least_squares,
    memoised,
    protocols,
    real_or_complex,
    type_questions,
)
from plait.capture.python.distributions import entry as distributions
from plait.capture.python.object_texts import text_of
from plait.capture.python.running_ahead import ahead
from plait.ir import dtypes

_READ_ONLY_TYPES = (
    *(np.result_type, np.can_cast, np.promote_types, np.issubdtype, np.isdtype, np.finfo, np.iinfo, np.dtype),
    *(np.isscalar, np.iscomplexobj, np.isrealobj, np.common_type, np.iterable),
    *type_questions.NAMESPACE_INFO,
)
_MAKING_TEXT = (ascii, bin, chr, format, hex, oct, repr, str, re.sub, re.escape)
_LOOKING_INSIDE = ("accumulate", "from_iterable")
_LARGEST_CONSTANT = 4096
_NATIVE = {"scipy.special": "special", "scipy.linalg": "scipy_matrices"}
_DIRECT = {"scipy.special": "special_entries", "scipy.linalg": "lapack_functions"}
_SOLVERS = {"scipy.optimize": ["roots", "minima"], "scipy.integrate": ["flows", "integrals"]}


def late_registration(function: Any) -> Callable[..., Any] | None:
    """SciPy is optional and slow to import, so its functions join the table once the user has imported it."""
    if libraries.package_of(function) == "ml_dtypes" and function is dtypes.bfloat16().type:
        return functools.partial(creation.scalar_type, dtypes.bfloat16())
    if function is getattr(sys.modules.get("importlib.metadata"), "entry_points", None):
        return functools.partial(memoised.entry_points, function)
    if implementation := type_questions.implementation_of(function):
        return implementation
    package = ".".join(str(getattr(function, "__module__", "")).split(".")[:2])
    for name in _SOLVERS.get(package, ()):
        importlib.import_module(f"plait.rules.solvers.{name}")
    modules = [ours for theirs, ours in _NATIVE.items() if theirs in sys.modules]
    for name in modules:
        importlib.import_module(f"plait.capture.numpy.{name}")
    return (table.lookup(function) or distributions.implementation(function)) if modules else None


def _without_python(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """In a loop, some calls go straight to the C code that SciPy exports."""
    for theirs, ours in _DIRECT.items():
        if theirs in sys.modules and direct_calls.may_replace_python() and not current().is_for_export:
            with contextlib.suppress(table.NotNative):
                return importlib.import_module(f"plait.capture.library.{ours}").call(function, args, kwargs)
    raise table.NotNative


def _example(value: Any) -> Any:
    """Something of the same type, dtype and rank."""
    if not isinstance(protocols.usable(value), Tracer):
        return value.sample if isinstance(value, Opaque) else value
    return np.zeros((1,) * value.ndim, value.dtype) if isinstance(value, Array) else value.python_type(0)


def _as_constants(value: Any) -> Any:
    """NotImplemented unless it is small and immutable once its arrays are traced."""
    if type(value) is np.ndarray:
        return (
            ops.operand(value)
            if value.size <= _LARGEST_CONSTANT and value.dtype in dtypes.SUPPORTED
            else NotImplemented
        )
    if isinstance(value, tuple | list) and (split := containers.decompose(value)):
        items = [_as_constants(item) for item in value]
        return (
            NotImplemented
            if any(item is NotImplemented for item in items)
            else containers.compose(split[0], items)
        )
    return (
        value
        if value is None or ops.is_scalar(value) or isinstance(value, str | slice | np.dtype | type)
        else NotImplemented
    )


def _call_plain(function: Any, package: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    is_text = (function is str or function is repr) and len(args) == 1 and not kwargs
    if is_text and (text := text_of(args[0], function is repr)) is not None:
        return text
    needs_values = package in ("math", "cmath", "_statistics", "textwrap") or function in _MAKING_TEXT
    if needs_values and protocols.has_symbolic((args, kwargs)):
        return current().language.call_library(function, args, kwargs)
    if any(map(forms.growing, args)) or any(isinstance(x, Stored) for x in args):
        refuse(f"`{function.__name__}` is not supported on a list of run-time length")
    if package == "itertools":  # it calls what it is given as its items are taken
        args = tuple(Partial(x, ()) if callable(x) and not isinstance(x, Symbolic) else x for x in args)
    if package in ("fractions", "re") and protocols.has_symbolic((args, kwargs)):
        refuse(f"`{function.__name__}` is not supported on a run-time value")
    with as_program():
        made = function(*args, **kwargs)
    return tuple(map(_tracked, made)) if function is itertools.tee else _tracked(made)


def _tracked(value: Any) -> Any:
    """A real iterator would not go back with a path that is undone, so its items are all taken now."""
    if not isinstance(value, Iterator):
        return value
    try:
        with as_program():
            items = list(itertools.islice(value, UNROLL_LIMIT + 1))
    except Raised:
        refuse("an iterator that cannot run in step with its loop raises", "write the loop itself")
    spend_unrolling(len(items) * (len(items) > UNROLL_LIMIT))
    return iteration.Indexed(len(items), items.__getitem__, unrolled=True)


def _folded(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The result of a pure call on constants; NotImplemented if it is large, or the call has more to say."""
    with (
        warnings.catch_warnings(record=True, action="always") as said,
        as_program(),
        np.errstate(all="ignore"),
    ):
        result = function(*args, **kwargs)
    return NotImplemented if said else _as_constants(result)


def _refuse_undeclared(function: Any) -> NoReturn:
    name, call = libraries.public_name(function), current().expression
    written = ast.unparse(call.func) if isinstance(call, ast.Call) else ""
    if written.endswith("." + name.rpartition(".")[2]) and libraries.public_path(function) is None:
        name = written
    cause = f"`{name}` is neither Python code that can be followed nor a pure function of NumPy or SciPy"
    fix = "move the call out of the compiled function, or give it a rule with `plait.derivative`"
    refuse(cause, fix, Unsupported)


def _is_method_of_first(function: Any, name: str, args: tuple[Any, ...]) -> bool:
    """As when a bound method of a generator or of an array has been taken apart."""
    if not args or not isinstance(args[0], Opaque | Array):
        return False
    return getattr(protocols.type_of(args[0]), name, None) is function


def runs_code(argument: Any) -> bool:
    return isinstance(argument, iteration.OneShot) or callable(argument)


def _reads_late(name: str, arguments: tuple[Any, ...]) -> bool:
    """Whether it matters when a function of `itertools` takes its items."""
    if name.startswith(("comb", "permutations")):
        return False
    may_change = any(map(_may_change, containers.walk(arguments) if name in _LOOKING_INSIDE else arguments))
    return any(map(runs_code, arguments)) or may_change


def _may_change(value: Any) -> bool:
    return isinstance(value, (Array, Instance, Stored, *CONTAINERS, *VIEWS))


def _note_uses(values: Any) -> None:
    for value in values:
        if isinstance(items := viewed_by(value) if type(value) in VIEWS else value, CONTAINERS):
            current().heap.note_use(slot_for(items))


def _taken(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], sources: Any) -> Any:
    """The items of one of `itertools`, with a note of each container that they depend on."""
    _note_uses(sources)
    args = _collected(args)
    made = _call_plain(function, "itertools", args, kwargs)
    _note_uses(kwargs.values())
    if function.__name__ in _LOOKING_INSIDE:
        _note_uses(containers.walk((args, kwargs)))
    if function is itertools.accumulate:  # each total is made from the one before
        _note_uses(containers.walk(tuple(map(made.item, range(made.length)))))
    return made


def _tee(source: Any, *count: Any) -> tuple[Any, ...]:
    """Which copy first takes an item decides when it is read, so the source must stay as it is."""
    if isinstance(source, iteration.OneShot | Instance):
        refuse("`tee` is given an iterator or an object", "make a list of it first")
    before, writes = list(iteration.items_of(source)), list[None]()
    if isinstance(source, Array):
        for storage in (source.storage, *source.storage.overlapping, *source.storage.choices):
            storage.watchers.append(functools.partial(writes.append, None))

    def checked(items: Any) -> Any:
        _note_uses([source])
        if isinstance(source, Array):
            current().heap.note_use(source.storage)
        now = before if isinstance(source, Array) else iteration.items_of(source)
        if writes or len(now) != len(before) or not all(map(is_same, now, before)):
            refuse("what `tee` was given has changed since", "give it a copy")
        return items

    copies = _call_plain(itertools.tee, "itertools", (source, *count), {})
    return tuple(ahead(functools.partial(checked, items)) for items in copies)


def _takes_every_item(function: Any, package: str) -> bool:
    if package == "builtins" or isinstance(function, types.MethodDescriptorType):
        return function not in (ascii, format, id, repr, str)
    return package in ("math", "itertools") or function in (np.fromiter, operator.countOf)


def refuse_iterators(function: Any, args: tuple[Any, ...]) -> None:
    if any(isinstance(x, iteration.OneShot) for x in args):
        refuse(f"`{libraries.public_name(function)}` is given an iterator", "make a list of it first")


def _collected(args: tuple[Any, ...]) -> tuple[Any, ...]:
    _note_uses(args)
    return tuple(iteration.collect(x) if isinstance(x, iteration.OneShot) else x for x in args)


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    trace, package = current(), libraries.package_of(function)
    name = getattr(function, "__name__", repr(function))
    if libraries.is_layer(function):
        with as_program():
            return function(*args, **kwargs)
    if package == "plait" or (package == "functools" and name == "wraps"):
        if package == "plait":
            return function(*args, **kwargs)
        return lambda wrapper: event_marks.note_wraps(args[0] if args else kwargs["wrapped"], wrapper)
    if dates.is_fixed_method(function):
        return dates.evaluate(function, *args, **kwargs)
    if function is np.errstate:
        return float_errors.ErrorState(**kwargs)
    if function is np.iterable and len(args) == 1 and isinstance(args[0], Instance):
        return any(getattr(args[0]._class, x, None) for x in ("__iter__", "__getitem__"))
    if any(function is known for known in _READ_ONLY_TYPES):
        with as_program():
            return function(*map(_example, args), **kwargs)
    if package == "itertools" and name != "tee" and _reads_late(name, (*args, *kwargs.values())):
        count = (
            len(args) if function is itertools.zip_longest else name in ("accumulate", "pairwise", "batched")
        )
        begun = (*map(iteration.begun, args[:count]), *args[count:])
        return ahead(functools.partial(_taken, function, begun, kwargs, args))
    if function is itertools.tee and args and _reads_late(name, args[:1]) and not kwargs:
        return _tee(*args)
    if not _takes_every_item(function, package):
        refuse_iterators(function, args)
    args = _collected(args)
    if _is_method_of_first(function, name, args):
        return trace.language.call_method(args[0], name, *args[1:], **kwargs)
    if (
        isinstance(function, types.MethodDescriptorType)
        and args
        and isinstance(args[0], (Tracer, *CONTAINERS))
    ):
        return trace.language.call_method(args[0], name, *args[1:], **kwargs)
    if purity.is_plain(function) or function is contextlib.nullcontext:
        return _call_plain(function, package, args, kwargs)
    if function is logging.getLogger:
        return trace.language.call_library(
            function,
            args,
            kwargs,
            conduct=Conduct.READS,
            stand_in=lambda *_, **__: libraries.stand_in(logging.root),
        )
    if libraries.is_generator(owner := getattr(function, "__self__", None)):
        home = "random" if isinstance(owner, random.Random) else "numpy.random"
        source = surroundings().object(surroundings().guards.constant(owner))
        return trace.language.call_method(
            Opaque(source, libraries.stand_in(owner), home), name, *args, **kwargs
        )
    conduct = purity.conduct_of(function) or _refuse_undeclared(function)
    library_calls.refuse_effects(function, args, kwargs)
    if purity.is_seeded(function, args, kwargs):
        return trace.language.call_library(function, args, kwargs, may_raise=True)
    if conduct is not Conduct.PURE:
        return trace.language.call_library(function, args, kwargs, conduct=conduct)
    is_constant = not protocols.has_symbolic((args, kwargs)) and not float_errors.modes()
    if is_constant and (result := _folded(function, args, kwargs)) is not NotImplemented:
        return result
    if function is np.real_if_close:
        return real_or_complex.real_if_close(*args, **kwargs)
    if real_or_complex.applies(function, args):
        return real_or_complex.call(function, args, kwargs)
    if least_squares.applies(function, args, kwargs):
        return least_squares.call(function, args, kwargs)
    with contextlib.suppress(table.NotNative):
        return _without_python(function, args, kwargs)
    may_raise = not isinstance(function, np.ufunc) or bool(float_errors.modes())
    return trace.language.call_library(function, args, kwargs, may_raise=may_raise)
