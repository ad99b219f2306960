"""A rank's share of a global value, and the ways of changing how a value is shared out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from plait.ir import maps, sizes
from plait.ir.builder import Builder
from plait.ir.graph import Type, Value
from plait.ir.maps import IndexMap
from plait.ir.primitives import Callee
from plait.ir.sizes import Shape, Size
from plait.sharding.collectives import AllGather, AllReduce, Collective, Exchange
from plait.sharding.layouts import Cuts, Mesh, even_cuts
from plait.sharding.world import rank_in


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

    @property
    def names(self) -> set[str]:
        return {split.name for split in self.splits if split}


def whole(value: Value) -> Share:
    return Share(value, (None,) * len(value.shape))


def nbytes(type: Type) -> int:
    return 0 if 0 in type.shape else sizes.estimate(*type.shape) * type.dtype.itemsize


def with_axis(shape: Shape, axis: int, extent: Size) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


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
        self, collective: Collective, inputs: Sequence[Value], types: Sequence[Type]
    ) -> list[Value]:
        assert callable(collective)
        callee = Callee(collective.kind, collective, has_effect=True)
        return self.builder.append(
            "call", inputs, {"callee": callee}, [Value(type) for type in types]
        ).outputs

    def all_reduce(self, values: Sequence[Value], names: frozenset[str], combine: str) -> list[Value]:
        among = tuple(name for name in self.mesh.axis_names if name in names and self.mesh.length(name) > 1)
        if not among:
            return list(values)
        collective = AllReduce(self.mesh, among, sum(nbytes(x.type) for x in values), "", combine)
        return self.communicate(collective, values, [x.type for x in values])

    def gather(self, share: Share, axis: int, fallback: str) -> Share:
        value, split = share.value, share.splits[axis]
        assert split is not None
        type = Type(value.dtype, with_axis(value.shape, axis, split.cuts[-1]))
        if self.mesh.length(split.name) > 1:
            collective = AllGather(self.mesh, (split.name,), nbytes(type), fallback, axis, split.cuts)
            (value,) = self.communicate(collective, [self.select(value, maps.identity(value.shape))], [type])
        return replace(share, value=value, splits=(*share.splits[:axis], None, *share.splits[axis + 1 :]))

    def fetch(self, source: Value, axis: int, split: Split, wanted: Sequence[Range]) -> tuple[Value, int]:
        """An array that has the rows that this rank wants, and the global position of its first row.

        Rows of other ranks arrive as halos. They are selected between, not joined, so nothing large is copied.
        """
        b, cuts, me = self.builder, split.cuts, self.mesh.coordinate(split.name, self.rank)
        places = range(len(wanted))
        overlaps = {
            (i, j): (max(cuts[i], wanted[j][0]), min(cuts[i + 1], wanted[j][1]))
            for i in places
            for j in places
        }
        pieces = {pair: (low, high) for pair, (low, high) in overlaps.items() if low < high}
        if all(owner == user for owner, user in pieces):
            return source, cuts[me]
        sent = {
            j: self.rows(source, axis, *(x - cuts[me] for x in span))
            for (i, j), span in pieces.items()
            if i == me != j
        }
        types = {
            i: Type(source.dtype, with_axis(source.shape, axis, high - low))
            for (i, j), (low, high) in pieces.items()
            if j == me != i
        }
        shapes = [tuple(n for n in type.shape if isinstance(n, int)) for type in types.values()]
        is_everything = all(span == (0, cuts[-1]) for span in wanted)
        fallback = "each rank needs the whole axis" if is_everything else ""
        most = max(sum(high - low for (i, j), (low, high) in pieces.items() if i == k != j) for k in places)
        total = nbytes(Type(source.dtype, with_axis(source.shape, axis, most)))
        exchange = Exchange(
            self.mesh, (split.name,), total, fallback, tuple(sent), tuple(types), shapes, source.dtype
        )
        arrays = dict(zip(types, self.communicate(exchange, list(sent.values()), list(types.values()))))
        if not arrays:
            return source, cuts[me]
        first, shape = wanted[me][0], with_axis(source.shape, axis, wanted[me][1] - wanted[me][0])
        joined = None
        for owner in (i for i in places if (i, me) in pieces):
            low, high = pieces[owner, me]
            position = maps.AXES[axis].size + first
            clamped = sizes.maximum(position, low)
            clamped = clamped if high == wanted[me][1] else sizes.minimum(clamped, high - 1)
            index = with_axis(maps.positions(shape), axis, clamped - (low if owner in arrays else cuts[me]))
            piece = self.select(arrays.get(owner, source), IndexMap(shape, index, injective=False))
            has_reached = b.apply(
                "equal", *(b.index(IndexMap(shape, (x,))) for x in (position, sizes.maximum(position, low)))
            )
            joined = piece if joined is None else b.apply("where", has_reached, piece, joined)
        assert joined is not None
        return joined, first

    def arranged(self, share: Share, splits: Splits, fallback: str) -> Share:
        """The same value, cut in another way. `fallback` says why, should that take a gather."""
        if share.splits == splits:
            return share
        is_fixed = all(isinstance(n, int) for n in share.value.shape)
        for axis, (have, want) in enumerate(zip(share.splits, splits)):
            if have and (not want or want.name != have.name or (want != have and not is_fixed)):
                share = self.gather(share, axis, fallback)
        value = share.value
        for axis, (have, want) in enumerate(zip(share.splits, splits)):
            if want and want != have:
                value, first = (
                    self.fetch(value, axis, have, list(zip(want.cuts, want.cuts[1:]))) if have else (value, 0)
                )
                value = self.rows(value, axis, *(end - first for end in self.own(want)))
        return Share(value, splits, share.pending)

    def owned(self, split: Split, position: Value) -> tuple[Value, Callable[[], Value]]:
        """Whether this rank has a position along an axis, and what gives it as a local position, clamped."""
        b, (low, high) = self.builder, self.own(split)
        is_mine = b.apply(
            "bitwise_and",
            b.apply("less_equal", b.size(low), position),
            b.apply("less", position, b.size(high)),
        )
        offset = b.apply("maximum", b.apply("subtract", position, b.size(low)), b.size(0))
        return is_mine, lambda: b.apply("minimum", offset, b.size(high - low - 1))
