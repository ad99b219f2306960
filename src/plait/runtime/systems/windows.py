"""Windows on x86-64."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import os
import struct
import time
from collections.abc import Callable
from ctypes import byref, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any

from plait.llvm.builder import I32, I64, PTR, VOID, Function, Val
from plait.runtime.systems import access_lists
from plait.runtime.systems.interface import LEAST_CACHES, STACK_BYTES, Gathering, System

_ctypes: Any = ctypes  # its types elsewhere lack what only Windows has
_THIS_PROCESS = c_void_p(-1)
_COMMIT_AND_RESERVE, _RELEASE = 0x3000, 0x8000
_READ_WRITE, _READ_EXECUTE = 0x04, 0x20
_OUT_OF_MEMORY = (8, 14, 1455)  # the last is the limit of the paging file
_LOCK_AT_ONCE, _LOCK_ALONE, _LOCK_VIOLATION = 1, 2, 33
_LOCKED_BYTE = 2**62
"""A lock keeps readers and writers from its bytes, so it is on one that no file reaches."""
_SECONDS_FOR_READERS, _SECONDS_BETWEEN_TRIES = 5, 0.01
_STACK_IS_RESERVED, _FOR_EVER = 0x10000, -1
_PROCESSOR_FACT = struct.Struct("<8xI4xB3xII4x")  # its subject, and a cache's level, size and kind
_ABOUT_A_CACHE, _OF_INSTRUCTIONS = 2, 1


def _refusal_to_map() -> Exception:
    error = _ctypes.WinError(_ctypes.get_last_error())
    kind = MemoryError if error.winerror in _OUT_OF_MEMORY else OSError  # a security policy may forbid it
    return kind(f"machine code cannot be mapped: {error.strerror}")


def _lock_range(descriptor: int) -> tuple[c_void_p, Any]:
    """The file's handle, and an `OVERLAPPED` with the offset."""
    handle = importlib.import_module("msvcrt").get_osfhandle(descriptor)
    return c_void_p(handle), (ctypes.c_uint64 * 4)(0, 0, _LOCKED_BYTE, 0)


class Windows(System):
    processors = ("x86_64",)

    @functools.cached_property
    def _kernel(self) -> Any:
        kernel = _ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.VirtualAlloc.restype = c_void_p
        return kernel

    @functools.cached_property
    def _libraries(self) -> tuple[Any, ...]:
        """The last has `__chkstk`, by which a large frame touches each of its pages in turn."""
        return ctypes.pythonapi, ctypes.CDLL("ucrtbase"), self._kernel, ctypes.CDLL("ntdll")

    def reserve_code(self, size: int) -> int:
        if not (start := self._kernel.VirtualAlloc(None, c_size_t(size), _COMMIT_AND_RESERVE, _READ_WRITE)):
            raise _refusal_to_map()
        return int(start)

    def install_code(self, start: int, code: bytes) -> None:
        ctypes.memmove(start, code, len(code))
        pages = c_void_p(start), c_size_t(len(code))
        if not self._kernel.VirtualProtect(*pages, _READ_EXECUTE, byref(c_uint32())):
            raise _refusal_to_map()
        self._kernel.FlushInstructionCache(_THIS_PROCESS, *pages)

    def release_code(self, start: int, size: int) -> None:
        self._kernel.VirtualFree(c_void_p(start), c_size_t(0), _RELEASE)

    def address_of(self, symbol: str) -> int:
        for library in self._libraries:
            with contextlib.suppress(AttributeError):
                return ctypes.cast(library[symbol], c_void_p).value or 0
        raise AttributeError(f"undefined symbol: {symbol}")

    def allowed_cores(self) -> set[int]:
        """A mask covers one group of 64 cores, and is no limit unless it leaves some of those out."""
        own, every = c_size_t(), c_size_t()
        self._kernel.GetProcessAffinityMask(_THIS_PROCESS, byref(own), byref(every))
        if own.value in (0, every.value):
            return super().allowed_cores()
        return {core for core in range(64) if own.value >> core & 1}

    def private_caches(self) -> tuple[int, int]:
        size, ask = c_uint32(), self._kernel.GetLogicalProcessorInformation
        ask(None, byref(size))
        facts, found = ctypes.create_string_buffer(size.value), dict[int, int]()
        if not ask(facts, byref(size)):
            return LEAST_CACHES
        for subject, level, length, kind in _PROCESSOR_FACT.iter_unpack(facts):
            if subject == _ABOUT_A_CACHE and kind != _OF_INSTRUCTIONS and length:
                found.setdefault(level, length)
        return found.get(1, LEAST_CACHES[0]), found.get(2, LEAST_CACHES[1])

    def memory_bytes(self) -> int:
        status = (ctypes.c_uint64 * 8)(64)  # a `MEMORYSTATUSEX`, which starts with its own size
        self._kernel.GlobalMemoryStatusEx(status)
        return int(status[1])

    def at_fork(self, **handlers: Callable[[], Any]) -> None:
        """There is no fork."""

    def is_private(self, path: Path, status: os.stat_result) -> bool:
        return access_lists.is_private(path)

    def lock_file(self, descriptor: int, *, is_shared: bool, may_wait: bool) -> None:
        handle, place = _lock_range(descriptor)
        flags = _LOCK_ALONE * (not is_shared) | _LOCK_AT_ONCE * (not may_wait)
        if not self._kernel.LockFileEx(handle, flags, 0, 1, 0, place):
            code = _ctypes.get_last_error()
            raise BlockingIOError() if code == _LOCK_VIOLATION else _ctypes.WinError(code)

    def unlock_file(self, descriptor: int) -> None:
        handle, place = _lock_range(descriptor)
        self._kernel.UnlockFileEx(handle, 0, 1, 0, place)

    def write_at(self, descriptor: int, data: Any, offset: int) -> int:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.write(descriptor, data)

    def replace(self, source: Path, target: Path) -> None:
        """Windows refuses while a reader, such as a virus scanner, has either file open."""
        deadline = time.monotonic() + _SECONDS_FOR_READERS
        while time.monotonic() < deadline:
            with contextlib.suppress(PermissionError):
                return os.replace(source, target)
            time.sleep(_SECONDS_BETWEEN_TRIES)
        os.replace(source, target)

    def allocate_aligned(self, place: Val, size: Val, alignment: int) -> Val:
        """What `_aligned_malloc` gives cannot go to `free`."""
        place.store(block := place.fn.call("malloc", PTR, size))
        return block.eq(0)

    def now(self, fn: Function) -> Val:
        places = fn.stack(I64), fn.stack(I64)
        fn.call("QueryPerformanceCounter", I32, places[0])
        fn.call("QueryPerformanceFrequency", I32, places[1])
        ticks, rate = (place.load(I64) for place in places)
        return ticks / rate * 10**9 + ticks % rate * 10**9 / rate

    def nap(self, fn: Function, microseconds: int) -> None:
        """The shortest `Sleep` may take 16 ms."""
        deadline = self.now(fn) + 1000 * microseconds
        with fn.forever() as over:
            self.yield_core(fn)
            fn.jump_unless(self.now(fn) < deadline, over)

    def yield_core(self, fn: Function) -> None:
        fn.call("SwitchToThread", I32)

    def this_thread(self, fn: Function) -> Val:
        return fn.call("GetCurrentThreadId", I32).convert("zext", I64)

    def start_thread(self, handle: Val, function: Val, argument: Val) -> None:
        fn, null = handle.fn, handle.fn.const(PTR, 0)
        size, flags = fn.index(STACK_BYTES), fn.const(I32, _STACK_IS_RESERVED)
        handle.store(fn.call("CreateThread", I64, null, size, function, argument, flags, null))

    def join_thread(self, handle: Val) -> None:
        handle.fn.call("WaitForSingleObject", I32, handle, handle.fn.const(I32, _FOR_EVER))
        handle.fn.call("CloseHandle", I32, handle)

    def prepare(self, gathering: Gathering) -> None:
        gathering.lock.fn.call("InitializeSRWLock", VOID, gathering.lock)
        gathering.lock.fn.call("InitializeConditionVariable", VOID, gathering.condition)

    def enter(self, gathering: Gathering) -> None:
        gathering.lock.fn.call("AcquireSRWLockExclusive", VOID, gathering.lock)

    def leave(self, gathering: Gathering) -> None:
        gathering.lock.fn.call("ReleaseSRWLockExclusive", VOID, gathering.lock)

    def sleep_in(self, gathering: Gathering) -> None:
        fn = gathering.lock.fn
        limit, exclusively = fn.const(I32, _FOR_EVER), fn.const(I32, 0)
        fn.call("SleepConditionVariableSRW", I32, gathering.condition, gathering.lock, limit, exclusively)

    def wake_all(self, gathering: Gathering) -> None:
        gathering.lock.fn.call("WakeAllConditionVariable", VOID, gathering.condition)

    def save_float_mode(self, place: Val) -> None:
        """Nothing here uses the x87, so one register is the whole mode."""
        place.fn.call("llvm.x86.sse.stmxcsr", VOID, place)

    def set_float_mode(self, place: Val) -> None:
        place.fn.call("llvm.x86.sse.ldmxcsr", VOID, place)
