"""The register tiles: sums of outer products of a column of scalars and a row of vectors."""

from __future__ import annotations

from plait.cpu.gemm.config import CACHE_LINE, NARROW_TILE_ROWS, TILE_ROWS, Config, itemsize, storage
from plait.cpu.gemm.emit import blocks, load_vector, prefetch, smaller
from plait.cpu.gemm.records import Panels
from plait.llvm.builder import I64, PTR, VOID, Module, Val


def _define_tile(module: Module, config: Config, dtype: str, height: int, width: int) -> str:
    """A strip of up to `height` rows, in tiles `width` vectors wide. The right operand has type `dtype`.

    A strip that is short of rows repeats its last one, storing the same sums to the same place again.
    """
    name = f"tile_{height}x{width}_{dtype}"
    if name in module.functions:
        return name
    fn = module.function(name, VOID, [PTR, I64, I64])
    panels, (first_row, rows) = Panels(fn.params[0]), fn.params[1:]
    element, stored, lanes = config.element, storage(dtype), config.lanes
    last = rows - 1
    row_numbers = [first_row] + [first_row + smaller(last, row) for row in range(1, height)]
    left, left_row_stride = panels.left, panels.left_row_stride
    left_rows = [left.offset(element, row * left_row_stride) for row in row_numbers]
    panel = fn.variable(panels.right)

    with blocks(fn, panels.columns, width * lanes) as (column, _):
        zero = fn.const(config.vector, 0)
        sums = [[fn.variable(zero) for _ in range(width)] for _ in range(height)]
        left_offset, right_row = fn.variable(fn.index(0)), fn.variable(panel.get())
        left_step, right_step = panels.left_depth_stride, panels.right_depth_stride
        lookahead = panels.lookahead
        with fn.loop(0, panels.depth):
            offset, right = left_offset.get(), right_row.get()
            vectors = [load_vector(config, dtype, right.offset(stored, v * lanes)) for v in range(width)]
            if width == config.tile_vectors:
                ahead = right.offset(stored, lookahead)
                for line in range(0, width * lanes * itemsize(dtype), CACHE_LINE):
                    prefetch(ahead, line)
            for left_row, row_sums in zip(left_rows, sums):
                scalar = left_row.offset(element, offset).load(element).splat(lanes)
                for vector, total in zip(vectors, row_sums):
                    total.set(scalar.intrinsic("fmuladd", vector, total.get()))
            left_offset.set(offset + left_step)
            right_row.set(right.offset(stored, right_step))
        panel.set(panel.get().offset(stored, panels.right_panel_stride))

        result, result_stride = panels.result.offset(element, column), panels.result_stride
        cells = []
        for row, row_sums in zip(row_numbers, sums):
            start = result.offset(element, row * result_stride)
            cells += [(start.offset(element, v * lanes), total) for v, total in enumerate(row_sums)]
        with fn.when(panels.accumulate.ne(0)):
            for address, total in cells:
                total.set(total.get() + address.load(config.vector))
        for address, total in cells:
            address.store(total.get())
    return name


def define_wide_strips(module: Module, config: Config, dtype: str, heights: tuple[int, ...]) -> str:
    """Define `wide_strips(panels, rows)`, for whole tiles. The last strip takes the least height that fits."""
    name = f"wide_strips_{dtype}"
    fn = module.function(name, VOID, [PTR, I64])
    panels, rows = fn.params

    def tile(height: int) -> Val:
        return fn.symbol(_define_tile(module, config, dtype, height, config.tile_vectors))

    with blocks(fn, rows, TILE_ROWS) as (row, count):
        kernel = tile(TILE_ROWS)
        for height in sorted(heights, reverse=True):
            kernel = (count <= height).select(tile(height), kernel)
        fn.call(kernel, VOID, panels, row, count)
    return name


def define_narrow_strips(module: Module, config: Config) -> str:
    """Define `narrow_strips(panels, rows)`, for whole vectors that do not make up a tile."""
    name = "narrow_strips"
    fn = module.function(name, VOID, [PTR, I64])
    panels, rows = fn.params

    def tile(width: int) -> Val:
        return fn.symbol(_define_tile(module, config, config.compute, NARROW_TILE_ROWS, width))

    kernel, columns = tile(1), Panels(panels).columns
    for width in range(2, config.tile_vectors):
        kernel = columns.eq(width * config.lanes).select(tile(width), kernel)
    with blocks(fn, rows, NARROW_TILE_ROWS) as (row, count):
        fn.call(kernel, VOID, panels, row, count)
    return name
