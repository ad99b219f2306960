"""A sparse matrix that a derivative is taken by. Its stored values vary, and its pattern does not."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from plait.capture.core.objects import Foreign
from plait.capture.core.trace import fail, refuse
from plait.capture.numpy.composing import demand
from plait.capture.python.sparse_entry import BY_DATA
from plait.capture.python.trees import Tree
from plait.rules.sparse.callers import Callers, is_callers
from plait.rules.sparse.entries import Entries
from plait.rules.sparse.pairing import Pairing, modelled


class StoredValues(Tree):
    """Its one leaf is the matrix's `data`."""

    def __init__(self, value: Foreign) -> None:
        super().__init__(value)
        self._matrix = Callers(value)
        self._data = self._matrix.arrays[0]
        if self._matrix.format == "bsr":
            refuse("no derivative is taken by a matrix in BSR format", "convert it to CSR")
        if self._data.dtype.kind not in "fc":
            fail(TypeError("the sparse matrix has no floating-point values: convert it to float"))

    def leaves(self) -> list[Any]:
        return [self._data]

    def _holding(self, data: Any, lenders: Any) -> Any:
        if data.ndim != self._data.ndim:
            refuse("no Jacobian is taken by a sparse matrix", BY_DATA)
        with modelled():
            real = self._matrix.copy(data)
        entries = Entries.of(*self._matrix.listed(data), self._matrix.shape)
        Pairing(real, lambda: entries, lenders).stored = data
        return real

    def rebuilt(self, leaves: Iterator[Any], others: Callable[[Any], Any] = lambda other: other) -> Any:
        return self._holding(next(leaves), ())

    def stand_in(self, leaves: Iterator[Any], owners: dict[int, Any]) -> Any:
        """It is a copy, so it may not be changed."""
        return self._holding(next(leaves), self._matrix.arrays)

    def matching(self, other: Any, what: str) -> list[Any]:
        own, given = self._matrix, Callers(other) if is_callers(other) else None
        if not given or (given.format, given.is_transposed) != (own.format, own.is_transposed):
            refuse(f"{what} is not a sparse matrix of the caller's in the same format", BY_DATA)
        for first, second in zip(own.arrays[1:], given.arrays[1:]):
            demand(np.array_equal(first, second), f"{what} must have the pattern of its matrix")
        return given.arrays[:1]
