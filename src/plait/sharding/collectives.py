"""The communication that compiled programs do, as functions of this rank's arrays."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.ir import dtypes
from plait.sharding.layouts import Cuts, Mesh
from plait.sharding.world import world


def _bytes(array: Any) -> Any:
    """MPI knows nothing of some dtypes, and need not in order to move them."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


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
        group, flat = self.group, np.concatenate([x.reshape(-1) for x in arrays])
        # MPI's maximum does not promise to keep a NaN, nor its sum of short integers to wrap.
        if self.combine == "add" and flat.dtype.kind in "iufc" and flat.itemsize >= 4:
            total = flat
            group.Allreduce(world().mpi.IN_PLACE, total)
        else:
            every = np.empty((group.size, flat.size), flat.dtype)
            group.Allgather(_bytes(flat), _bytes(every))
            wide = every.astype(dtypes.FLOAT32) if flat.dtype in dtypes.HALVES else every
            with np.errstate(all="ignore"):
                total = functools.reduce(getattr(np, self.combine), wide).astype(flat.dtype)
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
        if whole.size:
            # Counting in rows keeps MPI's counts within 32 bits.
            row = world().mpi.BYTE.Create_contiguous(row_bytes).Commit()
            counts = np.diff(self.cuts).tolist()
            group.Allgatherv([_bytes(rows), row], [_bytes(whole), counts, self.cuts[:-1], row])
            row.Free()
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
        requests = [group.Irecv(_bytes(array), source) for source, array in enumerate(received)]
        requests += [group.Isend(_bytes(piece), to) for to, piece in enumerate(pieces)]
        world().mpi.Request.Waitall(requests)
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
        group, received = self.group, [np.empty(shape, self.dtype) for shape in self.shapes]
        requests = [group.Irecv(_bytes(array), source) for array, source in zip(received, self.sources)]
        requests += [group.Isend(_bytes(piece), to) for piece, to in zip(pieces, self.destinations)]
        world().mpi.Request.Waitall(requests)
        return received
