"""The hashes that CPython itself gives, which decide the order of a set. They are held as uint64."""

from __future__ import annotations

import enum
import sys
from typing import Any

import numpy as np

from plait.capture.core import containers, control
from plait.capture.core import operands as ops
from plait.capture.core.arena import Container, Stored
from plait.capture.core.number_forms import as_each_type, is_mixed
from plait.capture.core.objects import Either, Instance, has_own_hash
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import builder
from plait.capture.core.tracers import Scalar, python_number
from plait.capture.numpy.ufuncs import apply
from plait.capture.python.protocols import has_symbolic
from plait.capture.python.stored.hashing import hash_of
from plait.capture.python.stored.own_hashes import hashed_in_place_of
from plait.ir.dtypes import FLOAT64, INT64, UINT64
from plait.ir.graph import Value

_BASE = 2**61
"""A number's hash is its value modulo one less than this, so each digit in this base counts alike."""
_XXHASH = 11400714785074694791, 14029467366897019727, 2870177450012600261


def word(number: int) -> Value:
    return builder().constant(np.uint64(number % 2**64))


def is_known(key: Any) -> bool:
    """A string's has a secret seed. An object's is its address, for which any number may stand."""
    if isinstance(key, Container):
        return False
    if has_own_hash(key):
        return is_known(hashed_in_place_of(key)[1])
    if isinstance(key, Either | tuple):
        return all(map(is_known, key.options if isinstance(key, Either) else key))
    return key is None or isinstance(key, str | bytes | enum.Enum | Stored) or ops.is_scalar(key)


def _unless_reserved(hash: Value, instead: int) -> Value:
    return apply("where", apply("equal", hash, word(-1)), word(instead), hash)


def _digit_sum(x: Value) -> Value:
    b, base = builder(), float(_BASE)

    def step(_: Value, carries: list[Value]) -> list[Value]:
        rest, total = carries
        is_large = apply("less_equal", base, rest)
        digit = apply("where", is_large, b.constant(0.0), apply("trunc", rest))
        scale = apply("where", is_large, b.constant(1 / base), b.constant(base))
        rest = apply("multiply", apply("subtract", rest, digit), scale)
        return [apply("less", 0.0, rest), rest, apply("add", total, b.cast(b.cast(digit, INT64), UINT64))]

    x = apply("where", apply("isfinite", x), apply("absolute", x), b.constant(float(sys.hash_info.inf)))
    return b.loop(None, [apply("stop_gradient", x), word(0)], step, b.constant(True))[1]


def _of_number(value: Value) -> Value:
    b = builder()
    if value.dtype.kind in "bu":
        return apply("remainder", b.cast(value, UINT64), word(_BASE - 1))
    value = b.cast(value, INT64 if value.dtype.kind == "i" else FLOAT64)
    is_negative = apply("less", value, b.constant(0, value.dtype))
    size = b.cast(apply("absolute", value), UINT64) if value.dtype == INT64 else _digit_sum(value)
    size = apply("remainder", size, word(_BASE - 1))
    return _unless_reserved(apply("where", is_negative, apply("subtract", word(0), size), size), -2)


def _of_tuple(key: tuple[Any, ...]) -> Value:
    outer, inner, seed = _XXHASH
    total = word(seed)
    for part in key:
        total = apply("add", total, apply("multiply", python_hash(part), word(inner)))
        halves = apply("left_shift", total, word(31)), apply("right_shift", total, word(33))
        total = apply("multiply", apply("bitwise_or", *halves), word(outer))
    return _unless_reserved(apply("add", total, word(len(key) ^ seed ^ 3527539)), 1546275796)


def python_hash(key: Any) -> Value:
    if is_mixed(key) or isinstance(key, Either):
        options = as_each_type(key) if is_mixed(key) else key
        return ops.value_of(control.on_each_option(lambda x: Scalar(python_hash(x)), options))
    if has_own_hash(key):
        is_hash, value = hashed_in_place_of(key)
        return (
            _unless_reserved(builder().cast(ops.value_of(value, INT64), UINT64), -2)
            if is_hash
            else _of_tuple(value)
        )
    if isinstance(key, tuple):
        return _of_tuple(key)
    if isinstance(key, Stored):
        return builder().cast(builder().size(key._number), UINT64)
    return _of_number(ops.value_of(key)) if isinstance(key, Scalar) else word(hash(key))


@implements(hash)
def _hash(key: Any, /) -> Any:
    """Only an address would do for an object without a hash of its own."""
    parts = list(containers.walk(key, lambda x: isinstance(x, Instance)))
    is_native = is_known(key) and not any(isinstance(x, Instance) and not has_own_hash(x) for x in parts)
    if not is_native or not has_symbolic(key) or any(isinstance(x, Container) for x in parts):
        raise NotNative
    hash_of(key)  # for its errors
    return python_number(builder().cast(python_hash(key), INT64))
