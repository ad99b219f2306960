"""Emits statements in order, one iteration after another. A back end's subclass runs some loops at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from plait.backends.host.frame import Frame
from plait.backends.host.scope import Scope
from plait.backends.host.totals import Total
from plait.backends.scalar import numbers
from plait.ir import sizes
from plait.ir.graph import Value
from plait.ir.machine import Machine
from plait.ir.sizes import Apply, Symbol
from plait.llvm.builder import Val
from plait.loops.analysis.work import step_cost
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Expr, Region

_UNINTERRUPTED_ITERATIONS = 2**20


def most_terms(total: Value, body: s.Body, in_lanes: bool = False) -> int:
    """How often the body may add to a total. A vector loop does so once, when it has combined its lanes."""
    count = 0
    for statement in (x for x in body if total in x.effects.writes):
        if not statement.bodies or (isinstance(statement, s.For) and statement.lanes > 1 and not in_lanes):
            count += 1
            continue
        runs = sizes.interval(statement.extent)[1] if isinstance(statement, s.For) else 2**62
        each = sum(most_terms(total, x) for x in statement.bodies)
        count += each * (max(runs, 0) if isinstance(statement, s.Loop) else 1)
    return count


class Emitter:
    def __init__(self, scope: Scope, machine: Machine) -> None:
        self.scope, self.machine, self.fn = scope, machine, scope.fn
        self.totals: dict[Value, Total] = {}
        self.is_watched = self.is_in_a_block = False
        """Whether a loop around this point may be interrupted, and so counts the work that is done."""
        self.hoists = True

    @property
    def frame(self) -> Frame:
        """Only the host program and its tasks have one. They alone can fail, allocate or be interrupted."""
        assert isinstance(self.scope.variables, Frame)
        return self.scope.variables

    def body(self, body: Iterable[s.Statement]) -> None:
        for statement in body:
            self.statement(statement)

    def statement(self, statement: s.Statement) -> None:
        getattr(self, "emit_" + type(statement).__name__.lower())(statement)

    def emit_set(self, statement: s.Set) -> None:
        for target, value in zip(statement.targets, [self.scope.value(x) for x in statement.values]):
            self.scope.set(target, value)

    def emit_store(self, store: s.Store) -> None:
        self.scope.store(store.place, self.scope.value(store.stored))

    def emit_if(self, statement: s.If) -> None:
        for is_taken in self.fn.branches(self.scope.value(statement.condition)):
            with self.scope.known.nested():
                self.body(statement.then if is_taken else statement.otherwise)

    def doubts(self, condition: Expr) -> Val:
        holds: Val = self.scope.value(condition)
        return ~holds

    @contextmanager
    def failing(self, condition: Expr) -> Iterator[Val]:
        """Around what happens where it is false. Of two alternatives, the second is seldom looked at."""
        with ExitStack() as rarely:
            for test in (condition.args[0], condition) if condition.op == "bitwise_or" else (condition,):
                rarely.enter_context(self.fn.when((doubts := self.doubts(test)).any(), rare=True))
                rarely.enter_context(self.scope.known.nested())
            yield doubts

    def emit_check(self, check: s.Check) -> None:
        with self.failing(check.condition):
            self.frame.note_failure(check, [(self.scope.value(x), x.dtype) for x in check.details])
            self.frame.fail()

    def emit_allocate(self, made: s.Allocate, lanes: int = 1) -> None:
        dtype = made.memory.dtype
        if made.memory.space == "local":
            count = sizes.estimate(*made.shape) * numbers.part_count(dtype) * lanes
            self.scope.set(made.memory, self.fn.stack(numbers.memory_type(dtype), count))
        else:
            self.frame.allocate(made.memory, made.shape)
        self.scope.known.forget(made.memory.regions)

    def emit_choose(self, choice: s.Choose) -> None:
        chosen, number = self.scope.variable(choice.choices[0]), self.scope.value(choice.number)
        for position, memory in enumerate(choice.choices[1:], start=1):
            chosen = number.eq(position).select(self.scope.variable(memory), chosen)
        self.scope.set(choice.alias, chosen)

    def lanes_of(self, variable: Value) -> int:
        return 1

    def emit_reduce(self, reduction: s.Reduce) -> None:
        ops = s.totals_in(reduction.body)
        for total in reduction.totals:
            count = most_terms(total, reduction.body)
            self.totals[total] = Total(
                self.fn, self.scope.target, ops[total], total.dtype, count, self.lanes_of(total)
            )
        self.body(reduction.body)
        for total in reduction.totals:
            self.scope.set(total, self.totals.pop(total).result())

    def emit_accumulate(self, term: s.Accumulate) -> None:
        self.totals[term.total].add(self.scope.value(term.value))

    def hoist(self, loop: s.Loop) -> None:
        """Computes what no iteration changes. A load moves only if the first iteration must make it."""
        changing, seen = loop.effects.writes, set[tuple[Expr, bool]]()

        def is_ready(reads: frozenset[Symbol], is_sure: bool) -> bool:
            return changing.isdisjoint(reads) and (is_sure or not any(isinstance(x, Region) for x in reads))

        def visit(expr: Expr, is_sure: bool) -> None:
            if (expr, is_sure) in seen:
                return
            seen.add((expr, is_sure))
            if is_ready(expr.reads, is_sure):
                self.scope.value(expr)
                return
            for source in expr.inputs:
                visit(source, is_sure)
            terms = sizes.ordered_terms(expr.position) if expr.index else ()
            for atom in (x for monomial, _ in terms for x in monomial):
                if isinstance(atom, Apply) and is_ready(ex.reads_of(atom.left, atom.right), is_sure):
                    self.scope.atom(atom)

        def enter(body: s.Body, is_sure: bool) -> None:
            for statement in body:
                for root in statement.roots():
                    visit(root, is_sure and not (isinstance(statement, s.Store) and root is statement.place))
                runs = isinstance(statement, s.Reduce) or (
                    isinstance(statement, s.For) and sizes.at_most(1, statement.extent)
                )
                for inner in statement.bodies:
                    enter(inner, is_sure and runs)
                is_sure &= not statement.effects.may_fail

        enter(loop.body, isinstance(loop, s.For))

    @contextmanager
    def entering(self, loop: s.Loop, start: Val, stop: Val) -> Iterator[None]:
        """Around the iterations, if there are any."""
        known, was_watched = self.scope.known, self.is_watched
        known.forget(loop.effects.writes)
        with self.fn.when(start < stop), known.nested():
            if self.hoists:
                self.hoist(loop)
            self.is_watched |= loop.is_interruptible
            yield
        known.forget(loop.effects.writes)
        self.is_watched = was_watched

    def iterations(self, loop: s.Loop, start: Val, stop: Val, finished: str) -> None:
        if isinstance(loop, s.While):
            self.fn.jump_unless(self.scope.variables.get(loop.go), finished)
        with self.fn.loop(start, stop) as index, self.scope.known.nested():
            self.scope.set(loop.index, index)
            self.body(loop.body)
            if loop.is_interruptible and not _is_scalar(loop):
                self.frame.spend(step_cost(loop))
                self.frame.allow_interrupt()
            if isinstance(loop, s.While):  # ahead of the count's test, so that the flag needs no register
                self.fn.jump_unless(self.scope.variable(loop.go), finished)

    def sequence(self, loop: s.Loop, start: Val, stop: Val) -> None:
        fn, finished = self.fn, self.fn.label()
        is_short = isinstance(loop, s.For) and sizes.at_most(loop.extent, _UNINTERRUPTED_ITERATIONS)
        with self.entering(loop, start, stop):
            if not loop.is_interruptible or not _is_scalar(loop) or is_short:
                self.iterations(loop, start, stop, finished)
            else:  # in runs, so that the inner loop has no call in it
                with fn.loop(start, stop, _UNINTERRUPTED_ITERATIONS) as first:
                    last = first + (stop - first).intrinsic("smin", _UNINTERRUPTED_ITERATIONS)
                    self.iterations(loop, first, last, finished)
                    with fn.when(last < stop, rare=True):
                        self.frame.spend(_UNINTERRUPTED_ITERATIONS * step_cost(loop))
                        self.frame.allow_interrupt()
            fn.start(finished)
            self.count_work(
                loop,
                self.scope.variables.get(loop.index) - start if isinstance(loop, s.While) else stop - start,
            )

    def count_work(self, loop: s.Loop, count: Val) -> None:
        if self.is_watched and not (loop.is_interruptible and not _is_scalar(loop)):
            self.frame.spend(count * step_cost(loop))

    def emit_for(self, loop: s.For) -> None:
        self.run_range(loop, self.scope.size(loop.start), self.scope.size(loop.stop))

    def run_range(self, loop: s.For, start: Val, stop: Val) -> None:
        self.sequence(loop, start, stop)

    def emit_while(self, loop: s.While) -> None:
        # It may be waiting for another thread to set an element.
        self.scope.known.forget(x for x in loop.effects.reads if isinstance(x, Region) and x.is_seen)
        self.scope.set(loop.index, zero := self.fn.index(0))
        self.sequence(loop, zero, self.scope.size(sizes.INT64_MAX if loop.stop is None else loop.stop))


def _is_scalar(loop: s.Loop) -> bool:
    callees = (x.callee for x in s.flattened(loop.body) if isinstance(x, s.Call))
    calls = (x for x in callees if not x.role or x.is_computation)
    kinds = s.effects_of(loop.body).kinds
    return kinds.isdisjoint([s.For, s.While, s.Matmul]) and not (s.Call in kinds and any(calls))
