# mypy: disable-error-code="attr-defined, arg-type, index"
"""Sorting, `heapq` and `bisect`. Capture follows this code.

Heaps and searches compare in CPython's order, so that ties and a user's `__lt__` come out the same.
"""

from __future__ import annotations

from typing import Any

import numpy as np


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
            if j < k and bool(keys[order[j]] < keys[order[k]]) != (j < start):
                return False
    return True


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
