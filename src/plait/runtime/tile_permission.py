"""Asks Linux to let this process use Intel's AMX tiles, without which their first use is fatal.

A grant holds for every thread, and for children made by `fork`. It enlarges the process's signal frames, and
makes `sigaltstack` refuse stacks too small for them, so it is not asked for until a product needs it.
"""

from __future__ import annotations

import ctypes
import functools
import sys

from plait.llvm import target

_SYS_ARCH_PRCTL = 158  # on x86-64
_ARCH_REQ_XCOMP_PERM = 0x1023
_XFEATURE_XTILEDATA = 18


@functools.cache
def is_granted() -> bool:
    """Linux refuses before 5.16, and while any thread has a signal stack with no room for the tiles."""
    if sys.platform != "linux" or "amx-tile" not in target.host().features:
        return False
    request = _SYS_ARCH_PRCTL, _ARCH_REQ_XCOMP_PERM, _XFEATURE_XTILEDATA
    return bool(ctypes.CDLL(None).syscall(*map(ctypes.c_long, request)) == 0)
