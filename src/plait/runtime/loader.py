"""Turns LLVM IR into addresses in this process, through the disk cache."""

from __future__ import annotations

import concurrent.futures
import contextlib
import struct
import sys
from collections.abc import Callable, Mapping

from plait.llvm import pieces, room, target
from plait.llvm.target import Target
from plait.runtime import cache, images, installation, linker, systems

_PIECE = 200_000  # characters, which take LLVM a tenth of a second
_MOST_THREADS = 8

# A child must not inherit LLVM in the middle of another thread's work.
systems.HOST.at_fork(before=target.hold, after_in_parent=target.release, after_in_child=target.release)


def obstacle() -> str:
    """Why nothing can be compiled here, if that is so."""
    processor, bits = target.PROCESSOR, 8 * struct.calcsize("P")
    if processor in systems.HOST.processors and bits == 64:
        return ""
    return f"Plait cannot compile for {sys.platform} on {processor} ({bits}-bit)"


def _object_codes(machine: Target, modules: list[tuple[str, bool]], threads: int) -> list[bytes]:
    """Threads are not worth starting for short modules, nor where they might leave LLVM too little room."""
    is_long = len(modules) > 1 and sum(len(text) for text, _ in modules) > _PIECE
    if threads > 1 and is_long and room.suffices([x for x, _ in modules], machine.has_mask_registers):
        # Perhaps none can start. Once the main thread has ended, even importing the pool fails.
        with contextlib.suppress(RuntimeError), concurrent.futures.ThreadPoolExecutor(threads) as pool:
            return list(pool.map(lambda x: target.object_code_apart(x[0], machine, x[1]), modules))
    return [target.object_code(text, machine, optimise) for text, optimise in modules]


def image_for(
    machine: Target, text: str, optimise: bool = False, companion: str = "", threads: int = 1
) -> tuple[images.Image, bool]:
    """Compiles and links a module. Also gives whether the code came from the disk cache.

    `companion` has functions for it to call, which do not call each other. It is never optimised.
    """
    if reason := obstacle():
        raise OSError(reason)
    modules = [(text, optimise), *((x, False) for x in pieces.cut(companion, _PIECE) if x)]
    keys = [cache.key(installation.DIGEST, target.VERSION, str(machine), str(x), y) for y, x in modules]
    codes = {key: code for key in keys if (code := cache.read(key)) is not None}
    missing = {key: module for key, module in zip(keys, modules) if key not in codes}
    for key, code in zip(missing, _object_codes(machine, [*missing.values()], min(threads, _MOST_THREADS))):
        cache.write(key, codes.setdefault(key, code))
    return linker.link([codes[key] for key in keys]), not missing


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
