"""The communication that compiled programs do, as functions of this rank's arrays."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from plait.ir import dtypes
from plait.mesh.layouts import Cuts, Mesh
from plait.mesh.world import Transfer, world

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


def _begin_exchange(
    group: Any, sent: Iterable[tuple[int, Any]], received: Iterable[tuple[int, Any]]
) -> Transfer:
    outgoing, incoming = [(rank, _bytes(array)) for rank, array in sent], list(received)
    transfer = world().begin([array for _, array in incoming], outgoing)
    for rank, array in incoming:
        transfer.requests += [group.Irecv(part, rank) for part in _messages(_bytes(array))]
    for rank, flat in outgoing:
        transfer.requests += [group.Isend(part, rank) for part in _messages(flat)]
    return transfer


def exchange(group: Any, sent: Iterable[tuple[int, Any]], received: Iterable[tuple[int, Any]]) -> None:
    """Each pair is another rank and an array. Those that are received must be in C order."""
    world().finish(_begin_exchange(group, sent, received))


def finish(transfer: Transfer) -> list[Any]:
    return world().finish(transfer)


@dataclass(frozen=True)
class Collective:
    mesh: Mesh
    names: tuple[str, ...]
    nbytes: int
    """What this rank adds to an all-reduce; the most that a rank sends in an exchange; all of a gather."""
    fallback: str
    """If the operation has no better rule, why it gathers."""
    is_overlapped: bool = field(default=False, kw_only=True)
    """Whether a call only begins it, and gives what `finish` takes."""
    iterations: int = field(default=1, kw_only=True)
    """How many iterations of a loop its results last for."""
    kind = ""

    @property
    def group(self) -> Any:
        return world().group(self.mesh, self.names)

    def __str__(self) -> str:
        text = f"{self.kind} over {', '.join(self.names)}: {self.nbytes:,} bytes"
        text += f", once in {self.iterations} iterations" * (self.iterations > 1)
        text += ", overlapped" * self.is_overlapped
        return f"{text} (fallback: {self.fallback})" if self.fallback else text


@dataclass(frozen=True)
class Background(Collective):
    """One that can go on while the rank computes. It works on copies, as native code reuses its memory."""

    def begin(self, *arrays: Any) -> Transfer:
        raise NotImplementedError

    def __call__(self, *arrays: Any) -> list[Any]:
        transfer = self.begin(*arrays)
        return [transfer] if self.is_overlapped else finish(transfer)


def is_native(combine: str, dtype: dtypes.DType) -> bool:
    """MPI's maximum does not promise to keep a NaN, nor its sum of short integers to wrap."""
    return combine == "add" and dtype.kind in "iufc" and dtype.itemsize >= 4


def _from_every_rank(group: Any, flat: Any) -> Any:
    every = np.empty((group.size, flat.size), flat.dtype)
    group.Allgather(_bytes(flat), _bytes(every))
    return every


def _folded(every: Any, combine: str) -> Any:
    """Unlike `reduce`, this starts from the first row and not from a zero, whose sign might show."""
    wide = every.astype(dtypes.FLOAT32) if every.dtype in dtypes.HALVES else every
    with np.errstate(all="ignore"):
        return getattr(np, combine).accumulate(wide, dtype=wide.dtype)[-1].astype(every.dtype)


@dataclass(frozen=True)
class AllReduce(Collective):
    """Several arrays travel as one message. They must be tiny if they differ in dtype or in `combines`."""

    combines: tuple[str, ...]
    kind = "all-reduce"

    def __call__(self, *arrays: Any) -> list[Any]:
        group, combine = self.group, self.combines[0]
        if any(x.dtype != arrays[0].dtype for x in arrays) or len(set(self.combines)) > 1:
            every = _from_every_rank(group, np.concatenate([_bytes(x) for x in arrays]))
            columns = np.split(every, np.cumsum([x.nbytes for x in arrays[:-1]]), axis=1)
            return [
                _folded(column.copy().view(x.dtype), name).reshape(x.shape) if x.size else x.copy()
                for x, column, name in zip(arrays, columns, self.combines)
            ]
        total = np.concatenate([x.reshape(-1) for x in arrays])
        if is_native(combine, total.dtype):
            for part in _messages(total):
                group.Allreduce(world().mpi.IN_PLACE, part)
        else:
            for part in _messages(total, group.size):
                part[...] = _folded(_from_every_rank(group, part), combine)
        results, start = [], 0
        for array in arrays:
            results.append(total[start : (start := start + array.size)].reshape(array.shape))
        return results


@dataclass(frozen=True)
class LargeSum(Background):
    kind = "all-reduce"

    def begin(self, *arrays: Any) -> Transfer:
        group, total = self.group, np.array(*arrays, order="C")
        transfer = world().begin([total], [])
        for part in _messages(total.reshape(-1)):
            transfer.requests.append(group.Iallreduce(world().mpi.IN_PLACE, part))
        return transfer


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
        exchange(group, enumerate(pieces), enumerate(received))
        return [np.concatenate(received, self.old_axis)]


@dataclass(frozen=True)
class Exchange(Background):
    """Sends each operand to its destination, and receives an array of each type from its source."""

    destinations: tuple[int, ...]
    sources: tuple[int, ...]
    types: Sequence[tuple[tuple[int, ...], dtypes.DType]]
    kind = "halo exchange"

    def begin(self, *arrays: Any) -> Transfer:
        sent, received = (np.array(x, order="C") for x in arrays), (np.empty(*type) for type in self.types)
        return _begin_exchange(self.group, zip(self.destinations, sent), zip(self.sources, received))
