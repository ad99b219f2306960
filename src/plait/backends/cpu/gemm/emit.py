"""Short instruction sequences that the kernels and their drivers share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from plait.backends.cpu.gemm.config import Config, storage
from plait.llvm.builder import F16, F32, I8, I32, VOID, Function, Module, Type, Val
from plait.llvm.target import Target

_CACHE_LINE = 64


class QuickModule(Module):
    """Skips scheduling for one model of x86, which is slow to compile and which the CPU redoes anyway."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self._tuning = '"tune-cpu"="x86-64"' if target.is_x86 else ""

    def function(
        self, name: str, result: Type, params: Sequence[Type], *, exported: bool = False, attributes: str = ""
    ) -> Function:
        attributes = f"{attributes} {self._tuning}"
        return super().function(name, result, params, exported=exported, attributes=attributes)


def smaller(value: Val, other: Val | int) -> Val:
    return value.intrinsic("smin", other)


def larger(value: Val, other: Val | int) -> Val:
    return value.intrinsic("smax", other)


def quotient(value: Val, divisor: Val | int) -> Val:
    """Division of sizes, which need no correction for their sign."""
    return value.binary("udiv", divisor)


def divide_up(value: Val, divisor: Val | int) -> Val:
    return quotient(value + (divisor - 1), divisor)


def round_up(value: Val, multiple: int) -> Val:
    return divide_up(value, multiple) * multiple


def round_down(value: Val, multiple: int) -> Val:
    return quotient(value, multiple) * multiple


def even_step(total: Val, limit: Val | int) -> Val:
    """The smallest step that covers `total` in as few steps as `limit` would, so that no piece is tiny."""
    total = larger(total, 1)
    return divide_up(total, divide_up(total, limit))


def opaque(value: Val) -> Val:
    """Hide from LLVM how a value was computed.

    Strength reduction of loop counters would take a fifth of the compile time, only to give every row its
    own pointer to increment.
    """
    return value.fn.emit(value.type, f"freeze {value}")


@contextmanager
def repeat(fn: Function, start: Val | int, stop: Val, step: Val | int = 1) -> Iterator[Val]:
    """A loop that tests its counter at the end, and so runs at least once."""
    counter = fn.variable(fn.index(start))
    with fn.forever() as done:
        index = counter.get()
        yield index
        following = opaque(index + step)
        counter.set(following)
        fn.jump_unless(following < stop, done)


@contextmanager
def blocks(fn: Function, total: Val, step: Val | int) -> Iterator[tuple[Val, Val]]:
    """Loop over the start and size of each block. There is always a first one, even if it is empty."""
    with repeat(fn, 0, total, step) as start:
        yield start, smaller(total - start, step)


def first_lanes(count: Val, lanes: int, parts: int = 1) -> Val:
    """A mask for the first `count` of a vector's elements."""
    numbers = count.fn.vector(I32, [lane for lane in range(lanes) for _ in range(parts)])
    return numbers < count.convert("trunc", I32)


def with_parts(picks: Iterable[int], parts: int) -> list[int]:
    """A shuffle of elements as one of the real numbers in them."""
    return [pick * parts + part for pick in picks for part in range(parts)]


def swap_parts(vector: Val) -> Val:
    return vector.shuffle([lane ^ 1 for lane in range(vector.type.lanes)])


def splat_parts(config: Config, address: Val) -> list[Val]:
    """A vector of each part of one element."""
    real = config.element.scalar
    addresses = [address, *(address.offset(real, part) for part in range(1, config.parts))]
    return [each.load(real).splat(config.vector.lanes) for each in addresses]


def join_parts(sums: Sequence[Val]) -> Val:
    """A sum of products, from those by the left factors' real parts and by any imaginary ones."""
    if len(sums) == 1:
        return sums[0]
    by_real, by_imaginary = sums
    signs = by_real.fn.vector(by_real.type.scalar, [-1, 1] * (by_real.type.lanes // 2))
    return swap_parts(by_imaginary).intrinsic("fmuladd", signs, by_real)


def prefetch(address: Val, size: int = 1) -> None:
    """Hint at a read of `size` bytes. The address need not be valid."""
    fn = address.fn
    read, every_level, data = (fn.const(I32, flag) for flag in (0, 3, 1))
    for line in range(0, size, _CACHE_LINE):
        fn.call("llvm.prefetch.p0", VOID, address.offset(I8, line), read, every_level, data)


def widen(config: Config, dtype: str, stored: Val) -> Val:
    """Convert elements as they were loaded to the compute type."""
    if dtype == config.compute:
        return stored
    if dtype == "float16" and config.target.has_half_conversions:
        return stored.convert("bitcast", F16).convert("fpext", F32)
    bits = stored.convert("zext", I32)
    return (bits << 16 if dtype == "bfloat16" else _float16_as_float32_bits(bits)).convert("bitcast", F32)


def _float16_as_float32_bits(bits: Val) -> Val:
    magnitude = bits & 0x7FFF
    subnormal = (magnitude.convert("sitofp", F32) * 2.0**-24).convert("bitcast", I32)
    rebias = (magnitude < 0x7C00).select(bits.like((127 - 15) << 23), (255 - 31) << 23)
    return (magnitude < 0x400).select(subnormal, (magnitude << 13) + rebias) | ((bits & 0x8000) << 16)


def reinterpret(vector: Val, element: Type) -> Val:
    """The same bits as a vector of another element type."""
    type = element.times(vector.type.lanes * vector.type.bits // element.bits)
    return vector.fn.emit(type, f"bitcast {vector} to {type}")


def pair_up(first: Val, second: Val) -> Val:
    """Join two vectors of 16-bit elements, lane by lane, into one of pairs, which passes for float32."""
    lanes = first.type.lanes
    picks = [lane + side for lane in range(lanes) for side in (0, lanes)]
    return reinterpret(first.shuffle(picks, second), F32)


def multiply_add(config: Config, first: Val, second: Val, total: Val) -> Val:
    """Add the products of two vectors of packed elements to `total`."""
    if not config.paired:
        return first.intrinsic("fmuladd", second, total)
    fn, halves = total.fn, Type("bfloat", 2 * config.lanes)
    factors = [fn.emit(halves, f"bitcast {factor} to {halves}") for factor in (first, second)]
    return fn.call("llvm.x86.avx512bf16.dpbf16ps.512", total.type, total, *factors)


def load_vector(config: Config, dtype: str, address: Val, mask: Val | None = None) -> Val:
    return widen(config, dtype, address.load(storage(dtype).times(config.vector.lanes), mask))
