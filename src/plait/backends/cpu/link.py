"""Loads an emitted program, with the routines that it uses, as a function that Python can call."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping

from plait.backends.cpu import gemm
from plait.backends.cpu.program import Emitted
from plait.backends.host.calls import Handler
from plait.runtime import arena, loader, threads

_METH_FASTCALL = 0x80


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def link(emitted: Emitted, symbols: Mapping[str, int] | None = None) -> tuple[Callable[..., int], bool]:
    """The function, and whether its code came from the disk cache."""
    imports = {"plait_pool": threads.STATE_ADDRESS, **(symbols or {})}
    imports.update({name: gemm.library(*types)["plait_gemm"] for name, types in emitted.matmuls.items()})
    if emitted.is_threaded:
        imports["plait_parallel"] = threads.library()["plait_parallel"]
    if "@plait_borrow" in emitted.host:
        imports.update({name: arena.library()[name] for name in arena.EXPORTS})
    library = loader.load(emitted.host, imports, emitted.optimise_host, emitted.kernels)
    definition = _MethodDef(b"compiled", library["entry"], _METH_FASTCALL, None)
    handler = Handler(emitted.sites, owned=(library, definition))
    return _new_builtin(ctypes.addressof(definition), handler, None), library.from_disk
