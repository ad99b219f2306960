"""Ending an MPI job from one rank, even before MPI has started. It imports nothing heavy."""

from __future__ import annotations

import os
import signal
import sys
import time
from typing import Any

_SECONDS_TO_FORWARD_OUTPUT = 0.5


def is_one_of_several() -> bool:
    """Whether a launcher started this process as one rank of a larger job."""
    return any(os.environ.get(name, "1") != "1" for name in ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE"))


def end_job(reason: str) -> None:
    mpi = sys.modules.get("mpi4py.MPI")
    is_running = mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized()
    rank = mpi.COMM_WORLD.rank if mpi and is_running else os.environ.get("PMI_RANK", "?")
    try:
        print(f"plait: the job is ended because rank {rank} {reason}", file=sys.stderr, flush=True)
        sys.stdout.flush()
        time.sleep(_SECONDS_TO_FORWARD_OUTPUT)  # on an abort, the launcher drops what it has not read
    finally:
        if mpi and is_running:
            mpi.COMM_WORLD.Abort(1)
        # Before MPI has started, MPICH's launcher ignores an exit code, but not a death by signal.
        os.kill(os.getpid(), signal.SIGKILL)


class _EndingHook:
    def __init__(self) -> None:
        self._previous, self._process = sys.excepthook, os.getpid()

    def __call__(self, kind: type[BaseException], *details: Any) -> None:
        self._previous(kind, *details)
        if os.getpid() == self._process:  # a forked child is not a rank
            end_job(f"raised {kind.__name__}")


def end_job_on_exceptions() -> None:
    """The other ranks would wait for ever for one that has died of an exception."""
    if not isinstance(sys.excepthook, _EndingHook):
        sys.excepthook = _EndingHook()
