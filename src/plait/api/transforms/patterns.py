"""The places where a Jacobian may not be zero, and the few products that give its numbers.

A pass takes the columns of one colour, which no row has twice. For each colour, two passes on labels give the
first and the last column that reach each row. Where they differ, both are noted and the columns are coloured
again. Once they agree everywhere, no entry can have been missed.

A row needs as many colours as it has entries. So crowded rows are left to reverse mode, which does the same
with the transpose, unless they have columns in common that are as crowded.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from plait.api.transforms.sparse_jacobians import CROWDED
from plait.capture.core.tracers import new_array
from plait.capture.numpy.composing import picked
from plait.capture.python.stored.following import follow
from plait.dispatch.dispatcher import Compiled
from plait.dispatch.pipeline import Options

Reach = Callable[[Any, Any, Any], Any]
"""From the colours, one of them and a sign. The sign 1 labels the columns from 1 up, and -1 down to 1."""
Products = Callable[[Any, Any, Any, Any], Any]
"""From the colours, the first that is wanted, how many are, and their length: the products, end to end."""
_UNUSED = -1
_WORTH_SPREADING = 8
_SMALLEST_STACK = 2**16


def _native(transform: Callable[..., Any]) -> Callable[[Any], Any]:
    return functools.partial(Compiled, options=Options(device="cpu"), strict=True, transform=transform)


@_native(follow)
def _greedy_colours(row_starts: Any, columns: Any, column_starts: Any, rows: Any, colours: Any) -> None:
    """Each column takes the first colour that is free, from the one that it has."""
    taken_for = np.full(2 * len(colours), -1)
    for column in range(len(colours)):
        for row in rows[column_starts[column] : column_starts[column + 1]]:
            for other in columns[row_starts[row] : row_starts[row + 1]]:
                if other >= column:
                    break
                taken_for[colours[other]] = column
        while taken_for[colours[column]] == column:
            colours[column] += 1


@_native(lambda function, *args: function(*args))
def _gathered(stack: Any, places: Any, *copied: Any) -> Any:
    """Native results come from memory that was in use before, which the system need not clear."""
    return new_array(picked(stack.value, places.astype(np.int64).value)), *(x.copy() for x in copied)


def _colouring(entries: Any, spread: int = 1) -> Any:
    """`spread` colours are used even where fewer would do."""
    flipped, colours = entries.tocsc(), np.arange(entries.shape[1], dtype=np.int32) % spread
    _greedy_colours(entries.indptr, entries.indices, flipped.indptr, flipped.indices, colours)
    return colours


def _without(entries: Any, is_left_out: Any) -> Any:
    if not is_left_out.any():
        return entries
    kept = entries.copy()
    kept.data = np.repeat(~is_left_out, np.diff(kept.indptr))
    kept.eliminate_zeros()
    return kept


class _Search:
    """In reverse mode, its rows are the Jacobian's columns."""

    def __init__(self, reach: Reach, colours: Any) -> None:
        self._reach, self._is_unused = reach, colours == _UNUSED
        self.known: Any = None
        self._probe(colours)

    def _probe(self, colours: Any) -> None:
        pairs, clashes, count = [], [], len(colours)
        for colour in np.arange(colours.max(initial=0) + 1.0):
            last, first = (self._reach(colours, colour, np.float64(sign)) for sign in (1, -1))
            shape, rows = (len(last), count), np.flatnonzero(last > 0).astype(np.int32)
            last, first = last[rows] - 1, count - first[rows]
            clashes.append(rows[differs := first != last])
            pairs += [(rows, last), (clashes[-1], first[differs])]
        rows, columns = map(np.concatenate, zip(*pairs))
        found = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape)
        self.known = found if self.known is None else self.known + found
        self._unsure = np.concatenate(clashes)

    def crowded_rows(self, most: int, gives_up: bool = False) -> Any:
        """Those with more than `most` entries. The others become known, unless it gives up at one."""
        while True:
            counts = np.diff(self.known.indptr)
            is_crowded, unsure = counts > most, counts[self._unsure]
            longest = int(unsure.max(where=unsure <= most, initial=0))
            if not longest or (gives_up and is_crowded.any()):
                return is_crowded
            # With the fewest colours, a round would find only two more entries of a long row.
            spread = min(2 * longest, most) | 1 if longest >= _WORTH_SPREADING else 1
            colours = _colouring(_without(self.known, is_crowded), spread)
            self._probe(np.where(self._is_unused, _UNUSED, colours))


class _Batch(NamedTuple):
    """Products that are held at once, and where their entries are among them."""

    is_reverse: bool
    colours: Any
    first: int
    turns: int
    length: int
    places: Any

    def stack(self, products: Sequence[Products]) -> Any:
        return products[self.is_reverse](self.colours, *map(np.int64, (self.first, self.turns, self.length)))


def _batches(entries: Any, colours: Any, is_reverse: bool) -> Iterator[tuple[_Batch, Any, Any]]:
    """With the rows and columns that each gives. A stack is at most a few times the entries."""
    length, total = entries.shape[0], int(colours.max(initial=0)) + 1
    each = max((3 * entries.nnz + _SMALLEST_STACK) // max(length, 1), 1)
    rows, own = entries.tocoo(copy=False).row, colours[entries.indices]
    parts: Sequence[Any] = [slice(None)]
    if total > each:
        order = np.argsort(own, kind="stable")
        parts = np.split(order, np.searchsorted(own[order], np.arange(each, total, each)))
    for first, part in zip(range(0, total, each), parts):
        count = min(each, total - first)
        places = (own[part] - first).astype(np.int32 if count * length < 2**31 else np.int64) * length
        batch = _Batch(is_reverse, colours, first, count, length, places + rows[part])
        pair = rows[part], entries.indices[part]
        yield batch, pair[is_reverse], pair[not is_reverse]


class Pattern:
    def __init__(self, forward: Any, reverse: Any) -> None:
        """The entries that each mode gives, or None. Those of reverse mode are transposed."""
        self.colours = None if forward is None else _colouring(forward)
        found = [] if forward is None else [*_batches(forward, self.colours, False)]
        self._entries, self._order = forward, None
        if reverse is not None:
            is_used = np.bincount(reverse.indices, minlength=reverse.shape[1]) > 0
            found += _batches(reverse, np.where(is_used, _colouring(reverse), _UNUSED), True)
        self.batches, rows, columns = zip(*found)
        if len(found) > 1 or forward is None:
            places = np.concatenate(rows), np.concatenate(columns)
            shape = forward.shape if reverse is None else reverse.shape[::-1]
            self._entries = sparse.csr_array((np.arange(len(places[0])), places), shape)
            self._order = self._entries.data

    def filled(self, products: Sequence[Products], dtype: Any) -> Any:
        """`products` has those of forward mode, and those of reverse mode."""
        if self._order is None:
            numbers, places = self.batches[0].stack(products), self.batches[0].places
        else:
            parts = [_gathered(x.stack(products), x.places)[0] for x in self.batches]
            numbers, places = np.concatenate(parts, dtype=dtype), self._order
        entries = self._entries
        return sparse.csr_array(_gathered(numbers, places, entries.indices, entries.indptr), entries.shape)


def _of_rows(reverse: Reach, is_wanted: Any) -> _Search:
    return _Search(reverse, np.where(is_wanted, 0, _UNUSED).astype(np.int32))


def find(forward: Reach, reverse: Reach | None, count: int, former: Pattern | None) -> Pattern:
    """`count` is that of the columns. It takes one round if the `former` colours still serve."""
    colours = former.colours if former else None
    search = _Search(
        forward, np.zeros(count, np.int32) if colours is None or len(colours) != count else colours
    )
    most = CROWDED if reverse else count
    while (is_crowded := search.crowded_rows(most)).any():
        assert reverse
        other = _of_rows(reverse, is_crowded)
        if not other.crowded_rows(most, gives_up=True).any():
            return Pattern(_without(search.known, is_crowded), other.known)
        most *= 8
    return Pattern(search.known, None)


def find_in_reverse(reverse: Reach, count: int) -> Pattern:
    """`count` is that of the rows."""
    search = _of_rows(reverse, np.ones(count, bool))
    search.crowded_rows(count)
    return Pattern(None, search.known)
