"""Emits each kernel as a function that takes its inputs from a block of words, its context."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from plait.backends.cpu import vectorise
from plait.backends.cpu.evaluate import Scope
from plait.backends.cpu.nest import Cell, Nest, Ranges, emit_nested
from plait.backends.scalar import numbers
from plait.ir import dtypes, sizes
from plait.ir.sizes import Size, Symbol
from plait.llvm.builder import I64, PTR, VOID, Function, Module, Type, Val
from plait.llvm.target import Target
from plait.loops import expressions as ex
from plait.loops.expressions import Expr, Index, Kernel, Memory
from plait.loops.likeness import form_of
from plait.loops.statements import Tile

RESULT_WORDS = 2
"""A context starts with room for a scalar result."""


def word_types(item: Symbol | Memory) -> list[Type]:
    if isinstance(item, Memory):
        return [PTR]
    dtype = getattr(item, "dtype", dtypes.INT64)
    return [numbers.register_type(dtype)] * numbers.part_count(dtype)


def inputs_of(kernel: Kernel) -> list[Symbol | Memory]:
    """What the kernel needs from the program, in an order that depends only on the kernel's form."""
    exprs = ex.walk(kernel.roots())
    found: list[Symbol | Memory] = [x.memory or x.detail for x in exprs if x.op == "scalar" or x.memory]
    found += [store.memory for store in kernel.stores]
    symbols = sizes.all_symbols([*kernel.positions(), *(loop.extent for loop in kernel.loops)])
    found += sorted(
        (x for x in symbols if not isinstance(x, Index | Expr) and x is not ex.THREAD), key=sizes.age
    )
    return list(dict.fromkeys(found))


def words(context: Val, start: int, types: Iterable[Type]) -> list[Val]:
    return [context.offset(I64, start + position).load(type) for position, type in enumerate(types)]


def shared_loop(kernel: Kernel) -> Index | None:
    """The loop whose iterations threads divide between them; None if the kernel is always too small."""
    if sizes.interval(kernel.work())[1] < ex.PARALLEL_WORK:
        return None
    parallel = [loop for loop in kernel.loops if loop.parallel]
    # Below a reduction that depends only on outer loops, each thread would repeat that reduction.
    repeats = any(expr.loops for expr in ex.walk(kernel.roots()))
    even = (
        loop
        for loop in parallel
        if repeats or sizes.estimate(loop.extent) % 2 == 0 or sizes.estimate(loop.extent) > 8
    )
    return next(even, parallel[0] if parallel else None)


@dataclass
class Kernels:
    """The module of a program's kernels. Kernels of the same form share one function."""

    target: Target
    module: Module

    def __post_init__(self) -> None:
        self._names: dict[Hashable, str] = {}
        """By a function's text and, to save writing that again, by a kernel's form."""

    def _scope(self, fn: Function, inputs: Sequence[Symbol | Memory], given: dict[Any, Any]) -> Scope:
        start = RESULT_WORDS
        for item in inputs:
            types = word_types(item)
            given[item] = numbers.joined(words(fn.params[0], start, types))
            start += len(types)
        return Scope(fn, self.target, given.__getitem__, emit_nested)

    def _publish(self, fn: Function) -> str:
        text = str(self.module.functions.pop(fn.name))
        if text not in self._names:
            self._names[text] = fn.name = f"kernel{len(self._names)}"
            self.module.functions[fn.name] = fn
        return self._names[text]

    def _nest(self, kernel: Kernel, scope: Scope, ranges: Ranges, lanes: int) -> None:
        def body(inner: Scope) -> None:
            values = [inner.value(store.value) for store in kernel.stores]
            for store, value in zip(kernel.stores, values):
                inner.access(store.memory, store.position).store(value)
            if kernel.value is not None:
                for position, part in enumerate(numbers.parts(inner.value(kernel.value))):
                    inner.fn.params[0].offset(I64, position).store(part)

        for expr in ex.walk(kernel.roots()):
            if expr.op == "running":
                scope.known[expr, "so far"] = Cell(numbers.constant(scope.fn, expr.dtype.type(0), expr.dtype))
        positions: list[Size] = [store.position for store in kernel.stores]
        Nest(kernel.loops, lanes, kernel.roots(), body, positions, ranges).emit(scope)

    def _lanes(self, kernel: Kernel) -> int:
        # A loop that provably runs at most once may have dropped out of the address.
        if not kernel.loops or any(ex.stride(x.position, kernel.loops[-1]) == 0 for x in kernel.stores):
            return 1
        return vectorise.lanes_for(kernel.loops[-1], kernel.roots(), self.target)

    def task(self, kernel: Kernel, inputs: Sequence[Symbol | Memory], shared: Index | None) -> str:
        """Define `void f(context, part, parts)`, which does one part of the shared loop."""
        form = form_of(kernel, inputs)
        if form in self._names:
            return self._names[form]
        fn = self.module.function("kernel", VOID, [PTR, I64, I64], exported=True)
        _, part, parts = fn.params
        scope, lanes = self._scope(fn, inputs, {ex.THREAD: part}), self._lanes(kernel)
        for loop in kernel.loops:
            if not sizes.at_most(1, loop.extent):  # what would be hoisted out of it may not exist
                with fn.when(scope.size(loop.extent) <= 0):
                    fn.ret()
        ranges = {}
        if shared is not None:
            extent, grain = scope.size(shared.extent), lanes if shared is kernel.loops[-1] else 1
            share = ((extent + parts - 1).binary("udiv", parts) + (grain - 1)) & -grain
            ranges[shared] = (share * part, (share * (part + 1)).intrinsic("smin", extent))
        self._nest(kernel, scope, ranges, lanes)
        return self._names.setdefault(form, self._publish(fn))

    def tile(self, tile: Tile, inputs: Sequence[Symbol | Memory]) -> str:
        """Define a callback of the matmul routine."""
        fn = self.module.function("kernel", VOID, [PTR, PTR, *[I64] * 6], exported=True)
        _, block, pitch, batch, top, bottom, left, right = fn.params
        scope = self._scope(
            fn, inputs, {tile.block: block, tile.pitch: pitch, tile.origin: -(top * pitch + left)}
        )
        scope, ranges = scope.entering(tile.batch, batch), {}
        with contextlib.ExitStack() as runs:
            for loop, (start, stop) in zip(tile.kernel.loops, [(top, bottom), (left, right)]):
                if loop in tile.runs:
                    length = scope.size(loop.extent)
                    last = (stop - 1).binary("udiv", length)
                    run = runs.enter_context(fn.loop(start.binary("udiv", length), last + 1))
                    scope, first = scope.entering(tile.runs[loop], run), run * length
                    start, stop = (
                        (start - first).intrinsic("smax", 0),
                        (stop - first).intrinsic("smin", length),
                    )
                ranges[loop] = start, stop
            self._nest(tile.kernel, scope, ranges, self._lanes(tile.kernel))
        return self._publish(fn)
