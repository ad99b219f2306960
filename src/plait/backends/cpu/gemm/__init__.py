"""Matrix multiplication: register-tiled, cache-blocked and threaded.

`void plait_gemm(ptr job)` takes an array of 64-bit words:

    0..5    m, n, k, the most threads to use, scratch, context
    6..9    left (m x k):   data, row stride, column stride, fill
    10..13  right (k x n):  data, row stride, column stride, fill
    14..17  result (m x n): data, row stride, accumulate, finish
    18..19  kept, and its length in bytes
    20      the number of batch axes; then for each, outermost first, its extent and its strides in
            left, right and result

Strides count elements. Scratch is aligned to 64 bytes and has `SCRATCH_BYTES_PER_THREAD` for each thread.
With `accumulate`, which excludes `finish`, the product is added to the result.

`kept` is null, or room for the right operand in packed form, aligned like scratch. Its first word must be set
to zero whenever n, k or that operand's elements have changed, and all of the batch must share the operand.
It changes no result.

`fill` and `finish` are null, or callbacks that stand in for an array in memory:

    void f(ptr context, ptr block, i64 ld, i64 batch,
           i64 row_start, i64 row_stop, i64 col_start, i64 col_stop)

Element (r, c) is `block[(r - row_start) * ld + (c - col_start)]`, and blocks are never empty. `fill` writes
a block of an operand, and may be asked for it again. `finish` receives each finished sum exactly once.
If that operand's row stride is given as 1, `ld` is the pitch of the block's columns. That is not for 16 bits.

A product of two bfloat16 operands may treat subnormal numbers as zero, and on Arm may round sums to odd.

A matrix in memory times its own transpose is exactly symmetric, and only half of it is computed.

`schedule` shares the job among threads, and `strategy` sends each piece to `dots` or to `blocked`, whose
kernels are in `tiles` and `streaming`, or to `squares`, whose kernels are in `amx` and `bfmmla`. `symmetric`,
`zeros` and `keeping` leave out work that is not needed.
"""

from __future__ import annotations

import functools

from plait.backends.cpu.gemm import schedule
from plait.backends.cpu.gemm.config import SCRATCH_BYTES_PER_THREAD, Config
from plait.backends.cpu.gemm.emit import QuickModule
from plait.backends.cpu.gemm.hardware import half_products, permitted
from plait.llvm.target import Target
from plait.runtime import loader, threads
from plait.runtime.images import Mapped

__all__ = ["SCRATCH_BYTES_PER_THREAD", "half_products", "library", "module_text", "routine"]


def module_text(compute: str, left: str, right: str, target: Target) -> str:
    """LLVM IR that exports `plait_gemm` and imports `plait_parallel`. The result has the dtype `compute`."""
    module = QuickModule(target)
    schedule.define_gemm(module, Config(compute, left, right, target))
    return str(module)


@loader.Shared
def routine(target: Target, compute: str, left: str, right: str) -> str:
    return module_text(compute, left, right, permitted(left, target) if left == right else target)


@functools.cache
def library(compute: str, left: str, right: str) -> Mapped:
    return routine.load({"plait_parallel": threads.library()["plait_parallel"]}, compute, left, right)
