"""Runs the loop IR one element at a time. It is the reference for what each statement means.

Independent iterations run last to first, and new memory is poisoned, so that a false claim shows.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.ir import sizes
from plait.ir.builder import convert
from plait.ir.elementwise import ELEMENTWISE, identity
from plait.ir.sizes import Shape, Size, Symbol
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Expr

_POISON = 77


def _apply(name: str, *args: Any) -> Any:
    return ELEMENTWISE[name].evaluate(*(np.array([x]) for x in args))[0]


class _Interpreter:
    def __init__(self) -> None:
        self.values: dict[Symbol, Any] = {ex.THREAD: 0, ex.THREADS: 1}
        self.results: dict[Symbol, Any] = {}

    def size(self, size: Size) -> int:
        return sizes.evaluate(size, lambda x: int(self.value(x) if isinstance(x, Expr) else self.values[x]))

    def shape(self, shape: Shape) -> tuple[int, ...]:
        return tuple(map(self.size, shape))

    def place(self, place: Expr) -> tuple[Any, int]:
        elements, position = self.values[place.memory], self.size(place.position)
        assert 0 <= position < len(elements), "an access is out of range"
        return elements, position

    def value(self, expr: Expr) -> Any:
        known: dict[Expr, Any] = {}
        for x in ex.walk([expr]):
            known[x] = self.step(x, [known[arg] for arg in x.args])
        return known[expr]

    def step(self, expr: Expr, args: list[Any]) -> Any:
        match expr.op:
            case "constant":
                return expr.detail
            case "variable":
                return self.values[expr.detail]
            case "size":
                return np.int64((self.size(expr.position) + 2**63) % 2**64 - 2**63)
            case "load":
                elements, position = self.place(expr)
                return elements[position]
            case "cast":
                return convert(args[0], expr.dtype)[()]
        return _apply(expr.op, *args)

    def run(self, body: s.Body) -> None:
        for statement in body:
            self.statement(statement)

    def statement(self, statement: s.Statement) -> None:
        values = self.values
        match statement:
            case s.Set(targets, exprs):
                values.update(zip(targets, [self.value(x) for x in exprs]))
            case s.Store(place):
                elements, position = self.place(place)
                elements[position] = self.value(statement.stored)
            case s.Reduce(body):
                values.update(
                    {x: identity(op, x.dtype) for x, op in s.totals_in(body).items() if x in statement.totals}
                )
                self.run(body)
            case s.Accumulate(total, op, value):
                values[total] = _apply(op, values[total], self.value(value))
            case s.For(body):
                steps = range(self.size(statement.start), self.size(statement.stop))
                is_free = statement.is_independent and not statement.effects.may_fail
                order = [*reversed(steps[:-1]), *steps[-1:]] if statement.fails_last else steps
                for values[statement.index] in reversed(steps) if is_free else order:
                    self.run(body)
            case s.While(body, stop=stop):
                for values[statement.index] in itertools.count() if stop is None else range(self.size(stop)):
                    if not values[statement.go]:
                        break
                    self.run(body)
            case s.If(condition, then, otherwise):
                self.run(then if self.value(condition) else otherwise)
            case s.Check(condition, details, failure):
                if not self.value(condition):
                    raise failure(*map(self.value, details))
            case s.Allocate(memory, shape):
                values[memory] = np.full(max(self.size(sizes.product(shape)), 0), _POISON, memory.dtype)
            case s.Reserve(memory, count, is_first):
                held = np.empty(0, memory.dtype) if is_first else values[memory]
                values[memory] = np.pad(held, (0, max(self.size(count) - len(held), 0)))
            case s.Capacity(target, memory):
                values[target] = len(values[memory])
            case s.Swap(target, source):
                values[target], values[source] = values[source], values.get(target)
            case s.Choose(alias, number, choices):
                values[alias] = values[choices[self.value(number)]]
            case s.Matmul():
                self.matmul(statement)
            case s.Call(callee, outputs=((array, memory),)) if callee.role == "result":
                self.make_result(memory, array.shape)
            case _:
                raise NotImplementedError("the interpreter makes no library calls")

    def make_result(self, memory: Any, shape: Shape) -> None:
        self.results[memory] = np.full(self.shape(shape), _POISON, memory.dtype)
        self.values[memory] = self.results[memory].reshape(-1)

    def matmul(self, matmul: s.Matmul) -> None:
        batch, (m, n, k) = self.shape(matmul.batch), self.shape((matmul.m, matmul.n, matmul.k))
        left, right = (np.zeros(shape, matmul.workspace.dtype) for shape in ((m, k), (k, n)))
        for number, index in enumerate(np.ndindex(*batch)):
            self.exchange(matmul.operands[0], left, number, index)
            self.exchange(matmul.operands[1], right, number, index)
            product = np.zeros((m, n), left.dtype)
            if matmul.accumulate:
                self.exchange(matmul.operands[2], product, number, index)
            self.exchange(matmul.operands[2], product + left @ right, number, index, is_result=True)

    def exchange(
        self,
        operand: s.Direct | s.Tile,
        matrix: Any,
        number: int,
        batch: tuple[int, ...],
        is_result: bool = False,
    ) -> None:
        if isinstance(operand, s.Tile):
            (rows, columns), lines = matrix.shape, matrix.T if operand.by_columns else matrix
            block = self.values[operand.block] = lines.astype(operand.block.dtype).ravel()
            self.values.update(zip(operand.bounds, (lines.shape[1], number, 0, rows, 0, columns)))
            self.run(operand.body)
            lines[...] = block.reshape(lines.shape)
            return
        for index in np.ndindex(*matrix.shape):
            self.values.update(zip(operand.axes, batch + index))
            elements, position = self.place(operand.place)
            if is_result:
                elements[position] = matrix[index]
            else:
                matrix[index] = elements[position]


def interpret(program: s.Program, arguments: Sequence[Any]) -> list[Any]:
    """Arrays must be in C order, and are changed in place."""
    interpreter = _Interpreter()
    values = interpreter.values
    for (value, array), given in zip(program.params, arguments, strict=True):
        values[array.memory if array else value] = given.reshape(-1) if array else value.dtype.type(given)
    values.update({memory: array.ravel() for array, memory in program.constants})
    for memory, shape in program.results:
        if shape is not None:
            interpreter.make_result(memory, shape)
    with np.errstate(all="ignore"):
        interpreter.run(program.body)
    return [interpreter.results[memory] for memory, _ in program.results]
