"""The product of a matrix and its own transpose: the tiles up to the diagonal, and their mirror image.

The squares on the diagonal, each as wide as a tile, are computed whole. One kernel sums all of a square in
one order, so it is symmetric too.
"""

from __future__ import annotations

from plait.backends.cpu.gemm import packing
from plait.backends.cpu.gemm.config import FILLED, SUMS, Config
from plait.backends.cpu.gemm.emit import blocks, larger, quotient, repeat, round_down, round_up, smaller
from plait.backends.cpu.gemm.records import Job, Product
from plait.llvm.builder import F64, I1, I64, PTR, UNOPTIMISED, VOID, Module, Val

# Rows that are transposed at a time. They stay in the L1 cache, and make whole vectors but no power of two.
_STAGED_ROWS = 112
# Sums this short take less time than a copy across the diagonal. One thread adds them all in the same order.
_MIRROR_DEPTH = 16


def is_possible(config: Config) -> bool:
    return config.left == config.right == config.compute


def _define_strides_swap(module: Module) -> str:
    fn = module.function("strides_swap", I1, [PTR], attributes=UNOPTIMISED)
    job = Job(fn.params[0])
    left, right = job.left, job.right
    with fn.loop(0, job.batch_rank) as position:
        axis = job.batch_axis(position)
        with fn.when(axis.left_stride.ne(axis.right_stride)):
            fn.ret(fn.const(I1, 0))
    swapped = left.row_stride.eq(right.column_stride) & left.column_stride.eq(right.row_stride)
    fn.ret(swapped & left.fill.eq(0) & right.fill.eq(0) & job.m.eq(job.n))
    return fn.name


def recognise(config: Config, job: Job) -> Val:
    """Whether the operands are the same memory with swapped strides, throughout the batch."""
    fn = job.address.fn
    same = fn.variable(fn.const(I1, 0))
    if is_possible(config):
        with fn.when(job.left.data.eq(job.right.data)):
            same.set(fn.call(_define_strides_swap(fn.module), I1, job.address))
    return same.get()


def saves_work(config: Config, job: Job) -> Val:
    return (job.m > config.tile_columns) & (job.k > _MIRROR_DEPTH)


def first_row(config: Config, m: Val, part: Val, parts: Val) -> Val:
    """Where a thread's rows start, so that all have equal shares of the triangle and its edge."""
    overhang = config.tile_columns // 2
    side, done, whole = (size.convert("sitofp", F64) for size in (m + overhang, part, parts))
    area = (side * side - overhang**2) * done / whole + overhang**2
    row = area.intrinsic("sqrt").convert("fptosi", I64) - overhang
    return part.eq(parts).select(m, smaller(round_down(row + config.tile_rows // 2, config.tile_rows), m))


def _define_deliver(module: Module, config: Config) -> str:
    """Hand a block of sums to `finish`, or put it in the result that starts at `origin`."""
    fn = module.function(
        "deliver", VOID, [PTR, PTR, PTR, PTR, I64, I64, I64, I64, I64], attributes=UNOPTIMISED
    )
    job, product = Job(fn.params[0]), Product(fn.params[1])
    origin, sums, ld, row, rows, column, columns = fn.params[2:]
    with fn.when(job.finish.ne(0)):
        fn.call(
            job.finish, VOID, job.context, sums, ld, product.batch, row, row + rows, column, column + columns
        )
        fn.ret()
    result = origin.offset(config.element, row * job.result_stride + column), job.result_stride, fn.index(1)
    fn.call(packing.define_scatter(module, config), VOID, *result, sums, ld, rows, columns, job.accumulate)
    return fn.name


def _define_block(module: Module, config: Config, multiply: str) -> str:
    """Compute the product's block, which is below the diagonal or starts on it, and its mirror image."""
    deliver, copy = _define_deliver(module, config), packing.define_copy(module, config, config.compute)
    fn = module.function("mirrored_block", VOID, [PTR, PTR, PTR], attributes=UNOPTIMISED)
    job, product, origin = Job(fn.params[0]), Product(fn.params[1]), fn.params[2]
    top, rows, side, columns = product.first_row, product.rows, product.first_column, product.columns
    element, square, on_diagonal = config.element, config.tile_columns, top.eq(side)
    in_place = job.finish.eq(0) & job.accumulate.eq(0)
    sums = in_place.select(origin.offset(element, top * job.result_stride + side), product.region(SUMS))
    ld = in_place.select(job.result_stride, round_up(columns, config.lanes))
    product.result, product.result_stride, product.accumulate = sums, ld, fn.index(0)
    fn.call(multiply, VOID, product.address)

    with fn.when(~in_place), blocks(fn, rows, square) as (row, height):
        width = on_diagonal.select(smaller(row + square, columns), columns)
        fn.call(deliver, VOID, *fn.params, sums.offset(element, row * ld), ld, top + row, height, side, width)

    staging, longest = product.region(FILLED), fn.index(_STAGED_ROWS)
    with blocks(fn, columns, square) as (column, width):
        first = on_diagonal.select(column + width, 0)
        with fn.when(first < rows), repeat(fn, first, rows, longest) as row:
            height = smaller(rows - row, longest)
            source = sums.offset(element, row * ld + column), fn.index(1), ld
            fn.call(copy, VOID, staging, longest, *source, width, height)
            fn.call(deliver, VOID, *fn.params, staging, longest, side + column, width, top + row, height)
    return fn.name


def define_rows(module: Module, config: Config, multiply: str) -> str:
    """Define `mirrored_rows(job, product, origin, start, stop)`, for a result that starts at `origin`."""
    block = _define_block(module, config, multiply)
    fn = module.function("mirrored_rows", VOID, [PTR, PTR, PTR, I64, I64], attributes=UNOPTIMISED)
    product, (start, stop) = Product(fn.params[1]), fn.params[3:]
    capacity, widest = config.sums_block(product.k)
    position = fn.variable(fn.index(0))
    with fn.forever() as done:
        column = position.get()
        columns = smaller((column < start).select(start, stop) - column, widest)
        top = larger(column, start)
        with blocks(fn, stop - top, quotient(capacity, widest)) as (row, rows):
            product.first_row, product.rows = top + row, rows
            product.first_column, product.columns = column, columns
            fn.call(block, VOID, *fn.params[:3])
        position.set(column + columns)
        fn.jump_unless(position.get() < stop, done)
    return fn.name
