"""Takes the product of a few rows and a matrix out of a loop over the rows, a block of iterations at a time.

Before                                 After
    loop %i, count=n:                      loop %block, count=n / 96:
      %p = matmul f(%A[%i]), %B[:, %i:]      %P = matmul f(%A[block]), %B[:, block.start:]
                                             loop %i in block:
                                               %p = %P[%i - block.start, %i - block.start:]

The matrix is then read once for each block, rather than once for each row. An inner loop of dot products is
first made one such product, if that lets this go on.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from plait.graph.batching import Batcher
from plait.graph.canonical.recipes import recipe
from plait.ir import dtypes, maps, primitives, sizes
from plait.ir.graph import Block, Op, Value
from plait.ir.machine import Planning
from plait.ir.maps import AXES, IndexMap
from plait.ir.rewrite import Rewriter
from plait.ir.simplify.dead_code import remove_dead_code
from plait.ir.sizes import Size

_FEWEST_ITERATIONS, _SHORTEST_SIDE = 16, 24
_BLOCK_CACHES = 16  # how many times the size of the cache the product of a block may be


class _Window(NamedTuple):
    """Some neighbouring lines of an array, which may slide or grow with the iterations."""

    base: Value
    view: IndexMap
    axis: int
    """Of the base, along which the lines are numbered."""

    @property
    def first(self) -> Size:
        return self.view.at([0, 0])[self.axis]


def _window(operand: Value, is_left: bool, iteration: Value, own: set[Value]) -> _Window | None:
    base, view = operand, maps.transpose(operand.shape, [1, 0] if is_left else [0, 1])
    while base in own and (op := base.made_by("view") or base.made_by("read")) and len(op.inputs) == 1:
        base, view = op.inputs[0], op.map.then(view)
    moving = [k for k, index in enumerate(view.indices) if sizes.symbols(index) & {AXES[1], *own}]
    if base in own or len(moving) != 1 or sizes.symbols(view.shape[0]) & own:
        return None
    window = _Window(base, view, moving[0])
    ends = window.first, window.first + view.shape[1]
    is_plain = view.indices[window.axis] == window.first + AXES[1].size and sizes.all_symbols(ends) & own <= {
        iteration
    }
    return window if is_plain and all(sizes.coefficient(x, iteration) in (0, 1, -1) for x in ends) else None


class _Product(NamedTuple):
    rows: Block
    matrix: Block | _Window
    are_rows_left: bool


def _product(op: Op, loop: Op, own: set[Value]) -> _Product | None:
    iteration, recipes = loop.blocks[0].params[0], [recipe(x, loop, own) for x in op.inputs]
    for side, (rows, matrix) in enumerate((recipes, recipes[::-1])):
        if rows is None or matrix is None or not any(iteration in x.uses() for x in rows.ops):
            continue
        if not Batcher(None, rows, 1, iteration=iteration).is_possible() or own & sizes.all_symbols(
            op.inputs[side].shape
        ):
            continue
        if not any(iteration in x.uses() for x in matrix.ops):
            return _Product(rows, matrix, side == 0)
        if window := _window(op.inputs[1 - side], side == 1, iteration, own):
            return _Product(rows, window, side == 0)
    return None


def _products(loop: Op) -> dict[Op, _Product]:
    """Those before any check, so that every iteration's operands are sure to exist."""
    if (
        loop.name != "loop"
        or not primitives.is_counted(loop)
        or not any(x.name == "matmul" for x in loop.blocks[0].ops)
    ):
        return {}
    if [x.type for x in loop.inputs[1:]] != [x.type for x in loop.blocks[0].params[1:]]:
        return {}
    found, own = {}, loop.blocks[0].defined()
    for op in loop.blocks[0].ops:
        if any(map(primitives.is_observable, Block(ops=[op]).walk())):
            break
        is_plain = op.name == "matmul" and len(op.output.shape) == 2 and dtypes.is_inexact(op.output.dtype)
        if is_plain and (product := _product(op, loop, own)):
            found[op] = product
    return found


def _shape(op: Op, product: _Product) -> tuple[Size, Size, Size]:
    """The rows of an iteration, the lines of the matrix, and the length of each."""
    rows, width = op.output.shape if product.are_rows_left else op.output.shape[::-1]
    return rows, width, op.inputs[0].shape[1]


class _Hoister(Rewriter):
    def __init__(self, loops: dict[Op, tuple[dict[Op, _Product], Size | None]]) -> None:
        """With the length of a block of each, or None for a single block."""
        super().__init__()
        self.loops = loops
        self.hoisted: dict[Op, tuple[Value, Size, Size, _Product, Value]] = {}

    def rewrite(self, op: Op) -> None:
        b = self.builder
        if op in self.loops:
            count, length = sizes.maximum(self.size(op.attrs["count"]), 0), self.loops[op][1]
            if length is None:
                carries = self.block(op, 0, count, self.all(op.inputs[1:]))
            else:
                spans = functools.partial(sizes.span, count, self.size(length))
                blocks = sizes.ceil_divide(count, self.size(length))
                carries = b.loop(
                    blocks, self.all(op.inputs[1:]), lambda k, given: self.block(op, *spans(k.size), given)
                )
            self.bind(op.outputs, [b.size(count), *carries])
        elif op in self.hoisted:
            whole, start, low, product, iteration = self.hoisted[op]
            rows, width, _ = self.shape(_shape(op, product))
            side = self.size(product.matrix.first) - low if isinstance(product.matrix, _Window) else 0
            part = b.view(
                whole, map=maps.window([(self.size(iteration.size) - start) * rows, side], (rows, width))
            )
            self.values[op.output] = part if product.are_rows_left else b.swap_last(part)
        else:
            self.copy(op)

    def block(self, loop: Op, start: Size, length: Size, carries: list[Value]) -> list[Value]:
        b, (body,) = self.builder, loop.blocks
        for op, product in self.loops[loop][0].items():
            self.values.pop(iteration := body.params[0], None)
            batcher = Batcher(b, product.rows, length, iteration=iteration, first=start)
            batcher.values = dict(self.values)
            batcher.inline(product.rows, [b.index(maps.window([start], (length,)))])
            rows = batcher.batched(product.rows.results[0])
            rows = rows if product.are_rows_left else b.swap_last(rows)
            low, matrix = self.matrix(product, iteration, start, length)
            b.location = op.location
            whole = b.matmul(b.reshape(rows, (length * rows.shape[1], rows.shape[2])), matrix)
            self.hoisted[op] = whole, start, low, product, iteration
        b.location = loop.location
        return b.loop(
            length, carries, lambda i, given: self.inline(body, [b.size(start + i.size), *given])[1:]
        )

    def matrix(self, product: _Product, iteration: Value, start: Size, length: Size) -> tuple[Size, Value]:
        """The number of the first line that any iteration of the block takes, and those lines as columns."""
        b, window = self.builder, product.matrix
        if isinstance(window, Block):
            copier = Rewriter(b)
            copier.values = dict(self.values)
            (matrix,) = copier.inline(window, [iteration])
            return 0, matrix if product.are_rows_left else b.swap_last(matrix)
        base, view, first = self.value(window.base), self.map(window.view), self.size(window.first)

        def at_ends(size: Size) -> list[Size]:
            return [sizes.substitute(size, {iteration: x}) for x in (start, start + length - 1)]

        low = sizes.maximum(sizes.minimum(*at_ends(first)), 0)
        high = sizes.minimum(sizes.maximum(*at_ends(first + view.shape[1])), base.shape[window.axis])
        indices = [low + AXES[1].size if k == window.axis else x for k, x in enumerate(view.indices)]
        lines = IndexMap((view.shape[0], sizes.maximum(high - low, 0)), tuple(indices))
        return low, b.emit("read" if base.is_buffer else "view", [base], {"map": lines})[0]


def _blocks(loop: Op, planning: Planning) -> tuple[dict[Op, _Product], Size] | None:
    """With a length that keeps a block's product small, or no larger than the matrix, at any sizes."""
    machine, worthwhile = planning.machine, {}
    length: Size = machine.matmul_rows
    for op, product in _products(loop).items():
        rows, width, depth = _shape(op, product)
        least = min(_SHORTEST_SIDE, machine.matmul_rows)
        if planning.reaches(least, rows) or not all(planning.reaches(least, x) for x in (width, depth)):
            continue
        if planning.reaches(min(_FEWEST_ITERATIONS, least), loop.attrs["count"]):
            worthwhile[op] = product
            if isinstance(product.matrix, _Window):
                width = product.matrix.base.shape[product.matrix.axis]
            fitting = (
                _BLOCK_CACHES * machine.level2_bytes // op.output.dtype.itemsize // sizes.maximum(width, 1)
            )
            length = sizes.minimum(length, sizes.maximum(fitting, depth) // sizes.maximum(rows, 1))
    return (worthwhile, sizes.maximum(length, 1)) if worthwhile else None


def _hoisted(program: Block, planning: Planning) -> Block | None:
    loops = {op: found for op in program.walk() if (found := _blocks(op, planning))}
    return remove_dead_code(_Hoister({**loops}).program(program)) if loops else None


def _dots(loop: Op) -> dict[Op, _Product]:
    products = _products(loop).items()
    return {op: x for op, x in products if op.output.shape == (1, 1) and isinstance(x.matrix, Block)}


def hoist_products(program: Block, planning: Planning) -> Block:
    inner = (x for op in program.walk() if op.name == "loop" for x in op.blocks[0].ops)
    dots = {loop: (found, None) for loop in inner if (found := _dots(loop))}
    if dots and (better := _hoisted(remove_dead_code(_Hoister({**dots}).program(program)), planning)):
        return better
    return _hoisted(program, planning) or program
