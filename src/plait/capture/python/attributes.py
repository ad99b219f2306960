"""Reading and setting attributes, for every kind of value that captured code can hold."""

from __future__ import annotations

import enum
import functools
import operator
import sys
import threading
import types
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.capture.core import control, direct, libraries, lists, object_rules
from plait.capture.core import operands as ops
from plait.capture.core.arena import Container
from plait.capture.core.defaulting import Defaulting
from plait.capture.core.errors import Unsupported
from plait.capture.core.guises import Disguised
from plait.capture.core.heap import UNBOUND
from plait.capture.core.holders import Holder, Labels, Record
from plait.capture.core.long_tuples import LongTuple
from plait.capture.core.merged_orders import merged_orders
from plait.capture.core.number_forms import as_each_type, is_mixed
from plait.capture.core.objects import (
    Descriptor,
    Either,
    Foreign,
    Function,
    Instance,
    Log,
    Namespace,
    Partial,
    Registry,
    StoredInstance,
    cell_of,
    is_maybe_unbound,
    set_own,
)
from plait.capture.core.outside import surroundings
from plait.capture.core.pauses import exit_tests
from plait.capture.core.texts import Text
from plait.capture.core.trace import as_program, builder, current, fail, refuse
from plait.capture.core.tracers import BINARY, Array, Dated, Opaque, Scalar, Symbolic, Tracer
from plait.capture.numpy import shapes
from plait.capture.numpy.attributes import Flags, set_flags
from plait.capture.numpy.placeholder_arrays import Placeholder
from plait.capture.python import (
    array_objects,
    container_objects,
    disguises,
    event_marks,
    exceptions,
    held_by_name,
    labels,
    lookups,
    records,
    signatures,
    sparse_entry,
)
from plait.capture.python.distributions import entry as distributions
from plait.capture.python.protocols import (
    bound,
    defines,
    is_exception,
    is_users_value,
    lifted,
    special,
    type_of,
    usable,
    users_member,
)
from plait.capture.python.stored.sequences import StoredDeque

_ABOUT_A_CLASS = ("__name__", "__qualname__", "__module__", "__mro__", "__class__", "__doc__")
_BINARY = (*BINARY, *(f"r{name}" for name in BINARY), "lt", "le", "gt", "ge", "eq", "ne")
"""As methods, these give NotImplemented for what their operators take."""
_OWN_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    Function: ("__name__",),
    Partial: ("func", "args", "keywords"),
    lists.Range: ("start", "stop", "step"),
}


@dataclass(eq=False)
class Super(Dated):
    cls: type
    instance: Any


def _registered(registry: Registry, key: Any, default: Any = None) -> Any:
    return default if (found := surroundings().look_up(registry, key)) is UNBOUND else found


def _no_attribute(value: Any, name: str) -> AttributeError:
    return AttributeError(f"'{type_of(value).__name__}' object has no attribute '{name}'")


def _manages(member: Any) -> bool:
    """Whether it is a descriptor that comes before the object's own attribute."""
    is_object = isinstance(member, Instance | Foreign)
    kind = type(surroundings().originals.get(member.source)) if isinstance(member, Foreign) else None
    return is_object and any(hasattr(kind or member._class, name) for name in ("__set__", "__delete__"))


def instance_attribute(instance: Instance, name: str, may_fall_back: bool = True) -> Any:
    if name == "__class__":
        return instance._class
    namespace = container_objects.namespace_of(instance)
    if name == "__dict__" and namespace is not None:
        return instance
    if name == "__dict__" and instance._class.__dictoffset__:
        return Namespace(instance)
    member = surroundings().class_member(instance._class, name)
    if (isinstance(member, Descriptor) and member.kind is property) or (
        _manages(member) and hasattr(usable(member)._class, "__get__")
    ):
        return bound(member, instance)
    if isinstance(member, types.GetSetDescriptorType) and member.__objclass__ is np.ndarray:
        return array_objects.attribute(instance, name)

    def resolve(own: Any) -> Any:
        if own is not UNBOUND:
            return own
        if member is not UNBOUND and not isinstance(member, types.MemberDescriptorType):
            found = bound(member, instance)
            if isinstance(member, Descriptor) and member.kind is functools.cached_property:
                set_own(instance, name, found)
            return found
        fallback = may_fall_back and special(instance, "__getattr__")
        return fallback(name) if fallback else fail(_no_attribute(instance, name))

    if namespace is not None:
        return resolve(current().language.call_method(instance, "get", name, UNBOUND))
    current().heap.note_use(cell_of(instance, name))
    exit_tests().note_read(cell_of(instance, name), None, own := cell_of(instance, name).value)
    return control.on_each_option(resolve, own) if is_maybe_unbound(own) else resolve(own)


def _module_attribute(module: types.ModuleType, name: str) -> Any:
    outside = surroundings()
    if libraries.is_library(libraries.package_of(module)):
        with as_program():
            found = getattr(module, name)
        return outside.library_member(module, name, found)
    found = outside.variable(vars(module), name).value
    if found is UNBOUND:
        refuse(f"the module {module.__name__} has no `{name}` yet", "define or import it first")
    return found


def _is_class_attribute(value: Any, name: str) -> bool:
    """Whether it is something that the user has put in a class, and may therefore replace."""
    if not isinstance(value, type | tuple):
        return False
    cls = value if isinstance(value, type) else type(value)
    if libraries.is_library(libraries.package_of(cls)) or name in _ABOUT_A_CLASS:
        return False
    if issubclass(cls, enum.Enum):
        return users_member(cls, name) is not UNBOUND
    if issubclass(cls, tuple):
        return not (name.startswith("_") or hasattr(tuple, name) or name in getattr(cls, "_fields", ()))
    return True


def _class_attribute(value: Any, name: str) -> Any:
    cls, outside = value if isinstance(value, type) else type(value), surroundings()
    of_meta = outside.class_member(type(cls), name) if value is cls and _is_users(type(cls)) else UNBOUND
    if isinstance(of_meta, Descriptor) and of_meta.kind is property:
        return current().language.call(of_meta.getter, (cls,), {})
    if name == "__dict__":
        refuse(f"the `__dict__` of a {type(value).__name__} is not supported", "read its attributes by name")
    if (member := outside.class_member(cls, name)) is not UNBOUND:
        return bound(member, value)
    if isinstance(of_meta, Function):
        return Partial(of_meta, (cls,))
    if value is cls and name == "__subclasses__":
        return Partial(lookups.subclasses_of, (cls,))
    if value is cls and (
        hasattr(type, name) or hasattr(type(cls), "__getattr__") or isinstance(of_meta, Descriptor)
    ):
        refuse(f"the attribute `{name}` of a class is not supported")
    return fail(_no_attribute(value, name)) if of_meta is UNBOUND else of_meta


def _is_users(cls: type) -> bool:
    return not libraries.is_library(libraries.package_of(cls))


def _member_attribute(member: enum.Enum, name: str) -> Any:
    """A member of an enum is one fixed object, but what it holds may change."""
    outside, path = surroundings(), f"{type(member).__name__}.{member.name}.{name}"
    source = outside.guards.constant(member)
    if not hasattr(member, name):
        outside.guards.require(f"not hasattr({source}, {name!r})", f"{path} was set")
        fail(_no_attribute(member, name))
    found = getattr(member, name)
    if isinstance(found, types.BuiltinMethodType) or name in ("name", "_name_", "__class__"):
        return found
    return outside.take(found, f"{source}.{name}", path, static=name in ("value", "_value_"))


@lifted
def get_attribute(value: Any, name: str) -> Any:
    outside, value = surroundings(), signatures.callers(value)
    if isinstance(value, Instance):
        return instance_attribute(value, name)
    if isinstance(value, Disguised):
        return disguises.attribute(value, name)
    if name == "__class__" and isinstance(value, Tracer | Defaulting | Container | Text | LongTuple):
        return current().language.call(type, (value,), {})
    if isinstance(value, Defaulting) and not defines(value.python_type, name):
        fail(_no_attribute(value, name))
    if type(value) is Array and name == "__array__":
        return Partial(np.asarray, (value,))
    if isinstance(value, Record):
        return records.attribute(value, name)
    if isinstance(value, Labels):
        return labels.attribute(value, name)
    if isinstance(value, Holder):
        return held_by_name.attribute(value, name)
    if is_mixed(value):
        return get_attribute(as_each_type(value), name)
    if (isinstance(value, Log) and name in ("append", "extend")) or (
        isinstance(value, Container) and value._method(name)
    ):
        return Partial(current().language.call_method, (value, name))
    if isinstance(value, Namespace) and callable(getattr(dict, name, None)):
        return Partial(current().language.call_method, (value, name))
    if isinstance(value, Text) and callable(getattr(str, name, None)) and not name.startswith("_"):
        return Partial(current().language.call_method, (value, name))
    if isinstance(value, Placeholder):
        return getattr(value, name) if name in value.READABLE else value._refuse()
    if isinstance(value, exceptions.ClassOf):
        return value.name() if name == "__name__" else value._refuse()
    if isinstance(value, lookups.Globals):
        return Partial(lookups.Globals.get, (value,)) if name == "get" else value._refuse()
    if isinstance(value, Registry) and name == "get":
        return Partial(_registered, (value,))
    if (
        isinstance(value, Function)
        and value.source is not None
        and name in ("__qualname__", "__module__", "__doc__")
    ):
        return outside.take(getattr(value.original, name), f"{value.source}.{name}", f"{value.name}.{name}")
    if isinstance(value, Super):
        owner = value.instance
        member = outside.class_member(
            owner if isinstance(owner, type) else type_of(owner), name, after=value.cls
        )
        return fail(_no_attribute(owner, name)) if member is UNBOUND else bound(member, owner)
    if is_exception(value):
        return exceptions.attribute_of(value, name)
    if method := distributions.unbound_method(value, name):
        return Partial(method, (value,))
    if (found := sparse_entry.attempt("attribute", value, name)) is not NotImplemented:
        return found
    if handler := object_rules.of_method(value, name):
        return Partial(handler, (value,))
    if isinstance(value, Opaque):
        if name in value.known:
            return value.known[name]
        if callable(getattr(type(value.sample), name, None)):
            return Partial(current().language.call_method, (value, name))
        return current().language.call_library(
            getattr, [value, name], {}, name=f"{type_of(value).__name__}.{name}"
        )
    if value is sys and name in ("stdout", "stderr"):  # unlike the rest of a library, they get replaced
        return outside.variable(vars(sys), name).value
    if isinstance(value, types.ModuleType):
        return _module_attribute(value, name)
    if is_users_value(value) and (member := users_member(type(value), name)) is not UNBOUND:
        return bound(member, value)
    if _is_class_attribute(value, name):
        return _class_attribute(value, name)
    if isinstance(value, enum.Enum) and _is_users(type(value)):
        return _member_attribute(value, name)
    if isinstance(value, type) and name in _ABOUT_A_CLASS and _is_users(value):
        return outside.require_same(value, name)
    if isinstance(value, LongTuple) and name in ("count", "index"):
        return Partial(current().language.call_method, (value.items, name))
    is_captures_own = isinstance(value, Symbolic) and not isinstance(value, Tracer | Foreign)
    if isinstance(value, StoredDeque) and name == "maxlen":
        return value.maxlen()
    if isinstance(value, Container):
        refuse(f"`{name}` is not supported on a {type_of(value).__name__} that is built at run time")
    if is_captures_own and name not in _OWN_ATTRIBUTES.get(type(value), getattr(value, "READABLE", ())):
        refuse(f"the attribute `{name}` of a function or an iterator is not supported")
    if isinstance(value, Tracer | Foreign):
        if not defines(type_of(value), name):
            fail(_no_attribute(value, name))
        if name in ("__doc__", "__array_priority__") or (name == "__hash__" and isinstance(value, Array)):
            return getattr(np.zeros(1) if isinstance(value, Array) else type_of(value)(0), name)
        if isinstance(value, Scalar) and value.weak and name.startswith("__") and name[2:-2] in _BINARY:
            refuse(f"`{name}` of a Python number is not supported", "use the operator")
        merged_orders().note_use(name, (value,))
        return getattr(value, name)
    if isinstance(value, np.generic) and callable(getattr(value, name, None)):
        return Partial(current().language.call_method, (Scalar(ops.value_of(value)), name))
    with as_program():
        found = getattr(value, name)
    if direct.claims(value) and direct.is_array(found) and vars(value).get(name) is found:
        return outside.take(found, f"{outside.guards.constant(value)}.{name}", name)
    return ops.operand(found) if type(found) is np.ndarray else found


def store_attribute(instance: Instance, name: str, value: Any) -> None:
    """`object.__setattr__`."""
    member = surroundings().class_member(instance._class, name)
    if isinstance(member, Descriptor) and member.kind is property:
        if member.setter is None:
            fail(AttributeError(f"property '{name}' of '{instance._class.__name__}' object has no setter"))
        current().language.call(member.setter, (instance, value), {})
    elif _manages(member):
        (special(usable(member), "__set__") or fail(AttributeError("__set__")))(instance, value)
    elif isinstance(member, types.GetSetDescriptorType) and member.__objclass__ is np.ndarray:
        array_objects.set_attribute(instance, name, value)
    elif name == "__class__":
        refuse("changing the class of an object is not supported", "make a new object", Unsupported)
    elif name == "__dict__":
        container_objects.become_namespace(instance, value)
    elif (namespace := container_objects.namespace_of(instance)) is not None:
        current().language.call(operator.setitem, (namespace, name, value), {})
    elif not instance._class.__dictoffset__ and not isinstance(member, types.MemberDescriptorType):
        fail(_no_attribute(instance, name))
    else:
        set_own(instance, name, value)


def delete_attribute(target: Any, name: str) -> None:
    is_plain = isinstance(target, Instance) and not container_objects.is_one(target)
    member = surroundings().class_member(target._class, name) if is_plain else None
    if not is_plain or isinstance(member, Descriptor | Instance | Foreign) or special(target, "__delattr__"):
        refuse(f"deleting the attribute `{name}` of a {type_of(target).__name__} is not supported")
    if isinstance(target, StoredInstance):
        target._refuse()
    own = cell_of(target, name).value
    control.on_each_option(lambda x: fail(_no_attribute(target, name)) if x is UNBOUND else None, own)
    set_own(target, name, UNBOUND)


def set_attribute(target: Any, name: str, value: Any) -> None:
    if isinstance(target, Either):
        control.on_each_option(lambda option: set_attribute(option, name, value), target)
    elif isinstance(target, Instance) and target._class is threading.local:
        set_own(target, name, value)
    elif isinstance(target, Array) and name == "flat" and target.guise is None:
        current().language.call(operator.setitem, (target.flat, slice(None), value), {})
    elif isinstance(target, Instance):
        if getattr(getattr(target._class, "__dataclass_params__", None), "frozen", False):
            with as_program():
                setattr(object.__new__(target._class), name, None)
        custom = special(target, "__setattr__") if target._class is not types.SimpleNamespace else None
        custom(name, value) if custom else store_attribute(target, name, value)
    elif records.is_field_attribute(target, name):
        current().language.call(operator.setitem, (target, name, value), {})
    elif (
        isinstance(target, Array)
        and name in ("real", "imag")
        and (target.dtype.kind == "c" or name == "real")
    ):
        getattr(target, name)[...] = value
    elif (
        isinstance(target, Array)
        and name == "shape"
        and target.source is None
        and target.guise is None
        and target.storage.block is builder().block
    ):
        shapes.set_shape(target, value)
    elif isinstance(target, Flags) and name == "writeable":
        set_flags(target._array, value)
    elif name == "data" and sparse_entry.attempt("set_data", target, value) is None:
        return
    elif isinstance(target, Function) and name in event_marks.NAMES:
        current().heap.set(event_marks.cell(target, name), value)
    elif isinstance(target, Opaque) and not target.known:
        if isinstance(target, distributions.Frozen):
            target.expect_change()
        current().language.call_library(setattr, [target, name, value], {})
    elif isinstance(target, types.ModuleType) and not libraries.is_library(libraries.package_of(target)):
        current().heap.set(surroundings().variable(vars(target), name), value)
    elif isinstance(target, type) and name in vars(target) and _is_class_attribute(target, name):
        current().heap.set(surroundings().class_variable(target, name), value)
    elif target is None or (
        (type(target) in (Array, int, float, str) or isinstance(target, Scalar))
        and not hasattr(type_of(target), name)
    ):
        fail(_no_attribute(target, name))
    else:
        refuse(f"setting the attribute `{name}` of a {type_of(target).__name__} is not supported")
