"""Emits the loops of a kernel: vectorised with a masked tail, with reductions and row stages inside."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from plait.backends.cpu import vectorise
from plait.backends.cpu.evaluate import Scope, operate
from plait.backends.scalar import numbers
from plait.backends.scalar.numbers import Number
from plait.ir import dtypes, sizes
from plait.ir.elementwise import identity
from plait.ir.sizes import Size
from plait.llvm.builder import I1, I32, I64, Val
from plait.loops.expressions import Expr, Index

_SUM_BLOCK = 16  # additions into one accumulator before it joins the compensated total
Ranges = Mapping[Index, tuple[Val, Val]]


class Cell:
    """A mutable number."""

    def __init__(self, initial: Number) -> None:
        self._variables = [part.fn.variable(part) for part in numbers.parts(initial)]

    def get(self) -> Number:
        return numbers.joined([variable.get() for variable in self._variables])

    def set(self, value: Number) -> None:
        for variable, part in zip(self._variables, numbers.parts(value)):
            variable.set(part)


class Nest:
    """Runs `body` at each position of some loops. Only the innermost one can have several lanes."""

    def __init__(
        self,
        loops: Sequence[Index],
        lanes: int,
        roots: Sequence[Expr],
        body: Callable[[Scope], None],
        positions: Sequence[Size] = (),
        ranges: Ranges | None = None,
        after_block: Callable[[], None] | None = None,
    ) -> None:
        self.loops, self.lanes, self.roots, self.body = loops, lanes, roots, body
        self.positions, self.ranges, self.after_block = positions, ranges or {}, after_block

    def emit(self, scope: Scope, depth: int = 0) -> None:
        scope.hoist(self.roots, self.positions)
        if depth == len(self.loops):
            self.body(scope)
            return
        loop = self.loops[depth]
        start, stop = self.ranges.get(loop) or (scope.fn.index(0), scope.size(loop.extent))
        if depth < len(self.loops) - 1:
            with scope.fn.loop(start, stop) as index:
                self.emit(scope.entering(loop, index), depth + 1)
        elif self.lanes == 1:
            self._in_blocks(
                scope, start, stop, lambda index: self.emit(scope.entering(loop, index), depth + 1)
            )
        else:
            self._vectorised(scope, loop, start, stop)

    def _in_blocks(self, scope: Scope, start: Val, stop: Val, step: Callable[[Val], None]) -> None:
        if self.after_block is None:
            with scope.fn.loop(start, stop, self.lanes) as index:
                step(index)
            return
        length = self.lanes * _SUM_BLOCK
        with scope.fn.loop(start, stop, length) as first:
            with scope.fn.loop(first, (first + length).intrinsic("smin", stop), self.lanes) as index:
                step(index)
            self.after_block()

    def _vectorised(self, scope: Scope, loop: Index, start: Val, stop: Val) -> None:
        fn, lanes = scope.fn, self.lanes
        fixed = loop.extent if isinstance(loop.extent, int) and loop not in self.ranges else None

        def step(index: Val, mask: Val | None = None) -> None:
            self.emit(scope.entering(loop, index, vector=loop, lanes=lanes, mask=mask), len(self.loops))

        def masked_step(index: Val) -> None:
            remaining = (stop - index).intrinsic("smin", lanes).convert("trunc", I32)
            step(index, fn.vector(I32, range(lanes)) < remaining)

        if fixed is not None and fixed % lanes == 0:
            self._in_blocks(scope, start, stop, step)
        elif not sizes.at_most(loop.extent, lanes) and vectorise.masks_throughout(
            loop, self.roots, scope.target
        ):
            self._in_blocks(scope, start, stop, masked_step)
        elif fixed is not None:
            whole = fixed - fixed % lanes
            if whole:
                self._in_blocks(scope, start, fn.index(whole), step)
            step(fn.index(whole), fn.vector(I1, [lane < fixed - whole for lane in range(lanes)]))
        else:
            rest = start + ((stop - start).intrinsic("smax", 0) & -lanes)
            self._in_blocks(scope, start, rest, step)
            with fn.when(rest < stop):
                masked_step(rest)


def _narrow(value: Number, lanes: int, combine: Callable[[Number, Number], Number]) -> Number:
    """Combine halves of a vector until it has at most `lanes` lanes."""
    while (width := numbers.parts(value)[0].type.lanes // 2) >= lanes:
        halves = [[part.shuffle(range(k, k + width)) for part in numbers.parts(value)] for k in (0, width)]
        value = combine(*map(numbers.joined, halves))
    return value


def _rounding_error(a: Val, b: Val, total: Val) -> Val:
    error = (a - total) + b
    return (error.intrinsic("fabs") < math.inf).select(error, 0)


def _reduce(scope: Scope, expr: Expr) -> Number:
    name, (element,), target = expr.detail, expr.args, scope.target
    dtype = dtypes.FLOAT32 if expr.dtype in dtypes.HALVES else expr.dtype
    if scope.vector in expr.indices:
        own_lanes, lanes, kept = 1, scope.lanes, scope.lanes
    else:
        scope = replace(scope, vector=None, lanes=1, mask=None)
        in_order = name == "multiply" and dtypes.is_inexact(dtype)  # zeros and overflow depend on the order
        own_lanes = lanes = (
            1 if in_order else vectorise.lanes_for(expr.loops[-1], expr.args, target, reducing=True)
        )
        kept = 1

    def combine(a: Number, b: Number) -> Number:
        return operate(name, [a, b], dtype, target)

    def start(width: int) -> Number:
        return numbers.each(
            lambda part: part.splat(width), numbers.constant(scope.fn, identity(name, dtype), dtype)
        )

    running = Cell(start(lanes))

    def accumulate(inner: Scope) -> None:
        before = running.get()
        after = combine(before, inner.value(element))
        mask = inner.mask if own_lanes > 1 else None
        running.set(after if mask is None else numbers.each(mask.select, after, before))

    count = sizes.interval(sizes.product(loop.extent for loop in expr.loops))[1]
    if name != "add" or not dtypes.is_inexact(dtype) or count <= 2 * _SUM_BLOCK * own_lanes:
        Nest(expr.loops, own_lanes, expr.args, accumulate).emit(scope)
        result = running.get()
    else:
        width = max(kept, min(lanes, target.vector_bytes * 8 // numbers.register_type(dtype).bits))
        total, lost = Cell(start(width)), Cell(start(width))

        def settle() -> None:
            """Add the block to the total, and keep what rounding took from that for the next block."""
            before, block = total.get(), combine(_narrow(running.get(), width, combine), lost.get())
            total.set(combine(before, block))
            lost.set(numbers.each(_rounding_error, before, block, total.get()))
            running.set(start(lanes))

        def accumulate_and_settle_tail(inner: Scope) -> None:
            accumulate(inner)
            if len(expr.loops) > 1 and own_lanes > 1 and inner.mask is not None:
                settle()

        Nest(expr.loops, own_lanes, expr.args, accumulate_and_settle_tail, after_block=settle).emit(scope)
        result = combine(total.get(), combine(_narrow(running.get(), width, combine), lost.get()))
    return numbers.each(
        lambda part: numbers.rounded(part, expr.dtype, target), _narrow(result, kept, combine)
    )


def _stage(scope: Scope, expr: Expr) -> Number:
    def store(inner: Scope) -> None:
        assert expr.memory is not None
        inner.access(expr.memory, expr.position).store(inner.value(expr.args[0]))

    lanes = vectorise.lanes_for(expr.loops[-1], expr.args, scope.target)
    Nest(expr.loops, lanes, expr.args, store, [expr.position]).emit(
        replace(scope, vector=None, lanes=1, mask=None)
    )
    return scope.fn.const(I64, 0)


def _running(scope: Scope, expr: Expr) -> Number:
    so_far: Cell = scope.known[expr, "so far"]
    value = scope.value(expr.args[0])
    combined = operate(expr.detail, [so_far.get(), value], expr.dtype, scope.target, in_array=False)
    so_far.set(numbers.each(scope.size(expr.position).eq(0).select, value, combined))
    return so_far.get()


def _fold(scope: Scope, expr: Expr) -> Number:
    (step, initial), (loop,) = expr.args, expr.loops
    so_far = scope.known[loop, "so far"] = Cell(scope.value(initial))
    Nest(expr.loops, 1, [step], lambda inner: so_far.set(inner.value(step))).emit(scope)
    return so_far.get()


def _so_far(scope: Scope, expr: Expr) -> Number:
    so_far: Cell = scope.known[sizes.as_symbol(expr.position), "so far"]
    return so_far.get()


def emit_nested(scope: Scope, expr: Expr) -> Number:
    emitters = {"reduce": _reduce, "stage": _stage, "running": _running, "fold": _fold, "so far": _so_far}
    return emitters[expr.op](scope, expr)
