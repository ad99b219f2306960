"""Maps linked machine code into this process. It needs no compiler."""

from __future__ import annotations

import struct
import weakref
from collections.abc import Mapping
from typing import NamedTuple

from plait.runtime import systems


class Address(NamedTuple):
    """The eight bytes at `place` hold the address of `symbol`, or else of the image, plus `offset`."""

    place: int
    symbol: str | None
    offset: int


class Image(NamedTuple):
    """Code and its constants. Nothing in it is written once it runs, so state comes from imports."""

    code: bytes
    addresses: tuple[Address, ...]
    exports: dict[str, int]


class Mapped:
    """An image in one run of pages, which stay mapped for as long as this object lives.

    What `imports` lacks is looked up in the process, which has the C library and Python's C API.
    """

    def __init__(self, image: Image, imports: Mapping[str, int]) -> None:
        system, code = systems.HOST, bytearray(image.code)
        start = system.reserve_code(len(code))
        weakref.finalize(self, system.release_code, start, len(code)).atexit = False  # threads may run it
        for place, symbol, offset in image.addresses:
            base = start if symbol is None else imports.get(symbol) or system.address_of(symbol)
            struct.pack_into("<Q", code, place, base + offset)
        system.install_code(start, bytes(code))
        self._exports = {name: start + offset for name, offset in image.exports.items()}

    def __getitem__(self, name: str) -> int:
        return self._exports[name]
