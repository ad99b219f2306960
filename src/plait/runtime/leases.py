"""The right to change a Python object's state from native code, while other threads leave it alone.

A lock for each use would cost more than a random draw does. So a program takes a lease at its first use of
the state, and gives it back before Python runs, before long work of another kind, and when it pauses.

The object's lock, or the GIL, orders one holder's writes before the next one's reads. Only `holder` is read
without it, by a call that looks for its own address there. No other thread writes that address, and a thread
always sees its own clearing of it, so a stale value can only be another's.
"""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator
from typing import Any, ClassVar

from plait.llvm.builder import I8, Val


class Lease(ctypes.Structure):
    """A subclass adds the state. Both functions take the address of that, and need the GIL."""

    _fields_: ClassVar[Any] = (
        ("holder", ctypes.c_void_p),  # the native call that has it
        ("next", ctypes.c_void_p),  # the state of another lease that this call has
        ("take", ctypes.c_void_p),  # (state, may_wait) gives 1, or 0 if it would wait or has raised
        ("give_back", ctypes.c_void_p),  # (state)
        ("needs_gil", ctypes.c_int64),  # whether the GIL is all that guards the state
    )

    @property
    def address(self) -> int:
        return ctypes.addressof(self) + ctypes.sizeof(Lease)


def field(state: Val, name: str, layout: type[Lease] = Lease) -> Val:
    return state.offset(I8, getattr(layout, name).offset - ctypes.sizeof(Lease))


_TAKE = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
_GIVE_BACK = ctypes.PYFUNCTYPE(None, ctypes.c_int64)


@contextlib.contextmanager
def holding(address: int) -> Iterator[None]:
    """For calls that are made from Python."""
    lease = Lease.from_address(address - ctypes.sizeof(Lease))
    _TAKE(lease.take)(address, True)
    try:
        yield
    finally:
        _GIVE_BACK(lease.give_back)(address)
