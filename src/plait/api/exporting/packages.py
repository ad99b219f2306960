"""`export`, its report, and the files that it writes."""

from __future__ import annotations

import functools
import inspect
import keyword
import marshal
import os
import pickle
import reprlib
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from plait.api.exporting import calling, opening, unpacking
from plait.api.exporting.levels import levels
from plait.api.exporting.shelving import Shelf
from plait.api.exporting.subject import Subject
from plait.api.exporting.variants import Exporting
from plait.capture.core.errors import CompileError
from plait.capture.program import compiling
from plait.dispatch import progress
from plait.runtime import loader, systems

_LAST_LINE = "\n\nglobals().update(_open())\n"


@dataclass(frozen=True)
class Exported:
    """What `export` has written."""

    path: Path
    signature: str
    fixed: dict[str, Any]
    """The values from outside the function that the package rests on, by name."""
    unread: list[str]
    """The names of those floats and arrays whose numbers it does not need, and has no copy of."""
    limits: list[str]
    """What every call must have in common with the examples, besides dtypes and ranks."""
    levels: list[str]
    platform: str
    size: int
    """In bytes."""

    def __str__(self) -> str:
        lines = [f"{self.path}: {self.signature}", f"{self.size:,} bytes, for {self.platform}"]
        lines += [f"CPU levels: {', '.join(self.levels)}"]
        values = {name: f"{name} = {_brief(x)}" for name, x in self.fixed.items()}
        for title, items in {
            "Fixed at export:": [x for name, x in values.items() if name not in self.unread],
            "Not copied, as only the type or shape matters:": [values[name] for name in self.unread],
            "Every call must have:": self.limits,
        }.items():
            lines += [title, *(f"  {item}" for item in items)] * bool(items)
        return "\n".join(lines)

    __repr__ = __str__


def _brief(value: Any) -> str:
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else reprlib.repr(value)


def _signed(text: bytes) -> bytes:
    """With a last line that shows whether it has been edited since. Git may change the ends of lines."""
    return text + b"# Exporting again replaces this file: %08x\n" % zlib.crc32(b"".join(text.split()))


def _is_as_exported(file: Path) -> bool:
    *lines, last = file.read_bytes().splitlines(keepends=True) or [b""]
    return _signed(b"".join(lines)).endswith(b"\n" + last.strip() + b"\n")


def _require_room(folder: Path) -> None:
    if not folder.name.isidentifier() or keyword.iskeyword(folder.name):
        raise ValueError(f"Python cannot import a package called {folder.name!r}: end `path` with a name")
    if (module := folder.with_suffix(".py")).exists():
        raise FileExistsError(f"a package at {folder} would hide {module}: choose another `path`")
    if (start := folder / "__init__.py").is_file():
        if not _is_as_exported(start):
            raise FileExistsError(f"{start} is not as `export` wrote it: delete it, or choose another `path`")
    elif folder.exists() and (not folder.is_dir() or set(os.listdir(folder)) - {"__pycache__"}):
        raise FileExistsError(f"{folder} exists, and is not an exported package: choose another `path`")


def _write(folder: Path, files: dict[str, bytes]) -> None:
    """A process that is importing the package sees each file whole."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        for name, contents in files.items():
            Path(scratch, name).write_bytes(contents)
        for name in files:
            systems.HOST.replace(Path(scratch, name), folder / name)


def _sealed(shelf: Shelf) -> bytes:
    sources = {"unpacking": inspect.getsource(unpacking), **shelf.bundle.sources()}
    codes = {name: compile(x, f"<{name}>", "exec", dont_inherit=True) for name, x in sources.items()}
    index = {
        "platform": opening._platform(),
        "python": opening._PYTHON,
        "modules": {name: (sources[name], marshal.dumps(code)) for name, code in codes.items()},
        "shelf": shelf.spans,
    }
    data = shelf.data + pickle.dumps(index, 4)
    opening._HEADER.pack_into(data, 0, b"", 0, 0, len(shelf.data))
    checksum = zlib.crc32(memoryview(data)[16:])
    opening._HEADER.pack_into(data, 0, opening._MAGIC, opening._FORMAT, checksum, len(shelf.data))
    return bytes(data)


def export(
    fn: Callable[..., Any], /, *examples: Any, path: str | os.PathLike[str], **named_examples: Any
) -> Exported:
    """Write a package at `path`, with a function of the same name that needs only NumPy.

    The examples are the arguments of one call, which is not made. They give the dtypes and ranks, and the
    sizes to be quickest at. What the function reads from outside is fixed now, and the report lists it.
    """
    folder = Path(os.path.abspath(path))
    _require_room(folder)
    subject = Subject(fn, examples, named_examples, folder.name)
    if reason := loader.obstacle():
        raise CompileError(reason, "use a system that docs/platforms.md lists")
    with compiling(), progress.shown(fn):
        exporting = Exporting(subject, shelf := Shelf(opening._HEADER.size))
        interface, code = exporting.interface(), [exporting.for_level(x) for x in levels()]
        parts = interface, subject.source, subject.attributes
        shelf.put(start := functools.partial(calling.public_names, *parts))  # to find all the shared routines
        shelf.bundle.settle()
        by_level = [
            (level.needed, level.presumed, level.target.cpu, exporting.shared_routines(level), places)
            for level, places in zip(levels(), code)
        ]
        shelf.put(functools.partial(start, shelf.classes, by_level))
        data = _sealed(shelf)
    _write(
        folder,
        {"__init__.py": _signed((inspect.getsource(opening) + _LAST_LINE).encode()), opening._FILE: data},
    )
    names = [x.target.cpu for x in levels()]
    return Exported(
        folder,
        interface.signature,
        exporting.fixed,
        [name for name in exporting.fixed if name in exporting.unread],
        exporting.limits(),
        names,
        opening._platform(),
        len(data),
    )
