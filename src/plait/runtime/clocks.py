"""The system's clocks, for native code to read as the `time` module does."""

from __future__ import annotations

import functools
import re
import time
from typing import Any

from plait.llvm.builder import I32, I64, Module
from plait.runtime import loader
from plait.runtime.images import Mapped
from plait.runtime.systems import posix


def number_of(name: Any) -> int | None:
    """The clock that a function of `time` reads with `clock_gettime`, if it does."""
    found = re.fullmatch(r"clock_gettime\((\w+)\)", time.get_clock_info(name).implementation)
    return getattr(time, found[1], None) if found else None


@functools.cache
def _library() -> Mapped:
    fn = (module := Module()).function("read_clock", I64, [I32], exported=True)
    fn.ret(posix.read_clock(fn.params[0]))
    return loader.load(str(module), {})


def reader() -> int:
    """The address of a C function from a clock's number to its nanoseconds."""
    return _library()["read_clock"]
