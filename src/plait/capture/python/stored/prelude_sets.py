# mypy: disable-error-code="attr-defined, arg-type, index"
"""What Python's sets do, in terms of a few primitives. Capture follows this code."""

from __future__ import annotations

from typing import Any

from plait.capture.python.stored.prelude import Dict, in_any_order, may_be


class Set:
    """The items of each operand are taken in CPython's order, as that decides the order of the result."""

    __contains__ = Dict.__contains__

    def add(self: Any, key: Any) -> None:
        if key not in self:
            self.insert_new(key)

    def discard(self: Any, key: Any) -> None:
        if (place := self.find(key)) >= 0:
            self.delete_at(place)

    def remove(self: Any, key: Any, /) -> None:
        if (place := self.find(key)) < 0:
            raise KeyError(key)
        self.delete_at(place)

    def pop(self: Any) -> Any:
        if not self:
            raise KeyError("pop from an empty set")
        self.delete_at(place := self.next_to_pop())
        return self.key_at(place)

    def update(self: Any, *sources: Any) -> None:
        for source in sources:
            add_all(self, source)

    def copy(self: Any) -> Any:
        return set(self)

    def union(self: Any, *others: Any) -> Any:
        made = set(self)
        for other in others:
            if not (may_be(self, other) and self is other):
                made.update(other)
        return made

    def intersection(self: Any, other: Any, /) -> Any:
        made = new_set()
        if made.keeps_order() and may_be(self, other) and self is other:
            made.update(self)
        elif isinstance(other, (set, frozenset)) and len(other) > len(self):
            for key in made.fed_by(self):
                if key in other:
                    made.add(key)
        else:
            for key in made.fed_by(other):
                if key in self:
                    made.add(key)
        return made

    def intersection_update(self: Any, other: Any, /) -> None:
        kept = self.intersection(other)
        self.clear()
        self.take_size_of(kept)
        for key in self.fed_by(kept):
            self.add(key)
        self.take_slots_of(kept)

    def difference(self: Any, other: Any, /) -> Any:
        made, is_a_table = new_set(), isinstance(other, (set, frozenset)) or type(other) is dict
        if not is_a_table or (made.keeps_order() and len(self) >> 2 > len(other)):
            made.update(self)
            made.difference_update(other)
            return made
        for key in made.fed_by(self):
            if key not in other:
                made.add(key)
        return made

    def difference_update(self: Any, other: Any, /) -> None:
        if may_be(self, other) and self is other:
            self.clear()
            return
        for key in in_any_order(other):
            self.discard(key)
        self.tidy()

    def symmetric_difference(self: Any, other: Any, /) -> Any:
        made = new_set()
        made.update(other)
        for key in made.fed_by(self):
            if (place := made.find(key)) >= 0:
                made.delete_at(place)
            else:
                made.insert_new(key)
        return made

    def __or__(self: Any, other: Any) -> Any:
        return self.union(other) if isinstance(other, (set, frozenset)) else NotImplemented

    def __and__(self: Any, other: Any) -> Any:
        return self.intersection(other) if isinstance(other, (set, frozenset)) else NotImplemented

    def __sub__(self: Any, other: Any) -> Any:
        return self.difference(other) if isinstance(other, (set, frozenset)) else NotImplemented

    def __xor__(self: Any, other: Any) -> Any:
        return self.symmetric_difference(other) if isinstance(other, (set, frozenset)) else NotImplemented

    def __ior__(self: Any, other: Any) -> Any:
        return (self.update(other), self)[1] if isinstance(other, (set, frozenset)) else NotImplemented

    def __iand__(self: Any, other: Any) -> Any:
        is_a_set = isinstance(other, (set, frozenset))
        return (self.intersection_update(other), self)[1] if is_a_set else NotImplemented

    def __isub__(self: Any, other: Any) -> Any:
        return (
            (self.difference_update(other), self)[1]
            if isinstance(other, (set, frozenset))
            else NotImplemented
        )

    def issubset(self: Any, other: Any, /) -> Any:
        return self <= set(other)

    def issuperset(self: Any, other: Any, /) -> Any:
        return all(x in self for x in in_any_order(other))

    def isdisjoint(self: Any, other: Any, /) -> Any:
        return not any(x in self for x in in_any_order(other))

    def __ge__(self: Any, other: Any) -> Any:
        return self.issuperset(other) if isinstance(other, set) else NotImplemented

    def __lt__(self: Any, other: Any) -> Any:
        return len(self) < len(other) and self <= other if isinstance(other, set) else NotImplemented

    def __gt__(self: Any, other: Any) -> Any:
        return len(self) > len(other) and self >= other if isinstance(other, set) else NotImplemented

    def __le__(self: Any, other: Any) -> Any:
        return all(x in other for x in in_any_order(self)) if isinstance(other, set) else NotImplemented

    def __eq__(self: Any, other: Any) -> Any:
        return len(self) == len(other) and self <= other if isinstance(other, set) else NotImplemented


class FrozenSet:
    __contains__, isdisjoint = Set.__contains__, Set.isdisjoint

    def __eq__(self: Any, other: Any) -> Any:
        if not isinstance(other, (set, frozenset)):
            return NotImplemented
        return len(self) == len(other) and all(x in other for x in in_any_order(self))


def add_all(made: Any, keys: Any) -> None:
    is_a_copy = made.make_room_for(keys)
    for key in made.fed_by(keys):
        if key not in made:
            made.insert_new(key)
    if is_a_copy:
        made.take_slots_of(keys)


class Keys:
    """Their operators give sets. Python builds those in several ways, so their order is left unknown."""

    def __and__(self: Any, other: Any) -> Any:
        return unordered(key for key in in_any_order(other) if key in self)

    def __or__(self: Any, other: Any) -> Any:
        return unordered(self).union(other)

    def __sub__(self: Any, other: Any) -> Any:
        return unordered(self).difference(other)

    def __rsub__(self: Any, other: Any) -> Any:
        return unordered(key for key in in_any_order(other) if key not in self)

    def isdisjoint(self: Any, other: Any, /) -> Any:
        return not any(key in self for key in in_any_order(other))


def union_of_all(first: Any, others: Any) -> Any:
    made = new_set()
    made.update(first)
    for other in list(others):
        if not (may_be(first, other) and first is other):
            made.update(other)
    return made


def unordered(keys: Any) -> Any:
    made = new_set()
    made.forget_order()
    made.update(keys)
    return made


def new_set() -> Any:
    """Capture has its own version, which gives a stored one at once."""
    return set()
