"""Merges the passes that sum one large matrix by rows and by columns, as `A.T @ (A @ x)` does.

Before                                 After
    %t = reduce %A * %x, add, [1]          loop %part, parallel=1:
    %y = reduce %A * %t, add, [0]            loop %band:
                                               %t = reduce %A[band] * %x, add, [1]
                                               %sums[%part] += reduce %A[band] * %t, add, [0]
                                           %y = reduce %sums, add, [0]

The second use of each band of rows finds it in the cache.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from plait.ir import dtypes, maps, sizes
from plait.ir.elementwise import ELEMENTWISE
from plait.ir.graph import Block, Op, Value
from plait.ir.rewrite import Rewriter
from plait.ir.simplify.dead_code import remove_dead_code
from plait.nests.tiling import Cut, Mixed, Tile, parallel_loop

_LEAST_BYTES, _BAND_BYTES = 2**22, 2**18
_FEWEST_ROWS, _MOST_ROWS, _PARTS = 4, 64, 32
_FEWEST_COLUMNS = 8
_RECOMPUTED = frozenset({*ELEMENTWISE, "cast", "view"})


class _Pass(NamedTuple):
    """A reduction that reads all of a matrix."""

    op: Op
    matrix: Value
    axis: int
    """The axis of its operand that runs down the matrix."""

    @property
    def is_by_columns(self) -> bool:
        return self.axis in self.op.attrs["axes"]


def _row_axis(value: Value, depth: int = 8) -> tuple[Value, int] | None:
    """A large matrix that this array is computed from element by element, and the axis down it."""
    op = value.op
    if op is None:
        return None
    if op.name == "read":
        return _seen_through(op, op.inputs[0], 0) if len(op.inputs) == 1 and _is_large(op.inputs[0]) else None
    for operand in op.inputs[: 1 if op.name == "view" else None] if op.name in _RECOMPUTED and depth else ():
        if operand.shape and (found := _row_axis(operand, depth - 1)):
            return _seen_through(op, *found) if op.name == "view" else found
    return (value, 0) if op.name not in _RECOMPUTED and _is_large(value) else None


def _is_large(matrix: Value) -> bool:
    is_wide = len(matrix.shape) == 2 and sizes.estimate(matrix.shape[1]) >= _FEWEST_COLUMNS
    return is_wide and sizes.estimate(*matrix.shape) * matrix.dtype.itemsize >= _LEAST_BYTES


def _seen_through(op: Op, matrix: Value, axis: int) -> tuple[Value, int] | None:
    symbol = sizes.as_symbol(op.map.indices[axis])
    is_whole = symbol in maps.AXES and sizes.product(op.map.shape) == sizes.product(matrix.shape)
    return (matrix, maps.AXES.index(symbol)) if is_whole and symbol is not None else None


def _passes(block: Block) -> list[_Pass]:
    found = []
    for op in block.ops:
        if (
            op.name == "reduce"
            and op.output.shape
            and len(op.attrs["axes"]) == 1
            and (seen := _row_axis(op.inputs[0]))
        ):
            found.append(_Pass(op, *seen))
    return found


class _Merge(NamedTuple):
    passes: list[_Pass]
    ops: list[Op]
    cut: Cut


def _merge(block: Block, passes: list[_Pass]) -> _Merge | None:
    """What lies between the matrix and the passes is computed again, a band at a time."""
    roots, last = {x.op for x in passes}, block.ops.index(passes[-1].op)
    inside: dict[Op, None] = {}
    for op in block.ops[: last + 1]:
        follows = any(x.op in inside for x in op.uses())
        is_large = op.name in _RECOMPUTED and sizes.estimate(*op.output.shape) >= sizes.estimate(
            *passes[0].matrix.shape
        )
        if op in roots or (op.name in _RECOMPUTED and (follows or is_large)):
            inside[op] = None
        elif any(x.op in roots for x in op.uses()) or (
            op.blocks and any(x.op in roots for y in op.blocks for x in y.free_values())
        ):
            return None
    cut = Cut(list(inside), passes[0].matrix.shape[0])
    try:
        for op, _, axis in passes:
            if axis in op.attrs["axes"]:
                cut.need(op.inputs[0], axis)
            else:
                cut.need(op.output, axis - (op.attrs["axes"][0] < axis))
    except Mixed:
        return None
    is_once = all(len(cut.axes[x.op.output]) == (not x.is_by_columns) for x in passes)
    return _Merge(passes, list(inside), cut) if is_once else None


def _merges(block: Block) -> dict[Op, _Merge]:
    """By the last of their passes. Each takes the first of a matrix's passes by rows and by columns."""
    found = {
        op: merge for outer in block.ops for inner in outer.blocks for op, merge in _merges(inner).items()
    }
    waiting: dict[Value, _Pass] = {}
    for new in _passes(block):
        if new.op.attrs["op"] != "add" or new.op.output.dtype in dtypes.HALVES:
            continue
        old = waiting.pop(new.matrix, None)
        merge = _merge(block, [old, new]) if old and old.is_by_columns != new.is_by_columns else None
        if merge:
            found[new.op] = merge
        else:
            waiting[new.matrix] = new
    return found


class _Merger(Rewriter):
    def __init__(self, merges: dict[Op, _Merge]) -> None:
        super().__init__()
        self.merges = merges

    def rewrite(self, op: Op) -> None:
        self.copy(op)
        if op in self.merges:
            self.merge(*self.merges[op])

    def merge(self, passes: list[_Pass], ops: list[Op], cut: Cut) -> None:
        b, matrix = self.builder, passes[0].matrix
        by_rows, by_columns = sorted(passes, key=lambda x: x.is_by_columns)
        row_bytes = sizes.estimate(matrix.shape[1]) * matrix.dtype.itemsize
        height, rows = min(max(_BAND_BYTES // row_bytes, _FEWEST_ROWS), _MOST_ROWS), self.size(cut.extent)
        bands = sizes.ceil_divide(rows, height)
        parts = sizes.maximum(sizes.minimum(_PARTS, bands // 16), 2)  # each has a row of sums
        kept, total = by_rows.op.output, self.type(by_columns.op.output.type)
        # The bands are added one after another, which would lose too much in single precision.
        wide = np.result_type(total.dtype, np.float64) if dtypes.is_inexact(total.dtype) else total.dtype
        whole, sums = b.buffer(type=self.type(kept.type)), b.buffer(b.full((parts, *total.shape), 0, wide))
        for part in parallel_loop(b, parts):
            first = bands * part // parts

            def band(
                position: Value, _: list[Value], part: sizes.Size = part, first: sizes.Size = first
            ) -> list[Value]:
                tile = Tile(self, cut, *sizes.span(rows, height, first + position.size))
                tile.run(ops)
                tile.store(kept, whole)
                b.location = by_columns.op.location
                partial = b.reduce(
                    tile.part(by_columns.op.inputs[0], by_columns.axis), "add", [by_columns.axis]
                )
                b.write(sums, b.cast(partial, wide), map=maps.row(sums.shape, part), combine="add")
                return []

            b.loop(bands * (part + 1) // parts - first, [], band)
        self.bind(
            [kept, by_columns.op.output],
            [b.read(whole), b.cast(b.reduce(b.read(sums), "add", [0]), total.dtype)],
        )


def merge_passes(program: Block) -> Block:
    merges = _merges(program)
    return remove_dead_code(_Merger(merges).program(program)) if merges else program
