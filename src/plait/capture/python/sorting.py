"""`sorted`. In a loop or a long list, numbers and tuples of them are sorted natively."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.capture.core import control, lists
from plait.capture.core import operands as ops
from plait.capture.core.table import implements
from plait.capture.core.trace import as_program, builder, current
from plait.capture.python import iteration, operations, protocols, subscripts
from plait.capture.python.iteration import Indexed
from plait.capture.python.stored import prelude
from plait.capture.python.stored.following import follow
from plait.capture.python.stored.making import in_any_order
from plait.ir.graph import Block


def _order(keys: list[Any], reverse: bool) -> Any:
    return np.array(sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse), np.int64)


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


def _ordering(keys: list[Any], reverse: Any) -> Any:
    def by_python() -> Any:
        return current().language.call_library(
            _order, [keys, reverse], {}, name="sorted", stand_in=lambda *_: np.arange(2)
        )

    if type(reverse) is not bool or not _can_merge(keys):
        return by_python()
    items = iteration.indexed(keys)
    doubts = Indexed(items.length, lambda k: _has_nan(items.item(k)), items.unrolled)
    with builder().inside(Block()):
        has_floats = any(ops.dtype_of(x).kind == "f" for x in _numbers_in(items.item(0)))
    is_unordered = has_floats and current().language.call(any, (doubts,), {})
    return control.branch(is_unordered, by_python, lambda: follow(prelude.stable_order, keys, reverse))


@implements(sorted)
def _sorted(iterable: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    items = iteration.collect(iterable if key else in_any_order(iterable))
    keys = items if key is None else iteration.collect(current().language.call(map, (key, items), {}))
    if not protocols.has_symbolic((keys, reverse)):
        with as_program():
            return [items[k] for k in _order(keys, reverse)]
    order, count = _ordering(keys, reverse), ops.to_size(protocols.length(items))
    return iteration.collect(Indexed(count, lambda k: subscripts.get_item(items, order[k])))
