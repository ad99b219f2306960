"""Statements that only report, or keep a record in Python. The program calls back to have them run."""

from __future__ import annotations

import ast
import contextvars
import inspect
import io
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from plait.api.adapting import branches, effects
from plait.api.adapting.lessons import Lessons, give_up
from plait.api.adapting.stand_ins import Later, mapped, taken_apart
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
_TAKING_OUT = ("pop", "popleft", "popitem", "setdefault")


def _changes_a_variable(callee: Any, values: Sequence[Any]) -> bool:
    """As in `print(stack.pop())`, which would be done too late, and to a copy."""
    is_method = isinstance(callee, types.BuiltinMethodType) and callee.__name__ in _TAKING_OUT
    return is_method and any(callee.__self__ is x for x in values)


def _kept(node: ast.AST) -> Iterator[str]:
    """The variables whose very objects a statement that records may store."""
    match node:
        case ast.Name(name):
            yield name
        case ast.Expr(ast.Call(ast.Attribute(_, "append" | "appendleft" | "add" | "put"), parts)):
            yield from (name for x in parts for name in _kept(x))
        case ast.Tuple(parts) | ast.List(parts) | ast.Dict(_, parts):
            yield from (name for x in parts for name in _kept(x))
        case ast.If(_, then, otherwise):
            yield from (name for x in (*then, *otherwise) for name in _kept(x))
        case ast.Assign(_, value):
            yield from _kept(value)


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
    source: ast.stmt
    lessons: Lessons
    ways_out: Mapping[ast.Call, Any]
    """For a call that the program could make in Python's place, the site to learn."""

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

    def _check_calls(self, given: dict[str, Any]) -> None:
        find = effects.looking_in(self.statement, given)
        for call in effects.calls_in(self.source):
            if effects.may_change_state(call, find, self.lessons):
                is_movable = isinstance(self.source, ast.If) or effects.draws(find(call.func))
                if is_movable and call in self.ways_out:
                    self.lessons.learn(self.ways_out[call])
                give_up("a statement that prints or records also calls a layer, draws or assigns a variable")
            if _changes_a_variable(find(call.func), [*given.values()]):
                give_up("a statement that prints or records also changes a container of the step's")

    def __call__(self, *values: Any) -> None:
        if not is_capturing():
            self.statement(*values)
            return
        current().note_line()
        statement, lessons, watch, tracers = self.statement, self.lessons, direct.watch_of(), list[Any]()
        if lessons.enclosures:
            give_up("a statement that prints, records or raises is inside a `try` or a `with`")
        lessons.writes += self._changed(given := dict(zip(self.names, values)))
        self._check_calls(given)
        leaves: list[Any] = []
        mapped(leaves.append, values)
        lessons.frozen.append(objects := watch.beyond(*leaves))  # the statement gets these, not copies
        if objects.holds_tracers():
            give_up("a statement that prints or records gets a tensor through an object or a closure")
        if any(isinstance(x, Iterator) and not isinstance(x, io.IOBase) for x in leaves):
            give_up("a statement that prints or records uses an iterator")
        branches.freeze_kept(lessons, tuple(given.get(name) for name in _kept(self.source)))

        def afresh(x: Any) -> Any:
            """Each step would make its own."""
            return Later(np.copy, x) if type(x) is np.ndarray and not watch.may_read(x, None) else x

        rebuilt = taken_apart(mapped(afresh, values), tracers)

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
