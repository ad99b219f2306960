"""`try`: each point where its body may raise becomes a branch, with the handlers on the failing path.

The rest of the body is the other path. Inside a run-time loop or branch of the body, the failing path notes
the exception and skips to the end of that region, after which it is raised again.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from plait.capture.core import control, libraries, upward
from plait.capture.core import operands as ops
from plait.capture.core.errors import UNKNOWN_KEY, CompileError, Failure, Raised, Unsupported, from_operands
from plait.capture.core.heap import Cell
from plait.capture.core.trace import assume, builder, current, emit_check, refuse
from plait.capture.core.tracers import Opaque, Symbolic, python_number
from plait.capture.python.stopping import making_items
from plait.ir.graph import INDEX, NOWHERE, OBJECT, Value, constant_of
from plait.ir.primitives import Callee

_UNHANDLED = -1


class Handler(NamedTuple):
    kinds: Any
    run: Callable[[Raised], None]


def exception_of(raised: Raised) -> Opaque:
    """The exception as an object at run time."""
    made, make = Value(OBJECT), from_operands(raised.failure, raised.details)
    _emit(Callee("exception", lambda *details: [make(*details)]), raised.details, [made])
    return Opaque(made, Exception())


def being_handled() -> Opaque | None:
    return exception_of(raised) if (raised := current().handled) else None


def information_of(raised: Raised) -> list[Opaque]:
    """As from `sys.exc_info`."""
    error, others = exception_of(raised), [Value(OBJECT), Value(OBJECT)]
    _emit(Callee("exception", lambda x: [type(x), x.__traceback__]), [error.value], others)
    return [Opaque(others[0], Exception), error, Opaque(others[1], object())]


@dataclass(eq=False)
class ClassOf(Symbolic):
    """The class of a caught exception. Only its name can be had."""

    error: Opaque

    def _refuse(self, *args: Any) -> NoReturn:
        refuse("the class of an exception is known only at run time", "use `isinstance`", Unsupported)

    __eq__ = __hash__ = __str__ = __format__ = __call__ = _refuse
    python_type = property(_refuse)

    def name(self) -> Opaque:
        _emit(Callee("exception", lambda x: [type(x).__name__]), [self.error.value], [text := Value(OBJECT)])
        return Opaque(text, "")


def _is_exact(held: Any) -> bool:
    """An exception is made of copies, which must not pass for the program's arrays and containers."""
    if type(held) is tuple:
        return all(map(_is_exact, held))
    is_fixed = held is None or isinstance(held, int | float | complex | str | bytes | np.number | np.bool_)
    return is_fixed and held is not UNKNOWN_KEY


def attribute_of(error: Opaque, name: str) -> Any:
    """No sample says what it is, so that is learnt from the first call that reads it, if Python cannot."""
    cause, fix = f"`{name}` of an exception is known only at run time", "use `str` of it"
    if name == "__class__":
        return ClassOf(error)
    if current().budget.has_frames or (name != "args" and hasattr(Exception, name)):
        refuse(cause, fix, Unsupported)

    def held(caught: BaseException) -> list[Any]:
        found = {"args": caught.args} | vars(caught)
        is_plain = name in found and (name == "args" or not hasattr(type(caught), name))
        return [is_plain and _is_exact(found[name]), {name: found.get(name)}]

    _emit(Callee("exception", held), [error.value], outputs := [Value(INDEX), Value(OBJECT)])
    assume(builder().apply("equal", outputs[0], builder().size(1)), cause, fix)
    holder = Opaque(outputs[1], {})
    return current().language.call_library(operator.getitem, [holder, name], {}, name=f"exception.{name}")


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
    if any(detail.type == OBJECT for detail in details):  # as an exception that has been caught is
        return None
    try:
        kind = type(failure.make(*(np.zeros((), detail.dtype) for detail in details)))
    except Exception:
        return None
    return None if details and issubclass(kind, CompileError) else kind


def has_no_frame_to_use() -> bool:
    """Otherwise Python should run a `try` or a `with`: a loop with a way out gets no vectors or threads."""
    b = builder()
    return not current().budget.has_frames or bool(b.loops_since(b.program))


def _is_numeric(callee: Callee) -> bool:
    """Whether it runs none of the user's code, as a solver does."""
    is_solver = callee.name.startswith(("scipy.optimize", "scipy.integrate", "scipy.differentiate"))
    return callee.name.startswith(("numpy.", "scipy.", "ndarray.")) and not (is_solver or callee.has_effect)


def _is_librarys(kinds: Any) -> bool:
    if isinstance(kinds, tuple):
        return any(map(_is_librarys, kinds))
    return type(kinds) is not type or libraries.is_library(libraries.package_of(kinds))


def may_handle_librarys(catcher: Any) -> bool:
    """Whether an `except` here or further out names a class of exception that NumPy or SciPy could raise."""
    if catcher is None:
        return False
    is_own = not isinstance(catcher, Finalizer) and _is_librarys(tuple(catcher._kinds))
    return is_own or may_handle_librarys(catcher._outer)


class _Pending:
    """The exception that is on its way out of some regions. It is known by a number, which is 0 for none."""

    def __init__(self) -> None:
        self.number = Cell("an exception that is being raised", 0)
        self._numbers: dict[Any, int] = {}
        self._raised: dict[int, tuple[type | None, Failure | None]] = {}

    @staticmethod
    def _box() -> Value:
        """A list for each call, since no loop can carry an object."""
        return current().outside.object("[None]")

    def note(self, raised: Raised) -> int:
        failure, kind = raised.failure, raised.kind
        is_plain = kind is not None and not raised.details and not failure.is_users
        key = (failure.location, repr(failure.make())) if is_plain else kind
        number = self._numbers.setdefault(key, len(self._numbers) + 1)
        self._raised[number] = kind, failure if is_plain else None
        if not is_plain:
            make = from_operands(failure, raised.details)

            def keep(box: list[Any], *details: Any) -> list[Any]:
                box[0] = make(*details)
                return []

            _emit(
                Callee("raise", keep, has_effect=True, keeps=(0,), role="rare"),
                [self._box(), *raised.details],
                [],
            )
        current().heap.set(self.number, number)
        return number

    def raise_again(self, number: int) -> NoReturn:
        kind, failure = self._raised[number]
        if failure is not None:
            raise Raised(failure, kind)
        take = Callee("raise", lambda box: box[:1], has_effect=True, role="rare")
        _emit(take, [self._box()], [made := Value(OBJECT)])
        raise Raised(Failure(lambda caught: caught, NOWHERE, is_users=True, kind=kind), kind, [made])


class Catcher:
    def __init__(self, handlers: Sequence[Handler]) -> None:
        self._handlers, self._kinds = handlers, [handler.kinds for handler in handlers]
        self._outer: Any = builder().catcher
        self._forks = contextlib.ExitStack()
        self._level, self._settings = self._here(), current().settings
        self._arrived: set[int] = set()
        """The numbers of the exceptions that may have left the latest region."""
        self._pending: _Pending | None = getattr(self._outer, "_pending", None)
        """None unless exceptions may leave regions."""
        if self._pending is None and type(self) is Catcher and handlers and has_no_frame_to_use():
            self._pending = _Pending()

    def run(self, body: Callable[[], None], otherwise: Callable[[], None]) -> None:
        with self._forks:
            try:
                is_stop_taken = type(self) is Catcher and _position(self._kinds, StopIteration) != _UNHANDLED
                with catching(self):
                    making_items(current().makes_items and not is_stop_taken, body)
            except Raised as raised:
                self._outside(functools.partial(self._handle, raised))
            else:
                self._outside(otherwise)
        if self._outer is not None and not isinstance(self, _Relay):
            self._outer.resume()

    def _outside(self, run: Callable[[], None]) -> None:
        """Code that lies in this one's forks, but whose exceptions belong to the `try` around it."""
        is_inside = (
            self._outer is not None and self._outer._level != self._here() and not isinstance(self, _Relay)
        )
        self._outer.contained(run, None) if is_inside else run()

    def handles(self, kind: type) -> bool:
        """As `takes`, but a `finally` does not count."""
        is_own = type(self) is Catcher and _position(self._kinds, kind) != _UNHANDLED
        return is_own or (self._outer is not None and self._outer.handles(kind))

    def contained(self, body: Callable[[], Any], on_exception: Any) -> Any:
        if self._pending is None:
            return body()
        if type(self._pending.number.value) is not int:  # a loop carries it, but ends as soon as there is one
            current().heap.set(self._pending.number, 0)
        result = Cell("the result", on_exception)
        _Relay(self._pending, self._arrived).run(lambda: current().heap.set(result, body()), lambda: None)
        return result.value

    def resume(self) -> None:
        """After a region that `contained` has been used in."""
        pending = self._pending
        if pending is None or (type(found := pending.number.value) is int and not found):
            return
        numbers = sorted(self._arrived)
        self._arrived.clear()
        current().heap.set(pending.number, 0)
        if type(found) is int:
            pending.raise_again(found)
        if not self.can_fork():
            self._refuse()
        for number in numbers:
            is_other = builder().compare("not_equal", ops.to_size(found), number)
            self.fork(is_other, functools.partial(pending.raise_again, number))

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
            self._forks.enter_context(
                control.forked(condition, lambda: self._outside(lambda: self._guarded(failing)))
            )
        self._level = self._here()

    def fork_to(self, condition: Value, statements: Callable[[], None]) -> bool:
        """As `fork`, for statements of the body that end by raising. False if a plain branch must serve."""

        def failing() -> None:
            with catching(self):
                statements()

        if can := self._pending is None and self.can_fork():
            self.fork(condition, failing)
        return can

    def _guarded(self, failing: Callable[[], None]) -> None:
        try:
            failing()
        except Raised as raised:
            self._handle(raised)

    def _handle(self, raised: Raised) -> None:
        inner, current().settings = current().settings, self._settings
        current().handled = raised
        try:
            self._choose_handler(raised)
        finally:
            current().settings = inner

    def _choose_handler(self, raised: Raised) -> None:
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

    def _is_passed_on(self, kind: type) -> bool:
        """Whether a check needs no fork here."""
        is_outers = self._pending is not None and self._outer is not None and self._outer.handles(kind)
        return _position(self._kinds, kind) == _UNHANDLED and not is_outers

    def check(self, condition: Value, failure: Failure, details: Sequence[Value]) -> None:
        """Takes the place of `emit_check`."""
        kind = _usual_kind(failure, details)
        if constant_of(condition) or (kind is not None and self._is_passed_on(kind)):
            with catching(self._outer):
                emit_check(condition, failure, *details)
        elif self.can_fork():
            self.fork(condition, functools.partial(_raise, Raised(failure, kind, details)))
        else:
            self._refuse()

    def guard_call(self, callee: Callee, operands: Sequence[Value]) -> tuple[Callee, Sequence[Value]]:
        """A call has no results if it raises, so it is tried first. Gives the call to make then."""
        if callee.name in ("print", "raise", "format"):
            return callee, operands
        is_unhandled = _is_numeric(callee) and not may_handle_librarys(self)
        if is_unhandled and not isinstance(self, Finalizer):
            with catching(outer := self._outer):
                return outer.guard_call(callee, operands) if outer else (callee, operands)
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
        kind = Exception if is_unhandled else None  # which is as good as its own, if no handler takes either
        raised = Raised(Failure(lambda caught: caught, b.location, is_users=True, kind=kind), kind, [outcome])
        self.fork(b.apply("equal", succeeded, b.size(1)), functools.partial(_raise, raised))
        if callee.has_effect or not (current().differentiating or current().outside.sharding):
            return Callee("results of " + callee.name, lambda results: results, callee.size_count), [outcome]
        return callee, operands  # a derivative must see what it computes, and from what


class _Relay(Catcher):
    """Stands for the `try` inside one of the regions of its body."""

    def __init__(self, pending: _Pending, noted: set[int]) -> None:
        super().__init__([])
        self._note, self._noted = pending.note, noted

    def _handle(self, raised: Raised) -> None:
        if raised.kind is None or self.handles(raised.kind):
            return self._noted.add(self._note(raised))
        raise raised


class Finalizer(Catcher):
    """For `finally`. Its failing paths never rejoin the others, so they can start from anywhere."""

    def __init__(self, finish: Callable[[Raised], None]) -> None:
        def finish_and_raise(raised: Raised) -> None:
            finish(raised)
            raise raised

        super().__init__([Handler(BaseException, finish_and_raise)])

    def can_fork(self) -> bool:
        return True

    def fork_to(self, condition: Value, statements: Callable[[], None]) -> bool:
        return False

    def fork(self, condition: Value, failing: Callable[[], None]) -> None:
        with catching(self._outer), control.path():
            control.branch(python_number(condition), lambda: None, lambda: self._guarded(failing))


def _raise(raised: Raised) -> NoReturn:
    raise raised
