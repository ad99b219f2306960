"""The places where a Jacobian may not be zero, and colours for its columns that no row has twice.

For each colour, two passes over the program give the first and the last column of that colour that reach each
row. Where they differ, both are noted and the columns are coloured again. Once they agree everywhere, no
entry can have been missed.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from plait.capture.python.stored.following import follow
from plait.dispatch.dispatcher import Compiled, jit
from plait.dispatch.pipeline import Options

Reach = Callable[[Any, Any, Any], Any]
"""From the colours, one of them and a sign. The sign 1 labels the columns from 1 up, and -1 down to 1."""


@functools.partial(Compiled, options=Options(device="cpu"), strict=True, transform=follow)
def _greedy_colours(row_starts: Any, columns: Any, column_starts: Any, rows: Any) -> Any:
    count = len(column_starts) - 1
    colours, taken_for = np.zeros(count, np.int32), np.full(count, -1)
    for column in range(count):
        for row in rows[column_starts[column] : column_starts[column + 1]]:
            for other in columns[row_starts[row] : row_starts[row + 1]]:
                if other < column:
                    taken_for[colours[other]] = column
        while taken_for[colours[column]] == column:
            colours[column] += 1
    return colours


@jit(strict=True, device="cpu")
def _store(data: Any, places: Any, product: Any, rows: Any) -> None:
    data[places] = product[rows]


class Pattern(NamedTuple):
    colours: Any
    entries: Any
    """A CSR array, of which only the structure counts."""
    by_colour: list[tuple[Any, Any]]
    """The rows that each colour reaches, and the places of those entries in the data."""

    def filled(self, product: Callable[[Any, Any], Any], dtype: Any) -> Any:
        """`product` multiplies the Jacobian by the vector that has ones in the columns of a colour."""
        data = np.empty(self.entries.nnz, dtype)
        for colour, (rows, places) in enumerate(self.by_colour):
            _store(data, places, product(self.colours, np.float64(colour)), rows)
        return sparse.csr_array(
            (data, self.entries.indices.copy(), self.entries.indptr.copy()), self.entries.shape
        )


def _numbered(pairs: Sequence[tuple[Any, Any]], shape: tuple[int, int]) -> Any:
    rows, columns = (np.concatenate(side) for side in zip(*pairs))
    return sparse.csr_array((np.arange(1, len(rows) + 1), (rows, columns)), shape)


def find(reach: Reach, count: int, former: Pattern | None) -> Pattern:
    """`count` is that of the columns. It takes one round if the `former` colours still serve."""
    colours = former.colours if former and len(former.colours) == count else np.zeros(count, np.int32)
    known = None
    while True:
        pairs, clashes = [], []
        for colour in np.arange(colours.max(initial=0) + 1.0):
            last, first = (reach(colours, colour, np.float64(sign)) for sign in (1, -1))
            shape, rows = (len(last), count), np.flatnonzero(last > 0).astype(np.int32)
            last, first = last[rows] - 1, count - first[rows]
            pairs.append((rows, last))
            if (differs := first != last).any():
                clashes.append((rows[differs], first[differs]))
        entries = _numbered(pairs + clashes, shape)
        if not clashes:
            break
        known = entries if known is None else (known + entries).sign()
        flipped = known.tocsc()
        colours = _greedy_colours(known.indptr, known.indices, flipped.indptr, flipped.indices)
    places = np.empty(entries.nnz, entries.indptr.dtype)
    places[entries.data - 1] = np.arange(entries.nnz)
    parts = np.split(places, np.cumsum([len(rows) for rows, _ in pairs]))
    return Pattern(colours, entries.astype(bool), [(rows, part) for (rows, _), part in zip(pairs, parts)])
