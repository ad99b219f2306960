"""Captures one call of a function."""

from __future__ import annotations

import functools
import gc
import importlib
import inspect
import pkgutil
import sys
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from plait.capture import numpy, python
from plait.capture.core import control, direct, libraries
from plait.capture.core.arena import Arena, Knowledge, Need, arena
from plait.capture.core.budget import MOST_EXPRESSIONS, Budget, OverBudget, Patience
from plait.capture.core.errors import CompileError, LostIdentity, Unsupported
from plait.capture.core.guards import History, Restart
from plait.capture.core.merged_orders import MergedOrders
from plait.capture.core.objects import Wrapper
from plait.capture.core.outside import Outside
from plait.capture.core.peeking import Peeker
from plait.capture.core.rebuilding import Rebuilder
from plait.capture.core.trace import Trace
from plait.capture.core.upward import Language
from plait.capture.library import float_errors, library_calls
from plait.capture.library.held_arrays import shares
from plait.capture.python import calls, library_source, methods, sourceless
from plait.capture.python.asides import NAME, UsesAside, finish_asides
from plait.capture.python.setting_aside import parts_of
from plait.capture.python.stored import importing, making
from plait.capture.rules import sites
from plait.ir import dtypes, memos
from plait.ir.graph import NOWHERE, Block, Location
from plait.runtime import stack, systems
from plait.runtime.gpu.names import DeviceError

for _package in (numpy, python):  # each module registers its own functions
    for _module in pkgutil.iter_modules(_package.__path__):
        if _module.name not in ("special", "scipy_matrices"):
            importlib.import_module(f"{_package.__name__}.{_module.name}")

LOCK = threading.RLock()
"""Held while compiling. It is nearly all Python, so threads would gain nothing by overlapping."""
_LANGUAGE = Language(
    functools.partial(direct.call_on_values, calls.call),
    sites.intercept,
    methods.call_method,
    library_calls.call_library,
    sourceless.Routed,
    sourceless.exposed,
    library_calls.write_back_now,
    lambda: arena().blame_copies(),
    lambda: arena().blame_held_arrays(),
    making.stored_copy,
    importing.imported,
)
_MOST_ASIDES, _MOST_DEFERRED = 64, 6
_OBJECTS_OF_A_LONG_COMPILE = 50_000
_PYTHON_FRAMES = 6000  # capture takes a few dozen for each call of the user's


@dataclass
class Captured:
    """A graph, or an `error`. `lines` build `result` from its results, and update the caller's objects."""

    outside: Outside
    graph: Block | None = None
    lines: tuple[str, ...] = ()
    result: str = "None"
    error: CompileError | None = None
    notes: Sequence[tuple[str, Location]] = ()
    written_back: int = 0
    """How many of the caller's objects `lines` update."""
    has_stubs: bool = False
    reorders_set_at: Location | None = None
    may_outgrow: bool = False
    will_outgrow: bool = False
    """These three are as on `Trace`."""
    resident_results: frozenset[int] = frozenset()
    """Those that stay on the GPU that the arguments are on."""
    guards_on_arguments: int = 0
    """How many steps of the guards were made before the function was entered."""
    tells_order: bool = False
    """Whether the order of some array in memory can change what the program does."""
    expressions: int = 0
    """How many were followed."""
    asides: Sequence[CompileError] = ()
    """Why Python runs each statement that it does."""


def _tidy_up() -> None:
    """After a long compile, or the program's first run would add to the compiler's peak."""
    if gc.get_count()[0] > _OBJECTS_OF_A_LONG_COMPILE:
        memos.forget()
        gc.collect(1)
        systems.HOST.return_memory()


@contextmanager
def compiling() -> Iterator[None]:
    with LOCK:
        limit, was_collecting = sys.getrecursionlimit(), gc.isenabled()
        sys.setrecursionlimit(limit + _PYTHON_FRAMES)
        gc.disable()  # it would keep scanning the graph, which lives until the end
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)
            if was_collecting:
                try:
                    _tidy_up()
                finally:
                    gc.enable()


def location_of(function: Any) -> Location:
    while isinstance(function := inspect.unwrap(function), Wrapper | functools.partial):
        function = function.function if isinstance(function, Wrapper) else function.func
    code = getattr(function if inspect.isroutine(function) else type(function).__call__, "__code__", None)
    return NOWHERE if code is None else Location(code.co_filename, code.co_firstlineno, code.co_qualname)


def _positional_names(function: Any, count: int) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        parameters = ()  # type: ignore[assignment]
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names[:count] + [f"argument {position}" for position in range(len(names), count)]


def _capture(
    trace: Trace,
    outside: Outside,
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    static: Collection[str | int],
) -> Captured:
    captured = Captured(outside, trace.builder.program, notes=trace.notes)
    keywords = f"[*kwargs] == {list(kwargs)}" if kwargs else "not kwargs"
    outside.guards.require(f"len(args) == {len(args)} and {keywords}", "it was called with other arguments")
    try:
        with trace.active(), control.path():
            float_errors.adopt_callers_modes()
            target = outside.take(function, "function", "the function")
            named = enumerate(zip(_positional_names(function, len(args)), args))
            given = tuple(
                outside.take(x, f"args[{k}]", name, name in static or k in static) for k, (name, x) in named
            )
            by_name = {k: outside.take(x, f"kwargs[{k!r}]", k, k in static) for k, x in kwargs.items()}
            captured.guards_on_arguments = len(outside.guards.steps)
            result = calls.call(target, given, by_name)
            shares().before_use()
            finish_asides()
            rebuilder = Rebuilder(True, [result, *(slot.value for slot in trace.heap.changed_externals)])
            captured.result = rebuilder.expression(result)
            rebuilder.write_back()
            captured.lines, trace.builder.program.results = tuple(rebuilder.lines), rebuilder.values
            captured.resident_results = rebuilder.arrays() if outside.device else frozenset()
        with trace.active():
            outside.finish()
            arena().reuse_memory()
            shares().prune(trace.builder.program)
        captured.has_stubs, captured.may_outgrow = trace.has_stubs, trace.may_outgrow
        captured.will_outgrow, captured.tells_order = trace.will_outgrow, trace.part(MergedOrders).is_told
        captured.reorders_set_at = trace.part(Arena).reordered
        captured.expressions = trace.budget.expressions
        captured.written_back = len(trace.heap.written_back) if captured.lines else 0
    except (Restart, DeviceError):
        raise
    except Exception as error:
        if error is trace.direct_error and not isinstance(error, CompileError):
            raise
        if not isinstance(error, CompileError):
            cause = f"Plait could not follow this ({type(error).__name__}: {error})"
            wrapped = CompileError(
                cause, "write it another way, or move it out of the compiled function", trace.builder.location
            )
            wrapped.__cause__, error = error, wrapped
        if error.location == NOWHERE:
            is_here = isinstance(error, OverBudget) and trace.builder.location != NOWHERE
            home = location_of(function)
            if args and libraries.is_plaits_file(home.file):  # it transforms its first argument
                home = location_of(args[0])
            error.location = trace.builder.location if is_here else trace.last_line or home
        return Captured(
            outside,
            error=error,
            guards_on_arguments=captured.guards_on_arguments or len(outside.guards.steps),
        )
    return captured


@dataclass(frozen=True)
class _Approach:
    """Choices that may have to be made another way, once a capture has shown what the function needs."""

    history: History | None
    assumes_large: bool = True
    grows_lists: bool = True
    fixes_extents: bool = False
    watches_flags: bool = True
    merges_orders: bool = True
    may_roll: bool = True
    knowledge: Knowledge | None = None
    """What is known about stored containers, if any may be stored."""

    def trace(self, outside: Outside, peeker: Peeker | None) -> Trace:
        trace = Trace(_LANGUAGE, outside, peeker)
        trace.grows_lists, trace.watches_flags = self.grows_lists, self.watches_flags
        outside.fixes_extents = self.fixes_extents
        trace.part(MergedOrders).may_merge = self.merges_orders
        trace.part(Arena).knowledge, trace.may_roll = self.knowledge, self.may_roll
        return trace


@stack.with_room
def capture(
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    history: History | None = None,
    static: Collection[str | int] = (),
    is_single_use: bool = False,
    lessons: dict[Any, Any] | None = None,
    allows_asides: bool = False,
    may_import: bool = True,
    patience: Patience | None = None,
    is_for_export: bool = False,
) -> Captured:
    """The most general program that can be had. What the function needs to know is made a constant.

    With `patience`, Python can run a statement that is refused, so less is tried for the sake of one.
    """
    asides: dict[tuple[str, int], CompileError] = {}
    deferred = set[Any]()
    dtypes.notice_bfloat16()
    has_frames, budgets = patience is not None, list[Budget]()

    def new_budget() -> Budget:
        if patience is not None and budgets:
            patience.wasted += budgets[-1].joins
        budgets.append(Budget() if patience is None else patience.budget())
        return budgets[-1]

    lists_read, followed, budget = set[str](), set[str](), new_budget()

    def is_final(captured: Captured) -> bool:
        """Unrolling could only show that the line is never reached."""
        return isinstance(captured.error, Unsupported) and (has_frames or allows_asides)

    def attempt(approach: _Approach) -> Captured:
        outside = Outside(approach.history, approach.assumes_large, lists_read)
        trace = approach.trace(outside, Peeker({"args": args, "kwargs": kwargs}) if is_single_use else None)
        trace.asides, trace.deferred, trace.is_for_export = asides, deferred, is_for_export
        trace.watches_flags &= not is_for_export
        trace.part(library_source.Wanted).update(followed)
        trace.budget, trace.lessons, orders = budget, lessons or {}, trace.part(MergedOrders)
        try:
            captured = _capture(trace, outside, function, args, kwargs, static)
        except Restart:
            return attempt(replace(approach, history=outside.history, assumes_large=False))
        if (known := approach.knowledge) is not None:
            asked = trace.part(Arena).needs[Need.ASKED] - known.sites if captured.error else set()
            if (asked or trace.part(Arena).is_stale) and not isinstance(captured.error, OverBudget):
                known.add(asked)
                return attempt(approach)
        if outside.sharding and outside.is_symbolic and not approach.fixes_extents:
            return attempt(replace(approach, fixes_extents=True, assumes_large=True))
        if captured.error is None and orders.has_merged and orders.is_told and not trace.has_direct_code:
            return attempt(replace(approach, merges_orders=False))
        if captured.error is None or isinstance(captured.error, OverBudget):
            return captured
        if trace.has_rolled and not isinstance(captured.error, Unsupported):
            unrolled = attempt(replace(approach, may_roll=False))
            return captured if unrolled.error else unrolled
        if trace.has_flags:  # what a flag switches on may not compile
            return attempt(replace(approach, watches_flags=False))
        if read := [x.path for x in outside.unread() if x.cause == captured.error.cause]:
            lists_read.update(read)
            return attempt(approach)
        if approach.history is not None and (
            outside.is_symbolic or outside.logs or lists_read or outside.has_varying_text
        ):
            specialised = attempt(replace(approach, history=None, assumes_large=True))
        elif (
            approach.grows_lists
            and trace.list_stores
            and not ((known and known.families) or is_final(captured))
        ):
            specialised = attempt(replace(approach, grows_lists=False, assumes_large=True))
        else:
            return captured
        return captured if specialised.error else specialised

    def with_or_without_storing() -> Captured:
        nonlocal budget
        # A capture that is out of date must not run, as one for a single use may.
        known = None if is_single_use else Knowledge(may_import)
        captured = attempt(_Approach(history, knowledge=known))
        if (
            captured.error is None
            or is_final(captured)
            or known is None
            or not (known.sites or known.families)
        ):
            return captured
        budget = new_budget()
        unrolled = attempt(_Approach(history))
        return captured if unrolled.error else unrolled

    def following_as_needed() -> Captured:
        nonlocal budget
        captured = with_or_without_storing()
        if captured.error is None or not (names := library_source.lacking_rules(captured.error) - followed):
            return captured
        followed.update(names)
        budget = new_budget()
        again = following_as_needed()
        if again.error is None or not library_source.is_inside(again.error):
            return again
        captured.error.__cause__ = again.error
        return captured

    def may_go_on() -> bool:
        """Each line that is given to Python, or left to the calls that reach it, takes several captures."""
        return allows_asides and sum(x.expressions for x in budgets) <= MOST_EXPRESSIONS

    def setting_aside() -> Captured:
        asides.clear()
        captured = first = following_as_needed()
        while allows_asides and captured.error and not captured.outside.sharding:
            if not (may_go_on() and _set_aside(captured.error, asides)):
                return replace(first, error=_root_cause(captured.error, asides))
            captured = following_as_needed()
        if asides and captured.error is None and captured.outside.has_hidden_state():
            return first  # an aside might change such an object
        captured.asides = [x for x in dict.fromkeys(asides.values()) if not isinstance(x, UsesAside)]
        return captured

    captured = first = setting_aside()
    while may_go_on() and captured.error and _defer(captured, deferred):
        budget = new_budget()
        captured = setting_aside()
    if patience is not None and captured.error:
        patience.wasted += budget.joins
    return first if captured.error else captured


def _defer(captured: Captured, deferred: set[Any]) -> bool:
    """The last resort of a transformation: only a call that reaches the line is refused."""
    error = captured.error
    if (
        error is None
        or not error.is_on_one_path
        or isinstance(error, OverBudget)
        or captured.outside.sharding
    ):
        return False
    is_new = error.identity not in deferred
    deferred.add(error.identity)
    return is_new and len(deferred) <= _MOST_DEFERRED


def _set_aside(error: CompileError, asides: dict[tuple[str, int], CompileError]) -> bool:
    """Gives Python the innermost line of the user's that it does not have yet."""
    chain = error.location.chain()
    lines = [
        y for x in reversed(chain) if libraries.is_users_file(x.file, chain[0].file) for y in parts_of(x)
    ]
    line = next((x for x in lines if x not in asides), None)
    is_hopeless = (
        isinstance(error, OverBudget | LostIdentity)
        or NAME in error.cause
        or "differentiated path" in error.cause
    )
    if line is None or is_hopeless or len(asides) >= _MOST_ASIDES:
        return False
    header = asides.get((line[0], -line[1]))
    asides[line] = header if header and header.cause == error.cause else error
    return True


def _root_cause(error: CompileError, asides: dict[tuple[str, int], CompileError]) -> CompileError:
    """What went wrong before Python was given the line."""
    if NAME in error.cause or isinstance(error, UsesAside):
        error = asides.get((error.location.file, error.location.line), error)
    while isinstance(error, UsesAside):
        error = error.origin
    return next((x for x in asides.values() if x.cause == error.cause), error)
