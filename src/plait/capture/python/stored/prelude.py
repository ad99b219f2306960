# mypy: disable-error-code="attr-defined, arg-type, index"
"""What Python's containers, `heapq` and `bisect` do, in terms of a few primitives. Capture follows this code.

The comparisons are made in CPython's order, so that ties and a user's `__lt__` come out the same.
"""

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


def combined(operation: Any, first: Any, second: Any) -> Any:
    if not isinstance(second, collections.Counter):
        return NotImplemented
    pairs = [(key, operation(count, second[key])) for key, count in first.items()]
    pairs += [(key, operation(0, count)) for key, count in second.items() if key not in first]
    return collections.Counter({key: count for key, count in pairs if count > 0})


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


def stable_order(keys: Any, reverse: bool) -> Any:
    """A merge sort. Any stable one gives Python's order, if the keys have a total one."""
    count, width = len(keys), 1
    order = np.arange(count)
    while width < count:
        old = order.copy()
        for low in range(0, count, 2 * width):
            middle, high = min(low + width, count), min(low + 2 * width, count)
            i, j = low, middle
            for k in range(low, high):
                if i < middle and (
                    j >= high or not (keys[old[i]] < keys[old[j]] if reverse else keys[old[j]] < keys[old[i]])
                ):
                    order[k], i = old[i], i + 1
                else:
                    order[k], j = old[j], j + 1
        width *= 2
    return order


def is_an_order(keys: Any, order: Any) -> bool:
    """Whether they are runs of ties, each above both ends of the one before. A NaN ties with two runs."""
    before, start = 0, 0
    for k in range(1, len(order)):
        if keys[order[k - 1]] < keys[order[k]]:
            before, start = start, k
        for other in range(3):
            j = start if other == 0 else before if other == 1 else max(start - 1, 0)
            if bool(keys[order[j]] < keys[order[k]]) != (j < start):
                return False
    return True


def sampled_positions(generator: Any, count: int, wanted: int, most_pooled: int) -> Any:
    """Those that `random.sample` takes, by the same draws."""
    if count < wanted:
        raise ValueError("Sample larger than population or is negative")
    chosen = np.zeros(wanted, np.int64)
    if count <= most_pooled:
        pool = np.arange(count)
        for k in range(wanted):
            place = generator.randrange(count - k)
            chosen[k], pool[place] = pool[place], pool[count - k - 1]
        return chosen
    for k in range(wanted):
        place = generator.randrange(count)
        while any(chosen[j] == place for j in range(k)):
            place = generator.randrange(count)
        chosen[k] = place
    return chosen


def distinct_positions(generator: Any, count: int, wanted: int) -> Any:
    """Those that `Generator.choice` takes without replacement, by the same draws: Floyd's, then shuffled."""
    chosen = np.zeros(wanted, np.int64)
    for k in range(wanted):
        top = count - wanted + k
        place = generator.integers(top + 1)
        chosen[k] = top if any(chosen[j] == place for j in range(k)) else place
    for k in range(wanted - 1, 0, -1):
        place = generator.integers(k + 1)
        chosen[k], chosen[place] = chosen[place], chosen[k]
    return chosen


def shuffle(generator: Any, items: Any) -> None:
    """Every generator makes the same draws for a list as for an array of its length."""
    order = np.arange(len(items))
    generator.shuffle(order)
    items[:] = [items[k] for k in order]


def choice(generator: Any, seq: Any) -> Any:
    return seq[generator.choice(range(len(seq)))]


def choices(
    generator: Any, population: Any, weights: Any = None, *, cum_weights: Any = None, k: int = 1
) -> Any:
    places = generator.choices(range(len(population)), weights, cum_weights=cum_weights, k=k)
    return [population[places[j]] for j in range(k)]


def sample(generator: Any, population: Any, k: int) -> Any:
    places = generator.sample(range(len(population)), k)
    return [population[places[j]] for j in range(k)]


def missing(key: Any) -> None:
    raise KeyError(key)


def is_same_item(item: Any, wanted: Any) -> Any:
    """Capture has its own version, for numbers whose identity is not kept."""
    return item is wanted or item == wanted


def may_be(first: Any, second: Any) -> bool:
    """Capture has its own version, which answers while compiling."""
    return first is second


def new_set() -> Any:
    """Capture has its own version, which gives a stored one at once."""
    return set()


def in_any_order(items: Any) -> Any:
    """Capture has its own version, which lets a stored set be iterated over."""
    return items


def has_a_float(rows: Any, depth: int) -> Any:
    return any(has_a_float(row, depth - 1) if depth else isinstance(row, float) for row in rows)


def rise(heap: Any, top: int, position: int, item: Any) -> None:
    while position > top:
        parent = (position - 1) >> 1
        above = heap[parent]
        if not item < above:
            break
        heap[position], position = above, parent
    heap[position] = item


def sink(heap: Any, top: int, item: Any) -> None:
    """The smaller children move up all the way, and the item then rises from the bottom."""
    position, count = top, len(heap)
    while position < count >> 1:
        child = 2 * position + 1
        if child + 1 < count and not heap[child] < heap[child + 1]:
            child += 1
        heap[position], position = heap[child], child
    rise(heap, top, position, item)


def heappush(heap: Any, item: Any, /) -> None:
    if not isinstance(heap, list):
        raise TypeError("heappush() argument 1 must be list")
    heap.append(item)
    rise(heap, 0, len(heap) - 1, item)


def heapreplace(heap: Any, item: Any, /) -> Any:
    if len(heap) == 0:
        raise IndexError("index out of range")
    least = heap[0]
    sink(heap, 0, item)
    return least


def heappop(heap: Any, /) -> Any:
    if len(heap) == 0:
        raise IndexError("index out of range")
    least, last = heap[0], heap.pop()
    if len(heap):
        sink(heap, 0, last)
    return least


def heappushpop(heap: Any, item: Any, /) -> Any:
    return heapreplace(heap, item) if len(heap) and heap[0] < item else item


def heapify(heap: Any, /) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        sink(heap, top, heap[top])


def bisect_left(a: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None) -> int:
    return partition_point(a, lo, hi, lambda item: (item if key is None else key(item)) < x)


def bisect_right(a: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None) -> int:
    return partition_point(a, lo, hi, lambda item: not x < (item if key is None else key(item)))


def partition_point(items: Any, low: int, high: Any, is_before: Any) -> int:
    if low < 0:
        raise ValueError("lo must be non-negative")
    low, high = int(low), len(items) if high is None or high == -1 else int(high)
    while low < high:
        middle = low + (high - low >> 1)
        if is_before(items[middle]):
            low = middle + 1
        else:
            high = middle
    return low


def insort_left(a: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None) -> None:
    a.insert(bisect_left(a, x if key is None else key(x), lo, hi, key=key), x)


def insort_right(a: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None) -> None:
    a.insert(bisect_right(a, x if key is None else key(x), lo, hi, key=key), x)
