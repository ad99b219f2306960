"""Generators that capture follows, for objects that give their items by `__next__` or by position."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from plait.capture.core.objects import Instance
from plait.capture.core.table import implements
from plait.capture.python.stored.following import follow


def _by_next(iterator: Any) -> Iterator[Any]:
    while True:
        try:
            item = iterator.__next__()
        except StopIteration:
            return
        yield item


def _by_position(sequence: Any) -> Iterator[Any]:
    position = 0
    while True:
        try:
            item = sequence[position]
        except (IndexError, StopIteration):
            return
        yield item
        position += 1


implements((Instance, "__next__"))(functools.partial(follow, _by_next))
implements((Instance, "__iter__"))(functools.partial(follow, _by_position))
