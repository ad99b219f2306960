"""Statements that only report, or keep a record in Python. The program calls back to have them run."""

from __future__ import annotations

import contextlib
import contextvars
import inspect
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from plait.api.adapting.lessons import Lessons, give_up
from plait.api.adapting.stand_ins import taken_apart
from plait.capture.core import direct, libraries
from plait.capture.core.errors import PathEnded
from plait.capture.core.trace import current, is_capturing
from plait.capture.library.library_calls import call_library
from plait.capture.library.purity import Conduct
from plait.capture.library.rehearsal import do_nothing

IS_RUNNING = contextvars.ContextVar("plait_deferred", default=False)
"""Whether a program is waiting for this code, in the middle of updating its variables."""
Finder = Callable[[dict[str, Any]], Any]
"""Looks up a dotted name, given a statement's variables."""
_ONLY_READING = ("result", "numpy", "get_weights", "get_config")


def _belongs_in_the_program(callee: Any) -> bool:
    """A layer may update variables or add a loss, and so may a method."""
    if isinstance(callee, types.MethodType):
        return (
            direct.claims(callee.__self__)
            and not isinstance(callee.__self__, list | dict | set)
            and callee.__name__ not in _ONLY_READING
        )
    return direct.claims(callee) and not isinstance(callee, types.FunctionType | type)


class Write(NamedTuple):
    holder: Finder | None
    """What is changed. None stands for the globals."""
    name: str | None
    """The attribute that is set, if that is the change."""
    site: Any = None
    """For a call that looks like that of a container's method."""


@dataclass(eq=False)
class Deferred:
    """It is called with the variables that the statement reads."""

    statement: Any
    names: Sequence[str]
    writes: Sequence[Write]
    callees: Sequence[Finder]
    lessons: Lessons

    def _changed(self, given: dict[str, Any]) -> Iterator[tuple[Any, str | None]]:
        for find, name, site in self.writes:
            holder = find(given) if find else self.statement.__globals__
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
        lessons.writes += self._changed(given := dict(zip(self.names, values)))
        for find in self.callees:
            with contextlib.suppress(
                NameError, KeyError, AttributeError
            ):  # as for a comprehension's variable
                if _belongs_in_the_program(find(given)):
                    give_up("a statement that prints or records also calls a layer, or a method of one")
        rebuilt = taken_apart(values, tracers)

        def run(*operands: Any) -> None:
            lessons.disturbed, token = watch, IS_RUNNING.set(True)
            try:
                statement(*rebuilt(iter(operands)))
            finally:
                IS_RUNNING.reset(token)

        name = "a statement that Python runs"
        call_library(run, tracers, {}, name=name, conduct=Conduct.REPORTS, stand_in=do_nothing)

    def raising(self, *values: Any) -> None:
        """Goes before a `raise`, which is left to Python unless a tensor decides whether it is reached."""
        if is_capturing() and self.lessons.depth:
            self(*values)
            raise PathEnded
