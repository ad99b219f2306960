"""A checkpoint's folder: a manifest that is replaced atomically, and the generation of files it names."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import re
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

MANIFEST, VERSION = "plait-checkpoint.json", 1
_LOCK = "plait-checkpoint.lock"
_GENERATION = re.compile(r"plait-generation-[0-9a-f]{32}")
_OUR_FILE = re.compile(rf"\d+\.npy|{re.escape(MANIFEST)}")


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Two saves at once would remove each other's generations."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / _LOCK).open("a") as file:
        with contextlib.suppress(OSError):  # some cluster file systems have no locks
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def begin(folder: Path) -> str:
    generation = f"plait-generation-{uuid.uuid4().hex}"
    (folder / generation).mkdir()
    return generation


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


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
        with contextlib.suppress(PermissionError):  # the parent need not be readable
            _sync(changed)
    os.replace(draft, folder / MANIFEST)
    _sync(folder)
    for other in folder.iterdir():
        if other.name != generation:
            discard(other)


def discard(generation: Path) -> None:
    """Remove only what a save writes. Whatever cannot be removed is tried again by the next save."""
    if not _GENERATION.fullmatch(generation.name) or generation.is_symlink():
        return
    with contextlib.suppress(OSError):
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
