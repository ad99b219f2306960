"""Whether this process is a rank of an MPI job, and ending the job from one. It imports nothing heavy.

A launcher marks its ranks by environment variables, which their children inherit. A wrapper such as a shell
has them too. So a process is a rank unless an ancestor with the same variables has loaded Plait or MPI.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_SECONDS_TO_FORWARD_OUTPUT = 0.5
_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_RANKS = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")
_IDENTITY = (*_SIZES, *_RANKS, "PMI_FD", "PMIX_NAMESPACE")
_MARK = b"/plait/mesh/launch.py"


def _announced(names: tuple[str, ...]) -> str | None:
    return next((os.environ[name] for name in names if name in os.environ), None)


def is_announced_in_company() -> bool:
    """Whether the launcher says that there are other ranks. PMIx gives no size."""
    return _announced(_SIZES) not in (None, "1") or _announced(_RANKS) not in (None, "0")


def _is_in_a_job() -> bool:
    size = _announced(_SIZES)
    return _announced(_RANKS) is not None if size is None else size != "1"


def _running_mpi() -> Any:
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi if mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized() else None


def _ancestors_in_the_job() -> Iterator[Path]:
    mine = {os.fsencode(f"{name}={os.environ[name]}") for name in _IDENTITY if name in os.environ}
    process = Path("/proc", str(os.getppid()))
    while mine and mine <= set((process / "environ").read_bytes().split(b"\0")):
        yield process
        process = Path("/proc", (process / "stat").read_text().rpartition(")")[2].split()[1])


def is_child_of_a_rank() -> bool:
    signs = [b"/libmpi"] if _running_mpi() else [b"/libmpi", _MARK]
    with contextlib.suppress(OSError):  # the launcher's own processes may be another user's
        for ancestor in _ancestors_in_the_job():
            if any(map((ancestor / "maps").read_bytes().__contains__, signs)):
                return True
    return False


def may_have_company() -> bool:
    """Whether this process may be one rank of several. Only MPI can tell for certain."""
    mpi = _running_mpi()
    return (_is_in_a_job() or (mpi is not None and mpi.COMM_WORLD.size > 1)) and not is_child_of_a_rank()


def end_job(reason: str) -> None:
    mpi = _running_mpi()
    rank = mpi.COMM_WORLD.rank if mpi else _announced(_RANKS)
    try:
        print(f"plait: the job is ended because rank {rank} {reason}", file=sys.stderr, flush=True)
        sys.stdout.flush()
        time.sleep(_SECONDS_TO_FORWARD_OUTPUT)  # on an abort, the launcher drops what it has not read
    finally:
        if mpi:
            mpi.COMM_WORLD.Abort(1)
        if _has_line_to_hydra():  # which, before MPI has started, ignores an exit code but not a signal
            os.kill(os.getpid(), signal.SIGKILL)


def _has_line_to_hydra() -> bool:
    """MPICH's launcher passes a socket, which a child that Python starts does not inherit."""
    return "PMI_PORT" in os.environ or Path("/dev/fd", os.environ.get("PMI_FD", "none")).is_socket()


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


def take_up_rank() -> object:
    """If this process is a rank, say so to its descendants for as long as the result lives."""
    if not may_have_company():
        return None
    end_job_on_exceptions()
    # A mapped file can be seen from outside, and unlike a variable it is not passed on to a new program.
    with contextlib.suppress(OSError), open(__file__, "rb") as file:
        return mmap.mmap(file.fileno(), 1, access=mmap.ACCESS_READ)
    return None
