"""Takes all of an iterator's items before the loop that uses them, where nothing can tell.

Only one generator can run in step with a loop. Any others run ahead, so they must have no effect, and the
loop must change nothing that they read.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn

from plait.capture.core.arena import Family
from plait.capture.core.errors import Failure, LeftCompiledRange, Raised
from plait.capture.core.heap import Footprint, Slot, now
from plait.capture.core.storage import Storage
from plait.capture.core.trace import builder, current, emit_check, refuse, restartable
from plait.capture.python.exceptions import Catcher, catching
from plait.capture.python.iteration import Consumer, Producer, for_each
from plait.ir import sizes
from plait.ir.graph import Block, Value, constant_of
from plait.ir.primitives import Callee

_FIX = "make a list of it first, if that is what you mean"


def _refuse(problem: str) -> NoReturn:
    refuse(f"an iterator that cannot run in step with this loop {problem}", _FIX)


class _Doubting(Catcher):
    """Python might never have asked for the item that raises, so it has to decide."""

    def __init__(self) -> None:
        super().__init__([])

    def can_fork(self) -> bool:
        return False

    def check(self, condition: Value, failure: Failure, details: Sequence[Value]) -> None:
        with catching(self._outer):
            cause = "an iterator that cannot run in step with its loop raises"
            make = restartable(lambda: LeftCompiledRange(cause, _FIX))
            emit_check(condition, Failure(make, builder().location))

    def guard_call(self, callee: Callee, operands: Sequence[Value]) -> tuple[Callee, Sequence[Value]]:
        return callee, operands


def _is_endless(op: Any) -> bool:
    count = op.attrs["count"]
    is_long = count is None or sizes.at_most(2**60, count)
    return is_long and all(constant_of(go) for go in (op.inputs[0], op.blocks[0].results[0]))


def has_effect(block: Block, changes: Collection[Slot], used: Footprint, started: int) -> bool:
    """Whether code that was captured from the time `started` can be noticed, but for its result."""
    writes = (
        isinstance(x, Family) or (isinstance(x, Storage) and (x.born < started or x.source))
        for x in used.written
    )
    return (
        any(slot.name != "an iterator" for slot in changes)
        or any(writes)
        or any(op.name == "call" and op.attrs["callee"].has_effect for op in block.walk())
    )


def ahead(take: Callable[[], Any]) -> Producer:
    """A generator of the items of what `take` gives."""

    def drive(consume: Consumer) -> None:
        trace, b = current(), builder()
        heap, start, started = trace.heap, len(b.block.ops), now()
        try:
            with heap.recording() as read, heap.undone() as changes, catching(_Doubting()):
                items = take()
        except Raised:
            _refuse("raises")
        if has_effect(block := Block(ops=b.block.ops[start:]), changes, read, started):
            _refuse("has an effect")
        if any(op.name == "loop" and _is_endless(op) for op in block.walk()):
            _refuse("never ends")
        for slot, value in changes.items():
            heap.set(slot, value)
        with heap.recording() as used:
            for_each(items, consume)
        twins = [twin for x in read if isinstance(x, Storage) for twin in (*x.overlapping, *x.choices)]
        if not used.written.isdisjoint([*read, *twins]):
            _refuse("reads what the loop changes")

    return Producer(drive)
