"""What Linux and macOS share. By itself it serves any other Unix, on which nothing is compiled."""

from __future__ import annotations

import ctypes
import errno
import functools
import mmap
import os
import stat
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from plait.llvm.builder import I32, I64, PTR, Function, Val
from plait.runtime.systems.interface import Gathering, System


def checked(result: int) -> int:
    if result == -1:
        code = ctypes.get_errno()
        kind = MemoryError if code == errno.ENOMEM else OSError  # a security policy may forbid it
        raise kind(f"machine code cannot be mapped: {os.strerror(code)}")
    return result


def read_clock(clock: Val) -> Val:
    """In nanoseconds."""
    parts = clock.fn.stack(I64, 2)
    clock.fn.call("clock_gettime", I32, clock, parts)
    return parts.load(I64) * 10**9 + parts.offset(I64, 1).load(I64)


class Posix(System):
    @functools.cached_property
    def process(self) -> Any:
        process = ctypes.CDLL(None, use_errno=True)
        process.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long
        process.mmap.restype = ctypes.c_ssize_t
        process.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
        process.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t
        return process

    def reserve_code(self, size: int) -> int:
        writeable, private = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        return checked(self.process.mmap(None, size, writeable, private, -1, 0))

    def install_code(self, start: int, code: bytes) -> None:
        ctypes.memmove(start, code, len(code))
        # As these pages have never been run, Linux also brings Arm's instruction cache up to date.
        checked(self.process.mprotect(start, len(code), mmap.PROT_READ | mmap.PROT_EXEC))

    def release_code(self, start: int, size: int) -> None:
        self.process.munmap(start, size)

    def address_of(self, symbol: str) -> int:
        return ctypes.cast(self.process[symbol], ctypes.c_void_p).value or 0

    def memory_bytes(self) -> int:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")

    def at_fork(self, **handlers: Callable[[], Any]) -> None:
        os.register_at_fork(**handlers)

    def is_private(self, path: Path, status: os.stat_result) -> bool:
        return status.st_uid in (os.geteuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)

    def lock_file(self, descriptor: int, *, is_shared: bool, may_wait: bool) -> None:
        import fcntl  # Windows has none

        kind = fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX
        fcntl.flock(descriptor, kind if may_wait else kind | fcntl.LOCK_NB)

    def unlock_file(self, descriptor: int) -> None:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_UN)

    def write_at(self, descriptor: int, data: Any, offset: int) -> int:
        return os.pwrite(descriptor, data, offset)

    def allocate_aligned(self, place: Val, size: Val, alignment: int) -> Val:
        return place.fn.call("posix_memalign", I32, place, place.fn.index(alignment), size).ne(0)

    @property
    def monotonic_clock(self) -> int:
        return time.CLOCK_MONOTONIC

    def now(self, fn: Function) -> Val:
        return read_clock(fn.const(I32, self.monotonic_clock))

    def nap(self, fn: Function, microseconds: int) -> None:
        fn.call("usleep", I32, fn.const(I32, microseconds))

    def yield_core(self, fn: Function) -> None:
        fn.call("sched_yield", I32)

    def this_thread(self, fn: Function) -> Val:
        return fn.call("pthread_self", I64)

    def thread_attributes(self, fn: Function) -> Val:
        return fn.const(PTR, 0)

    def start_thread(self, handle: Val, function: Val, argument: Val) -> None:
        fn, attributes = handle.fn, self.thread_attributes(handle.fn)
        with fn.when(fn.call("pthread_create", I32, handle, attributes, function, argument).ne(0)):
            handle.store(fn.index(0))

    def join_thread(self, handle: Val) -> None:
        handle.fn.call("pthread_join", I32, handle, handle.fn.const(PTR, 0))

    def prepare(self, gathering: Gathering) -> None:
        fn = gathering.lock.fn
        fn.call("pthread_mutex_init", I32, gathering.lock, fn.const(PTR, 0))
        fn.call("pthread_cond_init", I32, gathering.condition, fn.const(PTR, 0))

    def enter(self, gathering: Gathering) -> None:
        gathering.lock.fn.call("pthread_mutex_lock", I32, gathering.lock)

    def leave(self, gathering: Gathering) -> None:
        gathering.lock.fn.call("pthread_mutex_unlock", I32, gathering.lock)

    def sleep_in(self, gathering: Gathering) -> None:
        gathering.lock.fn.call("pthread_cond_wait", I32, gathering.condition, gathering.lock)

    def wake_all(self, gathering: Gathering) -> None:
        gathering.lock.fn.call("pthread_cond_broadcast", I32, gathering.condition)

    def save_float_mode(self, place: Val) -> None:
        place.fn.call("fegetenv", I32, place)

    def set_float_mode(self, place: Val) -> None:
        place.fn.call("fesetenv", I32, place)
