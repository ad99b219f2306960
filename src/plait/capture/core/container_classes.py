"""Subclasses of dict and list that only add to them. Capture has an object with a plain container inside."""

from __future__ import annotations

from typing import Any

from plait.capture.core import libraries
from plait.capture.core.guards import Guards

ITEMS, MEMBERS = "<items>", "<members>"
"""The attribute that holds the container. It is the second if the object is its own `__dict__`."""
_MAY_DIFFER = ["__init__", "__repr__", "__doc__", "__hash__", "__class_getitem__", "__sizeof__", "copy"]
_MAY_DIFFER_IN_A_DICT = {"__getitem__", "__setitem__", *(x for x in vars(dict) if x[0] != "_")} - {"keys"}
_UNFOLLOWED = ("__missing__", "__array", "__del__")


def base_of(cls: Any) -> Any:
    """`dict`, `list` or None. Python's own functions then treat its objects as plain containers."""
    base = next((x for x in (dict, list) if issubclass(cls, x) and cls is not x), None)
    if base is None or not libraries.is_plain_class(cls, base):
        return None
    names = {name for own in cls.__mro__ if own not in base.__mro__ for name in vars(own)}
    has_slots = any(vars(own).get("__slots__") for own in cls.__mro__)
    replaces = has_slots or names.intersection(vars(base)).difference(
        _MAY_DIFFER, _MAY_DIFFER_IN_A_DICT if base is dict else ()
    )
    return None if replaces or any(name.startswith(_UNFOLLOWED) for name in names) else base


def guard_members(cls: type, guards: Guards) -> None:
    """So that `base_of` stays true."""
    for members in (vars(own) for own in cls.__mro__ if own not in (dict, list, object)):
        same = f"{guards.constant(members)}.keys() == {guards.constant(frozenset(members))}"
        guards.require(same, f"the class {cls.__name__} changed")


def is_own_namespace(container: Any) -> bool:
    return bool(type(container).__dictoffset__) and container.__dict__ is container


def fill(made: Any, name: str, contents: Any) -> None:
    """A derivative has None for contents without floats."""
    (dict.update if isinstance(made, dict) else list.extend)(made, contents or ())
    if name == MEMBERS:
        object.__setattr__(made, "__dict__", made)
