"""Truth, attributes, subscripts and operators, for every kind of value that captured code can hold."""

from __future__ import annotations

import enum
import functools
import types
from collections.abc import Callable
from typing import Any

from plait.capture.core import containers, control, libraries, lists
from plait.capture.core import operands as ops
from plait.capture.core.arena import Container, Stored, arena
from plait.capture.core.defaulting import Defaulting
from plait.capture.core.errors import NeedsUnrolling
from plait.capture.core.forms import ask_to_store
from plait.capture.core.heap import CONTAINERS, UNBOUND
from plait.capture.core.holders import Holder
from plait.capture.core.long_tuples import LongTuple, as_list
from plait.capture.core.number_forms import is_mixed
from plait.capture.core.objects import (
    Descriptor,
    Either,
    Foreign,
    Function,
    Instance,
    Log,
    Namespace,
    Partial,
    Transformed,
    Wrapper,
    has_own_hash,
)
from plait.capture.core.outside import surroundings
from plait.capture.core.texts import Text
from plait.capture.core.trace import as_program, builder, current, fail, refuse, require
from plait.capture.core.tracers import Array, Opaque, Symbolic, Tracer, integer, python_number
from plait.capture.numpy import indexing
from plait.capture.python import iteration, namespaces, sparse_entry
from plait.ir import sizes
from plait.ir.dtypes import BOOL

_AMBIGUOUS = (
    "The truth value of an array that does not have exactly one element is ambiguous. Use a.any() or a.all()"
)

_CACHED = type(functools.cache(len))
_METHODS = (
    Function,
    Transformed,
    types.FunctionType,
    types.WrapperDescriptorType,
    types.MethodDescriptorType,
)


def lifted(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let a function's positional arguments be `Either`s."""

    @functools.wraps(function)
    def wrapper(*args: Any) -> Any:
        for arg in args:
            if isinstance(arg, Either):
                return control.on_each_option(function, *args)
        return function(*args)

    return wrapper


def usable(value: Any) -> Any:
    if isinstance(value, Foreign):
        value._refuse()
    return value


def has_symbolic(value: Any) -> bool:
    return any(isinstance(x, Symbolic) for x in containers.walk(value))


def is_run_time_key(key: Any) -> bool:
    return (
        isinstance(key, Tracer | Stored | Either | Text | LongTuple)
        or has_own_hash(key)
        or (isinstance(key, tuple) and any(map(is_run_time_key, key)))
    )


def note_key(container: Any, key: Any) -> None:
    if not isinstance(container, dict | set | frozenset):
        return
    if isinstance(container, dict | set) and is_run_time_key(key):
        ask_to_store(container)
    for part in key if isinstance(key, tuple) else [key]:
        if isinstance(part, Partial):
            refuse("a method or a partial is used as a key", "use its name")
        if isinstance(part, Function) and part.source:
            surroundings().keys[part.source] = None


def holds_stored(value: Any, kinds: Any = Container) -> bool:
    parts = containers.walk(value, lambda x: isinstance(x, Instance)) if arena().counters else [value]
    return any(
        x.form.item.has_references() if isinstance(x, lists.Growing) else isinstance(x, kinds) for x in parts
    )


def is_users_value(value: Any) -> bool:
    """A named tuple or a member of an enum: capture holds the real thing, but must follow its methods."""
    return isinstance(value, tuple | enum.Enum) and not libraries.is_library(
        libraries.package_of(type(value))
    )


def users_member(cls: type, name: str) -> Any:
    """A member of such a class, if the user wrote it; otherwise UNBOUND."""
    member = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
    function = getattr(member, "fget", None) or getattr(member, "__func__", member)
    is_users = isinstance(function, Wrapper) or (
        isinstance(function, types.FunctionType) and not libraries.is_library(libraries.package_of(function))
    )
    return surroundings().class_member(cls, name) if is_users else UNBOUND


def special(instance: Any, name: str) -> Any:
    """A special method that the user wrote, which Python looks up on the class; or None."""
    if isinstance(instance, Container):
        return instance._method(name)
    if isinstance(instance, Namespace) and name in ("__getitem__", "__contains__"):
        return Partial(current().language.call_method, (instance, name))
    if isinstance(instance, Instance):
        member = surroundings().class_member(instance._class, name)
    else:
        member = users_member(type(instance), name) if is_users_value(instance) else UNBOUND
    return None if member is UNBOUND or member is getattr(object, name, UNBOUND) else bound(member, instance)


def _as_returned_bool(answer: Any) -> Any:
    if not getattr(answer, "origins", None) and type_of(answer) is not bool:
        fail(TypeError(f"__bool__ should return bool, returned {type_of(answer).__name__}"))
    return truth(answer)


@lifted
def truth(value: Any) -> Any:
    """A bool, or a traced one."""
    if isinstance(value, Tracer):
        if value.extents:
            return python_number(indexing.truth_of(value, ValueError(_AMBIGUOUS)))
        return python_number(ops.value_of(value, BOOL))
    if isinstance(value, Instance):
        if method := special(value, "__bool__"):
            return control.on_each_option(_as_returned_bool, method())
        return True if special(value, "__len__") is None else truth(length(value))
    if isinstance(value, lists.Range | Log | Container | Text | Namespace | LongTuple) or lists.growing(
        value
    ):
        return length(value) > 0
    if isinstance(usable(value), Opaque):
        return current().language.call_library(bool, [value], {})
    with as_program():
        return bool(value)


@lifted
def length(value: Any) -> Any:
    value = as_list(value)
    if isinstance(value, Container):
        return integer(value._size())
    if isinstance(value, Namespace):
        return len(namespaces.copy_of(value))
    if isinstance(value, Text):
        return integer(value.length)
    if isinstance(value, Log):
        return value.start + length(value.added)
    if isinstance(value, Holder):
        return surroundings().take(len(value.original), f"len({value.source})", f"len({value.path})")
    if isinstance(value, Array) and value.ndim:
        return value.shape[0]
    if isinstance(value, lists.Range) or lists.growing(value):
        return integer(sizes.maximum(iteration.indexed(value).length, 0))
    if isinstance(value, Instance) and (method := special(value, "__len__")):
        count = ops.to_size(method())
        require(builder().compare("less_equal", 0, count), lambda: ValueError("__len__() should return >= 0"))
        return integer(count)
    if isinstance(usable(value), Opaque):
        return current().language.call_library(len, [value], {})
    with as_program():
        return len(value)


def bound(member: Any, owner: Any) -> Any:
    """What a class's member is when it is reached through an instance, or through the class."""
    is_instance = not isinstance(owner, type)
    if isinstance(member, Descriptor):
        if member.kind is staticmethod:
            return member.getter
        if member.kind is classmethod:
            return Partial(member.getter, (type_of(owner) if is_instance else owner,))
        return current().language.call(member.getter, (owner,), {}) if is_instance else member
    if isinstance(member, Foreign) and isinstance(owner, Instance) and issubclass(owner._class, tuple):
        original = surroundings().originals[member.source]
        member = original if getattr(original, "__objclass__", None) is tuple else member
    is_method = isinstance(member, _METHODS)
    if isinstance(member, Foreign) and type(surroundings().originals.get(member.source)) is _CACHED:
        is_method = True
    elif isinstance(usable(member), Instance) and (get := special(member, "__get__")):
        return get(*((owner, type_of(owner)) if is_instance else (None, owner)))
    return Partial(member, (owner,)) if is_method and is_instance else member


def type_of(value: Any) -> type:
    if is_mixed(value):
        refuse("the type of this number depends on run-time control flow", "give it one type", NeedsUnrolling)
    if (matrix := sparse_entry.callers_matrix(value)) is not None:
        return type(matrix)
    if isinstance(usable(value), Opaque):
        return type(value.sample)
    if isinstance(value, Defaulting):
        return value.python_type
    return getattr(value, "python_type", type(value)) if isinstance(value, Symbolic) else type(value)


def defines(cls: type, name: str) -> bool:
    """Whether its objects inherit this. `hasattr` would also find what `type` has, such as `__call__`."""
    return any(name in vars(base) for base in cls.__mro__)


def is_exception(value: Any) -> bool:
    """One that has been caught. Its sample says nothing of its class."""
    return isinstance(value, Opaque) and type(value.sample) is Exception


def changing(container: Any) -> None:
    """Call this before changing a container in place."""
    if isinstance(container, CONTAINERS):
        current().heap.will_change(lists.slot_for(container))
        lists.slot_for(container).rewrites[:] = [True]
    elif isinstance(container, Symbolic | types.MappingProxyType) or hasattr(container, "__setitem__"):
        refuse(f"changing a {type_of(container).__name__} in place is not supported")


def is_generated(method: Any) -> bool:
    """Whether `dataclass` wrote it."""
    return isinstance(method, Function) and method.name.startswith("__create_fn__")
