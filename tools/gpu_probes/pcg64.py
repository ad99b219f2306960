"""NumPy's default random stream, with each thread jumping ahead to its own draws."""

import numpy as np

from plait.llvm.builder import F32, F64, I64, PTR, Type

from .device import Buffer, Launch, device_seconds, timed, upload
from .kernels import BLOCK, compiled, kernel, read, thread, verdict, write

I128, MODULUS = Type("i128"), 1 << 128
MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
COUNT, DOUBLINGS = 1 << 26, 18


def jumps(increment):
    """For each k, the a and c of `state = a * state + c` that take 2**k steps."""
    a, c = MULTIPLIER, increment
    for _ in range(DOUBLINGS + 1):
        yield from (a, c)
        a, c = a * a % MODULUS, (a + 1) * c % MODULUS


def uniform(bits, type):
    """64 bits make one double, or two floats with the low half first."""
    if type == F64:
        return bits.binary("lshr", 11).convert("uitofp", F64) * 2.0**-53
    low, high = (
        (bits.binary("lshr", shift) & 0xFFFFFF).convert("uitofp", F32) * 2.0**-24 for shift in (8, 40)
    )
    return low.splat(2).with_lane(1, high)


def drawing(type):
    fn = kernel(I64, PTR, PTR)
    count, out, table = fn.params
    first, state = thread(fn), fn.variable(read(table, I128, 0))

    def jump(k):
        state.set(read(table, I128, 2 * k + 1) * state.get() + read(table, I128, 2 * k + 2))

    jump(0)  # a draw steps before it reads
    for k in range(DOUBLINGS):
        with fn.when((first & (1 << k)).ne(0)):
            jump(k)
    with fn.loop(first, count, 1 << DOUBLINGS) as i:
        high = state.get().binary("lshr", 64).convert("trunc", I64)
        folded = high ^ state.get().convert("trunc", I64)
        write(out, i, uniform(folded.intrinsic("fshr", folded, high.binary("lshr", 58)), type))
        jump(DOUBLINGS)
    return compiled(fn)


def probe_stream():
    for dtype, type in ((np.dtype("f8"), F64), (np.dtype("f4"), F32)):
        rng = np.random.default_rng(7)
        state = rng.bit_generator.state["state"]
        words = b"".join(n.to_bytes(16, "little") for n in (state["state"], *jumps(state["inc"])))
        out, draws = Buffer(COUNT, dtype), COUNT * dtype.itemsize // 8
        launch = Launch(
            drawing(type), (1 << DOUBLINGS) // BLOCK, BLOCK, draws, out, upload(np.frombuffer(words, "u1"))
        )
        seconds, (on_host, expected) = device_seconds(launch), timed(rng.random, COUNT, dtype)
        print(
            f"{COUNT} of {dtype}: {seconds * 1e3:.2f} ms, NumPy {on_host * 1e3:.0f} ms,",
            verdict(out.read(), expected),
        )
