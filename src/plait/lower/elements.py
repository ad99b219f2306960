"""Builds the expression for one element of an array, following the plan."""

from __future__ import annotations

from plait.ir import maps, primitives, sizes
from plait.ir.elementwise import identity
from plait.ir.graph import Location, Op, Value, constant_of
from plait.ir.sizes import Shape, Size, Symbol
from plait.loops import expressions as ex
from plait.loops.expressions import Expr, Memory
from plait.loops.statements import Allocate, Strided
from plait.lower.plan import Plan, Root, interleave, loops_over

_CACHE_LINE = 64


def scalar(value: Value) -> Expr:
    known = constant_of(value)
    return ex.scalar(value, value.dtype) if known is None else ex.constant(known, value.dtype)


def address(array: Strided, index: Shape) -> Size:
    return array.offset + maps.dot(index, array.strides)


class Elements:
    """The expressions of one root. Equal elements are one expression."""

    def __init__(self, plan: Plan, arrays: dict[Value, Strided], root: Root | None) -> None:
        self.plan, self.arrays, self.root = plan, arrays, root
        self.lines: dict[Location, None] = {}
        self.row_buffers: list[Allocate] = []
        self.product: Expr | None = None
        """What stands for the element of the root's matmul."""
        self._known: dict[tuple[Value, Shape], Expr] = {}
        self._stages: dict[Value, Expr] = {}

    def at(self, value: Value, index: Shape) -> Expr:
        if not value.shape:
            index = ()
        if (value, index) not in self._known:
            if not value.shape:
                expr = scalar(value)
            elif value in self.arrays:
                expr = ex.load(self.arrays[value].memory, address(self.arrays[value], index))
            elif value in self.plan.rows:
                expr = self._from_row(value, index)
            else:
                assert value.op is not None
                expr = self.compute(value.op, index)
            self._known[value, index] = expr
        return self._known[value, index]

    def source(self, op: Op, index: Shape) -> Shape:
        """The position in the base of a view, read or write."""
        return op.map.at(index, [self.at(lookup, index).size for lookup in primitives.lookups(op)])

    def compute(self, op: Op, index: Shape) -> Expr:
        self.lines[op.location] = None
        match op.name:
            case "index":
                return ex.size(op.map.at(index)[0])
            case "cast":
                return Expr("cast", op.output.dtype, [self.at(op.inputs[0], index)])
            case "view":
                return self.at(op.inputs[0], self.source(op, index))
            case "read":
                array = self.arrays[op.inputs[0]]
                return ex.load(array.memory, address(array, self.source(op, index)))
            case "reduce":
                (source,), name, axes = op.inputs, op.attrs["op"], op.attrs["axes"]
                loops, position = loops_over(tuple(source.shape[axis] for axis in axes))
                body = self.at(source, interleave(index, position, axes))
                start = ex.constant(identity(name, body.dtype), body.dtype)
                return ex.reduce(name, body, loops) if loops else ex.apply(name, start, body)
            case "matmul":
                self.product = ex.scalar(Symbol(), op.output.dtype)
                return self.product
        return ex.apply(op.name, *(self.at(operand, index) for operand in op.inputs))

    def _from_row(self, value: Value, index: Shape) -> Expr:
        axes = self.plan.rows[value]
        row = value.shape[axes:]
        line = _CACHE_LINE // value.dtype.itemsize
        pitch = (sizes.ceil_divide(sizes.product(row), line) + 1) * line  # threads must not share a line
        if value not in self._stages:
            assert value.op is not None
            memory = Memory(value.dtype, "row")
            self.row_buffers.append(Allocate(memory, (ex.THREADS.size, pitch), value.op.location, ""))
            loops, position = loops_over(row)
            body = self.compute(value.op, index[:axes] + position)
            place = ex.THREAD.size * pitch + maps.flatten(position, row)
            self._stages[value] = Expr("stage", value.dtype, [body], None, place, memory, loops)
        stage = self._stages[value]
        assert stage.memory is not None
        return ex.load(stage.memory, ex.THREAD.size * pitch + maps.flatten(index[axes:], row), stage)
