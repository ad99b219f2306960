"""A checkpoint's folder: a manifest that is replaced atomically, and the generation of files it names."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import json
import os
import re
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

MANIFEST, VERSION = "plait-checkpoint.json", 1
_LOCK = "plait-checkpoint.lock"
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
def _lock(file: IO[Any], operation: int) -> Iterator[bool]:
    """Gives False if the lock is another's. Some cluster file systems have no locks, and so no owners."""
    is_free = True
    try:
        fcntl.flock(file, operation)
    except OSError as error:
        is_free = not isinstance(error, BlockingIOError)
    try:
        yield is_free
    finally:
        with contextlib.suppress(OSError):  # closing would leave it to a child that was forked meanwhile
            fcntl.flock(file, fcntl.LOCK_UN)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Two saves at once would remove each other's generations."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / _LOCK).open("a") as file, _lock(file, fcntl.LOCK_EX):
        yield


@contextlib.contextmanager
def _claimed(generation: Path, mode: str, operation: int) -> Iterator[bool]:
    """A generation's lock is on its first array, so that a reader has nothing to create."""
    with contextlib.ExitStack() as held:
        try:
            file = held.enter_context((generation / "0.npy").open(mode))
        except OSError:
            file = None
        yield file is None or held.enter_context(_lock(file, operation))


def kept(generation: Path) -> contextlib.AbstractContextManager[bool]:
    """Saves leave the generation in place meanwhile, unless it is gone already or there are no locks."""
    return _claimed(generation, "rb", fcntl.LOCK_SH)


def begin(folder: Path) -> str:
    generation = f"plait-generation-{uuid.uuid4().hex}"
    (folder / generation).mkdir()
    return generation


def _sync(folder: Path) -> None:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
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
        os.fsync(file.fileno())
    for changed in (folder / generation, folder, folder.parent):
        _sync(changed)
    os.replace(draft, folder / MANIFEST)
    _sync(folder)
    for other in folder.iterdir():
        if other.name != generation:
            discard(other)


def discard(generation: Path) -> None:
    """Remove only what a save writes. What is being read, or cannot be removed, waits for the next save."""
    if not _GENERATION.fullmatch(generation.name) or generation.is_symlink():
        return
    with contextlib.suppress(OSError), _claimed(generation, "r+b", fcntl.LOCK_EX | fcntl.LOCK_NB) as is_free:
        if not is_free:
            return
        for file in generation.iterdir():
            if _OUR_FILE.fullmatch(file.name):
                file.unlink()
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
