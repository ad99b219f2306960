"""A step is traced as it is. If that is refused, the user's functions are rewritten for another trace."""

from __future__ import annotations

import contextlib
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from plait.api.adapting.lessons import ControlFlow, Lessons
from plait.capture.core import direct, tracers, watching
from plait.capture.core.errors import CompileError, NeedsUnrolling
from plait.capture.core.trace import builder, current, is_capturing, refuse
from plait.capture.core.watching import Watch
from plait.capture.program import LOCK

_SHOWN = "the value of a tensor is shown, but it is known only at run time"
_UNSTEADY = ", and the step both changes and reads a Python object"
_KEEP_IN_VARIABLES = "keep what changes in the framework's variables, or use its own operations on this line"
_RUN_BEFORE_TRACING = ("build", "__init__")


def _is_users(namespace: dict[str, Any]) -> bool:
    package = str(namespace.get("__name__")).partition(".")[0]
    return not watching.is_installed(package) and package not in direct.packages()


@contextlib.contextmanager
def _refusing(*methods: str) -> Iterator[None]:
    """The user's code would take what these give for a value."""

    def notice(name: str) -> None:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals is vars(tracers):
            frame = frame.f_back
        if name in methods and _is_users(frame.f_globals):
            current().note_line()
            refuse(_SHOWN, "make text in the statement that prints it")

    current().on_looking = notice
    try:
        yield
    finally:
        current().on_looking = None


@contextlib.contextmanager
def _rewritten(functions: list[types.FunctionType], lessons: Lessons) -> Iterator[None]:
    from plait.api.adapting.rewriting import rewritten  # few steps need it

    with contextlib.ExitStack() as restoring:
        for function in functions:
            if (code := rewritten(function, lessons)) is not None:
                restoring.callback(setattr, function, "__code__", function.__code__)
                function.__code__ = code
        yield


def is_adapting() -> bool:
    """Whether the trace is of rewritten code, which can go on with a tracer in place of an array."""
    return is_capturing() and current().part(_Progress).is_adapting


class _Progress:
    is_adapting = False


class Adapted(direct.Direct):
    def __init__(self, function: Callable[..., Any], native: ControlFlow) -> None:
        super().__init__(function)
        self._lessons = Lessons(native)

    def has_disturbed_itself(self) -> bool:
        """After a call: whether its deferred statements have changed something that it was compiled with."""
        watch, self._lessons.disturbed = self._lessons.disturbed, None
        if watch is None or watch.is_unchanged():
            return False
        with LOCK:  # another thread's trace may have had the functions rewritten
            return not watch.is_unchanged()

    def trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            with _refusing("repr", "item", "tolist"), builder().provisional():
                return super().trace(args, kwargs)
        except CompileError as error:
            first = direct.original(error)
        (reached := direct.watch_of()).take_back()
        if first.cause != _SHOWN and not isinstance(first, NeedsUnrolling):
            raise first
        try:
            return self._trace_rewritten(reached, first, args, kwargs)
        except Exception as error:
            # Any other error may be due to the rewriting. If it is not, running eagerly will show it.
            last = direct.original(error) if isinstance(error, CompileError) else first
        direct.replace_watch(reached)
        if first.cause != _SHOWN:
            raise last
        try:
            return super().trace(args, kwargs)  # it can do without: it then shows a tracer, once
        except CompileError:
            reached.take_back()
            raise

    def _trace_rewritten(self, reached: Watch, first: CompileError, args: Any, kwargs: Any) -> Any:
        lessons, progress = self._lessons, current().part(_Progress)
        functions = [
            x
            for x in reached.functions()
            if _is_users(x.__globals__) and x.__name__ not in _RUN_BEFORE_TRACING
        ]
        while True:
            known, progress.is_adapting = len(lessons.sites), True
            try:
                with _rewritten(functions, lessons), _refusing("repr"), builder().provisional():
                    direct.replace_watch(watch := direct.new_watch())
                    result = super().trace(args, kwargs)
                    if not self._is_steady(reached, watch):
                        raise CompileError(first.cause + _UNSTEADY, _KEEP_IN_VARIABLES, first.location)
                    return result
            except Exception:
                reached.take_back()
                if len(lessons.sites) == known:
                    raise
            finally:
                lessons.writes, lessons.frozen, lessons.copied = [], [], []
                progress.is_adapting = False

    def _is_steady(self, reached: Watch, watch: Watch) -> bool:
        """Code that needs values is written to run at every step, so its Python state must keep moving."""
        are_apart = (reached.may_read(*x) and not watch.may_read(*x) for x in self._lessons.writes)
        return all(are_apart) and not any(x.has_changes() for x in (watch, *self._lessons.frozen))
