"""Generators that are taken up again, as by repeated `next`. They are cut into states, as a recursion is.

Before                                 After
    k = 0                                  0: k = 0;  go to 1
    while k < n:                           1: if k < n: give k, then go to 2
        yield k                               else: end
        k += 1                             2: k += 1;  go to 1
"""

from __future__ import annotations

import ast
import copy
import functools
from typing import Any

from plait.capture.core import control
from plait.capture.core.heap import DEAD, UNBOUND, Cell, Local
from plait.capture.core.objects import Function
from plait.capture.core.trace import builder, current
from plait.capture.python.iteration import Consumer, Producer
from plait.capture.python.recursion_states import (
    RESULT,
    Step,
    require_plain_yields,
    statements_like,
    states_of,
)
from plait.capture.python.state_frames import WalkingFrame
from plait.capture.python.stopping import making_items
from plait.capture.python.variables import parameters, variables_of

_ENDED, _GIVE = -1, ".give"


def site_of(function: Function) -> Any:
    assert function.node is not None
    return "generator", function.file, function.node.lineno


class _AsCalls(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> Any:
        match node.value:
            case ast.Yield(item):
                nothing = ast.copy_location(ast.Constant(None), node)
                return statements_like("T = G(V)", node, T=".sent", G=_GIVE, V=item or nothing)
            case ast.YieldFrom(items):
                return statements_like("for K in V: T = G(K)", node, K=".item", T=".sent", G=_GIVE, V=items)
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        return node


@functools.lru_cache(maxsize=256)
def _with_calls(definition: ast.FunctionDef) -> ast.FunctionDef:
    return _AsCalls().generic_visit(copy.deepcopy(definition))  # type: ignore[return-value]


class _StateFrame(WalkingFrame):
    """Each way out of a state says whether another must run before there is an item."""

    def __init__(self, owner: Resumable, number: int) -> None:
        super().__init__(owner.function, variables_of(owner.states[number]))
        self.owner, self.cells = owner, {name: owner.cells[name] for name in self.cells}

    def leave(self, value: Any) -> None:
        outer, self.kept = self.kept, frozenset(self.cells)  # the next state takes them over
        super().leave(value)
        self.kept = outer

    def jump(self, node: Step) -> Any:
        self.owner.go_to(node.target, [x.id for x in node.live])
        return True

    def call(self, node: Step, call: Any) -> Any:
        self.set(self.owner.item, self.evaluate(call.args[0]))
        return not self.jump(node)

    def step_leave(self, result: Any) -> Any:
        self.owner.go_to(_ENDED, [])
        return False


class Resumable(Producer):
    def __init__(self, function: Function, bound: dict[str, Any]) -> None:
        assert isinstance(function.node, ast.FunctionDef)
        super().__init__(self._drive)
        require_plain_yields(function.node, "is taken up again")
        self.function, self.states = function, states_of(_with_calls(function.node), frozenset([_GIVE]))
        self.cells = {name: Local(name) for x in self.states for name in variables_of(x).locals}
        self.item, self._state = Cell("what a generator yields", DEAD), Cell("the state of a generator", 0)
        for name, cell in self.cells.items():
            cell.value = bound.get(name, UNBOUND) if name in parameters(self.states[0].args) else DEAD
            current().heap.adopt(cell.value, builder().block)

    def use(self) -> None:
        """It keeps track of how far it has got."""

    def go_to(self, state: int | None, live: list[str]) -> None:
        current().heap.set(self._state, state)
        for name, cell in self.cells.items():
            if name not in live and cell.value is not DEAD:
                current().heap.set(cell, DEAD)

    def _run(self, number: int) -> Any:
        needed = [self.cells[x] for x in parameters(self.states[number].args) if x != RESULT]
        if any(cell.value is DEAD for cell in needed):  # no path has led to this state
            control.unreachable()
        current().heap.set(self._state, _ENDED)  # as an exception leaves it
        current().heap.set(self.cells[RESULT], None)
        return making_items(True, _StateFrame(self, number).run)

    def _from_state(self, state: Any, number: int = 0) -> Any:
        if number == len(self.states):
            return False
        return control.branch(
            state == number, lambda: self._run(number), lambda: self._from_state(state, number + 1)
        )

    def _drive(self, consume: Consumer) -> None:
        location = builder().location

        def advance(_: Any) -> Any:
            goes_on = self._from_state(self._state.value)
            builder().location = location
            return goes_on

        def hand_over() -> Any:
            if (item := self.item.value) is DEAD:
                control.unreachable()
            current().heap.set(self.item, DEAD)
            return consume(item)

        def step(_: Any) -> Any:
            control.loop(None, True, advance)
            return control.branch(self._state.value != _ENDED, hand_over, lambda: False)

        control.loop(None, True, step)
