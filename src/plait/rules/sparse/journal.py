"""The model of a matrix whose items are assigned, in any block.

Each value that is ever assigned goes to the end of one buffer. At run time, a second matrix has the same
assignments made to it, of the values' places in that buffer. So SciPy decides what a key means.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from plait.capture.core import operands as ops
from plait.capture.core.trace import builder, current
from plait.capture.core.tracers import Opaque, Tracer, new_array
from plait.capture.numpy.composing import traced
from plait.ir import maps
from plait.ir.graph import Block
from plait.rules.sparse.entries import Entries, as_long_as, positions


class _Places:
    """At run time. They count from 1, and zero is for zero."""

    def __init__(self, starts: Any, columns: Any, shape: tuple[int, int], is_matrix_class: bool) -> None:
        self._count, kind = 1, sp.lil_matrix if is_matrix_class else sp.lil_array
        self._matrix = kind(sp.csr_array((self._new(columns.shape), columns, starts), shape))

    def _new(self, shape: tuple[int, ...]) -> Any:
        first, self._count = self._count, self._count + math.prod(shape)
        return np.arange(first, self._count).reshape(shape)[()]

    def assign(self, name: str, args: Any, shape: Any, pattern: Any = None) -> int:
        """The first of the places that it takes for values of this shape. Without one, it assigns zero."""
        first, places = self._count, 0 if shape is None else self._new(shape)
        if pattern:
            places = sp.csr_array((places, *pattern[:2]), pattern[2]).toarray()
        if name == "setdiag":
            self._matrix.setdiag(places, *args)
        else:
            self._matrix[args[0]] = places
        return first

    def listed(self, *key: Any) -> tuple[Any, ...]:
        part = self._matrix[key[0]] if key else self._matrix
        listed = sp.coo_array(part if sp.issparse(part) else np.atleast_2d(part))
        return *(x.astype(np.int64) for x in (listed.row, listed.col, listed.data)), *listed.shape

    def array(self, key: Any, rank: int) -> Any:
        part = self._matrix[key]
        array = np.array(part.toarray() if sp.issparse(part) else part, np.int64, ndmin=rank)
        return array.ravel() if rank == 1 else array[()]


class Journal:
    """It is made in the block that made the matrix."""

    def __init__(self, start: Entries, sample: Any) -> None:
        b, self._shape = builder(), start.shape
        self._block, self._dtype = b.block, sample.dtype
        with b.for_good():
            self._values = b.growable(self._dtype)
        self._put(0, traced([0]))
        self._put(1, start.values)
        given = start.starts, start.columns, start.shape, isinstance(sample, sp.spmatrix)
        like = _Places(np.zeros(2, int), np.zeros(0, int), (1, 1), True)
        self._places = self._run(_Places, *given, like=like)
        self._changed_in: set[Block] = set()
        self._latest: Entries | None = start

    def _run(self, function: Callable[..., Any], *args: Any, like: Any) -> Any:
        return current().language.call_library(
            function, args, {}, name="sparse places", stand_in=lambda *_: like
        )

    def _put(self, first: Any, values: Any) -> None:
        b, start, value = builder(), ops.to_size(first), traced(values, self._dtype).ravel().value
        b.reserve(self._values, start + value.shape[0])
        b.write(self._values, value, map=maps.packed(start, value.shape))

    def _at(self, places: Any) -> Any:
        value = ops.value_of(places)
        lookup = maps.IndexMap(value.shape, (maps.LOOKUPS[0].size,), injective=False)
        return new_array(builder().read(self._values, value, map=lookup))

    def _remember(self, entries: Entries | None) -> None:
        self._latest = entries
        builder().undos.append(lambda: setattr(self, "_latest", None))

    def _inner_blocks(self) -> list[Block]:
        blocks = builder().open_blocks()
        return blocks[blocks.index(self._block) + 1 :]

    @property
    def is_changing(self) -> bool:
        """Whether it has been changed in a loop or a branch that is still open."""
        return not self._changed_in.isdisjoint(self._inner_blocks())

    def assign(self, name: str, value: Any, args: tuple[Any, ...]) -> None:
        """`value` is a number, an array or entries."""
        given: tuple[Any, ...]
        if isinstance(value, Entries):
            given, value = (value.values.shape, (value.columns, value.starts, value.shape)), value.values
        else:  # a row that is cleared must not fill up with zeros
            given = (None if isinstance(value, int | float) and value == 0 else traced(value).shape,)
        self._put(self._run(_Places.assign, self._places, name, args, *given, like=1), value)
        self._changed_in.update(self._inner_blocks())
        self._remember(None)

    def _listed(self, *key: Any) -> Entries:
        rows, columns, places, *shape = self._run(
            _Places.listed, self._places, *key, like=(*positions(3), 1, 1)
        )
        values = self._at(as_long_as(rows, places))
        return Entries.of(rows, columns, values, tuple(shape) if key else self._shape)

    def item(self, result: Any, key: Any) -> Any:
        """The model of what SciPy has given for this key."""
        if isinstance(result, Opaque) and sp.issparse(result.sample):
            return self._listed(key)
        rank = result.ndim if isinstance(result, Tracer) else result.sample.ndim
        like = np.zeros((1,) * rank, np.int64)[()]
        return self._at(self._run(_Places.array, self._places, key, rank, like=like))[()]

    def entries(self) -> Entries:
        """Unless it is changing, they are found once, ahead of any loop that uses them."""
        if self.is_changing:
            return self._listed()
        if self._latest is None:
            with builder().back_in(self._block):
                self._remember(self._listed())
        assert self._latest
        return self._latest
