"""Shares a job among threads, and walks each thread through its batch members and blocks of the result."""

from __future__ import annotations

from plait.backends.cpu.gemm import blocked, keeping, squares, strategy, symmetric
from plait.backends.cpu.gemm.config import SCRATCH_BYTES_PER_THREAD, SUMS, Config, storage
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
from plait.backends.cpu.gemm.records import Job, Product, Split
from plait.llvm.builder import F64, I1, I8, I64, PTR, UNOPTIMISED, VOID, Function, Module, Val

# A thread is worth waking for this many vector multiply-adds, which take a few microseconds.
_WORK_PER_THREAD = 20_000
# Fetching an element of an operand costs about as much as using it this many times.
_FETCH_COST = 8


def _define_finishing(module: Module, config: Config, multiply: str) -> str:
    """Compute a product in blocks of scratch, and hand each to the `finish` callback."""
    fn = module.function("finishing", VOID, [PTR, PTR, I64, I64, I64, I64], attributes=UNOPTIMISED)
    product, (finish, first_row, rows, first_column, columns) = Product(fn.params[0]), fn.params[1:]
    capacity, usual = config.sums_block(product.k)
    widest = larger(usual, round_down(quotient(capacity, rows), config.tile_columns))
    column_step = round_up(even_step(columns, widest), config.tile_columns)
    ld = round_up(smaller(column_step, columns), config.lanes)
    sums = product.region(SUMS)
    product.result, product.result_stride = sums, ld
    with (
        blocks(fn, rows, even_step(rows, quotient(capacity, ld))) as (row, height),
        blocks(fn, columns, column_step) as (column, width),
    ):
        top, side = first_row + row, first_column + column
        product.first_row, product.rows, product.first_column, product.columns = top, height, side, width
        fn.call(multiply, VOID, product.address)
        fn.call(finish, VOID, product.context, sums, ld, product.batch, top, top + height, side, side + width)
    return fn.name


def _batch_offsets(fn: Function, job: Job, batch: Val) -> list[Val]:
    """Where a member of the batch starts in left, right and result."""
    offsets = [fn.variable(fn.index(0)) for _ in range(3)]
    remaining, rank = fn.variable(batch), job.batch_rank
    with fn.when(rank > 0), repeat(fn, 0, rank) as from_last:
        axis = job.batch_axis(rank - 1 - from_last)
        outer = quotient(remaining.get(), axis.extent)
        index = remaining.get() - outer * axis.extent
        remaining.set(outer)
        for offset, stride in zip(offsets, (axis.left_stride, axis.right_stride, axis.result_stride)):
            offset.set(offset.get() + index * stride)
    return [offset.get() for offset in offsets]


def _define_slice(module: Module, config: Config) -> str:
    """Compute the same rows and columns of the result for a range of the batch.

    Of a symmetric result it computes these rows as far as the diagonal, and their mirror image.
    """
    multiply = strategy.define_multiply(module, config)
    finishing = _define_finishing(module, config, multiply)
    fn = module.function("slice", VOID, [PTR, PTR, I64, I64, I64, I64, I64, I64, I64])
    job, scratch, is_symmetric = Job(fn.params[0]), fn.params[1], fn.params[2]
    first_batch, batch_stop, row, rows, column, columns = fn.params[3:]
    product = Product.on_stack(fn)
    product.k, product.scratch, product.context = job.k, scratch, job.context
    product.first_row, product.rows, product.first_column, product.columns = row, rows, column, columns
    product.result_stride, product.accumulate = job.result_stride, job.accumulate
    product.lower, product.kept, product.n = is_symmetric, job.kept, job.n
    product.left.assign(job.left)
    product.right.assign(job.right)
    with repeat(fn, first_batch, batch_stop) as batch:
        left, right, result = _batch_offsets(fn, job, batch)
        product.batch = batch
        product.left.data = job.left.data.offset(storage(config.left), left)
        product.right.data = job.right.data.offset(storage(config.right), right)
        done = fn.label()
        if symmetric.is_possible(config):
            with fn.when(is_symmetric.ne(0)):
                origin, mirrored = (
                    job.result.offset(config.element, result),
                    symmetric.define_rows(module, config, multiply),
                )
                fn.call(mirrored, VOID, job.address, product.address, origin, row, row + rows)
                fn.leave(f"br label %{done}")
        for in_memory in fn.branches(job.finish.eq(0)):
            if in_memory:
                product.result = job.result.offset(config.element, result + row * job.result_stride + column)
                fn.call(multiply, VOID, product.address)
            else:
                fn.call(finishing, VOID, product.address, job.finish, row, rows, column, columns)
        fn.start(done)
    return fn.name


def _define_task(module: Module, config: Config, compute_slice: str) -> str:
    fn = module.function("task", VOID, [PTR, I64, I64], attributes=UNOPTIMISED)
    split, part = Split(fn.params[0]), fn.params[1]
    job = Job(split.job)
    outer = quotient(part, split.column_slices)
    group = quotient(outer, split.row_slices)
    column = (part - outer * split.column_slices) * split.slice_columns
    number = outer - group * split.row_slices
    row = number * split.slice_rows
    rows, columns = smaller(job.m - row, split.slice_rows), smaller(job.n - column, split.slice_columns)
    if symmetric.is_possible(config):
        top, bottom = (symmetric.first_row(config, job.m, x, split.row_slices) for x in (number, number + 1))
        row, rows = split.symmetric.ne(0).select(top, row), split.symmetric.ne(0).select(bottom - top, rows)
    batches = [quotient(split.batches * bound, split.groups) for bound in (group, group + 1)]
    scratch = job.scratch.offset(I8, part * SCRATCH_BYTES_PER_THREAD)
    with fn.when(rows > 0):
        fn.call(
            compute_slice, VOID, job.address, scratch, split.symmetric, *batches, row, rows, column, columns
        )
    return fn.name


def _cost(rows: Val, columns: Val) -> Val:
    """The time for one step along k, in multiply-adds."""
    return (rows + _FETCH_COST) * (columns + _FETCH_COST)


def _worthwhile_threads(config: Config, job: Job, batches: Val) -> Val:
    # Broadcast operands can make the work overflow an integer.
    per_step, steps = (size.convert("sitofp", F64) for size in (_cost(job.m, job.n) * batches, job.k + 1))
    wanted = per_step * steps * (config.parts / (_WORK_PER_THREAD * config.lanes * config.levels))
    if unit := config.unit:
        wanted = squares.suits(unit, job.m, job.n, job.k).select(wanted / unit.products.speed_up, wanted)
    most = job.threads.convert("sitofp", F64)
    return (wanted < most).select(wanted, most).convert("fptosi", I64)


def _batch_groups(fn: Function, batches: Val, parts: Val) -> Val:
    """The most groups that share out both the batch and the threads about evenly."""
    groups = fn.variable(parts)
    with fn.when(batches < parts * 8), fn.forever() as found:
        fn.jump_unless(((batches % groups.get()) | (parts % groups.get())).ne(0), found)
        groups.set(groups.get() - 1)
    return groups.get()


def _define_parallel(module: Module, config: Config, task: str) -> str:
    """Run a job on at most `parts` threads, in the grid whose busiest thread has least to do."""
    fn = module.function("parallel", VOID, [PTR, I64, I64, I1], attributes=UNOPTIMISED)
    job, (batches, parts, is_symmetric) = Job(fn.params[0]), fn.params[1:]
    split = Split.on_stack(fn)
    split.job, split.batches, split.groups = job.address, batches, _batch_groups(fn, batches, parts)
    m, n, slices = job.m, job.n, quotient(parts, split.groups)
    least = fn.variable(fn.index(2**63 - 1))
    # Slices may sum in different orders, so even the smallest result is mirrored if it is cut up.
    split.symmetric = (is_symmetric & ((slices > 1) | symmetric.saves_work(config, job))).convert("zext", I64)
    most_column_slices = is_symmetric.select(1, smaller(slices, divide_up(n, config.tile_columns)))
    with fn.loop(1, most_column_slices + 1) as column_slices:
        rows = smaller(round_up(divide_up(m, quotient(slices, column_slices)), config.row_multiple), m)
        columns = smaller(round_up(divide_up(n, column_slices), config.tile_columns), n)
        cost = _cost(rows, columns)
        with fn.when(cost < least.get()):
            least.set(cost)
            split.slice_rows, split.slice_columns = rows, columns
    split.row_slices, split.column_slices = divide_up(m, split.slice_rows), divide_up(n, split.slice_columns)
    used = split.groups * split.row_slices * split.column_slices
    fn.call("plait_parallel", VOID, fn.symbol(task), split.address, used)
    return fn.name


def define_gemm(module: Module, config: Config) -> None:
    compute_slice = _define_slice(module, config)
    parallel = _define_parallel(module, config, _define_task(module, config, compute_slice))
    fn = module.function("plait_gemm", VOID, [PTR], exported=True)
    job = Job(fn.params[0])
    count = fn.variable(fn.index(1))
    with fn.loop(0, job.batch_rank) as position:
        count.set(count.get() * job.batch_axis(position).extent)
    batches, zero = count.get(), fn.index(0)
    with fn.when(batches.eq(0) | job.m.eq(0) | job.n.eq(0)):
        fn.ret()

    parts = _worthwhile_threads(config, job, batches)
    with fn.when(job.kept.ne(0)):
        keep = keeping.define_keep(module, config, (squares if config.unit else blocked).pack_for_keeping)
        fn.call(keep, VOID, job.address, larger(parts, 1))
    is_symmetric = symmetric.recognise(config, job)
    with fn.when(parts < 2):
        mirrors = (is_symmetric & symmetric.saves_work(config, job)).convert("zext", I64)
        fn.call(
            compute_slice, VOID, job.address, job.scratch, mirrors, zero, batches, zero, job.m, zero, job.n
        )
        fn.ret()
    fn.call(parallel, VOID, job.address, batches, parts, is_symmetric)
