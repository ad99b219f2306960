"""Context managers: the user's classes, and generators under `contextmanager`.

Only `suppress` can swallow an exception, as the liveness of variables must allow for that beforehand.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from plait.capture.core.errors import Raised, Unsupported
from plait.capture.core.heap import Cell
from plait.capture.core.objects import Function, Instance
from plait.capture.core.table import implements
from plait.capture.core.trace import current, refuse
from plait.capture.core.tracers import Dated
from plait.capture.library.float_errors import ErrorState
from plait.capture.library.warning_filters import Scope
from plait.capture.python import protocols
from plait.capture.python.exceptions import Finalizer, has_no_frame_to_use, information_of
from plait.capture.python.iteration import Producer

_HELPER = contextlib.contextmanager(iter).__code__


@dataclass
class Generated(Dated):
    """What a function under `contextmanager` gives."""

    steps: Producer


@dataclass
class Body:
    """Consumes what such a function yields. Its exceptions are raised at the `yield`."""

    run: Callable[[Any], None]
    count: Cell

    def __call__(self, entered: Any) -> bool:
        current().heap.set(self.count, self.count.value + 1)
        self.run(entered)
        return True


@dataclass
class Suppressing(Dated):
    """What `contextlib.suppress` gives."""

    kinds: tuple[Any, ...]


implements(contextlib.suppress)(lambda *kinds: Suppressing(kinds))


def generated(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Generated | None:
    if getattr(function.original, "__code__", None) is not _HELPER:
        return None
    inner = function.enclosing("func").value  # type: ignore[union-attr]
    if not has_no_frame_to_use() or not isinstance(
        steps := current().language.call(inner, args, kwargs), Producer
    ):
        refuse(f"`with {inner.__name__}(...)` is left to Python", kind=Unsupported)
    return Generated(steps)


def is_setting(manager: Any) -> bool:
    return isinstance(manager, ErrorState | Scope | contextlib.nullcontext)


def can_follow(manager: Any) -> bool:
    is_users = isinstance(manager, Instance) and all(
        hasattr(manager._class, x) for x in ("__enter__", "__exit__")
    )
    return has_no_frame_to_use() and (is_users or isinstance(manager, Generated))


def run(manager: Any, body: Callable[[Any], None]) -> None:
    if isinstance(manager, Generated):
        manager.steps.use()
        manager.steps.drive(consumer := Body(body, Cell("how often it has yielded", 0)))
        if type(consumer.count.value) is not int or consumer.count.value != 1:
            refuse("this context manager may not yield exactly once", kind=Unsupported)
        return
    leave = protocols.special(manager, "__exit__")

    def on_failure(raised: Raised) -> None:
        if protocols.truth(leave(*information_of(raised))) is not False:
            refuse("this context manager may swallow an exception", "use `try` and `except`", Unsupported)

    entered = protocols.special(manager, "__enter__")()
    Finalizer(on_failure).run(lambda: body(entered), lambda: leave(None, None, None))
