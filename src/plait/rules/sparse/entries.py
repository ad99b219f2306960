"""The model of a sparse matrix: traced arrays, in which an entry stays even if its value is zero."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from plait.capture.core import operands as ops
from plait.capture.core.trace import builder, current
from plait.capture.core.tracers import new_array
from plait.capture.numpy.composing import counting, picked, traced
from plait.ir import maps
from plait.rules.common import call
from plait.rules.sparse import patterns

Shape = tuple[Any, Any]


def positions(count: int = 1) -> tuple[Any, ...]:
    return tuple(np.zeros(1, np.int64) for _ in range(count))


def later(function: Callable[..., Any], *args: Any, like: Any, shapes: Any = ()) -> Any:
    """A pure call at run time, whose result has the types of `like`. It is left out if nothing uses it."""
    sizes = [tuple(n if n is None else ops.to_size(n) for n in shape) for shape in shapes]
    return current().language.call_library(
        function, args, {}, name=f"sparse {function.__name__}", stand_in=lambda *_: like, shapes=sizes
    )


def as_long_as(model: Any, array: Any) -> Any:
    """For a vector that is known to have the length of another."""
    return new_array(ops.with_extents(array.value, model.extents))


def take(array: Any, places: Any) -> Any:
    """Of places that are known to be in range."""
    return new_array(picked(array.value, places.value))


def labelled(values: Any, labels: Any) -> Any:
    """The values by their numbers from 1. Zero is for zero."""
    return take(np.concatenate([traced(call(np.zeros, 1, values.dtype)), values]), labels)


def summed(values: Any, slots: Any, count: Any) -> Any:
    """`np.add.at` on zeros, for slots that are known to be in range."""
    totals, shape = traced(call(np.zeros, (count, *values.shape[1:]), values.dtype)), values.extents
    lookup = builder().view(slots.value, map=maps.spread(shape, [0]))
    scatter = maps.IndexMap(shape, (maps.LOOKUPS[0].size, *maps.positions(shape)[1:]), injective=False)
    totals.assign(values.value, scatter, [lookup], combine="add")
    return totals


def each_row(values: Any, like: Any) -> Any:
    return values[:, None] if like.ndim == 2 else values


@dataclass(frozen=True)
class Entries:
    """Each position comes once, in the order of a CSR matrix. Nothing writes the arrays."""

    starts: Any
    rows: Any
    columns: Any
    values: Any
    shape: Shape

    @staticmethod
    def of(rows: Any, columns: Any, values: Any, shape: Shape) -> Entries:
        """From positions in any order. Values at the same one add up."""
        shapes = [(shape[0] + 1,), (None,), (None,), values.shape]
        starts, rows, columns, slots = later(
            patterns.merged, rows, columns, shape, like=positions(4), shapes=shapes
        )
        return Entries(starts, rows, as_long_as(rows, columns), summed(values, slots, rows.shape[0]), shape)

    @staticmethod
    def read(real: Any) -> Entries:
        """No derivative passes through this: it is refused if differentiated values went into the matrix."""
        label = f"{real.name}, made or changed in this way,"
        starts, rows, columns, values, *shape = current().language.call_library(
            patterns.contents, [real], {}, name=label
        )
        return Entries(starts, rows, as_long_as(rows, columns), as_long_as(rows, values), tuple(shape))

    @staticmethod
    def dense(array: Any) -> Entries:
        array = np.atleast_2d(traced(array))
        rows, columns = (counting(array.extents, axis).ravel() for axis in (0, 1))
        starts = traced(call(np.arange, array.shape[0] + 1)) * array.shape[1]
        return Entries(starts, rows, columns, array.flatten(), array.shape)

    @staticmethod
    def diagonal(values: Any) -> Entries:
        places, count = counting(values.extents), values.shape[0]
        return Entries(traced(call(np.arange, count + 1)), places, places, values, (count, count))

    def holding(self, values: Any) -> Entries:
        return replace(self, values=values)

    def transposed(self) -> Entries:
        return Entries.of(self.columns, self.rows, self.values, self.shape[::-1])

    def plus(self, other: Entries) -> Entries:
        parts = zip(*((x.rows, x.columns, x.values) for x in (self, other)))
        rows, columns, values = map(np.concatenate, parts)
        return Entries.of(rows, columns, values, self.shape)

    def product(self, other: Entries) -> Entries:
        left, right = later(patterns.meetings, self.columns, other.starts, like=positions(2))
        right = as_long_as(left, right)
        values, shape = take(self.values, left) * take(other.values, right), (self.shape[0], other.shape[1])
        return Entries.of(take(self.rows, left), take(other.columns, right), values, shape)

    def overlap(self, other: Entries) -> Entries:
        """The elementwise product, for one shape."""
        pair = ((x.rows, x.columns) for x in (self, other))
        left, right = later(patterns.common, *pair, self.shape, like=positions(2))
        values = take(self.values, left) * take(other.values, as_long_as(left, right))
        return Entries.of(take(self.rows, left), take(self.columns, left), values, self.shape)

    def kron(self, other: Entries) -> Entries:
        rows = self.rows[:, None] * other.shape[0] + other.rows
        columns = self.columns[:, None] * other.shape[1] + other.columns
        shape = self.shape[0] * other.shape[0], self.shape[1] * other.shape[1]
        return Entries.of(rows.ravel(), columns.ravel(), (self.values[:, None] * other.values).ravel(), shape)

    def array(self) -> Any:
        flat = summed(self.values, self.rows * self.shape[1] + self.columns, self.shape[0] * self.shape[1])
        return flat.reshape(self.shape)
