"""Statements that only report, or keep a record in Python. The program calls back to have them run."""

from __future__ import annotations

import contextvars
import inspect
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from plait.api.adapting.lessons import Lessons, give_up
from plait.api.adapting.stand_ins import mapped, taken_apart
from plait.capture.core import direct, libraries, watching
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
_TAKING_OUT = ("pop", "popleft", "popitem", "setdefault")


def _belongs_in_the_program(callee: Any) -> bool:
    """A layer may update variables or add a loss, and so may a method."""
    if isinstance(callee, types.MethodType):
        return (
            direct.claims(callee.__self__)
            and not isinstance(callee.__self__, list | dict | set)
            and callee.__name__ not in _ONLY_READING
        )
    return direct.claims(callee) and not isinstance(callee, types.FunctionType | type)


def _is_handed_a_layer(callee: Any, arguments: Iterator[Any]) -> bool:
    """A function of the user's may then do all that a method could."""
    if not isinstance(callee, types.FunctionType) or watching.is_installed(libraries.package_of(callee)):
        return False
    return any(callable(x) and _belongs_in_the_program(x) for x in arguments)


def _found(find: Finder, given: dict[str, Any]) -> Any:
    try:
        return find(given)
    except (NameError, KeyError, AttributeError):  # as for a comprehension's variable
        return None


def _changes_a_variable(callee: Any, values: Sequence[Any]) -> bool:
    """As in `print(stack.pop())`, which would be done too late, and to a copy."""
    is_method = isinstance(callee, types.BuiltinMethodType) and callee.__name__ in _TAKING_OUT
    return is_method and any(callee.__self__ is x for x in values)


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
    calls: Sequence[Sequence[Finder]]
    """For each, the function and those of its arguments that have names."""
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
        for find, *others in self.calls:
            callee, arguments = _found(find, given), (_found(x, given) for x in others)
            if _belongs_in_the_program(callee) or _is_handed_a_layer(callee, arguments):
                give_up("a statement that prints or records also calls a layer, or code that is given one")
            if _changes_a_variable(callee, values):
                give_up("a statement that prints or records also changes a container of the step's")
        leaves: list[Any] = []
        mapped(leaves.append, values)
        lessons.frozen.append(objects := watch.beyond(*leaves))  # the statement gets these, not copies
        if objects.holds_tracers():
            give_up("a statement that prints or records gets a tensor through an object or a closure")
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
