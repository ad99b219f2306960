"""macOS on Apple silicon, by Apple's "Porting just-in-time compilers to Apple silicon". It has not been run.

Code lies in a region that is mapped with `MAP_JIT`, of which a hardened process may have only one. Each
thread sees that region as either writeable or executable, so others run on while one of them adds code.
Threads cannot be tied to cores. They sleep on a condition, as there are no unnamed semaphores.
"""

from __future__ import annotations

import collections
import ctypes
import functools
import operator
import os
import threading

from plait.llvm.builder import I32, I64, Function, Val
from plait.runtime.systems.interface import LEAST_CACHES, STACK_BYTES
from plait.runtime.systems.posix import Posix, checked

PAGE_BYTES = 2**14
REGION_BYTES = 2**30  # only the pages that are written take memory
_READ_WRITE_EXECUTE = 7
_MAP_PRIVATE, _MAP_JIT, _MAP_ANON = 0x2, 0x800, 0x1000
_F_FULLFSYNC = 51
_ATTRIBUTE_WORDS = 8  # the size of a `pthread_attr_t`


def _run_of_pages(size: int) -> int:
    """A power of two, so that a freed run soon finds a taker."""
    return max(1 << (size - 1).bit_length(), PAGE_BYTES)


class MacOS(Posix):
    processors = ("arm64", "aarch64")
    cache_line = 128
    monotonic_clock = 8  # CLOCK_UPTIME_RAW, the quickest to read

    def __init__(self) -> None:
        self._lock, self._region, self._used = threading.Lock(), 0, 0
        self._freed: dict[int, list[int]] = collections.defaultdict(list)

    def reserve_code(self, size: int) -> int:
        size = _run_of_pages(size)
        with self._lock:
            if self._freed[size]:
                return self._freed[size].pop()
            if not self._region:
                flags = _MAP_PRIVATE | _MAP_ANON | _MAP_JIT
                self._region = checked(
                    self.process.mmap(None, REGION_BYTES, _READ_WRITE_EXECUTE, flags, -1, 0)
                )
            if self._used + size > REGION_BYTES:
                raise MemoryError("machine code cannot be mapped: its region is full")
            self._used += size
            return self._region + self._used - size

    def install_code(self, start: int, code: bytes) -> None:
        protect, address, size = self.process.pthread_jit_write_protect_np, ctypes.c_void_p(start), len(code)
        steps = (
            functools.partial(protect, 0),
            functools.partial(ctypes.memmove, address, code, size),
            functools.partial(protect, 1),
            functools.partial(self.process.sys_icache_invalidate, address, ctypes.c_size_t(size)),
        )
        # No bytecode runs between them, so no signal handler can raise, or call code that cannot now be run.
        list(map(operator.call, steps))

    def release_code(self, start: int, size: int) -> None:
        """It takes no lock, as a finaliser may interrupt the holder."""
        self._freed[_run_of_pages(size)].append(start)

    def _setting(self, name: str) -> int:
        """Zero if there is none."""
        value, size = ctypes.c_uint64(), ctypes.c_size_t(8)
        self.process.sysctlbyname(
            name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t()
        )
        return value.value

    def useful_threads(self) -> int:
        """Only the fastest kind of core counts, since the others would hold up an even split."""
        return self._setting("hw.perflevel0.logicalcpu") or super().useful_threads()

    def private_caches(self) -> tuple[int, int]:
        first, second, sharers = (
            self._setting(f"hw.perflevel0.{name}") for name in ("l1dcachesize", "l2cachesize", "cpusperl2")
        )
        return (first, second // sharers) if first and second and sharers else LEAST_CACHES

    def sync(self, descriptor: int) -> None:
        """`fsync` leaves the data in the drive's cache, but is all that some file systems have."""
        import fcntl  # Windows has none

        try:
            fcntl.fcntl(descriptor, _F_FULLFSYNC)
        except OSError:
            os.fsync(descriptor)

    def thread_attributes(self, fn: Function) -> Val:
        """A thread's usual stack is only 512 KiB. Attributes own nothing, so they need no destroying."""
        attributes = fn.stack(I64, _ATTRIBUTE_WORDS)
        fn.call("pthread_attr_init", I32, attributes)
        fn.call("pthread_attr_setstacksize", I32, attributes, fn.index(STACK_BYTES))
        return attributes
