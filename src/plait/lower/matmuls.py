"""Builds a matmul together with the elementwise work before and after it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from plait.ir import dtypes, maps, sizes
from plait.ir.dtypes import DType
from plait.ir.graph import INDEX, Location, Value
from plait.ir.sizes import Shape
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Array, Expr, Memory
from plait.lower.elements import Elements
from plait.lower.plan import Root

Storing = Callable[[Elements, Shape], s.Store]
"""Gives a root's store at a position."""
Opening = Callable[[Sequence[Value], Expr | None], Elements]


def _is_linear(place: Expr, axes: Sequence[Value]) -> bool:
    steps = [sizes.coefficient(place.position, axis) for axis in axes]
    return not place.inputs and all(x is not None and sizes.symbols(x).isdisjoint(axes) for x in steps)


def _lies_by_columns(value: Expr, row: Value, column: Value) -> bool:
    """Whether all the matrices that it is computed from do."""
    loads = (x for x in ex.walk([value]) if x.op == "load" and {row, column} <= x.reads)
    lasts = [next(y for y in map(ex.reads_of, reversed(x.index)) if y & {row, column}) for x in loads]
    return bool(lasts) and all(column not in x for x in lasts)


class _Block:
    """The part of an operand or of the result that a tile is given."""

    def __init__(self, shape: Shape, by_columns: bool = False) -> None:
        *batch, rows, columns = self.shape = shape
        self.by_columns = by_columns
        pitch, number = Value(INDEX, lower=0), s.new_index(sizes.product(batch))
        edges = [Value(INDEX, 0, n, k * sizes.estimate(n)) for n in (rows, columns) for k in (0, 1)]
        self.bounds = pitch, number, *edges
        self.loops = s.new_index(rows), s.new_index(columns)
        self.index = (*maps.unflatten(number.size, tuple(batch)), *(x.size for x in self.loops))

    def place(self, dtype: DType) -> Expr:
        pitch, _, top, _, left, _ = (x.size for x in self.bounds)
        strides = (1, pitch) if self.by_columns else (pitch, 1)
        array = Array(Memory(dtype, "alias"), self.shape[-2:], strides, -maps.dot((top, left), strides))
        return array.at(*self.index[-2:])

    def tile(self, body: s.Body, memory: Memory) -> s.Tile:
        ranges = dict(zip(self.loops, (self.bounds[2:4], self.bounds[4:])))

        def narrowed(x: s.Statement) -> list[s.Statement] | None:
            if isinstance(x, s.For) and x.index in ranges:
                return [replace(x, start=ranges[x.index][0].size, stop=ranges[x.index][1].size)]
            return None

        return s.Tile(s.rewrite(body, narrowed), memory, self.bounds, self.by_columns)


class _Builder:
    def __init__(self, opening: Opening, location: Location) -> None:
        self._opening, self._opened, self._location = opening, list[Elements](), location

    def open(self, loops: Sequence[Value], product: Expr | None = None) -> Elements:
        self._opened.append(self._opening(loops, product))
        return self._opened[-1]

    @property
    def lines(self) -> s.Lines:
        return tuple(dict.fromkeys([*(line for x in self._opened for line in x.lines), self._location]))

    def element(self, elements: Elements, operand: Value, index: Shape) -> Expr:
        value = elements.at(operand, index)
        is_widened = (
            value.op == "cast" and value.dtype == dtypes.FLOAT32 and value.args[0].dtype in dtypes.HALVES
        )
        return value.args[0] if is_widened else value  # the matmul widens it in registers

    def operand(self, operand: Value) -> s.Direct | s.Tile:
        axes = tuple(map(s.new_index, operand.shape))
        value = self.element(trial := self.open(axes), operand, tuple(x.size for x in axes))
        if value.op == "load" and _is_linear(value, axes):
            return s.Direct(value, axes)
        by_columns = value.dtype not in dtypes.HALVES and _lies_by_columns(value, *axes[-2:])
        if by_columns:  # what a row shares would be computed for each element
            by_columns = (
                s.Reduce
                not in s.effects_of(trial.finish(s.assign(ex.new_variable(value.dtype), value))).kinds
            )
        block = _Block(operand.shape, by_columns)
        elements = self.open(block.loops[:: -1 if by_columns else 1])
        value = self.element(elements, operand, block.index)
        place = block.place(value.dtype)
        return block.tile(elements.finish(s.Store(place, value)), place.memory)

    def result(self, root: Root, product: Value, store: Storing) -> tuple[s.Direct | s.Tile, bool]:
        """Where the product goes, and whether it is added to what is there."""

        def store_at(loops: Sequence[Value], index: Shape, element: Expr) -> tuple[Elements, s.Store]:
            rows = maps.flatten(index[:-1], product.shape[:-1])
            elements = self.open(loops, element)
            return elements, store(elements, (*maps.unflatten(rows, root.shape[:-1]), index[-1]))

        axes, element = tuple(map(s.new_index, product.shape)), ex.variable(ex.new_variable(product.dtype))
        _, tried = store_at(axes, tuple(x.size for x in axes), element)
        place, value = tried.place, tried.stored
        accumulates = value.op == "add" and set(value.args) == {element, place}
        is_dense = _is_linear(place, axes) and sizes.coefficient(place.position, axes[-1]) == 1
        if is_dense and (value is element or accumulates):
            return s.Direct(place, axes), accumulates
        block = _Block(product.shape)
        elements, made = store_at(block.loops, block.index, element := block.place(product.dtype))
        return block.tile(elements.finish(made), element.memory), False


def build_matmul(opening: Opening, root: Root, store: Storing, location: Location) -> s.Matmul:
    assert root.matmul is not None and root.matmul.op is not None
    builder, product, (left, right) = _Builder(opening, location), root.matmul, root.matmul.op.inputs
    operands = builder.operand(left), builder.operand(right)
    result, accumulate = builder.result(root, product, store)
    *batch, m, n = product.shape
    workspace = Memory(product.dtype, "work")
    return s.Matmul(
        tuple(batch), m, n, left.shape[-1], (*operands, result), accumulate, workspace, lines=builder.lines
    )
