"""Collectives in which the data decide what goes where. Each takes a few rounds, whatever the size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from plait.ir.primitives import Callee
from plait.mesh.collectives import AllGather, Collective, exchange
from plait.mesh.layouts import Cuts

FLATNONZERO = Callee("numpy.flatnonzero", lambda mask: [np.flatnonzero(mask)])
"""How a sharded program finds a mask's positions. Unlike a loop, this call can be partitioned."""


def is_sort(callee: Callee) -> bool:
    return callee.routine is not None and callee.routine.name in ("sort", "argsort")


def _counts_from_others(group: Any, counts: Any) -> Any:
    theirs = np.empty(group.size, np.int64)
    group.Alltoall(np.ascontiguousarray(counts, np.int64), theirs)
    return theirs


def _pieces(rows: Any, counts: Any) -> list[tuple[int, Any]]:
    ends = np.cumsum(counts)
    return [(int(rank), rows[ends[rank] - counts[rank] : ends[rank]]) for rank in np.flatnonzero(counts)]


def _delivered(group: Any, rows: Any, sent: Any, expected: Any) -> Any:
    """Each rank in turn is sent so many of the rows. What arrives is in the order of the ranks too."""
    arrived = np.empty((expected.sum(), *rows.shape[1:]), rows.dtype)
    exchange(group, _pieces(rows, sent), _pieces(arrived, expected))
    return arrived


def _overlaps(start: int, stop: int, cuts: Any) -> Any:
    return np.diff(np.clip(cuts, start, stop))


@dataclass(frozen=True)
class TruePositions(Collective):
    """`np.flatnonzero` of a mask of this global shape, from blocks that begin at `corner`."""

    shape: tuple[int, ...]
    corner: tuple[int, ...]
    kind = "all-gather of positions"

    def __call__(self, block: Any) -> list[Any]:
        if block.shape[1:] == self.shape[1:]:
            own = np.flatnonzero(block) + self.corner[0] * (block[:1].size)
        else:
            own = np.ravel_multi_index([x + k for x, k in zip(block.nonzero(), self.corner)], self.shape)
        cuts = (0, *np.cumsum(self.group.allgather(len(own))).tolist())
        (every,) = AllGather(self.mesh, self.names, 0, "", 0, cuts)(own)
        return [np.sort(every, kind="stable")]  # which only merges the ranks' runs


@dataclass(frozen=True)
class _ByOwner(Collective):
    """Rows of an array that is cut along `axis` are named by their positions on its leading axes."""

    axis: int
    cuts: Cuts

    def requests(self, positions: Sequence[Any]) -> tuple[Any, Any, Any, Any]:
        """This rank's in order of owner, how many it sends and gets, and the places that it gets."""
        group, places = self.group, np.stack([x.reshape(-1) for x in positions], axis=1)
        owners = np.searchsorted(self.cuts, places[:, self.axis], "right") - 1
        order = np.argsort(owners.astype(np.min_scalar_type(group.size)), kind="stable")
        sent = np.bincount(owners, minlength=group.size)
        expected = _counts_from_others(group, sent)
        asked = _delivered(group, places[order], sent, expected)
        asked[:, self.axis] -= self.cuts[group.rank]
        return order, sent, expected, asked


@dataclass(frozen=True)
class Lookup(_ByOwner):
    """`array[positions]`, where each rank has positions of its own."""

    kind = "lookup"

    def __call__(self, block: Any, *positions: Any) -> list[Any]:
        order, sent, expected, asked = self.requests(positions)
        answers = _delivered(self.group, block[tuple(asked.T)], expected, sent)
        rows = np.empty_like(answers)
        rows[order] = answers
        return [rows.reshape(positions[0].shape + rows.shape[1:])]


@dataclass(frozen=True)
class Scatter(_ByOwner):
    """Gives the rows that any rank has for this one, in the ranks' order, and then their local positions."""

    kind = "scatter"

    def __call__(self, values: Any, *positions: Any) -> list[Any]:
        order, sent, expected, asked = self.requests(positions)
        rows = values.reshape(len(order), *values.shape[positions[0].ndim :])
        return [_delivered(self.group, rows[order], sent, expected), *asked.T]


@dataclass(frozen=True)
class Sort(Collective):
    """A sample sort of a vector. The result is cut as the vector is, and ties keep the order of positions."""

    cuts: Cuts
    gives_positions: bool
    algorithm: Any
    kind = "sort"

    def shares(self, keys: Any) -> Any:
        """How many of its sorted keys go to each rank. Ties are parted by position, so none gets them all."""
        group, first = self.group, self.cuts[self.group.rank]
        picks = np.arange(group.size if len(keys) else 0) * len(keys) // group.size
        samples, places = map(np.concatenate, zip(*group.allgather((keys[picks], picks + first))))
        chosen = np.argsort(samples, kind="stable")[np.arange(1, group.size) * len(samples) // group.size]
        lows, highs = (np.searchsorted(keys, samples[chosen], side) for side in ("left", "right"))
        return np.diff(np.clip(places[chosen] - first, lows, highs), prepend=0, append=len(keys))

    def __call__(self, block: Any) -> list[Any]:
        group, (low, high) = self.group, list(pairwise(self.cuts))[self.group.rank]
        order = np.argsort(block, kind="stable") if self.gives_positions else None
        keys = np.sort(block, kind=self.algorithm) if order is None else block[order]
        sent = self.shares(keys)
        expected = _counts_from_others(group, sent)
        keys = _delivered(group, keys, sent, expected)
        if order is None:
            run = np.sort(keys, kind="stable")
        else:
            run = _delivered(group, order + low, sent, expected)[np.argsort(keys, kind="stable")]
        ends = np.cumsum([0, *group.allgather(len(run))])
        sent = _overlaps(ends[group.rank], ends[group.rank + 1], self.cuts)
        return [_delivered(group, run, sent, _overlaps(low, high, ends))]
