"""Copies blocks of an operand into scratch, and blocks of sums out of it."""

from __future__ import annotations

from plait.backends.cpu.gemm.config import FILLED, Config, itemsize, storage
from plait.backends.cpu.gemm.emit import (
    blocks,
    first_lanes,
    load_vector,
    opaque,
    pair_up,
    prefetch,
    repeat,
    round_down,
    smaller,
    widen,
)
from plait.backends.cpu.gemm.records import Operand, Product
from plait.llvm.builder import I1, I16, I64, PTR, VOID, Module, Val

_PREFETCH_ROWS = 8


def interleave(first: Val, second: Val, group: int, unit: int) -> tuple[Val, Val]:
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


def _transpose_squares(vectors: list[Val], parts: int) -> list[Val]:
    """Transpose each of the squares that lie side by side in these vectors.

    All rounds but the last stay within 128 bits, where every target has a shuffle of one instruction.
    """
    side = len(vectors)
    narrow = 128 // (vectors[0].type.bits * parts)
    result = []
    for start in range(0, side, narrow):
        rows = vectors[start : start + narrow]
        for _ in range(narrow.bit_length() - 1):
            pairs = zip(rows[: narrow // 2], rows[narrow // 2 :])
            rows = [
                row for first, second in pairs for row in interleave(first, second, narrow * parts, parts)
            ]
        result += rows
    if side == narrow:
        return result
    pairs = zip(result, result[narrow:])
    halves = [interleave(first, second, side * parts, narrow * parts) for first, second in pairs]
    return [lower for lower, _ in halves] + [upper for _, upper in halves]


def _square_side(config: Config) -> int:
    return min(config.lanes, 32 // itemsize(config.compute))


def _copy_transposed(
    config: Config,
    dtype: str,
    packed: Val,
    ld: Val,
    source: Val,
    stride: Val,
    rows: Val,
    columns: Val,
    *,
    pairs: bool = False,
) -> None:
    """Copy contiguous columns that are `stride` apart. With `pairs`, each of the `rows` takes two elements.

    The last square overlaps the one before it, and the last column stands in for those beyond it.
    """
    fn, stored, element, lanes = packed.fn, storage(dtype), config.element, config.lanes
    side, moved = _square_side(config), config.compute if pairs else dtype
    unit = storage(moved)
    with blocks(fn, columns, lanes) as (column, width):
        first, last = source.offset(stored, column * stride), width - 1
        origins = [first.offset(stored, smaller(last, lane) * stride) for lane in range(lanes)]
        with repeat(fn, 0, rows, side) as start:
            row = smaller(start, rows - side)
            pieces = [origin.offset(unit, row).load(unit.times(side * config.parts)) for origin in origins]
            if side < lanes:
                joined = range(config.vector.lanes)
                pieces = [low.shuffle(joined, high) for low, high in zip(pieces, pieces[side:])]
            destination = packed.offset(element, row * ld + column)
            if moved != config.compute:
                # LLVM would spend long on trying to merge the widening into the shuffles.
                pieces = [opaque(widen(config, moved, piece)) for piece in pieces]
            for vector in _transpose_squares(pieces, config.parts):
                destination.store(vector)
                destination = destination.offset(element, ld)


def define_copy(module: Module, config: Config, dtype: str) -> str:
    """Define `copy(packed, ld, source, row_stride, column_stride, rows, columns)`.

    It writes rows of the compute type, padded to whole vectors with harmless values.
    """
    name = f"copy_{dtype}"
    if name in module.functions:
        return name
    fn = module.function(name, VOID, [PTR, I64, PTR, I64, I64, I64, I64])
    packed, ld, source, row_stride, column_stride, rows, columns = fn.params
    stored, element, lanes = storage(dtype), config.element, config.lanes

    with fn.when(column_stride.eq(1) | columns.eq(1)):
        whole = round_down(columns, lanes)
        mask, lookahead = first_lanes(columns - whole, lanes, config.parts), row_stride * _PREFETCH_ROWS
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

    with fn.when(row_stride.eq(1) & (rows >= _square_side(config))):
        _copy_transposed(config, dtype, packed, ld, source, column_stride, rows, columns)
        fn.ret()

    with repeat(fn, 0, rows) as row:
        origin, destination = source.offset(stored, row * row_stride), packed.offset(element, row * ld)
        destination.offset(element, round_down(columns - 1, lanes)).store(fn.const(config.vector, 0))
        with repeat(fn, 0, columns) as column:
            value = origin.offset(stored, column * column_stride).load(stored)
            destination.offset(element, column).store(widen(config, dtype, value))
    return name


def define_pair_rows(module: Module, config: Config) -> str:
    """Like `copy`, from 16-bit floats to half as many rows of pairs. An odd last row is paired with zeros."""
    if "pair_rows" in module.functions:
        return "pair_rows"
    fn = module.function("pair_rows", VOID, [PTR, I64, PTR, I64, I64, I64, I64])
    packed, ld, source, row_stride, column_stride, rows, columns = fn.params
    element, lanes = config.element, config.lanes
    pairs, copied = rows >> 1, fn.variable(fn.index(0))

    with fn.when(column_stride.eq(1) & (pairs > 0)):
        whole = round_down(columns, lanes)
        tail, lookahead = first_lanes(columns - whole, lanes), row_stride * (2 * _PREFETCH_ROWS)
        with repeat(fn, 0, pairs) as pair:
            upper = source.offset(I16, pair * 2 * row_stride)
            origins, destination = (upper, upper.offset(I16, row_stride)), packed.offset(element, pair * ld)

            def copy_vector(column: Val, mask: Val | None) -> None:
                halves = [origin.offset(I16, column).load(I16.times(lanes), mask) for origin in origins]
                destination.offset(element, column).store(pair_up(*halves))

            with fn.when(whole > 0), repeat(fn, 0, whole, lanes) as column:
                copy_vector(column, None)
                for origin in origins:
                    prefetch(origin.offset(I16, column).offset(I16, lookahead))
            with fn.when(whole < columns):
                copy_vector(whole, tail)
        copied.set(pairs * 2)

    with fn.when(row_stride.eq(1) & column_stride.ne(1) & (pairs >= _square_side(config))):
        _copy_transposed(config, "bfloat16", packed, ld, source, column_stride, pairs, columns, pairs=True)
        copied.set(pairs * 2)

    with fn.when(copied.get() < rows), repeat(fn, copied.get(), rows, 2) as row:
        origin, destination = source.offset(I16, row * row_stride), packed.offset(element, (row >> 1) * ld)
        alone = rows.eq(row + 1)
        below = alone.select(0, row_stride)
        with repeat(fn, 0, columns) as column:
            address, slot = origin.offset(I16, column * column_stride), destination.offset(element, column)
            slot.store(address.load(I16))
            slot.offset(I16, 1).store(alone.select(0, address.offset(I16, below).load(I16)))
    return fn.name


def _pair_columns(
    config: Config, packed: Val, ld: Val, source: Val, stride: Val, rows: Val, columns: Val
) -> None:
    """Contiguous rows of bfloat16 are pairs already, so they only need a zero after an odd last column."""
    fn, lanes = packed.fn, 2 * config.lanes
    with repeat(fn, 0, rows) as row, blocks(fn, columns, lanes) as (column, width):
        vector = source.offset(I16, row * stride + column).load(I16.times(lanes), first_lanes(width, lanes))
        packed.offset(config.element, row * ld).offset(I16, column).store(vector)


def fetch(product: Product, operand: Operand, dtype: str, block: list[Val], transposed: Val) -> list[Val]:
    """The address, strides and shape of a block or its transpose, which `fill` writes to scratch."""
    fn, (row, rows, column, columns) = transposed.fn, block
    staging, filled = product.region(FILLED), operand.fill.ne(0)
    by_columns = operand.row_stride.eq(1)
    with fn.when(filled):
        fill(product, operand, staging, by_columns.select(rows, columns), block)
    row_stride = (filled & ~by_columns).select(columns, operand.row_stride)
    column_stride = filled.select(by_columns.select(rows, 1), operand.column_stride)
    in_memory = operand.data.offset(storage(dtype), row * row_stride + column * column_stride)
    shape = [(row_stride, column_stride), (column_stride, row_stride), (rows, columns), (columns, rows)]
    return [filled.select(staging, in_memory), *(transposed.select(other, plain) for plain, other in shape)]


def fill(product: Product, operand: Operand, destination: Val, ld: Val, block: list[Val]) -> None:
    row, rows, column, columns = block
    bounds = row, row + rows, column, column + columns
    ld.fn.call(operand.fill, VOID, product.context, destination, ld, product.batch, *bounds)


def define_pack_pairs(module: Module, config: Config) -> str:
    """Define a function like `pack` that writes pairs of bfloat16 along k.

    The product's left operand must have contiguous rows or a `fill`, unless it is transposed.
    """
    name = "pack_pairs"
    if name in module.functions:
        return name
    fn = module.function(name, VOID, [PTR, PTR, PTR, I64, I64, I64, I64, I64, I1])
    product, operand = Product(fn.params[0]), Operand(fn.params[1])
    packed, ld, *block, transposed = fn.params[2:]
    _, rows, _, columns = block
    with fn.when(rows.eq(0) | columns.eq(0)):
        fn.ret()

    k_along_rows = operand.address.eq(product.left.address) & ~transposed
    with fn.when(k_along_rows & operand.fill.ne(0) & (columns & 1).eq(0)):
        fill(product, operand, packed, ld * 2, block)
        fn.ret()
    source, row_stride, column_stride, *shape = fetch(product, operand, "bfloat16", block, transposed)
    with fn.when(k_along_rows):
        _pair_columns(config, packed, ld, source, row_stride, rows, columns)
        fn.ret()
    fn.call(define_pair_rows(module, config), VOID, packed, ld, source, row_stride, column_stride, *shape)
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
    packed, ld, *block, transposed = fn.params[2:]
    _, rows, _, columns = block
    with fn.when(rows.eq(0) | columns.eq(0)):
        fn.ret()

    if dtype == config.compute:
        is_whole = (transposed.select(rows, columns) & (config.lanes - 1)).eq(0)
        with fn.when(operand.fill.ne(0) & operand.row_stride.eq(1).eq(transposed) & is_whole):
            fill(product, operand, packed, ld, block)
            fn.ret()
    source = fetch(product, operand, dtype, block, transposed)
    fn.call(define_copy(module, config, dtype), VOID, packed, ld, *source)
    return name


def define_scatter(module: Module, config: Config) -> str:
    """Define `scatter(result, row_stride, column_stride, sums, ld, rows, columns, accumulate)`."""
    if "scatter" in module.functions:
        return "scatter"
    fn = module.function("scatter", VOID, [PTR, I64, I64, PTR, I64, I64, I64, I64])
    result, row_stride, column_stride, sums, ld, rows, columns, accumulate = fn.params
    element, lanes = config.element, config.lanes
    whole = column_stride.eq(1).select(round_down(columns, lanes), 0)
    for unit, start, stop, step in ((config.vector, fn.index(0), whole, lanes), (element, whole, columns, 1)):
        with fn.when(start < stop), repeat(fn, 0, rows) as row, repeat(fn, start, stop, step) as column:
            address = result.offset(element, row * row_stride + column * column_stride)
            total = fn.variable(sums.offset(element, row * ld + column).load(unit))
            with fn.when(accumulate.ne(0)):
                total.set(total.get() + address.load(unit))
            address.store(total.get())
    return fn.name
