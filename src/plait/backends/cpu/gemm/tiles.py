"""The register tiles: sums of outer products of a column of scalars and a row of vectors.

There are few shapes, since each takes milliseconds to compile: a full tile, a low one for the last rows, and
narrow ones for the last columns.
"""

from __future__ import annotations

from plait.backends.cpu.gemm.config import Config
from plait.backends.cpu.gemm.emit import (
    blocks,
    first_lanes,
    join_parts,
    multiply_add,
    opaque,
    prefetch,
    quotient,
    repeat,
    round_down,
    smaller,
    splat_parts,
)
from plait.backends.cpu.gemm.records import Panels
from plait.llvm.builder import I64, PTR, VOID, Module, Val, Variable

_LOW_TILE_ROWS = 2
_NARROW_TILE_ROWS = 8
_PREFETCH_DEPTH = 8
# A shallower tile is over before a prefetch of its result could help.
_RESULT_PREFETCH_DEPTH = 128


def _row_addresses(config: Config, first: Val, stride: Val, rows: Val, height: int) -> list[Val]:
    """A strip that is short of rows repeats its last one, and so stores the same sums there again."""
    addresses = [first]
    for row in range(1, height):
        addresses.append(addresses[-1].offset(config.element, (rows > row).select(stride, 0)))
    return addresses


def _sum_products(
    config: Config,
    panels: Panels,
    left_rows: list[Val],
    upcoming_rows: list[Val],
    panel: Val,
    masks: list[Val | None],
) -> list[list[Variable]]:
    """One tile's loop along k. It also prefetches `upcoming_rows` of the left operand."""
    fn, element, lanes, width = panel.fn, config.element, config.lanes, len(masks)
    zero, parts = fn.const(config.vector, 0), range(config.parts)
    sums = [[[fn.variable(zero) for _ in range(width)] for _ in parts] for _ in left_rows]
    left_offset, right_row = fn.variable(fn.index(0)), fn.variable(panel)
    depth, left_step, right_step = panels.depth, panels.left_depth_stride, panels.right_depth_stride
    lookahead = right_step * _PREFETCH_DEPTH
    with fn.when(depth > 0), repeat(fn, 0, depth, config.levels):
        offset, right = left_offset.get(), right_row.get()
        vectors = [right.offset(element, v * lanes).load(config.vector, mask) for v, mask in enumerate(masks)]
        if width == config.tile_vectors:
            prefetch(right.offset(element, lookahead), width * config.target.vector_bytes)
        for upcoming_row in upcoming_rows:
            prefetch(upcoming_row.offset(element, offset))
        for left_row, row_sums in zip(left_rows, sums):
            for scalar, part_sums in zip(splat_parts(config, left_row.offset(element, offset)), row_sums):
                for vector, total in zip(vectors, part_sums):
                    total.set(multiply_add(config, scalar, vector, total.get()))
        left_offset.set(opaque(offset + left_step))
        right_row.set(opaque(right.offset(element, right_step)))
    if config.parts > 1:
        for cell in (cell for row_sums in sums for cell in zip(*row_sums)):
            cell[0].set(join_parts([total.get() for total in cell]))
    return [row_sums[0] for row_sums in sums]


def _define_strip(module: Module, config: Config, height: int, width: int) -> str:
    """Up to `height` rows, in tiles `width` vectors wide. A narrow tile may end in a partial vector."""
    fn = module.function(f"strip_{height}x{width}", VOID, [PTR, I64, I64, I64, I64])
    panels, (row, rows, first_column, column_stop) = Panels(fn.params[0]), fn.params[1:]
    element, lanes, is_wide = config.element, config.lanes, width == config.tile_vectors
    left_stride, result_stride = panels.left_row_stride, panels.result_stride
    left = panels.left.offset(element, row * left_stride)
    left_rows = _row_addresses(config, left, left_stride, rows, height)
    panel = fn.variable(panels.right.offset(element, first_column))

    with repeat(fn, first_column, column_stop, width * lanes) as column:
        corner = panels.result.offset(element, row * result_stride + column)
        upcoming_rows = []
        if is_wide and height == config.tile_rows:
            with fn.when(panels.depth >= _RESULT_PREFETCH_DEPTH), repeat(fn, 0, rows) as each:
                # One byte more covers the last cache line of a row that is not aligned.
                prefetch(corner.offset(element, each * result_stride), width * config.target.vector_bytes + 1)
            # The tiles of this strip take turns to fetch the rows of the next.
            share = max(width // 2 // config.parts, 1)
            first = smaller(quotient(column, width * lanes) * share, height - share) + height
            upcoming_rows = [left.offset(element, (first + each) * left_stride) for each in range(share)]
        masks: list[Val | None] = [None] * width
        if not is_wide:
            masks[-1] = first_lanes(column_stop - column - (width - 1) * lanes, lanes, config.parts)
        right_masks = [mask if config.has_masked_loads else None for mask in masks]
        sums = _sum_products(config, panels, left_rows, upcoming_rows, panel.get(), right_masks)
        panel.set(panel.get().offset(element, panels.right_panel_stride if is_wide else width * lanes))

        cells = [
            (start.offset(element, v * lanes), total, masks[v])
            for start, row_sums in zip(_row_addresses(config, corner, result_stride, rows, height), sums)
            for v, total in enumerate(row_sums)
        ]
        with fn.when(panels.accumulate.ne(0)):
            for address, total, mask in cells:
                total.set(total.get() + address.load(config.vector, mask))
        for address, total, mask in cells:
            address.store(total.get(), mask)
    return fn.name


def define_wide_tiles(module: Module, config: Config) -> str:
    """Define `wide_tiles(panels, rows)`, for columns that make up whole tiles."""
    fn = module.function("wide_tiles", VOID, [PTR, I64])
    panels, rows = Panels(fn.params[0]), fn.params[1]
    low_rows = _LOW_TILE_ROWS // config.parts
    full, low = (
        fn.symbol(_define_strip(module, config, height, config.tile_vectors))
        for height in (config.tile_rows, low_rows)
    )
    position = fn.variable(fn.index(0))
    with fn.forever() as done:
        row = position.get()
        is_low = rows - row <= 2 * low_rows
        count = smaller(rows - row, is_low.select(fn.index(low_rows), config.tile_rows))
        wanted = smaller(panels.columns, panels.diagonal + row + count)
        with fn.when(wanted > 0):
            fn.call(is_low.select(low, full), VOID, panels.address, row, count, fn.index(0), wanted)
        position.set(row + count)
        fn.jump_unless(position.get() < rows, done)
    return fn.name


def define_narrow_tiles(module: Module, config: Config) -> str:
    """Define `narrow_tiles(panels, rows)`, for the contiguous columns that make up no whole tile.

    On a target without masked loads, the right operand must be padded to whole vectors.
    """
    fn = module.function("narrow_tiles", VOID, [PTR, I64])
    panels, rows = Panels(fn.params[0]), fn.params[1]
    columns, done = panels.columns, fn.index(0)

    def cover(height: int, width: int, start: Val, stop: Val) -> None:
        strip = _define_strip(module, config, height, width)
        with fn.when(start < stop), blocks(fn, rows, height) as (row, count):
            fn.call(strip, VOID, panels.address, row, count, start, stop)

    if config.tile_vectors > 2:
        done = smaller(columns, round_down(columns + (config.lanes - 1), 2 * config.lanes))
        cover(config.tile_rows, 2, fn.index(0), done)
    cover(_NARROW_TILE_ROWS // config.parts, 1, done, columns)
    return fn.name
