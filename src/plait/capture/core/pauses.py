"""Keeps a long loop in touch with the caller's objects, for Ctrl-C and for other threads' stop flags.

The program holds variables and attributes in registers. So a loop that changes them, or that may end on one,
starts each iteration with a `pause`, which costs a subtraction and is due ten times a second. Then Python's
signal handlers run, changes are written back, and the flags in the loop's exit tests are read again.
"""

from __future__ import annotations

import contextlib
import enum
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from plait.capture.core import operands as ops
from plait.capture.core.errors import CompileError, Failure
from plait.capture.core.heap import Cell, Slot
from plait.capture.core.trace import builder, current, emit_check, only_if
from plait.capture.core.tracers import PYTHON_DTYPES, Scalar, python_number
from plait.ir import primitives, sizes
from plait.ir.dtypes import BOOL
from plait.ir.graph import INDEX, OBJECT, Block, Location, Op, Type, Value
from plait.ir.primitives import Callee

_PAUSE = Callee("pause", lambda: [0], has_effect=True, role="pause")
_INTERRUPT = Callee("interrupt", list, has_effect=True, role="interrupt")
_BRIEF_WORK = 2**22
_EMPTY = object()  # the key for whether a container is empty

Flags = dict[tuple[Slot, Any], type | None]
"""Each is a variable, or a container and a key in it. One without a type is a constant of the program."""
Branch = Callable[[Any, Callable[[], Any], Callable[[], Any]], Any]


class ExitTests:
    def __init__(self) -> None:
        self.flags: dict[Location, Flags] = defaultdict(dict)
        """Those of each loop."""
        self.loop: Location | None = None
        self._read: dict[tuple[Slot, Any], Any] | None = None

    @contextlib.contextmanager
    def noting(self, outcome: list[Any]) -> Iterator[None]:
        """A test may be waiting for another thread if it is a flag itself, or nothing else can change it."""
        outer, self._read = self._read, {}
        try:
            yield
            for flag, value in self._read.items() if self.loop and outcome else ():
                is_settled, flags = type(outcome[0]) is bool, self.flags[self.loop]  # type: ignore[index]
                if not isinstance(value, int | Scalar) or isinstance(value, enum.Enum):
                    flags.update({flag: None} if is_settled else {})
                elif is_settled or outcome[0].value is getattr(value, "value", None):
                    flags[flag] = int if type(value) is int else bool
        finally:
            self._read = outer

    def note_read(self, slot: Slot | None, key: Any, value: Any) -> None:
        targets = current().outside.targets
        if self._read is None or slot is None or slot not in targets:
            return
        is_traced_bool = isinstance(value, Scalar) and value.weak and value.dtype == BOOL
        is_label = value is None or isinstance(value, str | enum.Enum)
        if is_traced_bool or is_label or type(value) is bool or (type(value) is int and value in (0, 1)):
            self._read[slot, key] = value
        elif (
            type(value) in (list, dict, set)
            and not value
            and (own := current().heap.slot_of(value)) in targets
        ):
            self._read[own, _EMPTY] = value


def exit_tests() -> ExitTests:
    return current().part(ExitTests)


def _call(callee: Callee, operands: list[Value], output: Type) -> Value:
    return builder().append_unguarded("call", operands, {"callee": callee}, [Value(output)]).output


def _read_again(slot: Slot, key: Any, kind: type) -> None:
    trace = current()
    own = slot.value if isinstance(slot, Cell) else slot.container[key]
    operands = [trace.outside.object(trace.outside.mirror(slot)), ops.value_of(own, PYTHON_DTYPES[kind])]
    callee = Callee(
        "read a flag", lambda mirror, own: [kind(mirror.news(key, own))], has_effect=True, role="rare"
    )
    value = python_number(_call(callee, operands, Type(PYTHON_DTYPES[kind])))
    if isinstance(slot, Cell):
        trace.heap.set(slot, value)
    else:
        trace.heap.will_change(slot)
        slot.container[key] = value


def _require_unchanged(slot: Slot, key: Any) -> None:
    trace, location = current(), builder().location

    def look(mirror: Any) -> list[bool]:
        return [
            bool(mirror.target) == bool(mirror.known) if key is _EMPTY else mirror.news(key, _EMPTY) is _EMPTY
        ]

    callee = Callee("read a flag", look, has_effect=True, role="rare")
    is_unchanged = _call(callee, [trace.outside.object(trace.outside.mirror(slot))], Type(BOOL))
    cause = "another thread has changed a value that this loop's exit test was compiled for"
    failure = Failure(
        lambda: CompileError(cause, "stop the loop with a bool", location), location, is_users=True
    )
    b = builder()
    catcher, b.catcher = b.catcher, None
    emit_check(is_unchanged, failure)
    b.catcher = catcher


def _raise_interrupt(is_interrupted: Value) -> None:
    b = builder()
    failure = Failure(lambda caught: caught, b.location, is_users=True, kind=KeyboardInterrupt)
    (exception,) = b.branch(
        is_interrupted, lambda: [_call(_INTERRUPT, [], OBJECT)], lambda: [current().outside.object("None")]
    )
    emit_check(b.apply("invert", is_interrupted), failure, exception)


def _largest(size: sizes.Size) -> int:
    return int(sizes.interval(size)[1])


def _most_work(block: Block) -> int:
    def of(op: Op) -> int:
        count = op.attrs["count"] if op.name == "loop" else 1
        elements = (_largest(sizes.product(x.shape)) for x in op.outputs if not x.is_buffer)
        runs = _BRIEF_WORK if count is None else _largest(count)
        return max(elements, default=1) + runs * sum(map(_most_work, op.blocks))

    return sum(map(of, block.ops))


class Watch:
    """Decides, over the rounds in which one loop is captured, whether it pauses."""

    def __init__(self, count: sizes.Size | None, branch: Branch) -> None:
        trace, b = current(), builder()
        self._count, self._branch, self._location = count, branch, b.location
        # The loops of a derivative may run twice.
        self._is_possible = not (
            trace.differentiating or trace.has_direct_code or trace.outside.sharding or trace.rules_in_use
        )
        self._is_outermost = not b.loops_since(b.program)
        self._is_handled = self._is_outermost and b.catcher is not None and b.catcher.takes(KeyboardInterrupt)
        self._pauses = self._is_long = False
        self._flags: Flags = {}
        self._interrupted = Cell("whether the loop was interrupted", False)

    def iteration(self, body: Callable[[], Any]) -> Any:
        """Gives what the body does: whether to go on."""
        tests = exit_tests()
        outer, tests.loop = tests.loop, self._location
        try:
            return self._paused(body) if self._pauses else body()
        finally:
            tests.loop = outer

    def _paused(self, body: Callable[[], Any]) -> Any:
        b, trace = builder(), current()
        state = _call(_PAUSE, [], INDEX)
        is_due, is_interrupted = (
            b.apply("equal", state, b.size(x)) for x in (primitives.DUE, primitives.INTERRUPTED)
        )

        def keep_in_touch() -> None:
            for (slot, key), kind in self._flags.items():
                if kind:
                    _read_again(slot, key, kind)
                else:
                    _require_unchanged(slot, key)
            if not any(getattr(slot, "rewrites", None) for slot in trace.heap.changed_externals):
                trace.language.before_failing()  # a long list that is rewritten would take too long

        self._branch(python_number(is_due), keep_in_touch, lambda: None)
        if not self._is_handled:
            only_if(is_interrupted, lambda: self._leave(b.constant(True)))
            return body()
        trace.heap.set(self._interrupted, python_number(is_interrupted))
        return self._branch(python_number(is_interrupted), lambda: False, body)

    def _leave(self, is_interrupted: Value) -> None:
        b = builder()
        catcher, b.catcher = b.catcher, None
        _raise_interrupt(is_interrupted)
        b.catcher = catcher

    def is_settled(self, changed: Iterable[Slot], body: Block) -> bool:
        trace = current()
        flags = dict(exit_tests().flags[self._location]) if trace.watches_flags else {}
        if not self._is_possible or not (flags or self._is_handled or trace.heap.changed_externals):
            return True
        self._is_long = self._count is None or _largest(self._count) * _most_work(body) > _BRIEF_WORK
        is_needed = bool(flags) or self._is_handled or any(slot.born == 0 for slot in changed)
        before = self._pauses, self._flags
        if self._is_long and is_needed:
            self._pauses, self._flags = True, flags
            trace.has_flags |= bool(flags)
        return before == (self._pauses, self._flags)

    def before_loop(self) -> None:
        if self._is_long and self._is_outermost and not self._pauses:
            current().language.before_failing()  # it may be interrupted

    def after_loop(self) -> None:
        if self._interrupted.value is not False:
            _raise_interrupt(self._interrupted.value.value)
