"""The communication that compiled programs do, as functions of this rank's arrays."""

from __future__ import annotations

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
        flat = np.concatenate([x.reshape(-1) for x in arrays]) if len(arrays) > 1 else arrays[0].reshape(-1)
        if self.combine == "add" and flat.dtype.kind in "iufc" and flat.dtype not in dtypes.HALVES:
            total = np.empty_like(flat)
            self.group.Allreduce(flat, total)
        else:  # MPI's own maximum does not promise to keep a NaN
            every = np.empty((self.group.size, flat.size), flat.dtype)
            self.group.Allgather(_bytes(flat), _bytes(every))
            wide = dtypes.FLOAT32 if flat.dtype in dtypes.HALVES else flat.dtype
            with np.errstate(all="ignore"):
                total = getattr(np, self.combine).reduce(every.astype(wide), dtype=wide).astype(flat.dtype)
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
        rows = np.moveaxis(block, self.axis, 0)
        whole = np.empty((self.cuts[-1], *rows.shape[1:]), block.dtype)
        row_bytes = math.prod(rows.shape[1:]) * block.itemsize
        if whole.size:
            # Counting in rows keeps MPI's counts within 32 bits.
            row = world().mpi.BYTE.Create_contiguous(row_bytes).Commit()
            counts = np.diff(self.cuts).tolist()
            self.group.Allgatherv([_bytes(rows), row], [_bytes(whole), counts, self.cuts[:-1], row])
            row.Free()
        return [np.moveaxis(whole, 0, self.axis)]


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
