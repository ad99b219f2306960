"""Reads a relocatable object file: 64-bit, little-endian ELF, which LLVM can write for any system."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

X86_64, AARCH64 = 62, 183

_HEADER = struct.Struct("<6s12xH20xQ12xH2x")
_SECTION = struct.Struct("<4xIQ8xQQIIQ8x")
_SYMBOL = struct.Struct("<IBxHQ8x")
_RELOCATION = struct.Struct("<QIIq")
_MAGIC = b"\x7fELF\x02\x01"
_SYMBOLS, _RELOCATIONS, _ZEROS = 2, 4, 8
_IS_LOADED = 2


class Section(NamedTuple):
    kind: int
    flags: int
    start: int
    size: int
    link: int
    info: int
    alignment: int


class Symbol(NamedTuple):
    name: str
    is_global: bool
    section: int
    offset: int


class ObjectFile:
    def __init__(self, data: bytes) -> None:
        magic, self.machine, start, count = _HEADER.unpack_from(data)
        if magic != _MAGIC:
            raise ValueError("the object code is not 64-bit, little-endian ELF")
        self._data = data
        headers = data[start : start + count * _SECTION.size]
        self._sections = [Section(*fields) for fields in _SECTION.iter_unpack(headers)]
        self.loaded = {k: x for k, x in enumerate(self._sections) if x.flags & _IS_LOADED}
        """The sections that a running program needs, by number."""
        (table,) = (x for x in self._sections if x.kind == _SYMBOLS)
        names = self.contents(self._sections[table.link])
        self.symbols = [
            Symbol(names[name : names.index(0, name)].decode(), binding_and_type >> 4 != 0, section, offset)
            for name, binding_and_type, section, offset in _SYMBOL.iter_unpack(self.contents(table))
        ]

    def contents(self, section: Section) -> bytes:
        if section.kind == _ZEROS:
            return bytes(section.size)
        return self._data[section.start : section.start + section.size]

    def relocations(self, number: int) -> Iterator[tuple[int, int, int, int]]:
        """The offset, kind, symbol and addend of each field of this section that holds an address."""
        for section in self._sections:
            if section.kind == _RELOCATIONS and section.info == number:
                yield from _RELOCATION.iter_unpack(self.contents(section))
