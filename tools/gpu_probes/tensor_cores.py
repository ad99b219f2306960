"""`mma.sync`: which thread holds which item, and a generated product against cuBLAS."""

import itertools

import numpy as np
from cuda.bindings import driver

from plait.llvm.builder import F16, F32, I16, I32, I64, PTR, VOID, Type

from . import cublas
from .cublas import BFLOAT16
from .device import Buffer, Launch, cu, device_seconds, upload
from .kernels import WARP, barrier, compiled, kernel, read, shared, special, verdict, write

TILE, DEPTH, THREADS, STAGES = 128, 64, 128, 3
CHUNK = 8  # items in 16 bytes, which is also the padding that keeps rows out of each other's banks
A_ITEMS, B_ITEMS = TILE * (DEPTH + CHUNK), DEPTH * (TILE + CHUNK)


def call_for_four(fn, name, type, *args):
    result = fn.call(name, Type(f"{{{', '.join([str(type)] * 4)}}}"), *args)
    return [fn.emit(type, f"extractvalue {result}, {position}") for position in range(4)]


def mma(dtype, a, b, c):
    """`a` and `b` are 32-bit registers that hold two items each."""
    fn, operands = c[0].fn, [*a, *b]
    if dtype == BFLOAT16:
        return call_for_four(fn, "llvm.nvvm.mma.m16n8k16.row.col.bf16", F32, *operands, *c)
    pairs = [fn.emit(F16.times(2), f"bitcast {x} to <2 x half>") for x in operands]
    return call_for_four(fn, "llvm.nvvm.mma.m16n8k16.row.col.f32.f32", F32, *pairs, *c)


def probe_fragments():
    """Lane 4g + t holds items 2t and 2t + 1 of row g in each 8 by 8 block of A, of C and of B transposed."""
    for dtype in (BFLOAT16, np.dtype("f2")):
        fn = kernel(PTR, PTR, PTR)
        out, a, b_transposed = fn.params
        g, t = special(fn, "tid.x") / 4, special(fn, "tid.x") % 4
        left = [read(a, I32, (g + row) * 8 + t + pair) for pair in (0, 4) for row in (0, 8)]
        right = [read(b_transposed, I32, g * 8 + t + pair) for pair in (0, 4)]
        for position, value in enumerate(mma(dtype, left, right, [fn.const(F32, 0)] * 4)):
            write(out, (g + position // 2 * 8) * 8 + t * 2 + position % 2, value)
        rng = np.random.default_rng(0)
        x, y = (rng.integers(-99, 100, shape).astype("f4") for shape in ((16, 16), (16, 8)))
        result = Buffer((16, 8), "f4")
        Launch(compiled(fn), 1, WARP, result, upload(x.astype(dtype)), upload(y.T.astype(dtype)))()
        print(f"m16n8k16 {dtype}: {verdict(result.read(), x @ y)}")


def in_space(pointer, space):
    type = Type(f"ptr addrspace({space})")
    return pointer.fn.emit(type, f"addrspacecast {pointer} to {type}")


def copy_tile(tile, source, rows, columns, stride):
    tid, across = special(tile.fn, "tid.x"), columns // CHUNK
    for first in range(0, rows, THREADS // across):
        row, column = tid / across + first, tid % across * CHUNK
        into, start = (
            tile.offset(I16, row * (columns + CHUNK) + column),
            source.offset(I16, row * stride + column),
        )
        tile.fn.call("llvm.nvvm.cp.async.cg.shared.global.16", VOID, in_space(into, 3), in_space(start, 1))


def load_blocks(tile, row, column, width, suffix=""):
    """The four 8 by 8 blocks of the 16 by 16 square at this place, down and then across."""
    lane = special(tile.fn, "tid.x") % WARP
    address = tile.offset(I16, (row + lane % 16) * (width + CHUNK) + column + lane / 16 * CHUNK)
    name = f"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4{suffix}.b16.p3"
    return call_for_four(tile.fn, name, I32, in_space(address, 3))


def tiled_product(dtype, size):
    """Four warps take 64 by 64 results each, while later tiles are copied into shared memory."""
    fn = kernel(PTR, PTR, PTR)
    out, a, b = fn.params
    tid, memory = special(fn, "tid.x"), shared(fn, I16, 0)
    top, left = special(fn, "ctaid.y") * TILE, special(fn, "ctaid.x") * TILE
    row, column = tid / WARP / 2 * 64, tid / WARP % 2 * 64
    sums = {
        at: [fn.variable(fn.const(F32, 0)) for _ in range(4)] for at in itertools.product(range(4), range(8))
    }

    def tiles(step):
        start = memory.offset(I16, step % STAGES * (A_ITEMS + B_ITEMS))
        return start, start.offset(I16, A_ITEMS)

    def fetch(step):
        with fn.when(step < size // DEPTH):
            a_tile, b_tile = tiles(step)
            copy_tile(a_tile, a.offset(I16, top * size + step * DEPTH), TILE, DEPTH, size)
            copy_tile(b_tile, b.offset(I16, step * DEPTH * size + left), DEPTH, TILE, size)
        fn.call("llvm.nvvm.cp.async.commit.group", VOID)

    for step in range(STAGES - 1):
        fetch(fn.const(I64, step))
    with fn.loop(0, size // DEPTH) as step:
        fn.call("llvm.nvvm.cp.async.wait.group", VOID, fn.const(I32, STAGES - 2))
        barrier(fn)
        fetch(step + (STAGES - 1))
        a_tile, b_tile = tiles(step)
        for k in range(0, DEPTH, 16):
            lefts = [load_blocks(a_tile, row + 16 * i, k, DEPTH) for i in range(4)]
            rights = [load_blocks(b_tile, k, column + 16 * j, TILE, ".trans") for j in range(4)]
            for (i, j), cells in sums.items():
                right = rights[j // 2][j % 2 * 2 :][:2]
                for cell, value in zip(cells, mma(dtype, lefts[i], right, [cell.get() for cell in cells])):
                    cell.set(value)
    for (i, j), cells in sums.items():
        for half in (0, 1):
            pair = cells[2 * half].get().splat(2).with_lane(1, cells[2 * half + 1].get())
            place = (top + row + tid % WARP / 4 + (16 * i + 8 * half)) * size + left + column + 8 * j
            write(out, place / 2 + tid % 4, pair)
    return compiled(fn)


def probe_speed():
    attribute, shared_bytes = driver.CUfunction_attribute, 2 * STAGES * (A_ITEMS + B_ITEMS)
    for dtype, size in [(BFLOAT16, 1024), (BFLOAT16, 4096), (BFLOAT16, 8192), (np.dtype("f2"), 4096)]:
        a, b = cublas.factors(size, size, size, dtype)
        x, y, out, function = upload(a), upload(b), Buffer((size, size), "f4"), tiled_product(dtype, size)
        cu.FuncSetAttribute(function, attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes)
        ours = Launch(function, (size // TILE,) * 2, THREADS, out, x, y, shared_bytes=shared_bytes)
        for name, step in (("generated", ours), ("cuBLAS", cublas.product(out, x, y))):
            out.fill(0xFF)
            rate = 2 * size**3 / device_seconds(step) / 1e12
            print(
                f"{size}-cubed {dtype}, {name}: {rate:.0f} TFLOP/s,",
                f"error {cublas.relative_error(out.read(), a, b):.1e}",
            )
