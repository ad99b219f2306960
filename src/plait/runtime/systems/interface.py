"""All that Plait asks of an operating system.

A method that takes a `Function` or a `Val` emits native code, and the others act at once. Any system's code
can be emitted on any other. The calling convention is LLVM's business: see `llvm.target.Target`.
"""

from __future__ import annotations

import abc
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from plait.llvm.builder import I1, Function, Val

STACK_BYTES = 2**23
"""For a worker, which runs the same code as the thread that calls it."""
LEAST_CACHES = 2**15, 2**19


class Gathering(NamedTuple):
    """Where threads sleep: the addresses of a lock and of a condition, with 128 bytes for each."""

    lock: Val
    condition: Val


class System(abc.ABC):
    processors: tuple[str, ...] = ()
    """Those for which code can be made and run, as LLVM's triples name them."""
    cache_line = 64
    lends_blas_workers = False

    # Machine code

    @abc.abstractmethod
    def reserve_code(self, size: int) -> int:
        """The start of a run of pages. Raises `MemoryError`, or `OSError` if a policy forbids it."""

    @abc.abstractmethod
    def install_code(self, start: int, code: bytes) -> None:
        """Fills those pages, which any thread may then run and none may write."""

    @abc.abstractmethod
    def release_code(self, start: int, size: int) -> None: ...

    @abc.abstractmethod
    def address_of(self, symbol: str) -> int:
        """In the C runtime, the system's library or Python's C API. Raises `AttributeError`."""

    # The machine

    def allowed_cores(self) -> set[int]:
        return set(range(os.cpu_count() or 1))

    def useful_threads(self) -> int:
        return len(self.allowed_cores())

    def private_caches(self) -> tuple[int, int]:
        """The bytes of a core's first two data caches: the usual least, if the system does not say."""
        return LEAST_CACHES

    @abc.abstractmethod
    def memory_bytes(self) -> int: ...

    def return_memory(self) -> None:
        """Gives the system the pages that the C library holds and nothing uses."""
        return

    def grant_tiles(self) -> bool:
        """Asks that this process may use Intel's AMX tiles."""
        return False

    @abc.abstractmethod
    def at_fork(self, **handlers: Callable[[], Any]) -> None:
        """As `os.register_at_fork`."""

    # Files

    @abc.abstractmethod
    def is_private(self, path: Path, status: os.stat_result) -> bool:
        """Whether only this user and the administrator can change it."""

    @abc.abstractmethod
    def lock_file(self, descriptor: int, *, is_shared: bool, may_wait: bool) -> None:
        """It keeps out only other locks. Raises `BlockingIOError` where it may not wait."""

    @abc.abstractmethod
    def unlock_file(self, descriptor: int) -> None: ...

    @abc.abstractmethod
    def write_at(self, descriptor: int, data: Any, offset: int) -> int:
        """Gives the number of bytes written."""

    def sync(self, descriptor: int) -> None:
        """What has been written then survives a loss of power."""
        os.fsync(descriptor)

    def replace(self, source: Path, target: Path) -> None:
        """Atomically, though others may be reading the target."""
        os.replace(source, target)

    # Native code's memory, which `realloc` and `free` accept

    @abc.abstractmethod
    def allocate_aligned(self, place: Val, size: Val, alignment: int) -> Val:
        """Stores a block at `place`, aligned if the system can do that. Gives whether it failed."""

    def ask_for_huge_pages(self, block: Val, size: Val) -> None:
        return

    # Native code's time and threads

    @abc.abstractmethod
    def now(self, fn: Function) -> Val:
        """Nanoseconds on a monotonic clock."""

    @abc.abstractmethod
    def nap(self, fn: Function, microseconds: int) -> None: ...

    @abc.abstractmethod
    def yield_core(self, fn: Function) -> None: ...

    @abc.abstractmethod
    def this_thread(self, fn: Function) -> Val:
        """An `I64` that no other living thread has."""

    @abc.abstractmethod
    def start_thread(self, handle: Val, function: Val, argument: Val) -> None:
        """Stores a word at `handle`, which is zero if there is no room for another thread."""

    @abc.abstractmethod
    def join_thread(self, handle: Val) -> None:
        """Takes that word."""

    @abc.abstractmethod
    def prepare(self, gathering: Gathering) -> None: ...

    @abc.abstractmethod
    def enter(self, gathering: Gathering) -> None: ...

    @abc.abstractmethod
    def leave(self, gathering: Gathering) -> None: ...

    @abc.abstractmethod
    def sleep_in(self, gathering: Gathering) -> None:
        """For a thread that has entered. It may wake for no reason."""

    @abc.abstractmethod
    def wake_all(self, gathering: Gathering) -> None: ...

    @abc.abstractmethod
    def save_float_mode(self, place: Val) -> None:
        """This thread's rounding and treatment of subnormals, in at most 64 bytes."""

    @abc.abstractmethod
    def set_float_mode(self, place: Val) -> None: ...

    def note_core(self, place: Val) -> None:
        """Stores this thread's core, for `step_aside`."""
        return

    def step_aside(self, noted: Val) -> None:
        """Moves this thread off the noted core if need be, and returns whether it is now on another."""
        noted.fn.ret(noted.fn.const(I1, 1))
