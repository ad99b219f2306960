"""The disk cache, of object code and of what the passes make of a graph.

An entry is a SHA-256 digest of its key and contents, then the contents. It is written under a temporary
name and renamed, and any fault in reading one is a miss.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import threading
import time
from pathlib import Path

from plait.runtime import systems

DEFAULT_LIMIT_MB = 512
_SUFFIX = ".plait"
_PARTIAL = ".plait-partial"
_DIGEST_BYTES = 32
_ABANDONED_AFTER_SECONDS = 3600
_bytes_until_trim: dict[Path, int] = {}


def directory() -> Path:
    """The null device, where nothing can be cached, for a user who has no home directory."""
    chosen = os.environ.get("PLAIT_CACHE_DIR")
    if chosen:
        return Path(os.path.expanduser(chosen))
    import platformdirs  # slow to import, and often not needed

    try:
        usual = Path(platformdirs.user_cache_dir("plait"))
    except RuntimeError:
        return Path(os.devnull)
    return usual if usual.is_absolute() else Path(os.devnull)  # older releases leave the `~` in


def limit_bytes() -> int:
    try:
        return int(float(os.environ.get("PLAIT_CACHE_MB", DEFAULT_LIMIT_MB)) * 2**20)
    except (ValueError, OverflowError):
        return DEFAULT_LIMIT_MB * 2**20


def key(*ingredients: str) -> str:
    return hashlib.sha256("\0".join(ingredients).encode()).hexdigest()


def is_trusted() -> bool:
    """Entries are machine code, so a directory that other users can write is never used."""
    try:
        return systems.HOST.is_private(folder := directory(), folder.stat())
    except OSError:
        return False


def problem() -> str:
    """Why the cache is not in full use, if it is not."""
    folder = directory()
    if not os.path.lexists(folder):
        return ""
    if not os.path.isdir(folder):
        return "it is not a directory, so nothing is cached; set PLAIT_CACHE_DIR to one"
    if not is_trusted():
        return "other users can write to it, so it is not used; if it is yours, take that right from them"
    return "" if os.access(folder, os.W_OK) else "it is read-only, so nothing is added to it"


def _digest(name: str, contents: bytes) -> bytes:
    return hashlib.sha256(name.encode() + contents).digest()


def read(name: str) -> bytes | None:
    path = directory() / (name + _SUFFIX)
    if not is_trusted():
        return None
    try:
        with open(path, "rb") as file:
            if not systems.HOST.is_private(path, os.fstat(file.fileno())):
                return None
            digest, contents = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    if digest != _digest(name, contents):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # trimming removes the least recently used
    return contents


def write(name: str, contents: bytes) -> None:
    folder = directory()
    partial = folder / f"{name}.{os.getpid()}.{threading.get_ident()}{_PARTIAL}"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not is_trusted():
            return
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(_digest(name, contents) + contents)
        partial.replace(folder / (name + _SUFFIX))
        # Listing a full cache is slow, so list it only after writing a share of the limit.
        _bytes_until_trim[folder] = _bytes_until_trim.get(folder, 0) - len(contents)
        if _bytes_until_trim[folder] < 0:
            _bytes_until_trim[folder] = limit_bytes() // 10
            trim(limit_bytes() * 9 // 10)
    except OSError:
        with contextlib.suppress(OSError):
            partial.unlink()


def entries(suffix: str = _SUFFIX) -> list[tuple[Path, os.stat_result]]:
    """The entries, the most recently used first."""
    found = []
    with contextlib.suppress(OSError):
        for path in directory().glob("*" + suffix):
            with contextlib.suppress(OSError):  # another process may remove it meanwhile
                found.append((path, path.stat()))
    return sorted(found, key=lambda entry: -entry[1].st_mtime)


def trim(keep_bytes: int) -> None:
    """Remove the least recently used entries beyond `keep_bytes`, and what killed writers left."""
    long_ago = time.time() - _ABANDONED_AFTER_SECONDS
    doomed = [path for path, status in entries(_PARTIAL) if status.st_mtime < long_ago or not keep_bytes]
    for path, status in entries():
        keep_bytes -= max(status.st_size, 1)
        if keep_bytes < 0:
            doomed.append(path)
    for path in doomed:
        with contextlib.suppress(OSError):
            path.unlink()
