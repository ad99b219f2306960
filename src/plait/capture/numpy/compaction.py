"""Finds the positions at which a mask holds, in a time that depends mostly on how many there are."""

from __future__ import annotations

from plait.capture.numpy.ufuncs import apply
from plait.capture.trace import builder
from plait.ir import maps, sizes
from plait.ir.dtypes import BOOL, INT64, UINT64
from plait.ir.graph import Type, Value, constant_of, size_of
from plait.ir.maps import IndexMap
from plait.ir.sizes import Size

_WORD = 64
_AT_ONCE = 4  # fewer would leave the CPU to guess more often where a word ends
_FEWEST_TO_PACK = 256


def _one_by_one(mask: Value, found: Value) -> None:
    """Every position is stored and only the true ones are kept, which avoids a branch."""
    b = builder()
    flat = b.reshape(mask, (sizes.product(mask.shape),))

    def step(position: Value, carries: list[Value]) -> list[Value]:
        b.write(found, position, map=maps.row(found.shape, carries[0].size))
        return [
            apply("add", carries[0], b.cast(b.view(flat, map=maps.row(flat.shape, position.size)), INT64))
        ]

    b.loop(flat.shape[0], [b.size(0)], step)


def _words(mask: Value) -> Value:
    """Its elements as bits, from the lowest up."""
    b, total = builder(), sizes.product(mask.shape)
    count = sizes.floor_divide(total, _WORD) + 1
    padded = b.buffer(type=Type(BOOL, (count * _WORD,)))
    b.write(padded, b.constant(False), map=maps.packed((count - 1) * _WORD, (_WORD,)))
    b.write(padded, mask, map=maps.packed(0, mask.shape))
    flags = b.read(padded, map=maps.packed(0, (count, _WORD)))
    bits = b.constant([1 << k for k in range(_WORD)], UINT64)
    return b.reduce(
        apply("where", flags, b.view(bits, map=maps.spread(flags.shape, [1])), 0), "bitwise_or", [1]
    )


def _ones(word: Value) -> Size:
    return size_of(builder().cast(apply("bitwise_count", word), INT64))


def _by_words(mask: Value, found: Value) -> None:
    b, words = builder(), _words(mask)

    def unpack(number: Value, carries: list[Value]) -> list[Value]:
        word, start = b.view(words, map=maps.row(words.shape, number.size)), carries[0].size

        def take_lowest(group: Value, rest: list[Value]) -> list[Value]:
            (bits,) = rest
            for k in range(_AT_ONCE):
                less = apply("subtract", bits, 1)
                position = number.size * _WORD + _ones(apply("bitwise_and", less, apply("invert", bits)))
                b.write(found, b.size(position), map=IndexMap((), (start + group.size * _AT_ONCE + k,)))
                bits = apply("bitwise_and", bits, less)
            return [bits]

        b.loop(sizes.ceil_divide(_ones(word), _AT_ONCE), [word], take_lowest)
        return [b.size(start + _ones(word))]

    b.loop(words.shape[0], [b.size(0)], unpack)


def true_positions(mask: Value) -> Value:
    """They are counted in C order."""
    b, total = builder(), sizes.product(mask.shape)
    block, known = b.compactions.get(mask, (None, mask))
    if block is not None and block in b.open_blocks():
        return known
    count = b.reduce(b.cast(mask, INT64), "add", range(len(mask.shape)))
    if constant_of(count) is None:
        b.bound(count, 0, total)
    found = b.buffer(type=Type(INT64, (size_of(count) + _AT_ONCE,)))  # both ways write beyond the last
    (_one_by_one if sizes.at_most(total, _FEWEST_TO_PACK) else _by_words)(mask, found)
    b.compactions[mask] = (b.block, b.read(found, map=maps.identity((size_of(count),))))
    b.undos.append(lambda: b.compactions.pop(mask, None))
    return b.compactions[mask][1]
