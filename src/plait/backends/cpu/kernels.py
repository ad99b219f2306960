"""Emits a nest that cannot fail as a function that takes its inputs from a block of words, its context."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from plait.backends.cpu.likeness import Likeness
from plait.backends.cpu.vectors import emit_vector_loop
from plait.backends.host.emitter import Emitter
from plait.backends.host.scope import Scope, Variables
from plait.backends.scalar import numbers
from plait.ir.graph import Value
from plait.ir.machine import Machine
from plait.ir.sizes import Symbol
from plait.llvm.builder import I64, PTR, VOID, Function, Module, Type, Val
from plait.llvm.target import Target
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import THREAD
from plait.loops.transforms.fuse import totals_of

_PLAIN = frozenset([s.For, s.While, s.Set, s.Store, s.If, s.Reduce, s.Accumulate, s.Choose, s.Allocate])


def is_kernel(statement: s.Statement) -> bool:
    """Whether it needs nothing of the host: no exception, memory, interrupt or thread."""
    if not statement.effects.kinds <= _PLAIN or s.totals_in((statement,)):
        return False
    return not any(
        (isinstance(x, s.Allocate) and x.memory.space != "local")
        or (isinstance(x, s.Loop) and x.is_interruptible)
        or (isinstance(x, s.For) and x.is_threaded and x is not statement)
        for x in s.flattened([statement])
    )


def outputs_of(statement: s.Statement) -> Sequence[Symbol]:
    return (*totals_of(statement), *s.carried_by(statement))


def word_types(item: Symbol) -> list[Type]:
    if not isinstance(item, Value):
        return [PTR]
    return [numbers.register_type(item.dtype)] * numbers.part_count(item.dtype)


def from_words(context: Val, items: Iterable[Symbol], start: int = 0) -> dict[Symbol, numbers.Number]:
    found = {}
    for item in items:
        types = word_types(item)
        found[item] = numbers.joined([context.offset(I64, start + k).load(x) for k, x in enumerate(types)])
        start += len(types)
    return found


class WithVectors(Emitter):
    def run_range(self, loop: s.For, start: Val, stop: Val) -> None:
        if loop.lanes == 1:
            self.sequence(loop, start, stop)
        else:
            emit_vector_loop(self, loop, start, stop, not loop.is_threaded)


class Kernels:
    """The module of a program's kernels. Kernels of the same form share one function."""

    def __init__(self, target: Target, machine: Machine) -> None:
        self.target, self.machine, self.module = target, machine, Module()
        self._names: dict[Hashable, str] = {}
        """By a function's text and, to save writing that again, by a kernel's form."""

    def text(self) -> str:
        return str(self.module) if self.module.functions else ""

    def _emitter(self, fn: Function, inputs: Sequence[Symbol], given: dict[Symbol, Val]) -> WithVectors:
        scope = Scope(Variables(fn, self.target))
        for item, value in (from_words(fn.params[0], inputs) | given).items():
            scope.set(item, value)
        return WithVectors(scope, self.machine)

    def _publish(self, fn: Function) -> str:
        text = str(self.module.functions.pop(fn.name))
        if text not in self._names:
            self._names[text] = fn.name = f"kernel{len(self._names)}"
            self.module.functions[fn.name] = fn
        return self._names[text]

    def task(self, statement: s.Statement) -> tuple[str, list[Symbol]]:
        """Defines `void f(context, part, parts)`, which leaves its outputs in the context."""
        likeness = Likeness(statement)
        inputs = [x for x in likeness.inputs if x is not THREAD]
        if likeness.key not in self._names:
            fn = self.module.function("kernel", VOID, [PTR, I64, I64], exported=True)
            context, part, parts = fn.params
            emitter = self._emitter(fn, inputs, {THREAD: part})
            if isinstance(statement, s.For) and statement.is_threaded:
                start, stop = emitter.scope.size(statement.start), emitter.scope.size(statement.stop)
                extent, grain = (stop - start).intrinsic("smax", 0), statement.lanes
                share = ((extent + parts - 1).binary("udiv", parts) + (grain - 1)) & -grain
                emitter.run_range(
                    statement, start + share * part, (start + share * (part + 1)).intrinsic("smin", stop)
                )
            else:
                emitter.statement(statement)
            results = (
                x for item in outputs_of(statement) for x in numbers.parts(emitter.scope.variable(item))
            )
            for position, value in enumerate(results):
                context.offset(I64, position).store(value)
            self._names[likeness.key] = self._publish(fn)
        return self._names[likeness.key], inputs

    def tile(self, tile: s.Tile, inputs: Sequence[Symbol]) -> str:
        """Defines a callback of the matmul routine."""
        fn = self.module.function("kernel", VOID, [PTR, PTR, *[I64] * 6], exported=True)
        emitter = self._emitter(fn, inputs, dict(zip((tile.block, *tile.bounds), fn.params[1:])))
        emitter.is_in_a_block = True
        emitter.body(tile.body)
        return self._publish(fn)
