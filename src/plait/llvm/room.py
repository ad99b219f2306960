"""How much memory LLVM takes to compile a module. It aborts the process when an allocation fails."""

from __future__ import annotations

import functools
import mmap
import re
import threading

# LLVM took at most two thirds of what these add up to, on 200 modules for AVX-512, AVX2 and Arm.
_TO_START = 2**24
_FOR_A_THREAD = 2**27
"""glibc maps this much to give a thread a heap. Without one, it spends a page on each allocation."""
_PER_CHARACTER = 12
"""For the IR of every function, with what is inlined into it, which stays until the end."""
_PER_CHARACTER_AT_WORK = 40
"""For the machine code of one function at a time."""
_PER_LANE = 20_000
"""For each lane of an operation that becomes scalar code."""

_DIVISION = re.compile(r"= [suf](?:div|rem) <(\d+) x i")
_MASKED = re.compile(r"call [^@\n]*@llvm\.masked\.(\w+)\.v(\d+)")
_CALLEE = re.compile(r"call [^@\n]*(@[^(\n]+)\(")
_NAME = re.compile(r"@[^(\n]+")


def _scalar_lanes(function: str, has_mask_registers: bool) -> int:
    """A masked access counts twice, as each of its lanes has a branch."""
    masked = (
        int(lanes)
        for kind, lanes in _MASKED.findall(function)
        if kind in ("gather", "scatter") or not has_mask_registers
    )
    return sum(map(int, _DIVISION.findall(function))) + 2 * sum(masked)


def needed(text: str, has_mask_registers: bool) -> int:
    """In bytes, beyond what it takes to start."""
    functions = f"\n{text}".split("\ndefine ")[1:]
    inlined = {
        _NAME.findall(x, 0, x.find("\n"))[0]: x for x in functions if "alwaysinline" in x[: x.find("\n")]
    }

    @functools.cache
    def expanded(function: str) -> tuple[int, int]:
        """Its characters and its scalar lanes, after inlining."""
        parts = [expanded(inlined[name]) for name in _CALLEE.findall(function) if name in inlined]
        characters, lanes = zip((len(function), _scalar_lanes(function, has_mask_registers)), *parts)
        return sum(characters), sum(lanes)

    found = list(map(expanded, functions))
    at_work = (_PER_CHARACTER_AT_WORK * characters + _PER_LANE * lanes for characters, lanes in found)
    return _PER_CHARACTER * max(len(text), sum(characters for characters, _ in found)) + max(
        at_work, default=0
    )


def require(size: int = 0) -> None:
    size += 0 if threading.current_thread() is threading.main_thread() else _FOR_A_THREAD
    try:
        mmap.mmap(-1, _TO_START + size, access=mmap.ACCESS_COPY).close()
    except OSError:
        raise MemoryError("too little memory is left to compile in") from None


def suffices(texts: list[str], has_mask_registers: bool) -> bool:
    """For compiling them all at once, each on a new thread."""
    try:
        require(sum(needed(x, has_mask_registers) + 2 * _FOR_A_THREAD for x in texts))
    except MemoryError:
        return False
    return True
