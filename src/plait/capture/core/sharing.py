"""At run time, makes arrays that are given out share memory as their originals did. See `tickets.py`."""

from __future__ import annotations

import collections
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.runtime.gpu.arrays import Resident


def _view_at(base: Any, dtype: Any, start: int, shape: Sequence[int], strides: Sequence[int]) -> Any:
    """`start` counts bytes from the base's first element."""
    if isinstance(base, Resident):
        return base.viewed(_view_at(base.shadow, dtype, start, shape, strides))
    if base.flags.forc and base.size and 0 not in shape:  # this is several times quicker
        return np.ndarray(shape, dtype, base, start, strides)
    first = np.asarray(base if base.dtype == dtype else base.real)
    return np.lib.stride_tricks.as_strided(first, (2, *shape), (start, *strides))[1, ...]


def strided_view(base: Any, start: tuple[int, ...], shape: tuple[int, ...], steps: tuple[int, ...]) -> Any:
    """`start` is an index of the base, and `steps` count elements."""
    offset = sum(map(operator.mul, start, _layout(base).strides))
    return _view_at(base, base.dtype, offset, shape, [step * base.itemsize for step in steps])


def itself_or(array: Any, view: Any) -> Any:
    """A view of all of an argument that leaves a branch or a loop is taken to be that argument."""
    ours, theirs = _layout(view), _layout(array)
    is_whole = (ours.shape, ours.strides, ours.dtype) == (theirs.shape, theirs.strides, theirs.dtype)
    return array if is_whole else view


def read_only(array: Any) -> Any:
    if array.flags.writeable:
        array = array.view()
        array.flags.writeable = False
    return array


def _layout(array: Any) -> Any:
    return array.shadow if isinstance(array, Resident) else array


def _empty_beside(array: Any, size: int) -> Any:
    block = np.empty(size, np.uint8)
    return type(array).upload(array.block.device, block) if isinstance(array, Resident) else block


class Sharing:
    def __init__(self, blocks: dict[int, tuple[Any, Any]], *tickets: Any) -> None:
        """A block is given in the order of its memory, and as the caller has it."""
        self._given = blocks
        self._blocks = {ticket: base for ticket, (base, _) in blocks.items()}
        self._made: dict[Any, Any] = {}
        counts = collections.Counter(itertools.chain.from_iterable(x.ravel().tolist() for x in tickets))
        self.wanted = {ticket for ticket, count in counts.items() if count > 1 and ticket} | blocks.keys()
        """A copy with any other ticket can stay as it is."""

    def __call__(self, copy: Any, ticket: int, size: int, start: int, *strides: int) -> Any:
        key = ticket, start, strides, copy.shape, copy.dtype, size < 0
        if key not in self._made:
            array = self._array(copy, ticket, max(size, ~size), start, strides)
            self._made[key] = read_only(array) if size < 0 and isinstance(array, np.ndarray) else array
        return self._made[key]

    def _array(self, copy: Any, ticket: int, size: int, start: int, strides: tuple[int, ...]) -> Any:
        own = _layout(copy)
        if ticket not in self._blocks:
            if own.flags.forc and (own.nbytes, start, own.strides) == (size, 0, strides):
                return self._blocks.setdefault(ticket, copy)
            self._blocks[ticket] = _empty_beside(copy, size)
        if not own.size:
            return copy
        view = _view_at(self._blocks[ticket], own.dtype, start, own.shape, strides)
        if ticket in self._given:
            return view if start else itself_or(self._given[ticket][1], view)
        view[...] = copy
        return view
