"""Statements that only report, or keep a record in Python. The program calls back to have them run."""

from __future__ import annotations

import contextvars
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from plait.api.adapting.lessons import Lessons, give_up
from plait.capture.core import direct, libraries
from plait.capture.core.errors import PathEnded
from plait.capture.core.trace import current, is_capturing
from plait.capture.core.tracers import Tracer
from plait.capture.library.library_calls import call_library
from plait.capture.library.purity import Conduct
from plait.capture.library.rehearsal import do_nothing

IS_RUNNING = contextvars.ContextVar("plait_deferred", default=False)
"""Whether a program is waiting for this code, in the middle of updating its variables."""
_OPERAND = object()


class Write(NamedTuple):
    holder: Callable[..., Any] | None
    """Finds what is changed, given the statement's variables. None stands for the globals."""
    name: str | None
    """The attribute that is set, if that is the change."""
    site: Any = None
    """For a call that looks like that of a container's method."""


def _mapped(function: Callable[[Any], Any], x: Any) -> Any:
    if type(x) in (list, tuple) or (isinstance(x, tuple) and hasattr(x, "_make")):
        return getattr(x, "_make", type(x))([_mapped(function, item) for item in x])
    return {key: _mapped(function, item) for key, item in x.items()} if type(x) is dict else function(x)


@dataclass(eq=False)
class Deferred:
    """It is called with the variables that the statement reads."""

    statement: Any
    names: Sequence[str]
    writes: Sequence[Write]
    lessons: Lessons

    def _changed(self, values: Sequence[Any]) -> Iterator[tuple[Any, str | None]]:
        for find, name, site in self.writes:
            holder = find(**dict(zip(self.names, values))) if find else self.statement.__globals__
            is_container = isinstance(holder, list | dict | set) or libraries.is_library(
                libraries.package_of(type(holder))
            )
            if site is not None and not is_container:
                self.lessons.learn(site)
            if name and isinstance(inspect.getattr_static(type(holder), name, None), property):
                give_up(f"the property `{name}` is set in a step that needs the values of its tensors")
            yield holder, name

    def __call__(self, *values: Any) -> None:
        if not is_capturing():
            self.statement(*values)
            return
        current().note_line()
        statement, lessons, watch, tracers = self.statement, self.lessons, direct.watch_of(), list[Any]()
        lessons.writes += self._changed(values)
        form = _mapped(lambda x: tracers.append(x) or _OPERAND if isinstance(x, Tracer) else x, values)  # type: ignore[func-returns-value]

        def run(*operands: Any) -> None:
            lessons.disturbed, given, token = watch, iter(operands), IS_RUNNING.set(True)
            try:
                statement(*_mapped(lambda x: next(given) if x is _OPERAND else x, form))
            finally:
                IS_RUNNING.reset(token)

        name = "a statement that Python runs"
        call_library(run, tracers, {}, name=name, conduct=Conduct.REPORTS, stand_in=do_nothing)

    def raising(self, *values: Any) -> None:
        """Goes before a `raise`, which is left to Python unless a tensor decides whether it is reached."""
        if is_capturing() and self.lessons.depth:
            self(*values)
            raise PathEnded
