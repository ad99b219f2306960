"""Keeps sizes and index maps small, however many slices and reshapes are composed.

Each of them mentions the one before several times, so their expressions would grow exponentially.
"""

from __future__ import annotations

from plait.capture.core.trace import builder
from plait.ir import maps, sizes
from plait.ir.elementwise import ELEMENTWISE
from plait.ir.graph import Type, Value, size_of
from plait.ir.maps import IndexMap
from plait.ir.sizes import Shape, Size

_HEAVIEST_EXTENT = 32
_MOST_MENTIONS = 128
_DEEPEST_FUSION = 48
_FUSED = frozenset({*ELEMENTWISE, "index", "cast", "view", "read", "buffer", "reduce"})


def extent(size: Size) -> Size:
    """A size that is not negative; if its expression is long, as a value that is computed once."""
    if sizes.weight(size) <= _HEAVIEST_EXTENT:
        return size
    b = builder()
    value = b.apply("maximum", b.size(size), b.size(0))
    if value.made_by("maximum"):
        b.bound(value, 0, min(sizes.interval(size)[1], 2**60))
        value.hint = sizes.estimate(size)
    return sizes.maximum(size_of(value), 0)


def _mentions(value: Value, known: dict[Value, int], depth: int = 0) -> int:
    """How often a position would be written out, if everything that makes this array were fused."""
    op = value.op
    if op is None or not value.shape or op.name not in _FUSED or depth > _DEEPEST_FUSION:
        return 1
    if value not in known:
        own = op.map.mentions() if "map" in op.attrs else 1
        known[value] = own * max((_mentions(x, known, depth + 1) for x in op.inputs), default=1)
    return known[value]


def _stored(value: Value) -> Value:
    b = builder()
    buffer = b.buffer(type=Type(value.dtype, value.shape))
    b.write(buffer, value)
    return b.read(buffer)


def kept(value: Value) -> Value:
    """An array that has been through a map which divides positions. After several, it is stored."""
    return _stored(value) if _mentions(value, {}) > _MOST_MENTIONS else value


def rearranged(value: Value, map: IndexMap) -> Value:
    """`view`, for a map that divides or clamps positions. After several, the operand is stored."""
    own = map.mentions()
    is_too_long = own > 1 and (so_far := _mentions(value, {})) > 1 and own * so_far > _MOST_MENTIONS
    return builder().view(_stored(value) if is_too_long else value, map=map)


def reshaped(value: Value, shape: Shape) -> Value:
    return rearranged(value, maps.reshape(value.shape, shape))
