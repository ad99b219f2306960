"""Python's side of the library calls and failed checks of native code.

Native code passes a block of words. A scalar takes two of them; an array takes its address, its extents and
its strides. Each output overwrites two words: with its value, or with the address of a dense array to copy.
An object travels as its key in the dict of objects that belongs to the call.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from plait.ir import sizes
from plait.ir.dtypes import DType
from plait.ir.graph import OBJECT, Value
from plait.loops.expressions import Expr
from plait.loops.statements import Call, Check, Strided

SCALAR_WORDS = 2
_Memory = ctypes.c_char * 2**56  # a window on to memory that is never touched beyond its real end
_Words = ctypes.c_int64 * 2**20


def _scalar_view(address: int, dtype: DType) -> Any:
    return np.ndarray((), dtype, _Memory.from_address(address))


def _array(words: Any, start: int, operand: Strided, is_written: bool) -> Any:
    rank, dtype = len(operand.shape), operand.memory.dtype
    shape = words[start + 1 : start + 1 + rank]
    strides = [stride * dtype.itemsize for stride in words[start + 1 + rank : start + 1 + 2 * rank]]
    before = -sum((extent - 1) * stride for extent, stride in zip(shape, strides) if stride < 0 < extent)
    array = np.ndarray(shape, dtype, _Memory.from_address(words[start] - before), before, strides)
    array.flags.writeable = is_written
    return array


class Handler:
    """What a native function calls to act on one of its sites. It also keeps that function's code alive."""

    def __init__(self, sites: list[Check | Call], owned: object) -> None:
        self.sites, self.owned = sites, owned

    def __call__(self, number: int, address: int, objects: dict[int, Any]) -> None:
        site = self.sites[number]
        if isinstance(site, Check):
            details = (
                _scalar_view(address + 8 * SCALAR_WORDS * k, x.dtype)[()] for k, x in enumerate(site.details)
            )
            raise site.failure(*details)
        words, start, operands = _Words.from_address(address), 0, []
        for position, operand in enumerate(site.inputs):
            if isinstance(operand, Expr):
                is_object = operand.dtype == OBJECT.dtype
                operands.append(
                    objects[words[start]]
                    if is_object
                    else _scalar_view(address + 8 * start, operand.dtype).copy()
                )
                start += SCALAR_WORDS
            else:
                operands.append(_array(words, start, operand, position in site.callee.written))
                start += 1 + 2 * len(operand.shape)
        self._deliver(site, site.callee.run(*operands), address, objects)

    def _deliver(self, call: Call, results: Any, address: int, objects: dict[int, Any]) -> None:
        words, count = _Words.from_address(address), call.callee.size_count
        extents: dict[Any, int] = {}
        dense = objects[-1] = []  # alive until native code has copied them
        for position, ((value, _), result) in enumerate(zip(call.outputs[count:], results), start=count):
            if value.type == OBJECT:
                objects[id(value)], words[position * SCALAR_WORDS] = result, id(value)
            elif value.shape:
                # A view of an operand could be overwritten by the copy of another output.
                dense.append(np.require(result, value.dtype, "CO"))
                words[position * SCALAR_WORDS] = dense[-1].ctypes.data
                extents.update(zip(map(sizes.as_symbol, value.shape), result.shape))
            else:
                _scalar_view(address + 8 * SCALAR_WORDS * position, value.dtype)[()] = result
        extent: Value
        for position, (extent, _) in enumerate(call.outputs[:count]):
            words[position * SCALAR_WORDS] = extents[extent]
