"""The communication that compiled programs do, as functions of this rank's arrays."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from plait.ir import dtypes
from plait.mesh.layouts import Cuts, Mesh
from plait.mesh.world import world

MESSAGE_BYTES = 2**30
"""The most that one call moves. Before MPI 4, and so in Open MPI 5, counts are 32-bit."""


def _bytes(array: Any) -> Any:
    """MPI knows nothing of some dtypes, and need not in order to move them."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _messages(flat: Any, senders: int = 1) -> list[Any]:
    """Views that together cover a flat array. Messages between two ranks arrive in order."""
    step = max(MESSAGE_BYTES // (flat.itemsize * senders), 1)
    return [flat[start : start + step] for start in range(0, flat.size, step)]


def broadcast(group: Any, array: Any, root: int) -> None:
    """Overwrite an array in C order with the root's."""
    for message in _messages(_bytes(array)):
        group.Bcast(message, root)


def _exchange(group: Any, sent: Iterable[tuple[int, Any]], received: Iterable[tuple[int, Any]]) -> None:
    requests = [group.Irecv(part, rank) for rank, array in received for part in _messages(_bytes(array))]
    requests += [group.Isend(part, rank) for rank, array in sent for part in _messages(_bytes(array))]
    world().mpi.Request.Waitall(requests)


@dataclass(frozen=True)
class Collective:
    mesh: Mesh
    names: tuple[str, ...]
    nbytes: int
    """What this rank adds to an all-reduce; the most that a rank sends in an exchange; all of a gather."""
    fallback: str
    """If the operation has no better rule, why it gathers."""
    kind = ""

    @property
    def group(self) -> Any:
        return world().group(self.mesh, self.names)

    def __str__(self) -> str:
        text = f"{self.kind} over {', '.join(self.names)}: {self.nbytes:,} bytes"
        return f"{text} (fallback: {self.fallback})" if self.fallback else text


@dataclass(frozen=True)
class AllReduce(Collective):
    """Several arrays of one dtype travel as one message."""

    combine: str
    kind = "all-reduce"

    def __call__(self, *arrays: Any) -> list[Any]:
        group, total = self.group, np.concatenate([x.reshape(-1) for x in arrays])
        # MPI's maximum does not promise to keep a NaN, nor its sum of short integers to wrap.
        if self.combine == "add" and total.dtype.kind in "iufc" and total.itemsize >= 4:
            for part in _messages(total):
                group.Allreduce(world().mpi.IN_PLACE, part)
        else:
            for part in _messages(total, group.size):
                every = np.empty((group.size, part.size), part.dtype)
                group.Allgather(_bytes(part), _bytes(every))
                wide = every.astype(dtypes.FLOAT32) if part.dtype in dtypes.HALVES else every
                with np.errstate(all="ignore"):
                    part[...] = functools.reduce(getattr(np, self.combine), wide)
        results, start = [], 0
        for array in arrays:
            results.append(total[start : (start := start + array.size)].reshape(array.shape))
        return results


@dataclass(frozen=True)
class AllGather(Collective):
    axis: int
    cuts: Cuts
    kind = "all-gather"

    def __call__(self, block: Any) -> list[Any]:
        group = self.group  # every rank helps to make the groups, even if its own has nothing to move
        rows = np.moveaxis(block, self.axis, 0)
        whole = np.empty((self.cuts[-1], *rows.shape[1:]), block.dtype)
        row_bytes = math.prod(rows.shape[1:]) * block.itemsize
        if whole.nbytes > MESSAGE_BYTES:
            whole[self.cuts[group.rank] : self.cuts[group.rank + 1]] = rows
            for owner, (start, stop) in enumerate(pairwise(self.cuts)):
                broadcast(group, whole[start:stop], owner)
        elif whole.size:
            starts = [cut * row_bytes for cut in self.cuts]
            group.Allgatherv(_bytes(rows), [_bytes(whole), (np.diff(starts).tolist(), starts[:-1])])
        return [np.moveaxis(whole, 0, self.axis)]


@dataclass(frozen=True)
class AllToAll(Collective):
    """The cut moves from one axis of the array to another."""

    old_axis: int
    old_cuts: Cuts
    new_axis: int
    new_cuts: Cuts
    kind = "all-to-all"

    def __call__(self, block: Any) -> list[Any]:
        group, pieces = self.group, np.split(block, self.new_cuts[1:-1], self.new_axis)
        shape, received = list(pieces[group.rank].shape), []
        for length in np.diff(self.old_cuts):
            shape[self.old_axis] = length
            received.append(np.empty(shape, block.dtype))
        _exchange(group, enumerate(pieces), enumerate(received))
        return [np.concatenate(received, self.old_axis)]


@dataclass(frozen=True)
class Exchange(Collective):
    """Sends each operand to its destination, and receives an array of each shape from its source."""

    destinations: tuple[int, ...]
    sources: tuple[int, ...]
    shapes: Sequence[tuple[int, ...]]
    dtype: dtypes.DType
    kind = "halo exchange"

    def __call__(self, *pieces: Any) -> list[Any]:
        received = [np.empty(shape, self.dtype) for shape in self.shapes]
        _exchange(self.group, zip(self.destinations, pieces), zip(self.sources, received))
        return received
