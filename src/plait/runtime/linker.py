"""Joins object files into one image, which runs at any address.

Instructions reach only so far: 2 GiB on x86-64, and 128 MiB for a branch on Arm. So all sections lie in one
block, and whatever is outside it is reached through a *gate* inside it, which is a jump and then the full
address that it jumps to. Every distance is then known here, and none depends on where anything is mapped.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from plait.runtime import elf
from plait.runtime.images import Address, Image

_JUMP_BYTES = 8
_JUMPS = {
    elf.X86_64: bytes.fromhex("ff25 02000000 cccc"),  # jmp *2(%rip)
    elf.AARCH64: struct.pack("<2I", 0x58000050, 0xD61F0200),  # ldr x16, .+8; br x16
}
_WORD = struct.Struct("<I")


class LinkError(Exception):
    pass


def _signed(value: int, bits: int) -> int:
    if not -(1 << bits - 1) <= value < 1 << bits - 1:
        raise LinkError("the program is too large for its instructions to reach across it")
    return value & (1 << bits) - 1


def _distance(place: int, to: int) -> int:
    return _signed(to - place, 32)


def _branch(place: int, to: int) -> int:
    return _signed(to - place >> 2, 26)


def _page(place: int, to: int) -> int:
    pages = _signed((to >> 12) - (place >> 12), 21)
    return (pages & 3) << 29 | (pages >> 2) << 5


def _within_page(shift: int) -> Callable[[int, int], int]:
    return lambda place, to: (to & 0xFFF) >> shift << 10


class _Field(NamedTuple):
    """How a 32-bit word refers to a symbol: as `data`, by a `call`, or by the `address` in its gate."""

    use: str
    bits: Callable[[int, int], int]


# The numbers are those of each processor's supplement to ELF.
_FULL_ADDRESS = {elf.X86_64: 1, elf.AARCH64: 257}
_FIELDS = {
    elf.X86_64: {
        2: _Field("data", _distance),  # PC32
        4: _Field("call", _distance),  # PLT32
        **dict.fromkeys((9, 41, 42), _Field("address", _distance)),  # GOTPCREL, and its relaxable forms
    },
    elf.AARCH64: {
        261: _Field("data", _distance),  # PREL32
        275: _Field("data", _page),  # ADR_PREL_PG_HI21
        277: _Field("data", _within_page(0)),  # ADD_ABS_LO12_NC
        # LDST8_ABS_LO12_NC to LDST128_ABS_LO12_NC
        **{kind: _Field("data", _within_page(k)) for k, kind in enumerate((278, 284, 285, 286, 299))},
        **dict.fromkeys((282, 283), _Field("call", _branch)),  # JUMP26, CALL26
        311: _Field("address", _page),  # ADR_GOT_PAGE
        312: _Field("address", _within_page(3)),  # LD64_GOT_LO12_NC
    },
}


class _Linker:
    """A *referent* is an offset in the image, or the name of a symbol outside it."""

    def __init__(self, machine: int) -> None:
        self.machine, self.code = machine, bytearray()
        self.exports: dict[str, int] = {}
        self.addresses: list[Address] = []
        self._gates: dict[int | str, int] = {}

    def _append(self, contents: bytes, alignment: int) -> int:
        self.code += bytes(-len(self.code) % max(alignment, 1)) + contents
        return len(self.code) - len(contents)

    def place(self, file: elf.ObjectFile) -> dict[int, int]:
        """Gives the offset of each section."""
        starts = {k: self._append(file.contents(x), x.alignment) for k, x in file.loaded.items()}
        for symbol in file.symbols:
            if symbol.is_global and symbol.section in starts:
                self.exports[symbol.name] = starts[symbol.section] + symbol.offset
        return starts

    def _leave_address(self, place: int, referent: int | str, addend: int = 0) -> None:
        name, offset = (referent, 0) if isinstance(referent, str) else (None, referent)
        self.addresses.append(Address(place, name, offset + addend))

    def _gate(self, referent: int | str) -> int:
        if referent not in self._gates:
            gate = self._gates[referent] = self._append(_JUMPS[self.machine] + bytes(8), 16)
            self._leave_address(gate + _JUMP_BYTES, referent)
        return self._gates[referent]

    def _reach(self, referent: int | str, use: str) -> int:
        if use == "address":
            return self._gate(referent) + _JUMP_BYTES
        if isinstance(referent, int):
            return referent
        if use == "call":
            return self._gate(referent)
        raise LinkError(f"the code assumes that {referent} is near it")

    def relocate(self, file: elf.ObjectFile, starts: dict[int, int]) -> None:
        fields, code = _FIELDS[self.machine], self.code
        referents: list[int | str] = [
            starts[x.section] + x.offset if x.section in starts else self.exports.get(x.name, x.name)
            for x in file.symbols
        ]
        for number, start in starts.items():
            for offset, kind, symbol, addend in file.relocations(number):
                place = start + offset
                if kind in fields:
                    use, bits = fields[kind]
                    to = self._reach(referents[symbol], use) + addend
                    _WORD.pack_into(code, place, _WORD.unpack_from(code, place)[0] | bits(place, to))
                elif kind == _FULL_ADDRESS[self.machine]:
                    self._leave_address(place, referents[symbol], addend)
                else:
                    raise LinkError(f"relocations of kind {kind} are not supported")


def link(objects: Sequence[bytes]) -> Image:
    files = [elf.ObjectFile(data) for data in objects]
    linker = _Linker(files[0].machine)
    for file, starts in [(file, linker.place(file)) for file in files]:
        linker.relocate(file, starts)
    return Image(bytes(linker.code), tuple(linker.addresses), linker.exports)
