"""Keeps a long loop in touch with the caller's objects, for Ctrl-C and for other threads' stop flags.

The program holds variables and attributes in registers. So an outermost loop starts each iteration with a
`pause`, which costs a subtraction and is due ten times a second. Then Python's signal handlers run, and the
flags in the loop's exit tests are read again. If a handler raises, the objects are written back first.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from plait.capture.heap import Cell, Slot
from plait.capture.trace import builder, current, only_if
from plait.capture.tracers import PYTHON_DTYPES, python_number
from plait.ir import primitives, sizes
from plait.ir.graph import INDEX, Block, Location, Op, Type, Value
from plait.ir.primitives import Callee

_PAUSE = Callee("pause", lambda: [0], has_effect=True, role="pause")
_RESUME = Callee("interrupt", list, has_effect=True, role="resume")
_BRIEF_WORK = 2**22

Flag = tuple[Slot, Any]
"""A variable, or a container and a key in it."""


class Pauses:
    def __init__(self) -> None:
        self.flags: dict[Flag, type] = {}
        """Those that the exit tests of the current loop read."""
        self._read: dict[Flag, type] | None = None
        self._waiting: set[Location] = set()

    def is_waiting(self, count: sizes.Size | None, go: Any) -> bool:
        """Whether an inner loop is a `while` that seemed endless, before its flag became a run-time value."""
        if count is None and go is True:
            self._waiting.add(builder().location)
        return builder().location in self._waiting

    @contextlib.contextmanager
    def exit_test(self, outcome: list[Any]) -> Iterator[None]:
        """Only a test that nothing in the program can change is waiting for another thread."""
        outer, self._read = self._read, {}
        try:
            yield
            if outcome and type(outcome[0]) is bool:
                self.flags.update(self._read)
        finally:
            self._read = outer

    def note_read(self, slot: Slot | None, key: Any, value: Any) -> None:
        is_flag = type(value) is bool or (type(value) is int and value in (0, 1))
        if self._read is not None and is_flag and slot in current().outside.targets and slot is not None:
            self._read[slot, key] = type(value)


def pauses() -> Pauses:
    return current().part(Pauses)


def can_pause() -> bool:
    """Not in a derivative, whose loops may run twice."""
    trace = current()
    return not (
        trace.differentiating or trace.has_direct_code or trace.outside.sharding or trace.rules_in_use
    )


def _call(callee: Callee, operands: list[Value], *outputs: Value) -> list[Value]:
    return builder().append_unguarded("call", operands, {"callee": callee}, outputs).outputs


def _read_again(flag: Flag, kind: type) -> None:
    (slot, key), trace = flag, current()
    mirror = trace.outside.object(trace.outside.mirror(slot))
    callee = Callee("read a flag", lambda mirror: [mirror.read(key, kind)], has_effect=True, role="rare")
    value = python_number(*_call(callee, [mirror], Value(Type(PYTHON_DTYPES[kind]))))
    if isinstance(slot, Cell):
        trace.heap.set(slot, value)
    else:
        trace.heap.will_change(slot)
        slot.container[key] = value


def pause(flags: dict[Flag, type], branch: Callable[..., Any]) -> None:
    b, trace = builder(), current()
    (state,) = _call(_PAUSE, [], Value(INDEX))

    def interrupted() -> None:
        trace.before_failing()
        _call(_RESUME, [])

    def due() -> None:
        for flag, kind in flags.items():
            _read_again(flag, kind)

    only_if(b.apply("equal", state, b.size(primitives.INTERRUPTED)), interrupted)
    if flags:
        branch(python_number(b.apply("equal", state, b.size(primitives.DUE))), due, lambda: None)


def _most_work(block: Block) -> int:
    def of(op: Op) -> int:
        count = op.attrs["count"] if op.name == "loop" else 1
        elements = max(
            (sizes.product(x.shape) for x in op.outputs if not x.is_buffer), key=_largest, default=1
        )
        return _largest(elements) + (_BRIEF_WORK if count is None else _largest(count)) * sum(
            map(_most_work, op.blocks)
        )

    return sum(map(of, block.ops))


def _largest(size: sizes.Size) -> int:
    return int(sizes.interval(size)[1])


def may_be_long(count: sizes.Size | None, body: Block) -> bool:
    return count is None or _largest(count) * _most_work(body) > _BRIEF_WORK
