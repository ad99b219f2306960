"""Linux, on x86-64 and on Arm."""

from __future__ import annotations

import contextlib
import ctypes
import math
import mmap
import os
from pathlib import Path

from plait.llvm.builder import I1, I8, I32, I64, Val
from plait.runtime import atomics
from plait.runtime.systems import control_groups
from plait.runtime.systems.interface import LEAST_CACHES
from plait.runtime.systems.posix import Posix

_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
_CPU_SET_WORDS = 16  # the size of a `cpu_set_t`
_HUGE_PAGE_BYTES = 2**22  # NumPy's threshold for asking for huge pages
_MADV_HUGEPAGE = 14
_SYS_ARCH_PRCTL = 158  # on x86-64
_ARCH_REQ_XCOMP_PERM = 0x1023
_XFEATURE_XTILEDATA = 18


class Linux(Posix):
    processors = ("x86_64", "aarch64")
    lends_blas_workers = True
    monotonic_clock = 1

    def allowed_cores(self) -> set[int]:
        return set(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else super().allowed_cores()

    def useful_threads(self) -> int:
        return math.ceil(min(len(self.allowed_cores()), control_groups.quota()))

    def private_caches(self) -> tuple[int, int]:
        found = dict(zip("12", LEAST_CACHES))
        for cache in _CACHES.glob("index*"):
            with contextlib.suppress(OSError, ValueError):
                level, kind, size = ((cache / name).read_text().strip() for name in ("level", "type", "size"))
                if kind != "Instruction" and int(size.removesuffix("K")):
                    found[level] = int(size.removesuffix("K")) * 2**10
        return found["1"], found["2"]

    def return_memory(self) -> None:
        with contextlib.suppress(AttributeError):  # only glibc has it
            self.process.malloc_trim(ctypes.c_size_t(0))

    def grant_tiles(self) -> bool:
        """Linux refuses before 5.16, and while any thread has a signal stack with no room for the tiles."""
        request = _SYS_ARCH_PRCTL, _ARCH_REQ_XCOMP_PERM, _XFEATURE_XTILEDATA
        return bool(self.process.syscall(*map(ctypes.c_long, request)) == 0)

    def ask_for_huge_pages(self, block: Val, size: Val) -> None:
        with (fn := block.fn).when(size >= _HUGE_PAGE_BYTES):
            page = block.offset(I8, -block.convert("ptrtoint", I64) & (mmap.PAGESIZE - 1))
            fn.call("madvise", I32, page, size - mmap.PAGESIZE, fn.const(I32, _MADV_HUGEPAGE))

    def note_core(self, place: Val) -> None:
        place.store(place.fn.call("sched_getcpu", I32).convert("sext", I64))

    def step_aside(self, noted: Val) -> None:
        """Linux often wakes a thread on its waker's core and leaves it there, where they must take turns."""
        fn = noted.fn
        cpu = fn.call("sched_getcpu", I32).convert("sext", I64)
        with fn.when(cpu.ne(atomics.read(noted)) | cpu.compare("uge", _CPU_SET_WORDS * 64)):
            fn.ret(fn.const(I1, 1))
        allowed = fn.stack(I64, _CPU_SET_WORDS)
        arguments = fn.const(I32, 0), fn.index(_CPU_SET_WORDS * 8), allowed
        with fn.when(fn.call("sched_getaffinity", I32, *arguments).ne(0)):
            fn.ret(fn.const(I1, 1))
        word = allowed.offset(I64, cpu / 64)
        original = word.load(I64)
        word.store(original & ~(fn.index(1) << (cpu & 63)))
        with fn.when(fn.call("sched_setaffinity", I32, *arguments).ne(0)):  # it has no other core
            fn.ret(fn.const(I1, 0))
        word.store(original)
        fn.call("sched_setaffinity", I32, *arguments)
        fn.ret(fn.const(I1, 1))
