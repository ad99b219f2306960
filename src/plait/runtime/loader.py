"""Turns LLVM IR into addresses in this process, through the disk cache."""

from __future__ import annotations

import struct
import sys
from collections.abc import Mapping

from plait.llvm import target
from plait.runtime import cache, images, installation, linker, systems

# A child must not inherit LLVM in the middle of another thread's work.
systems.HOST.at_fork(before=target.hold, after_in_parent=target.release, after_in_child=target.release)


class Library(images.Mapped):
    from_disk = False


def obstacle() -> str:
    """Why nothing can be compiled here, if that is so."""
    processor, bits = target.PROCESSOR, 8 * struct.calcsize("P")
    if processor in systems.HOST.processors and bits == 64:
        return ""
    return f"Plait cannot compile for {sys.platform} on {processor} ({bits}-bit)"


def _object_code(text: str, optimise: bool) -> tuple[bytes, bool]:
    key = cache.key(installation.DIGEST, target.VERSION, str(target.host()), str(optimise), text)
    code = cache.read(key)
    if code is not None:
        return code, True
    code = target.object_code(text, target.host(), optimise)
    cache.write(key, code)
    return code, False


def load(
    text: str, imports: Mapping[str, int] | None = None, optimise: bool = False, companion: str = ""
) -> Library:
    """Compile and link a module. It may call the C library, the Python C API and `imports`.

    `companion` is a second module to link with it, which is never optimised.
    """
    if reason := obstacle():
        raise OSError(reason)
    compiled = [_object_code(text, optimise), *([_object_code(companion, False)] if companion else [])]
    library = Library(linker.link([code for code, _ in compiled]), imports or {})
    library.from_disk = all(was_cached for _, was_cached in compiled)
    return library
