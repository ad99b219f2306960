"""A `StopIteration` that leaves an iterator's own code ends a `map`, and is an error in a generator.

Compiled code does neither, so the call is left to Python if that happens.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from plait.capture.core.errors import Failure, LeftCompiledRange, Raised
from plait.capture.core.trace import builder, current, restartable


def making_items(makes_items: bool, function: Callable[..., Any], *args: Any) -> Any:
    trace = current()
    outer, trace.makes_items = trace.makes_items, makes_items
    try:
        return function(*args)
    finally:
        trace.makes_items = outer


def before_raising(kind: type | None) -> None:
    if current().makes_items and kind is not None and issubclass(kind, StopIteration):
        cause = (
            "`StopIteration` is raised inside a generator, or in a function that makes an iterator's items"
        )
        make = restartable(lambda: LeftCompiledRange(cause, "catch it there, or give `next` a default"), True)
        raise Raised(Failure(make, builder().location), LeftCompiledRange)
