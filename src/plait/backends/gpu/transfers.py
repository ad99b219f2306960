"""Finds, without running a program, where it may copy between the host and the GPU, or wait for the GPU."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from plait.backends.gpu.sharing import Sharing, kernel_uses, with_test_last
from plait.ir import sizes
from plait.ir.sizes import Symbol
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Array, Memory
from plait.runtime.gpu.twins import DEVICE, HOST

_State = dict[Symbol | None, frozenset[int]]
"""The sides that may be the only ones to hold something. None is the record of failure."""


class Transfer(NamedTuple):
    direction: str
    """It is "to device", "to host" or "wait"."""
    subject: Symbol | None
    nbytes: int
    lines: s.Lines
    is_in_loop: bool
    """Whether it may be made again in each iteration."""


def _joined(first: _State, second: _State) -> _State:
    return {x: first.get(x, frozenset()) | second.get(x, frozenset()) for x in first | second}


class _Finder:
    def __init__(self, program: s.Program, sharing: Sharing) -> None:
        self.sharing, self.state, self.found = sharing, _State(), dict[Transfer, None]()
        self.writers: dict[Symbol, s.Lines] = {}
        arrays = [x.array for x in s.expressions(program.body) if x.op == "load"]
        arrays += (
            y
            for x in s.flattened(program.body)
            if isinstance(x, s.Call)
            for y in x.inputs
            if isinstance(y, Array)
        )
        self.counts: dict[Symbol, int] = {}
        for array in arrays:
            self.counts[array.memory] = max(self.counts.get(array.memory, 0), sizes.estimate(*array.shape))

    def need(self, symbol: Symbol | None, side: int, lines: s.Lines, is_in_loop: bool) -> None:
        if self.state.get(symbol, frozenset()) - {side}:
            direction = "wait" if symbol is None else "to host" if side == HOST else "to device"
            nbytes = 0 if symbol is None else self.counts.get(symbol, 1) * symbol.dtype.itemsize  # type: ignore[attr-defined]
            self.found[Transfer(direction, symbol, nbytes, lines, is_in_loop)] = None
            self.state[symbol] &= {side}
            if side == HOST:
                self.state[None] = frozenset()

    def use(self, used: dict[Symbol, bool], side: int, statement: s.Statement, is_in_loop: bool) -> None:
        lines = (*filter(None, [getattr(statement, "location", None)]), *s.lines_in([statement]))[:1]
        for named, is_set in used.items():
            for symbol in sorted(named.choices, key=sizes.age) if isinstance(named, Memory) else [named]:
                if named in statement.effects.reads or not is_set:
                    self.need(symbol, side, lines or self.writers.get(symbol, ()), is_in_loop)
                if is_set:
                    self.state[symbol], self.writers[symbol] = frozenset([side]), s.lines_in([statement])[-1:]

    def body(self, body: s.Body, is_in_loop: bool) -> None:
        for statement in body:
            self.use(self.sharing.host_uses(statement), HOST, statement, is_in_loop)
            if self.sharing.must_settle(statement):
                self.need(None, HOST, s.lines_in([statement])[:1], is_in_loop)
            if isinstance(statement, s.Launch):
                self.use(self.sharing.shared(kernel_uses(statement)), DEVICE, statement, is_in_loop)
                self.state |= {None: frozenset([DEVICE])} if statement.effects.may_fail else {}
            elif self.sharing.is_whole(statement):
                self.move(statement)
            elif isinstance(statement, s.Loop):
                reached = dict(self.state)
                for is_repeated in (is_in_loop, True):
                    self.body(with_test_last(statement).body, is_repeated)
                    reached = _joined(reached, self.state)
                self.state = reached
            else:
                before, after = self.state, _State()
                for inner in statement.bodies:
                    self.state = dict(before)
                    self.body(inner, is_in_loop)
                    after = _joined(after, self.state)
                self.state = after

    def move(self, statement: s.Statement) -> None:
        match statement:
            case s.Swap(target, source):
                self.state[target] = self.state.pop(source, frozenset())
            case s.Allocate(memory) | s.Reserve(memory, is_first=True):
                self.state.pop(memory, None)
            case s.Call() if statement.callee.role != "result":
                self.state |= {x: frozenset([HOST]) for _, x in statement.outputs if x}


def transfers(program: s.Program, resident: Collection[int]) -> list[Transfer]:
    """`resident` has the positions, among the operands of a call, of the arrays that live on the GPU."""
    finder = _Finder(program, Sharing(program, bool(resident)))
    given = [x and x.memory for _, x in program.params] + [x for _, x in program.constants]
    operands = enumerate([*given, *(x for x, _ in program.results)])
    homes = {x: DEVICE if k in resident else HOST for k, x in operands if x is not None}
    finder.state |= {x: frozenset([homes[x]]) for x in given if x is not None}
    finder.body(program.body, False)
    for memory in (x for x in homes if x in finder.writers):
        finder.need(memory, homes[memory], finder.writers[memory], False)
    finder.need(None, HOST, (), False)
    return [x for x in finder.found if x.is_in_loop or x._replace(is_in_loop=True) not in finder.found]
