"""How capture stops, and how the exceptions of a compiled program name the user's line."""

from __future__ import annotations

import ast
import copy
import functools
import traceback
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.capture.core.libraries import is_users_file
from plait.ir.graph import NOWHERE, OBJECT, Location, Value

DEFAULT_FIX = "move it out of the compiled function"
_PLAIN_EXCEPTIONS = (ValueError, IndexError, TypeError, OverflowError, ZeroDivisionError, MemoryError)


Printed = Mapping[Any, int]
"""How many records have gone to each logger and, under None, how many pieces of text to `sys.stdout`."""
UNKNOWN_KEY = "the key is not in the dict"
"""What a `KeyError` holds in place of a run-time number."""


class CompileError(Exception):
    """A function cannot be compiled. It names the line, the cause and the fix."""

    __module__ = "plait"
    is_on_one_path = False
    """Whether it lies in a run-time branch, which a call may not take."""

    def __init__(self, cause: str, fix: str = DEFAULT_FIX, location: Location = NOWHERE) -> None:
        super().__init__(cause, fix, location)
        self.cause, self.fix, self.location = cause, fix, location

    @property
    def identity(self) -> Any:
        """It is the same in another capture."""
        return self.cause, *(place[:2] for place in self.location.chain())

    def __str__(self) -> str:
        chain = self.location.chain()
        users = [x for x in chain if is_users_file(x.file, chain[0].file)] or chain
        *callers, place = users[-1].chain()
        inside, cause = chain[len(callers) + 1 :], self.cause
        if is_deep := bool(inside) and isinstance(self, Unsupported):
            cause = f"`{inside[0].function.removesuffix('.__init__')}` cannot be compiled"
        lines = [f"{place}: {cause}" if place != NOWHERE else cause]
        lines += [f"    {place.text}"] if place.text else []
        if is_deep:
            lines.append(f"  since, at {inside[-1]}, {self.cause}")
        elif inside:
            lines.append(f"  which calls {inside[0].function}, and is refused at {inside[-1]}")
        lines += [f"  called from {caller} in {caller.function}" for caller in reversed(callers)]
        lines = list(dict.fromkeys(lines))  # as a recursion repeats them
        return "\n".join([*lines, f"  Fix: {self.fix}."])


class NeedsUnrolling(CompileError):
    """Something that must be known while compiling is a run-time value. Unrolling a loop may fix that."""


class Unsupported(CompileError):
    """No other way of capturing the function changes this, if its line is reached."""


class LostIdentity(Unsupported):
    """Nor can Python tell which things are one, once compiled code has copied them."""


class LeftCompiledRange(CompileError):
    """At run time, a value did something that its compiled type cannot: an int outgrew 64 bits, say."""

    printed: Printed | None = None
    """If the call's effects have been taken back, what it had written."""


class Raised(BaseException):
    """The captured program raises here. It is not an `Exception`, so no handler on the way takes it."""

    def __init__(
        self, failure: Failure, kind: type[BaseException] | None, details: Sequence[Value] = ()
    ) -> None:
        self.failure, self.kind, self.details = failure, kind, details


class PathEnded(BaseException):
    """Every way to this point of the program has raised already."""


@dataclass(frozen=True, eq=False)
class Failure:
    """Makes the exception of a failed check, pointing at the user's code."""

    make: Callable[..., BaseException]
    location: Location
    is_users: bool = False
    """The message of an exception that the user raised is left as it is."""
    kind: type[BaseException] | None = None
    """The type of the exception, if that is known without making it."""

    def __call__(self, *details: Any) -> BaseException:
        return located(self.make(*details), self.location, self.is_users)


def kept(operand: Any) -> Any:
    """An operand is memory that native code reuses, so whatever outlives the call must have a copy."""
    return operand.copy("K") if type(operand) is np.ndarray else operand


def from_operands(failure: Failure, details: Sequence[Value]) -> Callable[..., BaseException]:
    """For a call at run time. An array that travels as an object is the caller's own, and needs no copy."""
    are_objects = [x.type == OBJECT for x in details]
    return lambda *given: failure(*(x if is_object else kept(x) for x, is_object in zip(given, are_objects)))


def copier(exception: BaseException) -> Callable[[], BaseException]:
    exception.__traceback__ = None  # its frames would keep the whole capture alive
    return lambda: copy.copy(exception)


def forget_frames(error: BaseException | None) -> None:
    """For an error that is kept, as its frames would keep the call's arguments alive."""
    while error is not None:
        if not isinstance(error, CompileError) and error.__traceback__ is not None:
            error.add_note("".join(traceback.format_tb(error.__traceback__, limit=-4)))
        if isinstance(error, AttributeError):
            error.obj = None
        error.__traceback__ = error.__context__ = None
        error = error.__cause__


def located(exception: BaseException, location: Location, is_users: bool = False) -> BaseException:
    if isinstance(exception, CompileError):
        exception.location = location
    elif location == NOWHERE:
        return exception
    elif not is_users and type(exception) in _PLAIN_EXCEPTIONS and [*map(type, exception.args)] == [str]:
        exception.args = (f"{str(exception.args[0]).rstrip()} (at {location})",)
    chain = exception.__traceback__
    for place in reversed(location.chain()):
        if place != NOWHERE:
            frame = _frame_at(place)
            chain = types.TracebackType(chain, frame, frame.f_lasti, place.line)
    return exception.with_traceback(chain)


@functools.lru_cache(maxsize=1024)
def _failing_code(file: str, line: int, function: str) -> types.CodeType:
    tree = ast.parse("1 / 0")
    for node in ast.walk(tree):
        node.lineno = node.end_lineno = line  # type: ignore[attr-defined]
        node.col_offset = node.end_col_offset = -1  # type: ignore[attr-defined]
    return compile(tree, file, "exec").replace(co_name=function)


def _frame_at(place: Location) -> types.FrameType:
    """A finished frame that a traceback shows as the user's line."""
    try:
        exec(_failing_code(place.file, place.line, place.function), {})
    except ZeroDivisionError as error:
        assert error.__traceback__ is not None and error.__traceback__.tb_next is not None
        return error.__traceback__.tb_next.tb_frame
    raise AssertionError
