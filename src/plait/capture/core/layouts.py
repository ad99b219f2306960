"""How NumPy lays out new arrays, and which arrays it can reshape without copying.

Both decide whether a later `ravel` or `reshape` is a view, and so what a write through it changes.
An order lists the axes from the largest stride to the smallest; None stands for C order.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.capture.core import degenerate
from plait.capture.core.storage import Storage
from plait.capture.core.table import NotNative
from plait.capture.core.tickets import WORDS_BEFORE_STRIDES
from plait.capture.core.trace import builder
from plait.capture.core.tracers import Array
from plait.ir import maps, sizes
from plait.ir.graph import Value, size_of
from plait.ir.maps import IndexMap
from plait.ir.sizes import Shape, Size

Order = list[int] | None
_BEYOND_ANY_STEP = 2**128


def _generic(size: Size) -> int:
    """How large a step is where no axis has length 0 or 1, which is where the order of axes matters."""

    def factor(atom: sizes.Atom) -> int:
        alone = sizes.Poly({(atom,): 1})
        return max(abs(sizes.evaluate(alone, lambda symbol: symbol.hint or sizes.TYPICAL_SIZE)), 2)

    return abs(sum(n * math.prod(map(factor, atoms)) for atoms, n in sizes.terms_of(size).items()))


def _magnitudes(array: Array) -> list[int | None]:
    """Numbers that compare as the strides do; None for an axis of length 1, whose stride has no say.

    A storage's axes are in memory order, so its strides, which may be run-time values, are not needed.
    """
    storage, indices = array.storage, array.map.indices
    moves = [int(stride != 0) for stride in storage.strides]
    address = maps.dot(indices, [moved * x for moved, x in zip(moves, maps.c_strides(storage.shape))])

    def magnitude(axis: sizes.Symbol) -> int:
        total = 0
        for index, moved in zip(indices, moves):
            step = sizes.coefficient(index, axis)
            total = total * _BEYOND_ANY_STEP + (0 if step is None else moved * _generic(step))
        return total

    is_linear = all(sizes.is_linear(index, maps.PLACEHOLDERS) for index in indices)
    return [
        None
        if sizes.at_most(extent, 1)
        else magnitude(axis)
        if is_linear
        else _generic(_steps(address, array.ndim)[k])
        for k, (axis, extent) in enumerate(zip(maps.AXES, array.extents))
    ]


def is_plain(x: Any) -> bool:
    """Whether it is evidently in C order, with no axis repeated."""
    return not isinstance(x, Array) or (x.map.is_identity(x.storage.shape) and 0 not in x.storage.strides)


def _exact_magnitudes(array: Array) -> list[int | None]:
    """With None also for the axes that turn out to have length 1."""
    return [None if degenerate.is_at_most(n, 1) else x for n, x in zip(array.extents, _magnitudes(array))]


def _votes(arrays: Sequence[Array], may_stretch: bool) -> list[list[Any]]:
    """Their magnitudes. Unless the arrays are alike, it matters which axes turn out to have length 1."""
    found = [_magnitudes(x) for x in arrays]
    orders = {tuple(sorted(range(len(own)), key=lambda k: own[k] or 0)) for own in found}
    is_unanimous = arrays[0].ndim == 2 or (len(orders) == 1 and not any(0 in own for own in found))
    if is_unanimous and not may_stretch and len({x.extents for x in arrays}) == 1:
        return found
    return list(map(_exact_magnitudes, arrays))


def _sorted_by_votes(axes: Sequence[int], votes: Any) -> list[int]:
    """NumPy's insertion sort. An axis passes another if all that have a say agree that it should."""
    order: list[int] = []
    for axis in axes:
        place = len(order)
        for position in reversed(range(len(order))):
            cast = votes(axis, order[position])
            if not all(cast):
                break
            place = position if cast else place
        order.insert(place, axis)
    return order


def memory_order(operands: Sequence[Any], rank: int) -> Order:
    """That of a ufunc's result: the operands', and C where they disagree. Repeated axes have no say."""
    arrays = [x for x in operands if isinstance(x, Array) and x.ndim > 1]
    if all(map(is_plain, arrays)):
        return None
    lengths = {x.extents[-1] for x in operands if isinstance(x, Array) and x.ndim}
    votes = _votes(arrays, may_stretch=len(lengths - {1}) > 1)
    strides = [[0] * (rank - x.ndim) + [step or 0 for step in own] for x, own in zip(arrays, votes)]
    inward = _sorted_by_votes(
        range(rank)[::-1], lambda axis, other: [s[axis] < s[other] for s in strides if s[axis] and s[other]]
    )
    return inward[::-1]


def joined_order(arrays: Sequence[Array], is_copy: bool = False) -> Order:
    """That of a concatenation, and of a copy with `order="K"`. Repeated axes go innermost."""
    if arrays[0].ndim < 2 or all(map(is_plain, arrays)):
        return None
    strides = _votes(arrays, may_stretch=not is_copy)
    return _sorted_by_votes(
        range(arrays[0].ndim),
        lambda axis, other: [s[axis] > s[other] for s in strides if None not in (s[axis], s[other])],
    )


def transposed(array: Array, order: Sequence[int] | None = None) -> Array:
    return array.viewed(maps.transpose(array.extents, order or range(array.ndim)[::-1]))


def layout(order: Any, like: Any, rank: int) -> Order:
    """What an `order=` argument asks for. Without an array to follow, only C and F mean anything."""
    letter = (
        order.upper()
        if isinstance(order, str)
        else "?"
        if order is not None
        else "K"
        if like is not None
        else "C"
    )
    if letter not in (("C", "F") if like is None else ("C", "F", "A", "K")):
        raise NotNative
    if letter == "K":
        return joined_order([like], is_copy=True) if like.ndim == rank else None
    if letter == "A" and not turns_out_dense(like) and turns_out_dense(transposed(like)):
        letter = "F"
    return list(range(rank))[::-1] if letter == "F" else None


def is_contiguous(array: Array) -> bool:
    """Whether its place in its storage shows it to be in C order, without gaps."""
    wanted = maps.c_strides(array.extents)
    dense = all(
        extent == 1 or step == stride for extent, step, stride in zip(array.extents, array.steps(), wanted)
    )
    return (dense and not array.part) or 0 in array.extents


def turns_out_dense(array: Array) -> bool:
    """Like `is_contiguous`, but also if that is only so because some of the arguments' axes have length 1."""
    if is_contiguous(array):
        return True
    gaps = (step - wanted for step, wanted in zip(true_steps(array), maps.c_strides(array.extents)))
    misfits = (sizes.minimum(n - 1, sizes.maximum(gap, -gap)) for n, gap in zip(array.extents, gaps))
    return all(degenerate.is_at_most(misfit, 0) for misfit in misfits)


def _steps(address: Size, rank: int) -> Shape:
    """Measured between neighbours, since an address may be linear without its expression showing that."""
    origin: dict[sizes.Symbol, Size] = dict.fromkeys(maps.AXES[:rank], 0)
    start = sizes.substitute(address, origin)
    return tuple(sizes.substitute(address, {**origin, axis: 1}) - start for axis in origin)


class Reshaped(Storage):
    """A copy that stands for a view at some sizes. It keeps its strides, as such copies form long chains."""

    def __init__(self, contents: Value, array: Array, arrangement: IndexMap, is_view: Value) -> None:
        super().__init__(contents)
        self.link_to(array.storage, is_view, array.map.then(arrangement), array.writeable)
        self.true_strides: Shape | None = None
        self.true_strides = _true_strides(self, {})


def _listed_strides(storage: Storage) -> Shape:
    """Those of the original that a listed copy's ticket names."""
    b, place = builder(), storage.place or ()
    has_ticket, itemsize = b.apply("not_equal", place[0], b.size(0)), b.size(storage.dtype.itemsize)
    return tuple(
        size_of(b.apply("where", has_ticket, b.apply("floor_divide", theirs, itemsize), b.size(own)))
        for theirs, own in zip(place[WORDS_BEFORE_STRIDES:], storage.strides)
    )


def _true_strides(storage: Storage, known: dict[Storage, Shape]) -> Shape:
    """Those of whatever it stands for at run time: a copy in compiled code may be a view in NumPy."""
    if isinstance(storage, Reshaped) and storage.true_strides is not None:
        return storage.true_strides
    if storage not in known:
        b, strides = builder(), _listed_strides(storage) if storage.place else storage.strides
        for flag, parent, view in storage.parents():
            theirs = _steps(maps.dot(view.indices, _true_strides(parent, known)), len(strides))
            strides = tuple(
                own if own == other else size_of(b.apply("where", flag, b.size(other), b.size(own)))
                for own, other in zip(strides, theirs)
            )
        known[storage] = strides
    return known[storage]


def true_address(array: Array) -> Size:
    return maps.dot(array.map.indices, _true_strides(array.storage, {}))


def true_steps(array: Array) -> Shape:
    """The strides that it has in NumPy, in elements of its own dtype."""
    return tuple(step * (2 if array.part else 1) for step in _steps(true_address(array), array.ndim))


def _any(conditions: Sequence[Value]) -> Value:
    b = builder()
    found = b.constant(False)
    for condition in conditions:
        found = b.apply("bitwise_or", found, condition)
    return found


def is_dense(array: Array) -> Value:
    """Whether it is in C order without gaps at run time, supposing that it is not empty."""
    b = builder()
    gaps = [
        b.apply("bitwise_and", b.compare("not_equal", extent, 1), b.compare("not_equal", step, wanted))
        for extent, step, wanted in zip(array.extents, true_steps(array), maps.c_strides(array.extents))
    ]
    return b.apply("invert", _any(gaps))


def can_reshape(array: Array, shape: Shape) -> Value:
    """Whether the new shape has a boundary between axes wherever one stride does not lead on to the next."""
    b, address = builder(), true_address(array)
    place = maps.reshape(array.extents, shape).indices
    if sizes.is_linear(sizes.substitute(address, dict(zip(maps.AXES, place))), maps.PLACEHOLDERS):
        return b.constant(True)
    obstacles, wanted = [], b.size(0)
    axes = zip(array.extents, _steps(address, array.ndim), maps.c_strides(array.extents))
    for extent, step, inside in reversed(list(axes)):
        is_unit = b.compare("equal", extent, 1)
        boundaries = [b.compare("equal", inside, count) for count in (1, *maps.c_strides(shape)[:-1])]
        obstacles.append(
            b.apply("invert", _any([is_unit, b.apply("equal", b.size(step), wanted), *boundaries]))
        )
        wanted = b.apply("where", is_unit, wanted, b.size(step * extent))
    return b.apply("invert", _any(obstacles))


def miniature(array: Array, is_exact: bool = False) -> Any:
    """A small array of ones with the same order of axes, and the same repeats and gaps.

    If it `is_exact`, it also has length 1 where the array turns out to, which takes a guard.
    """
    magnitudes = _exact_magnitudes(array) if is_exact else _magnitudes(array)
    steps, strides = array.steps(), [0] * array.ndim
    shape = [1 if magnitude is None else 2 for magnitude in magnitudes]
    reach, dense = 1, sizes.product(())
    for k in sorted((k for k in range(array.ndim)[::-1] if magnitudes[k]), key=lambda k: magnitudes[k] or 0):
        step = steps[k]
        is_adjacent = step == dense
        if step is not None and magnitudes != _magnitudes(array):  # a length of 1 may be a factor of the step
            is_adjacent = degenerate.is_at_most(sizes.maximum(step - dense, dense - step), 0)
        strides[k] = reach * (1 if is_adjacent and not array.part else 2)
        reach, dense = strides[k] * shape[k], (0 if step is None else step) * array.extents[k]
    room = np.ones(reach, array.dtype)
    return np.lib.stride_tricks.as_strided(room, shape, [stride * room.itemsize for stride in strides])


def order_of(sample: Any) -> Order:
    """That of a real array."""
    if not isinstance(sample, np.ndarray) or sample.flags.c_contiguous:
        return None
    return sorted(range(sample.ndim), key=lambda k: -abs(sample.strides[k]))
