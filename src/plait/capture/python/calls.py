"""Calls: each kind of callee is followed, implemented, evaluated now, or called at run time."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import enum
import functools
import inspect
import itertools
import types
from typing import Any

import numpy as np

from plait.capture.core import (
    container_classes,
    control,
    direct,
    libraries,
    lists,
    object_rules,
    placeholders,
    table,
)
from plait.capture.core.arena import arena
from plait.capture.core.errors import NeedsUnrolling, Unsupported
from plait.capture.core.heap import UNBOUND
from plait.capture.core.merged_orders import merged_orders
from plait.capture.core.number_forms import as_each_type
from plait.capture.core.objects import Either, Function, Instance, Partial, Wrapper, new_instance
from plait.capture.core.outside import surroundings
from plait.capture.core.registry import name_of
from plait.capture.core.texts import Text
from plait.capture.core.trace import as_program, builder, current, fail, refuse
from plait.capture.core.tracers import Opaque, Symbolic
from plait.capture.library import float_errors, overwriting
from plait.capture.numpy import mixed_lists
from plait.capture.python import (
    array_iteration,
    array_objects,
    attributes,
    container_objects,
    disguises,
    doubtful_arrays,
    labels,
    library_functions,
    library_source,
    managers,
    methods,
    mixed_numbers,
    neighbours,
    protocols,
    record_making,
    recursion,
    resumable,
    settling,
    sourceless,
    sparse_entry,
    uneven_lists,
    unzipping,
)
from plait.capture.python.iteration import Producer, collect, for_each, hold, require_iterable
from plait.capture.python.outlines import outline_of
from plait.capture.python.setting_aside import with_asides
from plait.capture.python.source import definition_of
from plait.capture.python.statements import Frame
from plait.capture.python.stored import making
from plait.capture.python.stored.instances import StoredObject
from plait.capture.python.variables import variables_of
from plait.ir.graph import NOWHERE

RECURSION_LIMIT = 64
_READING = (*libraries.NUMERIC, "math", "statistics")
_DISPATCHING = functools.singledispatch(repr).__code__  # type: ignore[attr-defined]
_POOLING = (itertools.product, itertools.combinations, itertools.permutations)
_LAZY = (enumerate, reversed, zip, map, filter, itertools.chain, itertools.islice, *_POOLING)
MOST_RECURSIVE_CALLS, _MOST_IF_PYTHON_CAN_RUN_THEM = 2048, 256


@functools.lru_cache(maxsize=1024)
def _signature(arguments: ast.arguments) -> tuple[inspect.Signature, dict[str, str]]:
    """With the variable of each parameter. One that no keyword can name gets another name."""
    kinds = inspect.Parameter
    groups = {
        kinds.POSITIONAL_ONLY: arguments.posonlyargs,
        kinds.POSITIONAL_OR_KEYWORD: arguments.args,
        kinds.VAR_POSITIONAL: [arguments.vararg] if arguments.vararg else [],
        kinds.KEYWORD_ONLY: arguments.kwonlyargs,
        kinds.VAR_KEYWORD: [arguments.kwarg] if arguments.kwarg else [],
    }
    variables, made = dict[str, str](), list[inspect.Parameter]()
    for kind, variable in ((kind, x.arg) for kind, group in groups.items() for x in group):
        is_named = variable.isidentifier() and kind is not kinds.POSITIONAL_ONLY
        variables[name := variable if is_named else f"__positional_{len(made)}__"] = variable
        made.append(inspect.Parameter(name, kind))
    return inspect.Signature(made), variables


def bind(
    function: Function, arguments: ast.arguments, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """A default is read, and so guarded, only if it is needed."""
    signature, variables = _signature(arguments)
    try:
        given = signature.bind_partial(*args, **kwargs)
    except TypeError as error:
        fail(TypeError(f"{function.name}() {error}"))
    given.apply_defaults()
    bound = {
        x: given.arguments[name] if name in given.arguments else function.default(x)
        for name, x in variables.items()
    }
    if missing := [
        name for name, value in variables.items() if name not in given.arguments and bound[value] is UNBOUND
    ]:
        fail(TypeError(f"{function.name}() missing required argument: '{variables[missing[0]]}'"))
    return bound


def _follow(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    b = builder()
    location = b.location
    if len(location.chain()) > RECURSION_LIMIT:
        cause = f"calls are nested more than {RECURSION_LIMIT} deep; recursion is unrolled while compiling"
        refuse(cause, "rewrite the recursion as a loop")
    if not function.is_inline and any(
        (place.file, place.function) == (function.file, function.name) for place in location.chain()
    ):
        current().recursive_calls += 1
        most = _MOST_IF_PYTHON_CAN_RUN_THEM if current().budget.has_frames else MOST_RECURSIVE_CALLS
        if current().recursive_calls > most:
            cause = f"recursion is unrolled, and this makes more than {most} recursive calls"
            refuse(cause, "rewrite the recursion as a loop")
    if function.node is None and function.original is not None:
        function.node = outline_of(function.original.__code__) or definition_of(function.original)
    if function.node is None:
        return sourceless.run(function, args, kwargs)
    variables, bound = (
        variables_of(with_asides(function.node, function.file)),
        bind(function, function.node.args, args, kwargs),
    )

    for value in bound.values():
        hold(value)
    entries = current().part(recursion.Entries)
    is_stacked = arena().is_stored(recursion.site_of(function.node, function.file))
    is_resumed = variables.is_generator and arena().is_stored(resumable.site_of(function))
    if is_stacked and (is_resumed or any(node is function.node for node, _ in entries)):
        recursion.refuse_reentry(function)
    if not function.is_inline:
        recursion.limit_unrolling(function)

    def run(consume: Any = None) -> Any:
        before = b.location
        frame = Frame(function, variables, consume)
        for name, value in bound.items():
            current().heap.adopt(value, b.block)
            frame.cells[name].value = value
        outer, current().direct_caller = current().direct_caller, None
        entries.append((function.node, len(b.open_blocks())))
        try:
            result = recursion.Machine(function, bound, bind, consume).run() if is_stacked else frame.run()
        finally:
            entries.pop()
            current().direct_caller = outer
        if before == NOWHERE and not function.is_inline:
            current().last_line = b.location
        b.location = before
        return result

    if not variables.is_generator:
        return run()
    return (
        resumable.Resumable(function, bound)
        if is_resumed
        else Producer(run, site=resumable.site_of(function))
    )


def _init_dataclass(
    instance: Instance, init: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    cls: Any = instance._class
    with as_program():
        given = inspect.signature(cls).bind(*args, **kwargs).arguments
    fields = {field.name: field for field in dataclasses.fields(cls)}
    outside = surroundings()
    for name, field in fields.items():
        path = f"{outside.guards.constant(field)}.default"
        if name in given:
            attributes.store_attribute(instance, name, given[name])
        elif field.init and field.default_factory is dataclasses.MISSING:
            attributes.store_attribute(instance, name, init.default(name))
        elif field.default is not dataclasses.MISSING:
            attributes.store_attribute(instance, name, outside.take(field.default, path, name))
        elif field.default_factory is not dataclasses.MISSING:
            made = call(outside.take(field.default_factory, path + "_factory", name), (), {})
            attributes.store_attribute(instance, name, making.born_at(made, (cls, name)))
    if finish := protocols.special(instance, "__post_init__"):
        finish(*(value for name, value in given.items() if name not in fields))


def _followed_with(cls: type) -> tuple[str, ...]:
    return (package,) if (package := libraries.package_of(cls)) in ("scipy", "statistics") else ()


@table.implements(object.__new__)
def _new(cls: type, /) -> Instance:
    if container_classes.base_of(cls):
        return container_objects.new(cls)
    if not libraries.is_plain_class(cls, followed=_followed_with(cls)):
        refuse(f"creating a {cls.__name__} is not supported", kind=Unsupported)
    if inspect.isabstract(cls):
        fail(TypeError(f"Can't instantiate abstract class {cls.__name__}"))
    return StoredObject.new(cls) if arena().is_stored(cls) else Instance(cls)


def _construct(cls: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if issubclass(cls, tuple) and hasattr(cls, "_make"):
        if "_fields" not in next(vars(base) for base in cls.__mro__ if "__new__" in vars(base)):
            refuse(f"creating a {cls.__name__}, which has its own `__new__`, is not supported")
        outside, maker = surroundings(), cls.__new__
        source = f"{outside.guards.constant(maker)}.__defaults__"
        defaults = outside.take(maker.__defaults__, source, f"the defaults of {cls.__name__}") or ()
        omitted = zip(cls._fields[: len(args) - 1 if args else None : -1], defaults[::-1])  # type: ignore[attr-defined]
        with as_program():
            return cls(*args, **(dict(omitted) | kwargs))
    if issubclass(cls, enum.Enum) and not protocols.has_symbolic(args):
        with as_program():
            return cls(*args, **kwargs)
    if cls is types.SimpleNamespace and not args:
        return new_instance(cls, kwargs)
    is_bunch = issubclass(cls, tuple) and libraries.package_of(cls) == "scipy"
    if issubclass(cls, np.ndarray) and type(cls).__call__ is type.__call__ and array_objects.can_make(cls):
        return array_objects.construct(cls, args, kwargs)
    root = tuple if is_bunch else container_classes.base_of(cls) or object
    if (
        not libraries.is_plain_class(cls, root, _followed_with(cls))
        or type(cls).__call__ is not type.__call__
    ):
        refuse(f"creating a {cls.__name__} is not supported", kind=Unsupported)
    if hasattr(cls, "__del__"):
        refuse(f"a {cls.__name__} has a `__del__`, which compiled code would not call", kind=Unsupported)
    if cls.__new__ is root.__new__:
        instance = _new(cls)
    else:
        location = builder().location
        try:
            instance = call(attributes.get_attribute(cls, "__new__"), (cls, *args), kwargs)
        except Unsupported:  # the locks and registries of a progress bar, say, mean nothing to its user
            builder().location = location
            refuse(f"creating a {cls.__name__} is not supported", kind=Unsupported)
        if isinstance(instance, Either):
            instance._refuse()
        if not issubclass(protocols.type_of(instance), cls):
            return instance
    init = protocols.special(instance, "__init__")
    if init and dataclasses.is_dataclass(cls) and protocols.is_generated(init.func):
        _init_dataclass(instance, init.func, args, kwargs)
    elif init:
        if (result := init(*args, **kwargs)) is not None and not isinstance(result, Either):
            fail(TypeError(f"__init__() should return None, not '{protocols.type_of(result).__name__}'"))
    elif (args or kwargs) and cls.__new__ is root.__new__:
        fail(TypeError(f"{cls.__name__}() takes no arguments"))
    return instance


def _spread_eithers(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    def with_options(chosen: Any, *values: Any) -> Any:
        return call(chosen, values[: len(args)], dict(zip(kwargs, values[len(args) :])))

    return control.on_each_option(with_options, function, *args, *kwargs.values())


def _lazily_spread(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """An iterator cannot leave the branch for an option, so its loop goes into that branch."""
    if function in _POOLING:
        pooled = (collect(x) if isinstance(x, Either) else x for x in args)
        return call(function, tuple(pooled), kwargs)
    places = {zip: slice(None), map: slice(1, None), filter: slice(1, 2), itertools.chain: slice(0)}
    for iterable in args[places.get(function, slice(1))]:
        require_iterable(iterable)

    def drive(consume: Any) -> None:
        control.on_each_option(lambda *given: for_each(call(function, given, kwargs), consume), *args)

    return Producer(drive)


def _has_few_eithers(items: Any) -> bool:
    """As in `np.vstack((track, row))`, where the track starts as one row."""
    return type(items) in (tuple, list) and 0 < sum(isinstance(x, Either) for x in items) <= 4


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    function, args, kwargs = (
        sourceless.unwrapped((function, args, kwargs))
        if sourceless.is_running()
        else (function, args, kwargs)
    )
    if isinstance(function, Partial | functools.partial):
        return call(function.func, placeholders.filled(function.args, args), {**function.keywords, **kwargs})
    if isinstance(function, Wrapper) and current().has_direct_code:
        outside = surroundings()
        return call(
            outside.take(function, outside.guards.constant(function), name_of(function)), args, kwargs
        )
    if isinstance(function, Wrapper):
        return (
            call(function.function, args, kwargs)
            if function.transform is None
            else function.transform(function.function, *args, **kwargs)
        )
    if (result := library_source.call(function, args, kwargs)) is not NotImplemented:
        return result
    if container_objects.is_inherited(function, args):
        return container_objects.call(function, *args, **kwargs)
    if (result := array_objects.call(function, args, kwargs)) is not NotImplemented:
        return result
    if labels.concern(function, args, kwargs):
        return labels.evaluate(function, *args, **kwargs)
    if unzipping.may_be_given(function, args):
        return _spread_eithers(function, args, kwargs)
    args, kwargs = unzipping.for_call(function, args, kwargs)
    if arena().counters and not isinstance(function, Symbolic) and libraries.package_of(function) in _READING:
        with contextlib.suppress(table.NotNative):
            return uneven_lists.call(function, args, kwargs)
        args, kwargs = making.plain_arguments(getattr(function, "__name__", ""), args, kwargs)
    if args and settling.is_unsettled(args[0]) and libraries.package_of(function) in libraries.NUMERIC:
        return settling.with_settled(args[0], lambda items: call(function, (items, *args[1:]), kwargs))
    if (function is np.split or function is np.array_split) and arena().knowledge:
        with contextlib.suppress(table.NotNative):
            return table.invoke(uneven_lists.split, args, kwargs)
    if overwriting.options_in(function, args, kwargs):
        return overwriting.call(function, args, kwargs)
    if (result := record_making.call(function, args, kwargs)) is not NotImplemented:
        return result
    if disguises.concern(function, args, kwargs):
        return disguises.call(function, args, kwargs)
    if sparse_entry.meets_dense_matrix(function, args, kwargs):
        return sparse_entry.call_on_dense(function, args, kwargs)
    return current().language.call_with_rules(function, args, kwargs)


def _dispatch(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For one under `functools.singledispatch`."""

    def on_first(first: Any) -> Any:
        outside, cls = surroundings(), protocols.type_of(first)
        choice = f"{function.source}.dispatch({outside.guards.constant(cls)})"
        chosen = outside.take(function.original.dispatch(cls), choice, function.original.__name__)
        return call(chosen, (first, *args[1:]), kwargs)

    return control.on_each_option(on_first, as_each_type(args[0]))


def call_directly(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Without regard to derivative rules."""
    if isinstance(function, Function):
        if getattr(function.original, "__code__", None) is _DISPATCHING and args:
            return _dispatch(function, args, kwargs)
        return managers.generated(function, args, kwargs) or _follow(function, args, kwargs)
    if handler := object_rules.of_callee(function):
        return handler(function, *args, **kwargs)
    if sourceless.has_defined(function):
        return sourceless.run_defined(function, args, kwargs)
    if direct.applies(function):
        return direct.run(function, args, kwargs)
    if isinstance(protocols.usable(function), Instance):
        method = protocols.special(function, "__call__")
        return (
            method(*args, **kwargs)
            if method
            else fail(TypeError(f"'{function._class.__name__}' object is not callable"))
        )
    if isinstance(function, type) and issubclass(function, BaseException):
        return Partial(function, args, kwargs)
    if isinstance(function, type) and (
        function is types.SimpleNamespace
        or not libraries.is_library(libraries.package_of(function))
        or library_source.follows_class(function)
    ):
        return _construct(function, args, kwargs)
    if function is methods.call_method:
        return function(*args, **kwargs)
    if methods.is_bound(function):
        return methods.call_method(function.__self__, function.__name__, *args, **kwargs)
    if any(isinstance(x, Either) for x in args) and any(function is x for x in _LAZY):
        return _lazily_spread(function, args, kwargs)
    if any(isinstance(x, Either) for x in (function, *args, *kwargs.values())):
        return _spread_eithers(function, args, kwargs)
    if (function is set or function is frozenset) and any(map(neighbours.are_pairs, args)):
        neighbours.refuse_use()
    if function is dict and args:
        args = (container_objects.contents(args[0]), *args[1:])
    if libraries.package_of(function) in libraries.NUMERIC:
        args = array_iteration.for_numpy(function, container_objects.for_numpy(args))
    if (
        args
        and _has_few_eithers(args[0])
        and libraries.package_of(function) in libraries.NUMERIC
        and table.lookup(function)
    ):
        return control.on_each_option(
            lambda *items: call(function, (type(args[0])(items), *args[1:]), kwargs), *args[0]
        )
    if (result := sparse_entry.call(function, args, kwargs)) is not NotImplemented:
        return result
    if mixed_numbers.matters_to_call(function, (*args, *kwargs.values())):
        spread = {name: as_each_type(x) for name, x in kwargs.items()}
        return _spread_eithers(function, tuple(map(as_each_type, args)), spread)
    if (function is np.array or function is np.asarray) and args and isinstance(args[0], list | tuple):
        has_dtype = (args[1] if args[1:] else kwargs.get("dtype")) is not None
        for part in mixed_lists.parts_of(args[0]):
            lists.require_an_item(part, has_dtype)
        if len(args) == 1 and not kwargs and (has_a_float := doubtful_arrays.has_a_float(args[0])):
            return doubtful_arrays.Doubtful(_call_library(function, args, {"dtype": float}), has_a_float)
    return _call_library(function, doubtful_arrays.for_call(function, args, kwargs), kwargs)


def _call_library(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if isinstance(function, Opaque) and callable(function.sample):
        return methods.call_method(function, "__call__", *args, **kwargs)
    if not callable(function):
        fail(TypeError(f"'{protocols.type_of(function).__name__}' object is not callable"))
    for text in (x for x in (*args, *kwargs.values()) if isinstance(x, Text)):
        if (
            function in (getattr, hasattr, setattr, int, float)
            or libraries.package_of(function) in libraries.NUMERIC
        ):
            text._refuse()
    are_options = (isinstance(x, Opaque) and type(x.sample) is str for x in (*args, *kwargs.values()))
    if any(are_options) and table.lookup(function) and libraries.package_of(function) in libraries.NUMERIC:
        refuse(
            f"`{libraries.public_name(function)}` is given a string that is made at run time",
            kind=NeedsUnrolling,
        )
    implementation = table.lookup(function) or library_functions.late_registration(function)
    if implementation is not None:
        try:
            is_numeric = libraries.package_of(function) in libraries.NUMERIC
            name = getattr(function, "__name__", "") * is_numeric
            if (is_numeric and function is not np.fromiter) or function is type:
                library_functions.refuse_iterators(function, args)
            run = functools.partial(table.invoke, implementation, args, kwargs, name)
            result = float_errors.watched(function, args, kwargs, run) if is_numeric else run()
            merged_orders().note_use(name, (*args, *kwargs.values()), result)
            return result
        except table.NotNative:
            pass
    return library_functions.call(function, args, kwargs)
