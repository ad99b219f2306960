"""The kernel for a few rows times a right operand that is read once, in the order it is stored.

Where a register tile holds sums, this holds a few rows of the right operand, and sweeps them from left to
right. Each load instruction then walks along one row, which is the pattern that hardware prefetches best.
"""

from __future__ import annotations

from plait.backends.cpu.gemm.config import Config, itemsize, storage
from plait.backends.cpu.gemm.emit import (
    blocks,
    join_parts,
    load_vector,
    multiply_add,
    pair_up,
    prefetch,
    quotient,
    repeat,
    round_down,
    splat_parts,
)
from plait.backends.cpu.gemm.records import Panels
from plait.llvm.builder import I8, I64, PTR, VOID, Module, Type, Val

SWEEP_DEPTH = 8
_PREFETCH_BYTES = 768
# Rows a multiple of this far apart crowd into few sets of the L1 cache, which hold only so many lines.
_CROWDED_STRIDE_BYTES = 2048
_CROWDED_ROWS = 8


def _load_rows(config: Config, addresses: list[Val], ends_early: Val | None) -> list[Val]:
    """Vectors of packed elements from successive rows. If `ends_early`, zeros replace the last row."""
    if not config.paired:
        return [load_vector(config, config.right, address) for address in addresses]
    rows = [address.load(storage(config.right).times(config.lanes)) for address in addresses]
    if ends_early is not None:
        rows[-1] = ends_early.select(0, rows[-1])
    return [pair_up(first, second) for first, second in zip(rows[::2], rows[1::2])]


def _sweep(config: Config, panels: Panels, first_row: Val, row_stop: Val, level: Val, depth: int) -> None:
    """Add the products of `depth` rows of the right operand, from `level` on, to some rows of the result."""
    fn, element, stored, lanes = level.fn, config.element, storage(config.right), config.lanes
    width = config.target.vector_registers // (2 * SWEEP_DEPTH)
    left_step = panels.left_depth_stride if config.paired else fn.index(1)
    left = panels.left.offset(element, quotient(level, config.levels) * left_step)
    left_stride, left_offsets = panels.left_row_stride, [left_step * i for i in range(depth // config.levels)]
    result, result_stride = panels.result, panels.result_stride
    right_stride = panels.right_depth_stride
    ends_early = None
    if config.paired and depth == config.levels:
        ends_early = panels.depth.eq(level + 1)
        right_step = ends_early.select(0, right_stride)
    else:
        right_step = right_stride
    right_rows = [panels.right.offset(stored, level * right_stride)]
    for _ in range(1, depth):
        right_rows.append(right_rows[-1].offset(stored, right_step))
    # Masking off the result's old bits spares the first sweep a loop of its own.
    bits = Type(f"i{element.bits}", config.vector.lanes)
    kept = (panels.accumulate | level).ne(0).convert("sext", bits.scalar).splat(bits.lanes)

    with repeat(fn, 0, panels.columns, width * lanes) as column:
        starts = [right_row.offset(stored, column) for right_row in right_rows]
        held = [
            _load_rows(config, [start.offset(stored, v * lanes) for start in starts], ends_early)
            for v in range(width)
        ]
        for start in starts:
            prefetch(start.offset(I8, _PREFETCH_BYTES), width * lanes * itemsize(config.right))
        with repeat(fn, first_row, row_stop) as row:
            left_row = left.offset(element, row * left_stride)
            result_row = result.offset(element, row * result_stride + column)
            scalars = [splat_parts(config, left_row.offset(element, at)) for at in left_offsets]
            for v, vectors in enumerate(held):
                sums = [fn.const(config.vector, -0.0)] * config.parts  # adding to it compiles to nothing
                for parts, vector in zip(scalars, vectors):
                    sums = [multiply_add(config, part, vector, total) for part, total in zip(parts, sums)]
                address = result_row.offset(element, v * lanes)
                address.store(join_parts(sums) + (address.load(bits) & kept).convert("bitcast", element))


def define_stream(module: Module, config: Config) -> str:
    """Define `stream(panels, rows)`, for whole tiles, contiguous rows and a depth that is not zero."""
    fn = module.function("stream", VOID, [PTR, I64])
    panels, rows = Panels(fn.params[0]), fn.params[1]
    crowded = (panels.result_stride & (_CROWDED_STRIDE_BYTES // itemsize(config.compute) - 1)).eq(0)
    group = crowded.select(_CROWDED_ROWS, rows)
    whole = round_down(panels.depth, SWEEP_DEPTH)
    with (
        fn.when(whole > 0),
        repeat(fn, 0, whole, SWEEP_DEPTH) as level,
        blocks(fn, rows, group) as (row, count),
    ):
        _sweep(config, panels, row, row + count, level, SWEEP_DEPTH)
    with fn.when(whole < panels.depth), repeat(fn, whole, panels.depth, config.levels) as level:
        _sweep(config, panels, fn.index(0), rows, level, config.levels)
    return fn.name
