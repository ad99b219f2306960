"""The caller's matrices. Their arrays are inputs of the program, and SciPy is only ever given a copy."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.sparse as sp

from plait.capture.core.objects import Foreign
from plait.capture.core.outside import surroundings
from plait.capture.core.trace import current
from plait.capture.core.tracers import Array
from plait.capture.numpy.composing import counting, demand, traced
from plait.capture.python.sparse_entry import callers_matrix
from plait.rules.common import call
from plait.rules.sparse.entries import Entries

_COMPRESSED = ("data", "indices", "indptr")
ARRAYS: dict[str, tuple[str, ...]] = {"csr": _COMPRESSED, "csc": _COMPRESSED, "bsr": _COMPRESSED}
ARRAYS |= {"coo": ("data", "row", "col"), "dia": ("data", "offsets")}
_MALFORMED = "the arrays of a sparse matrix do not fit together"


def _rebuilt(kind: Any, arrays: Any, shape: tuple[int, int]) -> Any:
    """SciPy's C code trusts the indices, so they are checked here."""
    data, *indices = map(np.array, arrays)
    is_listed = issubclass(kind, sp.coo_matrix | sp.coo_array)
    matrix = kind((data, tuple(indices)) if is_listed else (data, *indices), shape=shape)
    if hasattr(matrix, "indptr"):
        if np.any(matrix.indptr[1:] < matrix.indptr[:-1]):
            raise ValueError(_MALFORMED)
        matrix.check_format(full_check=True)
    return matrix


class Callers:
    """One of them, or its transpose."""

    def __init__(self, value: Foreign) -> None:
        self.value, self.source = value, value.source.removesuffix(".T")
        self.is_transposed = self.source != value.source
        self.original = surroundings().originals[self.source]
        self.format: str = self.original.format
        self._path = value.cause.partition(" is a ")[0]
        if self.format not in ARRAYS or len(self.field("shape")) != 2:
            value._refuse()

    def field(self, name: str) -> Any:
        return surroundings().take(
            getattr(self.original, name), f"{self.source}.{name}", f"{self._path}.{name}"
        )

    @property
    def arrays(self) -> list[Any]:
        arrays = [*map(self.field, ARRAYS[self.format])]
        if any(type(x) is not Array for x in arrays):
            self.value._refuse()
        return arrays

    @property
    def shape(self) -> tuple[Any, Any]:
        return self.field("shape")[:: -1 if self.is_transposed else 1]

    def transposed(self) -> Foreign:
        """Its source is an expression, which is evaluated only if the object is returned."""
        source, originals = self.source + ".T" * (not self.is_transposed), surroundings().originals
        if source not in originals:
            originals[source] = type(type(self.original)((1, 1)).T)((1, 1), dtype=self.original.dtype)
        return Foreign(source, self.value.cause, self.value.fix)

    def _arrays_with(self, data: Any) -> list[Any]:
        return self.arrays if data is None else [data, *self.arrays[1:]]

    def copy(self, data: Any = None) -> Any:
        """Here and below, `data` stands in for its own."""
        kind, is_transposed, given = type(self.original), self.is_transposed, self._arrays_with(data)

        def copied(arrays: Any, shape: Any) -> Any:
            return _rebuilt(kind, arrays, shape).T if is_transposed else _rebuilt(kind, arrays, shape)

        own = [getattr(self.original, name) for name in ARRAYS[self.format]]
        own[0] = own[0].astype(given[0].dtype, copy=False)
        sample = functools.cache(functools.partial(copied, own, self.original.shape))
        arguments = [tuple(given), self.field("shape")]
        return current().language.call_library(
            copied, arguments, {}, name="sparse copy", stand_in=lambda *_: sample()
        )

    def compressed(self, data: Any = None) -> tuple[Any, Any, Any]:
        data, indices, starts = self._arrays_with(data)
        count = self.field("shape")[self.format == "csc"]
        demand((starts.shape[0] == count + 1) & (indices.shape[0] == data.shape[0]), _MALFORMED)
        return data, indices, starts[: count + 1]

    def listed(self, data: Any = None) -> tuple[Any, Any, Any]:
        """The row, the column and the value of each entry. The positions have not been checked."""
        if self.format == "coo":
            values, rows, columns = self._arrays_with(data)
            demand((rows.shape[0] == values.shape[0]) & (columns.shape[0] == values.shape[0]), _MALFORMED)
        elif self.format == "dia":
            (data, offsets), (height, width) = self._arrays_with(data), self.field("shape")
            columns = counting(data.extents, 1)
            rows = columns - offsets[:, None]
            is_inside = (rows >= 0) & (rows < height) & (columns < width)
            rows, columns, values = rows[is_inside], columns[is_inside], data[is_inside]
        else:
            values, columns, starts = self.compressed(data)
            rows = np.repeat(traced(call(np.arange, starts.shape[0] - 1)), starts[1:] - starts[:-1])
            demand((starts[0] == 0) & (rows.shape[0] <= values.shape[0]), _MALFORMED)
            columns, values = columns[: rows.shape[0]], values[: rows.shape[0]]
        return (
            (columns, rows, values)
            if self.is_transposed != (self.format == "csc")
            else (rows, columns, values)
        )

    def entries(self) -> Entries:
        return Entries.read(self.copy()) if self.format == "bsr" else Entries.of(*self.listed(), self.shape)


def is_callers(value: Any) -> bool:
    return callers_matrix(value) is not None
