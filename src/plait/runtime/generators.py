"""A random generator as native code sees it: the generator's own state, under a lease.

NumPy's bit generators have a public C interface. Where `RandomState` keeps its spare normal, and where
`random.Random` keeps its words, is private, and is first compared with what their public methods say.
"""

from __future__ import annotations

import ctypes
import functools
import random
import struct
import sys
import sysconfig
import weakref
from typing import Any, ClassVar

import numpy as np

from plait.llvm.builder import F64, I8, I32, I64, PTR, UNOPTIMISED, VOID, Function, Module, Type, Val
from plait.llvm.target import Target
from plait.runtime import leases, loader
from plait.runtime.images import Mapped

TWISTER_WORDS = 624
_HEADER = object.__basicsize__
_BINOMIAL_WORDS = 32  # more than NumPy's `binomial_t` takes
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Source(leases.Lease):
    """Its state starts with NumPy's `bitgen_t`, so NumPy's functions take the same address as Plait's do."""

    _fields_: ClassVar[Any] = (
        *((x, ctypes.c_void_p) for x in ("state", "next_uint64", "next_uint32", "next_double", "next_raw")),
        ("owner", ctypes.py_object),  # the lock, or a `random.Random`
        ("spare", ctypes.c_void_p),  # to an int that says whether there is a spare normal, and then a double
        ("own_spare", ctypes.c_int64 * 2),
        ("binomial", ctypes.c_int64 * _BINOMIAL_WORDS),
    )


def field(source: Val, name: str) -> Val:
    return leases.field(source, name, Source)


def _next(source: Val, name: str, result: Type) -> Val:
    return source.fn.call(field(source, name).load(PTR), result, field(source, "state").load(PTR))


def next_double(source: Val) -> Val:
    return _next(source, "next_double", F64)


def next_word(source: Val) -> Val:
    return _next(source, "next_uint64", I64)


def next_half_word(source: Val) -> Val:
    return _next(source, "next_uint32", I32).convert("zext", I64)


def spare_normal(source: Val) -> tuple[Val, Val]:
    """The places of the flag and of the value."""
    flag = field(source, "spare").load(PTR)
    return flag, flag.offset(I8, 8)


def _name(fn: Function, name: str) -> Val:
    fn.module.globals[f"name_{name}"] = "external global i8"
    return fn.symbol(f"name_{name}")


def _call_method(source: Val, name: str, *args: Val) -> Val:
    fn, operands = source.fn, source.fn.stack(PTR, 2)
    for position, operand in enumerate([field(source, "owner").load(PTR), *args]):
        operands.offset(PTR, position).store(operand)
    count, no_keywords = fn.index(1 + len(args)), fn.const(PTR, 0)
    return fn.call("PyObject_VectorcallMethod", PTR, _name(fn, name), operands, count, no_keywords)


def _define_lock(fn: Function) -> None:
    source, may_wait = fn.params
    answer = _call_method(source, "acquire", may_wait.ne(0).select(_name(fn, "True"), _name(fn, "False")))
    fn.call("Py_DecRef", VOID, answer)
    fn.ret(answer.eq(_name(fn, "True")).convert("zext", I64))


def _define_unlock(fn: Function) -> None:
    fn.call("Py_DecRef", VOID, _call_method(fn.params[0], "release"))


def _define_load_spare(fn: Function) -> None:
    source = fn.params[0]
    flag, value = spare_normal(source)
    spare = fn.call("PyObject_GetAttr", PTR, field(source, "owner").load(PTR), _name(fn, "gauss_next"))
    flag.store((has_spare := spare.ne(0) & spare.ne(_name(fn, "None"))).convert("zext", I32))
    with fn.when(has_spare):
        value.store(fn.call("PyFloat_AsDouble", F64, spare))
    fn.call("Py_DecRef", VOID, spare)
    fn.ret(fn.call("PyErr_Occurred", PTR).eq(0).convert("zext", I64))


def _define_store_spare(fn: Function) -> None:
    (source,) = fn.params
    (flag, value), owner = spare_normal(source), field(source, "owner").load(PTR)
    spare = fn.call("PyFloat_FromDouble", PTR, value.load(F64))
    stored = flag.load(I32).ne(0).select(spare, _name(fn, "None"))
    fn.call("PyObject_SetAttr", I32, owner, _name(fn, "gauss_next"), stored)
    fn.call("Py_DecRef", VOID, spare)


_NAMES = {
    **{name: sys.intern(name) for name in ("acquire", "release", "gauss_next")},
    **{str(x): x for x in (True, False, None)},
}


@loader.Shared
def _routines(target: Target) -> str:
    """These are native since Python code could be interrupted before it had released a lock."""
    module = Module()
    function = functools.partial(module.function, exported=True, attributes=UNOPTIMISED)
    _define_lock(function("lock", I64, [PTR, I64]))
    _define_unlock(function("unlock", VOID, [PTR]))
    _define_load_spare(function("load_spare", I64, [PTR, I64]))
    _define_store_spare(function("store_spare", VOID, [PTR]))
    return str(module)


@functools.cache
def _library() -> Mapped:
    return _routines.load({f"name_{name}": id(x) for name, x in _NAMES.items()})


def _memory_of(value: Any) -> bytes:
    return ctypes.string_at(id(value), type(value).__basicsize__)


@functools.cache
def _spare_offset() -> int | None:
    """In a `RandomState`."""
    scratch = np.random.RandomState(0)
    scratch.standard_normal()
    spare = scratch.get_state(legacy=False)["gauss"]
    offset = _memory_of(scratch).find(struct.pack("d", spare)) - 8
    if offset < _HEADER or struct.unpack_from("id", _memory_of(scratch), offset) != (1, spare):
        return None
    scratch.standard_normal()
    return offset if struct.unpack_from("id", _memory_of(scratch), offset) == (0, 0.0) else None


@functools.cache
def _has_plain_twister() -> bool:
    """Whether a `random.Random` starts with its position and then its words, and the GIL guards them."""
    scratch = random.Random(0)
    scratch.random()
    *words, position = scratch.getstate()[1]
    is_plain = _memory_of(scratch).startswith(struct.pack(f"i{len(words)}I", position, *words), _HEADER)
    return is_plain and len(words) == TWISTER_WORDS and not sysconfig.get_config_var("Py_GIL_DISABLED")


def is_understood(kind: type) -> bool:
    if kind is random.Random:
        return _has_plain_twister()
    if kind is np.random.RandomState:
        return hasattr(kind, "_bit_generator") and _spare_offset() is not None
    return kind is np.random.Generator


def _new_source(generator: Any, bits: Any) -> Source:
    library, source = _library(), Source()
    source.kept_alive = generator, bits
    _by_address[source.address] = source
    if bits is None:
        source.take, source.give_back, source.needs_gil = library["load_spare"], library["store_spare"], True
        source.owner, source.state = generator, id(generator) + _HEADER
        source.spare = ctypes.addressof(source) + Source.own_spare.offset
        return source
    source.take, source.give_back, source.owner = library["lock"], library["unlock"], bits.lock
    interface = _capsule_pointer(bits.capsule, b"BitGenerator")
    ctypes.memmove(source.address, interface, Source.owner.offset - Source.state.offset)
    if type(generator) is np.random.RandomState and (offset := _spare_offset()):
        source.spare = id(generator) + offset
    return source


_in_use: weakref.WeakValueDictionary[tuple[int, int], Source] = weakref.WeakValueDictionary()
_by_address: weakref.WeakValueDictionary[int, Source] = weakref.WeakValueDictionary()


def generator_at(address: int) -> Any:
    return _by_address[address].kept_alive[0] if address else None


def opened(generator: Any) -> list[Any]:
    """Its source, which must be kept for as long as the address is used, and that address."""
    if generator is None:  # on this path the variable holds something else, and nothing draws
        return [None, 0]
    source = source_of(generator)
    return [source, source.address]


def source_of(generator: Any) -> Source:
    """There is one for each generator, however many names a program has for it: it may hold the spare."""
    bits = None if type(generator) is random.Random else generator._bit_generator
    key = id(generator), id(bits)
    return _in_use.get(key) or _in_use.setdefault(key, _new_source(generator, bits))
