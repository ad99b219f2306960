"""Who can change a file on Windows, where its mode says nothing."""

from __future__ import annotations

import ctypes
import functools
import os
import struct
from collections.abc import Iterator
from ctypes import byref, c_uint32, c_void_p
from pathlib import Path
from typing import Any

_OWNER_AND_ACCESS = 0x1 | 0x4
_THIS_PROCESS_TOKEN, _TOKEN_USER = c_void_p(-4), 1
_DENIALS, _ONLY_FOR_CHILDREN = (1, 6, 10, 12), 0x8
# To write or add, to append, to delete a child or itself, to change its rights or owner, and the generic two.
_RIGHTS_TO_CHANGE = 0x2 | 0x4 | 0x40 | 0x10000 | 0x40000 | 0x80000 | 0x10000000 | 0x40000000
Identity = tuple[int, ...]
"""The numbers of a security identifier after `S-1`."""
_TRUSTED = ((5, 18), (5, 32, 544), (3, 4))  # the system, the administrators and whoever is the owner
_PACKAGES = 15  # a grant to an application's container gives nothing that its user lacks


@functools.cache
def _security() -> Any:
    return ctypes.CDLL("advapi32")


def _identity(data: bytes, start: int) -> Identity:
    authority = int.from_bytes(data[start + 2 : start + 8], "big")
    return authority, *struct.unpack_from(f"<{data[start + 1]}I", data, start + 8)


@functools.cache
def _this_user() -> Identity:
    answer = ctypes.create_string_buffer(256)
    if not _security().GetTokenInformation(_THIS_PROCESS_TOKEN, _TOKEN_USER, answer, 256, byref(c_uint32())):
        return ()
    return _identity(answer.raw, struct.unpack_from("P", answer)[0] - ctypes.addressof(answer))


def writers(descriptor: bytes) -> Iterator[Identity]:
    """Those who can change what a self-relative security descriptor guards."""
    owner, access = struct.unpack_from("<4xI8xI", descriptor)
    if not owner or not access:
        yield 1, 0  # everyone
        return
    yield _identity(descriptor, owner)
    entry = access + 8
    for _ in range(struct.unpack_from("<4xH", descriptor, access)[0]):
        kind, flags, length, rights = struct.unpack_from("<BBHI", descriptor, entry)
        if kind not in _DENIALS and not flags & _ONLY_FOR_CHILDREN and rights & _RIGHTS_TO_CHANGE:
            yield _identity(descriptor, entry + 8)
        entry += length


def is_private(path: Path) -> bool:
    size, ask = (
        c_uint32(),
        functools.partial(_security().GetFileSecurityW, os.fspath(path), _OWNER_AND_ACCESS),
    )
    ask(None, 0, byref(size))
    descriptor = ctypes.create_string_buffer(size.value)
    return bool(ask(descriptor, size, byref(size))) and all(
        x in (_this_user(), *_TRUSTED) or x[0] == _PACKAGES for x in writers(descriptor.raw)
    )
