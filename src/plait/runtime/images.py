"""Maps linked machine code into this process. It needs no compiler."""

from __future__ import annotations

import ctypes
import errno
import mmap
import os
import struct
import weakref
from collections.abc import Mapping
from typing import NamedTuple

_PROCESS = ctypes.CDLL(None, use_errno=True)
_PROCESS.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long
_PROCESS.mmap.restype = ctypes.c_ssize_t
_PROCESS.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_PROCESS.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t


class Address(NamedTuple):
    """The eight bytes at `place` hold the address of `symbol`, or else of the image, plus `offset`."""

    place: int
    symbol: str | None
    offset: int


class Image(NamedTuple):
    """Code and its constants. Nothing in it is written once it runs, so state comes from imports."""

    code: bytes
    addresses: tuple[Address, ...]
    exports: dict[str, int]


def _checked(result: int) -> int:
    if result == -1:
        code = ctypes.get_errno()
        kind = MemoryError if code == errno.ENOMEM else OSError  # a security policy may forbid it
        raise kind(f"machine code cannot be mapped: {os.strerror(code)}")
    return result


def _address_in_process(symbol: str) -> int:
    return int(ctypes.cast(_PROCESS[symbol], ctypes.c_void_p).value or 0)


class Mapped:
    """An image in one run of pages, which stay mapped for as long as this object lives.

    What `imports` lacks is looked up in the process, which has the C library and Python's C API.
    """

    def __init__(self, image: Image, imports: Mapping[str, int]) -> None:
        code, size = bytearray(image.code), len(image.code)
        writeable, private = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        start = _checked(_PROCESS.mmap(None, size, writeable, private, -1, 0))
        weakref.finalize(self, _PROCESS.munmap, start, size).atexit = False  # threads may still run it
        for place, symbol, offset in image.addresses:
            base = start if symbol is None else imports.get(symbol) or _address_in_process(symbol)
            struct.pack_into("<Q", code, place, base + offset)
        ctypes.memmove(start, bytes(code), size)
        # As these pages have never been run, the system also brings Arm's instruction cache up to date.
        _checked(_PROCESS.mprotect(start, size, mmap.PROT_READ | mmap.PROT_EXEC))
        self._exports = {name: start + offset for name, offset in image.exports.items()}

    def __getitem__(self, name: str) -> int:
        return self._exports[name]
