"""This process among the ranks of an MPI job. A mesh of one device never gets here.

A fault on one rank must not leave the others waiting. So an uncaught exception ends the job, and before
each program that communicates, and at exit, the ranks check that they are all about to do the same thing.
"""

from __future__ import annotations

import atexit
import faulthandler
import functools
import hashlib
import os
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from plait.mesh import launch
from plait.mesh.layouts import Mesh
from plait.runtime import systems, threads

_SECONDS_TO_JOIN, _SECONDS_TO_FAIL_TOGETHER = 600, 30
_MOST_RANKS_REPORTED = 8
_NOT_A_RANK = "this process was started by a rank and is not one: use meshes of several devices in the rank"


class RanksDisagree(RuntimeError):
    """The ranks of a job are about to do different things."""

    __module__ = "plait"


def _patience(default: float) -> float:
    chosen = os.environ.get("PLAIT_MPI_TIMEOUT", "").strip()
    if chosen and not (chosen.isdecimal() and int(chosen) > 0):
        raise ValueError(f"PLAIT_MPI_TIMEOUT must be a positive number of whole seconds, not {chosen!r}")
    return int(chosen) if chosen else default


def _wait_for_every_rank_to_use_a_mesh() -> tuple[Any, Any]:
    """MPI, and a communicator of our own. A rank that has exited without starting MPI never arrives."""
    if launch.is_child_of_a_rank():
        raise RuntimeError(_NOT_A_RANK)
    if is_timed := launch.may_have_company():
        # No Python thread can run while MPI starts. The traceback shows this function's name.
        faulthandler.dump_traceback_later(_patience(_SECONDS_TO_JOIN), exit=True, file=2)
    try:
        from mpi4py import MPI

        return MPI, MPI.COMM_WORLD.Dup()
    except (ImportError, RuntimeError) as error:
        fix = "install Plait's `mpi` extra, and an MPI"
        raise ImportError(f"a mesh of several devices needs MPI: {fix}") from error
    finally:
        if is_timed:
            faulthandler.cancel_dump_traceback_later()


def token(description: str | bytes) -> Any:
    """What `agree` compares: a hash and its negative, so that one maximum shows whether all are equal."""
    data = description.encode() if isinstance(description, str) else description
    number = int.from_bytes(hashlib.sha256(data).digest()[:7])
    return np.array([number, -number], np.int64)


@dataclass(eq=False)
class Transfer:
    """Messages under way. It owns all the memory that MPI has been given for them."""

    results: list[Any]
    sent: list[Any]
    requests: list[Any] = field(default_factory=list)


class World:
    def __init__(self) -> None:
        self.mpi, self.everyone = _wait_for_every_rank_to_use_a_mesh()
        self._control = self.everyone.Dup()
        self.rank, self.size = self.everyone.rank, self.everyone.size
        if self.size == 1 and launch.is_announced_in_company():
            library = self.mpi.get_vendor()[0]
            raise RuntimeError(
                f"the launcher started several ranks, but {library} sees one: use that MPI's own launcher"
            )
        self._groups: dict[tuple[Mesh, tuple[str, ...]], Any] = {}
        self._answer, self._is_broken = np.zeros(2, np.int64), False
        self._failure_notes: list[Any] = []
        self._transfers_begun = 0
        self._unfinished: set[Transfer] = set()
        self._process = os.getpid()
        if self.size > 1:
            self._share_cores()
            launch.end_job_on_exceptions()
            atexit.register(self._leave)

    def _share_cores(self) -> None:
        """Ranks on one host that may run on the same cores divide them."""
        cores = systems.HOST.allowed_cores()
        host = self.everyone.Split_type(self.mpi.COMM_TYPE_SHARED)
        rivals = sum(not cores.isdisjoint(theirs) for theirs in host.allgather(cores))
        host.Free()
        threads.limit_default(max(len(cores) // rivals, 1))

    def _leave(self) -> None:
        if self._is_broken or os.getpid() != self._process or self.mpi.Is_finalized():
            return
        try:
            self.agree(token("exit"), "exiting")
        except RanksDisagree as error:
            launch.end_job(f"exited early; {error}")

    def begin(self, results: list[Any], sent: list[Any]) -> Transfer:
        """It is kept until it is finished, even if an exception ends the program that began it."""
        self._unfinished.add(transfer := Transfer(results, sent))
        self._transfers_begun += 1
        return transfer

    def finish(self, transfer: Transfer) -> list[Any]:
        self.mpi.Request.Waitall(transfer.requests)
        self._unfinished.remove(transfer)
        return transfer.results

    def note_failure(self) -> None:
        """A program has raised here, perhaps before a collective in which the other ranks now wait."""
        for other in set(range(self.size)) - {self.rank}:
            self._failure_notes += [self._control.Isend(b"", other), self._control.Irecv(bytearray(), other)]

    def _require_common_failure(self) -> None:
        """The job can go on after an exception in a program only if every rank had one."""
        deadline = time.monotonic() + _patience(_SECONDS_TO_FAIL_TOGETHER)
        while not self.mpi.Request.Testall(self._failure_notes):
            if time.monotonic() > deadline:
                launch.end_job("caught an exception from compiled code that other ranks did not raise")
            time.sleep(0.001)
        self._failure_notes.clear()
        # Otherwise a message that was never received would be taken for a later one.
        if not self.is_unanimous(token(str(self._transfers_begun))):
            launch.end_job("caught an exception from compiled code that other ranks raised at another point")
        for transfer in list(self._unfinished):
            self.finish(transfer)

    def is_unanimous(self, mine: Any) -> bool:
        self._control.Allreduce(mine, self._answer, self.mpi.MAX)
        return bool(self._answer[0] == -self._answer[1])

    def agree(self, mine: Any, doing: str) -> None:
        if os.getpid() != self._process:
            raise RuntimeError(_NOT_A_RANK)
        if self._failure_notes:
            self._require_common_failure()
        if self.is_unanimous(mine):
            return
        everyone = self._control.allgather(doing)
        self._is_broken = "exiting" in everyone
        # The lowest rank that is doing each thing, so that the odd one out shows in a large job.
        ranks = sorted({0, 1, *map(everyone.index, set(everyone))})[:_MOST_RANKS_REPORTED]
        report = "; ".join(f"rank {rank} is {everyone[rank]}" for rank in ranks)
        raise RanksDisagree(f"the ranks disagree on the program, its constants or a global shape: {report}")

    def group(self, mesh: Mesh, names: tuple[str, ...]) -> Any:
        """The ranks that differ from this one only along these axes. The first call is collective."""
        if (mesh, names) not in self._groups:
            colour = 0
            for name in (name for name in mesh.axis_names if name not in names):
                colour = colour * mesh.length(name) + mesh.coordinate(name, self.rank)
            self._groups[mesh, names] = self.everyone.Split(colour, self.rank)
        return self._groups[mesh, names]


world = functools.cache(World)


def rank_in(mesh: Mesh) -> int:
    """This process's rank. Under MPI, each rank has a mesh of one device to itself."""
    if mesh.size == 1:
        return 0
    if mesh.size != world().size:
        fix = f"start the program with `mpiexec -n {mesh.size}`"
        raise ValueError(
            f"the mesh {mesh} has {mesh.size} devices, but the job has {world().size} ranks: {fix}"
        )
    return world().rank


def agree(mesh: Mesh, doing: str) -> None:
    if mesh.size > 1:
        world().agree(token(doing), doing)
