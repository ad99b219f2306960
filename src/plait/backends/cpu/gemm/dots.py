"""The product of a thin operand and a large one whose elements are contiguous along k, as dot products.

A line is a row of the left operand or a column of the right one. The large operand is read once, a few
lines at a time in the order they are stored, and is never packed.
"""

from __future__ import annotations

from plait.backends.cpu.gemm import packing
from plait.backends.cpu.gemm.config import PACKED_LEFT, Config, itemsize, storage
from plait.backends.cpu.gemm.emit import (
    blocks,
    even_step,
    first_lanes,
    load_vector,
    prefetch,
    quotient,
    repeat,
    round_down,
    round_up,
    smaller,
    swap_parts,
    with_parts,
)
from plait.backends.cpu.gemm.records import Operand, Product
from plait.llvm.builder import I1, I8, I64, PTR, VOID, Module, Val

MOST_THIN_LINES = 16
_OUTPUT_COLUMNS = 64  # large lines whose sums are gathered before they go to the result
_LARGE_LINES = 4  # read side by side


def _lane_sums(config: Config, vectors: list[Val]) -> list[Val]:
    """Vectors whose lanes, in order, hold the sum of each of `vectors`."""
    lanes = config.lanes
    for _ in range(lanes.bit_length() - 1):
        pairs = zip(vectors[::2], vectors[1::2] or vectors)
        evens, odds = (with_parts(range(start, 2 * lanes, 2), config.parts) for start in (0, 1))
        vectors = [first.shuffle(evens, second) + first.shuffle(odds, second) for first, second in pairs]
    return vectors


def _complex_sums(alike: Val, crossed: Val) -> Val:
    """Complex sums, from those of like parts (real by real, imaginary by imaginary) and of unlike ones."""
    lanes = alike.type.lanes
    evens, odds = (
        [lane + side for lane in range(start, lanes, 2) for side in (0, lanes)] for start in (0, 1)
    )
    return alike.shuffle(evens, crossed) + (-alike).shuffle(odds, crossed)


def _define_kernel(module: Module, config: Config, dtype: str, height: int) -> str:
    """All dot products of up to `height` thin lines with a few large ones, at least a vector long."""
    name = f"dots_{height}_{dtype}"
    if name in module.functions:
        return name
    fn = module.function(name, VOID, [PTR, PTR, I64, I64, PTR, I64, I64, I64])
    output, thin, thin_stride, thin_count, large, large_stride, large_count, depth = fn.params
    element, stored, lanes = config.element, storage(dtype), config.lanes
    thin_lines = [thin.offset(element, smaller(thin_count - 1, i) * thin_stride) for i in range(height)]
    large_lines = [
        large.offset(stored, smaller(large_count - 1, i) * large_stride) for i in range(_LARGE_LINES)
    ]
    zero, parts = fn.const(config.vector, 0), config.parts
    sums = [[fn.variable(zero) for _ in range(parts)] for _ in range(height * _LARGE_LINES)]

    def add_products(level: Val, stale: Val | None = None) -> None:
        thins = [line.offset(element, level).load(config.vector) for line in thin_lines]
        larges = [load_vector(config, dtype, line.offset(stored, level)) for line in large_lines]
        if stale is not None:
            thins, larges = ([stale.select(0, vector) for vector in side] for side in (thins, larges))
        factors = [[thin, swap_parts(thin)] if parts > 1 else [thin] for thin in thins]
        for position, cell in enumerate(sums):
            for first, total in zip(factors[position // _LARGE_LINES], cell):
                total.set(first.intrinsic("fmuladd", larges[position % _LARGE_LINES], total.get()))

    whole = round_down(depth, lanes)
    lookahead = large_stride * _LARGE_LINES
    with repeat(fn, 0, whole, lanes) as level:
        add_products(level)
        # The hardware's prefetcher is enough where there is little to do but load.
        if height > 1 or dtype != config.compute:
            for line in large_lines:
                prefetch(line.offset(stored, level).offset(stored, lookahead))
    with fn.when(whole < depth):
        # The last vector overlaps the one before it.
        add_products(depth - lanes, first_lanes(whole + lanes - depth, lanes, parts))
    cells = [[total.get() for total in cell] for cell in sums]
    totals = _lane_sums(config, [_complex_sums(*cell) if parts > 1 else cell[0] for cell in cells])
    piece = min(lanes, _LARGE_LINES)
    for first in range(0, len(sums), piece):
        thin_line, large_line = divmod(first, _LARGE_LINES)
        vector = totals[first // lanes].shuffle(
            with_parts(range(first % lanes, first % lanes + piece), parts)
        )
        output.offset(element, thin_line * _OUTPUT_COLUMNS + large_line).store(vector)
    return name


def define_dots(module: Module, config: Config) -> str:
    """Define `dots(product, right_is_thin)`. It needs k to be at least a vector's length."""
    fn = module.function("dots", VOID, [PTR, I1])
    product, right_is_thin = Product(fn.params[0]), fn.params[1]
    element, k = config.element, product.k

    def of_thin(left: Val, right: Val) -> Val:
        return right_is_thin.select(right, left)

    def of_large(left: Val, right: Val) -> Val:
        return right_is_thin.select(left, right)

    operands, types = (product.left.address, product.right.address), (config.left, config.right)
    counts, firsts = (product.rows, product.columns), (product.first_row, product.first_column)
    line_strides = product.left.row_stride, product.right.column_stride
    result_strides = product.result_stride, fn.index(1)
    thin, thin_count, thin_stride = Operand(of_thin(*operands)), of_thin(*counts), of_thin(*line_strides)
    thin_in_place = (
        thin.fill.eq(0)
        & of_thin(product.left.column_stride, product.right.row_stride).eq(1)
        & of_thin(*(fn.const(I1, dtype == config.compute) for dtype in types))
    )
    large_stride, large_size = of_large(*line_strides), of_large(*(fn.index(itemsize(t)) for t in types))
    pack = of_thin(*(fn.symbol(packing.define_pack(module, config, dtype)) for dtype in types))
    scatter = packing.define_scatter(module, config)
    height = config.target.vector_registers // 8 // config.parts
    one_line, several_lines = (
        of_large(*(fn.symbol(_define_kernel(module, config, dtype, lines)) for dtype in types))
        for lines in (1, height)
    )
    output = fn.stack(element, MOST_THIN_LINES * _OUTPUT_COLUMNS)

    capacity = fn.index(config.capacity(PACKED_LEFT))
    ld = round_up(even_step(k, round_down(quotient(capacity, thin_count), config.lanes)), config.lanes)
    position = fn.variable(fn.index(0))
    with fn.forever() as done:
        level = position.get()
        # Every block is at least a vector long, so the last but one may have to leave some over.
        depth = (k - level <= ld).select(k - level, smaller(ld, k - level - config.lanes))
        packed = product.region(PACKED_LEFT)
        with fn.when(~thin_in_place):
            # Lines are the rows of a left operand and the columns of a right one.
            lines, levels = (of_thin(*firsts), thin_count), (level, depth)
            block = [choose(a, b) for choose in (of_thin, of_large) for a, b in zip(lines, levels)]
            fn.call(pack, VOID, product.address, thin.address, packed, ld, *block, right_is_thin)
        in_memory = thin.data.offset(element, of_thin(*firsts) * thin_stride + level)
        thin_data = thin_in_place.select(in_memory, packed)
        thin_ld = thin_in_place.select(thin_stride, ld)
        large_data, first_large = Operand(of_large(*operands)).data, of_large(*firsts)
        with blocks(fn, of_large(*counts), _OUTPUT_COLUMNS) as (group, group_lines):
            with (
                blocks(fn, group_lines, _LARGE_LINES) as (large_line, large_lines),
                blocks(fn, thin_count, height) as (thin_line, thin_lines),
            ):
                large_start = ((first_large + group + large_line) * large_stride + level) * large_size
                thin_block = thin_data.offset(element, thin_line * thin_ld), thin_ld, thin_lines
                large_block = large_data.offset(I8, large_start), large_stride, large_lines
                sums = output.offset(element, thin_line * _OUTPUT_COLUMNS + large_line)
                kernel = thin_lines.eq(1).select(one_line, several_lines)
                fn.call(kernel, VOID, sums, *thin_block, *large_block, depth)
            strides = of_thin(*result_strides), of_large(*result_strides)
            result = product.result.offset(element, group * strides[1])
            gathered = output, fn.index(_OUTPUT_COLUMNS), thin_count, group_lines
            fn.call(scatter, VOID, result, *strides, *gathered, product.accumulate | level)
        position.set(level + depth)
        fn.jump_unless(position.get() < k, done)
    return fn.name
