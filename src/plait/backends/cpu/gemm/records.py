"""The structures that the generated functions pass to each other. Every field is one 64-bit word."""

from __future__ import annotations

from typing import Generic, Self, TypeVar

from plait.llvm.builder import I8, I64, PTR, Function, Type, Val


class Record:
    """A pointer to a structure. Reading a field emits a load, and assigning to it a store."""

    WORDS: int

    def __init__(self, address: Val) -> None:
        self.address = address

    @classmethod
    def on_stack(cls, fn: Function) -> Self:
        return cls(fn.stack(I64, cls.WORDS))

    def assign(self, other: Self) -> None:
        self.address.store(other.address.load(I64.times(self.WORDS)))


class _Word:
    def __init__(self, position: int, type: Type = I64) -> None:
        self.position, self.type = position, type

    def __get__(self, record: Record, owner: type) -> Val:
        return record.address.offset(I64, self.position).load(self.type)

    def __set__(self, record: Record, value: Val) -> None:
        record.address.offset(I64, self.position).store(value)


_R = TypeVar("_R", bound=Record)


class _Nested(Generic[_R]):
    def __init__(self, position: int, kind: type[_R]) -> None:
        self.position, self.kind = position, kind

    def __get__(self, record: Record, owner: type) -> _R:
        return self.kind(record.address.offset(I64, self.position))


class Operand(Record):
    WORDS = 4
    data, row_stride, column_stride, fill = _Word(0, PTR), _Word(1), _Word(2), _Word(3, PTR)


class BatchAxis(Record):
    WORDS = 4
    extent, left_stride, right_stride, result_stride = _Word(0), _Word(1), _Word(2), _Word(3)


class Job(Record):
    """The argument of `plait_gemm`."""

    WORDS = 21
    m, n, k, threads, scratch, context = _Word(0), _Word(1), _Word(2), _Word(3), _Word(4, PTR), _Word(5, PTR)
    left, right = _Nested(6, Operand), _Nested(10, Operand)
    result, result_stride, accumulate, finish = _Word(14, PTR), _Word(15), _Word(16), _Word(17, PTR)
    kept, kept_bytes, batch_rank = _Word(18, PTR), _Word(19), _Word(20)

    def batch_axis(self, position: Val) -> BatchAxis:
        return BatchAxis(self.address.offset(I64, position * BatchAxis.WORDS + self.WORDS))


class Split(Record):
    """How a job is shared out: groups of batch members, each result cut into a grid of slices."""

    WORDS = 8
    job, batches, groups, symmetric = _Word(0, PTR), _Word(1), _Word(2), _Word(7)
    row_slices, column_slices, slice_rows, slice_columns = _Word(3), _Word(4), _Word(5), _Word(6)


class Product(Record):
    """One thread's work in hand: a block of the result for one member of the batch.

    The operands' data point at that member's first element, and `result` at the block's. With `lower`, tiles
    that lie wholly above the result's diagonal need not be computed.
    """

    WORDS = 22
    left, right = _Nested(0, Operand), _Nested(4, Operand)
    k, scratch, context, batch = _Word(8), _Word(9, PTR), _Word(10, PTR), _Word(11)
    first_row, rows, first_column, columns = _Word(12), _Word(13), _Word(14), _Word(15)
    result, result_stride, accumulate, lower = _Word(16, PTR), _Word(17), _Word(18), _Word(19)
    kept, n = _Word(20, PTR), _Word(21)

    def region(self, region: range) -> Val:
        return self.scratch.offset(I8, region.start)


class Panels(Record):
    """The argument of a kernel: result = left (rows x depth) @ right (depth x columns).

    The right operand's columns are contiguous within a panel as wide as a tile. Strides count packed
    elements, which may be pairs, except that the streaming kernel reads the right operand as it is stored.
    Row `r` needs no tile that starts beyond column `diagonal + r`.
    """

    WORDS = 12
    left, left_row_stride, left_depth_stride = _Word(0, PTR), _Word(1), _Word(2)
    right, right_depth_stride, right_panel_stride = _Word(3, PTR), _Word(4), _Word(5)
    result, result_stride, accumulate = _Word(6, PTR), _Word(7), _Word(8)
    columns, depth, diagonal = _Word(9), _Word(10), _Word(11)
