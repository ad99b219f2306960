"""The system's clocks, for native code to read as the `time` module does."""

from __future__ import annotations

import functools
import re
import time
from typing import Any

from plait.llvm.builder import I32, I64, Function, Module, Val
from plait.runtime import loader


def nanoseconds(fn: Function, clock: Val) -> Val:
    parts = fn.stack(I64, 2)
    fn.call("clock_gettime", I32, clock, parts)
    return parts.load(I64) * 10**9 + parts.offset(I64, 1).load(I64)


def number_of(name: Any) -> int | None:
    """The clock that a function of `time` reads with `clock_gettime`, if it does."""
    found = re.fullmatch(r"clock_gettime\((\w+)\)", time.get_clock_info(name).implementation)
    return getattr(time, found[1], None) if found else None


@functools.cache
def _library() -> loader.Library:
    fn = (module := Module()).function("read_clock", I64, [I32], exported=True)
    fn.ret(nanoseconds(fn, fn.params[0]))
    return loader.load(str(module), {})


def reader() -> int:
    """The address of a C function from a clock's number to its nanoseconds."""
    return _library()["read_clock"]
