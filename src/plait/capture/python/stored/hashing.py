"""Hashes of keys. Those that Python finds equal have one hash, which is otherwise unlike Python's."""

from __future__ import annotations

import enum
import functools
import zlib
from typing import Any

import numpy as np

from plait.capture.core import control
from plait.capture.core import operands as ops
from plait.capture.core.arena import CALLERS, Container, Stored
from plait.capture.core.errors import NeedsUnrolling
from plait.capture.core.forms import ask_to_store
from plait.capture.core.heap import CONTAINERS, Cell
from plait.capture.core.long_tuples import LongTuple
from plait.capture.core.number_forms import as_each_type, is_mixed
from plait.capture.core.objects import Either, Instance, has_own_hash
from plait.capture.core.texts import Text
from plait.capture.core.trace import assume, builder, current, fail, refuse
from plait.capture.core.tracers import Array, Scalar
from plait.capture.python import protocols
from plait.capture.python.iteration import for_each
from plait.capture.python.stored import prelude
from plait.capture.python.stored.own_hashes import hashed_in_place_of
from plait.ir.dtypes import FLOAT64, INT64, UINT64
from plait.ir.graph import Value, size_of
from plait.ir.sizes import Size

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_PRIME = 1_000_003


def _of_float(x: Value) -> Value:
    """Only exact operations, so that it is the same wherever it is computed."""
    b = builder()
    assume(b.apply("equal", x, x), "a key is NaN, which Python tells apart by identity", "leave NaNs out")
    x = b.apply(
        "where", b.apply("less_equal", b.apply("absolute", x), b.constant(2.0**63 - 1024)), x, b.constant(0.5)
    )
    total = b.constant(np.uint64(0))
    for _ in range(3):
        total = b.apply("add", total, b.cast(b.cast(whole := b.apply("trunc", x), INT64), UINT64))
        x = b.apply("multiply", b.apply("subtract", x, whole), b.constant(2.0**60))
    return total


def _of_text(text: Text) -> Value:
    b = builder()

    def step(position: Value, total: list[Value]) -> list[Value]:
        scaled = b.apply("multiply", total[0], b.constant(np.uint64(_PRIME)))
        return [b.apply("add", scaled, b.cast(text.code(position.size), UINT64))]

    return b.loop(text.length, [b.constant(np.uint64(0))], step)[0]


def _of_set(items: Any) -> Value:
    b = builder()
    total = Cell("the hash of a set", Scalar(b.constant(np.uint64(0))))

    def add(item: Any) -> bool:
        current().heap.set(
            total, Scalar(b.apply("add", total.value.value, b.cast(b.size(hash_of(item)), UINT64)))
        )
        return True

    for_each(current().language.call(prelude.in_any_order, (items,), {}), add, [total])
    return ops.value_of(total.value)


def _of_long_tuple(key: LongTuple) -> Value:
    b = builder()
    total = Cell("the hash of a tuple", Scalar(b.cast(b.size(ops.to_size(protocols.length(key))), UINT64)))

    def add(item: Any) -> bool:
        current().heap.set(total, Scalar(_with_part(total.value.value, item)))
        return True

    for_each(key, add, [total])
    return ops.value_of(total.value)


def _with_part(total: Value, part: Any) -> Value:
    b = builder()
    return b.apply("add", b.apply("multiply", total, b.constant(_GOLDEN)), _bits(part))


def _bits(key: Any) -> Value:
    b = builder()
    if is_mixed(key) or isinstance(key, Either):
        options = as_each_type(key) if is_mixed(key) else key
        return ops.value_of(control.on_each_option(lambda x: Scalar(_bits(x)), options))
    if protocols.type_of(key) is frozenset:
        return _of_set(key)
    if isinstance(key, (Array, Container, *CONTAINERS)) and getattr(key, "guise", None) is None:
        fail(TypeError(f"unhashable type: '{protocols.type_of(key).__name__}'"))
    if has_own_hash(key):
        return _bits(hashed_in_place_of(key)[1])
    is_plain = type(key) is tuple or not any(protocols.special(key, x) for x in ("__eq__", "__hash__"))
    if is_plain and isinstance(key, tuple):
        return functools.reduce(_with_part, key, b.constant(np.uint64(len(key))))
    if isinstance(key, LongTuple):
        return _of_long_tuple(key)
    if is_plain and isinstance(key, Stored):
        if key._family.knows(CALLERS):
            refuse("whether these keys are one object cannot be told from their copies", kind=NeedsUnrolling)
        return b.cast(b.size(key._number), UINT64)
    if isinstance(key, Text):
        return _of_text(key)
    if type(key) is str:
        return b.constant(np.uint64(functools.reduce(lambda x, y: (x * _PRIME + ord(y)) % 2**64, key, 0)))
    if (
        key is None
        or type(key) is bytes
        or (type(key).__mro__[-2:] == (enum.Enum, object) and type(key).__eq__ is object.__eq__)
    ):
        return b.constant(np.uint64(zlib.crc32(repr(key).encode())))
    if (
        isinstance(key, Array)
        or not ops.is_scalar(key)
        or isinstance(key, enum.Enum)
        or ops.dtype_of(key).kind == "c"
    ):
        ask_to_store(*[key] * (is_plain and isinstance(key, Instance)))
        cause = f"a {protocols.type_of(key).__name__} is a key of a container that is built at run time"
        refuse(cause, "use numbers, strings or tuples as keys", NeedsUnrolling)
    value = ops.value_of(key)
    return b.cast(value, UINT64) if value.dtype.kind in "biu" else _of_float(b.cast(value, FLOAT64))


def hash_of(key: Any, as_frozen: bool = False) -> Size:
    """A set that is looked for in another counts as a frozenset."""
    b, bits = builder(), _of_set(key) if as_frozen else _bits(key)
    folded = b.apply("bitwise_xor", bits, b.apply("right_shift", bits, b.constant(np.uint64(32))))
    mixed = b.apply(
        "right_shift", b.apply("multiply", folded, b.constant(_GOLDEN)), b.constant(np.uint64(32))
    )
    b.bound(number := b.cast(mixed, INT64), 0, 2**32)
    return size_of(number)
