"""Turns LLVM IR into addresses in this process, through the disk cache."""

from __future__ import annotations

import struct
import sys
from collections.abc import Callable, Mapping

from plait.llvm import target
from plait.llvm.target import Target
from plait.runtime import cache, images, installation, linker, systems

# A child must not inherit LLVM in the middle of another thread's work.
systems.HOST.at_fork(before=target.hold, after_in_parent=target.release, after_in_child=target.release)


def obstacle() -> str:
    """Why nothing can be compiled here, if that is so."""
    processor, bits = target.PROCESSOR, 8 * struct.calcsize("P")
    if processor in systems.HOST.processors and bits == 64:
        return ""
    return f"Plait cannot compile for {sys.platform} on {processor} ({bits}-bit)"


def _object_code(machine: Target, text: str, optimise: bool) -> tuple[bytes, bool]:
    key = cache.key(installation.DIGEST, target.VERSION, str(machine), str(optimise), text)
    code = cache.read(key)
    if code is not None:
        return code, True
    code = target.object_code(text, machine, optimise)
    cache.write(key, code)
    return code, False


def image_for(
    machine: Target, text: str, optimise: bool = False, companion: str = ""
) -> tuple[images.Image, bool]:
    """Compiles and links a module. Also gives whether the code came from the disk cache.

    `companion` is a second module to link with it, which is never optimised.
    """
    if reason := obstacle():
        raise OSError(reason)
    modules = [(text, optimise), *[(companion, False)] * bool(companion)]
    codes, were_cached = zip(*(_object_code(machine, *module) for module in modules))
    return linker.link(codes), all(were_cached)


def load(
    text: str, imports: Mapping[str, int] | None = None, optimise: bool = False, companion: str = ""
) -> images.Mapped:
    """The module may call the C library, the Python C API and `imports`."""
    return images.Mapped(image_for(target.host(), text, optimise, companion)[0], imports or {})


class Shared:
    """Decorates what writes a module that programs share. An exported package has its code ready made."""

    def __init__(self, text: Callable[..., str], optimise: bool = False) -> None:
        self.text, self.optimise = text, optimise

    def image(self, machine: Target, *arguments: str) -> images.Image:
        return image_for(machine, self.text(machine, *arguments), self.optimise)[0]

    def load(self, imports: Mapping[str, int], *arguments: str) -> images.Mapped:
        return images.Mapped(self.image(target.host(), *arguments), imports)
