"""The usual case of NumPy's normal and exponential draws, which is one random word and one product.

NumPy's own code branches on the sign, and so takes twice as long. It does not export its tables, so they are
found by feeding it chosen words. It is still given every word that falls near the edge of a layer.
"""

from __future__ import annotations

import ctypes
from typing import NamedTuple

from plait.llvm.builder import F64, I64, PTR, Function, Val
from plait.runtime.generators import next_double, next_word

_LAYERS = 256
_MARGIN = 1 - 1e-9
_WORD, _DOUBLE = (ctypes.PYFUNCTYPE(x, ctypes.c_void_p) for x in (ctypes.c_uint64, ctypes.c_double))


class Ziggurat(NamedTuple):
    """NumPy's function, and the first bit of each part of a word."""

    function: str
    layer: int
    magnitude: int
    magnitude_bits: int
    sign: int | None = None


NORMAL = Ziggurat("random_standard_normal", layer=0, magnitude=9, magnitude_bits=52, sign=8)
EXPONENTIAL = Ziggurat("random_standard_exponential", layer=3, magnitude=11, magnitude_bits=53)


def _tables(ziggurat: Ziggurat, address: int) -> tuple[list[float], list[int]]:
    """For each layer, what a magnitude is multiplied by, and the limit below which that is the result."""
    function, words, uses = _DOUBLE(address), list[int](), list[None]()
    feeds = (
        _WORD(lambda _: uses.append(None) or (words.pop() if words else 0)),  # type: ignore[func-returns-value]
        _DOUBLE(lambda _: uses.append(None) or 0.5),  # type: ignore[func-returns-value]
    )
    word, double = (ctypes.cast(x, ctypes.c_void_p) for x in feeds)
    interface = (ctypes.c_void_p * 5)(None, word, word, double, word)

    def at_once(layer: int, magnitude: int) -> float:
        words[:], uses[:] = [layer << ziggurat.layer | magnitude << ziggurat.magnitude], []
        result: float = function(interface)
        return result if len(uses) == 1 else 0.0

    widths = [at_once(layer, 1) for layer in range(_LAYERS)]
    limits = []
    for layer, width in enumerate(widths):  # what lies within the width of the layer above is under the curve
        limit = int(min(widths[layer - 1] / width, 1) * _MARGIN * 2**ziggurat.magnitude_bits) if width else 0
        limits.append(limit if at_once(layer, limit) == limit * width else 0)
    return widths, limits


def _define_replay(fn: Function, ziggurat: Ziggurat) -> None:
    """Calls NumPy's function on a generator that gives this word first. Its state is (source, word, used)."""
    word = fn.module.function("replayed_word", I64, [PTR])
    with word.when((is_used := word.params[0].offset(I64, 2)).load(I64).ne(0)):
        word.ret(next_word(word.params[0].load(PTR)))
    is_used.store(word.index(1))
    word.ret(word.params[0].offset(I64, 1).load(I64))
    double = fn.module.function("replayed_double", F64, [PTR])
    double.ret(next_double(double.params[0].load(PTR)))
    state, interface, unused = fn.stack(I64, 3), fn.stack(I64, 5), fn.const(PTR, 0)
    for position, value in enumerate([*fn.params, fn.index(0)]):
        state.offset(I64, position).store(value)
    for position, value in enumerate([state, fn.symbol(word.name), unused, fn.symbol(double.name), unused]):
        interface.offset(I64, position).store(value)
    fn.ret(fn.call(ziggurat.function, F64, interface))


def draw(source: Val, ziggurat: Ziggurat, address: int) -> Val:
    """`address` is that of NumPy's function, which the module must import. It can have one ziggurat."""
    fn, (widths, limits) = source.fn, _tables(ziggurat, address)
    fn.module.table("widths", F64, widths)
    fn.module.table("limits", I64, limits)
    _define_replay(fn.module.function("replay", F64, [PTR, I64], attributes="noinline cold"), ziggurat)
    word = next_word(source)
    layer = (word >> ziggurat.layer) & _LAYERS - 1
    magnitude = (word >> ziggurat.magnitude) & 2**ziggurat.magnitude_bits - 1
    with fn.when(magnitude >= fn.symbol("limits").offset(I64, layer).load(I64), rare=True):
        fn.ret(fn.call("replay", F64, source, word))
    size = magnitude.convert("sitofp", F64) * fn.symbol("widths").offset(F64, layer).load(F64)
    if ziggurat.sign is None:
        return size
    return (size.convert("bitcast", I64) ^ (word >> ziggurat.sign << 63)).convert("bitcast", F64)
