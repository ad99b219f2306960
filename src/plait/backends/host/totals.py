"""The running state of a reduction.

A sum of floats is kept in blocks. Each block joins a total, and what rounding took from that goes into the
next block, so the error does not grow with the number of terms.
"""

from __future__ import annotations

import math

from plait.backends.scalar import numbers
from plait.backends.scalar.numbers import Cell, Number
from plait.backends.scalar.operations import operate
from plait.ir import dtypes
from plait.ir.dtypes import DType
from plait.ir.elementwise import identity
from plait.llvm.builder import Function, Val
from plait.llvm.target import Target

_BLOCK = 16  # additions into one chain before it joins the total


def _rounding_error(a: Val, b: Val, total: Val) -> Val:
    error = (a - total) + b
    return (error.intrinsic("fabs") < math.inf).select(error, 0)


def is_rounded(op: str, dtype: DType) -> bool:
    return op == "add" and dtypes.is_inexact(dtype)


class Total:
    """Each lane has its own. Terms go to the chains in turn, so that no addition waits for the last."""

    def __init__(
        self,
        fn: Function,
        target: Target,
        op: str,
        dtype: DType,
        most_terms: float,
        lanes: int = 1,
        chains: int = 1,
    ) -> None:
        self.fn, self.target, self.op, self.dtype, self.lanes = fn, target, op, dtype, lanes
        self._identity = numbers.constant(fn, identity(op, dtype), dtype)
        self._start = numbers.each(lambda part: part.splat(lanes), self._identity)
        self._chains = [Cell(self._start) for _ in range(chains)]
        self._is_compensated = is_rounded(op, dtype) and most_terms > _BLOCK * chains
        if self._is_compensated:
            self._total, self._lost = Cell(self._start), Cell(self._start)
            self._count = fn.variable(fn.index(0))

    def _combine(self, a: Number, b: Number) -> Number:
        return operate(self.op, [a, b], self.dtype, self.target)

    def add(self, value: Number, mask: Val | None = None, lanes: int = 1) -> None:
        """A value of more lanes than its own is several terms."""
        lanes = max(lanes, self.lanes)
        value = numbers.each(lambda part: part.splat(lanes), value)
        value = value if mask is None else numbers.each(mask.select, value, self._identity)
        chains = [chain.get() for chain in self._chains]
        for first in range(0, lanes, self.lanes):
            term = value if lanes == self.lanes else _some_lanes(value, first, self.lanes)
            chains = [*chains[1:], self._combine(chains[0], term)]
        for chain, new in zip(self._chains, chains):
            chain.set(new)
        if self._is_compensated:
            self._count.set(self._count.get() + lanes // self.lanes)
            with self.fn.when(self._count.get() >= _BLOCK * len(chains), rare=True):
                self._settle()

    def _block(self) -> Number:
        first, *others = (chain.get() for chain in self._chains)
        block = self._combine(first, others[0]) if others else first
        return self._combine(block, self._lost.get()) if self._is_compensated else block

    def _settle(self) -> None:
        before, block = self._total.get(), self._block()
        self._total.set(after := self._combine(before, block))
        self._lost.set(numbers.each(_rounding_error, before, block, after))
        self._count.set(0)
        for chain in self._chains:
            chain.set(self._start)

    def result(self) -> Number:
        return self._combine(self._total.get(), self._block()) if self._is_compensated else self._block()

    def across_lanes(self) -> Number:
        value = self.result()
        while width := numbers.parts(value)[0].type.lanes // 2:
            value = self._combine(_some_lanes(value, 0, width), _some_lanes(value, width, width))
        return value


def _some_lanes(value: Number, first: int, count: int) -> Number:
    return numbers.each(lambda part: part.shuffle(range(first, first + count)), value)
