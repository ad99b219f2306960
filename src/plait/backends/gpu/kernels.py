"""Emits a launch as a kernel.

Outside its vector loops, every thread of a group does the same, and the first one stores. A failed check ends
its group, and the record keeps the failure of the earliest iteration. Later launches then do nothing.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from plait.backends.cpu.kernels import word_types
from plait.backends.cpu.likeness import Likeness
from plait.backends.gpu.barriers import Barrier, with_barriers
from plait.backends.gpu.dialects import dialect_of
from plait.backends.gpu.groups import Group
from plait.backends.host.calls import SCALAR_WORDS
from plait.backends.host.emitter import Emitter, most_terms
from plait.backends.host.scope import Scope, Variables
from plait.backends.host.totals import Total
from plait.backends.scalar import numbers
from plait.backends.scalar.access import Access
from plait.backends.scalar.numbers import Number
from plait.backends.scalar.operations import operate
from plait.ir import sizes
from plait.ir.dtypes import INT64, DType
from plait.ir.machine import Machine
from plait.ir.sizes import Symbol
from plait.llvm.builder import I64, PTR, Module, Type, Val
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import THREAD
from plait.runtime.gpu.twins import FAILED_LAUNCH, PIECE_BITS, PIECES, REPORT

_STEPS_BETWEEN_LOOKS = 1024
_MOST_ITERATIONS = 2 ** (63 - PIECE_BITS) - 1


def _atomic_name(op: str, dtype: DType) -> str:
    if op.startswith("bitwise_"):
        return op.removeprefix("bitwise_")
    if op == "add":
        return {"b": "or", "f": "fadd"}.get(dtype.kind, "add")
    return "u" * (dtype.kind != "i") + op[:3]


def parameter_type(part: Type) -> Type:
    """Every integer travels as 64 bits."""
    return part if part.is_float or part == PTR else I64


def detail_words(body: s.Body) -> int:
    return SCALAR_WORDS * max(
        (len(x.details) for x in s.flattened(body) if isinstance(x, s.Check)), default=0
    )


class _Kernel(Emitter):
    def __init__(
        self, scope: Scope, machine: Machine, launch: s.Launch, group: Group, sites: list[Any]
    ) -> None:
        super().__init__(scope, machine)
        fn, made = self.fn, (x for x in s.flattened(launch.body) if isinstance(x, s.Allocate))
        self.launch, self.group, self.sites, self.dialect = launch, group, sites, group.dialect
        self.private = frozenset[Symbol](y for x in made for y in x.memory.regions)
        self.is_alone = launch.width == 1
        """Whether this thread has work of its own at this point."""
        self.on_failure, self.words = fn.label(), detail_words(launch.body)
        self.site, self.iteration, self.reporter, self.steps = (fn.variable(fn.index(0)) for _ in range(4))
        loops = (x for x in s.flattened(launch.body) if isinstance(x, s.While) and x.stop is None)
        self._endless = [x.body for x in loops if launch.effects.may_fail and self.is_alone]
        self.details = fn.stack(I64, max(self.words, 1))
        for word in range(self.words):
            self.details.offset(I64, word).store(fn.index(0))

    def run(self) -> None:
        self.body(self.launch.body if self.is_alone else with_barriers(self.launch.body, self.private))

    def emit_barrier(self, _: Barrier) -> None:
        self.group.wait()

    def emit_store(self, store: s.Store) -> None:
        if store.place.memory.regions <= self.private:
            return super().emit_store(store)
        if self.is_alone:
            return self._store(store)
        with self.fn.when(self.group.lane.eq(0)), self.scope.known.nested():
            self._store(store)

    def _store(self, store: s.Store) -> None:
        if store.combine is None:
            return super().emit_store(store)
        scope, dtype = self.scope, store.place.dtype
        pointer = scope.variable(store.place.memory).offset(
            numbers.memory_type(dtype), scope.size(store.place.position)
        )
        value = numbers.to_memory(scope.value(store.value), dtype, scope.target)
        self.dialect.atomic(_atomic_name(store.combine, dtype), pointer, value)
        scope.known.forget(store.place.memory.regions)

    def emit_check(self, check: s.Check) -> None:
        with self.failing(check.condition):
            self.site.set(len(self.sites))
            self.sites.append(check)
            for position, detail in enumerate(check.details):
                word = self.details.offset(I64, position * SCALAR_WORDS)
                Access(word, detail.dtype, self.fn.index(0), self.scope.target).store(
                    self.scope.value(detail)
                )
            self.fn.leave(f"br label %{self.on_failure}")

    def body(self, body: Iterable[s.Statement]) -> None:
        super().body(body)
        if any(body is x for x in self._endless):
            self._give_up_after_a_failure()

    def _give_up_after_a_failure(self) -> None:
        """An iteration that NumPy would not have reached may never end."""
        fn = self.fn
        self.steps.set(count := self.steps.get() + 1)
        with (
            fn.when((count & (_STEPS_BETWEEN_LOOKS - 1)).eq(0), rare=True),
            fn.when(self.dialect.peek(fn.params[1].offset(I64, REPORT)) > self._earliness()),
        ):
            fn.ret()

    def _strided(self, loop: s.For, start: Val, own: Val, stop: Val, step: Val | int, position: Any) -> None:
        first = start + own
        with (
            self.entering(loop, first, stop),
            self.fn.loop(first, stop, step) as index,
            self.scope.known.nested(),
        ):
            position.set(index - start)
            self.scope.set(loop.index, index)
            self.body(loop.body)

    def run_range(self, loop: s.For, start: Val, stop: Val) -> None:
        if loop.is_threaded:
            self._strided(loop, start, self.group.number, stop, self.fn.params[0], self.iteration)
        elif loop.lanes > 1:
            self._shared(loop, start, stop)
        else:
            self.sequence(loop, start, stop)

    def _combined(self, value: Number, op: str, dtype: DType) -> Any:
        return self.group.combined(value, lambda a, b: operate(op, [a, b], dtype, self.scope.target))

    def _shared(self, loop: s.For, start: Val, stop: Val) -> None:
        fn, outer, position = self.fn, dict(self.totals), self.fn.variable(self.fn.index(0))
        for total, op in loop.totals.items():
            count = most_terms(total, (replace(loop, lanes=1),)) / loop.lanes
            self.totals[total] = Total(fn, self.scope.target, op, total.dtype, count)
        self.is_alone = True
        with self._failing_together(loop, position):
            self._strided(loop, start, self.group.lane, stop, loop.lanes, position)
        own, self.totals, self.is_alone = self.totals, outer, False
        for total, op in loop.totals.items():
            outer[total].add(self._combined(own[total].result(), op, total.dtype))

    @contextmanager
    def _failing_together(self, loop: s.For, position: Any) -> Iterator[None]:
        """A thread that fails in a vector loop waits for the others, as one of them may fail earlier."""
        if not loop.effects.may_fail:
            yield
            return
        fn, outer, finished, self.on_failure = self.fn, self.on_failure, self.fn.label(), self.fn.label()
        with self.scope.known.nested():
            yield
        position.set(sizes.INT64_MAX)
        fn.start(self.on_failure)
        fn.start(finished)
        first, self.on_failure = self._combined(position.get(), "minimum", INT64), outer
        with fn.when(first < sizes.INT64_MAX, rare=True):
            self.reporter.set(first & (loop.lanes - 1))
            fn.leave(f"br label %{outer}")

    def _earliness(self) -> Val:
        """The record starts as zeros, so an earlier iteration is written as a larger number."""
        return (_MOST_ITERATIONS - self.iteration.get()) << PIECE_BITS

    def report(self, record: Val, launch: Val) -> None:
        fn, raise_to = self.fn, functools.partial(self.dialect.atomic, "umax")
        fn.ret()
        fn.start(self.on_failure)
        earliness, report = self._earliness(), record.offset(I64, REPORT)
        is_earliest = self.dialect.peek(report) < earliness
        with fn.when(self.group.lane.eq(self.reporter.get()) & is_earliest):
            raise_to(record.offset(I64, FAILED_LAUNCH), launch)
            words = [self.site.get(), *(self.details.offset(I64, k).load(I64) for k in range(self.words))]
            for position, word in enumerate(words):
                with fn.loop(0, PIECES) as piece:
                    bits = (word >> (piece * PIECE_BITS)) & (2**PIECE_BITS - 1)
                    raise_to(report.offset(I64, piece + position * PIECES), earliness | bits)


class Entry(NamedTuple):
    """A kernel takes the number of groups, then the record and the launch's number if any kernel can fail."""

    number: int
    inputs: Sequence[Symbol]
    block: int


class DeviceKernels:
    """The module of a program's kernels. Launches of the same form share one."""

    def __init__(self, machine: Machine, sites: list[Any], can_fail: bool) -> None:
        assert machine.gpu is not None
        self.machine, self.gpu, self.sites, self.can_fail = machine, machine.gpu, sites, can_fail
        self.module, self.dialect = Module(), dialect_of(self.gpu)
        self.numbers: dict[Hashable, int] = {}

    def entry(self, launch: s.Launch) -> Entry:
        block = launch.width if launch.groups == 1 else self.gpu.block
        likeness = Likeness(replace(launch, groups=block))
        inputs = [x for x in likeness.inputs if x is not THREAD]
        if likeness.key not in self.numbers:
            self._define(f"kernel{len(self.numbers)}", launch, inputs, block)
            self.numbers[likeness.key] = len(self.numbers)
        return Entry(self.numbers[likeness.key], inputs, block)

    def _define(self, name: str, launch: s.Launch, inputs: Sequence[Symbol], block: int) -> None:
        leading = [I64, *[PTR, I64] * self.can_fail]
        fn = self.dialect.kernel(
            self.module, name, [*leading, *(parameter_type(y) for x in inputs for y in word_types(x))]
        )
        group, scope = Group(fn, self.gpu, launch.width, block), Scope(Variables(fn, self.dialect.target))
        is_idle = group.number >= fn.params[0]
        if self.can_fail:
            failed = self.dialect.peek(fn.params[1].offset(I64, FAILED_LAUNCH))
            is_idle |= failed.ne(0) & failed.ne(fn.params[2])
        with fn.when(is_idle):
            fn.ret()
        supply = iter(fn.params[len(leading) :])
        for item in inputs:
            scope.set(item, numbers.joined([next(supply).convert("trunc", x) for x in word_types(item)]))
        scope.set(THREAD, group.number)
        emitter = _Kernel(scope, self.machine, launch, group, self.sites)
        emitter.run()
        if launch.effects.may_fail:
            emitter.report(*fn.params[1:3])
