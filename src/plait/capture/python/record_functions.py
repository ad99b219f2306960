"""The functions of `dataclasses`, and others that make records."""

from __future__ import annotations

import collections
import copy
import dataclasses
import functools
from typing import Any

from plait.capture.core import containers, lists
from plait.capture.core.objects import Instance
from plait.capture.core.outside import surroundings
from plait.capture.core.table import implements
from plait.capture.core.trace import as_program, current, refuse
from plait.capture.core.tracers import Symbolic, Tracer
from plait.capture.python import attributes, protocols


def _class_of(value: Any) -> type:
    return value if isinstance(value, type) else protocols.type_of(value)


implements(dataclasses.is_dataclass)(lambda value, /: dataclasses.is_dataclass(_class_of(value)))


@implements(dataclasses.fields)
def _fields(value: Any, /) -> tuple[Any, ...]:
    surroundings().require_same(cls := _class_of(value), "__mro__")
    with as_program():
        return dataclasses.fields(cls)


@implements(dataclasses.replace)
def _replace(instance: Instance, /, **changes: Any) -> Any:
    names = [field.name for field in dataclasses.fields(instance._class) if field.init]
    return current().language.call(
        instance._class, (), {name: attributes.get_attribute(instance, name) for name in names} | changes
    )


def _as_plain(kind: type, value: Any) -> Any:
    if isinstance(value, Instance) and dataclasses.is_dataclass(value._class):
        found = {x.name: _as_plain(kind, attributes.get_attribute(value, x.name)) for x in _fields(value)}
        return found if kind is dict else tuple(found.values())
    if lists.growing(value) or (isinstance(value, Symbolic) and not isinstance(value, Tracer)):
        refuse(f"a dataclass that holds a {protocols.type_of(value).__name__} is made a {kind.__name__}")
    if split := containers.decompose(value):
        return containers.compose(split[0], [_as_plain(kind, x) for x in split[1]])
    return current().language.call(copy.deepcopy, (value,), {})


def _converted(kind: type, value: Any, /) -> Any:
    _fields(value)
    return _as_plain(kind, value)


implements(dataclasses.asdict)(functools.partial(_converted, dict))
implements(dataclasses.astuple)(functools.partial(_converted, tuple))


@implements(collections.OrderedDict)
def _ordered(*args: Any, **kwargs: Any) -> Any:
    items = current().language.call(dict, args, kwargs)
    return collections.OrderedDict(items) if type(items) is dict else items._refuse()
