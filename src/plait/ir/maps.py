"""Index maps: the one description of slices, transposes, broadcasts, reshapes, gathers and scatters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from plait.ir import memos, sizes
from plait.ir.sizes import Shape, Size, Symbol

MAX_RANK = 64
AXES = tuple(Symbol(lower=0) for _ in range(MAX_RANK))
"""In a map's indices, `AXES[k]` is the position along axis `k` of the view."""
LOOKUPS = tuple(Symbol() for _ in range(MAX_RANK))
"""In a map's indices, `LOOKUPS[k]` is the element, at that same position, of index array `k`."""
PLACEHOLDERS = frozenset(AXES + LOOKUPS)
_POSITIONS = tuple(axis.size for axis in AXES)
WIDEST_EDGE = 8
"""So many elements at the end of an axis can be dealt with apart from the rest."""


def positions(shape: Shape) -> Shape:
    return tuple([0 if extent == 1 else position for position, extent in zip(_POSITIONS, shape)])


def c_strides(shape: Shape) -> Shape:
    return tuple([sizes.product(shape[axis + 1 :]) for axis in range(len(shape))])


def dot(index: Sequence[Size], strides: Sequence[Size]) -> Size:
    return sizes.dot(index, strides)


def flatten(index: Sequence[Size], shape: Shape) -> Size:
    return dot(index, c_strides(shape))


def unflatten(flat: Size, shape: Shape) -> Shape:
    index: list[Size] = []
    outer: Size = 0
    for extent, stride in zip(shape, c_strides(shape)):
        quotient = outer if extent == 1 else sizes.floor_divide(flat, stride)
        index.append(quotient - outer * extent)
        outer = quotient
    return tuple(index)


@dataclass(frozen=True)
class IndexMap:
    """For each position in `shape`, the element of a base array that it stands for."""

    shape: Shape
    indices: Shape
    injective: bool = True
    """Whether distinct positions are known to give distinct elements."""

    def __post_init__(self) -> None:
        if 1 in self.shape:
            unit_axes = {axis: 0 for axis, extent in zip(AXES, self.shape) if extent == 1}
            object.__setattr__(self, "indices", sizes.substitute_all(self.indices, unit_axes))

    def at(self, index: Sequence[Size], lookups: Sequence[Size] = ()) -> Shape:
        values = dict(zip(AXES, index))
        values.update(zip(LOOKUPS, lookups))
        return sizes.substitute_all(self.indices, values)

    def then(self, outer: IndexMap) -> IndexMap:
        """The view `outer` of this view."""
        return IndexMap(outer.shape, self.at(outer.indices), self.injective and outer.injective)

    def is_identity(self, base: Shape) -> bool:
        return self.shape == base and self.indices == positions(base)

    def covers(self, base: Shape) -> bool:
        """Whether every element of the base is viewed exactly once."""
        return self.injective and sizes.product(self.shape) == sizes.product(base)

    def substitute(self, values: Mapping[Symbol, Size]) -> IndexMap:
        shape, indices = sizes.substitute_all(self.shape, values), sizes.substitute_all(self.indices, values)
        return IndexMap(shape, indices, self.injective)

    def symbols(self) -> frozenset[Symbol]:
        return sizes.all_symbols(self.shape + self.indices) - PLACEHOLDERS

    def mentions(self) -> int:
        """The factor by which the expression for a position may grow in passing through this map."""
        if all(sizes.is_linear(index, PLACEHOLDERS) for index in self.indices):
            return 1
        axes = AXES[: len(self.shape)]
        return max([1, *(sum(sizes.mentions(index, axis) for index in self.indices) for axis in axes)])

    def unused_axes(self) -> tuple[int, ...]:
        """The broadcast axes, if the map has no lookups."""
        used = sizes.all_symbols(self.indices)
        return tuple(k for k, extent in enumerate(self.shape) if AXES[k] not in used and extent != 1)

    def separates(self, axis: int) -> bool:
        """Whether positions that differ along `axis` always give different elements."""
        if self.injective or self.shape[axis] == 1:
            return True
        for index in self.indices:
            if sizes.symbols(index) & PLACEHOLDERS == {AXES[axis]}:
                step = sizes.coefficient(index, AXES[axis])
                if step is not None and sizes.differ(step, 0):
                    return True
        return False

    def inverse(self, base: Shape) -> IndexMap | None:
        """The map back from the base, for a transpose, a flip or a reshape."""
        if not self.covers(base):
            return None
        if flatten(self.indices, base) == flatten(positions(self.shape), self.shape):
            return reshape(self.shape, base)
        back: list[Size] = [0] * len(self.shape)
        for position, index in zip(positions(base), self.indices):
            axes = sizes.symbols(index) & PLACEHOLDERS
            if not axes:
                continue
            axis = min(axes, key=sizes.age)
            step = sizes.coefficient(index, axis)
            if len(axes) > 1 or step is None or step not in (1, -1):
                return None
            back[AXES.index(axis)] = (position - (index - step * axis.size)) * step
        return IndexMap(base, tuple(back))


def identity(shape: Shape) -> IndexMap:
    return IndexMap(shape, positions(shape))


def transpose(shape: Shape, order: Sequence[int]) -> IndexMap:
    return IndexMap(
        tuple(shape[k] for k in order), tuple(AXES[order.index(k)].size for k in range(len(shape)))
    )


def reshape(shape: Shape, new: Shape) -> IndexMap:
    """Axes are matched in runs of equal size, so that only an axis that is really split needs a division."""
    is_fixed = all(type(extent) is int for extent in (*shape, *new))
    return _fixed_reshape(tuple(shape), tuple(new)) if is_fixed else _reshape(shape, new)


def _reshape(shape: Shape, new: Shape) -> IndexMap:
    if len(shape) > 1 and len(new) > 1 and shape[-1] == new[-1]:
        return IndexMap(new, (*reshape(shape[:-1], new[:-1]).indices, AXES[len(new) - 1].size))
    indices: list[Size] = []
    start = new_start = 0
    place = positions(new)
    for stop in range(1, len(shape) + 1):
        count = sizes.product(shape[start:stop])
        ends = (end for end in range(new_start, len(new) + 1) if sizes.product(new[new_start:end]) == count)
        new_stop = len(new) if stop == len(shape) else next(ends, None)
        if new_stop is not None:
            flat = flatten(place[new_start:new_stop], new[new_start:new_stop])
            indices += unflatten(flat, shape[start:stop])
            start, new_start = stop, new_stop
    return IndexMap(new, tuple(indices))


_fixed_reshape = memos.latest(1024)(_reshape)


def spread(shape: Shape, axes: Sequence[int]) -> IndexMap:
    """A broadcast to `shape` of a base whose axes become `axes`."""
    repeats = any(extent != 1 for k, extent in enumerate(shape) if k not in axes)
    return IndexMap(shape, tuple(AXES[k].size for k in axes), not repeats)


def window(starts: Sequence[Size], shape: Shape) -> IndexMap:
    """The block of this shape whose corner is at `starts`."""
    return IndexMap(shape, tuple(start + axis.size for start, axis in zip(starts, AXES)))


def row(shape: Shape, index: Size) -> IndexMap:
    """`base[index]`."""
    return IndexMap(shape[1:], (index, *positions(shape[1:])))


def packed(offset: Size, shape: Shape) -> IndexMap:
    """An array of this shape, stored from `offset` on in a one-dimensional base."""
    return IndexMap(shape, (offset + flatten(positions(shape), shape),))


def is_interior(view: IndexMap, base: Shape) -> bool:
    """Whether it is a window that lacks only narrow edges of the base."""
    corner = view.at([0] * len(view.shape))
    if len(view.shape) != len(base) or not base or view.indices != window(corner, view.shape).indices:
        return False
    margins = [*corner, *(n - m - start for n, m, start in zip(base, view.shape, corner))]
    return all(x in range(WIDEST_EDGE + 1) for x in margins)


def disjoint(first: IndexMap, second: IndexMap) -> bool:
    """Whether two views of one base provably share no element."""

    def anywhere(view: IndexMap) -> Shape:
        return view.at([Symbol(0, extent - 1).size for extent in view.shape])

    return any(
        not sizes.all_symbols((a, b)) & PLACEHOLDERS and sizes.differ(a, b)
        for a, b in zip(anywhere(first), anywhere(second))
    )
