"""Emits a loop that runs in the lanes of a vector, with masks for its tail, branches and inner loops."""

from __future__ import annotations

import functools
import operator
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from plait.backends.cpu import interleaving
from plait.backends.host.emitter import Emitter, most_terms
from plait.backends.host.scope import Scope
from plait.backends.host.totals import Total, is_rounded
from plait.backends.scalar import numbers
from plait.backends.scalar.access import Access
from plait.backends.scalar.numbers import Cell, Number
from plait.ir import sizes
from plait.ir.graph import Value
from plait.ir.sizes import Size, Symbol
from plait.llvm.builder import I1, I32, I64, Type, Val
from plait.loops.analysis.lanes import Lanes, lanes_of
from plait.loops.analysis.streams import streams_of
from plait.loops.analysis.work import likely, likely_work, step_cost
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Expr, Region
from plait.loops.ir.substitution import assigned_once

_CHEAP_BODY = 12
_WORTH_A_BRANCH = 16
_MANY_STEPS = 16


class _LaneScope(Scope):
    """The index of the vector loop is a variable of the function, which has that of the first lane."""

    def __init__(
        self, outer: Scope, found: Lanes, lanes: int, streams: Mapping[Expr, Size], ones: Container[Size]
    ) -> None:
        """`ones` has the run-time strides that are known here to be 1."""
        super().__init__(outer.variables, outer.known)
        self.found, self.lanes, self._streams = found, lanes, streams
        self._cells: dict[Symbol, Cell] = {}
        self._ones = ones
        self.squares: dict[Expr, list[Expr]] = {}
        self.mask: Val | None = None
        """The lanes that are live. At least one is, wherever memory is read or written."""
        self.is_divergent = False
        """Whether some lanes that are not live will be again."""

    def fetch(self, symbol: Symbol) -> Any:
        if symbol is self.found.index:
            return self.variables.get(symbol) + self.fn.vector(I64, range(self.lanes))
        return self._cells[symbol].get() if symbol in self._cells else super().fetch(symbol)

    def set(self, symbol: Symbol, value: Number, keeps_others: bool = False) -> None:
        if not isinstance(symbol, Value) or symbol not in self.found.varying:
            return super().set(symbol, value)
        value = numbers.each(lambda part: part.splat(self.lanes), value)
        if symbol in self._cells:
            if keeps_others and self.mask is not None:
                value = numbers.each(self.mask.select, value, self._cells[symbol].get())
            self._cells[symbol].set(value)
        else:
            self._cells[symbol] = Cell(value)
        self.known.forget((symbol,))
        self.known.add(symbol, value)

    def access(self, place: Expr) -> Access:
        pointer, dtype, step = self.variable(place.memory), place.dtype, self.found.stride(place.position)
        if place.memory in self.found.varying:  # each element has its lanes side by side
            position = self.size(place.position) * self.lanes
            if step == 0:
                return Access(pointer, dtype, position, self.target, 1, self.lanes)
            position += self.fn.vector(I64, range(self.lanes))
            return Access(pointer, dtype, position, self.target, None, self.lanes, self.mask)
        if step == 0:
            return super().access(place)
        if step is None:
            return Access(pointer, dtype, self.size(place.position), self.target, None, self.lanes, self.mask)
        rest, step = (
            self.size(place.position - step * self.found.index.size),
            1 if step in self._ones else step,
        )
        ahead = self.size(self._streams[place]) if step == 1 and place in self._streams else None
        stride, index = (
            step if isinstance(step, int) else self.size(step),
            self.variables.get(self.found.index),
        )
        first = rest + (index if step == 1 else index * stride)
        return Access(pointer, dtype, first, self.target, stride, self.lanes, self.mask, ahead=ahead)

    def _runs(self, first: Expr, width: int) -> Iterator[tuple[Access, range]]:
        """The vectors in memory that hold a row for each lane, and which elements each has."""
        row = self.access(first)
        for start in range(0, width * self.lanes, self.lanes):
            elements = range(start, start + self.lanes)
            mask = None if self.mask is None else self.mask.shuffle([k // width for k in elements])
            yield replace(row, position=row.position + start, stride=1, mask=mask), elements

    def _square(self, first: Expr) -> list[Val]:
        column = self.access(first)
        assert column.stride is not None
        starts = (column.position + column.stride * lane for lane in range(self.lanes))
        rows = (replace(column, position=start, stride=1).load() for start in starts)
        return interleaving.transposed([numbers.parts(row)[0] for row in rows])

    def load(self, place: Expr) -> Number:
        if self.mask is None and (columns := self.squares.get(place)):
            for neighbour, value in zip(columns, self._square(columns[0])):
                self.known.add(neighbour, value)
            return self.value(place)
        if not (row := interleaving.row_around(place, self.found)):
            return super().load(place)
        if (runs := self.known.get(key := (row[0], "runs"), place.reads)) is None:
            runs = self.known.add(key, [run.load() for run, _ in self._runs(row[0], len(row))])
        return interleaving.picked(runs, range(row.index(place), len(row) * self.lanes, len(row)))

    def store_row(self, first: Expr, values: list[Val]) -> None:
        width, columns = len(values), [x.splat(self.lanes) for x in values]
        for run, elements in self._runs(first, width):
            run.store(interleaving.picked(columns, [k % width * self.lanes + k // width for k in elements]))
        self.known.forget(first.memory.regions)

    def store(self, place: Expr, value: Number) -> None:
        if place.memory in self.found.varying and self.is_divergent and self.mask is not None:
            value = numbers.each(self.mask.select, value, self.value(place))
        super().store(place, value)


class _InLanes(Emitter):
    """One step of a vector loop."""

    scope: _LaneScope

    def __init__(
        self,
        outer: Emitter,
        loop: s.For,
        totals: dict[Value, Total],
        retry: _Retry | None,
        ones: Container[Size],
    ) -> None:
        self.found, self.lanes = lanes_of(loop), loop.lanes
        super().__init__(
            _LaneScope(
                outer.scope,
                self.found,
                loop.lanes,
                streams_of(loop, outer.machine, outer.is_in_a_block),
                ones,
            ),
            outer.machine,
        )
        self.totals, self.is_watched, self._retry = dict(totals), outer.is_watched, retry
        self._once, self._index, self._across = assigned_once(loop.body), loop.index, set(totals)

    def lanes_of(self, variable: Value) -> int:
        return self.lanes if variable in self.found.varying else 1

    def body(self, body: Iterable[s.Statement]) -> None:
        body, values = tuple(body), dict[s.Statement, Val]()
        row_of = {x: row for row in interleaving.filled_rows(body, self.found) for x in row}
        for statement in body:
            if not isinstance(statement, s.Store) or not (row := row_of.get(statement)):
                self.statement(statement)
                continue
            values[statement] = self.scope.value(statement.stored)
            if all(x in values for x in row):
                self.scope.store_row(row[0].place, [values[x] for x in row])

    def emit_set(self, statement: s.Set) -> None:
        for target, value in zip(statement.targets, [self.scope.value(x) for x in statement.values]):
            self.scope.set(target, value, self.scope.is_divergent and target not in self._once)

    def emit_allocate(self, made: s.Allocate, lanes: int = 1) -> None:
        super().emit_allocate(made, self.lanes)

    def emit_accumulate(self, term: s.Accumulate) -> None:
        is_across = term.total in self._across
        mask = self.scope.mask if is_across or self.scope.is_divergent else None
        self.totals[term.total].add(self.scope.value(term.value), mask, self.lanes if is_across else 1)

    def _live(self, condition: Val) -> Val:
        condition = condition.splat(self.lanes)
        return condition if self.scope.mask is None else condition & self.scope.mask

    @contextmanager
    def _under(self, mask: Val) -> Iterator[None]:
        scope = self.scope
        outer, (scope.mask, scope.is_divergent) = (scope.mask, scope.is_divergent), (mask, True)
        with scope.known.nested():
            yield
        scope.mask, scope.is_divergent = outer

    def emit_if(self, statement: s.If) -> None:
        if not self.found.diverges(statement):
            return super().emit_if(statement)
        condition = self.scope.value(statement.condition)
        for body, mask in (
            (statement.then, self._live(condition)),
            (statement.otherwise, self._live(~condition)),
        ):
            effects = s.effects_of(body)
            is_plain = effects.kinds <= {s.Set} and not any(isinstance(x, Region) for x in effects.reads)
            if is_plain and sum(map(ex.cost, s.expressions(body))) < _WORTH_A_BRANCH:
                with self._under(mask):
                    self.body(body)
            else:
                with self.fn.when(mask.any()), self._under(mask):
                    self.body(body)

    def emit_for(self, loop: s.For) -> None:
        if not self.found.diverges(loop):
            return super().emit_for(loop)
        self._masked_loop(loop, self.scope.size(loop.start), self.scope.size(loop.stop))

    def emit_while(self, loop: s.While) -> None:
        if not self.found.diverges(loop):
            return super().emit_while(loop)
        self._masked_loop(loop, self.fn.index(0), None if loop.stop is None else self.scope.size(loop.stop))

    def _masked_loop(self, loop: s.Loop, start: Val, stop: Val | None) -> None:
        fn, scope = self.fn, self.scope
        counter, live = fn.variable(start), fn.variable(self._live(fn.const(I1, 1)))
        scope.known.forget(loop.effects.writes)
        with fn.forever() as finished, scope.known.nested():
            index = counter.get()
            mask = live.get() if stop is None else live.get() & (index < stop)
            mask = mask & scope.variable(loop.go) if isinstance(loop, s.While) else mask
            live.set(mask)
            fn.jump_unless(mask.any(), finished)
            scope.set(loop.index, index)
            with self._under(mask):
                self.body(loop.body)
            counter.set(index + 1)
            if loop.is_interruptible:
                self.frame.spend(step_cost(loop))
                self.frame.allow_interrupt()
        scope.known.forget(loop.effects.writes)
        if self.is_watched and not loop.is_interruptible:
            self.frame.spend((counter.get() - start) * step_cost(loop))

    def doubts(self, condition: Expr) -> Val:
        return self._live(super().doubts(condition))

    def emit_check(self, check: s.Check) -> None:
        assert self._retry is not None
        fn = self.fn
        with self.failing(check.condition) as failing:
            bits = fn.emit(whole := Type(f"i{self.lanes}"), f"bitcast {failing} to {whole}").convert(
                "zext", I64
            )
            lane = fn.call("llvm.cttz.i64", I64, bits, fn.const(I1, 0))
            details = [
                (numbers.each(lambda part: part.lane(lane), self.scope.value(x)), x.dtype)
                for x in check.details
            ]
            self.frame.note_failure(check, details)
            self._retry.before(self.scope.variables.get(self._index), lane)


class _Retry:
    """After a check has failed in one lane, the loop goes on with just the lanes before that one."""

    def __init__(self, start: Val, stop: Val) -> None:
        self.fn = fn = start.fn
        self.start, self.stop = fn.variable(start), fn.variable(stop)
        self.has_failed = fn.variable(fn.const(I1, 0))
        self._again = fn.label()
        fn.start(self._again)

    def before(self, first: Val, lane: Val) -> None:
        self.start.set(first)
        self.stop.set(first + lane)
        self.has_failed.set(1)
        self.fn.leave(f"br label %{self._again}")


def _masks_throughout(loop: s.For, outer: Emitter) -> bool:
    """Whether to mask every step rather than compile the body again for the last, partial one."""
    found, exprs = lanes_of(loop), s.expressions(loop.body)
    is_dense = all(found.stride(x.position) in (0, 1, None) for x in exprs if x.op == "load")
    is_costly = sum(ex.cost(x) for x in exprs if found.varies(x)) > _CHEAP_BODY
    is_brief = likely_work(loop) < outer.machine.launch_work or likely(loop.extent) < _MANY_STEPS * loop.lanes
    is_one_step = sizes.at_most(loop.extent, loop.lanes)
    return outer.machine.has_masks and is_dense and is_costly and is_brief and not is_one_step


def _across_lanes(loop: s.For, outer: Emitter) -> dict[Value, Total]:
    """A sum has two chains of one register, whatever the lanes, so that those do not change its rounding."""
    totals = {}
    for total, op in loop.totals.items():
        lanes, chains = loop.lanes, 1
        if is_rounded(op, total.dtype):
            lanes, chains = (
                min(lanes, max(outer.machine.vector_bytes * 8 // numbers.register_type(total.dtype).bits, 2)),
                2,
            )
        terms = -(-sizes.interval(loop.extent)[1] // lanes) * most_terms(total, loop.body)
        totals[total] = Total(outer.fn, outer.scope.target, op, total.dtype, terms, lanes, chains)
    return totals


def emit_vector_loop(outer: Emitter, loop: s.For, start: Val, stop: Val, is_whole: bool) -> None:
    """`is_whole` says that this range is the loop's own. Otherwise that was cut at multiples of the lanes.

    An axis of run-time length that may be broadcast has a stride of 0 or 1. The loop is emitted twice, so
    that the usual case need not test those at each step.
    """
    found, changing = lanes_of(loop), loop.effects.writes
    steps = (found.stride(x.position) for x in s.expressions(loop.body) if x.op == "load")
    flags = [x for x in dict.fromkeys(steps) if isinstance(x, sizes.Poly) and sizes.at_most(x, 1)]
    if not (flags := [x for x in flags if changing.isdisjoint(ex.reads_of(x))]):
        return _emit(outer, loop, start, stop, is_whole, ())
    for are_ones in outer.fn.branches(
        functools.reduce(operator.and_, (outer.scope.size(x).eq(1) for x in flags))
    ):
        _emit(outer, loop, start, stop, is_whole, flags if are_ones else ())


def _emit(outer: Emitter, loop: s.For, start: Val, stop: Val, is_whole: bool, ones: Container[Size]) -> None:
    fn, lanes, known = outer.fn, loop.lanes, outer.scope.known
    fixed = loop.extent if is_whole and isinstance(loop.extent, int) and not loop.effects.may_fail else None
    is_even = not loop.effects.may_fail and not any(x % lanes for x in sizes.terms_of(loop.extent).values())

    def step(index: Val, mask: Val | None = None) -> None:
        inner = _InLanes(outer, loop, totals, retry, ones)
        inner.scope.mask, inner.scope.squares = mask, interleaving.squares(loop.body, lanes_of(loop), lanes)
        outer.scope.variables.set(loop.index, index)
        known.forget(loop.effects.writes)
        with known.nested():
            inner.body(loop.body)
        if loop.is_interruptible:
            outer.frame.spend(step_cost(loop))
            outer.frame.allow_interrupt()

    def masked_step(index: Val) -> None:
        step(
            index,
            fn.vector(I32, range(lanes)) < (last - index).intrinsic("smin", lanes).convert("trunc", I32),
        )

    with outer.entering(loop, start, stop):
        totals, retry = _across_lanes(loop, outer), _Retry(start, stop) if loop.effects.may_fail else None
        first, last = (retry.start.get(), retry.stop.get()) if retry else (start, stop)
        if is_even or _masks_throughout(loop, outer):
            with fn.loop(first, last, lanes, may_be_empty=retry is not None) as index:
                step(index) if is_even else masked_step(index)
        else:
            rest = first + (fn.index(fixed - fixed % lanes) if fixed is not None else (last - first) & -lanes)
            if not sizes.at_most(loop.extent, lanes - 1):
                with fn.loop(first, rest, lanes) as index:
                    step(index)
            if fixed is None:
                with fn.when(rest < last):
                    masked_step(rest)
            else:
                step(rest, fn.vector(I1, [lane < fixed % lanes for lane in range(lanes)]))
        if retry:
            with fn.when(retry.has_failed.get(), rare=True):
                outer.frame.fail()
        for total, state in totals.items():
            outer.totals[total].add(state.across_lanes())
        if outer.is_watched and not loop.is_interruptible:
            outer.frame.spend(stop - start)
