"""The kernel for Arm's `bfmmla`, which adds the product of a 2 x 4 and a 4 x 2 matrix to 2 x 2 sums.

A vector holds four levels of two rows of the left operand, or of two columns of the right one, and the sums
go row by row. The instruction rounds to odd, and treats subnormal numbers as zero.
"""

from __future__ import annotations

from plait.backends.cpu.gemm import packing
from plait.backends.cpu.gemm.config import Config
from plait.backends.cpu.gemm.emit import blocks, repeat
from plait.backends.cpu.gemm.hardware import BFMMLA
from plait.backends.cpu.gemm.records import Panels
from plait.llvm.builder import F32, I16, I32, I64, PTR, VOID, Module, Type, Val

_SIDE = BFMMLA.side
_FACTOR, _SUMS = I16.times(8), F32.times(4)


def _instruction(total: Val, left: Val, right: Val) -> Val:
    fn, halves = total.fn, Type("bfloat", 8)
    factors = [fn.emit(halves, f"bitcast {factor} to {halves}") for factor in (left, right)]
    return fn.call("llvm.aarch64.neon.bfmmla", _SUMS, total, *factors)


def _zip_rows(packed: Val, ld: Val, rows: Val, length: Val, levels: int) -> None:
    """Interleave each two rows in runs of `levels`. The upper row takes the first half of each vector."""
    fn, words = packed.fn, I32.times(4)
    with repeat(fn, 0, rows, 2) as row, repeat(fn, 0, length, _FACTOR.lanes) as start:
        places = [packed.offset(I16, (row + below) * ld + start) for below in (0, 1)]
        upper, lower = (place.load(words) for place in places)
        for place, vector in zip(places, packing.interleave(upper, lower, words.lanes, levels // 2)):
            place.store(vector)


def arrange_left(packed: Val, ld: Val, rows: Val, depth: Val) -> None:
    _zip_rows(packed, ld, rows, depth, levels=4)


def arrange_right(panel: Val, depth: Val) -> None:
    length = panel.fn.index(2 * _SIDE)
    _zip_rows(panel, length, depth >> 1, length, levels=2)


def _sum_square(panels: Panels, row: Val, column: Val) -> list[list[Val]]:
    """The vectors of each row of a square."""
    fn, depth, ld = row.fn, panels.depth, panels.left_row_stride
    left_rows = [panels.left.offset(I16, (row + i) * ld) for i in range(_SIDE)]
    panel = panels.right.offset(I16, column * depth)
    sums = [[fn.variable(fn.const(_SUMS, 0)) for _ in range(_SIDE // 2)] for _ in range(_SIDE // 2)]
    with repeat(fn, 0, depth, _SIDE) as level:
        for half in (0, 1):
            pairs = panel.offset(I16, (level + 4 * half) * _SIDE)
            rights = [pairs.offset(_FACTOR, zipped).load(_FACTOR) for zipped in (0, 2, 1, 3)]
            for left_row, row_sums in zip(left_rows[half::2], sums):
                left = left_row.offset(I16, level).load(_FACTOR)
                for right, total in zip(rights, row_sums):
                    total.set(_instruction(total.get(), left, right))
    return [
        [first.get().shuffle(picks, second.get()) for first, second in zip(row_sums[::2], row_sums[1::2])]
        for row_sums in sums
        for picks in ([0, 1, 4, 5], [2, 3, 6, 7])
    ]


def define_band(module: Module, config: Config) -> str:
    """Define `band(panels, rows, sums)`. A square that the result cuts short passes through `sums`."""
    fn = module.function("band", VOID, [PTR, I64, PTR])
    panels, (rows, sums) = Panels(fn.params[0]), fn.params[1:]
    stride, accumulate = panels.result_stride, panels.accumulate
    with blocks(fn, panels.columns, _SIDE) as (column, width), blocks(fn, rows, _SIDE) as (row, height):
        square = _sum_square(panels, row, column)
        result, is_whole = panels.result.offset(F32, row * stride + column), (width & height).eq(_SIDE)
        corner, ld = is_whole.select(result, sums), is_whole.select(stride, _SIDE)
        for accumulates in fn.branches(is_whole & accumulate.ne(0)):
            for i, vectors in enumerate(square):
                for j, total in enumerate(vectors):
                    address = corner.offset(F32, ld * i + j * _SUMS.lanes)
                    address.store(total + address.load(_SUMS) if accumulates else total)
        with fn.when(~is_whole):
            scatter = packing.define_scatter(module, config)
            fn.call(scatter, VOID, result, stride, fn.index(1), sums, ld, height, width, accumulate)
    return fn.name
