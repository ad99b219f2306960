"""Words that threads share. Arm may reorder any two accesses that these do not keep in order."""

from __future__ import annotations

from plait.llvm.builder import I32, I64, VOID, Function, Val

_WHOLE_SYSTEM, _YIELD = 15, 1


def read(word: Val) -> Val:
    """All threads see every `read` and `update` in one order, and each publishes or acquires the rest."""
    return word.fn.emit(I64, f"load atomic i64, {word} seq_cst, align 8")


def update(word: Val, operation: str, value: Val | int) -> Val:
    """Gives what the word held."""
    return word.fn.emit(I64, f"atomicrmw {operation} {word}, {word.fn.index(value)} seq_cst")


def peek(word: Val) -> Val:
    """It may be stale, and says nothing about any other memory."""
    return word.fn.emit(I64, f"load atomic i64, {word} monotonic, align 8")


def pause(fn: Function, is_x86: bool) -> None:
    """For each turn of a loop that waits."""
    if is_x86:
        fn.call("llvm.x86.sse2.pause", VOID)
    else:
        fn.call("llvm.aarch64.hint", VOID, fn.const(I32, _YIELD))


def fetch_afresh(fn: Function, is_x86: bool) -> None:
    """Before running code that another thread has mapped: Arm may have fetched what was there before."""
    if not is_x86:
        fn.call("llvm.aarch64.isb", VOID, fn.const(I32, _WHOLE_SYSTEM))
