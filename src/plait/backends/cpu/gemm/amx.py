"""The kernel for Intel's AMX tiles: four of sums, two of the left operand and two of the right one.

Every tile is 16 rows of 64 bytes, so one configuration serves all shapes. Tiles only touch scratch, where
each of their rows is one cache line. Vectors take the sums from there to the result, which may end anywhere.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import contextmanager

from plait.backends.cpu.gemm.config import Config
from plait.backends.cpu.gemm.emit import first_lanes, prefetch, repeat, smaller
from plait.backends.cpu.gemm.hardware import AMX
from plait.backends.cpu.gemm.records import Panels
from plait.llvm.builder import F32, I8, I16, I64, PTR, VOID, Function, Module, Val

_TILES, _ROWS, _ROW_BYTES = 8, 16, 64
# Palette 1, then the width and the height of each tile that there might ever be.
_CONFIGURATION = struct.pack("<B15x8H16x8B8x", 1, *[_ROW_BYTES] * _TILES, *[_ROWS] * _TILES)
_SUMS, _LEFT, _RIGHT = ((0, 1), (2, 3)), (4, 5), (6, 7)
_PRODUCTS = {"bfloat16": "tdpbf16ps", "float16": "tdpfp16ps"}
_SQUARE_ROW_BYTES = 2 * _ROW_BYTES


def _instruction(fn: Function, name: str, *operands: int | Val) -> None:
    """All use of the tiles goes through here. An `int` is the number of one."""
    fn.call(f"llvm.x86.{name}", VOID, *(fn.const(I8, x) if isinstance(x, int) else x for x in operands))


@contextmanager
def configured(fn: Function) -> Iterator[None]:
    """Other libraries may use this thread's tiles between products, and unreleased ones slow its switches."""
    fn.module.table("tile_configuration", I8, _CONFIGURATION)
    _instruction(fn, "ldtilecfg", fn.symbol("tile_configuration"))
    yield
    _instruction(fn, "tilerelease")


def _sum_square(config: Config, panels: Panels, column: Val) -> None:
    """Each load comes just before its first use, as it must wait for the last product that read its tile."""
    fn, depth, result_stride = column.fn, panels.depth, panels.result_stride
    left, left_stride, right_stride = panels.left, panels.left_row_stride * 2, fn.index(_SQUARE_ROW_BYTES)
    right, result = panels.right.offset(I16, column * depth), panels.result.offset(F32, column)
    for tile in (*_SUMS[0], *_SUMS[1]):
        _instruction(fn, "tilezero", tile)
    with repeat(fn, 0, depth, AMX.side) as level:
        for i, left_tile in enumerate(_LEFT):
            rows = left.offset(I16, level).offset(I8, left_stride * (i * _ROWS))
            _instruction(fn, "tileloadd64", left_tile, rows, left_stride)
            for j, right_tile in enumerate(_RIGHT):
                if i == 0:  # This load hints that the right operand should not push the left one out of L1.
                    pairs = right.offset(I16, level * AMX.side).offset(I8, j * _ROW_BYTES)
                    _instruction(fn, "tileloaddt164", right_tile, pairs, right_stride)
                _instruction(fn, _PRODUCTS[config.left], _SUMS[i][j], left_tile, right_tile)
        # A block of full depth has a step for every two rows of the result.
        for row in (level >> 4, (level >> 4) + 1):
            prefetch(result.offset(F32, row * result_stride), _SQUARE_ROW_BYTES)


def _deliver(config: Config, panels: Panels, sums: Val, rows: Val, column: Val) -> None:
    fn, lanes, result, stride = rows.fn, config.lanes, panels.result, panels.result_stride
    width = smaller(panels.columns - column, AMX.side)
    masks = {start: first_lanes(width - start, lanes) for start in range(0, AMX.side, lanes)}
    for accumulates in fn.branches(panels.accumulate.ne(0)):
        with repeat(fn, 0, rows) as row:
            for start, mask in masks.items():
                address = result.offset(F32, row * stride + column + start)
                total = sums.offset(F32, row * AMX.side + start).load(config.vector)
                address.store(total + address.load(config.vector, mask) if accumulates else total, mask)


def define_band(module: Module, config: Config) -> str:
    """Define `band(panels, rows, sums)`, for up to one square's rows. `sums` has room for a square.

    A square is delivered after the next one's products are issued, so that vectors and tiles work at once.
    """
    fn = module.function("band", VOID, [PTR, I64, PTR])
    panels, (rows, sums) = Panels(fn.params[0]), fn.params[1:]
    columns = panels.columns
    with repeat(fn, 0, columns + AMX.side, AMX.side) as column:
        with fn.when(column < columns):
            _sum_square(config, panels, column)
        with fn.when(column > 0):
            _deliver(config, panels, sums, rows, column - AMX.side)
        with fn.when(column < columns):
            for i, tiles in enumerate(_SUMS):
                for j, tile in enumerate(tiles):
                    corner = sums.offset(I8, i * _ROWS * _SQUARE_ROW_BYTES + j * _ROW_BYTES)
                    _instruction(fn, "tilestored64", tile, corner, fn.index(_SQUARE_ROW_BYTES))
    return fn.name
