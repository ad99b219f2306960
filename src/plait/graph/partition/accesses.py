"""Views, reads and writes of cut arrays. Shifted slices exchange halos; an index goes to its owner."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from plait.graph.partition.shares import Mover, Range, Share, Split, Splits, whole, with_axis
from plait.ir import maps, sizes
from plait.ir.builder import Builder
from plait.ir.dtypes import DType
from plait.ir.graph import Value, size_of
from plait.ir.maps import IndexMap
from plait.ir.sizes import Size, Symbol

Alignment = tuple[int, int] | None
"""(length, offset): an axis had best be cut as the window at that offset of an evenly cut axis."""


def axes_in(index: Size) -> list[int]:
    return [k for k, axis in enumerate(maps.AXES) if axis in sizes.symbols(index)]


def follows_axes(index: Size) -> bool:
    """Whether it depends on the position in the view, and on nothing else."""
    return bool(sizes.symbols(index)) and sizes.symbols(index) <= set(maps.AXES)


def stepped(index: Size) -> tuple[int, int, int] | None:
    """`(axis, start, step)` if the index is that of a forward slice with constant bounds."""
    if not follows_axes(index):
        return None
    axis = axes_in(index)[0]
    step = sizes.coefficient(index, maps.AXES[axis])
    start = index - step * maps.AXES[axis].size if isinstance(step, int) else None
    return (axis, start, step) if isinstance(step, int) and isinstance(start, int) and step > 0 else None


def sliced(split: Split, start: int, step: int, extent: int) -> Split:
    """The cuts that leave each element of a slice where it is."""
    inner = (min(max(-((start - cut) // step), 0), extent) for cut in split.cuts[:-1])
    return Split(split.name, (*inner, extent))


def localised(mover: Mover, view: IndexMap, splits: Splits) -> IndexMap:
    shift = {axis: axis.size + mover.own(split)[0] for axis, split in zip(maps.AXES, splits) if split}
    return IndexMap(
        mover.local_shape(view.shape, splits), sizes.substitute_all(view.indices, shift), view.injective
    )


def _needed(index: Size, view: IndexMap, axis: int, split: Split, extent: int) -> list[Range]:
    """For each block of the view's axis, the range of the base's axis that it refers to."""
    ranges = []
    for low, high in pairwise(split.cuts):
        box = [
            Symbol(low, high - 1).size if k == axis else Symbol(0, n - 1).size
            for k, n in enumerate(view.shape)
        ]
        first, last = sizes.interval(sizes.substitute(index, dict(zip(maps.AXES, box))))
        ranges.append((max(first, 0), min(last + 1, extent)) if low < high else (0, 0))
    return ranges


def _result_splits(
    mover: Mover, base: Share, view: IndexMap, wishes: Sequence[Alignment]
) -> dict[int, tuple[int, Split]]:
    """For each cut axis of the base that the view runs along, which axis of the view is cut, and how."""
    chosen: dict[int, tuple[int, Split]] = {}
    for position, (index, split) in enumerate(zip(view.indices, base.splits)):
        if split is None or not follows_axes(index):
            continue
        axis, slicing = axes_in(index)[0], stepped(index)
        extent, wish = view.shape[axis], wishes[axis]
        if not isinstance(extent, int) or any(axis == taken for taken, _ in chosen.values()):
            continue
        even = mover.even(split.name, wish[0] if wish else extent)
        assert even is not None
        natural = sliced(split, *slicing[1:], extent) if slicing else None
        if all(isinstance(n, int) for n in base.value.shape):
            chosen[position] = axis, sliced(even, wish[1], 1, extent) if wish else natural or even
        elif natural:
            chosen[position] = axis, natural
    return chosen


def picked_axes(base: Share, view: IndexMap) -> tuple[int, ...]:
    """The cut axes that the view does not run along, so that each element has to come from its owner."""
    pairs = enumerate(zip(view.indices, base.splits))
    return tuple(k for k, (index, split) in pairs if split and not axes_in(index))


def select(
    mover: Mover, base: Share, view: IndexMap, lookups: Sequence[Share], wishes: Sequence[Alignment]
) -> Share:
    """A view of a value, or a read of a buffer."""
    b, chosen = mover.builder, _result_splits(mover, base, view, wishes)
    by_owner = picked_axes(base, view)
    for position, split in enumerate(base.splits):
        if split and position not in chosen and position not in by_owner:
            base = mover.gather(base, position, "this view of a sharded axis has no rule")
    splits: list[Split | None] = [dict(chosen.values()).get(axis) for axis in range(len(view.shape))]
    for axis, split in (pair for lookup in lookups for pair in enumerate(lookup.splits)):
        if split and not splits[axis] and split.name not in base.names | {x.name for x in splits if x}:
            splits[axis] = split
    positions = [
        mover.arranged(lookup, tuple(splits), "an index array is cut in another way").value
        for lookup in lookups
    ]
    local, source = localised(mover, view, tuple(splits)), base.value
    indices, is_mine = list(local.indices), b.constant(True)
    for position, (axis, split) in chosen.items():
        have = base.splits[position]
        assert have is not None
        source, first = mover.fetch(
            source, position, have, _needed(view.indices[position], view, axis, split, have.cuts[-1])
        )
        indices[position] -= first
    pending = set(base.pending)
    for position in by_owner:  # the others supply zeros, and the sum is left pending
        have = base.splits[position]
        assert have is not None
        owns, place = mover.owned(have, _evaluated(mover, indices[position], positions))
        is_mine, pending = b.apply("bitwise_and", is_mine, owns), pending | {have.name}
        indices[position] = _as_index(place, positions)
    value = b.broadcast(neutral(mover, "add", source.dtype), local.shape)
    if 0 not in source.shape:
        own = IndexMap(local.shape, tuple(indices), view.injective and not by_owner)
        value = b.apply("where", is_mine, mover.select(source, own, *positions), value)
    return Share(value, tuple(splits), frozenset(pending), is_selection=bool(by_owner))


def neutral(mover: Mover, combine: str | None, dtype: DType) -> Value:
    """The zero that can be added or subtracted without changing even the sign of another zero."""
    zero = complex(-0.0, -0.0) if dtype.kind == "c" else -0.0
    return mover.builder.constant(zero if combine == "add" else 0, dtype)


def _evaluated(mover: Mover, index: Size, lookups: Sequence[Value]) -> Value:
    """An index that does not follow the view's axes, as a scalar or as an array."""
    return mover.builder.arithmetic(index, dict(zip(maps.LOOKUPS, lookups)))


def _as_index(place: Value, lookups: list[Value]) -> Size:
    if not place.shape:
        return size_of(place)
    lookups.append(place)
    return maps.LOOKUPS[len(lookups) - 1].size


def written_splits(buffer: Share, view: IndexMap) -> Splits | None:
    """How a value must be cut for each rank to write its own part; None if no way will do."""
    splits: list[Split | None] = [None] * len(view.shape)
    for index, split in zip(view.indices, buffer.splits):
        if split and (slicing := stepped(index)):
            axis, extent = slicing[0], view.shape[slicing[0]]
            if splits[axis] or not isinstance(extent, int):
                return None
            splits[axis] = sliced(split, *slicing[1:], extent)
        elif split and axes_in(index):
            return None
    return tuple(splits)


def whole_copy(mover: Mover, buffer: Share, fallback: str) -> Share:
    """A new buffer that holds, on every rank, all of one that is cut."""
    b = mover.builder
    contents = mover.arranged(
        replace(buffer, value=b.read(buffer.value)), (None,) * len(buffer.splits), fallback
    )
    return whole(b.buffer(contents.value))


def write_back(mover: Mover, buffer: Share, copy: Share) -> None:
    contents = whole(mover.builder.read(copy.value))
    mover.builder.write(buffer.value, mover.arranged(contents, buffer.splits, "").value)


def write(
    mover: Mover, buffer: Share, stored: Share, view: IndexMap, lookups: Sequence[Share], combine: str | None
) -> None:
    b, splits = mover.builder, written_splits(buffer, view)
    if splits is None:
        copy = whole_copy(mover, buffer, "this write to a sharded axis has no rule")
        write(mover, copy, stored, view, lookups, combine)
        write_back(mover, buffer, copy)
        return
    why = "it is written to an array that is cut in another way"
    value = mover.arranged(stored, splits, why).value if stored.splits else stored.value
    positions = [mover.arranged(lookup, splits, why).value for lookup in lookups]
    local = localised(mover, view, splits)
    if 0 in local.shape or 0 in buffer.value.shape:
        return
    indices, applies = local.indices, b.constant(True)
    for position, split in enumerate(buffer.splits):
        if split and stepped(view.indices[position]):
            indices = with_axis(indices, position, indices[position] - mover.own(split)[0])
        elif split:
            owns, place = mover.owned(split, _evaluated(mover, indices[position], positions))
            indices = with_axis(indices, position, _as_index(place, positions))
            if owns.shape and combine in ("add", "subtract"):
                value = b.apply("where", owns, value, neutral(mover, combine, value.dtype))
            else:
                applies = b.apply("bitwise_and", applies, owns)
    own = IndexMap(local.shape, indices, view.injective and len(positions) == len(lookups))

    def store() -> list[Value]:
        b.write(buffer.value, value, *positions, map=own, combine=combine)
        return []

    if applies.shape:
        axes = sorted(varying_axes(positions[: len(lookups)]))
        _write_where(b, applies, axes, buffer.value, [value, *positions], own, combine)
    else:
        b.branch(applies, store, list)


def varying_axes(lookups: Sequence[Value]) -> set[int]:
    """Those along which one of them is not a broadcast."""
    found: set[int] = set()
    for lookup in lookups:
        view = lookup.made_by("view")
        unused = view.map.unused_axes() if view and len(view.inputs) == 1 else ()
        found.update(k for k in range(len(lookup.shape)) if k not in unused)
    return found


def _write_where(
    b: Builder,
    applies: Value,
    axes: Sequence[int],
    buffer: Value,
    operands: Sequence[Value],
    view: IndexMap,
    combine: str | None,
) -> None:
    """A write that skips some places. There is a loop for each of the axes along which `applies` changes."""

    def nest(chosen: dict[int, Size]) -> list[Value]:
        if len(chosen) < len(axes):
            axis = axes[len(chosen)]
            return b.loop(view.shape[axis], [], lambda number, _: nest(chosen | {axis: number.size}))
        rank = len(view.shape)
        rest = [k for k in range(rank) if k not in chosen]
        indices = (chosen[k] if k in chosen else maps.AXES[rest.index(k)].size for k in range(rank))
        row = IndexMap(tuple(view.shape[k] for k in rest), tuple(indices))

        def store() -> list[Value]:
            value, *lookups = (b.view(x, map=row) if x.shape else x for x in operands)
            if row.shape:
                b.write(buffer, value, *lookups, map=view.then(row), combine=combine)
            else:
                place = view.at(row.indices, [size_of(x) for x in lookups])
                b.write(buffer, value, map=IndexMap((), place), combine=combine)
            return []

        return b.branch(b.view(applies, map=IndexMap((), row.at([0] * len(rest)))), store, list)

    nest({})
