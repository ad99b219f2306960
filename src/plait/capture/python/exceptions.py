"""`try`: each point where its body may raise becomes a branch, with the handlers on the failing path.

The rest of the body is the other path. That is not possible from inside a run-time loop or branch of the
body, so there an exception that a handler would take is refused.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from plait.capture.core import control, upward
from plait.capture.core.errors import CompileError, Failure, Raised, kept
from plait.capture.core.trace import builder, current, emit_check, refuse
from plait.capture.core.tracers import Opaque, python_number
from plait.ir.graph import INDEX, OBJECT, Value, constant_of
from plait.ir.primitives import Callee

_UNHANDLED = -1


class Handler(NamedTuple):
    kinds: Any
    run: Callable[[Raised], None]


def exception_of(raised: Raised) -> Opaque:
    """The exception as an object at run time."""
    made, failure = Value(OBJECT), raised.failure
    _emit(Callee("exception", lambda *details: [failure(*map(kept, details))]), raised.details, [made])
    return Opaque(made, Exception())


def _emit(callee: Callee, operands: Sequence[Value], outputs: list[Value]) -> None:
    builder().append_unguarded("call", operands, {"callee": callee}, outputs)


@contextlib.contextmanager
def catching(catcher: upward.Catcher | None) -> Iterator[None]:
    b = builder()
    before, b.catcher = b.catcher, catcher
    try:
        yield
    finally:
        b.catcher = before


def _position(choices: Sequence[Any], kind: type) -> int:
    if issubclass(kind, CompileError):
        return _UNHANDLED
    return next((k for k, kinds in enumerate(choices) if issubclass(kind, kinds)), _UNHANDLED)


def _usual_kind(failure: Failure, details: Sequence[Value]) -> type | None:
    """None if the type of the exception depends on its details."""
    if failure.kind is not None:
        return failure.kind
    try:
        kind = type(failure.make(*(np.zeros((), detail.dtype) for detail in details)))
    except Exception:
        return None
    return None if details and issubclass(kind, CompileError) else kind


class Catcher:
    def __init__(self, handlers: Sequence[Handler]) -> None:
        self._handlers, self._kinds = handlers, [handler.kinds for handler in handlers]
        self._outer = builder().catcher
        self._forks = contextlib.ExitStack()
        self._level = self._here()

    def run(self, body: Callable[[], None], otherwise: Callable[[], None]) -> None:
        with self._forks:
            try:
                with catching(self):
                    body()
            except Raised as raised:
                self._handle(raised)
            else:
                otherwise()

    @staticmethod
    def _here() -> Any:
        return builder().block, current().heap.depth

    def takes(self, kind: type) -> bool:
        """Whether this `try`, or one around it, has something to do with such an exception."""
        return _position(self._kinds, kind) != _UNHANDLED or (
            self._outer is not None and self._outer.takes(kind)
        )

    def can_fork(self) -> bool:
        return bool(self._level == self._here())

    def fork(self, condition: Value, failing: Callable[[], None]) -> None:
        """Go on where the condition holds. `failing` is the other path, which must raise."""
        with catching(self._outer):
            self._forks.enter_context(control.forked(condition, lambda: self._guarded(failing)))
        self._level = self._here()

    def _guarded(self, failing: Callable[[], None]) -> None:
        try:
            failing()
        except Raised as raised:
            self._handle(raised)

    def _handle(self, raised: Raised) -> None:
        cases = [functools.partial(run, raised) for run in (_raise, *(x.run for x in self._handlers))]
        if raised.kind is not None:
            cases[_position(self._kinds, raised.kind) - _UNHANDLED]()
            return
        number, failure, kinds = Value(INDEX), raised.failure, self._kinds

        def choose(*details: Any) -> list[int]:
            return [_position(kinds, type(failure.make(*details)))]

        _emit(Callee("except", choose), raised.details, [number])
        control.switch(number, cases, _UNHANDLED)

    def _refuse(self) -> NoReturn:
        refuse(
            "this may raise an exception that a `try` handles, from inside a run-time loop or branch",
            "put the `try` directly around this line, or test for the condition with `if`",
        )

    def check(self, condition: Value, failure: Failure, details: Sequence[Value]) -> None:
        """Takes the place of `emit_check`."""
        kind = _usual_kind(failure, details)
        if constant_of(condition) or (kind is not None and _position(self._kinds, kind) == _UNHANDLED):
            with catching(self._outer):
                emit_check(condition, failure, *details)
        elif self.can_fork():
            self.fork(condition, functools.partial(_raise, Raised(failure, kind, details)))
        else:
            self._refuse()

    def guard_call(self, callee: Callee, operands: Sequence[Value]) -> tuple[Callee, Sequence[Value]]:
        """A call has no results if it raises, so it is tried first. Gives the call to make then."""
        if callee.name in ("print", "raise"):
            return callee, operands
        if not self.can_fork() or callee.written:
            self._refuse()

        def attempt(*values: Any) -> list[Any]:
            try:
                return [1, callee.run(*values)]
            except Exception as exception:
                return [0, exception]

        b, succeeded, outcome = builder(), Value(INDEX), Value(OBJECT)
        _emit(
            Callee("try " + callee.name, attempt, has_effect=callee.has_effect, keeps=callee.keeps),
            operands,
            [succeeded, outcome],
        )
        raised = Raised(Failure(lambda caught: caught, b.location, is_users=True), None, [outcome])
        self.fork(b.apply("equal", succeeded, b.size(1)), functools.partial(_raise, raised))
        if callee.has_effect:
            return Callee("results of " + callee.name, lambda results: results, callee.size_count), [outcome]
        return callee, operands  # transformations must see what it computes, and from what


class Finalizer(Catcher):
    """For `finally`. Its failing paths never rejoin the others, so they can start from anywhere."""

    def __init__(self, finish: Callable[[], None]) -> None:
        def finish_and_raise(raised: Raised) -> None:
            finish()
            raise raised

        super().__init__([Handler(BaseException, finish_and_raise)])

    def can_fork(self) -> bool:
        return True

    def fork(self, condition: Value, failing: Callable[[], None]) -> None:
        with catching(self._outer), control.path():
            control.branch(python_number(condition), lambda: None, lambda: self._guarded(failing))


def _raise(raised: Raised) -> NoReturn:
    raise raised
