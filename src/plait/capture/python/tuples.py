"""Tuples whose length data decides. One is stored if it has to leave a branch or enter a container."""

from __future__ import annotations

import operator
from typing import Any

from plait.capture.core import control, lists
from plait.capture.core.arena import TUPLES, Container, Stored, arena
from plait.capture.core.long_tuples import LongTuple, as_list
from plait.capture.core.objects import Either
from plait.capture.core.outside import surroundings
from plait.capture.core.table import implements
from plait.capture.core.trace import current
from plait.capture.core.tracers import Array
from plait.capture.python import iteration, protocols
from plait.capture.python.stored import prelude
from plait.capture.python.stored.following import follow
from plait.capture.python.stored.making import new, site_here
from plait.ir import sizes

_MOST_LENGTHS = 2
"""A tuple that is added to may have so many, as a shape might, before it is taken to be growing."""
_ORDERS = ("lt", "le", "gt", "ge")


def _options(value: Any) -> Any:
    return value.options if isinstance(value, Either) else [value]


def _is_tuple(value: Any) -> bool:
    return type(value) is tuple or isinstance(value, LongTuple)


def _is_stored_here() -> bool:
    return arena().knowledge is not None and arena().is_stored((TUPLES, site_here()))


def _is_long(items: Any) -> bool:
    if isinstance(items, Either):
        lengths = {len(x) for x in items.options if type(x) is tuple}
        return len(lengths) > _MOST_LENGTHS or any(map(_is_long, items.options))
    if isinstance(items, Array) and items.ndim:
        return not sizes.symbols(items.extents[0]) <= surroundings().values.keys()
    if rows := lists.growing(items):
        return not isinstance(rows.length, int)
    return isinstance(items, LongTuple | Container)


def _of(*parts: Any) -> LongTuple:
    site = TUPLES, site_here()
    if arena().is_stored(site) or any(
        isinstance(x, LongTuple) and isinstance(x.items, Stored) for x in parts
    ):
        items = new(list, site)
        items._family.learn(TUPLES)
    else:
        items = iteration.new_list()
    for part in parts:
        current().language.call_method(items, "extend", as_list(part))
    return LongTuple(items, site)


def joined(parts: list[Any]) -> Any:
    """The items of each part in turn."""
    parts = [iteration.collect(x) if isinstance(x, iteration.Producer) else x for x in parts]
    if current().grows_lists and (_is_stored_here() or any(map(_is_long, parts))):
        return _of(*parts)
    return control.on_each_option(lambda *each: tuple(y for x in each for y in iteration.items_of(x)), *parts)


@implements(tuple)
def _tuple(iterable: Any = (), /) -> Any:
    return iterable if _is_tuple(iterable) else joined([iterable])


def is_growing(name: str, left: Any, right: Any) -> bool:
    """Whether the operator joins tuples into a long one."""
    if name not in ("add", "iadd") or not all(_is_tuple(y) for x in (left, right) for y in _options(x)):
        return False
    return current().grows_lists and (_is_long(left) or _is_long(right) or _is_stored_here())


def compared(name: str, left: Any, right: Any) -> Any:
    """NotImplemented unless it compares a long tuple with another tuple, or with None."""
    if not any(isinstance(x, LongTuple) for x in (left, right)) or name not in ("eq", "ne", *_ORDERS):
        return NotImplemented
    if not all(isinstance(x, tuple | LongTuple) for x in (left, right)):
        return name == "ne" if name not in _ORDERS and (left is None or right is None) else NotImplemented
    if name in _ORDERS:
        return follow(prelude.in_order, getattr(operator, name), left, right)
    is_equal = protocols.truth(follow(prelude.in_order, operator.eq, left, right))
    return is_equal if name == "eq" else control.negate(is_equal)
