"""What the traces of a step's rewritten functions have in common."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from plait.capture.core.trace import current, is_capturing, refuse
from plait.capture.core.watching import Watch

Tensors = list[Any]
FIX = "use the framework's own operations, variables and control flow"


class ControlFlow(NamedTuple):
    """A framework's, which takes care of its own state. Both paths, and all iterations, give like tensors."""

    cond: Callable[[Any, Callable[[], Tensors], Callable[[], Tensors]], Tensors]
    while_loop: Callable[[Callable[[Tensors], Any], Callable[[Tensors], Tensors], Tensors], Tensors]


@dataclass
class Lessons:
    native: ControlFlow
    sites: set[Any] = field(default_factory=set)
    """The statements that are not what they look: a test of a tracer, or an `update` that is traced.

    Also the draws that go ahead of a deferred statement.
    """
    definitions: dict[tuple[str, int], list[Any]] = field(default_factory=dict)
    """The source of the functions whose code has been replaced, by file and line."""
    writes: list[tuple[Any, str | None]] = field(default_factory=list)
    """What the deferred statements of this trace change: an object, or one of its attributes."""
    frozen: list[Watch] = field(default_factory=list)
    """The objects of this trace that were handed on or copied, on the premise that they change no more."""
    copied: list[Any] = field(default_factory=list)
    """The arrays and containers of this trace that have been copied, and their copies."""
    has_handlers: bool = False
    """Whether any of the functions has a `try`."""
    depth: int = 0
    """How many branches and loops on tracers are open."""
    enclosures: tuple[str, ...] = ()
    """The functions' "try" and "with" blocks that are open. At run time, none is."""
    disturbed: Watch | None = None
    """That of the program whose deferred statements have just run."""

    def learn(self, site: Any) -> NoReturn:
        self.sites.add(site)
        give_up("this line has to be traced another way")

    @contextlib.contextmanager
    def enclosing(self, kind: str) -> Iterator[None]:
        if not is_capturing():  # another thread may run the same code
            yield
            return
        self.enclosures += (kind,)
        try:
            yield
        finally:
            self.enclosures = self.enclosures[:-1]


def give_up(cause: str) -> NoReturn:
    current().note_line()
    refuse(cause, FIX)
