"""Builds one loop nest: the expression for an element of an array, and the reductions and rows that it needs.

Each of those is computed in the outermost loop that has all of its indices, so a reduction over a row is
shared by every element of that row.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from plait.ir import dtypes, primitives, sizes
from plait.ir.dtypes import DType
from plait.ir.elementwise import identity
from plait.ir.graph import INDEX, Location, Op, Value, constant_of, size_of
from plait.ir.sizes import Shape, Symbol
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Array, Expr, Memory
from plait.lower.plan import Plan, interleave, loops_over


def scalar(value: Value) -> Expr:
    if value.type == INDEX:
        return ex.size(size_of(value))
    known = constant_of(value)
    return ex.variable(value) if known is None else ex.constant(known, value.dtype)


@dataclass
class _Level:
    index: Value | None
    body: list[s.Statement] = field(default_factory=list)
    carries: list[Value] = field(default_factory=list)


class Elements:
    def __init__(
        self,
        plan: Plan,
        arrays: dict[Value, Array],
        new_memory: Callable[[DType, Shape, ex.Space], Memory],
        loops: Sequence[Value],
        product: Expr | None = None,
    ) -> None:
        """`product` stands for the element of the nest's matmul."""
        self.plan, self.arrays, self.new_memory, self.product = plan, arrays, new_memory, product
        self.lines: dict[Location, None] = {}
        self._levels = [_Level(None)]
        self._depth: dict[Symbol, int] = {}
        self._known: dict[tuple[Value, Shape], Expr] = {}
        self._rows: dict[Value, Array] = {}
        self._open(loops)

    def _open(self, loops: Sequence[Value]) -> None:
        for index in loops:
            self._depth[index] = len(self._levels)
            self._levels.append(_Level(index))

    def _close(self, count: int, last: Sequence[s.Statement], in_order: Collection[Value] = ()) -> s.Body:
        body = tuple(last)
        for _ in range(count):
            level = self._levels.pop()
            assert level.index is not None
            details = {"is_independent": level.index not in in_order, "carries": tuple(level.carries)}
            body = (s.over(level.index, *level.body, *body, **details),)
        return body

    def _place(self, *statements: s.Statement) -> None:
        effects = s.effects_of(statements)
        depth = max((self._depth.get(x, 0) for x in effects.reads - effects.writes), default=0)
        self._levels[depth].body += statements
        self._depth.update(dict.fromkeys(effects.writes, depth))

    def finish(self, *last: s.Statement, in_order: Collection[Value] = ()) -> s.Body:
        """The nest, with these statements innermost."""
        first = next((k for k, level in enumerate(self._levels) if level.body), len(self._levels))
        skipped = (level.index for level in self._levels[first + 1 :] if level.index and not level.carries)
        doubtful = [
            x.upper for x in skipped if x.upper is not None and not sizes.at_most(x.lower or 0, x.upper)
        ]
        body = self._close(len(self._levels) - 1, last, in_order)
        body = (*self._levels[0].body, *body)
        if not doubtful:
            return body
        # What has been taken out of an empty loop may not exist.
        tests = (ex.apply("less_equal", ex.size(0), ex.size(x)) for x in doubtful)
        return (s.If(functools.reduce(functools.partial(ex.apply, "bitwise_and"), tests), body),)

    def at(self, value: Value, index: Shape) -> Expr:
        if not value.shape:
            return scalar(value)
        if (value, index) not in self._known:
            if value in self.arrays:
                expr = self.arrays[value].at(*index)
            elif value in self.plan.rows:
                expr = self._from_row(value, index)
            else:
                assert value.op is not None
                expr = self.compute(value.op, index)
            self._known[value, index] = expr
        return self._known[value, index]

    def source(self, op: Op, index: Shape) -> Shape:
        """The position in the base of a view, read or write."""
        return op.map.at(index, [ex.as_size(self.at(lookup, index)) for lookup in primitives.lookups(op)])

    def compute(self, op: Op, index: Shape) -> Expr:
        self.lines[op.location] = None
        match op.name:
            case "index":
                return ex.size(op.map.at(index)[0])
            case "cast":
                return ex.cast(self.at(op.inputs[0], index), op.output.dtype)
            case "view":
                return self.at(op.inputs[0], self.source(op, index))
            case "read":
                return self.arrays[op.inputs[0]].at(*self.source(op, index))
            case "reduce":
                return self._reduced(op, index)
            case "matmul":
                assert self.product is not None
                return self.product
        operands = (self.at(operand, index) for operand in op.inputs)
        return ex.apply(op.name, *operands, on_scalars=not op.output.shape)

    def _reduced(self, op: Op, index: Shape) -> Expr:
        (source,), name, axes = op.inputs, op.attrs["op"], op.attrs["axes"]
        loops, position = loops_over(tuple(source.shape[axis] for axis in axes))
        total = ex.new_variable(dtypes.FLOAT32 if source.dtype in dtypes.HALVES else source.dtype)
        start = ex.constant(identity(name, total.dtype), total.dtype)
        self._open(loops)
        term = ex.cast(self.at(source, interleave(index, position, axes)), total.dtype)
        if not loops:
            return ex.cast(ex.apply(name, start, term), source.dtype)
        lines = tuple(self.lines)
        if name == "multiply" and dtypes.is_inexact(total.dtype):  # zeros and overflow depend on the order
            for level in self._levels[-len(loops) :]:
                level.carries.append(total)
            step = s.assign(total, ex.apply(name, ex.variable(total), term), lines)
            self._place(s.assign(total, start), *self._close(len(loops), [step], loops))
        else:
            self._place(
                s.Reduce(self._close(len(loops), [s.Accumulate(total, name, term, lines=lines)]), (total,))
            )
        return ex.cast(ex.variable(total), source.dtype)

    def running(self, name: str, term: Expr) -> Expr:
        """The terms combined over the iterations so far of the innermost loop."""
        outer, inner = self._levels[-2:]
        assert inner.index is not None
        so_far, is_first = (
            ex.new_variable(term.dtype),
            ex.apply("equal", ex.variable(inner.index), ex.size(0)),
        )
        combined = ex.apply(name, ex.variable(so_far), term, on_scalars=True)
        outer.body.append(s.assign(so_far, ex.constant(0, term.dtype)))
        inner.body.append(s.assign(so_far, ex.apply("where", is_first, term, combined), tuple(self.lines)))
        inner.carries.append(so_far)
        return ex.variable(so_far)

    def _from_row(self, value: Value, index: Shape) -> Expr:
        axes = self.plan.rows[value]
        if value not in self._rows:
            assert value.op is not None
            shape = value.shape[axes:]
            made = s.Allocate(self.new_memory(value.dtype, shape, "work"), shape)
            loops, position = loops_over(shape)
            self._open(loops)
            element = self.compute(value.op, index[:axes] + position)
            self._place(
                made,
                *self._close(
                    len(loops), [s.Store(made.array.at(*position), element, lines=tuple(self.lines))]
                ),
            )
            self._rows[value] = made.array
        return self._rows[value].at(*index[axes:])
