"""The general product, in register tiles over cache-sized blocks.

A block of the right operand stays in the L2 cache while strips of the left one pass through L1. Either is
read where it lies when that is as fast as packing it.
"""

from __future__ import annotations

from plait.cpu.gemm import packing, tiles
from plait.cpu.gemm.config import (
    BAND_ROWS,
    BLOCK_DEPTH,
    EDGE,
    PACKED_LEFT,
    PACKED_RIGHT,
    Config,
    itemsize,
)
from plait.cpu.gemm.emit import blocks, even_step, quotient, round_down, round_up
from plait.cpu.gemm.records import Panels, Product
from plait.llvm.builder import I1, PTR, VOID, Module


def define_blocked(module: Module, config: Config) -> str:
    fn = module.function("blocked", VOID, [PTR])
    product = Product(fn.params[0])
    element, tile_columns = config.element, config.tile_columns
    wide = tiles.define_wide_strips(module, config, config.compute, (4,))
    narrow = tiles.define_narrow_strips(module, config)
    panels = Panels.on_stack(fn)
    no = fn.const(I1, 0)
    depth_step = even_step(product.k, BLOCK_DEPTH)
    column_step = round_down(
        quotient(fn.index(config.right_block_bytes // itemsize(config.compute)), depth_step), tile_columns
    )
    with (
        blocks(fn, product.columns, column_step) as (column, columns),
        blocks(fn, product.k, depth_step) as (level, depth),
    ):
        packed = product.region(PACKED_RIGHT)
        with blocks(fn, columns, tile_columns) as (start, width):
            fn.call(
                packing.define_pack(module, config, config.right),
                VOID,
                product.address,
                product.right.address,
                packed.offset(element, start * depth),
                fn.index(tile_columns),
                level,
                depth,
                product.first_column + column + start,
                width,
                no,
            )
        accumulate = product.accumulate | level
        panels.depth = depth
        panels.lookahead = fn.index(8 * tile_columns)
        panels.right_depth_stride = fn.index(tile_columns)
        panels.right_panel_stride = depth * tile_columns
        with blocks(fn, product.rows, BAND_ROWS) as (row, rows):
            ld = round_up(depth, config.lanes)
            panels.left = product.region(PACKED_LEFT)
            fn.call(
                packing.define_pack(module, config, config.left),
                VOID,
                product.address,
                product.left.address,
                panels.left,
                ld,
                product.first_row + row,
                rows,
                level,
                depth,
                no,
            )
            panels.left_row_stride, panels.left_depth_stride = ld, fn.index(1)
            result = product.result.offset(element, row * product.result_stride + column)
            whole = round_down(columns, tile_columns)
            with fn.when(whole > 0):
                panels.right, panels.columns = packed, whole
                panels.result, panels.result_stride, panels.accumulate = (
                    result,
                    product.result_stride,
                    accumulate,
                )
                fn.call(wide, VOID, panels.address, rows)
            with fn.when(whole < columns):
                padded = round_up(columns - whole, config.lanes)
                panels.right, panels.columns = packed.offset(element, whole * depth), padded
                panels.result, panels.result_stride, panels.accumulate = (
                    product.region(EDGE),
                    padded,
                    fn.index(0),
                )
                fn.call(
                    padded.eq(tile_columns).select(fn.symbol(wide), fn.symbol(narrow)),
                    VOID,
                    panels.address,
                    rows,
                )
                fn.call(
                    packing.define_unpack(module, config),
                    VOID,
                    result.offset(element, whole),
                    product.result_stride,
                    panels.result,
                    padded,
                    rows,
                    columns - whole,
                    accumulate,
                )
    return fn.name
