"""At run time, gives the caller's variables and containers the changes that the program has made to them.

Other threads may be changing the same objects, so only what differs from the last known contents is written.
Doing so twice changes nothing more, which lets an interrupted update be repeated.
"""

from __future__ import annotations

import contextlib
import types
from collections import OrderedDict
from typing import Any

import numpy as np

from plait.capture.core.heap import UNBOUND

_VALUES = (int, float, complex, str, np.generic)


def is_unchanged(old: Any, new: Any) -> bool:
    if old is new:
        return True
    if type(old) is not type(new):
        return False
    if isinstance(old, tuple):
        return len(old) == len(new) and all(map(is_unchanged, old, new))
    if not isinstance(old, _VALUES):
        return False
    # Zeros have signs, and NaN does not equal itself.
    return bool(old or repr(old) == repr(new)) if old == new else bool(old != old and new != new)


def is_intercepted(cls: type, name: str) -> bool:
    """Whether setting this attribute of an object runs code, so that only its `__dict__` reaches it."""
    member = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
    return hasattr(type(member), "__set__") and not isinstance(member, types.MemberDescriptorType)


def store(holder: Any, name: str, is_attribute: bool, value: Any) -> None:
    base: Any = type if isinstance(holder, type) else object  # not the class's own `__setattr__`
    if value is not UNBOUND:
        (base.__setattr__ if is_attribute else dict.__setitem__)(holder, name, value)
    elif not is_attribute:
        holder.pop(name, None)
    else:
        with contextlib.suppress(AttributeError):
            base.__delattr__(holder, name)


class Mirror:
    """One call's view of one object. `first` is what the call read on entry."""

    __slots__ = ("first", "known", "target")

    def __init__(self, target: Any, first: Any) -> None:
        self.target, self.first, self.known = target, first, first

    def update(self, new: Any) -> None:
        raise NotImplementedError

    def undo(self) -> None:
        self.update(self.first)

    def news(self, key: Any, own: Any) -> Any:
        """A flag's value if another thread has changed it, and otherwise the program's own."""
        present = (dict if isinstance(self.target, dict) else list).__getitem__(self.target, key)
        if is_unchanged(self.known[key], present):
            return own
        self.known = self.known.copy()
        self.known[key] = present
        return present


class VariableMirror(Mirror):
    """Its target is an object, a name in it, and whether that is an attribute."""

    __slots__ = ()

    def update(self, new: Any) -> None:
        if not is_unchanged(self.known, new):
            store(*self.target, new)  # type: ignore[call-arg]
            self.known = new

    def news(self, key: Any, own: Any) -> Any:
        holder, name, is_attribute = self.target
        before, self.known = self.known, getattr(holder, name) if is_attribute else holder[name]
        return own if is_unchanged(before, self.known) else self.known


class ListMirror(Mirror):
    __slots__ = ()

    def update(self, new: list[Any]) -> None:
        old, target = self.known, self.target
        kept = min(len(self.first), len(old))
        for position, (before, after) in enumerate(zip(old[:kept], new)):
            if not is_unchanged(before, after):
                target[position] = after
        self._renew(kept, new)
        self.known = new  # no signal is handled between this and the change of length
        if len(new) > len(old):
            target += new[len(old) :]
        elif gone := len(old) - len(new):  # another thread may have popped the same items
            del target[min(len(new), max(len(target) - gone, 0)) : len(old)]

    def _renew(self, start: int, new: list[Any]) -> None:
        """Changes items that this call has added. Other threads' items may have come between them."""
        old, target = self.known, self.target
        if start >= len(old):
            return
        changed = [k for k in range(start, min(len(old), len(new))) if not is_unchanged(old[k], new[k])]
        place = len(target)
        for position in range(len(old) - 1, changed[0] - 1, -1) if changed else ():
            place = next((k for k in reversed(range(place)) if is_unchanged(old[position], target[k])), -1)
            if place < 0:
                return
            if position < len(new):
                target[place] = new[position]

    def settled(self, is_rewritten: Any) -> int:
        """How many items cannot have changed."""
        return 0 if is_rewritten else len(self.known)

    def update_from(self, start: int, rest: list[Any]) -> None:
        if not start:
            return self.update(rest)
        if self.known is self.first:
            self.known = self.first.copy()
        self.known += rest
        self.target += rest


class LogMirror(ListMirror):
    """For a list that is only added to. It knows just the items that this call has added."""

    __slots__ = ()

    def update(self, new: list[Any]) -> None:
        self._renew(0, new)
        added, self.known = new[len(self.known) :], new
        self.target += added

    def undo(self) -> None:
        del self.target[len(self.target) - len(self.known) :]
        self.known = []


class DictMirror(Mirror):
    __slots__ = ()

    def update(self, new: dict[Any, Any]) -> None:
        old, target = self.known, self.target
        kind: Any = OrderedDict if isinstance(target, OrderedDict) else dict  # not a subclass's own methods
        for key in old.keys() - new.keys():
            kind.pop(target, key, None)
        in_order = iter(old)
        for key, value in new.items():
            if key not in in_order:  # this exhausts it, so the rest go to the end too
                if key in old:
                    kind.pop(target, key, None)
                kind.__setitem__(target, key, value)
            elif not is_unchanged(old[key], value):
                kind.__setitem__(target, key, value)
        self.known = new


class SetMirror(Mirror):
    __slots__ = ()

    def update(self, new: set[Any]) -> None:
        self.target.difference_update(self.known - new)
        self.target.update(new - self.known)
        self.known = new


def mirror_for(container: Any) -> type[Mirror]:
    return (
        ListMirror if isinstance(container, list) else SetMirror if isinstance(container, set) else DictMirror
    )
