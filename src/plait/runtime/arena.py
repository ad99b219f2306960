"""Scratch memory that is kept between calls, since fresh pages cost more than most kernels.

A call has a table of slots, each a pointer and a capacity. It borrows the blocks that earlier calls left, and
at its end it leaves its own. A concurrent call finds none, and allocates. The kept blocks have a lock, which
is never waited for: a call that finds it taken borrows nothing, or frees what it would have left.
Taking the lock acquires, and freeing it releases, all writes to the slots and to the blocks that they hold.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterator
from contextlib import contextmanager

from plait.llvm.builder import I1, I8, I64, PTR, VOID, Function, Module, Val
from plait.llvm.target import Target
from plait.runtime import loader, systems
from plait.runtime.images import Mapped

LIMIT_BYTES = 2**29
SLOT_WORDS = 2
_ALIGNMENT, _SPREAD = 64, 4096
EXPORTS = ("plait_borrow", "plait_leave", "plait_grow", "plait_allocate")
PROGRAM_SLOTS = 4096
KEPT_SLOTS = PROGRAM_SLOTS + 8
"""The last few hold the blocks of results that have been freed."""
_MOST_ELEMENTS = 2**52

# The total of the capacities, the lock, and then the slots.
_kept = (ctypes.c_int64 * (2 + SLOT_WORDS * KEPT_SLOTS))()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_kept))  # a daemon thread's call outlives this module
IMPORTS = {"plait_kept": ctypes.addressof(_kept)}


def kept_bytes() -> int:
    return int(_kept[0])


def start_of(block: Val) -> Val:
    """An aligned address in its first page.

    Large blocks all start alike in a page, and arrays that did so would compete for a few lines of the cache.
    """
    address = block.convert("ptrtoint", I64)
    scattered = ((address >> 12) * 0x9E3779B1 >> 20) & (_SPREAD - _ALIGNMENT)
    return block.offset(I8, (scattered - address) & (_SPREAD - 1))


def pointer_field(table: Val, slot: int | Val) -> Val:
    return table.offset(I64, slot * SLOT_WORDS)


def capacity_field(table: Val, slot: int | Val) -> Val:
    return table.offset(I64, slot * SLOT_WORDS + 1)


@contextmanager
def kept_state(fn: Function) -> Iterator[tuple[Val, Val]]:
    """Emits code that has the total and the slots to itself. It is skipped if it cannot."""
    fn.module.globals["plait_kept"] = "external global i8"
    total = fn.symbol("plait_kept")
    lock = total.offset(I64, 1)
    with fn.when(fn.emit(I64, f"atomicrmw xchg {lock}, i64 1 acquire").eq(0)):
        yield total, total.offset(I64, 2)
        fn.line(f"store atomic i64 0, {lock} release, align 8")


def set_slot(table: Val, slot: Val, pointer: Val, capacity: Val) -> None:
    pointer_field(table, slot).store(pointer)
    capacity_field(table, slot).store(capacity)


def _define_borrow(module: Module) -> None:
    fn = module.function("plait_borrow", VOID, [PTR, I64], exported=True)
    table, count = fn.params
    null, zero = fn.const(PTR, 0), fn.index(0)
    with fn.loop(0, count) as slot:
        set_slot(table, slot, null, zero)
    with kept_state(fn) as (total, kept), fn.loop(0, count.intrinsic("smin", PROGRAM_SLOTS)) as slot:
        capacity = capacity_field(kept, slot).load(I64)
        set_slot(table, slot, pointer_field(kept, slot).load(PTR), capacity)
        set_slot(kept, slot, null, zero)
        total.store(total.load(I64) - capacity)


def _keep(table: Val, count: Val, total: Val, kept: Val) -> None:
    fn = table.fn
    held = fn.variable(total.load(I64))
    with fn.loop(0, count) as slot:
        held.set(held.get() + capacity_field(table, slot).load(I64))
    with fn.when(held.get() > LIMIT_BYTES, rare=True):  # what other programs left goes first
        with fn.loop(0, KEPT_SLOTS) as slot:
            fn.call("free", VOID, pointer_field(kept, slot).load(PTR))
            set_slot(kept, slot, fn.const(PTR, 0), fn.index(0))
        total.store(fn.index(0))
    with fn.loop(0, count) as slot:
        pointer, capacity = pointer_field(table, slot).load(PTR), capacity_field(table, slot).load(I64)
        is_vacant = pointer_field(kept, slot.intrinsic("smin", PROGRAM_SLOTS - 1)).load(I64).eq(0)
        with fn.when(is_vacant & (slot < PROGRAM_SLOTS) & (total.load(I64) + capacity <= LIMIT_BYTES)):
            set_slot(kept, slot, pointer, capacity)
            set_slot(table, slot, fn.const(PTR, 0), fn.index(0))
            total.store(total.load(I64) + capacity)


def _define_leave(module: Module) -> None:
    fn = module.function("plait_leave", VOID, [PTR, I64], exported=True)
    table, count = fn.params
    with kept_state(fn) as (total, kept):
        _keep(table, count, total, kept)
    with fn.loop(0, count) as slot:
        fn.call("free", VOID, pointer_field(table, slot).load(PTR))


def _define_grow(module: Module) -> None:
    """`plait_grow(slot, count, itemsize, keep_contents)` says whether the slot now has that capacity."""
    fn = module.function("plait_grow", I1, [PTR, I64, I64, I1], exported=True)
    slot, count, itemsize, keep_contents = fn.params
    zero = fn.index(0)
    with fn.when(count.compare("ugt", _MOST_ELEMENTS)):
        fn.ret(fn.const(I1, 0))
    capacity = (count * itemsize).intrinsic("smax", capacity_field(slot, 0).load(I64) * 5 / 4)
    with fn.when(~keep_contents):
        fn.call("free", VOID, slot.load(PTR))
        set_slot(slot, zero, fn.const(PTR, 0), zero)
    block = fn.call("realloc", PTR, slot.load(PTR), capacity + _SPREAD)
    address = block.convert("ptrtoint", I64)
    with fn.when(address.eq(0)):
        fn.ret(fn.const(I1, 0))
    set_slot(slot, zero, block, capacity)
    with fn.when(~keep_contents):
        systems.HOST.ask_for_huge_pages(block, capacity)
    fn.ret(fn.const(I1, 1))


def _define_allocate(module: Module) -> None:
    """`plait_allocate(slot, count, itemsize)` gives the start of that many elements, or null."""
    fn = module.function("plait_allocate", PTR, [PTR, I64, I64], exported=True)
    slot, count, itemsize = fn.params
    is_small = capacity_field(slot, 0).load(I64) < count * itemsize
    with fn.when(is_small | count.compare("ugt", _MOST_ELEMENTS), rare=True):
        has_grown = fn.call("plait_grow", I1, *fn.params, fn.const(I1, 0))
        with fn.when(~has_grown):
            fn.ret(fn.const(PTR, 0))
    fn.ret(start_of(slot.load(PTR)))


@loader.Shared
def _routines(target: Target) -> str:
    module = Module()
    _define_borrow(module)
    _define_leave(module)
    _define_grow(module)
    _define_allocate(module)
    return str(module)


@functools.cache
def library() -> Mapped:
    return _routines.load(IMPORTS)
