"""Turns LLVM IR into addresses in this process, through the disk cache."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from plait.llvm import target
from plait.runtime import cache

_LIBRARIES_PER_LINKER = 64
_library_numbers = itertools.count()


@dataclass(frozen=True)
class Library:
    """Loaded machine code, which stays mapped for as long as this object lives."""

    addresses: Any
    from_disk: bool

    def __getitem__(self, name: str) -> int:
        return int(self.addresses[name])


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """A linker keeps some memory for every library that it ever loaded, so each one takes only a few."""
    return llvm.create_lljit_compiler(target.machine(target.host()))


def _unload(addresses: Any, linker: Any) -> None:
    """The linker is an argument so that it outlives its libraries, whatever order the collector chooses."""
    addresses.close()


def _object_code(text: str, optimise: bool) -> tuple[bytes, bool]:
    key = cache.key(text, str(target.host()), str(llvm.llvm_version_info), str(optimise), _passes_version())
    code = cache.read(key)
    if code is not None:
        return code, True
    code = target.object_code(text, target.host(), optimise)
    cache.write(key, code)
    return code, False


@functools.cache
def _passes_version() -> str:
    """The text of a module already reflects all of Plait's source but the part that configures LLVM."""
    return cache.key(Path(target.__file__).read_bytes().hex())


def load(
    text: str,
    exports: Sequence[str],
    imports: Mapping[str, int] | None = None,
    optimise: bool = False,
    companion: str = "",
) -> Library:
    """Compile and link a module. It may call the C library, the Python C API and `imports`.

    `companion` is a second module to link with it, which is never optimised.
    """
    compiled = [_object_code(text, optimise), *([_object_code(companion, False)] if companion else [])]
    from_disk = all(was_cached for _, was_cached in compiled)
    with target.LOCK:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code, _ in compiled:
            builder.add_object_img(code)
        for name, address in (imports or {}).items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        number = next(_library_numbers)
        linker = _linker(number // _LIBRARIES_PER_LINKER)
        library = Library(builder.link(linker, f"plait{number}"), from_disk)
    weakref.finalize(library, _unload, library.addresses, linker).atexit = False  # threads may still run it
    return library
