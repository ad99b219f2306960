"""Written by `plait.export`. It needs NumPy 2, and the file `compiled.bin` beside it."""

import marshal
import os
import pickle
import platform
import struct
import sys
import zlib
from typing import Any

import numpy

_FORMAT = 1
_PYTHON = sys.implementation.cache_tag, *sys.version_info[3:]
"""What decides its bytecode."""
_FILE = "compiled.bin"
_MAGIC = b"compiled"
_HEADER = struct.Struct("<8sIIQ")
"""The magic, the format, a CRC-32 of all that follows, and where the pickled index starts."""


def _platform() -> str:
    """On Windows, `platform.machine` is slow, and may not be what this Python was built for."""
    processor = "x86_64" if "(AMD64)" in sys.version else platform.machine()
    build = f"{8 * struct.calcsize('P')}-bit, with objects of {object.__basicsize__} bytes"
    return f"{sys.implementation.name} ({build}) for {sys.platform} on {processor}"


def _open() -> dict[str, Any]:
    path = os.path.join(os.path.dirname(__file__), _FILE)
    try:
        data = __spec__.loader.get_data(path)  # type: ignore[union-attr]
    except OSError as error:
        raise ImportError(f"{path} cannot be read. Ship it with the package, as data.") from error
    magic, version, checksum, start = _HEADER.unpack(data[: _HEADER.size].ljust(_HEADER.size))
    if magic != _MAGIC or checksum != zlib.crc32(memoryview(data)[16:]):
        raise ImportError(f"{path} is damaged. Copy it again, as a binary file, or export it again.")
    if version != _FORMAT:
        raise ImportError(
            f"{path} has the format {version}, but {__file__} reads {_FORMAT}. Export it again."
        )
    index = pickle.loads(memoryview(data)[start:])
    if index["platform"] != _platform():
        raise ImportError(
            f"{__name__} is for {index['platform']}, but this is {_platform()}. Export it here."
        )
    if sys.version_info < (3, 11) or not numpy.__version__.startswith("2."):
        raise ImportError(f"{__name__} needs Python 3.11 or later, and NumPy 2.")

    def code_of(name: str) -> Any:
        source, bytecode = index["modules"][name]
        return marshal.loads(bytecode) if index["python"] == _PYTHON else compile(source, f"<{name}>", "exec")

    exec(code_of("unpacking"), unpacking := dict[str, Any]())
    try:
        return dict(unpacking["Contents"](__name__, data, index, code_of).public_names())
    except (OSError, AttributeError, ValueError) as error:
        raise ImportError(f"{__name__} cannot be loaded: {error}") from error
