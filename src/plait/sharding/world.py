"""This process among the ranks of an MPI job. A mesh of one device never gets here.

A fault on one rank must not leave the others waiting. So an uncaught exception aborts the job, and before each
program that communicates, and at exit, the ranks check that they are all about to do the same thing.
"""

from __future__ import annotations

import atexit
import functools
import hashlib
import os
import sys
from typing import Any

import numpy as np

from plait.runtime import threads
from plait.sharding.layouts import Mesh


class RanksDisagree(RuntimeError):
    pass


def token(description: str) -> Any:
    """What `agree` compares: a hash and its negative, so that one maximum shows whether all are equal."""
    number = int.from_bytes(hashlib.sha256(description.encode()).digest()[:7])
    return np.array([number, -number], np.int64)


class World:
    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            raise ImportError(
                "a mesh of several devices needs MPI: install Plait's `mpi` extra, and an MPI"
            ) from error
        self.mpi = MPI
        self.everyone, self._control = MPI.COMM_WORLD.Dup(), MPI.COMM_WORLD.Dup()
        self.rank, self.size = self.everyone.rank, self.everyone.size
        self._groups: dict[tuple[Mesh, tuple[str, ...]], Any] = {}
        self._answer, self._is_broken = np.zeros(2, np.int64), False
        if self.size > 1:
            self._share_cores()
            self._previous_hook, sys.excepthook = sys.excepthook, self._abort
            atexit.register(self._leave)

    def _share_cores(self) -> None:
        """Ranks on one host that may run on the same cores divide them."""
        cores = (
            os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
        )
        host = self.everyone.Split_type(self.mpi.COMM_TYPE_SHARED)
        rivals = sum(not cores.isdisjoint(theirs) for theirs in host.allgather(cores))
        host.Free()
        threads.limit_default(max(len(cores) // rivals, 1))

    def _abort(self, *exception: Any) -> None:
        self._previous_hook(*exception)
        print(f"plait: rank {self.rank} raised {exception[0].__name__}, so the job is ended", file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
        self.everyone.Abort(1)

    def _leave(self) -> None:
        if not self._is_broken and not self.mpi.Is_finalized():
            try:
                self.agree(token("exit"), "exiting")
            except RanksDisagree as error:
                self._abort(RanksDisagree, error, None)

    def agree(self, mine: Any, doing: str) -> None:
        self._control.Allreduce(mine, self._answer, self.mpi.MAX)
        if self._answer[0] != -self._answer[1]:
            everyone = self._control.allgather(doing)
            self._is_broken = "exiting" in everyone
            report = "; ".join(f"rank {rank} is {text}" for rank, text in enumerate(everyone[:8]))
            raise RanksDisagree(
                f"the ranks disagree on the program, its constants or a global shape: {report}"
            )

    def group(self, mesh: Mesh, names: tuple[str, ...]) -> Any:
        """The communicator of the ranks that differ from this one only along these axes. Making it is collective."""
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
