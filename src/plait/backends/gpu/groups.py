"""The threads that take one iteration together: a single thread, a warp or a block."""

from __future__ import annotations

import functools
from collections.abc import Callable

from plait.backends.gpu.dialects import Dialect, dialect_of
from plait.backends.scalar import numbers
from plait.backends.scalar.numbers import Number
from plait.ir.machine import Gpu
from plait.llvm.builder import I32, I64, Function, Type, Val


def _from_lane(dialect: Dialect, value: Val, lane: Val) -> Val:
    bits = value.convert("bitcast", whole := Type(f"i{value.type.bits}"))
    if whole.bits <= 32:
        bits = dialect.from_lane(bits.convert("zext", I32), lane).convert("trunc", whole)
    else:
        low, high = (
            dialect.from_lane(x.convert("trunc", I32), lane).convert("zext", I64) for x in (bits, bits >> 32)
        )
        bits = low | high << 32
    return bits.convert("bitcast", value.type)


class Group:
    def __init__(self, fn: Function, gpu: Gpu, width: int, block: int) -> None:
        self.fn, self.gpu, self.width, self.dialect = fn, gpu, width, dialect_of(gpu)
        thread = self.dialect.thread_in_block(fn)
        self.lane = thread & (width - 1)
        self.number = self.dialect.block(fn) * (block // width) + (thread >> (width.bit_length() - 1))

    def wait(self) -> None:
        (self.dialect.warp_barrier if self.width <= self.gpu.warp else self.dialect.block_barrier)(self.fn)

    def combined(self, value: Number, combine: Callable[[Number, Number], Number]) -> Number:
        """Of every thread's value, by a fixed tree. All of them get the same bits."""
        fn, warp = self.fn, self.gpu.warp
        for distance in (warp >> k for k in range(1, warp.bit_length())):
            other = functools.partial(_from_lane, self.dialect, lane=(self.lane ^ distance) & (warp - 1))
            value = combine(value, numbers.each(other, value))
        if self.width <= warp:
            return numbers.each(functools.partial(_from_lane, self.dialect, lane=fn.index(0)), value)
        parts, words = numbers.parts(value), self.dialect.shared_words(fn)
        with fn.when((self.lane & (warp - 1)).eq(0)):
            for position, part in enumerate(parts):
                words.offset(I64, self.lane / warp * len(parts) + position).store(part)
        self.wait()
        each = [
            numbers.joined([words.offset(I64, k * len(parts) + j).load(x.type) for j, x in enumerate(parts)])
            for k in range(self.width // warp)
        ]
        self.wait()
        return functools.reduce(combine, each)
