"""A rank's share of a global value, and the ways of changing how a value is shared out."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from plait.ir import maps, sizes
from plait.ir.builder import Builder
from plait.ir.graph import Type, Value
from plait.ir.maps import IndexMap
from plait.ir.primitives import Callee
from plait.ir.sizes import Shape, Size
from plait.mesh.collectives import AllGather, AllReduce, AllToAll, Collective, Exchange, LargeSum, is_native
from plait.mesh.layouts import Cuts, Mesh, even_cuts
from plait.mesh.world import rank_in

_LARGEST_MERGED_BYTES = 2**18


class Split(NamedTuple):
    """An axis of an array, cut along a mesh axis. Slices leave the cuts uneven."""

    name: str
    cuts: Cuts


Splits = tuple[Split | None, ...]
Range = tuple[int, int]


@dataclass(frozen=True)
class Share:
    """Along the `pending` mesh axes, the true value is the sum of the ranks' shares."""

    value: Value
    splits: Splits
    pending: frozenset[str] = frozenset()
    is_selection: bool = False
    """Whether the pending sum only stands for a broadcast from one rank, and so must stay exact."""
    divisor: Value | None = None
    """What the pending sum is to be divided by, so that a mean is the global sum over the global count."""
    combine: str = "add"
    """What takes the place of the sum, after another kind of reduction."""

    @property
    def is_term(self) -> bool:
        """Whether a linear operation may be applied to it before the sum is made."""
        return not self.is_selection and self.divisor is None and self.combine == "add"

    @property
    def names(self) -> set[str]:
        return {split.name for split in self.splits if split}


def whole(value: Value) -> Share:
    return Share(value, (None,) * len(value.shape))


def nbytes(type: Type) -> int:
    return 0 if 0 in type.shape else sizes.estimate(*type.shape) * type.dtype.itemsize


def global_size(share: Share) -> int:
    """Not of the local value, since every rank must come to the same decision."""
    return sizes.estimate(
        *(split.cuts[-1] if split else n for n, split in zip(share.value.shape, share.splits))
    )


def is_small(share: Share) -> bool:
    """Whether a message of its own would cost more than copying it into a shared one."""
    return global_size(share) * share.value.dtype.itemsize <= _LARGEST_MERGED_BYTES


def with_axis(shape: Shape, axis: int, extent: Size) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def _overlaps(cuts: Cuts, wanted: Sequence[Range]) -> dict[tuple[int, int], Range]:
    """By (owner, user), the rows that the one has and the other wants."""
    found = (
        ((owner, user), (max(cuts[owner], low), min(cuts[owner + 1], high)))
        for user, (low, high) in enumerate(wanted)
        for owner in range(bisect.bisect_right(cuts, low) - 1, bisect.bisect_left(cuts, high))
    )
    return {pair: rows for pair, rows in sorted(found) if rows[0] < rows[1]}


class Mover:
    """Every decision here depends only on what all ranks know, so all issue the same collectives in order."""

    def __init__(self, builder: Builder, mesh: Mesh) -> None:
        self.builder, self.mesh, self.rank = builder, mesh, rank_in(mesh)

    def even(self, name: str | None, extent: Size) -> Split | None:
        """An axis whose length is known only at run time is never cut."""
        return (
            Split(name, even_cuts(extent, self.mesh.length(name)))
            if name and isinstance(extent, int)
            else None
        )

    def cut_axes(self, share: Share) -> dict[int, Split]:
        """Leaving out those that are cut into one block."""
        return {k: x for k, x in enumerate(share.splits) if x and self.mesh.length(x.name) > 1}

    def own(self, split: Split) -> Range:
        place = self.mesh.coordinate(split.name, self.rank)
        return split.cuts[place], split.cuts[place + 1]

    def local_shape(self, shape: Shape, splits: Splits) -> Shape:
        return tuple(
            self.own(split)[1] - self.own(split)[0] if split else n for n, split in zip(shape, splits)
        )

    def select(self, source: Value, view: IndexMap, *lookups: Value) -> Value:
        b = self.builder
        if 0 in view.shape:
            return b.full(view.shape, 0, source.dtype)
        return b.read(source, *lookups, map=view) if source.is_buffer else b.view(source, *lookups, map=view)

    def rows(self, source: Value, axis: int, start: int, stop: int) -> Value:
        corner = with_axis((0,) * len(source.shape), axis, start)
        return self.select(source, maps.window(corner, with_axis(source.shape, axis, stop - start)))

    def communicate(
        self, collective: Collective, inputs: Sequence[Value], types: Sequence[Type], *extents: Value
    ) -> list[Value]:
        """`extents` are those in the types that only the collective can tell."""
        assert callable(collective)
        callee = Callee(collective.kind, collective, len(extents), has_effect=True)
        outputs = [Value(type) for type in types]
        self.builder.append("call", inputs, {"callee": callee}, [*extents, *outputs])
        return outputs

    def all_reduce(self, shares: Sequence[Share]) -> list[Value]:
        """In one message. They are pending along the same mesh axes."""
        first, values = shares[0], [x.value for x in shares]
        among = tuple(x for x in self.mesh.axis_names if x in first.pending and self.mesh.length(x) > 1)
        if not among:
            return values
        details = self.mesh, among, sum(nbytes(x.type) for x in values), ""
        is_large = len(shares) == 1 and not is_small(first) and is_native(first.combine, first.value.dtype)
        collective = LargeSum(*details) if is_large else AllReduce(*details, tuple(x.combine for x in shares))
        return self.communicate(collective, values, [x.type for x in values])

    def exchange(
        self,
        name: str,
        sent: Sequence[tuple[int, Value]],
        received: Sequence[tuple[int, Type]],
        most_bytes: int,
        fallback: str = "",
        iterations: int = 1,
    ) -> list[Value]:
        """The other ranks are given by their places along the mesh axis."""
        types = [(tuple(n for n in x.shape if isinstance(n, int)), x.dtype) for _, x in received]
        partners = tuple(user for user, _ in sent), tuple(owner for owner, _ in received)
        exchange = Exchange(self.mesh, (name,), most_bytes, fallback, *partners, types, iterations=iterations)
        return self.communicate(exchange, [x for _, x in sent], [x for _, x in received])

    def gather(self, share: Share, axis: int, fallback: str) -> Share:
        value, split = share.value, share.splits[axis]
        assert split is not None
        type = Type(value.dtype, with_axis(value.shape, axis, split.cuts[-1]))
        if self.mesh.length(split.name) > 1:
            collective = AllGather(self.mesh, (split.name,), nbytes(type), fallback, axis, split.cuts)
            (value,) = self.communicate(collective, [self.select(value, maps.identity(value.shape))], [type])
        return replace(share, value=value, splits=(*share.splits[:axis], None, *share.splits[axis + 1 :]))

    def recut(self, share: Share, old_axis: int, new_axis: int, new: Split, fallback: str) -> Share:
        """Moves a cut to an axis that has none."""
        value, old = share.value, share.splits[old_axis]
        assert old is not None
        splits = tuple(
            new if k == new_axis else None if k == old_axis else x for k, x in enumerate(share.splits)
        )
        if self.mesh.length(new.name) > 1:
            shape = self.local_shape(with_axis(value.shape, old_axis, old.cuts[-1]), splits)
            cuts = (old_axis, old.cuts, new_axis, new.cuts)
            collective = AllToAll(self.mesh, (new.name,), nbytes(value.type), fallback, *cuts)
            (value,) = self.communicate(collective, [value], [Type(value.dtype, shape)])
        return replace(share, value=value, splits=splits)

    def fetch(self, source: Value, axis: int, split: Split, wanted: Sequence[Range]) -> tuple[Value, int]:
        """An array that has the rows that this rank wants, and the global position of its first row."""
        me, first_own = self.mesh.coordinate(split.name, self.rank), self.own(split)[0]
        pieces = _overlaps(split.cuts, wanted)
        if all(owner == user for owner, user in pieces):
            return source, first_own

        def type_of(count: int) -> Type:
            return Type(source.dtype, with_axis(source.shape, axis, count))

        sent, types, rows_sent = {}, {}, [0] * len(wanted)
        for (owner, user), (low, high) in pieces.items():
            if owner != user:
                rows_sent[owner] += high - low
                if owner == me:
                    sent[user] = self.rows(source, axis, low - first_own, high - first_own)
                elif user == me:
                    types[owner] = type_of(high - low)
        is_everything = all(span == (0, split.cuts[-1]) for span in wanted if span[0] < span[1])
        fallback = "each rank needs the whole axis" if is_everything else ""
        most = nbytes(type_of(max(rows_sent)))
        halos = dict(zip(types, self.exchange(split.name, [*sent.items()], [*types.items()], most, fallback)))
        if not halos:
            return source, first_own
        parts = [
            (source, first_own, span) if owner == me else (halos[owner], span[0], span)
            for (owner, user), span in pieces.items()
            if user == me
        ]
        return self._joined(parts, axis, wanted[me]), wanted[me][0]

    def _joined(self, parts: Sequence[tuple[Value, int, Range]], axis: int, rows: Range) -> Value:
        """Each part is an array, the position of its first row, and the rows to take from it.

        They are selected between, not concatenated, so nothing large is copied.
        """
        b, shape = self.builder, with_axis(parts[0][0].shape, axis, rows[1] - rows[0])
        position, joined = maps.AXES[axis].size + rows[0], None
        for array, origin, (low, high) in parts:
            from_low = sizes.maximum(position, low)
            clamped = from_low if high == rows[1] else sizes.minimum(from_low, high - 1)
            index = with_axis(maps.positions(shape), axis, clamped - origin)
            piece = self.select(array, IndexMap(shape, index, injective=False))
            has_reached = b.apply("equal", *(b.index(IndexMap(shape, (x,))) for x in (position, from_low)))
            joined = piece if joined is None else b.apply("where", has_reached, piece, joined)
        assert joined is not None
        return joined

    def arranged(self, share: Share, splits: Splits, fallback: str) -> Share:
        """The same value, cut in another way. `fallback` says why, should that take a gather."""
        if share.splits == splits:
            return share
        is_fixed = all(isinstance(n, int) for n in share.value.shape)
        targets = {want.name: (axis, want) for axis, want in enumerate(splits) if want}
        for axis, want in enumerate(splits):
            have = share.splits[axis]
            if not have or have == want or (want and want.name == have.name and is_fixed):
                continue
            if have.name in targets and not share.splits[targets[have.name][0]]:
                share = self.recut(share, axis, *targets[have.name], fallback)
            else:
                share = self.gather(share, axis, fallback)
        value = share.value
        for axis, (have, want) in enumerate(zip(share.splits, splits)):
            if want and want != have:
                value, first = (
                    self.fetch(value, axis, have, list(pairwise(want.cuts))) if have else (value, 0)
                )
                value = self.rows(value, axis, *(end - first for end in self.own(want)))
        return replace(share, value=value, splits=splits)

    def owned(self, split: Split, position: Value) -> tuple[Value, Value]:
        """Whether this rank has a position along an axis, and the nearest local position."""
        b, (low, high) = self.builder, self.own(split)
        is_mine = b.apply(
            "bitwise_and",
            b.apply("less_equal", b.size(low), position),
            b.apply("less", position, b.size(high)),
        )
        offset = b.apply("maximum", b.apply("subtract", position, b.size(low)), b.size(0))
        return is_mine, b.apply("minimum", offset, b.size(max(high - low - 1, 0)))
