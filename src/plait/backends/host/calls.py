"""Python's side of the library calls and failed checks of native code.

Native code passes a block of words. A scalar takes two of them; an array takes its address, its extents and
its strides. Each output overwrites two words: with its value, or with the address of a dense array.
An object travels as its key in the dict of objects that belongs to the call.

Programs make these calls in loops, so each site gets a function that is written for its operands.
"""

from __future__ import annotations

import ctypes
import functools
import struct
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from plait.ir import sizes
from plait.ir.dtypes import FLOAT64, INT64, DType
from plait.ir.graph import OBJECT
from plait.ir.primitives import Failure
from plait.loops.ir.expressions import Expr
from plait.loops.ir.statements import Call, Check
from plait.runtime import generated

SCALAR_WORDS = 2
_WORD = 8
_DATA_POINTER = object.__basicsize__  # where an ndarray keeps it

# A window on to all memory, of which only what native code points at is touched. It cannot start at null.
_ORIGIN = _WORD
_WRITEABLE: Any = memoryview((ctypes.c_char * 2**62).from_address(_ORIGIN)).cast("B")
_READ_ONLY = _WRITEABLE.toreadonly()
_WORDS, _FLOATS = _WRITEABLE.cast("q"), _WRITEABLE.cast("d")
_QUICK = {INT64: ("words", "int"), FLOAT64: ("floats", "float")}
"""A memoryview reaches a scalar several times sooner than an ndarray does."""


Action = Callable[[int, Any], None]
"""Takes the position of a site's block among all words, and the call's objects."""


def _dense(result: Any, dtype: DType) -> Any:
    """In C order and in memory of its own: an operand could be overwritten by the copy of another output."""
    dense = np.ascontiguousarray(result, dtype)
    base = dense.base
    return dense if base is None or (type(base) is np.ndarray and base.base is None) else dense.copy()


class _Site:
    """The source of a call's action."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.names: dict[str, Any] = {
            "ndarray": np.ndarray,
            "writeable": _WRITEABLE,
            "read_only": _READ_ONLY,
            "words": _WORDS,
            "floats": _FLOATS,
            "array": np.array,
            "dense": _dense,
            "run": call.callee.run,
        }

    def _name(self, value: Any) -> str:
        name = f"k{len(self.names)}"
        self.names[name] = value
        return name

    def _scalar(self, word: int, dtype: DType) -> str:
        return f"ndarray((), {self._name(dtype)}, writeable, (start + {word}) * {_WORD})"

    def _read(self, word: int, dtype: DType) -> str:
        if dtype in _QUICK:
            return f"array({_QUICK[dtype][0]}[start + {word}], {self._name(dtype)})"
        return self._scalar(word, dtype) + ".copy()"

    def _write(self, word: int, dtype: DType, result: str) -> str:
        if dtype in _QUICK:
            return "{}[start + {word}] = {}({result})".format(*_QUICK[dtype], word=word, result=result)
        return f"{self._scalar(word, dtype)}[()] = {result}"

    def _array(self, word: int, dtype: DType, rank: int, is_written: bool) -> str:
        shape = "".join(f"w[{word + 1 + axis}], " for axis in range(rank))
        strides = "".join(f"w[{word + 1 + rank + axis}] * {dtype.itemsize}, " for axis in range(rank))
        window = "writeable" if is_written else "read_only"
        offset = f"w[{word}] - {_ORIGIN} if w[{word}] > {_ORIGIN} else 0"
        return f"ndarray(({shape}), {self._name(dtype)}, {window}, {offset}, ({strides}))"

    def _invocation(self) -> list[str]:
        word, operands = 0, []
        for position, operand in enumerate(self.call.inputs):
            if isinstance(operand, Expr):
                is_object = operand.dtype == OBJECT.dtype
                operands.append(f"objects[w[{word}]]" if is_object else self._read(word, operand.dtype))
                word += SCALAR_WORDS
            else:
                rank, is_written = len(operand.shape), position in self.call.callee.written
                operands.append(self._array(word, operand.memory.dtype, rank, is_written))
                word += 1 + 2 * rank
        unpack = self._name(struct.Struct(f"{word}q").unpack_from)
        return [f"w = {unpack}(read_only, start * {_WORD})", f"results = run({', '.join(operands)})"]

    def _delivery(self) -> list[str]:
        count, values = self.call.callee.size_count, [value for value, _ in self.call.outputs]
        lines, arrays = [], []
        extents: dict[Any, str] = {}
        for position, value in enumerate(values[count:], start=count):
            word, result = position * SCALAR_WORDS, f"results[{position - count}]"
            if value.type == OBJECT:
                lines.append(f"objects[{id(value)}], words[start + {word}] = {result}, {id(value)}")
            elif value.shape:
                arrays.append(array := f"array{position}")
                lines.append(f"{array} = dense({result}, {self._name(value.dtype)})")
                lines.append(
                    f"words[start + {word}] = words[(id({array}) + {_DATA_POINTER - _ORIGIN}) // {_WORD}]"
                )
                extents.update({sizes.as_symbol(n): f"{array}.shape[{k}]" for k, n in enumerate(value.shape)})
            else:
                lines.append(self._write(word, value.dtype, result))
        lines += [f"words[start + {k * SCALAR_WORDS}] = {extents[x]}" for k, x in enumerate(values[:count])]
        # They must stay alive until native code has copied them, or has finished with them.
        key = -1 if self.call.slot is None else -2 - self.call.slot
        return [*lines, f"objects[{key}] = [{', '.join(arrays)}]"]

    def function(self) -> Action:
        source = "\n    ".join(["def call(start, objects):", *self._invocation(), *self._delivery()])
        return generated.function(source, "<plait library call>", self.names)


def _forget_operands(exception: BaseException | None) -> None:
    """A debugger must not find, in a traceback, views of memory that has been freed since."""
    seen = set()
    while exception is not None and id(exception) not in seen:
        seen.add(id(exception))
        traceback.clear_frames(exception.__traceback__)
        exception = exception.__cause__ or exception.__context__


def direct_symbol(site: int) -> str:
    return f"direct{site}"


def direct_imports(sites: list[Check | Call]) -> dict[str, int]:
    """The C functions that a program calls without Python."""
    addresses = (x.callee.address if isinstance(x, Call) else 0 for x in sites)
    return {direct_symbol(number): address for number, address in enumerate(addresses) if address}


def _raise(failure: Failure, dtypes: list[DType], start: int, objects: Any) -> None:
    places = ((start + k * SCALAR_WORDS) * _WORD for k in range(len(dtypes)))
    raise failure(*(np.ndarray((), dtype, _READ_ONLY, at)[()] for at, dtype in zip(places, dtypes)))


def action_of(site: Check | Call) -> Action:
    if isinstance(site, Check):
        return functools.partial(_raise, site.failure, [x.dtype for x in site.details])
    return _Site(site).function()


class Actions(dict[int, Action]):
    """Those of a program's sites, by number. Each is made when it is first needed."""

    def __init__(self, sites: list[Check | Call]) -> None:
        self.sites = sites

    def __missing__(self, number: int) -> Action:
        return self.setdefault(number, action_of(self.sites[number]))


class Handler:
    """What a native function calls to act on one of its sites. It also keeps that function's code alive."""

    def __init__(self, actions: Mapping[int, Action], owned: object) -> None:
        self.actions, self.owned = actions, owned

    def __call__(self, number: int, address: int, objects: Any = None) -> None:
        try:
            self.actions[number]((address - _ORIGIN) // _WORD, objects)
        except BaseException as exception:
            _forget_operands(exception)
            raise
