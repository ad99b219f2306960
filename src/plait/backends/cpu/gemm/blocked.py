"""The general product, in register tiles over cache-sized blocks.

A block of the right operand stays in the L2 cache while strips of the left one pass through L1. Either is
read where it lies, unless packing it first is faster or its type or layout leaves no choice.
"""

from __future__ import annotations

from typing import NamedTuple

from plait.backends.cpu.gemm import keeping, packing, tiles, zeros
from plait.backends.cpu.gemm.config import FILLED, PACKED_LEFT, PACKED_RIGHT, Config, itemsize, storage
from plait.backends.cpu.gemm.emit import (
    blocks,
    divide_up,
    even_step,
    larger,
    quotient,
    repeat,
    round_down,
    round_up,
    smaller,
)
from plait.backends.cpu.gemm.records import Panels, Product
from plait.backends.cpu.gemm.streaming import SWEEP_DEPTH, define_stream
from plait.llvm.builder import I1, PTR, VOID, Function, Module, Val

_BAND_ROWS = 48  # of the left operand, packed together: a whole number of tiles of every height
_BLOCK_DEPTH_BYTES = 2048
_L1_BYTES = 32 * 1024
# An operand this small stays in the L2 cache. Strides that are multiples of the second crowd L1's sets.
_NEAR_BYTES, _CROWDING_BYTES = 256 * 1024, 512
# Up to this many uses of each element of an operand do not repay packing it.
_FEW_USES = 16
# Rows of such an operand that are this long are read a few at a time, from end to end.
_LONG_ROW_BYTES = 1024
_SHALLOW_DEPTH = 16
# The result takes this much less of the cache than a packed block, as the stream passes through it too.
_STREAMED_RESULT_SHARE = 4


class _Plan(NamedTuple):
    left_in_place: Val
    right_in_place: Val
    streaming: Val  # whether the streaming kernel takes the place of the wide tiles
    depth_step: Val
    column_step: Val


def _plan(fn: Function, config: Config, product: Product) -> _Plan:
    left, right, rows, columns, k = product.left, product.right, product.rows, product.columns, product.k
    size, tile_columns = itemsize(config.compute), config.tile_columns

    def fits_l1(depth_stride: Val) -> Val:
        """A walk along k in longer strides would evict its own cache lines before they are used again."""
        return _magnitude(depth_stride) * k <= _L1_BYTES // size

    readable, few_rows = right.fill.eq(0) & right.column_stride.eq(1), rows <= _FEW_USES // config.parts
    if config.right == config.compute:
        small = fits_l1(right.row_stride)
        right_in_place = readable & (few_rows | small)
        streaming = right_in_place & ~small & (columns >= _LONG_ROW_BYTES // size)
    else:  # Only the streaming kernel widens.
        right_in_place = streaming = readable & few_rows & (k > 0)

    step = left.column_stride
    near = (_magnitude(step) * k <= _NEAR_BYTES // size) & (step & (_CROWDING_BYTES // size - 1)).ne(0)
    local = step.eq(1) | (~streaming & (fits_l1(step) | near))
    used_little = ~streaming & (columns <= _FEW_USES)
    if config.paired:
        left_in_place = left.fill.eq(0) & left.column_stride.eq(1) & ((left.row_stride | k) & 1).eq(0)
    else:
        left_in_place = left.fill.eq(0) & (local | used_little) & (config.left == config.compute)
    shallow = left_in_place & ~local & (rows >= _LONG_ROW_BYTES // size)

    packed_depth, block = _BLOCK_DEPTH_BYTES // size, config.right_block_bytes // size
    deepest = packed_depth * config.levels
    depth_step = fn.variable(shallow.select(fn.index(_SHALLOW_DEPTH), deepest))
    column_step = fn.variable(fn.index(block // packed_depth // tile_columns * tile_columns))
    # Small products skip the divisions.
    with fn.when((k > deepest) | (columns > column_step.get())):
        depth_step.set(round_up(even_step(k, depth_step.get()), SWEEP_DEPTH))
        # Streaming keeps a block of the result in the cache, and none of the right operand.
        resident = streaming.select(rows * _STREAMED_RESULT_SHARE, quotient(depth_step.get(), config.levels))
        widest = round_down(quotient(fn.index(block), resident), tile_columns)
        column_step.set(round_up(even_step(columns, widest), tile_columns))
    return _Plan(left_in_place, right_in_place, streaming, depth_step.get(), column_step.get())


def _magnitude(stride: Val) -> Val:
    return larger(stride, -stride)


def _define_pack(module: Module, config: Config, dtype: str) -> str:
    if config.paired:
        return packing.define_pack_pairs(module, config)
    return packing.define_pack(module, config, dtype)


def _kept_panel(config: Config, copy: Val, k: Val, level: Val, column: Val) -> Val:
    """A kept copy has panels as deep as the operand, all as wide as a tile."""
    start = column * divide_up(k, config.levels) + quotient(level, config.levels) * config.tile_columns
    return copy.offset(config.element, start)


def pack_for_keeping(config: Config, product: Product, copy: Val) -> None:
    fn, deepest = copy.fn, _BLOCK_DEPTH_BYTES // itemsize(config.compute)
    pack, ld = _define_pack(fn.module, config, config.right), fn.index(config.tile_columns)
    with blocks(fn, product.columns, ld) as (start, width), blocks(fn, product.k, deepest) as (level, depth):
        column = product.first_column + start
        panel, block = _kept_panel(config, copy, product.k, level, column), (level, depth, column, width)
        fn.call(pack, VOID, product.address, product.right.address, panel, ld, *block, fn.const(I1, 0))


def _place_right(
    config: Config, product: Product, plan: _Plan, wide: Panels, narrow: Panels, level: Val, column: Val
) -> None:
    """Point the kernels at a block of the right operand, packing the panels they cannot read in place."""
    fn, right, depth = level.fn, product.right, wide.depth
    element, stored, tile_columns = config.element, storage(config.right), config.tile_columns
    packed_depth = divide_up(depth, config.levels)
    whole, first = wide.columns, product.first_column + column
    packed, stride = product.region(PACKED_RIGHT), right.row_stride
    in_memory = right.data.offset(stored, level * stride + first)

    wide.right = plan.right_in_place.select(in_memory, packed)
    wide.right_depth_stride = plan.right_in_place.select(stride, tile_columns)
    wide.right_panel_stride = plan.right_in_place.select(tile_columns, packed_depth * tile_columns)

    rest_in_place = plan.right_in_place & (config.right == config.compute and config.has_masked_loads)
    skipped = plan.right_in_place.select(whole, 0)
    rest = packed.offset(element, (whole - skipped) * packed_depth)
    narrow.right = rest_in_place.select(in_memory.offset(stored, whole), rest)
    rest_ld = round_up(narrow.columns, config.lanes)
    narrow.right_depth_stride = rest_in_place.select(stride, rest_ld)

    needs_packing = fn.variable(~rest_in_place)
    if not config.unit:  # whose copy has another layout
        is_kept, copy = keeping.request(product, ~plan.right_in_place & (first & (tile_columns - 1)).eq(0))
        with fn.when(is_kept):
            for panels, start in ((wide, first), (narrow, first + whole)):
                panels.right = _kept_panel(config, copy, product.k, level, start)
            wide.right_panel_stride = divide_up(product.k, config.levels) * tile_columns
            narrow.right_depth_stride = fn.index(tile_columns)
            needs_packing.set(0)

    pack, columns = _define_pack(fn.module, config, config.right), whole + narrow.columns
    with (
        fn.when(needs_packing.get() & (skipped < columns)),
        repeat(fn, skipped, columns, tile_columns) as start,
    ):
        width = smaller(columns - start, tile_columns)
        panel = packed.offset(element, (start - skipped) * packed_depth), round_up(width, config.lanes)
        block = level, depth, first + start, width
        fn.call(pack, VOID, product.address, right.address, *panel, *block, fn.const(I1, 0))


def _place_left(
    config: Config, product: Product, plan: _Plan, row: Val, rows: Val, level: Val, depth: Val
) -> tuple[Val, Val, Val]:
    """The address and strides of a band of the left operand. Packing avoids transposing it if it can."""
    fn, left, first = row.fn, product.left, product.first_row + row
    row_stride, depth_stride, packed = left.row_stride, left.column_stride, product.region(PACKED_LEFT)
    by_columns = left.fill.eq(0) & depth_stride.ne(1) if config.paired else row_stride.eq(1) & ~plan.streaming
    ld = round_up(by_columns.select(rows, divide_up(depth, config.levels)), config.lanes)
    with fn.when(~plan.left_in_place):
        pack = _define_pack(fn.module, config, config.left)
        fn.call(pack, VOID, product.address, left.address, packed, ld, first, rows, level, depth, by_columns)
    in_memory = left.data.offset(storage(config.left), first * row_stride + level * depth_stride)
    if config.paired:
        row_stride >>= 1
    return (
        plan.left_in_place.select(in_memory, packed),
        plan.left_in_place.select(row_stride, by_columns.select(1, ld)),
        plan.left_in_place.select(depth_stride, by_columns.select(ld, 1)),
    )


def define_blocked(module: Module, config: Config) -> str:
    """Define `blocked(product)`."""
    fn = module.function("blocked", VOID, [PTR])
    product = Product(fn.params[0])
    plan = _plan(fn, config, product)
    wide_tiles = plan.streaming.select(
        fn.symbol(define_stream(module, config)), fn.symbol(tiles.define_wide_tiles(module, config))
    )
    narrow_tiles = tiles.define_narrow_tiles(module, config)
    # The columns that make up whole tiles, and the rest.
    wide, narrow = Panels.on_stack(fn), Panels.on_stack(fn)
    wide.result_stride = narrow.result_stride = product.result_stride
    is_finite = fn.variable(fn.index(zeros.UNKNOWN))

    with (
        blocks(fn, product.columns, plan.column_step) as (column, columns),
        blocks(fn, product.k, plan.depth_step) as (level, depth),
    ):
        whole = round_down(columns, config.tile_columns)
        wide.columns, narrow.columns = whole, columns - whole
        wide.depth = narrow.depth = depth
        wide.accumulate = narrow.accumulate = product.accumulate | level
        _place_right(config, product, plan, wide, narrow, level, column)
        is_finite.set(zeros.UNKNOWN)
        # With few rows the streaming kernel may be in use, and `FILLED` may hold the result.
        may_trim = (product.rows > _FEW_USES) & (depth >= zeros.LEAST_DEPTH)
        corner = product.lower.ne(0).select(product.first_row - product.first_column - column, columns)
        with blocks(fn, product.rows, _BAND_ROWS) as (row, rows):
            wide.diagonal = corner + row
            band = _place_left(config, product, plan, row, rows, level, depth)
            result = product.result.offset(config.element, row * product.result_stride + column)
            for panels, kernel, start in ((wide, wide_tiles, 0), (narrow, narrow_tiles, whole)):
                with fn.when((panels.columns > 0) & (corner + row + rows > start)):
                    panels.left, panels.left_row_stride, panels.left_depth_stride = band
                    panels.result = result.offset(config.element, start)
                    done = fn.label()
                    if panels is wide and zeros.is_possible(config):
                        with fn.when(may_trim), fn.when(zeros.has_zero_corner(config, wide, rows), rare=True):
                            state = is_finite.address, product.region(FILLED)
                            fn.call(
                                zeros.define_trimmed(module, config),
                                VOID,
                                wide_tiles,
                                wide.address,
                                rows,
                                *state,
                            )
                            fn.leave(f"br label %{done}")
                    fn.call(kernel, VOID, panels.address, rows)
                    fn.start(done)
    return fn.name
