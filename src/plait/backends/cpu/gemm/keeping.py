"""Keeps a packed copy of all of a right operand, for a series of jobs in which it does not change.

The room's first word says how far that has come, and the copy starts at its second cache line. A job that
packs the operand in scratch asks for a copy, and the next one makes it. So none is made of an operand that is
used once, or that is read where it lies.
"""

from __future__ import annotations

from collections.abc import Callable

from plait.backends.cpu.gemm.config import SCRATCH_BYTES_PER_THREAD, Config, itemsize
from plait.backends.cpu.gemm.emit import divide_up, quotient, round_up, smaller
from plait.backends.cpu.gemm.records import Job, Product
from plait.llvm.builder import I1, I8, I64, PTR, UNOPTIMISED, VOID, Module, Val

_UNUSED, _WANTED, _MADE = range(3)
_HEADER_BYTES = 64

Packer = Callable[[Config, Product, Val], None]
"""Emits the packing of a product's columns of the right operand, into their place in a copy."""


def _state(room: Val) -> Val:
    return room.fn.emit(I64, f"load atomic i64, {room} acquire, align 8")


def _set_state(room: Val, state: int) -> None:
    """A thread that sees that the copy is made sees the copy too."""
    room.fn.line(f"store atomic i64 {state}, {room} release, align 8")


def request(product: Product, is_needed: Val) -> tuple[Val, Val]:
    """Whether there is a copy to use, and its address."""
    fn, room = is_needed.fn, product.kept
    is_made = fn.variable(fn.const(I1, 0))
    with fn.when(is_needed & room.ne(0)):
        state = _state(room)
        is_made.set(state.eq(_MADE))
        with fn.when(state.eq(_UNUSED)):
            _set_state(room, _WANTED)
    return is_made.get(), room.offset(I8, _HEADER_BYTES)


def _define_task(module: Module, config: Config, pack: Packer) -> str:
    fn = module.function("keep_columns", VOID, [PTR, I64, I64], attributes=UNOPTIMISED)
    job, (part, parts), product = Job(fn.params[0]), fn.params[1:], Product.on_stack(fn)
    panels = divide_up(job.n, config.tile_columns)
    start, stop = (
        smaller(quotient(panels * x, parts) * config.tile_columns, job.n) for x in (part, part + 1)
    )
    product.right.assign(job.right)
    product.n, product.k, product.context, product.batch = job.n, job.k, job.context, fn.index(0)
    product.scratch = job.scratch.offset(I8, part * SCRATCH_BYTES_PER_THREAD)
    product.first_column, product.columns = start, stop - start
    with fn.when(start < stop):
        pack(config, product, job.kept.offset(I8, _HEADER_BYTES))
    return fn.name


def define_keep(module: Module, config: Config, pack: Packer) -> str:
    """Define `keep(job, threads)`, which makes the copy if it is wanted and fits in the job's room."""
    task = _define_task(module, config, pack)
    fn = module.function("keep", VOID, [PTR, I64], attributes=UNOPTIMISED)
    job, parts = Job(fn.params[0]), fn.params[1]
    if config.unit:
        column_bytes = round_up(job.k, config.unit.side) * itemsize(config.right)
    else:
        column_bytes = divide_up(job.k, config.levels) * itemsize(config.compute)
    with fn.when(_state(job.kept).eq(_WANTED) & (job.k > 0)):
        fits = round_up(job.n, config.tile_columns) <= quotient(job.kept_bytes - _HEADER_BYTES, column_bytes)
        with fn.when(fits):
            fn.call("plait_parallel", VOID, fn.symbol(task), job.address, parts)
            _set_state(job.kept, _MADE)
    return fn.name
