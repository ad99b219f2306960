"""Gathers and scatters whose index arrays are cut too. Each index goes only to its row's owner."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from plait.graph.partition.accesses import axes_in, localised
from plait.graph.partition.shares import Mover, Share, Split, Splits, nbytes
from plait.ir import dtypes, maps, sizes
from plait.ir.graph import INDEX, Type, Value
from plait.ir.maps import IndexMap
from plait.mesh.routing import Lookup, Scatter


class Route(NamedTuple):
    axis: int
    split: Split
    """The base's one cut."""
    splits: Splits
    """The view's."""
    row_rank: int
    """How many of the last axes are taken whole, and so need no index for each element."""


def route(
    mover: Mover, base: Share, view: IndexMap, lookups: Sequence[Share], varying: set[int]
) -> Route | None:
    """`varying` has the view's axes along which a lookup may change. None if this is another kind of view."""
    if len(cuts := mover.cut_axes(base)) != 1 or not all(isinstance(n, int) for n in base.value.shape):
        return None
    ((axis, split),) = cuts.items()
    if 0 in view.shape or not sizes.symbols(view.indices[axis]) & set(maps.LOOKUPS):
        return None
    splits = next((x.splits for x in lookups if split.name in x.names), None)
    if splits is None:
        return None
    row_rank, uses = 0, [k for index in view.indices for k in axes_in(index)]
    for position, last in zip(range(len(view.indices) - 1, axis, -1), range(len(view.shape) - 1, 0, -1)):
        is_whole = (
            view.shape[last] == base.value.shape[position] and view.indices[position] == maps.AXES[last].size
        )
        if not is_whole or last in varying or splits[last] or uses.count(last) > 1:
            break
        row_rank += 1
    return Route(axis, split, splits, row_rank)


def _positions(mover: Mover, view: IndexMap, lookups: Sequence[Share], way: Route) -> list[Value]:
    """For each of this rank's rows, where it lies on each leading axis of the base."""
    b, local = mover.builder, localised(mover, view, way.splits)
    shape = local.shape[: len(local.shape) - way.row_rank]
    firsts = IndexMap(shape, (*maps.positions(shape), *[0] * way.row_rank))
    arranged = (mover.arranged(x, way.splits, "an index array is cut in another way") for x in lookups)
    arrays = {symbol: mover.select(x.value, firsts) for symbol, x in zip(maps.LOOKUPS, arranged)}
    arrays |= {maps.AXES[k]: b.iota(shape, k) for k in range(len(shape))}
    leading = local.indices[: len(local.indices) - way.row_rank]
    return [b.broadcast(b.arithmetic(index, arrays), shape) for index in leading]


def gather(mover: Mover, base: Share, view: IndexMap, lookups: Sequence[Share], way: Route) -> Share:
    positions = _positions(mover, view, lookups, way)
    type = Type(base.value.dtype, mover.local_shape(view.shape, way.splits))
    most = nbytes(type) + sum(nbytes(x.type) for x in positions)
    collective = Lookup(mover.mesh, (way.split.name,), most, "", way.axis, way.split.cuts)
    (rows,) = mover.communicate(collective, [base.value, *positions], [type])
    return Share(rows, way.splits)


def keeps_order(way: Route) -> bool:
    """Whether the ranks' rows, one rank after another, are in C order. The last store to a place wins."""
    return way.splits[0] is not None and way.splits[0].name == way.split.name


def scatter(
    mover: Mover,
    buffer: Share,
    stored: Share,
    view: IndexMap,
    lookups: Sequence[Share],
    combine: str | None,
    way: Route,
) -> None:
    b, why = mover.builder, "it is written to an array that is cut in another way"
    way = way._replace(splits=(way.splits[0], *[None] * (len(view.shape) - 1)))
    positions = _positions(mover, view, lookups, way)
    value = mover.arranged(stored, way.splits, why).value if stored.splits else stored.value
    value = b.broadcast(value, mover.local_shape(view.shape, way.splits))
    most = sum(nbytes(x.type) for x in (value, *positions))
    collective = Scatter(mover.mesh, (way.split.name,), most, "", way.axis, way.split.cuts)
    count = Value(INDEX, lower=0, hint=sizes.estimate(*positions[0].shape))
    shape = (count.size, *view.shape[len(view.shape) - way.row_rank :])
    types = [Type(value.dtype, shape), *[Type(dtypes.INT64, shape[:1])] * len(positions)]
    rows, *places = mover.communicate(collective, [value, *positions], types, count)
    if 0 not in buffer.value.shape:
        indices = (*(x.size for x in maps.LOOKUPS[: len(places)]), *maps.positions(shape)[1:])
        spread = (b.view(x, map=maps.spread(shape, [0])) for x in places)
        b.write(buffer.value, rows, *spread, map=IndexMap(shape, indices, injective=False), combine=combine)
