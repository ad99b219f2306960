"""What compiled code depends on besides its program and its target: Plait's source, Python and NumPy."""

from __future__ import annotations

import hashlib
import importlib.machinery
import importlib.resources
import os
import sys
from collections.abc import Iterator
from importlib.resources.abc import Traversable

import numpy as np


def _modules(folder: Traversable, prefix: str = "") -> Iterator[tuple[str, bytes]]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".pyc")) and entry.is_file():
            yield prefix + entry.name, entry.read_bytes()
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _modules(entry, f"{prefix}{entry.name}/")


def source_digest(package: Traversable) -> str:
    """Where the files cannot be read, as in a frozen application, it matches that of no other process."""
    try:
        hashes = [(name, hashlib.sha256(contents).hexdigest()) for name, contents in _modules(package)]
    except OSError:
        hashes = []
    return hashlib.sha256(repr(hashes).encode() if hashes else os.urandom(32)).hexdigest()


# Code has the offsets of objects' fields in it, which differ in free-threaded and debugging builds.
_INTERPRETER = sys.version, importlib.machinery.EXTENSION_SUFFIXES, object.__basicsize__
# Taken on import, as the files may be upgraded while this process still runs what they held.
DIGEST = repr((source_digest(importlib.resources.files("plait")), _INTERPRETER, np.__version__))
