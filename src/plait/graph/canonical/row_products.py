"""Takes the product of one row and a matrix out of a loop over the rows, a block of rows at a time.

Before                                 After
    loop %i, count=n:                      loop %block, count=n / 96:
      %p = matmul %A[%i], %B[:, %i:]         %P = matmul %A[block], %B[:, block.start:]
                                             loop %i in block:
                                               %p = %P[%i - block.start, %i - block.start:]

The matrix is then read once for each block, rather than once for each row.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from plait.ir import dtypes, maps, primitives, sizes
from plait.ir.graph import Block, Op, Value
from plait.ir.maps import AXES, IndexMap
from plait.ir.primitives import is_counted
from plait.ir.rewrite import Rewriter
from plait.ir.simplify.dead_code import remove_dead_code
from plait.ir.sizes import Shape, Size

_BLOCK_ROWS, _FEWEST_ROWS = 96, 16
_SHORTEST_SIDE = 24
_MOST_BLOCK_BYTES = 2**24


class _Factor(NamedTuple):
    """Some neighbouring lines of an array that the loop does not change, each of `depth` elements."""

    base: Value
    indices: Shape
    """The position in it of element `AXES[1]` of the first line."""
    axis: int
    """The axis of it that numbers the lines."""
    number: Size
    depth: Size

    @property
    def first(self) -> Size:
        return self.indices[self.axis]


def _factor(operand: Value, inner: int, loop: Op) -> _Factor | None:
    (body,), op = loop.blocks, operand.op
    own, iteration = body.defined(), body.params[0]
    if op is None or op.name not in ("view", "read") or len(op.inputs) > 1:
        return None
    base, view, outer = op.inputs[0], op.map, AXES[1 - inner]
    if (source := base.made_by("read")) and base in own and len(source.inputs) == 1:
        base, view = source.inputs[0], source.map.then(view)
    if base in own or (base.is_buffer and base.regions & primitives.written_regions([loop])):
        return None
    moving = [k for k, index in enumerate(view.indices) if sizes.symbols(index) & {outer, *own}]
    summed = [k for k, index in enumerate(view.indices) if index == AXES[inner].size]
    if len(moving) != 1 or len(summed) != 1:
        return None
    first, count, depth = view.at([0, 0])[moving[0]], view.shape[1 - inner], view.shape[inner]
    # The checks of the loop come after the block's product, so the other indices must be sure to be in range.
    others = (pair for k, pair in enumerate(zip(view.indices, base.shape)) if k not in (*moving, *summed))
    if (
        view.indices[moving[0]] != first + maps.positions(view.shape)[1 - inner]
        or (sizes.all_symbols([first, count]) & own) - {iteration}
        or any(sizes.coefficient(x, iteration) is None for x in (first, count))
        or sizes.symbols(depth) & own
        or not all(sizes.at_most(0, x) and sizes.at_most(x + 1, extent) for x, extent in others)
    ):
        return None
    indices = view.at([AXES[1].size if k == inner else 0 for k in range(2)])
    return _Factor(base, indices, moving[0], count, sizes.minimum(depth, base.shape[summed[0]]))


def _factors(op: Op, loop: Op) -> list[_Factor] | None:
    if op.name != "matmul" or len(op.output.shape) != 2 or not dtypes.is_inexact(op.output.dtype):
        return None
    left, right = _factor(op.inputs[0], 1, loop), _factor(op.inputs[1], 0, loop)
    if left is None or right is None:
        return None
    row, matrix = (left, right) if left.number == 1 else (right, left)
    step, drift = (sizes.coefficient(x, loop.blocks[0].params[0]) for x in (row.first, matrix.first))
    width = sizes.estimate(matrix.number)
    pays = min(width, sizes.estimate(row.depth)) >= _SHORTEST_SIDE
    pays &= _BLOCK_ROWS * width * op.output.dtype.itemsize <= _MOST_BLOCK_BYTES
    return [left, right] if pays and row.number == 1 and step in (1, -1) and drift in (0, 1, -1) else None


def _products(loop: Op) -> dict[Op, list[_Factor]]:
    if loop.name != "loop" or not is_counted(loop) or sizes.estimate(loop.attrs["count"]) < _FEWEST_ROWS:
        return {}
    if [x.type for x in loop.inputs[1:]] != [x.type for x in loop.blocks[0].params[1:]]:
        return {}
    return {op: factors for op in loop.blocks[0].ops if (factors := _factors(op, loop))}


def _block_rows(products: dict[Op, list[_Factor]], loop: Op) -> Size:
    """From the sizes at run time, so that a block's product is small, or else no larger than the matrix."""
    rows: Size = _BLOCK_ROWS
    for op, (left, right) in products.items():
        matrix = right if left.number == 1 else left
        is_steady = loop.blocks[0].params[0] not in sizes.symbols(matrix.number)
        width = sizes.maximum(matrix.number if is_steady else matrix.base.shape[matrix.axis], 1)
        fitting = _MOST_BLOCK_BYTES // op.output.dtype.itemsize // width
        rows = sizes.minimum(rows, sizes.maximum(fitting, matrix.depth))
    return sizes.maximum(rows, 1)


class _Hoister(Rewriter):
    def __init__(self, loops: dict[Op, dict[Op, list[_Factor]]]) -> None:
        super().__init__()
        self.loops = loops
        self.hoisted: dict[Op, tuple[Value, list[Size], list[_Factor]]] = {}

    def rewrite(self, op: Op) -> None:
        b = self.builder
        if op in self.loops:
            count = sizes.maximum(self.size(op.attrs["count"]), 0)
            rows = self.size(_block_rows(self.loops[op], op))
            blocks, body = sizes.ceil_divide(count, rows), functools.partial(self.block, op, count, rows)
            self.bind(op.outputs, [b.size(count), *b.loop(blocks, self.all(op.inputs[1:]), body)])
        elif op in self.hoisted:
            whole, starts, factors = self.hoisted[op]
            corner = [self.size(factor.first) - start for factor, start in zip(factors, starts)]
            self.values[op.output] = b.view(whole, map=maps.window(corner, self.shape(op.output.shape)))
        else:
            self.copy(op)

    def block(self, loop: Op, count: Size, rows: Size, position: Value, carries: list[Value]) -> list[Value]:
        b, (body,), (start, length) = self.builder, loop.blocks, sizes.span(count, rows, position.size)
        for op, factors in self.loops[loop].items():
            b.location = op.location
            depth = self.size(sizes.minimum(*(factor.depth for factor in factors)))
            (top, left), (side, right) = (
                self.lines(x, body.params[0], start, length, depth) for x in factors
            )
            self.hoisted[op] = b.matmul(left, b.swap_last(right)), [top, side], factors
        b.location = loop.location
        return b.loop(
            length, carries, lambda i, given: self.inline(body, [b.size(start + i.size), *given])[1:]
        )

    def lines(
        self, factor: _Factor, iteration: Value, start: Size, length: Size, depth: Size
    ) -> tuple[Size, Value]:
        """Those that any iteration of the block takes, and the number of the first."""
        self.values.pop(iteration, None)
        base, first = self.value(factor.base), self.size(factor.first)

        def at_ends(size: Size) -> list[Size]:
            return [sizes.substitute(size, {iteration: x}) for x in (start, start + length - 1)]

        low = sizes.maximum(sizes.minimum(*at_ends(first)), 0)
        high = sizes.minimum(
            sizes.maximum(*at_ends(first + self.size(factor.number))), base.shape[factor.axis]
        )
        indices = list(self.shape(factor.indices))
        indices[factor.axis] = low + AXES[0].size
        view = IndexMap((sizes.maximum(high - low, 0), depth), tuple(indices))
        return low, self.builder.emit("read" if base.is_buffer else "view", [base], {"map": view})[0]


def hoist_products(program: Block) -> Block:
    loops = {op: products for op in program.walk() if (products := _products(op))}
    return remove_dead_code(_Hoister(loops).program(program)) if loops else program
