"""The ufuncs of `scipy.special` in a loop, by their entry points in `cython_special`.

An entry is used only if it gives the ufunc's bits on samples, so this changes nothing but the time.
"""

from __future__ import annotations

import functools
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from plait.capture.core import libraries
from plait.capture.core import operands as ops
from plait.capture.core.outside import surroundings
from plait.capture.core.table import NotNative
from plait.capture.core.trace import builder, repeat
from plait.capture.core.tracers import Array, Tracer, result
from plait.capture.library.direct_calls import Export, Place, c_function, call_with_places
from plait.capture.numpy.special import ufunc_of
from plait.ir import maps, sizes
from plait.ir.dtypes import FLOAT32, FLOAT64, INT64, DType
from plait.ir.graph import Type, Value, constant_of, size_of
from plait.ir.maps import IndexMap
from plait.ir.primitives import Callee

_MOST_ELEMENTS = 256  # beyond which the library call's own cost is lost in the work
_TRIALS = 96
_UNTRIED = ("mathieu_", "obl_", "pro_", "pbdv", "pbvv")
"""These may run out of memory, which only a ufunc reports. On made-up parameters some never return."""
_FLAG = np.dtype(np.int32)
_DTYPES: dict[str, DType] = {
    "double": FLOAT64,
    "float": FLOAT32,
    "long": np.dtype("long"),
    "Py_ssize_t": np.dtype(np.intp),
}


class _Entry(NamedTuple):
    address: int
    params: list[DType]
    places: list[Place]
    """If it has several results."""
    result: Type | None
    """If it has one. It then takes one more argument, a flag that only methods need."""


def _entries(name: str) -> Iterator[_Entry]:
    """Those on real numbers. Cython numbers the variants of a function that has several."""
    from scipy.special import cython_special

    for key, capsule in cython_special.__pyx_capi__.items():
        if not (key.endswith(name) and re.fullmatch(r"(__pyx_fuse(_\d+)+)?", key.removesuffix(name))):
            continue
        address, returned, spelt = Export.of(capsule)
        params = [_DTYPES[x] for x in spelt if x in _DTYPES]
        rest = spelt[len(params) :]
        if returned in _DTYPES and rest == ["int __pyx_skip_dispatch"]:
            yield _Entry(address, params, [], Type(_DTYPES[returned]))
        elif returned == "void" and set(rest) == {"double *"}:
            yield _Entry(address, params, [Place(Type(FLOAT64))] * len(rest), None)


def _samples(keys: Sequence[Any]) -> Iterator[list[Any]]:
    """Probabilities, whole numbers and others. Some functions take very long on large ones."""
    rng = np.random.default_rng(0)
    pools = [rng.random(32), np.arange(-1.0, 7.0), rng.uniform(-4, 12, 32)]
    weights = [np.full(len(pool), 1 / (3 * len(pool))) for pool in pools]
    for row in rng.choice(np.concatenate(pools), (_TRIALS, len(keys)), p=np.concatenate(weights)):
        yield [key(x) if isinstance(key, type) else x.astype(key) for key, x in zip(keys, row)]


def _agrees(entry: _Entry, ufunc: np.ufunc, keys: Sequence[Any], loop: Sequence[DType]) -> bool:
    flag = [Type(_FLAG)] if entry.result else []
    params: list[Type | Place] = [*map(Type, entry.params), *flag, *entry.places]
    run, has_numbers = c_function("", entry.address, params, entry.result).run, False
    for sample in _samples(keys):
        with warnings.catch_warnings(record=True, action="always") as said:
            theirs = ufunc(*sample)
        if said:  # as about an order that is not whole
            return False
        found = run(*(dtype.type(x) for dtype, x in zip(loop, sample)), *[0] * len(flag))
        for x, dtype, y in zip(found, loop[ufunc.nin :], theirs if ufunc.nout > 1 else [theirs]):
            if dtype != y.dtype or (x.astype(dtype).tobytes() != y.tobytes() and (x == x or y == y)):
                return False
            has_numbers |= y == y
    return has_numbers


@functools.cache
@np.errstate(all="ignore")
def _verified(ufunc: np.ufunc, keys: tuple[str | type, ...]) -> tuple[_Entry, tuple[DType, ...]] | None:
    """With the dtypes of the ufunc's loop. Most loops on float32 compute in float64."""
    if ufunc.__name__.startswith(_UNTRIED):
        return None
    kinds = [x if isinstance(x, type) else np.dtype(x) for x in keys]
    try:
        loop = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout))
    except TypeError:
        return None
    own = list(loop[: ufunc.nin])
    for params in (own, [FLOAT64 if x == FLOAT32 else x for x in own]):
        for entry in _entries(ufunc.__name__):
            fits = entry.params == params and (len(entry.places) or 1) == ufunc.nout
            if fits and _agrees(entry, ufunc, kinds, loop):
                return entry, loop
    return None


def _is_silent() -> bool:
    return all(mode == "ignore" or kind == "memory" for kind, mode in scipy.special.geterr().items())


def _require_silence() -> None:
    """Only the ufuncs report errors."""
    guards, answer = surroundings().guards, _is_silent()
    guards.require(
        f"{guards.constant(_is_silent)}() is {answer}", "scipy.special's errstate or seterr changed"
    )
    if not answer:
        raise NotNative


def _key(x: Any) -> str | type:
    """Not a dtype, which would be equal to a Python type."""
    if not (isinstance(x, Tracer) or ops.is_scalar(x)) or (type(x) is int and not sizes.fits(x)):
        raise NotNative
    if ops.dtype_of(x).kind not in "biuf":
        raise NotNative
    key = ops.promotion_key(x)
    return key if isinstance(key, type) else key.str


def _on_scalars(
    name: str, ufunc: np.ufunc, entry: _Entry, loop: Sequence[DType], operands: list[Value]
) -> list[Value]:
    """In some releases an entry cuts an integer to 32 bits where its ufunc gives NaN."""
    b, dtypes = builder(), loop[ufunc.nin :]

    def by_entry() -> list[Value]:
        rest: Sequence[Value | Place] = entry.places or [b.constant(0, _FLAG)]
        returned = Value(entry.result) if entry.result else None
        made = call_with_places(name, entry.address, [*map(b.cast, operands, entry.params), *rest], returned)
        return [*map(b.cast, made, dtypes)]

    def by_ufunc() -> list[Value]:
        callee = Callee(name, lambda *given: [*np.atleast_1d(ufunc(*given))], role="rare")
        return b.append_unguarded(
            "call", operands, {"callee": callee}, [Value(Type(x)) for x in dtypes]
        ).outputs

    fits, limits = b.constant(True), np.iinfo(np.int32)
    for x in (x for x in operands if x.dtype == INT64):
        fits = b.apply("bitwise_and", fits, ops.between(size_of(x), limits.min, limits.max))
    return by_entry() if constant_of(fits) else b.branch(fits, by_entry, by_ufunc)


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    b, ufunc = builder(), ufunc_of(function)
    if not isinstance(ufunc, np.ufunc) or ufunc_of(vars(scipy.special).get(ufunc.__name__)) is not ufunc:
        raise NotNative
    if kwargs or len(args) != ufunc.nin:
        raise NotNative
    keys = tuple(map(_key, args))
    if any(sizes.estimate(*x.extents) > _MOST_ELEMENTS for x in args if isinstance(x, Array)):
        raise NotNative
    _require_silence()
    if not (found := _verified(ufunc, keys)):
        raise NotNative
    (entry, loop), name = found, libraries.public_name(function)
    shape = ops.broadcast_shapes(*map(ops.extents_of, args))
    operands = [ops.broadcast(ops.value_of(x, dtype), shape) for x, dtype in zip(args, loop)]

    def at(place: IndexMap) -> list[Value]:
        return _on_scalars(
            name, ufunc, entry, loop, [b.view(x, map=place) if x.shape else x for x in operands]
        )

    def fill(number: sizes.Size) -> None:
        place = IndexMap((), maps.unflatten(number, shape))
        for buffer, value in zip(buffers, at(place)):
            b.write(buffer, value, map=place)

    if shape:
        buffers = [b.buffer(type=Type(dtype, shape)) for dtype in loop[ufunc.nin :]]
        repeat(sizes.product(shape), fill)
    values = [b.read(x) for x in buffers] if shape else at(IndexMap((), ()))
    results = tuple(result(x, ops.memory_order(args, len(shape))) for x in values)
    return results if ufunc.nout > 1 else results[0]
