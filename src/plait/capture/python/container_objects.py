"""What an object inherits from dict, list or tuple is done to the container inside it."""

from __future__ import annotations

import operator
import types
from typing import Any

from plait.capture.core import containers
from plait.capture.core.container_classes import ITEMS, MEMBERS, base_of, guard_members
from plait.capture.core.heap import UNBOUND
from plait.capture.core.objects import Instance, Invocable, Namespace, cell_of, own_attributes, set_own
from plait.capture.core.outside import surroundings
from plait.capture.core.trace import current, refuse
from plait.capture.core.tracers import BINARY
from plait.capture.python import namespaces

_OPERATORS = (*BINARY, "eq", "ne", "lt", "le", "gt", "ge")
_AS_FUNCTIONS: dict[str, Any] = {
    **{name: getattr(operator, name) for name in ("getitem", "setitem", "contains")},
    **{"len": len, "reversed": reversed, "repr": repr, "iter": iter},
}


def is_one(value: Any) -> bool:
    return isinstance(value, Instance) and issubclass(value._class, dict | list | tuple)


def namespace_of(instance: Instance) -> Any:
    """The dict that holds both its items and its attributes, or None."""
    found = cell_of(instance, MEMBERS).value if is_one(instance) else UNBOUND
    return None if found is UNBOUND else found


def contents(value: Any) -> Any:
    """For a `__dict__`, a copy. Anything else is left as it is."""
    if isinstance(value, Namespace):
        return namespaces.copy_of(value)
    if not is_one(value):
        return value
    found = cell_of(value, ITEMS).value if (namespace := namespace_of(value)) is None else namespace
    current().heap.note_use(current().heap.slot_of(found))
    return found


def for_numpy(value: Any) -> Any:
    """With plain lists in place of such objects, unless a function is there that may be handed them."""
    parts = [x for x in containers.walk(value, lambda x: isinstance(x, Instance)) if isinstance(x, Invocable)]
    if not parts or not all(isinstance(x, Instance) and issubclass(x._class, list) for x in parts):
        return value
    if isinstance(value, Instance):
        return for_numpy(contents(value))
    split = containers.decompose(value)
    return containers.compose(split[0], list(map(for_numpy, split[1]))) if split else value


def new(cls: type) -> Instance:
    made, empty = Instance(cls), base_of(cls)()
    guard_members(cls, surroundings().guards)
    current().heap.adopt(empty, current().builder.block)
    cell_of(made, ITEMS).value = empty
    return made


def become_namespace(instance: Instance, value: Any) -> None:
    """`self.__dict__ = self`."""
    is_fresh = instance._source is None and instance._block is current().builder.block
    if not (value is instance and is_fresh and [*own_attributes(instance)] == [ITEMS]):
        refuse("replacing an object's `__dict__` is not supported", "use `setattr`")
    set_own(instance, MEMBERS, contents(instance))
    set_own(instance, ITEMS, UNBOUND)


def is_inherited(function: Any, args: tuple[Any, ...]) -> bool:
    is_method = isinstance(function, types.MethodDescriptorType | types.WrapperDescriptorType)
    return is_method and function.__objclass__ in (dict, list, tuple) and bool(args) and is_one(args[0])


def call(method: Any, owner: Instance, /, *args: Any, **kwargs: Any) -> Any:
    language, own, name = current().language, contents(owner), method.__name__
    word = name.strip("_") if name.startswith("__") else ""
    if word == "init":
        if isinstance(own, list):
            language.call_method(own, "clear")
        name = "extend" if isinstance(own, list) else "update"
        return language.call_method(own, name, *args, **kwargs) if args or kwargs else None
    if word in _AS_FUNCTIONS:
        return language.call(_AS_FUNCTIONS[word], (own, *args), kwargs)
    if not {word, word[1:]} & {*_OPERATORS}:
        return language.call_method(own, name, *args, **kwargs)
    if isinstance(other := contents(*args), Instance):
        return NotImplemented
    if word.startswith("r"):
        return language.call(getattr(operator, f"__{word[1:]}__"), (other, own), {})
    result = language.call(getattr(operator, name), (own, other), {})
    return owner if result is own else result
