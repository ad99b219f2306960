"""A checkpoint's folder: a manifest that is replaced atomically, and the generation of files it names."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import re
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from plait.runtime import systems

MANIFEST, VERSION = "plait-checkpoint.json", 1
_LOCK, _FIRST = "plait-checkpoint.lock", "0.npy"
_GENERATION = re.compile(r"plait-generation-[0-9a-f]{32}")
_OUR_FILE = re.compile(rf"\d+\.npy|{re.escape(MANIFEST)}")
# A folder need not be readable, and some CIFS and FUSE mounts cannot sync one. Neither is a failed write.
_CANNOT_SYNC = (
    errno.EACCES,
    errno.EPERM,
    errno.EINVAL,
    errno.EROFS,
    errno.ENOTSUP,
    errno.ENOSYS,
    errno.EBADF,
)


@contextlib.contextmanager
def _lock(file: IO[Any], is_shared: bool, may_wait: bool) -> Iterator[bool]:
    """Gives False if the lock is another's. Some cluster file systems have no locks, and so no owners."""
    is_free = True
    try:
        systems.HOST.lock_file(file.fileno(), is_shared=is_shared, may_wait=may_wait)
    except OSError as error:
        is_free = not isinstance(error, BlockingIOError)
    try:
        yield is_free
    finally:
        with contextlib.suppress(OSError):  # closing would leave it to a child that was forked meanwhile
            systems.HOST.unlock_file(file.fileno())


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Two saves at once would remove each other's generations."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / _LOCK).open("a") as file, _lock(file, is_shared=False, may_wait=True):
        yield


@contextlib.contextmanager
def _claimed(generation: Path, to_read: bool) -> Iterator[bool]:
    """A generation's lock is on its first array, so that a reader has nothing to create."""
    with contextlib.ExitStack() as held:
        try:
            file = held.enter_context((generation / _FIRST).open("rb" if to_read else "r+b"))
        except OSError:
            file = None
        yield file is None or held.enter_context(_lock(file, is_shared=to_read, may_wait=to_read))


def kept(generation: Path) -> contextlib.AbstractContextManager[bool]:
    """Saves leave the generation in place meanwhile, unless it is gone already or there are no locks."""
    return _claimed(generation, to_read=True)


def begin(folder: Path) -> str:
    generation = f"plait-generation-{uuid.uuid4().hex}"
    (folder / generation).mkdir()
    return generation


def _sync(folder: Path) -> None:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            systems.HOST.sync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise


def _crc(contents: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(contents, sort_keys=True).encode())


def commit(folder: Path, generation: str, contents: dict[str, Any]) -> None:
    """Make this generation the checkpoint, once all of it is on the disk, and remove the others."""
    manifest = {"version": VERSION, "generation": generation, **contents}
    draft = folder / generation / MANIFEST
    with draft.open("x") as file:
        json.dump({**manifest, "crc32": _crc(manifest)}, file, indent=1)
        file.flush()
        systems.HOST.sync(file.fileno())
    for changed in (folder / generation, folder, folder.parent):
        _sync(changed)
    systems.HOST.replace(draft, folder / MANIFEST)
    _sync(folder)
    for other in folder.iterdir():
        if other.name != generation:
            discard(other)


def discard(generation: Path) -> None:
    """Remove only what a save writes. What is being read, or cannot be removed, waits for the next save."""
    if not _GENERATION.fullmatch(generation.name) or generation.is_symlink():
        return
    with contextlib.suppress(OSError):
        with _claimed(generation, to_read=False) as is_free:
            if not is_free:
                return
            for file in generation.iterdir():
                if _OUR_FILE.fullmatch(file.name) and file.name != _FIRST:
                    file.unlink()
        (generation / _FIRST).unlink(missing_ok=True)  # Windows keeps a file that is open
        generation.rmdir()


def read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).exists():
        raise FileNotFoundError(f"there is no checkpoint, as {MANIFEST} is missing")
    try:
        manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        is_newer = manifest["version"] > VERSION
        is_intact = manifest.pop("crc32", None) == _crc(manifest)
    except (ValueError, KeyError, TypeError):
        is_newer = is_intact = False
    if is_newer:
        raise ValueError(f"its format is version {manifest['version']}, newer than {VERSION}: upgrade Plait")
    if not is_intact or not _GENERATION.fullmatch(manifest["generation"]):
        raise ValueError(f"{MANIFEST} is damaged")
    return manifest
