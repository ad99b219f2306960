"""Cuts a piece out of a function: a run of statements, as a function of its variables.

Where the piece comes to a statement that Python must run, it returns that statement's address.

    for i in steps:                 for i in rest_of(steps, count):
        u = step(u)                     count += 1;  u = step(u)
        if i % 99 == 0: plot(u)         if i % 99 == 0: return 3, i, u, count
    y = u.sum()                     y = u.sum();  return 5, y
"""

from __future__ import annotations

import ast
import copy
import types
from collections.abc import Collection
from typing import NamedTuple

from plait.capture.core.heap import DEAD
from plait.capture.python.outlines import Leaving, Outline, rest_of
from plait.capture.python.variables import Names, Variables, assigned
from plait.dispatch.frames.driver import compiled_like
from plait.dispatch.frames.script import Loop, Script, assignment, blocks_of, load, names_in, placed

_WORK = (ast.For, ast.While, ast.comprehension, ast.BinOp, ast.AugAssign, ast.Call)


class Piece(NamedTuple):
    statements: list[ast.stmt]
    """Those that it runs, inner ones included."""
    code: types.CodeType
    inputs: list[str]
    outputs: list[str]
    """After the address, it returns each of these, or anything where the frame has no more use for it."""
    exits: dict[int, Names]
    """The outputs that count, for each address."""


def may_work(statement: ast.stmt) -> bool:
    return any(isinstance(x, _WORK) for x in ast.walk(statement))


class Cutter:
    def __init__(self, script: Script, interpreted: Collection[ast.stmt]) -> None:
        self.script, self.interpreted = script, interpreted
        self._exits: list[tuple[ast.Return, int, Names]] = []
        self._statements: list[ast.stmt] = []

    def _is_exit(self, statement: ast.stmt, loops: int) -> bool:
        is_jump = isinstance(statement, ast.Break | ast.Continue) and not loops
        return is_jump or isinstance(statement, ast.Return) or self.is_pythons(statement, loops)

    def _has_exit(self, statement: ast.stmt, loops: int) -> bool:
        return any(
            self._is_exit(x, loops + is_body) or self._has_exit(x, loops + is_body)
            for block in blocks_of(statement)
            for is_body in [isinstance(statement, Loop) and block is statement.body]
            for x in block
        )

    def is_pythons(self, statement: ast.stmt, loops: int = 0) -> bool:
        """The frame can be entered only in an `if` or a plain loop, which is of no use at every iteration."""
        if statement in self.interpreted or statement in self.script.left_to_python:
            return True
        if isinstance(statement, Loop) and not statement.orelse:
            return any(self.is_pythons(x, loops + 1) for x in statement.body)
        return not isinstance(statement, ast.If) and self._has_exit(statement, loops)

    def _exit(self, address: int, live: Names, model: ast.stmt) -> ast.Return:
        self._exits.append((node := ast.Return(), address, live))
        return ast.copy_location(node, model)

    def _block(self, block: list[ast.stmt], loops: int, held: Names) -> list[ast.stmt]:
        """`held` has the variables of the walks that are under way."""
        done: list[ast.stmt] = []
        for statement in block:
            if self._is_exit(statement, loops):
                live = self.script.variables.before[statement] | held
                return [*done, self._exit(self.script.address[statement], live, statement)]
            done += self._statement(statement, loops, held)
        return done

    def _statement(
        self, statement: ast.stmt, loops: int, held: Names, is_resumed: bool = False
    ) -> list[ast.stmt]:
        if not self._has_exit(statement, loops) and not is_resumed:
            self._statements += self.script.within(statement)
            return [statement]
        self._statements.append(statement)
        own, first, step = copy.copy(statement), list[ast.stmt](), list[ast.stmt]()
        assert isinstance(own, ast.If | Loop)
        if isinstance(statement, ast.For) and isinstance(own, ast.For):
            sequences, count, rest = self.script.walks[statement]
            first = [assignment(*x) for x in (*sequences.items(), (count, ast.Constant(0))) if not is_resumed]
            step = [ast.AugAssign(ast.Name(count, ast.Store()), ast.Add(), ast.Constant(1))]
            own.iter, held = rest(ast.Constant(rest_of)), held | {*sequences, count}  # type: ignore[arg-type]
        own.body = [*step, *self._block(own.body, loops + isinstance(own, Loop), held)]
        own.orelse = self._block(own.orelse, loops, held)
        return placed([*first, own], statement)

    def piece(self, first: ast.stmt, is_resumed: bool) -> Piece | None:
        """From this statement on. If that is a loop that `is_resumed`, it is the rest of that loop alone."""
        script, (_, block) = self.script, self.script.place[first]
        if self._is_exit(first, 0):
            return None
        last = first if is_resumed else block[-1]
        if is_resumed:
            body = self._statement(first, 0, frozenset(), is_resumed)
        else:
            body = self._block(block[block.index(first) :], 0, frozenset())
        if not isinstance(body[-1], ast.Return):
            body.append(self._exit(script.end[last], script.variables.after[last], last))
        return self._outlined(body, script.needed_after_an_exception(first))

    def _leaving(self, name: str, model: ast.stmt) -> ast.expr:
        setters = (x for x in reversed(self._statements) if name in self.script.own_targets(x))
        node = Leaving()
        node.variable = load(name)
        return ast.copy_location(node, next(setters, model))

    def _outlined(self, body: list[ast.stmt], protected: Names) -> Piece:
        script, changed = self.script, assigned(body) & self.script.locals
        in_cells = (script.shared | (protected & changed)) & (names_in(body) | changed)
        # When Python's objects are let go can matter: it closes a file.
        pythons = frozenset[str]().union(*map(script.own_targets, self.interpreted))
        kept = script.always_live | pythons
        exits = {address: (live | kept) & (changed - in_cells) for _, address, live in self._exits}
        outputs = sorted(frozenset[str]().union(*exits.values()))
        for node, address, _ in self._exits:
            dead = ast.Constant(DEAD)  # type: ignore[arg-type]
            values = (self._leaving(x, node) if x in exits[address] else dead for x in outputs)
            node.value = ast.Tuple([ast.Constant(address), *values], ast.Load())
            placed([node], node)
        body = [
            *script.declarations,
            *placed([ast.Nonlocal(sorted(in_cells))] * bool(in_cells), body[0]),
            *body,
        ]
        variables = Variables(script.definition(body))
        needed = (variables.before[body[0]] | variables.always) & (script.locals - in_cells)
        inputs = sorted(
            needed, key=lambda x: (x not in script.code.co_varnames[:1], x)
        )  # `super` takes the first
        arguments = ast.arguments([], [ast.arg(x) for x in inputs], None, [], [], None, [])
        free = sorted({*script.code.co_freevars, *in_cells})
        stub = script.definition([ast.Return(ast.Tuple([*map(load, free)], ast.Load()))], arguments)
        code = compiled_like(script, stub, free)
        code = code.replace(co_consts=(*code.co_consts, Outline(script.definition(body, arguments))))
        return Piece(self._statements, code, inputs, outputs, exits)
