# mypy: disable-error-code="attr-defined, arg-type, index"
"""What Python's lists, deques and dicts do, in terms of a few primitives. Capture follows this code."""

from __future__ import annotations

import collections
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

ABSENT = ...


class List:
    def pop(self: Any, position: int = -1, /) -> Any:
        if len(self) == 0:
            raise IndexError("pop from empty list")
        item = self[position]
        if position != -1:
            for k in range(position + len(self) if position < 0 else position, len(self) - 1):
                self[k] = self[k + 1]
        self.shorten(len(self) - 1)
        return item

    def __delitem__(self: Any, position: Any) -> None:
        if not isinstance(position, slice):
            self.pop(position)
            return
        gone, count = range(len(self))[position], 0
        for k in range(len(self)):
            if k not in gone:
                self[count] = self[k]
                count += 1
        self.shorten(count)

    def insert(self: Any, position: int, item: Any, /) -> None:
        insert(self, position, item)

    def extend(self: Any, items: Any, /) -> None:
        for item in list(items) if may_be(items, self) else items:
            self.append(item)

    def clear(self: Any) -> None:
        self.shorten(0)

    def reverse(self: Any) -> None:
        for k in range(len(self) // 2):
            self[k], self[-1 - k] = self[-1 - k], self[k]

    def index(self: Any, wanted: Any, start: int = 0, stop: Any = ABSENT, /) -> int:
        for k in range(len(self))[start : None if stop is ABSENT else stop]:
            if is_same_item(self[k], wanted):
                return k
        raise ValueError("x not in list")

    def count(self: Any, wanted: Any, /) -> int:
        return sum(1 for item in self if is_same_item(item, wanted))

    def remove(self: Any, wanted: Any, /) -> None:
        self.pop(self.index(wanted))

    def sort(self: Any, *, key: Any = None, reverse: bool = False) -> None:
        for k, item in enumerate(sorted(self, key=key, reverse=reverse)):
            self[k] = item

    def copy(self: Any) -> Any:
        return list(self)

    def __iadd__(self: Any, items: Any) -> Any:
        self.extend(items)
        return self

    def __add__(self: Any, other: Any) -> Any:
        if not isinstance(other, list):
            return NotImplemented
        joined = list(self)
        joined.extend(other)
        return joined

    def __radd__(self: Any, other: Any) -> Any:
        if not isinstance(other, list):
            return NotImplemented
        joined = list(other)
        joined.extend(self)
        return joined

    def __mul__(self: Any, times: Any) -> Any:
        if not isinstance(times, (int, np.integer)):
            return NotImplemented
        return [item for _ in range(times) for item in self]

    __rmul__ = __mul__

    def __imul__(self: Any, times: Any) -> Any:
        self[:] = self * times
        return self

    def __lt__(self: Any, other: Any) -> Any:
        return in_order(operator.lt, self, other) if isinstance(other, list) else NotImplemented

    def __le__(self: Any, other: Any) -> Any:
        return in_order(operator.le, self, other) if isinstance(other, list) else NotImplemented

    def __gt__(self: Any, other: Any) -> Any:
        return in_order(operator.gt, self, other) if isinstance(other, list) else NotImplemented

    def __ge__(self: Any, other: Any) -> Any:
        return in_order(operator.ge, self, other) if isinstance(other, list) else NotImplemented

    def __eq__(self: Any, other: Any) -> Any:
        if not isinstance(other, list):
            return NotImplemented
        return len(self) == len(other) and all(is_same_item(self[k], other[k]) for k in range(len(self)))


class Deque:
    clear, reverse, index, count, extend = List.clear, List.reverse, List.index, List.count, List.extend
    __iadd__ = List.__iadd__

    def __delitem__(self: Any, position: int) -> None:
        self[position]
        for k in range(position + len(self) if position < 0 else position, len(self) - 1):
            self[k] = self[k + 1]
        self.pop()

    def remove(self: Any, wanted: Any, /) -> None:
        del self[self.index(wanted)]

    def insert(self: Any, position: int, item: Any, /) -> None:
        if self.is_full():
            raise IndexError("deque already at its maximum size")
        insert(self, position, item)

    def pop(self: Any) -> Any:
        if len(self) == 0:
            raise IndexError("pop from an empty deque")
        item = self[-1]
        self.shorten(len(self) - 1)
        return item

    def extendleft(self: Any, items: Any) -> None:
        for item in list(items) if may_be(items, self) else items:
            self.appendleft(item)

    def rotate(self: Any, steps: int = 1, /) -> None:
        if len(self) > 1:
            steps %= len(self)
            if 2 * steps <= len(self):
                for _ in range(steps):
                    self.appendleft(self.pop())
            else:
                for _ in range(len(self) - steps):
                    self.append(self.popleft())


class String:
    """Searches for one character."""

    def find(self: Any, wanted: Any, /) -> int:
        for k in range(len(self)):
            if self[k] == wanted:
                return k
        return -1

    def index(self: Any, wanted: Any, /) -> int:
        if (position := self.find(wanted)) < 0:
            raise ValueError("substring not found")
        return position

    def count(self: Any, wanted: Any, /) -> int:
        return sum(1 for character in self if character == wanted)


class Dict:
    def __contains__(self: Any, key: Any) -> Any:
        return self.find(key) >= 0

    def place_of(self: Any, key: Any) -> Any:
        place = self.find(key)
        if place < 0:
            raise KeyError(key)
        return place

    def __getitem__(self: Any, key: Any) -> Any:
        return self.value_of(key, self.place_of(key))

    def __setitem__(self: Any, key: Any, value: Any) -> None:
        place, value = self.find(key), self.storable(key, value)
        if place < 0:
            self.insert_new(key, value)
        else:
            self.set_at(place, value)

    def __delitem__(self: Any, key: Any) -> None:
        self.pop(key)

    def get(self: Any, key: Any, default: Any = None, /) -> Any:
        place = self.find(key)
        return default if place < 0 else self.value_of(key, place)

    def setdefault(self: Any, key: Any, default: Any = None, /) -> Any:
        place = self.find(key)
        return self.value_at(self.insert_new(key, default) if place < 0 else place)

    def pop(self: Any, key: Any, default: Any = ABSENT, /) -> Any:
        place = self.find(key)
        if place < 0:
            if default is ABSENT:
                raise KeyError(key)
            return default
        self.delete_at(place)
        return self.value_at(place)

    def popitem(self: Any) -> Any:
        if len(self) == 0:
            raise KeyError("popitem(): dictionary is empty")
        place = self.last_place()
        self.delete_at(place)
        return self.key_at(place), self.value_at(place)

    def update(self: Any, other: Any, /) -> None:
        for key, value in other.items() if isinstance(other, dict) else other:
            self[key] = value

    def copy(self: Any) -> Any:
        return dict(self)

    def __or__(self: Any, other: Any) -> Any:
        return self.copy().__ior__(other) if type(other) is dict else NotImplemented

    def __ior__(self: Any, other: Any) -> Any:
        self.update(other)
        return self

    def __eq__(self: Any, other: Any) -> Any:
        if not isinstance(other, dict) or isinstance(other, collections.Counter):
            return NotImplemented
        return len(self) == len(other) and all(
            k in self and is_same_item(self[k], x) for k, x in other.items()
        )


class DefaultDict(Dict):
    copy = __or__ = None  # type: ignore[assignment]

    def place_of(self: Any, key: Any) -> Any:
        place = self.find(key)
        if place >= 0:
            return place
        if self.has_plain_default():
            return self.insert_new(key, self.default())
        self[key] = self.default()
        return self.find(key)


class Counter(Dict):
    __eq__ = __or__ = __ior__ = None  # type: ignore[assignment]

    def elements(self: Any) -> Any:
        return (key for key, count in self.items() for _ in range(count))

    def __add__(self: Any, other: Any) -> Any:
        return combined(operator.add, self, other)

    def __sub__(self: Any, other: Any) -> Any:
        return combined(operator.sub, self, other)

    def __iadd__(self: Any, other: Any) -> Any:
        for key, count in other.items():
            self[key] += count
        return only_positive(self)

    def __isub__(self: Any, other: Any) -> Any:
        for key, count in other.items():
            self[key] -= count
        return only_positive(self)

    def __getitem__(self: Any, key: Any) -> Any:
        return self.get(key, 0)

    def __delitem__(self: Any, key: Any) -> None:
        self.pop(key, 0)

    def update(self: Any, other: Any, /) -> None:
        if isinstance(other, Mapping):
            for key, count in other.items():
                self[key] = count + self[key] if key in self else count
        elif other is not None:
            for key in other:
                self[key] = self[key] + 1

    def subtract(self: Any, other: Any, /) -> None:
        if isinstance(other, Mapping):
            for key, count in other.items():
                self[key] = self[key] - count
        elif other is not None:
            for key in other:
                self[key] = self[key] - 1

    def total(self: Any) -> Any:
        return sum(self.values())

    def most_common(self: Any, n: int | None = None) -> Any:
        ordered = sorted(self.items(), key=lambda item: item[1], reverse=True)
        return ordered if n is None else ordered[: max(n, 0)]

    def copy(self: Any) -> Any:
        return collections.Counter(self)


def combined(operation: Any, first: Any, second: Any) -> Any:
    if not isinstance(second, collections.Counter):
        return NotImplemented
    pairs = [(key, operation(count, second[key])) for key, count in first.items()]
    pairs += [(key, operation(0, count)) for key, count in second.items() if key not in first]
    return collections.Counter({key: count for key, count in pairs if count > 0})


def only_positive(counts: Any) -> Any:
    for key in [key for key, count in counts.items() if not count > 0]:
        del counts[key]
    return counts


def insert(items: Any, position: int, item: Any) -> None:
    count = len(items)
    position = max(position + count, 0) if position < 0 else min(position, count)
    items.append(item)
    for k in range(count, position, -1):
        items[k] = items[k - 1]
    items[position] = item


def in_order(compare: Any, first: Any, second: Any) -> Any:
    for k in range(min(len(first), len(second))):
        if not is_same_item(first[k], second[k]):
            return compare(first[k], second[k])
    return compare(len(first), len(second))


def assign_slice(items: Any, key: Any, new: Any) -> None:
    new, count = list(new), len(items)
    places = range(count)[key]
    if len(places) == len(new):
        for k in range(len(new)):
            items[places[k]] = new[k]
        return
    if key.step is not None and key.step != 1:
        raise ValueError("attempt to assign a sequence to an extended slice of another size")
    start = len(range(count)[: key.start or 0])
    rest = items[start + len(places) :]
    for _ in range(count - start):
        items.pop()
    items.extend(new)
    items.extend(rest)


def missing(key: Any) -> None:
    raise KeyError(key)


def is_same_item(item: Any, wanted: Any) -> Any:
    """Capture has its own version, for numbers whose identity is not kept."""
    return item is wanted or item == wanted


def may_be(first: Any, second: Any) -> bool:
    """Capture has its own version, which answers while compiling."""
    return first is second


def in_any_order(items: Any) -> Any:
    """Capture has its own version, which lets a stored set be iterated over."""
    return items


def has_a_float(rows: Any, depth: int) -> Any:
    return any(has_a_float(row, depth - 1) if depth else isinstance(row, float) for row in rows)
