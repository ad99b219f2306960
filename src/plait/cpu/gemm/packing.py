"""Copies blocks of an operand into scratch, and blocks of sums out of it."""

from __future__ import annotations

from plait.cpu.gemm.config import FILLED, Config, itemsize, storage
from plait.cpu.gemm.emit import blocks, first_lanes, load_vector, prefetch, repeat, round_down, smaller, widen
from plait.cpu.gemm.records import Operand, Product
from plait.llvm.builder import I1, I64, PTR, VOID, Module, Val

_PREFETCH_ROWS = 8


def _interleave(first: Val, second: Val, group: int, unit: int) -> tuple[Val, Val]:
    """Within every `group` lanes, alternate runs of `unit` lanes: the lower halves, then the upper."""
    lanes = first.type.lanes
    lower = [
        start + run + source + lane
        for start in range(0, lanes, group)
        for run in range(0, group // 2, unit)
        for source in (0, lanes)
        for lane in range(unit)
    ]
    return first.shuffle(lower, second), first.shuffle([pick + group // 2 for pick in lower], second)


def _transpose_squares(vectors: list[Val]) -> list[Val]:
    """Transpose each of the squares that lie side by side in these vectors.

    All rounds but the last stay within 128 bits, where every target has a shuffle of one instruction.
    """
    side = len(vectors)
    narrow = 128 // vectors[0].type.bits
    result = []
    for start in range(0, side, narrow):
        rows = vectors[start : start + narrow]
        for _ in range(narrow.bit_length() - 1):
            pairs = zip(rows[: narrow // 2], rows[narrow // 2 :])
            rows = [row for first, second in pairs for row in _interleave(first, second, narrow, 1)]
        result += rows
    if side == narrow:
        return result
    halves = [_interleave(first, second, side, narrow) for first, second in zip(result, result[narrow:])]
    return [lower for lower, _ in halves] + [upper for _, upper in halves]


def _define_copy(module: Module, config: Config, dtype: str) -> str:
    """A strided block to rows of the compute type, padded to whole vectors with harmless values."""
    name = f"copy_{dtype}"
    fn = module.function(name, VOID, [PTR, I64, PTR, I64, I64, I64, I64])
    packed, ld, source, row_stride, column_stride, rows, columns = fn.params
    stored, element, lanes = storage(dtype), config.element, config.lanes

    with fn.when(column_stride.eq(1) | columns.eq(1)):
        whole = round_down(columns, lanes)
        mask, lookahead = first_lanes(columns - whole, lanes), row_stride * _PREFETCH_ROWS
        with repeat(fn, 0, rows) as row:
            origin, destination = source.offset(stored, row * row_stride), packed.offset(element, row * ld)
            with fn.when(whole > 0), repeat(fn, 0, whole, lanes) as column:
                vector = load_vector(config, dtype, origin.offset(stored, column))
                destination.offset(element, column).store(vector)
                prefetch(origin.offset(stored, column).offset(stored, lookahead))
            with fn.when(whole < columns):
                vector = load_vector(config, dtype, origin.offset(stored, whole), mask)
                destination.offset(element, whole).store(vector)
        fn.ret()

    # The last square overlaps the one before it, and the last column stands in for those beyond it.
    side = min(lanes, 32 // itemsize(config.compute))
    with fn.when(row_stride.eq(1) & (rows >= side)):
        with blocks(fn, columns, lanes) as (column, width):
            first, last = source.offset(stored, column * column_stride), width - 1
            origins = [first.offset(stored, smaller(last, lane) * column_stride) for lane in range(lanes)]
            with repeat(fn, 0, rows, side) as start:
                row = smaller(start, rows - side)
                pieces = [origin.offset(stored, row).load(stored.times(side)) for origin in origins]
                if side < lanes:
                    pieces = [low.shuffle(range(lanes), high) for low, high in zip(pieces, pieces[side:])]
                destination = packed.offset(element, row * ld + column)
                for vector in _transpose_squares([widen(config, dtype, piece) for piece in pieces]):
                    destination.store(vector)
                    destination = destination.offset(element, ld)
        fn.ret()

    with repeat(fn, 0, rows) as row:
        origin, destination = source.offset(stored, row * row_stride), packed.offset(element, row * ld)
        destination.offset(element, round_down(columns - 1, lanes)).store(fn.const(config.vector, 0))
        with repeat(fn, 0, columns) as column:
            value = origin.offset(stored, column * column_stride).load(stored)
            destination.offset(element, column).store(widen(config, dtype, value))
    return name


def define_pack(module: Module, config: Config, dtype: str) -> str:
    """Define `pack(product, operand, packed, ld, row, rows, column, columns, transposed)`.

    It writes a block of an operand, or the block's transpose, as rows of the compute type. Rows are padded
    to whole vectors, because stale scratch might hold subnormal numbers, which are slow to multiply.
    """
    name = f"pack_{dtype}"
    if name in module.functions:
        return name
    fn = module.function(name, VOID, [PTR, PTR, PTR, I64, I64, I64, I64, I64, I1])
    product, operand = Product(fn.params[0]), Operand(fn.params[1])
    packed, ld, row, rows, column, columns, transposed = fn.params[2:]
    with fn.when(rows.eq(0) | columns.eq(0)):
        fn.ret()

    fill, staging = operand.fill, product.region(FILLED)
    filled = fill.ne(0)
    with fn.when(filled):
        in_place = ~transposed & (columns & (config.lanes - 1)).eq(0) & (dtype == config.compute)
        block = in_place.select(packed, staging), in_place.select(ld, columns)
        fn.call(fill, VOID, product.context, *block, product.batch, row, row + rows, column, column + columns)
        with fn.when(in_place):
            fn.ret()

    row_stride = filled.select(columns, operand.row_stride)
    column_stride = filled.select(1, operand.column_stride)
    in_memory = operand.data.offset(storage(dtype), row * row_stride + column * column_stride)
    shape = [(row_stride, column_stride), (column_stride, row_stride), (rows, columns), (columns, rows)]
    oriented = [transposed.select(swapped, plain) for plain, swapped in shape]
    source = filled.select(staging, in_memory)
    fn.call(_define_copy(module, config, dtype), VOID, packed, ld, source, *oriented)
    return name


def define_scatter(module: Module, config: Config) -> str:
    """Define `scatter(result, row_stride, column_stride, sums, ld, rows, columns, accumulate)`."""
    if "scatter" in module.functions:
        return "scatter"
    fn = module.function("scatter", VOID, [PTR, I64, I64, PTR, I64, I64, I64, I64])
    result, row_stride, column_stride, sums, ld, rows, columns, accumulate = fn.params
    element = config.element
    with repeat(fn, 0, rows) as row, repeat(fn, 0, columns) as column:
        address = result.offset(element, row * row_stride + column * column_stride)
        total = fn.variable(sums.offset(element, row * ld + column).load(element))
        with fn.when(accumulate.ne(0)):
            total.set(total.get() + address.load(element))
        address.store(total.get())
    return fn.name
