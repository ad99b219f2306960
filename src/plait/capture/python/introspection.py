"""What published code asks about a value in order to choose how to treat it."""

from __future__ import annotations

import functools
import inspect
import types
from typing import Any

from plait.capture.core.heap import UNBOUND
from plait.capture.core.number_forms import as_each_type, is_mixed
from plait.capture.core.objects import Descriptor, Foreign, Instance, Partial, cell_of, is_maybe_unbound
from plait.capture.core.outside import surroundings
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import current, fail
from plait.capture.core.tracers import Opaque, Symbolic, Tracer
from plait.capture.python import container_objects, protocols


def _is_a(kind: type, value: Any) -> Any:
    return current().language.call(isinstance, (value, kind), {})


implements(inspect.isclass)(functools.partial(_is_a, type))
implements(inspect.isfunction)(functools.partial(_is_a, types.FunctionType))
implements(inspect.ismodule)(functools.partial(_is_a, types.ModuleType))


@implements(callable)
@protocols.lifted
def _callable(value: Any) -> bool:
    if isinstance(value, Instance):
        return surroundings().class_member(value._class, "__call__") is not UNBOUND
    if isinstance(value, Foreign):  # its type is guarded
        return callable(surroundings().originals[value.source])
    if isinstance(value, Partial) and isinstance(value.func, type) and issubclass(value.func, BaseException):
        return False  # it stands for an exception
    return callable(value.sample if isinstance(value, Opaque) else value)


@protocols.lifted
def _static_attribute(value: Any, name: str) -> Any:
    """UNBOUND if there is none."""
    if is_mixed(value):
        return _static_attribute(as_each_type(value), name)
    if isinstance(value, Instance) and not container_objects.is_one(value):
        own, member = cell_of(value, name).value, surroundings().class_member(value._class, name)
        if is_maybe_unbound(own) or (own is not UNBOUND and member is not UNBOUND):
            raise NotNative
        return member if own is UNBOUND else own
    kind = protocols.type_of(value)
    if kind.__dictoffset__ or (isinstance(value, Symbolic) and not isinstance(value, Tracer)):
        raise NotNative
    return surroundings().class_member(kind, name) if protocols.defines(kind, name) else UNBOUND


@implements(inspect.getattr_static)
def _getattr_static(obj: Any, attr: str, *default: Any) -> Any:
    @protocols.lifted
    def answer(found: Any) -> Any:
        if isinstance(found, Descriptor):
            raise NotNative
        if found is not UNBOUND:
            return found
        return default[0] if default else fail(AttributeError(attr))

    return answer(_static_attribute(obj, attr))
