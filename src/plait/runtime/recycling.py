"""An allocator for large results. It keeps the last few blocks that were freed, within the arena's limit.

The C library gives such blocks back to the system, which then has to clear fresh pages for every call. That
takes about as long as a kernel that is bound by memory. The arrays are ordinary ones that own their data:
NumPy lets each array have an allocator, and keeps it with the array.
"""

from __future__ import annotations

import contextvars
import ctypes
import functools
from collections.abc import Callable
from typing import Any

from plait.llvm.builder import I64, PTR, VOID, Module
from plait.llvm.target import Target
from plait.runtime import arena, loader, ndarrays, systems

SMALLEST_BYTES = 2**20
_ALIGNMENT = 64
_SET_HANDLER, _GET_HANDLER, _DEFAULT_HANDLER = 304, 305, 306  # places in NumPy's table
_FUNCTIONS = ("allocate", "allocate_zeros", "reallocate", "release")


class _Handler(ctypes.Structure):
    """`PyDataMem_Handler` in NumPy's `ndarraytypes.h`."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("context", ctypes.c_void_p),
        *((name, ctypes.c_void_p) for name in _FUNCTIONS),
    )


def _define_allocate(module: Module) -> None:
    fn = module.function("allocate", PTR, [PTR, I64], exported=True)
    size, found = fn.params[1], fn.stack(PTR)
    found.store(fn.const(PTR, 0))
    with arena.kept_state(fn) as (total, kept), fn.forever() as taken:
        with fn.loop(arena.PROGRAM_SLOTS, arena.KEPT_SLOTS) as slot:
            is_alike = arena.capacity_field(kept, slot).load(I64).eq(size)
            with fn.when(is_alike):
                found.store(arena.pointer_field(kept, slot).load(PTR))
                arena.set_slot(kept, slot, fn.const(PTR, 0), fn.index(0))
                total.store(total.load(I64) - size)
                fn.leave(f"br label %{taken}")
        fn.leave(f"br label %{taken}")
    with fn.when(found.load(I64).eq(0)):
        with fn.when(systems.HOST.allocate_aligned(found, size, _ALIGNMENT)):
            fn.ret(fn.const(PTR, 0))
        systems.HOST.ask_for_huge_pages(found.load(PTR), size)
    fn.ret(found.load(PTR))


def _define_release(module: Module) -> None:
    """The block goes to the front of the queue, and the oldest falls off its end."""
    fn = module.function("release", VOID, [PTR, PTR, I64], exported=True)
    block, size = fn.variable(fn.params[1]), fn.variable(fn.params[2])
    with arena.kept_state(fn) as (total, kept), fn.forever() as placed:
        is_wanted = (size.get() >= SMALLEST_BYTES) & (total.load(I64) + size.get() <= arena.LIMIT_BYTES)
        fn.jump_unless(is_wanted, placed)
        total.store(total.load(I64) + size.get())
        with fn.loop(arena.PROGRAM_SLOTS, arena.KEPT_SLOTS) as slot:
            older = arena.pointer_field(kept, slot).load(PTR), arena.capacity_field(kept, slot).load(I64)
            arena.set_slot(kept, slot, block.get(), size.get())
            block.set(older[0])
            size.set(older[1])
            fn.jump_unless(older[1].ne(0), placed)
        total.store(total.load(I64) - size.get())
        fn.leave(f"br label %{placed}")
    fn.call("free", VOID, block.get())


@loader.Shared
def _routines(target: Target) -> str:
    module = Module()
    _define_allocate(module)
    _define_release(module)
    for name, plain, first in (("allocate_zeros", "calloc", I64), ("reallocate", "realloc", PTR)):
        fn = module.function(name, PTR, [PTR, first, I64], exported=True)
        fn.ret(fn.call(plain, PTR, *fn.params[1:]))
    return str(module)


def _handler() -> object:
    library = _routines.load(arena.IMPORTS)
    handler, label = (
        _Handler(b"plait", 1, None, *(library[x] for x in _FUNCTIONS)),
        ctypes.c_char_p(b"mem_handler"),
    )
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((library, handler, label)))  # arrays may outlive this module
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    return signature(("PyCapsule_New", ctypes.pythonapi))(ctypes.addressof(handler), label, None)


@functools.cache
def allocator() -> Callable[..., Any]:
    """As `Routines.empty`. An allocator that the user has chosen stays in charge."""
    ours, empty = _handler(), ndarrays.routines().empty
    choose = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(ndarrays.numpy_entry(_SET_HANDLER))
    current = ctypes.PYFUNCTYPE(ctypes.py_object)(ndarrays.numpy_entry(_GET_HANDLER))
    default = ctypes.py_object.from_address(ndarrays.numpy_entry(_DEFAULT_HANDLER)).value

    def with_ours(*arguments: Any) -> Any:
        if current() is default:
            choose(ours)
        return empty(*arguments)

    # The choice is a context variable, so it ends with the copy of the context, whatever is raised.
    return lambda *arguments: contextvars.copy_context().run(with_ours, *arguments)
