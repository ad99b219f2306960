"""Asks the system to let this process use Intel's AMX tiles, without which their first use is fatal.

A grant holds for every thread, and for children made by `fork`. It enlarges the process's signal frames, and
makes `sigaltstack` refuse stacks too small for them, so it is not asked for until a product needs it.
"""

from __future__ import annotations

import functools

from plait.llvm import target
from plait.runtime import systems


@functools.cache
def is_granted() -> bool:
    return "amx-tile" in target.host().features and systems.HOST.grant_tiles()
