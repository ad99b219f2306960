"""An object's `__dict__`. It is read as a copy, and a change to it sets the object's attributes."""

from __future__ import annotations

from typing import Any

from plait.capture.core.container_classes import ITEMS
from plait.capture.core.heap import UNBOUND
from plait.capture.core.mirrors import is_intercepted
from plait.capture.core.objects import (
    Namespace,
    StoredInstance,
    cell_of,
    is_maybe_unbound,
    own_attributes,
    set_own,
)
from plait.capture.core.trace import current, refuse

_READERS = ("copy", "get", "items", "keys", "values", "__getitem__", "__contains__")


def copy_of(namespace: Namespace, *keys: Any) -> dict[str, Any]:
    """With those of the keys that it has, or with all."""
    instance, heap = namespace.instance, current().heap
    is_named = keys and all(type(key) is str for key in keys)
    cells = {key: cell_of(instance, key) for key in (keys if is_named else own_attributes(instance))}
    for cell in cells.values():
        heap.note_use(cell)
    found = {key: cell.value for key, cell in cells.items() if key != ITEMS and cell.value is not UNBOUND}
    if any(map(is_maybe_unbound, found.values())):
        refuse("which attributes this object has depends on the path taken", "set them all in `__init__`")
    heap.adopt(found, current().builder.block)
    return found


def call_method(namespace: Namespace, name: str, /, *args: Any, **kwargs: Any) -> Any:
    language = current().language
    keys = () if name in ("update", "popitem") else args[:1]
    before = {} if name in ("update", "__setitem__") else copy_of(namespace, *keys)
    if name in _READERS:
        return language.call_method(before, name, *args, **kwargs)
    current().heap.adopt(after := dict(before), current().builder.block)
    result = language.call_method(after, name, *args, **kwargs)
    if not all(type(key) is str for key in after):
        refuse("an object's `__dict__` is given a key that is not a constant string")
    owner = namespace.instance
    if isinstance(owner, StoredInstance) and any(is_intercepted(owner._class, key) for key in after):
        owner._refuse()
    for key in before | after:
        if before.get(key, UNBOUND) is not after.get(key, UNBOUND):
            set_own(owner, key, after.get(key, UNBOUND))
    return result
