"""Python's operators as functions, and the builtins that ask about types and attributes."""

from __future__ import annotations

import functools
import itertools
import operator
import types
from typing import Any

from plait.capture.core import control
from plait.capture.core.arena import Stored
from plait.capture.core.errors import NeedsUnrolling, Raised
from plait.capture.core.guises import Disguised
from plait.capture.core.heap import UNBOUND
from plait.capture.core.number_forms import as_each_type
from plait.capture.core.objects import (
    Function,
    Instance,
    Partial,
    cell_of,
    getattr_of,
    is_maybe_unbound,
)
from plait.capture.core.outside import surroundings
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import as_program, current, refuse
from plait.capture.core.tracers import BINARY, Scalar, Tracer
from plait.capture.library.purity import Conduct
from plait.capture.python import (
    attributes,
    event_marks,
    iteration,
    operations,
    protocols,
    subscripts,
)
from plait.capture.python.exceptions import ClassOf
from plait.capture.python.identity import identical
from plait.capture.python.operations import binary
from plait.capture.python.protocols import truth

_ITERATORS = (types.GeneratorType, zip, map, filter, enumerate, reversed, itertools.chain, itertools.islice)

implements(len)(protocols.length)
implements(bool, operator.truth)(lambda value=False: truth(value))
implements(operator.not_)(lambda value: control.negate(truth(value)))
implements(abs, operator.abs)(functools.partial(operations.unary, "abs"))
implements(operator.neg)(functools.partial(operations.unary, "neg"))
implements(operator.getitem)(subscripts.get_item)
implements(operator.setitem)(subscripts.set_item)
implements(operator.contains)(operations.contains)
implements(setattr)(attributes.set_attribute)
implements(delattr)(attributes.delete_attribute)
implements(object.__setattr__)(attributes.store_attribute)
implements(object.__init__)(lambda instance: None)
implements(super)(attributes.Super)
implements(functools.partial)(lambda function, /, *args, **kwargs: Partial(function, args, kwargs))
implements(list)(lambda iterable=(): iteration.collect(iterable))
implements(divmod)(
    lambda a, b: (
        divmod(a, b)
        if any(isinstance(x, Tracer | Instance) for x in (a, b))
        else (binary("floordiv", a, b), binary("mod", a, b))
    )
)
for _name in (*(name for name in BINARY if name != "divmod"), "lt", "le", "gt", "ge", "eq", "ne"):
    implements(getattr(operator, f"__{_name}__"))(functools.partial(binary, _name))


for _name in (name for name in BINARY if name != "divmod"):
    implements(getattr(operator, f"__i{_name}__"))(functools.partial(binary, f"i{_name}"))
implements(operator.iconcat)(functools.partial(binary, "iadd"))
implements(operator.delitem)(
    lambda container, key: current().language.call_method(container, "__delitem__", key)
)
implements(operator.call)(
    lambda function, /, *args, **kwargs: current().language.call(function, args, kwargs)
)


@implements(operator.methodcaller)
def _method_caller(name: str, /, *args: Any, **kwargs: Any) -> Partial:
    return Partial(_call_attribute, (name, args, kwargs))


def _call_attribute(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], owner: Any) -> Any:
    return current().language.call(attributes.get_attribute(owner, name), args, kwargs)


@implements(operator.attrgetter)
def _attribute_getter(*names: Any) -> Partial:
    if not names or not all(type(x) is str for x in names):
        refuse("`attrgetter` needs names that are known while compiling", kind=NeedsUnrolling)
    return Partial(_get_each, (_along_path, names))


@implements(operator.itemgetter)
def _item_getter(first: Any, /, *others: Any) -> Partial:
    return Partial(_get_each, (operator.getitem, (first, *others)))


def _along_path(owner: Any, path: str) -> Any:
    return functools.reduce(getattr_of, path.split("."), owner)


def _get_each(get: Any, keys: tuple[Any, ...], owner: Any, /) -> Any:
    found = tuple(current().language.call(get, (owner, key), {}) for key in keys)
    return found if len(keys) > 1 else found[0]


@implements(pow)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return binary("pow", base, exp)
    return current().language.call_library(pow, [base, exp, mod], {}, name="pow", stand_in=lambda *_: 0)


@implements(print)
def _print(*values: Any, **options: Any) -> None:
    current().language.call_library(print, values, options, name="print", conduct=Conduct.REPORTS)


@implements(type)
def _type(value: Any) -> Any:
    if protocols.is_exception(value):
        return ClassOf(value)
    if isinstance(value, Partial | iteration.Cursor):
        refuse("the exact type of a method, a partial or an iterator is asked for")
    return control.on_each_option(protocols.type_of, as_each_type(value))


def _possible_types(value: Any) -> tuple[type, ...]:
    """Capture has one thing for several of Python's."""
    if not isinstance(value, Partial):
        return _ITERATORS
    if isinstance(value.func, type) and issubclass(value.func, BaseException):
        return (value.func,)
    return (types.MethodType, types.BuiltinMethodType, functools.partial)


@implements(isinstance)
def _isinstance(value: Any, classes: Any) -> Any:
    if isinstance(value, iteration.OneShot | iteration.Cursor | Partial):
        with as_program():
            verdicts = {issubclass(kind, classes) for kind in _possible_types(value)}
        return (
            verdicts.pop()
            if len(verdicts) == 1
            else refuse("the exact type of an iterator or a method is tested")
        )
    if protocols.is_exception(value):
        return current().language.call_library(isinstance, [value, classes], {})
    if not isinstance(value, Scalar) or not value.origins:
        kind = protocols.type_of(value)
        with as_program():
            return surroundings().is_subclass(kind, classes)
    number, kinds, _ = value.origins
    with as_program():
        answers = [issubclass(kind, classes) for kind in kinds]
    return control.switch(number, [functools.partial(bool, answer) for answer in answers])


@implements(issubclass)
def _issubclass(cls: Any, classes: Any) -> bool:
    with as_program():
        return surroundings().is_subclass(cls, classes)


@implements(getattr)
def _getattr(value: Any, name: str, *default: Any) -> Any:
    is_plain = isinstance(value, Instance) and not isinstance(value, Stored)
    if default and is_plain and is_maybe_unbound((cell := cell_of(value, name)).value):

        def knowing(own: Any) -> Any:  # so that a missing one is known to be missing while compiling
            current().heap.set(cell, own)
            return _getattr(value, name, *default)

        return control.on_each_option(knowing, cell.value)
    try:
        return attributes.get_attribute(value, name)
    except Raised as raised:
        if raised.kind is not AttributeError or not default:
            raise
        return default[0]


@implements(object.__getattribute__)
def _without_fallback(value: Any, name: str) -> Any:
    if not isinstance(value, Instance):
        raise NotNative
    return attributes.instance_attribute(value, name, may_fall_back=False)


@implements(hasattr)
def _hasattr(value: Any, name: str) -> Any:
    if isinstance(value, Function):
        return event_marks.has_attribute(value, name)
    if isinstance(value, Tracer) and not isinstance(value, Disguised):
        return protocols.defines(value.python_type, name)
    if isinstance(value, Instance) and is_maybe_unbound(own := cell_of(value, name).value):
        return control.negate(identical(own, UNBOUND))
    return _getattr(value, name, UNBOUND) is not UNBOUND


implements(vars)(lambda value: attributes.get_attribute(value, "__dict__"))
