"""Finds the positions at which a mask holds, in a time that depends mostly on how many there are."""

from __future__ import annotations

from collections.abc import Callable

from plait.capture.core.outside import surroundings
from plait.capture.core.trace import builder, current
from plait.capture.numpy.ufuncs import apply
from plait.ir import maps, sizes
from plait.ir.dtypes import BOOL, INT64, UINT64
from plait.ir.graph import Type, Value, constant_of, size_of
from plait.ir.maps import IndexMap
from plait.ir.sizes import Shape, Size
from plait.mesh.routing import FLATNONZERO

_WORD = 64
_FEWEST_TO_PACK = 256


def _one_by_one(mask: Value, found: Value) -> None:
    """Every position is stored and only the true ones are kept. That needs a spare slot, but no branch."""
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


def _by_words(mask: Value, found: Value, item: Callable[[Size], Value]) -> None:
    """Stores the item for each true position."""
    b, words = builder(), _words(mask)

    def unpack(number: Value, carries: list[Value]) -> list[Value]:
        word, start = b.view(words, map=maps.row(words.shape, number.size)), carries[0].size

        def take_lowest(taken: Value, rest: list[Value]) -> list[Value]:
            less = apply("subtract", rest[0], 1)
            position = number.size * _WORD + _ones(apply("bitwise_and", less, apply("invert", rest[0])))
            b.write(found, item(position), map=maps.row(found.shape, start + taken.size))
            return [apply("bitwise_and", rest[0], less)]

        b.loop(_ones(word), [word], take_lowest)
        return [b.size(start + _ones(word))]

    b.loop(words.shape[0], [b.size(0)], unpack)


def _count(mask: Value) -> Size:
    b = builder()
    count = b.reduce(b.cast(mask, INT64), "add", range(len(mask.shape)))
    if constant_of(count) is None:
        b.bound(count, 0, sizes.product(mask.shape))
    return size_of(count)


def _is_short(mask: Value) -> bool:
    return sizes.at_most(sizes.product(mask.shape), _FEWEST_TO_PACK)


def true_positions(mask: Value) -> Value:
    """They are counted in C order."""
    b = builder()
    block, known = b.compactions.get(mask, (None, mask))
    if block is not None and block in b.open_blocks():
        return known
    count = _count(mask)
    if (sharding := surroundings().sharding) and sharding.mesh.size > 1 and not _is_short(mask):
        positions = b.append("call", [mask], {"callee": FLATNONZERO}, [Value(Type(INT64, (count,)))]).output
    else:
        found = b.buffer(type=Type(INT64, (count + _is_short(mask),)))
        if _is_short(mask):
            _one_by_one(mask, found)
        else:
            _by_words(mask, found, b.size)
        positions = b.read(found, map=maps.identity((count,)))
    b.compactions[mask] = (b.block, positions)
    b.undos.append(lambda: b.compactions.pop(mask, None))
    return b.compactions[mask][1]


def copied_out(whole: Value, mask: Value, shape: Shape) -> Value | None:
    """`whole[mask]` without its positions, if the elements are in memory and need no derivative."""
    b, read = builder(), whole.made_by("read")
    is_in_memory = read is not None and not (read.inputs[0].op and read.inputs[0].op.inputs)
    if (
        not is_in_memory
        or len(shape) > 1
        or _is_short(mask)
        or current().differentiating
        or surroundings().sharding
    ):
        return None
    found = b.buffer(type=Type(whole.dtype, shape))
    _by_words(mask, found, lambda at: b.view(whole, map=IndexMap((), maps.unflatten(at, whole.shape))))
    return b.read(found)
