"""The sequential program as one CPython function: its arguments, memory and calls back into Python."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from plait.backends.host.calls import SCALAR_WORDS
from plait.backends.host.direct_calls import emit_direct_call
from plait.backends.host.emitter import Emitter
from plait.backends.host.frame import Frame
from plait.backends.host.wraparound import emit_wraparound
from plait.backends.scalar.numbers import Number
from plait.ir import sizes
from plait.ir.dtypes import INT64
from plait.ir.graph import OBJECT
from plait.ir.machine import Machine
from plait.ir.primitives import withdrawal
from plait.llvm.builder import I8, I64, PTR, Val
from plait.loops.analysis import work
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Expr, Memory
from plait.runtime import systems

PAYLOAD = object.__basicsize__
"""Where an ndarray keeps its data pointer, and a float, a complex or a NumPy scalar keeps its value."""
COUNTER_WORDS = 4
"""The runs, nanoseconds, bytes and flops of a timed statement."""


def unpack_arguments(program: s.Program, frame: Frame) -> None:
    items: list[Any] = [array.memory if array else value for value, array in program.params]
    items += [memory for _, memory in program.constants] + [memory for memory, _ in program.results]
    unshaped = {memory for memory, shape in program.results if shape is None}
    for position, item in enumerate(items, start=1):
        argument = frame.fn.params[1].offset(PTR, position).load(PTR)
        value: Number
        if item in unshaped:
            value = argument
        elif isinstance(item, Memory):
            value = argument.offset(I8, PAYLOAD).load(PTR)
        elif item.dtype in (INT64, OBJECT.dtype):
            value = frame.fn.call("PyLong_AsLongLong", I64, argument)
        else:
            value = frame.scalar_at(argument.offset(I8, PAYLOAD), item.dtype).load()
        frame.set(item, value)
    frame.separate_arguments([array.memory for _, array in program.params if array])


def refuse_overlap(program: s.Program, frame: Frame) -> None:
    """Return 1, having done nothing, if a written argument overlaps one that it is assumed not to."""
    fn, writes = frame.fn, s.effects_of(program.body).writes
    arrays = sorted((x for _, x in program.params if x), key=lambda x: writes.isdisjoint(x.memory.regions))
    written = sum(not writes.isdisjoint(array.memory.regions) for array in arrays)
    if not written or len(arrays) < 2:
        return
    spans: list[Val] = []
    for array in arrays:
        itemsize = array.memory.dtype.itemsize
        reach = [(extent - 1) * stride * itemsize for extent, stride in zip(array.shape, array.strides)]
        start = frame.get(array.memory).convert("ptrtoint", I64)
        low = start + frame.size(sizes.total(sizes.minimum(x, 0) for x in reach))
        high = start + frame.size(sizes.total(sizes.maximum(x, 0) for x in reach) + itemsize)
        spans += [low, frame.size(sizes.product(array.shape)).eq(0).select(0, high)]
    table = frame.store_words(spans)
    sharers = defaultdict(list)
    for position, array in enumerate(arrays):
        for region in array.memory.regions:
            sharers[region].append(position)
    known = sorted({a * len(arrays) + b for x in sharers.values() for a, b in itertools.combinations(x, 2)})
    fn.module.table("known_overlaps", I64, known)
    with fn.loop(0, written) as first, fn.loop(first + 1, len(arrays)) as second:
        low, high, other_low, other_high = (
            table.offset(I64, k * 2 + end).load(I64) for k in (first, second) for end in (0, 1)
        )
        with fn.when((low < other_high) & (other_low < high), rare=True), fn.forever() as expected:
            with fn.loop(0, len(known)) as entry:
                pair = fn.symbol("known_overlaps").offset(I64, entry).load(I64)
                fn.jump_unless(pair.ne(first * len(arrays) + second), expected)
            fn.ret(fn.call("PyLong_FromLongLong", PTR, fn.index(1)))


def takes_leases(body: Iterable[s.Statement]) -> bool:
    with_calls = [x for x in body if s.Call in x.effects.kinds]
    return any(isinstance(x, s.Call) and x.callee.role == "leased" for x in s.flattened(with_calls))


class Host(Emitter):
    """Each of the `timed` statements adds to its counters, at the symbol `plait_counters`."""

    def __init__(self, frame: Frame, machine: Machine, timed: Sequence[s.Statement] = ()) -> None:
        super().__init__(frame.scope, machine)
        self.timed = {statement: position for position, statement in enumerate(timed)}
        self.hoists, self.may_hold_leases = False, frame.leases is not None

    def body(self, body: Iterable[s.Statement]) -> None:
        may_hold, pairs = self.may_hold_leases, itertools.pairwise([*body, None])
        for statement, following in pairs:
            assert statement is not None
            if emit_wraparound(self, statement, following):
                next(pairs)
                continue
            self.may_hold_leases = may_hold and takes_leases([statement])
            if may_hold and not self.may_hold_leases and self.is_long(statement):
                self.frame.give_back_leases()
            self.time(statement) if statement in self.timed else self.statement(statement)
        self.may_hold_leases = may_hold

    def is_long(self, statement: s.Statement) -> bool:
        """Threads and a GPU always count, since the wait for them may need the GIL."""
        inside = s.flattened([statement])
        is_shared = any(isinstance(x, s.Launch) or getattr(x, "is_threaded", False) for x in inside)
        return is_shared or work.likely_work(statement) > self.machine.launch_work

    def time(self, statement: s.Statement) -> None:
        fn, start = self.fn, systems.HOST.now(self.fn)
        amounts = [self.scope.size(x) for x in (work.bytes_moved(statement), work.matmul_flops(statement))]
        self.statement(statement)
        fn.module.globals["plait_counters"] = "external global i8"
        for word, amount in enumerate([fn.index(1), systems.HOST.now(fn) - start, *amounts]):
            counter = fn.symbol("plait_counters").offset(I64, self.timed[statement] * COUNTER_WORDS + word)
            counter.store(counter.load(I64) + amount)

    def sequence(self, loop: s.Loop, start: Val, stop: Val) -> None:
        frame, was_awaiting = self.frame, self.frame.awaits_pause
        frame.awaits_pause |= any(isinstance(x, s.Call) and x.callee.role == "pause" for x in loop.body)
        super().sequence(loop, start, stop)
        frame.awaits_pause = was_awaiting

    def emit_check(self, check: s.Check) -> None:
        if check.failure is not withdrawal:
            return super().emit_check(check)
        with self.fn.when(~self.scope.value(check.condition), rare=True):
            self.frame.withdraw()

    def emit_reserve(self, statement: s.Reserve) -> None:
        self.frame.reserve(statement.memory, statement.count, statement.is_first)

    def emit_capacity(self, statement: s.Capacity) -> None:
        self.scope.set(statement.target, self.frame.capacity(statement.memory))

    def emit_swap(self, swap: s.Swap) -> None:
        self.frame.swap(swap.target, swap.source)
        self.scope.known.forget(swap.target.regions | swap.source.regions)

    def emit_call(self, call: s.Call) -> None:
        """The words are laid out as `calls` reads them."""
        frame, scope = self.frame, self.scope
        if call.callee.role == "result":
            ((array, memory),) = call.outputs
            assert memory is not None
            scope.set(
                memory, frame.new_result(scope.variable(memory), array.shape).offset(I8, PAYLOAD).load(PTR)
            )
            return
        if call.callee.role in ("pause", "interrupt"):
            scope.set(call.outputs[0][0], getattr(frame, call.callee.role)())
            return
        if call.callee.role in ("direct", "leased"):
            emit_direct_call(call, frame, scope)
            return
        given: list[Val] = []
        scalars: dict[int, Expr] = {}
        for operand in call.inputs:
            if isinstance(operand, Expr):
                scalars[len(given)] = operand
                given += [self.fn.index(0)] * SCALAR_WORDS
            else:
                given += [scope.variable(operand.memory), *map(scope.size, operand.shape + operand.strides)]
        block = frame.store_words(given, room=SCALAR_WORDS * len(call.outputs))
        for position, operand in scalars.items():
            frame.scalar_at(block.offset(I64, position), operand.dtype).store(scope.value(operand))
        frame.call_python(call, block)
        scope.known.forget(call.effects.writes)
        for position, (value, memory) in enumerate(call.outputs):
            word = block.offset(I64, position * SCALAR_WORDS)
            if memory is None:
                scope.set(value, frame.scalar_at(word, value.dtype).load())
            elif call.slot is not None:
                scope.set(memory, word.load(PTR))
            else:
                frame.allocate(memory, value.shape)
                length = scope.size(sizes.product(value.shape) * memory.dtype.itemsize)
                self.fn.call("memcpy", PTR, scope.variable(memory), word.load(PTR), length)
