"""Turns LLVM IR into addresses in this process, through the disk cache."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm

from plait.llvm import target
from plait.runtime import cache

_library_numbers = itertools.count()


@dataclass(frozen=True)
class Library:
    """Loaded machine code, which stays mapped for as long as this object lives."""

    addresses: Any
    from_disk: bool

    def __getitem__(self, name: str) -> int:
        return int(self.addresses[name])


@functools.cache
def _linker() -> Any:
    return llvm.create_lljit_compiler(target.machine(target.host()))


def load(
    text: str, exports: Sequence[str], imports: Mapping[str, int] | None = None, optimise: bool = False
) -> Library:
    """Compile and link a module. It may call the C library, the Python C API and `imports`."""
    key = cache.key(text, str(target.host()), str(llvm.llvm_version_info), str(optimise))
    code = cache.read(key)
    from_disk = code is not None
    if code is None:
        code = target.object_code(text, target.host(), optimise)
        cache.write(key, code)
    with target.LOCK:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, address in (imports or {}).items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        return Library(builder.link(_linker(), f"plait{next(_library_numbers)}"), from_disk)
