"""The product on a matrix unit, in squares over cache-sized blocks.

Both operands are always packed: the left one as a band of rows, and the right one as panels as wide as a
square, whose rows hold pairs of neighbours along k. Zeros pad k to whole squares on both sides. What lies
beyond the last row or column is stale, and reaches only sums that are thrown away.
"""

from __future__ import annotations

import contextlib

from plait.backends.cpu.gemm import amx, bfmmla, keeping, packing
from plait.backends.cpu.gemm.config import FILLED, PACKED_LEFT, PACKED_RIGHT, SUMS, Config
from plait.backends.cpu.gemm.emit import blocks, even_step, quotient, repeat, round_down, round_up, smaller
from plait.backends.cpu.gemm.hardware import AMX, BFMMLA, Unit
from plait.backends.cpu.gemm.records import Panels, Product
from plait.llvm.builder import F32, I1, I16, I32, I64, PTR, VOID, Module, Val

# A band of this many rows and levels takes 32 KB, and so stays in the L1 cache.
_BAND_ROWS, _BLOCK_DEPTH = 32, 512
_SQUARE = range(PACKED_LEFT.stop - 4 * AMX.side**2, PACKED_LEFT.stop)
_LINE = 32  # elements in a cache line
# The right operand is read in pieces of this shape, whose runs are long whichever way it lies.
_PIECE_DEPTH, _PIECE_COLUMNS = 64, 256
# With fewer rows or columns, the time goes into reading the other operand, which vectors do without packing.
_LEAST_LINES = 8
_LARGE_SIDE = 2**16  # beyond which padding is negligible


def suits(unit: Unit, rows: Val, columns: Val, k: Val) -> Val:
    """Whether the unit, at half its peak and with padding, is done before the vectors would be."""
    a, b, c = (smaller(size, _LARGE_SIDE) for size in (rows, columns, k))
    padded = round_up(a, unit.side) * round_up(b, unit.side) * round_up(c, unit.side)
    is_quicker = a * b * c > quotient(padded, unit.peak // 2) + unit.start_up
    return is_quicker & (smaller(rows, columns) >= _LEAST_LINES)


def _clear(start: Val, count: Val) -> None:
    start.fn.call("memset", PTR, start, start.fn.const(I32, 0), count * 2)


def _define_pack_left(module: Module, config: Config, unit: Unit) -> str:
    fn = module.function("pack_band", VOID, [PTR, PTR, I64, I64, I64, I64, I64])
    product, (packed, ld, first, rows, level, depth) = Product(fn.params[0]), fn.params[1:]
    left, padded = product.left, round_up(depth, unit.side)
    row_stride, step = left.row_stride, left.column_stride
    source = left.data.offset(I16, first * row_stride + level * step)
    with fn.when(left.fill.ne(0)):
        packing.fill(product, left, packed, ld, [first, rows, level, depth])
    with fn.when(left.fill.eq(0) & step.eq(1)), repeat(fn, 0, rows) as row:
        fn.call("memcpy", PTR, packed.offset(I16, row * ld), source.offset(I16, row * row_stride), depth * 2)
    with fn.when(left.fill.eq(0) & step.ne(1)):
        # Once the transpose is in pairs, they can be moved like float32.
        pairs, pitch = product.region(FILLED), fn.index(_BAND_ROWS)
        pair_rows = packing.define_pair_rows(module, config)
        fn.call(pair_rows, VOID, pairs, pitch, source, step, row_stride, depth, rows)
        copy = packing.define_copy(module, config, config.compute)
        fn.call(copy, VOID, packed, ld >> 1, pairs, fn.index(1), pitch, rows, (depth + 1) >> 1)
    with fn.when(depth < padded), repeat(fn, 0, rows) as row:
        _clear(packed.offset(I16, row * ld + depth), padded - depth)
    if unit is BFMMLA:
        bfmmla.arrange_left(packed, ld, rows, padded)
    return fn.name


def _define_pack_right(module: Module, config: Config, unit: Unit) -> str:
    if "pack_panels" in module.functions:
        return "pack_panels"
    fn = module.function("pack_panels", VOID, [PTR, PTR, I64, I64, I64, I64])
    product, (packed, level, depth, first, columns) = Product(fn.params[0]), fn.params[1:]
    right, side, padded = product.right, unit.side, round_up(depth, unit.side)
    by_columns = right.fill.eq(0) & right.column_stride.ne(1)
    with (
        blocks(fn, depth, by_columns.select(depth, _PIECE_DEPTH)) as (top, levels),
        blocks(fn, columns, _PIECE_COLUMNS) as (start, count),
    ):
        piece = [level + top, levels, first + start, count]
        source, *strides, _, _ = packing.fetch(product, right, config.right, piece, fn.const(I1, 0))
        with blocks(fn, count, side) as (column, width):
            panel = packed.offset(I16, (start + column) * padded + top * side), fn.index(side)
            origin = source.offset(I16, column * strides[1])
            fn.call(packing.define_pair_rows(module, config), VOID, *panel, origin, *strides, levels, width)
    paired = round_up(depth, 2)
    with repeat(fn, 0, columns, side) as column:
        with fn.when(paired < padded):
            _clear(packed.offset(I16, column * padded + paired * side), (padded - paired) * side)
        if unit is BFMMLA:
            bfmmla.arrange_right(packed.offset(I16, column * padded), padded)
    return fn.name


def _depth_step(unit: Unit, k: Val) -> Val:
    return round_up(even_step(k, _BLOCK_DEPTH), unit.side)


def _kept_block(unit: Unit, copy: Val, n: Val, level: Val, depth: Val, column: Val) -> Val:
    """A kept copy has a block of all the columns for each step along k."""
    return copy.offset(I16, level * round_up(n, unit.side) + column * round_up(depth, unit.side))


def pack_for_keeping(config: Config, product: Product, copy: Val) -> None:
    fn, unit, first = copy.fn, config.unit, product.first_column
    assert unit is not None
    with blocks(fn, product.k, _depth_step(unit, product.k)) as (level, depth):
        block, pack = (
            _kept_block(unit, copy, product.n, level, depth, first),
            _define_pack_right(fn.module, config, unit),
        )
        fn.call(pack, VOID, product.address, block, level, depth, first, product.columns)


def define_squares(module: Module, config: Config, unit: Unit) -> str:
    """Define `squares(product)`, for a product that is not empty."""
    pack_left, pack_right = _define_pack_left(module, config, unit), _define_pack_right(module, config, unit)
    band = (amx if unit is AMX else bfmmla).define_band(module, config)
    fn = module.function("squares", VOID, [PTR])
    product, panels = Product(fn.params[0]), Panels.on_stack(fn)
    left, right, sums = (product.region(x) for x in (PACKED_LEFT, PACKED_RIGHT, _SQUARE))
    panels.left, panels.result_stride = left, product.result_stride
    is_kept, copy = keeping.request(product, (product.first_column & (unit.side - 1)).eq(0))

    # Where there are tiles, L2 has 2 MB. So the block runs on into `SUMS`, unless the result is there.
    room = fn.index(config.right_block_bytes)
    if unit is AMX:
        room = product.result.eq(product.region(SUMS)).select(room, room * 2)
    depth_step = _depth_step(unit, product.k)
    widest = round_down(quotient(room, depth_step * 2), unit.side)
    column_step = round_up(even_step(product.columns, widest), unit.side)
    with (
        amx.configured(fn) if unit is AMX else contextlib.nullcontext(),
        blocks(fn, product.columns, column_step) as (column, columns),
        blocks(fn, product.k, depth_step) as (level, depth),
    ):
        first = product.first_column + column
        panels.right = is_kept.select(_kept_block(unit, copy, product.n, level, depth, first), right)
        with fn.when(~is_kept):
            fn.call(pack_right, VOID, product.address, right, level, depth, first, columns)
        ld = round_up(depth, _LINE) | _LINE  # an odd number of lines spreads the rows over L1's sets
        panels.columns, panels.depth, panels.left_row_stride = columns, round_up(depth, unit.side), ld
        panels.accumulate = product.accumulate | level
        with blocks(fn, product.rows, _BAND_ROWS) as (row, rows):
            fn.call(pack_left, VOID, product.address, left, ld, product.first_row + row, rows, level, depth)
            panels.result = product.result.offset(F32, row * product.result_stride + column)
            fn.call(band, VOID, panels.address, rows, sums)
    return fn.name
