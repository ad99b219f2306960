"""Memory-bound kernels against the driver's own copy. Bytes count each input and each output once."""

import functools
import itertools

import numpy as np

from plait.llvm.builder import F32, I32, I64, PTR

from . import device
from .device import Buffer, Launch, share_of_copy, upload
from .kernels import (
    BLOCK,
    WARP,
    atomic,
    barrier,
    blocks,
    compiled,
    kernel,
    mapping,
    read,
    shared,
    shuffle,
    special,
    stored_type,
    thread,
    verdict,
    write,
)

COUNT, SIDE = 1 << 27, 8192
WARPS, FOUR_FLOATS = BLOCK // WARP, F32.times(4)


def random(shape, dtype="f4", seed=0):
    return np.random.default_rng(seed).random(shape, dtype)


def elementwise(type, index_type, schedule):
    fn = kernel(index_type, index_type, PTR, PTR, PTR)
    count, columns, out, x, y = fn.params

    def body(i):
        j = i.binary("urem", columns) if schedule == "row broadcast" else i
        write(out, i, read(x, type, i) * 3 + read(y, type, j))

    first = thread(fn, index_type)
    if schedule == "grid-stride loop":
        with fn.loop(first, count, special(fn, "nctaid.x", index_type) * BLOCK) as i:
            body(i)
    else:
        with fn.when(first < count):
            body(first)
    return compiled(fn)


def probe_elementwise():
    print(f"a copy: {device.copy_rate() / 1e12:.2f} TB/s")
    a, b = random(COUNT), random(COUNT, seed=1)
    x, y, out = upload(a), upload(b), Buffer(COUNT, "f4")
    for schedule in ("a thread each", "grid-stride loop", "row broadcast"):
        broadcast = schedule == "row broadcast"
        expected = a * 3 + (np.resize(b[:1000], COUNT) if broadcast else b)
        for lanes, index_type in itertools.product((1, 4), (I32, I64)):
            out.fill(0xFF)
            grid = 2048 if schedule == "grid-stride loop" else blocks(COUNT // lanes)
            function = elementwise(F32.times(lanes), index_type, schedule)
            launch = Launch(function, grid, BLOCK, COUNT // lanes, 1000 // lanes, out, x, y)
            speed = share_of_copy((2 if broadcast else 3) * a.nbytes, launch)
            print(
                f"3*x+y, {schedule}, {4 * lanes} bytes, {index_type}: {speed},", verdict(out.read(), expected)
            )
    for dtype, width in [("u1", 1), ("f4", 4), ("f8", 8), ("f4", 16)]:
        type = stored_type(np.dtype(dtype)).times(width // np.dtype(dtype).itemsize)
        count = a.nbytes // width
        launch = Launch(compiled(mapping(lambda x: x + x, type)), blocks(count), BLOCK, count, out, x)
        print(f"x+x, {width} bytes: {share_of_copy(2 * a.nbytes, launch)}")


def lane_sum(x):
    return (x.lane(0) + x.lane(1)) + (x.lane(2) + x.lane(3))


def block_sum(value):
    fn = value.fn
    tid, partial = special(fn, "tid.x"), shared(fn, value.type, WARPS)
    for distance in (16, 8, 4, 2, 1):
        value = value + shuffle("bfly", value, distance)
    with fn.when((tid % WARP).eq(0)):
        write(partial, tid / WARP, value)
    barrier(fn)
    return sum((read(partial, value.type, warp) for warp in range(1, WARPS)), read(partial, value.type, 0))


def summing(with_atomics):
    fn = kernel(I64, PTR, PTR)
    count, out, x = fn.params
    running = fn.variable(fn.const(FOUR_FLOATS, 0))
    with fn.loop(thread(fn), count, special(fn, "nctaid.x") * BLOCK) as i:
        running.set(running.get() + read(x, FOUR_FLOATS, i))
    total = block_sum(lane_sum(running.get()))
    with fn.when(special(fn, "tid.x").eq(0)):
        if with_atomics:
            atomic("fadd", out, total)
        else:
            write(out, special(fn, "ctaid.x"), total)
    return compiled(fn)


def repeat(steps, out, times=200):
    for _ in range(times):
        for step in steps:
            step()
        yield out.read().item()


def probe_reduction():
    a, grid = random(COUNT), 4096
    x, partial, out, tree = upload(a), Buffer(grid, "f4"), Buffer(1, "f4"), summing(False)
    exact = a.sum(dtype="f8")
    print(f"NumPy's relative error: {abs(a.sum() - exact) / exact:.1e}")
    methods = {
        "two fixed stages": [
            Launch(tree, grid, BLOCK, COUNT // 4, partial, x),
            Launch(tree, 1, BLOCK, grid // 4, out, partial),
        ],
        "an atomic for each block": [
            lambda: out.fill(0),
            Launch(summing(True), grid, BLOCK, COUNT // 4, out, x),
        ],
    }
    for name, steps in methods.items():
        sums = set(repeat(steps, out))
        error = max(abs(total - exact) for total in sums) / exact
        print(
            f"{name}: {share_of_copy(a.nbytes, *steps)}, {len(sums)} results in 200 runs, error {error:.1e}"
        )


def stencil(type, side, rows=1, staged=False):
    """The mean of four neighbours, for blocks of WARP by WARPS threads that take `rows` rows each."""
    fn = kernel(PTR, PTR)
    out, x = fn.params
    tx, ty = special(fn, "tid.x"), special(fn, "tid.y")
    left, top = special(fn, "ctaid.x") * WARP, special(fn, "ctaid.y") * (WARPS * rows)

    def neighbour(row, column):
        return read(x, type, (top + row) * (side + 2) + left + column)

    if staged:
        width, size = WARP + 2, (WARP + 2) * (WARPS * rows + 2)
        tile = shared(fn, type, size)
        cells = [(ty * WARP + tx + start).intrinsic("umin", size - 1) for start in range(0, size, BLOCK)]
        for cell, value in [(cell, neighbour(cell / width, cell % width)) for cell in cells]:
            write(tile, cell, value)
        barrier(fn)
    at = (lambda row, column: read(tile, type, row * width + column)) if staged else neighbour
    mine, j = [ty * rows + (k + 1) for k in range(rows)], tx + 1
    means = [(at(i - 1, j) + at(i + 1, j) + at(i, j - 1) + at(i, j + 1)) * 0.25 for i in mine]
    for i, mean in zip(mine, means):
        write(out, (top + i) * (side + 2) + left + j, mean)
    return functools.partial(Launch, compiled(fn), (side // WARP, side // (WARPS * rows)), (WARP, WARPS))


def smoothed(a):
    return (a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:]) * 0.25


def probe_stencil():
    for dtype in map(np.dtype, ("f4", "f8")):
        a = random((SIDE + 2, SIDE + 2), dtype)
        x, out, expected = upload(a), Buffer(a.shape, dtype), smoothed(a)
        for staged, rows in itertools.product((False, True), (1, 4, 8)):
            out.fill(0xFF)
            speed = share_of_copy(2 * a.nbytes, stencil(stored_type(dtype), SIDE, rows, staged)(out, x))
            result = verdict(out.read()[1:-1, 1:-1], expected)
            print(f"{dtype}, {'shared' if staged else 'direct'}, {rows} rows a thread: {speed}, {result}")


def transposing(size, padding):
    """Through a tile of shared memory, unless `padding` is None."""
    fn = kernel(PTR, PTR)
    out, x = fn.params
    left, top = special(fn, "ctaid.x") * size, special(fn, "ctaid.y") * size
    cells = [
        (special(fn, "tid.y") + i, special(fn, "tid.x") + j)
        for i, j in itertools.product(range(0, size, WARPS), range(0, size, WARP))
    ]
    values = [read(x, F32, (top + i) * SIDE + left + j) for i, j in cells]
    if padding is not None:
        tile = shared(fn, F32, size * (size + padding))
        for (i, j), value in zip(cells, values):
            write(tile, i * (size + padding) + j, value)
        barrier(fn)
        cells = [(j, i) for i, j in cells]
        values = [read(tile, F32, i * (size + padding) + j) for i, j in cells]
    for (i, j), value in zip(cells, values):
        write(out, (left + j) * SIDE + top + i, value)
    return compiled(fn)


def probe_transpose():
    a = random((SIDE, SIDE))
    x, out, expected = upload(a), Buffer(a.shape, "f4"), a.T.copy()
    for size, padding in [(32, None), (32, 0), (32, 1), (64, 1)]:
        out.fill(0xFF)
        launch = Launch(transposing(size, padding), (SIDE // size,) * 2, (WARP, WARPS), out, x)
        name = "direct" if padding is None else f"shared tile of {size} by {size + padding}"
        print(f"{name}: {share_of_copy(2 * a.nbytes, launch)}, {verdict(out.read(), expected)}")


def block_prefix(value):
    """The sum of `value` over the block's earlier threads, and over all of them."""
    fn = value.fn
    tid, partial = special(fn, "tid.x"), shared(fn, value.type, WARPS)
    for distance in (1, 2, 4, 8, 16):
        value = value + (tid % WARP >= distance).select(shuffle("up", value, distance), 0)
    with fn.when((tid % WARP).eq(WARP - 1)):
        write(partial, tid / WARP, value)
    barrier(fn)
    before, total = (tid % WARP > 0).select(shuffle("up", value, 1), 0), value.like(0)
    for warp in range(WARPS):
        part = read(partial, value.type, warp)
        before, total = before + (tid / WARP > warp).select(part, 0), total + part
    return before, total


def three_pass_scan(type, term, finish, x, out):
    """Sum each chunk; scan the sums in one block; scan each chunk from its start. `x` is read twice."""
    runs = 4
    chunks = COUNT // (4 * BLOCK * runs)
    starts = Buffer(chunks, "u4")

    def chunk(fn):
        first = special(fn, "ctaid.x") * (BLOCK * runs) + special(fn, "tid.x")
        return [
            (first + run * BLOCK, read(fn.params[0], FOUR_FLOATS, first + run * BLOCK)) for run in range(runs)
        ]

    sums = kernel(PTR, PTR)
    total = block_sum(sum(lane_sum(term(values)) for _, values in chunk(sums)))
    with sums.when(special(sums, "tid.x").eq(0)):
        write(sums.params[1], special(sums, "ctaid.x"), total)

    middle = kernel(PTR)
    mine = type.times(chunks // BLOCK)
    values = read(middle.params[0], mine, thread(middle))
    running, _ = block_prefix(sum(values.lane(lane) for lane in range(mine.lanes)))
    for lane in range(mine.lanes):
        running, values = running + values.lane(lane), values.with_lane(lane, running)
    write(middle.params[0], thread(middle), values)

    last = kernel(PTR, PTR, PTR)
    start = read(last.params[1], type, special(last, "ctaid.x"))
    for index, values in chunk(last):
        before, total = block_prefix(lane_sum(term(values)))
        finish(last.params[2], index, values, start + before)
        start = start + total
    return [
        Launch(compiled(sums), chunks, BLOCK, x, starts),
        Launch(compiled(middle), 1, BLOCK, starts),
        Launch(compiled(last), chunks, BLOCK, x, starts, out),
    ]


def probe_scan():
    def accumulate(out, index, values, running):
        for lane in range(4):
            running = running + values.lane(lane)
            values = values.with_lane(lane, running)
        write(out, index, values)

    def compact(out, index, values, position):
        for value in map(values.lane, range(4)):
            with out.fn.when(value > 0.5):
                write(out, position, value)
            position = position + (value > 0.5).convert("zext", I32)

    a = random(COUNT)
    x, out, exact = upload(a), Buffer(COUNT, "f4"), a.cumsum(dtype="f8")
    steps = three_pass_scan(F32, lambda values: values, accumulate, x, out)
    speed, first = share_of_copy(2 * a.nbytes, *steps), out.read()
    print(f"cumsum: {speed}, relative error {np.max(abs(first - exact) / exact):.1e}", end=", ")
    print(f"{np.count_nonzero(first[1:] < first[:-1])} steps downwards though no term is negative", end=", ")
    device.device_seconds(*steps)
    print("repeats" if np.array_equal(first, out.read()) else "does not repeat")
    kept = a[a > 0.5]
    steps = three_pass_scan(I32, lambda values: (values > 0.5).convert("zext", I32), compact, x, out)
    print(
        f"x[x > 0.5]: {share_of_copy(a.nbytes + kept.nbytes, *steps)},",
        verdict(out.read()[: len(kept)], kept),
    )
