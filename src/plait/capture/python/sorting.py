"""`sorted` and its kin. In a loop or a long list, numbers and tuples of them are sorted natively."""

from __future__ import annotations

import functools
import heapq
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture.core import containers, control, lists
from plait.capture.core import operands as ops
from plait.capture.core.arena import Container
from plait.capture.core.heap import now
from plait.capture.core.objects import Instance
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import as_program, assume, builder, current, refuse
from plait.capture.core.tracers import Int
from plait.capture.python import iteration, operations, protocols, settling, subscripts
from plait.capture.python.iteration import Indexed
from plait.capture.python.running_ahead import has_effect
from plait.capture.python.stored import prelude_orders
from plait.capture.python.stored.following import follow
from plait.capture.python.stored.making import in_any_order
from plait.ir import sizes
from plait.ir.graph import Block
from plait.ir.sizes import Size


def _order(keys: list[Any], reverse: bool) -> Any:
    return np.array(sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse), np.int64)


def _order_by_heap(choose: Any, count: int, is_sized: bool, keys: list[Any]) -> Any:
    places = range(len(keys))
    return np.array(choose(count, places if is_sized else iter(places), key=keys.__getitem__), np.int64)


def _numbers_in(key: Any) -> list[Any]:
    return [x for part in key for x in _numbers_in(part)] if type(key) is tuple else [key]


def _kinds(key: Any) -> Any:
    """None unless it is a real number of one type, or a tuple of those."""
    if type(key) is tuple:
        return None if None in (parts := tuple(map(_kinds, key))) else parts
    is_real = ops.is_scalar(key) and not getattr(key, "origins", None) and ops.dtype_of(key).kind in "biuf"
    return protocols.type_of(key) if is_real else None


def _can_merge(keys: list[Any]) -> bool:
    b = builder()
    if rows := lists.growing(keys):
        with b.inside(Block()):
            return _kinds(rows.item(0)) is not None
    kinds = set(map(_kinds, keys))
    return bool(b.loops_since(b.program)) and current().grows_lists and len(kinds) == 1 and None not in kinds


def _has_nan(key: Any) -> Any:
    floats = (x for x in _numbers_in(key) if ops.dtype_of(x).kind == "f")
    return control.any_of(*(protocols.truth(operations.binary("ne", x, x)) for x in floats))


def _by_python(name: str, function: Any, *args: Any) -> Callable[[], Any]:
    call_library = current().language.call_library
    return functools.partial(call_library, function, args, {}, name=name, stand_in=lambda *_: np.arange(2))


def _are_objects(keys: list[Any]) -> bool:
    """Choosing among the caller's takes much code, so Python sorts those if it can."""
    if current().budget.has_frames and any(
        map(containers.is_callers, containers.walk(keys, containers.is_callers))
    ):
        return False
    with builder().inside(Block()):
        items = [rows.item(0)] if (rows := lists.growing(keys)) else keys
        return any(
            isinstance(x, Instance | Container) for x in containers.walk(tuple(items), containers.is_callers)
        )


def _ordering_of_objects(keys: list[Any], reverse: bool) -> Any:
    """Python would compare other pairs, so their `<` must have no effect, and be an order."""
    heap, started, start = current().heap, now(), len(builder().block.ops)
    with heap.recording() as used, heap.undone() as changes:
        order = follow(prelude_orders.stable_order, keys, reverse)
        is_sound = follow(prelude_orders.is_an_order, keys, order[::-1] if reverse else order)
    if has_effect(Block(ops=builder().block.ops[start:]), changes, used, started):
        refuse("comparing these objects has an effect", "sort them by a `key`")
    assume(
        ops.value_of(is_sound),
        "the `<` of these objects is not an order, as with NaNs",
        "sort them by a `key`",
    )
    return order


def _ordering(keys: list[Any], reverse: Any, by_python: Callable[[], Any]) -> Any:
    """Where a NaN leaves the keys without an order, the outcome depends on Python's algorithm."""
    keys = settling.as_comparable(keys)
    if type(reverse) is not bool or not _can_merge(keys):
        return by_python()
    items = iteration.indexed(keys)
    doubts = Indexed(items.length, lambda k: _has_nan(items.item(k)), items.unrolled)
    with builder().inside(Block()):
        has_floats = any(ops.dtype_of(x).kind == "f" for x in _numbers_in(items.item(0)))
    is_unordered = has_floats and current().language.call(any, (doubts,), {})
    return control.branch(is_unordered, by_python, lambda: follow(prelude_orders.stable_order, keys, reverse))


def _keys_of(items: list[Any], key: Any) -> list[Any]:
    return items if key is None else iteration.collect(current().language.call(map, (key, items), {}))


def _in_order(items: list[Any], order: Any, count: Size) -> list[Any]:
    return iteration.collect(Indexed(count, lambda k: subscripts.get_item(items, order[k])))


@implements(sorted)
def _sorted(iterable: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    items = iteration.collect(iterable if key else in_any_order(iterable))
    keys = _keys_of(items, key)
    if not protocols.has_symbolic((keys, reverse)):
        with as_program():
            return [items[k] for k in _order(keys, reverse)]
    if type(reverse) is bool and _are_objects(keys):
        order = _ordering_of_objects(keys, reverse)
    else:
        order = _ordering(keys, reverse, _by_python("sorted", _order, keys, reverse))
    return _in_order(items, order, ops.to_size(protocols.length(items)))


def _extremes(choose: Any, n: Any, iterable: Any, key: Any = None) -> Any:
    if not isinstance(n, int | Int) or isinstance(iterable, Instance):
        raise NotNative
    if key is not None and isinstance(iterable, iteration.Producer):
        raise NotNative  # Python takes each key before the next item

    def chosen() -> list[Any]:
        is_sized = not isinstance(iterable, iteration.OneShot | iteration.Cursor)
        keys = _keys_of(items := iteration.collect(iterable), key)
        by_heap = _by_python(f"heapq.{choose.__name__}", _order_by_heap, choose, n, is_sized, keys)
        count = sizes.minimum(ops.to_size(n), ops.to_size(protocols.length(items)))
        return _in_order(items, _ordering(keys, choose is heapq.nlargest, by_heap), count)

    return control.branch(n > 0, chosen, iteration.new_list)


for _choose in (heapq.nlargest, heapq.nsmallest):
    implements(_choose)(functools.partial(_extremes, _choose))
