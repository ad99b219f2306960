"""Runs the frames of functions that cannot be compiled whole, and finds out which statements are Python's."""

from __future__ import annotations

import ast
import contextlib
import functools
import itertools
import operator
import threading
import time
import types
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from plait.capture.core.budget import Patience
from plait.capture.core.errors import CompileError, LeftCompiledRange, LostIdentity, Printed
from plait.capture.core.heap import UNBOUND
from plait.capture.core.libraries import is_users_file
from plait.capture.library import warning_filters
from plait.capture.library.undoing import not_printing_again
from plait.capture.program import Captured, compiling, location_of
from plait.capture.python.outlines import BelongsInPython
from plait.capture.python.variables import assigned
from plait.dispatch.exactness import is_exact
from plait.dispatch.frames import callees, driver, savings
from plait.dispatch.frames.outlining import Cutter, Piece, may_work
from plait.dispatch.frames.script import Loop, Script, script_of
from plait.dispatch.pipeline import Options
from plait.dispatch.racing import LONGEST_IDLE_SECONDS
from plait.dispatch.selection import Selector
from plait.dispatch.variants import Variant

_MOST_OUTLINES = 64
_MOST_VISITS_UNASKED = 64
_MOST_COMPILES = 12  # of a piece, before Python runs it


class _Refusal(NamedTuple):
    error: CompileError
    printed: Printed | None = None


class _TooLittle(BelongsInPython):
    """Entering compiled code would take longer."""


class _TooSmall(_TooLittle):
    """With these sizes."""


def _objection(captured: Captured, runs_once: bool = False) -> CompileError | None:
    if captured.error:
        return captured.error
    if not savings.has_work(captured):
        return _TooLittle("it has no loop and no array")
    if savings.repays(captured, runs_once):
        cause = "Python may go on to loop over this set, and only it knows the order"
        return (place := captured.reorders_set_at) and CompileError(
            cause, "keep the set in compiled code", place
        )
    return (
        _TooSmall("its arrays are small")
        if savings.grows_with_sizes(captured)
        else _TooLittle("it has little to do")
    )


class _Part(Selector):
    """Compiled code that a frame enters."""

    is_inexact = False

    def accepted(self, captured: Captured, options: Options) -> Variant:
        assert captured.graph is not None
        is_on_cpu = options.for_arrays_on(captured.outside.device).is_for_cpu
        self.is_inexact |= not (is_on_cpu and is_exact(captured.graph))
        return super().accepted(captured, options)


class _Compiled(_Part):
    """A piece. It gives a `_Refusal` in place of falling back."""

    def __init__(self, piece: Piece, options: Options, plan: _Plan, first: ast.stmt) -> None:
        super().__init__(options, plan.python.patience)
        self.piece = piece
        self.last_refusal: CompileError | None = None
        self.function: types.FunctionType | None = None
        """Unless each frame needs its own, for its cells."""
        script, self.inputs = plan.script, [plan.position[x] for x in piece.inputs]
        self.exits = {
            address: [(k + 1, plan.position[x]) for k, x in enumerate(piece.outputs) if x in live]
            for address, live in piece.exits.items()
        }
        # What a loop changes is sure to differ next time, so it is never made a constant.
        loops = [x for x in (first, *script.around(first)) if isinstance(x, Loop)]
        changing, self.runs_once = assigned(loops), not loops
        varying = (x for x in piece.inputs if x in changing or x.startswith(".count"))
        self.history.seen |= {x: [-(2**63) - k] for k, x in enumerate(varying, start=1)}

    def objection(self, captured: Captured) -> CompileError | None:
        if self.history.compiles > _MOST_COMPILES:
            return _TooLittle("what it is given keeps changing")
        return _objection(captured, self.runs_once)

    def fall_back(
        self, error: CompileError, callee: Any, args: Any, kwargs: Any, printed: Printed | None = None
    ) -> Any:
        return _Refusal(error, printed)


class _Plan:
    """What is known of one function's code."""

    def __init__(self, script: Script, python: Python, options: Options) -> None:
        self.script, self.python, self.options = script, python, options
        self.driver = driver.driver_of(script)
        self.interpreted: set[ast.stmt] = set()
        self.opens = [may_work(x) for x in script.statements]
        """Where a piece may start."""
        self.pieces: dict[int, _Compiled | None] = {}
        """By address. That of the rest of a loop is inverted."""
        holder = next(x for x in self.driver.co_consts if isinstance(x, types.CodeType))
        self.position = {self.unmangled(x): k for k, x in enumerate(holder.co_freevars)}
        """Of each variable among the cells."""
        helpers = {driver.OPENS: self.opens, driver.CALLEE: python.callee, driver.COUNTED: driver.counted}
        helpers[driver.ONCE] = functools.partial(python.callee, runs_once=True)
        self.helpers = {name: types.CellType(x) for name, x in (helpers | {driver.REST: _rest_of}).items()}

    def unmangled(self, name: str) -> str:
        return name if name in self.script.locals else name[name.index("__") :]

    def piece(self, key: int) -> _Compiled | None:
        with compiling():
            if key not in self.pieces:
                first = self.script.statements[max(key, ~key)]
                piece = Cutter(self.script, self.interpreted).piece(first, key < 0)
                self.pieces[key] = piece and self.python.kept(_Compiled(piece, self.options, self, first))
                if piece is None and key >= 0:
                    self.opens[key] = False
            return self.pieces[key]

    def blame(self, error: CompileError, among: list[ast.stmt]) -> None:
        place, unblamed = error.location.chain()[0], [x for x in among if x not in self.interpreted]
        is_here = place.file == self.script.code.co_filename
        culprit = self.script.blamed(place.line, unblamed) if is_here else None
        if isinstance(culprit, ast.Return) and len(error.location.chain()) > 1:  # the call comes before it
            culprit = self.script.blamed(place.line, (x for x in unblamed if x is not culprit)) or culprit
        self.interpreted.add(culprit or next((x for x in unblamed if isinstance(x, Loop)), among[0]))
        if not isinstance(error, BelongsInPython):
            self.python.note(error)

    def learn(self, key: int, piece: Piece, error: CompileError) -> None:
        with compiling():
            if not isinstance(error, _TooLittle):
                self.blame(error, piece.statements)
                self.pieces.pop(key, None)
                return
            self.pieces[key] = self.pieces[key] if isinstance(error, _TooSmall) else None
            has_loop = any(isinstance(x, Loop) for x in piece.statements)
            closed = piece.statements[isinstance(error, _TooSmall) : 1 if has_loop else None]
            for statement in closed * (key >= 0):
                self.opens[self.script.address[statement]] = False

    def run(self, function: types.FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        frame, own = (
            _Frame(self, function),
            dict(zip(function.__code__.co_freevars, function.__closure__ or ())),
        )
        cells = own | self.helpers | {driver.ENTER: types.CellType(frame.enter)}
        closure = tuple([cells[name] for name in self.driver.co_freevars])
        running = types.FunctionType(self.driver, function.__globals__, None, function.__defaults__, closure)
        running.__kwdefaults__ = function.__kwdefaults__
        try:
            return running(*args, **kwargs)
        finally:
            frame.leave()


def _rest_of(sequence: Any, start: int) -> Iterator[Any]:
    while start < len(sequence):
        yield sequence[start]
        start += 1


_bound_contents = operator.attrgetter("cell_contents")


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


class _Frame:
    __slots__ = ("cells", "function", "plan", "prepared", "silence", "visits")

    def __init__(self, plan: _Plan, function: types.FunctionType) -> None:
        self.plan, self.function, self.cells = plan, function, tuple[types.CellType, ...]()
        self.silence: contextlib.ExitStack | None = None
        self.prepared: dict[_Compiled, tuple[types.FunctionType, list[types.CellType]]] = {}
        """For each piece, its function and the cells of its arguments."""
        self.visits: dict[int, int] = {}
        """To each piece, since it was found too small. It is asked ever more seldom, as asking takes time."""

    def enter(self, holder: types.FunctionType) -> _Frame:
        self.cells = holder.__closure__ or ()
        return self

    def leave(self) -> None:
        self.cells = ()
        self.prepared.clear()
        if self.silence:
            self.silence.close()

    def _bound(self, compiled: _Compiled) -> Any:
        code, outer, position = compiled.piece.code, self.function, self.plan.position
        own = dict(zip(outer.__code__.co_freevars, outer.__closure__ or ()))
        closure = tuple(
            [own.get(x) or self.cells[position[self.plan.unmangled(x)]] for x in code.co_freevars]
        )
        function = types.FunctionType(code, outer.__globals__, None, None, closure)
        compiled.function = None if closure else function
        return function

    def _prepare(self, compiled: _Compiled) -> tuple[types.FunctionType, list[types.CellType]]:
        function = compiled.function
        if function is None or function.__globals__ is not self.function.__globals__:
            function = self._bound(compiled)
        return self.prepared.setdefault(compiled, (function, [self.cells[k] for k in compiled.inputs]))

    def run(self, key: int) -> int:
        """Runs a piece, and gives the address at which Python goes on."""
        plan, cells = self.plan, self.cells
        if warning_filters.in_force() != plan.python.filters and plan.python.keeps_all():
            return max(key, ~key)
        if key in self.visits:
            self.visits[key] = count = self.visits[key] + 1
            if count & count - 1 and count % _MOST_VISITS_UNASKED:
                return max(key, ~key)
        while compiled := plan.pieces.get(key) or plan.piece(key):
            function, inputs = self.prepared.get(compiled) or self._prepare(compiled)
            try:
                args = (*map(_bound_contents, inputs),)
            except ValueError:
                args = (*map(_contents, inputs),)
            result = compiled.dispatch(function, args, {})
            if type(result) is tuple:
                plan.python.entries += 1
                plan.python.inexact_entries += compiled.is_inexact
                if self.visits:
                    self.visits.pop(key, None)
                for source, k in compiled.exits[result[0]]:
                    cells[k].cell_contents = result[source]
                    if result[source] is UNBOUND:
                        del cells[k].cell_contents
                return result[0]
            if isinstance(result.error, LeftCompiledRange):  # for these values alone
                self.silence = self.silence or contextlib.ExitStack()
                self.silence.enter_context(not_printing_again(result.printed))
                plan.python.note(result.error)
                break
            is_small = isinstance(result.error, _TooSmall)
            if not is_small or result.error is not compiled.last_refusal:
                compiled.last_refusal = result.error
                plan.learn(key, compiled.piece, result.error)
            if is_small:
                self.visits.setdefault(key, 1)
                break
        return max(key, ~key)

    def laps(self, address: int, at: int, rest: Callable[[], Any] | None = None) -> Iterator[Any]:
        """Where each iteration starts. Those of a `for`, which has a `rest`, come with their items."""
        end = self.plan.script.end[self.plan.script.statements[address]]
        while address < at < end:
            yield (at, None) if rest else at
            at = self.run(~address)
        if at < end:
            yield from driver.counted(address, rest()) if rest else itertools.repeat(address)


class _Callee(_Part):
    def __init__(self, python: Python, runs_once: bool) -> None:
        super().__init__(replace(python.options, static=frozenset()), python.patience)
        self.runs_once, self.python, self.was_refused = runs_once, python, False
        """Whether the last call was. Only then does a look at the outline save time."""

    def objection(self, captured: Captured) -> CompileError | None:
        return _objection(captured, self.runs_once)

    def fall_back(
        self, error: CompileError, callee: Any, args: Any, kwargs: Any, printed: Printed | None = None
    ) -> Any:
        self.python.entries -= 1
        self.was_refused = True
        if type(error) is _TooLittle and not self.recompiles and not callees.has_loop(callee):
            self.python.give_up(callee, self.runs_once)
        with not_printing_again(printed):
            return self.python.run(error, callee, args, kwargs)

    def call(self, function: types.FunctionType, /, *args: Any, **kwargs: Any) -> Any:
        if self.history.compiles > _MOST_COMPILES:
            self.python.give_up(function)
            return function(*args, **kwargs)
        if warning_filters.in_force() != self.python.filters and self.python.keeps_all():
            return function(*args, **kwargs)
        if self.was_refused and self.python.is_idle(function, args, kwargs):
            return self.python.run_idle(function, args, kwargs)
        self.python.entries += 1
        self.python.inexact_entries += self.is_inexact
        self.was_refused = False
        return self.dispatch(function, args, kwargs)


class Python:
    """Python's share of one compiled function and of all that it calls."""

    def __init__(self, home: Any, options: Options, patience: Patience) -> None:
        self.options, self.patience, self._home = options, patience, location_of(home).file
        self.refusals: dict[Any, CompileError] = {}
        self.selectors: list[Selector] = []
        self._plans: dict[int, _Plan | None] = {}
        self._callees: tuple[dict[int, _Callee | None], ...] = {}, {}
        """For the calls in loops, and for the others."""
        self._running: set[tuple[int, int]] = set()
        self.entries = self.inexact_entries = 0
        """How often compiled code has been entered, and code whose bits may not be Python's."""
        self.needs_identities = False
        """If so, nothing is compiled: any part might copy what Python goes on to compare."""
        self.filters: list[Any] | None = None
        """The latest filters of warnings under which compiled code may run. It spares asking."""
        self._callers_errors: list[Any] = []
        self._idle: dict[int, set[Any]] = {}
        """For each function, the outlines of the calls in which nothing was worth compiling."""
        self._alive: list[types.CodeType] = []
        """These know code objects by their ids, as hashing one is slow."""

    def take_callers_filters(self) -> None:
        if warning_filters.in_force() != self.filters and not self.needs_identities:
            self.filters, self._callers_errors = (
                [*warning_filters.in_force()],
                warning_filters.making_errors(),
            )

    def keeps_all(self) -> bool:
        """Whether no part may be compiled now, as when the program has made errors of NumPy's warnings."""
        if self.needs_identities or warning_filters.making_errors() != self._callers_errors:
            self.entries += 1  # the next call may have work to compile
            return True
        self.filters = [*warning_filters.in_force()]
        return False

    def kept(self, selector: _Compiled) -> _Compiled:
        self.selectors.append(selector)
        return selector

    def note(self, error: CompileError) -> None:
        self.refusals.setdefault((error.location.file, error.location.line), error)
        if isinstance(error, LostIdentity):
            self.needs_identities, self.filters = True, None

    def give_up(self, function: types.FunctionType, only_outside_loops: bool = False) -> None:
        for known in self._callees[only_outside_loops:]:
            known[id(function.__code__)] = None

    def is_idle(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        known = self._idle.get(id(function.__code__))
        return known is not None and savings.outline_of(args, kwargs) in known

    def was_idle(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Whether the call that has just been run had nothing to compile, and nor would the same again."""
        found = callees.unbound(callee)
        return not found or self.is_idle(found[0], (*found[1:], *args), kwargs)

    def run_idle(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        start, result = time.perf_counter(), function(*args, **kwargs)
        if time.perf_counter() - start > LONGEST_IDLE_SECONDS:
            self._idle.pop(id(function.__code__), None)
        return result

    def callee(self, function: Any, runs_once: bool = False) -> Any:
        """What the frame calls in place of this."""
        kind, known = type(function), self._callees[runs_once]
        if kind is types.FunctionType and (key := id(function.__code__)) in known:
            selector = known[key]
            return function if selector is None else functools.partial(selector.call, function)
        if kind is types.BuiltinFunctionType or kind is type or not (found := callees.unbound(function)):
            return function
        key = id(found[0].__code__)
        if callees.is_a_solver(found[0]):
            return functools.partial(self._solve, function)
        if key not in known:
            is_users = is_users_file(found[0].__code__.co_filename, self._home)
            known[key] = selector = (
                _Callee(self, runs_once) if is_users and callees.is_plain(found[0]) else None
            )
            self.selectors += filter(None, [selector])
            self._alive.append(found[0].__code__)
        selector = known[key]
        return function if selector is None else functools.partial(selector.call, *found)

    def _callback(self, value: Any) -> Any:
        """A solver may look at its signature and its attributes."""
        compiled = self.callee(value) if type(value) in (types.FunctionType, types.MethodType) else value
        return value if compiled is value else functools.update_wrapper(compiled, value)

    def _solve(self, solver: Any, /, *args: Any, **kwargs: Any) -> Any:
        if "workers" in kwargs:  # its callbacks may have to be pickled
            return solver(*args, **kwargs)
        return solver(*map(self._callback, args), **{name: self._callback(x) for name, x in kwargs.items()})

    def run(self, error: CompileError, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A call that has been refused."""
        is_whole = self.needs_identities or isinstance(error, LeftCompiledRange | LostIdentity)
        if is_whole or not (found := callees.unbound(function)):
            self.note(error)
            return function(*args, **kwargs)
        plain, args = found[0], (*found[1:], *args)
        if self.is_idle(plain, args, kwargs):
            return self.run_idle(plain, args, kwargs)
        outline, entries = savings.outline_of(args, kwargs), self.entries
        result = (
            plain(*args, **kwargs)
            if isinstance(error, _TooLittle)
            else self._in_a_frame(error, plain, args, kwargs)
        )
        if self.entries == entries:
            known = self._idle.setdefault(id(plain.__code__), set())
            known.update([outline] * (len(known) < _MOST_OUTLINES))
        return result

    def _in_a_frame(
        self, error: CompileError, plain: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        key = id(plain.__code__)
        if key not in self._plans:
            with compiling():
                self._alive.append(plain.__code__)
                self.note(error)
                script = script_of(plain) if callees.is_plain(plain) else None
                self._plans[key] = plan = _Plan(script, self, self.options) if script else None
                if plan and plan.script.blamed(error.location.chain()[0].line, plan.script.statements):
                    plan.blame(error, plan.script.statements)
        plan, activation = self._plans[key], (key, threading.get_ident())
        if (
            plan is None or activation in self._running
        ):  # a recursion would run out of stack several times sooner
            self.give_up(plain)
            return plain(*args, **kwargs)
        self._running.add(activation)
        try:
            return plan.run(plain, args, kwargs)
        finally:
            self._running.discard(activation)
